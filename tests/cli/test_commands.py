import inspect
import json
import pickle
import subprocess
import sys

import pytest

import flowmatch as fm
from flowmatch.cli import main
from flowmatch.studio.jobs import in_studio


@pytest.fixture
def run(capsys):
    def run(*arguments):
        main([*map(str, arguments), "--json"])
        return json.loads(capsys.readouterr().out)

    return run


def test_train_sample_evaluate_and_info_print_the_contracts_keys(run, bars_file, tmp_path):
    trained = run("train", bars_file, "--out", tmp_path / "run", "--steps", 3, "--batch-size", 4)
    expected = {"steps": 3, "resumed_from": 0, "processes": 1, "batch_size": 4, "batch_per_process": 4}
    assert expected.items() <= trained.items()

    options = ["--prompt", 1, "--prompt", 0, "--count", 3, "--solver", "euler", "--steps", 7]
    options += ["--guidance", 3, "--guidance-interval", 0.1, 0.9]
    assert run("sample", tmp_path / "run", "--out", tmp_path / "out", *options)["evaluations"] == 7

    scores = run("evaluate", tmp_path / "run", bars_file, "--at", 0.1, "--at", 0.5, "--count", 2)
    assert scores == fm.evaluate(tmp_path / "run", bars_file, at=[0.1, 0.5], count=2)
    assert list(scores["psnr"]["test"]) == ["0.1", "0.5"]

    assert {"images": 120, "classes": ["0", "1"], "problems": []}.items() <= run("info", bars_file).items()
    assert {"kind": "model", "shape": [1, 12, 12]}.items() <= run("info", tmp_path / "run").items()


def test_help_in_python_gives_each_option_with_its_type_and_meaning():
    parameters = inspect.signature(fm.train).parameters
    assert list(parameters)[:2] == ["data", "out"]
    assert (parameters["class_dropout"].annotation, parameters["class_dropout"].default) == ("float", 0.1)
    assert "class_dropout: The share of images that are trained without their class" in fm.train.__doc__
    with pytest.raises(TypeError, match="minuets"):
        fm.train("mnist-5k", "run", minuets=1)


def test_each_interface_spells_an_option_its_own_way(capsys, tmp_path):
    with pytest.raises(fm.UserError, match=r"Add invert=True\.$") as raised:
        fm.edit("digits", "any.png", source_prompt="1")
    with pytest.raises(SystemExit):
        main(["edit", "digits", "any.png", "--source-prompt", "1", "--out", str(tmp_path)])
    assert capsys.readouterr().err.endswith("Add --invert.\n")
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)
    with pytest.raises(fm.UserError) as raised:
        fm.sample("digits", steps=0)
    assert "for “Steps”" in raised.value.spelled(in_studio)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("trian", "trian"),
        ("train mnist-5k", "--out"),
        ("train nowhere --out OUT", "nowhere"),
        ("train mnist-5k --out OUT --steps many", "many"),
        ("train mnist-5k --out OUT --steps 0", "steps"),
        ("train mnist-5k --out OUT --minutes nan", "minutes"),
        ("train mnist-5k --out OUT --steps 5 --minutes 1", "not both"),
        ("train mnist-5k --out OUT --size big", "big"),
        ("train mnist-5k --out OUT --weighting velocty", "velocity"),
        ("train mnist-5k --out OUT --parameterization eps", "noise"),
        ("train mnist-5k --out OUT --network resnet", "compact"),
        ("train mnist-5k --out OUT --device tpu", "cpu"),
        ("train mnist-5k --out OUT --from digits --parameters 1M --steps 2", "--from keeps"),
        ("train mnist-5k --out OUT --from digits --parameterization clean", "--from keeps"),
        ("sample runs/typo --out OUT", "runs/typo"),
        ("sample digits --out OUT --prompt seven", "seven"),
        ("sample digits --out OUT --steps -3", "steps"),
        ("evaluate digits mnist-5k --at 1.5", "1.5"),
        ("evaluate digits mnist-5k --metric lpips", "psnr"),
        ("train mnist-5k --out OUT --from digits --network stubs:Tiny", "Leave out --network"),
        ("sample ~no-such-user/model --out OUT", "no model at"),
        ("info nowhere", "nowhere"),
    ],
)
def test_a_mistake_exits_with_2_and_one_line_and_leaves_nothing(
    command, cause, capsys, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit) as stopped:
        main(command.split())
    out, error = capsys.readouterr()
    assert (stopped.value.code, out, error.count("\n")) == (2, "", 1)
    assert cause in error
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("command", [[], ["train"], ["sample"]])
def test_help_imports_no_heavy_library(command):
    arguments = [sys.executable, "-X", "importtime", "-m", "flowmatch", *command, "--help"]
    result = subprocess.run(arguments, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "cyclopts" in imported
    assert not imported & {"torch", "numpy", "matplotlib", "PIL", "pyarrow", "huggingface_hub"}
    assert "Usage" in result.stdout
