"""Every kind of report, in a browser."""

import pytest
from processes import write_study

import flowmatch as fm

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("kind", ["run", "study", "course"])
def test_a_report_fits_a_phone_and_carries_its_own_pictures(
    kind, browser, look, bars_run, bars_file, tmp_path
):
    report = {
        "run": lambda: bars_run / "report.html",
        "study": lambda: fm.study(write_study(tmp_path / "s.toml", bars_file, 20), tmp_path / "out").report,
        "course": lambda: fm.course("A1", tmp_path).report,
    }[kind]()
    page, requests = browser.new_page(), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(report.as_uri())
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) > 3
    assert min(widths) > 0
    assert [url for url in requests if not url.startswith("data:")] == [report.as_uri()]
    look(page, f"{kind}-report")
