import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from processes import as_root, finish, start, until, write_study

import flowmatch as fm
from flowmatch.runs.folder import RunFolder


@pytest.fixture(autouse=True)
def _gate(tmp_path, monkeypatch):
    monkeypatch.setenv("GATE", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)


@pytest.fixture
def slurm(monkeypatch):
    # A socket's path must be short.
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        (Path(folder) / "log").open("w") as log,
    ):
        monkeypatch.setenv("SLURM_CONF", f"{folder}/slurm.conf")
        daemons = subprocess.Popen(
            [Path(__file__).parents[2] / "scripts" / "slurm.sh", folder], stdout=log, stderr=log
        )
        try:
            until(
                lambda: daemons.poll() or (Path(folder, "slurmd.pid").exists() and "idle" in ask("sinfo")), 60
            )
            assert daemons.poll() is None, Path(log.name).read_text()
            yield
        finally:
            if daemons.poll() is None:
                ask("scancel", "--me")
                until(lambda: not ask("squeue", "--noheader"), 60)
            daemons.terminate()
            daemons.wait()


def ask(*line):
    return subprocess.run(line, capture_output=True, text=True, check=True).stdout


@pytest.mark.slow
@as_root
@pytest.mark.skipif(not shutil.which("slurmctld"), reason="needs slurm-wlm and munge")
def test_a_study_on_slurm_survives_preemption_and_gives_the_local_numbers(slurm, bars_file, tmp_path):
    study, out = (
        write_study(tmp_path / "study.toml", bars_file, steps=40, held=True),
        tmp_path / "on $(slurm); é",
    )
    line = "study", study, "--out", out, "--slurm", "--slurm-option", "comment=a 'b'; $c", "--json"
    assert json.loads(finish(start(*line, "--no-wait")))["unfinished"] == 2
    assert "2 cells are not finished" in (out / "report.html").read_text()
    assert "Comment=a 'b'; $c" in ask("scontrol", "show", "job")

    until(lambda: len(list(tmp_path.glob("held-*"))) == 2)
    jobs = ask("squeue", "--noheader", "--array", "--format=%i").split()
    ask("sbatch", "--partition=urgent", f"--output={os.devnull}", "--wrap=true")
    until(lambda: ask("scontrol", "show", "job").count("Restarts=1") == 1)
    ask(
        "scancel",
        "--signal=USR2",
        next(job for job in jobs if "Restarts=0" in ask("scontrol", "show", "job", job)),
    )
    until(lambda: ask("scontrol", "show", "job").count("Restarts=1") == 2)
    (tmp_path / "go").touch()
    until(lambda: any(0 < RunFolder(run).trained_steps() < 40 for run in out.glob("cells/*/run")), 20)
    assert json.loads(finish(start(*line)))["unfinished"] == 0
    assert ask("scontrol", "show", "job").count("JobName=flowmatch") == 2

    finish(start("study", study, "--out", tmp_path / "local", environment={"OMP_NUM_THREADS": "2"}))
    assert (out / "results.csv").read_text() == (tmp_path / "local" / "results.csv").read_text()


@pytest.mark.slow
def test_two_commands_on_one_folder_divide_the_cells(bars_file, tmp_path):
    study, out = write_study(tmp_path / "study.toml", bars_file, steps=40, held=True), tmp_path / "out"
    processes = [start("study", study, "--out", out, "--workers", 1, "--json") for _ in range(2)]
    until(lambda: len(list(tmp_path.glob("held-*"))) == 2)
    (tmp_path / "go").touch()
    assert [json.loads(finish(process))["unfinished"] for process in processes] == [0, 0]


@pytest.mark.parametrize(
    ("out", "option", "reason"),
    [("a", "partition", "NAME=VALUE"), ("a", "a=b\nc", "NAME=VALUE"), ("50%j", "a=b", "with %")],
)
def test_what_a_job_script_cannot_hold_is_refused(out, option, reason, tmp_path, monkeypatch):
    monkeypatch.setattr("shutil.which", lambda name: name)
    with pytest.raises(fm.UserError, match=reason):
        fm.study("weighting", tmp_path / out, slurm=True, slurm_options=[option])
