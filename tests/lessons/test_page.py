import html
import re

import pytest
import torch
from stubs import Stop, snapshot

import flowmatch as fm
from flowmatch.lessons.syllabus import SECTIONS, chosen, words
from flowmatch.outputs.charts import equation, svg


def headings(result):
    return re.findall(r"<h2>(\S+) ", result.report.read_text())


def test_a_part_a_group_or_one_section_is_chosen():
    assert chosen("all") == chosen("a") + chosen("B") == list(SECTIONS)
    assert chosen("A3") == ["A3.1", "A3.2", "A3.3", "A3.4"]
    assert chosen("b1.2") == ["B1.2"]
    with pytest.raises(fm.UserError, match="Unknown section 'C'"):
        chosen("C")


def test_every_section_has_words_and_an_equation_that_draws():
    for code in SECTIONS:
        assert words(code).keys() == {"title", "equation", "text"}
        assert b"<path" in svg(equation(words(code)["equation"]))


def test_sections_gather_in_one_page_and_are_remade_only_for_other_inputs(tmp_path):
    events = []
    assert headings(fm.course("B1.2", tmp_path, observe=events.append)) == ["B1.2"]
    assert next(event.text for event in events if hasattr(event, "text")).startswith("Estimated time")
    result = fm.course("A1.3", tmp_path)
    assert headings(result) == result.sections == ["A1.3", "B1.2"]
    before = snapshot(tmp_path)
    fm.course("A1.3", tmp_path)
    assert snapshot(tmp_path) == before
    fm.course("A1.3", tmp_path, image=[torch.zeros(1, 28, 28)])
    assert snapshot(tmp_path) != before
    with pytest.raises(fm.UserError, match="at the quick scale"):
        fm.course("B1.1", tmp_path, scale="full")


def test_the_code_that_the_page_shows_runs(tmp_path):
    code = html.unescape(
        re.search("<pre>(def .*)</pre>", fm.course("A1.6", tmp_path).report.read_text(), re.S)[1]
    )
    *definition, call = code.splitlines()
    names = {"fm": fm, "model": fm.load("digits")}
    exec("\n".join(definition), names)
    assert [image.shape for image in eval(call, names)] == [(1, 28, 28)] * 5


def test_a_model_without_prompts_is_refused_the_sections_that_need_them(diffusers_folder, tmp_path):
    with pytest.raises(fm.UserError, match="cannot be guided"):
        fm.course("A3.3", tmp_path, model=diffusers_folder)


@pytest.mark.slow
def test_part_a_runs_through_the_pixnerd_adapter(pixnerd_folder, tmp_path):
    result = fm.course("A", tmp_path, model=fm.load(pixnerd_folder, size=32, more_tokens=True), scale="full")
    assert headings(result) == chosen("A")
    assert "a lighthouse beside the ocean" in result.report.read_text()


@pytest.mark.slow
def test_the_quick_course_shows_each_effect(tmp_path):
    result = fm.course("all", tmp_path)
    page = result.report.read_text()
    assert headings(result) == list(SECTIONS)
    assert "What was shrunk" in page
    assert not re.search('(src|href)="(?!data:|#)', page)

    def numbers(pattern):
        return [float(each) for each in re.search(pattern, page).groups()]

    trained, highest = numbers(r"PSNR is ([\d.]+) dB at the trained sigma of 0.5, and ([\d.]+) dB")
    assert highest < trained - 3
    outputs, real = numbers(r"lie ([\d.]+) from the mean image, and real digits ([\d.]+)")
    assert outputs < real / 5
    assert numbers(r"epoch 10: (\d+) of 40 as labelled")[0] >= 34


def test_a_training_is_resumed_then_reused_and_other_data_is_refused(bars_file, tmp_path):
    def stop(event):
        if getattr(event, "task", "") == "Training course-denoiser" and event.done == 7:
            raise Stop

    with pytest.raises(Stop):
        fm.course("B1.2.1", tmp_path, data=bars_file, observe=stop)
    events = []
    fm.course("B1.2.1", tmp_path, data=bars_file, observe=events.append)
    assert next(event.done for event in events if getattr(event, "task", "").startswith("Training")) == 8
    before = snapshot(tmp_path / "runs")
    assert fm.course("B1.2.2", tmp_path, data=bars_file).sections == ["B1.2.1", "B1.2.2"]
    assert snapshot(tmp_path / "runs") == before
    with pytest.raises(fm.UserError, match="other data"):
        fm.course("B1.2.2", tmp_path)
