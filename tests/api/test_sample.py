import csv
import json

import numpy as np
import pytest
import torch
from PIL import Image
from stubs import PARAMETERIZATIONS, FromDenoiser, Gaussian, Tiny, point_model, snapshot

import flowmatch as fm
from flowmatch.core.pixels import from_levels, to_levels
from flowmatch.core.randomness import seeded_noise
from flowmatch.sampling.solvers import SOLVERS


def targets(classes, channels=3):
    return torch.rand(classes + 1, channels, 4, 6, generator=torch.Generator().manual_seed(1)) - 0.5


@pytest.mark.parametrize(("scale", "rows"), [(1, 2), (0, 2), (2.5, 4), (8, 4)])
@pytest.mark.parametrize(("classes", "channels"), [(1, 1), (3, 3), (37, 5)])
def test_guidance_is_vu_plus_scale_times_the_difference(scale, rows, classes, channels):
    images = targets(classes, channels)
    model = point_model(images)
    x = fm.sample(model, classes - 1, count=2, guidance=scale, steps=3)
    expected = images[-1] + scale * (images[-2] - images[-1])
    torch.testing.assert_close(x, expected.expand_as(x), atol=1e-4, rtol=0)
    assert model.flow.network.rows == [rows] * 3


def test_a_negative_prompt_replaces_the_unconditional_branch():
    images = targets(2)
    (x,) = fm.sample(point_model(images), "class 0", count=1, guidance=2, negative_prompt="class 1")
    torch.testing.assert_close(x, 2 * images[0] - images[1], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (point_model(targets(2), unconditional=False), {"guidance": 2}, "no unconditional branch"),
        (point_model(targets(0)), {"guidance": 2}, "no classes"),
        (point_model(targets(0)), {"prompt": "cat"}, "no classes"),
        (point_model(targets(2)), {"prompt": "cat"}, "Unknown class 'cat'.*class 0, class 1"),
        (point_model(targets(2)), {"prompt": 2}, "Unknown class 2"),
        (point_model(targets(2)), {"negative_prompt": "class 1"}, "no effect"),
        (point_model(targets(2)), {"solver": "rk4"}, "'rk4' for `solver`.*euler"),
        (point_model(targets(2)), {"guidance_interval": (0.8, 0.2)}, "start and then an end"),
        (point_model(targets(2)), {"count": 0}, "0 for `count`"),
        (point_model(targets(2)), {"seed": -1}, "seed"),
        (point_model(targets(2)), {"noise": torch.zeros(2, 3, 4, 4)}, r"shape \(2, 3, 4, 6\)"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(model, options, message, tmp_path):
    with pytest.raises(fm.UserError, match=message):
        fm.sample(model, out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("solver", ["euler", "midpoint", "heun", "ab2"])
def test_an_image_does_not_depend_on_its_batch(solver, bars_run):
    model = fm.load(bars_run)
    together = fm.sample(model, count=7, seed=3, solver=solver, steps=6)
    apart = fm.sample(model, count=5, seed=3, solver=solver, steps=6, batch_size=2)
    torch.testing.assert_close(apart, together[:5], atol=1e-4, rtol=0)
    assert not torch.allclose(fm.sample(model, count=7, seed=4, solver=solver, steps=6), together, atol=0.1)


def test_starting_noise_is_identical_in_any_batch_and_distinct_between_rows():
    noise = seeded_noise(5, range(2000), (8,))
    assert torch.equal(seeded_noise(5, [1999, 7], (8,)), noise[[1999, 7]])
    assert len(torch.cat([noise, seeded_noise(6, range(2000), (8,))]).unique(dim=0)) == 4000
    assert (noise.mean().item(), noise.std().item()) == pytest.approx((0, 1), abs=0.03)


@pytest.mark.parametrize("parameterization", PARAMETERIZATIONS)
@pytest.mark.parametrize("solver", SOLVERS)
def test_the_exact_field_of_one_image_ends_on_it(solver, parameterization):
    # At t = 1 the exact velocity of a point is 0 / 0, so this one has a slight spread.
    image = targets(0)[0].double()
    narrow = Gaussian(mean=image, deviation=1e-4)
    network = FromDenoiser(lambda x, t, label: narrow.denoiser(x, t), parameterization)
    network.register_forward_pre_hook(
        lambda _, args: (args[0], args[1].double().clamp(max=1 - 1e-9), args[2])
    )
    model = fm.Model(fm.Flow(network, parameterization), image.shape)
    x = fm.sample(model, noise=seeded_noise(0, range(3), image.shape).double(), solver=solver, steps=400)
    torch.testing.assert_close(x, image.expand_as(x), atol=0.02, rtol=0)


@pytest.mark.parametrize("parameterization", PARAMETERIZATIONS)
@pytest.mark.parametrize("solver", SOLVERS)
def test_an_untrained_network_gives_finite_samples(solver, parameterization):
    torch.manual_seed(0)
    model = fm.Model(fm.Flow(Tiny((2,)), parameterization), (2,))
    assert fm.sample(model, count=4, solver=solver, steps=5).isfinite().all()


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_reported_evaluations_are_the_counted_calls(solver, tmp_path):
    model = point_model(targets(2))
    written = fm.sample(model, count=3, solver=solver, steps=6, guidance=2, out=tmp_path)
    assert written.evaluations == len(model.flow.network.rows)
    if solver != "dopri5":
        assert written.evaluations == {"euler": 6, "ab2": 6, "dpm2": 6, "heun": 11, "midpoint": 11}[solver]


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("steps", [1, 20, 50, 250])
def test_a_perfect_clean_predictor_leaves_no_grain(steps, solver):
    images = targets(0)
    x = fm.sample(point_model(images), count=2, steps=steps, solver=solver)
    assert (x - images).abs().max() < 1e-5


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_non_finite_sample_is_an_error_that_names_the_step(solver, tmp_path):
    network = FromDenoiser(lambda x, t, label: torch.where(t > 0.25, torch.nan, x), "clean")
    model = fm.Model(fm.Flow(network, "clean"), (1, 4, 4))
    step = {"euler": 4, "ab2": 4, "dpm2": 4, "heun": 3, "midpoint": 4, "dopri5": 1}[solver]
    with pytest.raises(fm.DivergedError, match=f"step {step} of 10"):
        fm.sample(model, solver=solver, steps=10, out=tmp_path)
    assert not list(tmp_path.rglob("*.png"))


def test_dropout_is_off_while_sampling_and_the_mode_is_restored():
    flow = fm.Flow(Tiny((3,))).train()
    model = fm.Model(flow, (3,))
    assert torch.equal(fm.sample(model, count=4), fm.sample(model, count=4))
    assert all(module.training for module in flow.modules())


def test_conversion_clips_then_rounds_and_keeps_all_levels():
    levels = torch.arange(256, dtype=torch.uint8)
    assert torch.equal(to_levels(from_levels(levels)), levels)
    x = torch.tensor([-7, -1 + 0.49 / 127.5, -1 + 0.51 / 127.5, 1.004, 7])
    assert to_levels(x).tolist() == [0, 0, 1, 255, 255]


@pytest.mark.parametrize("channels", [1, 3])
def test_saved_files_hold_the_samples_as_converted_in_memory(channels, tmp_path):
    images = targets(3, channels) * 2.4
    model = point_model(images, pixels=True)
    in_memory = from_levels(to_levels(fm.sample(model, count=3)))
    fm.sample(model, count=3, out=tmp_path)
    from_files = torch.stack([fm.read_image(path) for path in sorted((tmp_path / "images").iterdir())])
    assert torch.equal(from_files, in_memory)


def test_prompts_take_turns_and_each_file_records_how_it_was_made(tmp_path):
    prompts = ["class 2", "class 0"]
    written = fm.sample(
        point_model(targets(3)), prompts, count=5, seed=9, steps=4, out=tmp_path, animate=True
    )
    records = [json.loads(Image.open(path).text["flowmatch"]) for path in sorted(written.images.iterdir())]
    assert [record["prompt"] for record in records] == [*prompts, *prompts, prompts[0]]
    assert {"seed": 9, "index": 4, "steps": 4, "solver": "ab2"}.items() <= records[4].items()
    assert Image.open(written.animation).n_frames == 4


def test_the_grid_shows_at_most_256(tmp_path):
    written = fm.sample(point_model(targets(0)), count=300, steps=1, out=tmp_path)
    assert len(list(written.images.iterdir())) == 300
    assert Image.open(written.grid).size == (16 * 8 - 2, 16 * 6 - 2)


def test_earlier_results_are_replaced_only_on_request_and_other_files_never(tmp_path):
    model = point_model(targets(0))
    fm.sample(model, count=5, out=tmp_path, animate=True)
    before = snapshot(tmp_path)
    with pytest.raises(fm.UserError, match="overwrite=True"):
        fm.sample(model, count=2, out=tmp_path)
    assert snapshot(tmp_path) == before

    fm.sample(model, count=2, out=tmp_path, overwrite=True)
    assert sorted(path.name for path in snapshot(tmp_path)) == [
        ".flowmatch-files",
        ".flowmatch-results",
        ".lock",
        "000000.png",
        "000001.png",
        "grid.png",
        "metadata.csv",
    ]

    Image.new("L", (4, 4)).save(tmp_path / "images" / "202401.png")
    with pytest.raises(fm.UserError, match=r"202401\.png"):
        fm.sample(model, count=2, out=tmp_path, overwrite=True)
    assert (tmp_path / "images" / "202401.png").exists()


def test_a_class_may_be_named_in_any_case_unless_that_is_ambiguous():
    model = fm.Model(point_model(targets(3)).flow, (1, 4, 4), ["Roses", "us", "US"])
    assert model.conditioning.labels(["roses", "us", "US"]).tolist() == [0, 1, 2]
    with pytest.raises(fm.UserError, match="Unknown class 'Us'"):
        model.conditioning.labels(["Us"])


def test_a_written_set_is_read_with_its_labels_by_torchvision_and_by_flowmatch(tmp_path):
    from torchvision.datasets import ImageFolder

    images, names = targets(3), ["a/b", "A_b", "=sum"]
    model = fm.Model(point_model(images).flow, images.shape[1:], names)
    fm.sample(model, count=6, guidance=1, out=tmp_path, class_folders=True)
    read = ImageFolder(tmp_path / "images")
    assert read.classes == ["=sum", "A_b-2", "a_b"]
    for picture, label in read:
        assert np.abs(np.asarray(picture) - np.asarray(fm.to_pillow(images[2 - label]), int)).max() <= 1
    rows = list(csv.DictReader((tmp_path / "metadata.csv").read_text().splitlines()))
    assert [row["label"] for row in rows] == ["a/b", "A_b", "'=sum"] * 2
    assert all((tmp_path / row["file_name"]).is_file() for row in rows)

    fm.sample(model, "a/b", count=2, guidance=1, out=tmp_path, overwrite=True)
    assert sorted(path.name for path in (tmp_path / "images").iterdir()) == ["000000.png", "000001.png"]
    assert fm.info(tmp_path)["classes"] == ["a/b"]


def test_a_label_table_of_the_users_own_is_never_replaced(tmp_path):
    (tmp_path / "metadata.csv").write_text("mine")
    with pytest.raises(fm.UserError, match="of your own"):
        fm.sample(point_model(targets(2)), out=tmp_path, overwrite=True)
    assert (tmp_path / "metadata.csv").read_text() == "mine"
