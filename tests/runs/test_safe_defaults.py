"""Nothing leaks, is lost, or fails in silence."""

import shutil

import pytest
from stubs import Stop, stop_at

import flowmatch as fm
from flowmatch.cli import main
from flowmatch.core import hub


def notices(call):
    events = []
    call(observe=events.append)
    return [event.text for event in events if isinstance(event, fm.Notice)]


def test_the_datas_name_is_only_in_the_private_report(bars_file, tmp_path):
    data, shared = shutil.copy(bars_file, tmp_path / "patients_2024.npz"), tmp_path / "shared"
    model = fm.train(data, shared / "run", steps=3).model
    fm.sample(model, count=1, steps=2, out=shared / "samples")
    fm.anagram(model, [0, 1], count=1, tries=1, steps=2, out=shared / "anagram")
    fm.tune(model, shared / "tuned.safetensors", steps=1, minutes=0.01)
    naming = [path for path in shared.rglob("*") if path.is_file() and b"patients" in path.read_bytes()]
    assert naming == [shared / "run/report.html"]


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_second_command_cannot_write_the_same_folder(overwrite, bars_run, tmp_path):
    image, out = fm.sample(bars_run, count=1)[0], {"out": tmp_path / "out", "overwrite": overwrite}
    commands = [
        lambda **more: fm.sample(bars_run, count=2, steps=2, **out, **more),
        lambda **more: fm.edit(bars_run, image, start=0.5, steps=2, **out, **more),
        lambda **more: fm.denoise(bars_run, image, steps=2, **out, **more),
        lambda **more: fm.anagram(bars_run, [0, 1], count=1, steps=2, **out, **more),
        lambda **more: fm.hybrid(bars_run, [0, 1], count=1, steps=2, **out, **more),
    ]
    refusals = []

    def interfere(event):
        with pytest.raises(fm.UserError, match="in use by another command"):
            commands[0]()
        refusals.append(event)

    for command in commands:
        written = command(observe=interfere)
        assert refusals.pop()
        assert any(written.images.iterdir())
        shutil.rmtree(tmp_path / "out")
        refusals.clear()


def test_a_command_that_writes_nothing_leaves_no_folder(bars_run, tmp_path):
    with pytest.raises(fm.UserError, match="Unknown class"):
        fm.anagram(bars_run, ["0", "cat"], out=tmp_path / "new/out")
    assert not list(tmp_path.iterdir())


def test_a_run_that_ends_worse_than_it_began_is_a_failure(tmp_path, capsys):
    line = f"train mnist-5k --out {tmp_path} --steps 30 --learning-rate 0.1 --batch-size 8".split()
    for _ in range(2):
        with pytest.raises(SystemExit, match="1"):
            main(line)
        assert "Try a lower --learning-rate" in capsys.readouterr().err
    assert not (tmp_path / "report.html").exists()


def test_sampling_an_unfinished_run_says_so(bars_run, bars_file, tmp_path):
    with pytest.raises(Stop):
        fm.train(bars_file, tmp_path, steps=9, observe=stop_at(4))
    for model in (tmp_path, fm.load(tmp_path)):
        (said,) = notices(lambda observe, model=model: fm.sample(model, count=1, observe=observe))
        assert "unfinished: it has had 4 of 9 steps" in said
    assert not notices(lambda observe: fm.sample(bars_run, count=1, observe=observe))


@pytest.mark.parametrize("command", ["sample ID --out out", "info ID", "train mnist-5k --out out --from ID"])
def test_asking_the_hub_for_what_may_be_a_mistyped_path_is_said_first(command, monkeypatch, capsys, tmp_path):
    def download(*arguments, **options):
        assert "no local path experiments/cats, so asking the Hugging Face Hub" in capsys.readouterr().err
        raise Stop

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(hub, "download", download)
    with pytest.raises(Stop):
        main(command.replace("ID", "experiments/cats").split())
