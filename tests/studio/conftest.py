import os

import pytest

from benchmarks.browsing import CHROMIUM, chromium

# Gradio hides what overflows, so the page's own width would not show it. A report's tables scroll.
RIGHTMOST = """Math.max(document.documentElement.scrollWidth, ...[...document.querySelectorAll(
    ".block, .block img, [role=tab]")].map(each => each.getBoundingClientRect().right))"""


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None and not os.environ.get("CI"):
        pytest.skip("no chromium on PATH")
    with chromium() as browser:
        yield browser


@pytest.fixture
def look(request):
    """Checks that a page fits a desktop and a phone. With SCREENSHOTS=FOLDER, it keeps pictures of both."""

    def look(page, name):
        for width in (390, 1280):
            page.set_viewport_size({"width": width, "height": 900})
            page.wait_for_timeout(500)
            if folder := os.environ.get("SCREENSHOTS"):
                page.screenshot(path=f"{folder}/{name}-{width}.png", full_page=True)
            assert page.evaluate(RIGHTMOST) <= width

    return look
