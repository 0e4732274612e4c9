"""From a click in the studio to its picture, in a browser on the same cores."""

import time
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.browsing import Tab, chromium, studio

_SHOWS_ANOTHER = """([label, before]) => [...document.querySelectorAll('.result')].some(box =>
    box.offsetParent && box.innerText.includes(label) &&
    [...box.querySelectorAll('img')].some(image => image.naturalWidth && !before.includes(image.src)))"""


def main():
    with TemporaryDirectory() as folder, chromium() as browser:
        started = time.perf_counter()
        with studio(folder) as address:
            print(f"Start: {time.perf_counter() - started:.1f} s")
            page = browser.new_page()
            page.goto(address)
            for name, button, label in [
                ("Generate", "Generate", "Images"),
                ("Denoise", "Denoise", "Estimate"),
                ("Illusions", "Search", "Candidates"),
                ("Edit", "Edit", "Edits"),
            ]:
                tab = Tab(page, name)
                page.wait_for_timeout(2000)
                times = [_seconds(tab, button, label, seed) for seed in range(1, 8)]
                print(f"{name}: first {times[0]:.2f} s, median {median(times):.2f}, worst {max(times):.2f}")


def _seconds(tab, button, label, seed):
    tab.panel.get_by_label("Seed").fill(str(seed))
    tab.page.wait_for_timeout(2000)
    before = tab.page.evaluate("[...document.images].map(image => image.src)")
    started = time.perf_counter()
    tab.button(button).click()
    tab.page.wait_for_function(_SHOWS_ANOTHER, arg=[label, before], polling=20)
    return time.perf_counter() - started
