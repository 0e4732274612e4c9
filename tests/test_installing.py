"""The package as its users get it: outside the checkout, in a new environment, with no extras."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import flowmatch as fm

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]


def run(*words, status=0, **options):
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run([*map(str, words)], capture_output=True, text=True, env=variables, **options)
    assert done.returncode == status, done.stderr[-3000:]
    return done.stderr if status else done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as one commit, so that what is tested need not be committed yet."""
    folder = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split(
        "\0"
    ):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(ROOT / name, folder / name)
    for words in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "All"],
    ):
        run("git", *words, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, repository)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    """Of an empty environment. Both installs use it, so that torch is unpacked once."""
    folder = tmp_path_factory.mktemp("environment")
    run(sys.executable, "-m", "venv", folder)
    yield folder / "bin"
    shutil.rmtree(folder)


def test_the_wheel_holds_every_file_of_the_package_and_stays_small(wheel, repository):
    sizes = {file.filename: file.file_size for file in zipfile.ZipFile(wheel).filelist}
    source = repository / "src"
    assert {
        path.relative_to(source).as_posix() for path in source.rglob("*") if path.is_file()
    } <= sizes.keys()
    assert {"flowmatch/py.typed", "flowmatch/__init__.pyi"} <= sizes.keys()
    assert sizes["flowmatch/bundled/digits.safetensors"] <= 3_000_000
    assert sizes["flowmatch/bundled/mnist-5k.npz"] < 1_000_000


@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_an_install_trains_samples_and_writes_a_report(kind, scripts, wheel, repository, reader, tmp_path):
    run(scripts / "pip", "uninstall", "--yes", "flowmatch")
    run(
        scripts / "pip", "install", "--no-compile", wheel if kind == "wheel" else f"git+{repository.as_uri()}"
    )
    installed = {
        each["name"].lower() for each in json.loads(run(scripts / "pip", "list", "--format", "json"))
    }
    assert not installed & {
        "gradio",
        "torchvision",
        "transformers",
        "diffusers",
        "submitit",
        "pandas",
        "pytest",
    }

    def flowmatch(line, status=0):
        return run(scripts / "flowmatch", *line.split(), status=status, cwd=tmp_path)

    assert (
        json.loads(flowmatch("train mnist-5k --out run --steps 250 --batch-size 32 --json"))["steps"] == 250
    )
    assert "A flow model of mnist-5k" in (tmp_path / "run/report.html").read_text()
    flowmatch("sample run --prompt 1 --count 20 --out ones")
    ones = [int(reader.read(fm.read_image(path)[None])) == 1 for path in (tmp_path / "ones/images").iterdir()]
    assert sum(ones) >= 14
    assert 'pip install "gradio' in flowmatch("app", status=2)
