"""Whatever the bytes, a reader gives a result or one message."""

import contextlib
import csv
import json
import zipfile

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors.torch import load_file, save_file
from stubs import bars

import flowmatch as fm
from flowmatch.core.errors import DivergedError
from flowmatch.core.tensor_files import read_header
from flowmatch.data import describe_data, open_data
from flowmatch.editing.permutation_files import read_permutation
from flowmatch.editing.views import make_view
from flowmatch.runs.folder import RunFolder
from flowmatch.studies.catalogue import study_text
from flowmatch.studies.design import read_design

VALUES = st.sampled_from(
    [
        None,
        True,
        -1,
        0,
        1,
        3,
        30_000,
        10**12,
        0.5,
        1e308,
        "",
        "x",
        "mlp",
        [],
        [0],
        [1, 1],
        [9] * 3,
        {},
        {"a": 1},
    ]
)


def mutated(content, data, within=None):
    content = bytearray(content)
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(st.integers(0, min(within or len(content), len(content))))
        content[at : at + data.draw(st.integers(0, 4))] = data.draw(
            st.binary(max_size=4) | st.sampled_from([b"9", b"-", b"[", b'"', b"\n"])
        )
    return bytes(content)


def changed(document, data):
    """With one value replaced, at any depth."""
    if not (isinstance(document, dict | list) and document) or data.draw(st.integers(0, 5)) == 0:
        return data.draw(VALUES)
    key = data.draw(st.sampled_from(list(document) if isinstance(document, dict) else range(len(document))))
    document = document.copy()
    document[key] = changed(document[key], data)
    return document


def with_header(run, path, header):
    save_file(load_file(run / "model.safetensors"), path, {"flowmatch.model": json.dumps(header)})
    return path


def reads_or_refuses(check, whole, damaged):
    """The whole input must pass `check`, so a reader cannot get by with refusing everything."""
    check(whole)

    @given(st.data())
    def fuzz(data):
        with contextlib.suppress(fm.UserError):
            check(damaged(whole, data))

    fuzz()


def test_a_model_file_with_any_header(bars_run, tmp_path_factory):
    whole = read_header(bars_run / "model.safetensors", "model", 2)[0]

    def check(header):
        model = fm.load(with_header(bars_run, tmp_path_factory.mktemp("m") / "m.safetensors", header))
        # A header may describe a flow that has no finite samples.
        with contextlib.suppress(*[DivergedError] * (header is not whole)):
            assert fm.sample(model, count=1, steps=1).shape == (1, *model.shape)

    reads_or_refuses(check, whole, changed)


def test_a_model_file_with_any_bytes_changed(bars_run, tmp_path_factory):
    def check(content):
        path = tmp_path_factory.mktemp("m") / "m.safetensors"
        path.write_bytes(content)
        assert torch.equal(*(fm.sample(each, count=1, steps=2) for each in (path, bars_run)))

    def damaged(content, data):
        return mutated(content, data, data.draw(st.sampled_from([6000, None])))

    reads_or_refuses(check, (bars_run / "model.safetensors").read_bytes(), damaged)


def test_a_run_with_any_config(bars_run, tmp_path):
    def check(config):
        (tmp_path / "config.json").write_text(json.dumps(config))
        assert RunFolder(tmp_path).read_config().plan.recipe.steps > 0

    reads_or_refuses(check, json.loads((bars_run / "config.json").read_text()), changed)


@pytest.mark.parametrize("name", ["weighting", "grid", "choose"])
def test_a_study_file_with_any_bytes_changed(tmp_path, name):
    def check(content):
        (tmp_path / "study.toml").write_bytes(content)
        assert read_design(tmp_path / "study.toml", "quick").settings()

    reads_or_refuses(check, study_text(name).encode(), mutated)


@pytest.mark.parametrize("suffix", [".npy", ".txt"])
def test_a_permutation_with_any_bytes_changed(tmp_path, suffix):
    path = tmp_path / f"view{suffix}"
    (np.save if suffix == ".npy" else np.savetxt)(path, np.arange(4)[::-1])

    def check(content):
        path.write_bytes(content)
        assert sorted(make_view(read_permutation(path), (2, 2)).order.tolist()) == [0, 1, 2, 3]

    reads_or_refuses(check, path.read_bytes(), mutated)


@pytest.mark.parametrize(
    ("name", "whole"),
    [("a.csv", b"file,label\n0.png,a\n1.png,b\n"), ("a.json", b'{"labels": [["0.png", 0], ["1.png", 1]]}')],
)
def test_a_label_table_with_any_bytes_changed(tmp_path, name, whole):
    for level in range(2):
        Image.new("L", (8, 8), level).save(tmp_path / f"{level}.png")

    def check(content):
        (tmp_path / name).write_bytes(content)
        summary = describe_data(tmp_path)
        assert summary.images == 2
        assert len(summary.classes) == 2 or content != whole

    reads_or_refuses(check, whole, mutated)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"shape": [3, 16_000, 16_000]}, "at most 67,108,864"),
        ({"shape": [1, 8000, 8000]}, "describes a larger one"),
        (
            {
                "architecture": {
                    "kind": "unet",
                    "widths": [32_768] * 8,
                    "depth": 16,
                    "attention": [],
                    "embedding": 32_768,
                }
            },
            "describes a larger one",
        ),
    ],
)
def test_a_header_that_claims_too_much_is_refused_before_it_is_built(changes, reason, bars_run, tmp_path):
    header = read_header(bars_run / "model.safetensors", "model", 2)[0] | changes
    with pytest.raises(fm.UserError, match=reason):
        fm.load(with_header(bars_run, tmp_path / "m.safetensors", header))


def test_an_archives_names_lead_nowhere(tmp_path, monkeypatch):
    home = tmp_path / "a" / "b"
    home.mkdir(parents=True)
    monkeypatch.setenv("FLOWMATCH_CACHE", str(home / "cache"))
    Image.new("L", (8, 8)).save(home / "picture.png")
    with zipfile.ZipFile(home / "set.zip", "w") as archive:
        for name in (
            "plain.png",
            "../up.png",
            "x/../../../../higher.png",
            f"{tmp_path}/absolute.png",
            "..\\back.png",
        ):
            archive.writestr(name, (home / "picture.png").read_bytes())
    assert len(open_data(home / "set.zip").everything()) >= 1
    assert {path.name for path in tmp_path.rglob("*.png")} == {"picture.png"}


NAMES = ["<b>x</b>&amp;", "../a/b\\c", "\"'; $(x) `y`", "=1+1", "$\\frac$ 50%_#", "花 цветок"]


def test_class_names_and_file_names_stay_text(tmp_path):
    data = tmp_path / "=<i>$a$ 'é' 花.npz"
    np.savez(data, images=bars(count=60)[0], labels=np.array(NAMES * 10))
    run = fm.train(data, tmp_path / "run", steps=2, batch_size=4)
    page = run.report.read_text()
    assert "&lt;b&gt;x&lt;/b&gt;&amp;amp;" in page
    assert "<b>" not in page
    assert "<i>" not in page

    written = fm.sample(run.model, NAMES, count=6, steps=1, out=tmp_path / "samples")
    files = sorted(written.images.glob("*.png"))
    assert [json.loads(Image.open(path).info["flowmatch"])["prompt"] for path in files] == NAMES
    fm.anagram(run.model, NAMES[2:], count=1, tries=1, steps=1, out=tmp_path / "anagram")
    assert {path.name for path in tmp_path.iterdir()} == {data.name, "run", "samples", "anagram"}

    variants = "".join(f"[variants.{json.dumps(name)}]\n" for name in NAMES)
    (tmp_path / "study.toml").write_text(
        f"[base]\nsteps = 1\nbatch_size = 2\nnetwork = 'compact'\n{variants}[evaluate]\ncount = 2\n"
    )
    study = fm.study(tmp_path / "study.toml", tmp_path / "study", data=data, workers=1)
    rows = list(csv.DictReader(study.results.read_text().splitlines()))
    assert {row["variant"] for row in rows} == {name.replace("=", "'=") for name in NAMES}
    assert rows[0]["data"].startswith("'=<i>")
    assert "<b>" not in study.report.read_text()
    assert r"\$\textbackslash{}frac\$ 50\%\_\#" in (tmp_path / "study" / "tables" / "ranking.tex").read_text()
