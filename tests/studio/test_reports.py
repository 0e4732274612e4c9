"""Every kind of report, in a browser."""

import pytest
from playwright.sync_api import expect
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


def test_a_link_in_a_framed_report_leads_to_its_section(browser, tmp_path):
    (tmp_path / "notebook.html").write_text(fm.course("A1", tmp_path / "course")._repr_html_(), "utf-8")
    page = browser.new_page()
    page.goto((tmp_path / "notebook.html").as_uri())
    frame = page.frame_locator("iframe")
    frame.get_by_role("link", name="A1.5").click()
    expect(frame.get_by_role("heading", name="A1.5")).to_be_in_viewport()
