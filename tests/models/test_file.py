import getpass
import json
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from stubs import Tiny, weights_of

import flowmatch as fm
from flowmatch.core import hub


def header_of(path):
    with safe_open(path, "pt") as file:
        return json.loads(file.metadata()["flowmatch.model"])


def rewritten(run, path, weights=None, **changes):
    header = header_of(run / "model.safetensors") | changes
    del header["crc32"]  # So that the fault under test is met, and not the checksum.
    save_file(weights or weights_of(run), path, {"flowmatch.model": json.dumps(header)})
    return path


def test_a_new_process_repeats_a_sample_from_the_file_alone(bars_run, tmp_path):
    (tmp_path / "shared.safetensors").write_bytes((bars_run / "model.safetensors").read_bytes())
    script = (
        "import flowmatch as fm, safetensors.torch as st;"
        "st.save_file({'x': fm.sample('shared.safetensors', '1', count=2, seed=5).contiguous()}, 'x')"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert torch.equal(load_file(tmp_path / "x")["x"], fm.sample(bars_run, "1", count=2, seed=5))
    header = header_of(tmp_path / "shared.safetensors")
    assert {
        "format": 2,
        "shape": [1, 12, 12],
        "conditioning": {"kind": "classes", "has_null": True, "unused_classes": 0, "names": ["0", "1"]},
        "noise_scale": 1,
    }.items() <= header.items()


def test_a_pickle_is_refused_and_not_run(tmp_path):
    class MakesAFile:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    (tmp_path / "model.safetensors").write_bytes(pickle.dumps(MakesAFile()))
    with pytest.raises(fm.UserError, match="not a flowmatch model"):
        fm.load(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_loading_never_imports_what_a_file_names(bars_run, tmp_path, monkeypatch):
    (tmp_path / "named_in_a_file.py").write_text("def make(): pass")
    monkeypatch.syspath_prepend(tmp_path)
    name = "named_in_a_file:make"
    for changes in ({"architecture": {"kind": "custom", "name": name}}, {"parameterization": name}):
        with pytest.raises(fm.UserError, match=name):
            fm.load(rewritten(bars_run, tmp_path / "a.safetensors", **changes))
    assert "named_in_a_file" not in sys.modules


def test_a_newer_format_is_refused(bars_run, tmp_path):
    with pytest.raises(fm.UserError, match=r"format 3.*Upgrade"):
        fm.load(rewritten(bars_run, tmp_path / "a.safetensors", format=3, new_key=1))


@pytest.mark.parametrize("fault", ["Missing", "Unexpected", "size mismatch"])
def test_weights_that_do_not_fit_are_an_error(fault, bars_run, tmp_path):
    weights = weights_of(bars_run)
    if fault == "Missing":
        del weights["stem.weight"]
    else:
        weights["extra" if fault == "Unexpected" else "stem.weight"] = torch.zeros(2)
    with pytest.raises(fm.UserError, match=fault):
        fm.load(rewritten(bars_run, tmp_path / "a.safetensors", weights))


def test_nothing_in_a_run_names_a_path_or_a_user(bars_run, bars_file, tmp_path):
    fm.train(bars_file.resolve(), tmp_path / "tuned", steps=2, from_model=bars_run.resolve())
    texts = [json.dumps(header_of(tmp_path / "tuned" / "model.safetensors"))]
    texts.append((tmp_path / "tuned" / "config.json").read_text())
    for text in texts:
        assert "/" not in text
        assert getpass.getuser() not in text
    assert str(tmp_path.parent) not in (tmp_path / "tuned" / "report.html").read_text()


def test_an_own_network_opens_through_its_factory(tmp_path):
    model = fm.Model(fm.Flow(Tiny((2,), classes=2), "clean"), (2,), ["left", "right"])
    model.save(tmp_path / "toy.safetensors")
    with pytest.raises(fm.UserError, match="network=factory"):
        fm.load(tmp_path / "toy.safetensors")
    for factory in (Tiny, "stubs:Tiny"):
        assert torch.equal(
            fm.sample(fm.load(tmp_path / "toy.safetensors", network=factory)), fm.sample(model)
        )


def test_a_field_takes_one_condition_per_row_or_one_for_all(bars_run):
    model = fm.load(bars_run)
    x = torch.randn(1, 1, 12, 12, generator=torch.Generator().manual_seed(0)).expand(3, -1, -1, -1)
    v = model.field(["1", 0, None])(x, 0.3)
    for row, condition in enumerate([1, "0", None]):
        torch.testing.assert_close(model.field(condition)(x, 0.3)[0], v[row])
    assert not torch.allclose(v[0], v[1], atol=1e-2)


def test_a_path_wins_then_a_name_then_the_hub_and_a_typo_makes_no_request(bars_run, tmp_path, monkeypatch):
    requests = []
    monkeypatch.setattr(hub, "download", lambda repo, **_: requests.append(repo) or bars_run)
    monkeypatch.chdir(tmp_path)
    assert fm.load("digits").shape == (1, 28, 28)
    (tmp_path / "digits").symlink_to(bars_run)
    assert fm.load("digits").shape == (1, 12, 12)
    for typo in ("runs/phots", "./a/b", "a/b.safetensors", "digit"):
        with pytest.raises(fm.UserError, match="no model at"):
            fm.load(typo)
    assert fm.load("someone/bars").shape == (1, 12, 12)
    assert set(requests) == {"someone/bars"}
