"""The studio in its own process, and Chromium to drive it. The tests use these too."""

import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


@contextmanager
def studio(folder, *words, python=("-m", "flowmatch"), **options):
    """The address of a studio whose working directory is `folder`. Ctrl-C must end it cleanly."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    line = [sys.executable, *python, "app", "--no-browser", "--port", str(port), *map(str, words)]
    # A shell's background jobs inherit an ignored Ctrl-C.
    restore = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)  # noqa: E731
    with subprocess.Popen(
        line, cwd=folder, stdout=subprocess.PIPE, text=True, preexec_fn=restore, **options
    ) as process:
        try:
            yield re.search(r"http://\S+[^/\s]", process.stdout.readline())[0]
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 0
        finally:
            process.kill()


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        # The picture editor needs WebGL, which without a GPU is only given on request.
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--enable-unsafe-swiftshader"])


class Tab:
    """One tab of an open page, by the words that a user sees."""

    def __init__(self, page, name):
        page.get_by_role("tab", name=name).click()
        self.page, self.panel = page, page.get_by_role("tabpanel")
        self.command = self.panel.locator(".command textarea")
        self.status = self.panel.locator(".prose.status")

    def button(self, name):
        return self.panel.get_by_role("button", name=name, exact=True)

    def picture(self, label):
        return self.panel.locator(".result", has_text=label).locator("img")

    def choose(self, label, option):
        self.panel.get_by_label(label, exact=True).click()
        self.page.get_by_role("option", name=option, exact=True).click()

    def slider(self, label):
        return self.panel.get_by_label(f"range slider for {label}")
