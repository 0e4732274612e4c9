import csv
import json
import re
import shlex
import shutil
import subprocess
import sys
import time
from dataclasses import replace

import pytest
import torch
from scipy import stats
from stubs import snapshot, write_bars

import flowmatch as fm
from flowmatch.cli import main
from flowmatch.core.events import ignore
from flowmatch.outputs.tables import Table, csv_text
from flowmatch.studies.cells import Cell
from flowmatch.studies.design import read_design
from flowmatch.studies.exhibits import _shown, ranking
from flowmatch.studies.preparing import prepare
from flowmatch.studies.recommending import recommend
from flowmatch.studies.results import Estimate, Results

STUDY = """
title = "<i>Bars</i>"
seeds = {seeds}
reference = "velocity"
[base]
data = '{data}'
network = "mlp"
parameters = "20k"
steps = {steps}
batch_size = 8
learning_rate = 3e-3
[axes]
{axes}
[evaluate]
splits = ["test", "train"]
at = [0.3, 0.9]
"""
AXES = 'parameterization = ["velocity", "clean"]'
AWKWARD = "=1+$x$.npz"


def write_study(folder, data, axes=AXES, seeds=3, steps=60):
    (folder / "study.toml").write_text(STUDY.format(data=data, axes=axes, seeds=seeds, steps=steps))
    return folder / "study.toml"


def rows_of(out):
    with (out / "results.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    fm.study(write_study(folder, write_bars(folder / AWKWARD)), folder / "out")
    return folder


def test_the_results_have_a_row_per_cell_split_and_time_that_evaluate_repeats(finished):
    rows = rows_of(finished / "out")
    assert (
        len({(row["parameterization"], row["seed"], row["split"], row["t"]) for row in rows})
        == len(rows)
        == 24
    )
    cell = json.loads((finished / "out/results.json").read_text())["cells"][4]
    score = fm.evaluate(finished / "out" / cell["run"], finished / AWKWARD, at=0.9, classes=False)
    wanted = {"parameterization": "clean", "seed": "1", "split": "test", "t": "0.9", "weighting": "velocity"}
    (row,) = (row for row in rows if wanted.items() <= row.items())
    assert float(row["psnr"]) == pytest.approx(score["psnr"]["test"]["0.9"], abs=1e-3)


def test_differences_are_paired_by_seed_and_the_ranking_shows_seeds_and_spread(finished):
    rows = [row for row in rows_of(finished / "out") if (row["split"], row["t"]) == ("test", "0.3")]
    clean, velocity = (
        [float(r["psnr"]) for r in rows if r["parameterization"] == p] for p in ("clean", "velocity")
    )
    low, high = stats.ttest_rel(clean, velocity).confidence_interval()
    differences = json.loads((finished / "out/results.json").read_text())["differences"]
    (gap,) = (each for each in differences if (each["split"], each["t"]) == ("test", "0.3"))
    assert (gap["mean"] - gap["margin"], gap["mean"] + gap["margin"], gap["seeds"]) == pytest.approx(
        (low, high, 3)
    )
    assert re.search(
        r"clean & [\d.]+ \$\\pm\$ [\d.]+ & 3 &", (finished / "out/tables/ranking.tex").read_text()
    )


@pytest.mark.parametrize(
    ("gaps", "finding"),
    [([5.0], "one seed"), ([3.0, -0.1, 0.0], "no clear difference"), ([-1, -1.1, -0.9], "lower")],
)
def test_one_lucky_seed_is_not_a_finding(gaps, finding):
    assert Estimate.of(gaps).finding == finding


def test_names_stay_text_and_the_page_is_self_contained(finished):
    assert {row["data"] for row in rows_of(finished / "out")} == {"'" + AWKWARD}
    page = (finished / "out/report.html").read_text()
    assert "<i>" not in page
    assert str(finished) not in page + (finished / "out/results.json").read_text()
    assert {source[:11] for source in re.findall(r'(?:src|href)="([^"]*)"', page)} == {"data:image/"}
    assert (finished / "out/figures/psnr-test-gap.pdf").read_bytes().startswith(b"%PDF")


def test_spreadsheets_and_latex_get_text():
    lines = csv_text([{"v": value} for value in ["=A1", " +1", "-x", "@a", "a=b", -1.5]]).splitlines()
    assert lines == ["v", "'=A1", "' +1", "'-x", "'@a", "a=b", "-1.5"]
    assert r"\textbackslash{}input\{a\_b\} 5\% \\" in Table("", ["h"], [[r"\input{a_b} 5%"]], 1).latex()


def test_cells_of_a_seed_share_weights_and_data_and_none_of_the_default_recipes_tricks(bars_file, tmp_path):
    axes = AXES + '\nweighting = ["velocity", "classic"]'
    design = read_design(write_study(tmp_path, bars_file, axes), "quick")
    cpu = torch.device("cpu")
    trainers = [each.setup.trainer(each.plan) for each in prepare(design, "study", tmp_path, cpu, ignore)]
    first, *others = ((each.flow.state_dict(), each.loss.batch(7)) for each in trainers)
    assert len(others) == 3
    for other in others:
        torch.testing.assert_close(other, first, atol=0, rtol=0)
    plain = {"times": "uniform", "stratified_times": False, "pairing": "independent", "optimizer": "adam"}
    assert all(plain.items() <= dict(each.schedule).items() for each in trainers)


def test_a_grown_axis_reuses_finished_cells_and_a_diverged_one_is_marked(finished, tmp_path):
    out = shutil.copytree(finished / "out", tmp_path / "out")
    before = {path: path.stat().st_mtime_ns for path in out.glob("cells/*/run/model.safetensors")}
    axes = AXES + '\nweighting = ["velocity", "power:1000"]'

    result = fm.study(write_study(tmp_path, finished / AWKWARD, axes, seeds=1), out)

    assert (result.cells, result.reused, result.diverged) == (4, 2, 2)
    assert before == {path: path.stat().st_mtime_ns for path in before}
    statuses = {(row["weighting"], row["status"], bool(row["psnr"])) for row in rows_of(out)}
    assert statuses == {("velocity", "finished", True), ("power:1000", "diverged", False)}
    assert "one seed gives no interval" in (out / "report.html").read_text()


def test_a_dry_run_gives_the_estimate_and_writes_nothing(bars_file, tmp_path):
    notices = []
    fm.study(write_study(tmp_path, bars_file), tmp_path / "out", dry_run=True, observe=notices.append)
    assert re.search(r"6 cells, 0 finished. Estimated time: \d+ ", notices[-1].text)
    assert not (tmp_path / "out").exists()


def test_another_budget_or_a_folder_of_other_files_is_refused(finished, tmp_path):
    before = snapshot(finished / "out")
    with pytest.raises(fm.UserError, match="steps was 60 and is now 61"):
        fm.study(write_study(tmp_path, finished / AWKWARD, steps=61), finished / "out")
    assert snapshot(finished / "out") == before
    with pytest.raises(fm.UserError, match="other files"):
        fm.study(finished / "study.toml", tmp_path)


def test_a_study_killed_midway_leaves_no_worker_and_finishes_with_the_same_numbers(bars_file, tmp_path):
    study = write_study(tmp_path, bars_file, seeds=2, steps=600)
    fm.study(study, tmp_path / "whole")
    command = [
        sys.executable,
        "-m",
        "flowmatch",
        "study",
        study,
        "--out",
        tmp_path / "killed",
        "--workers",
        "2",
    ]
    process = subprocess.Popen(command, stdout=subprocess.PIPE)

    def logs():
        return [path for path in tmp_path.glob("killed/cells/*/run/metrics.jsonl") if path.stat().st_size]

    while process.poll() is None and len(logs()) < 3:
        time.sleep(0.005)
    process.kill()
    process.communicate(timeout=60)  # The workers share the pipe, so this waits for them too.
    assert process.returncode < 0

    assert 0 < fm.study(study, tmp_path / "killed").reused < 4
    assert rows_of(tmp_path / "killed") == rows_of(tmp_path / "whole")


@pytest.mark.parametrize(
    ("mean", "margin", "shown"),
    [
        (12.3456, 0.5234, "12.35 ± 0.52"),
        (1234.5, 231.0, "1230 ± 230"),
        (0.01234, 0.00099, "0.01234 ± 0.00099"),
    ],
)
def test_a_mean_is_rounded_to_its_interval(mean, margin, shown):
    assert _shown(Estimate(mean, margin, 3), ".2f") == shown


@pytest.mark.parametrize(
    ("metric", "best"), [("psnr", "sharp"), ("fid", "varied"), ("recall-dinov2", "varied")]
)
def test_a_study_ranks_and_recommends_by_the_metric_asked_for(metric, best, bars_file, tmp_path, monkeypatch):
    (tmp_path / "s.toml").write_text(
        f"[base]\ndata = '{bars_file}'\nsteps = 1\n[variants]\nusual = {{}}\n"
        "sharp = { weighting = 'noise' }\nvaried = { weighting = 'clean' }\n"
    )
    design = read_design(tmp_path / "s.toml", "quick")
    prepared = prepare(design, "study", tmp_path, torch.device("cpu"), ignore)
    scores = {"usual": (20, 50, 0.3), "sharp": (21, 60, 0.2), "varied": (19, 40, 0.4)}

    def measured(cell):
        psnr, fid, recall = scores[cell.point[0]]
        return {"psnr": {"test": {"0.1": psnr}}, "fid": fid, "recall-dinov2": recall}

    monkeypatch.setattr(Cell, "scores", measured)
    design = design.updated({"evaluate": design.evaluate.updated({"metrics": ["psnr", metric]})})
    results = Results(design, [cell for each in prepared for cell in each.cells])
    assert [row[0] for row in ranking(results).rows][:2] == [best, "usual"]
    assert ("PSNR disagrees: it puts 'sharp' first" in ranking(results).caption) == (metric != "psnr")
    timed = [
        replace(each, asked=each.asked.model_copy(update={"minutes": 1, "steps": None})) for each in prepared
    ]
    assert f"'{best}' beat 'usual'" in recommend(results, timed, 5).evidence


def test_a_search_pins_its_budget_and_recommends_a_command_that_trains_its_winner(
    bars_file, tmp_path, monkeypatch
):
    (tmp_path / "search.toml").write_text(
        '[base]\nrecipe = "fast"\nnetwork = "compact"\nbatch_size = 8\n'
        "[variants]\nstuck = { learning_rate = 1e-9 }\nmoving = { learning_rate = 5e-3 }\n[recommend]\n"
    )
    monkeypatch.chdir(tmp_path)
    recommendation = fm.study("search.toml", "out", data=bars_file, minutes=0.04).recommendation
    cells = json.loads((tmp_path / "out/results.json").read_text())["cells"]
    assert len({(cell["steps"], cell["architecture"]) for cell in cells}) == 1
    assert fm.study("search.toml", "out", data=bars_file, minutes=0.04).reused == 2

    assert "'moving' beat 'stuck'" in recommendation.evidence
    assert "--minutes 0.04" in recommendation.command
    main(shlex.split(recommendation.command)[1:])
    assert fm.load("runs/chosen").card.training.recipe["learning_rate"] == 5e-3
