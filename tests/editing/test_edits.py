import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from stubs import PARAMETERIZATIONS, FromDenoiser, Gaussian, point_model
from torch.testing import assert_close

import flowmatch as fm
from flowmatch.core.pictures import to_pillow
from flowmatch.core.randomness import seeded_noise
from flowmatch.data import open_data
from flowmatch.evaluation.psnr import psnr
from flowmatch.sampling.grids import grid
from flowmatch.sampling.solvers import SOLVERS


@pytest.fixture(scope="module")
def digits():
    return fm.load("digits")


@pytest.fixture(scope="module")
def three():
    data = open_data("mnist-5k").train
    return data.images(np.flatnonzero(data.labels == 3)[:1])[0]


def gaussian_model(shape=(3, 8, 8), parameterization="velocity"):
    return fm.Model(fm.Flow(FromDenoiser(Gaussian().denoiser, parameterization), parameterization), shape)


def test_start_one_returns_the_input_and_zero_ignores_it(digits, three):
    ignored, half, later, almost, kept = fm.edit(digits, three, "8", start=[0, 0.5, 0.505, 0.995, 1], seed=3)
    assert_close(ignored, fm.sample(digits, "8", count=1, seed=3)[0])
    assert 0 < (half - later).abs().max() < 0.3
    assert 0 < (almost - three).abs().max() < 0.05
    assert torch.equal(kept, three)


def test_steps_from_a_later_start_are_the_courses():
    assert grid(50, start=0.25) == pytest.approx([*np.arange(0.25, 1, 0.02), 1])
    assert grid(50, start=0.5) == pytest.approx(np.linspace(0.5, 1, 26))


@given(st.integers(1, 60), st.floats(0.1, 10), st.floats(0, 0.9999))
def test_a_grid_from_any_start_rises_from_it_to_one(steps, shift, start):
    times = grid(steps, shift=shift, start=start)
    assert (times[0], times[-1]) == (start, 1)
    assert np.diff(times).min() > 0
    assert len(times) <= steps + 1


@pytest.mark.parametrize("parameterization", PARAMETERIZATIONS[:4])
def test_an_edit_follows_the_exact_flow_of_gaussian_data(parameterization):
    image, gaussian = torch.rand(3, 8, 8), Gaussian()
    x = 0.7 * seeded_noise(0, [0], (3, 8, 8)) + 0.3 * image
    expected = gaussian.transport((x - 0.3 * gaussian.mean) / gaussian.variance(0.3) ** 0.5)
    assert_close(
        fm.edit(gaussian_model((3, 8, 8), parameterization), image, start=0.3, steps=200),
        expected,
        atol=2e-3,
        rtol=0,
    )


@pytest.mark.parametrize("solver", SOLVERS)
def test_inversion_with_the_same_prompt_gives_the_input_back(digits, three, solver):
    assert_close(
        fm.edit(digits, three, "3", invert=True, source_prompt="3", solver=solver, steps=6)[0], three
    )


def test_inversion_moves_the_image_by_the_difference_of_two_exact_flows():
    points = torch.rand(3, 1, 8, 8) - 0.5
    image = points[0] + 0.05 * torch.randn(1, 8, 8)
    edited = fm.edit(point_model(points), image, 1, invert=True, source_prompt=0)
    assert_close(edited[0], image + points[1] - points[0])


def test_inversion_changes_a_digit_and_keeps_more_of_it_than_fresh_noise(digits, three, reader):
    inverted = fm.edit(digits, three, "8", invert=True, source_prompt="3", count=6)
    assert (reader.read(inverted) == 8).sum() >= 5
    assert psnr(inverted, three).mean() > psnr(fm.sample(digits, "8", count=6), three).mean() + 1


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize("box", [np.s_[5:25, 70:88], np.s_[10:20, :]])
def test_inpainting_changes_only_the_white_of_the_full_size_original(box, invert, tmp_path):
    photo = np.random.default_rng(0).integers(0, 100, (40, 90, 3), dtype=np.uint8)
    mask = np.zeros((40, 90), np.uint8)
    mask[box] = 255
    white = point_model(torch.tensor([1.0, -1.0]).view(2, 1, 1, 1).expand(2, 3, 16, 16), pixels=True)
    written = fm.edit(white, photo, 0, mask=mask, invert=invert, out=tmp_path)
    result = np.asarray(Image.open(written.images / "000000.png"))
    assert np.array_equal(result[mask == 0], photo[mask == 0])
    assert result[box].mean() > 230


def test_a_mask_means_the_same_however_it_was_saved(digits, three):
    mask = np.zeros((28, 28), np.uint8)
    mask[14:] = 255
    on_glass = np.dstack([np.full((28, 28, 3), 255, np.uint8), mask])
    plain = fm.edit(digits, three, mask=mask, steps=3)
    for other in (on_glass, mask > 0, np.kron(mask, np.ones((2, 2), np.uint8)), torch.from_numpy(mask > 0)):
        assert torch.equal(fm.edit(digits, three, mask=other, steps=3), plain)
    for bad, reason in [(mask // 255, "no white"), (mask[:, :20], "28x20")]:
        with pytest.raises(fm.UserError, match=reason):
            fm.edit(digits, three, mask=bad)


def test_an_image_is_a_path_a_pillow_image_an_array_or_a_tensor(digits, three, tmp_path):
    to_pillow(three).save(tmp_path / "three.png")
    for form in (
        tmp_path / "three.png",
        to_pillow(three),
        np.asarray(to_pillow(three)),
        three[None],
        three[0],
    ):
        assert torch.equal(fm.edit(digits, form, start=1)[0], three)


def test_denoising_reports_the_posterior_mean_and_the_best_blur():
    from scipy.ndimage import gaussian_filter

    image = torch.linspace(-1, 1, 32).expand(3, 32, 32)
    result = fm.denoise(gaussian_model((3, 32, 32)), image, seed=2)
    for level in result.levels:
        t = level.t
        assert_close(level.noisy, (1 - t) * seeded_noise(2, [0], image.shape)[0] + t * image)
        assert_close(level.one_step, Gaussian().denoiser(level.noisy, t))
        blurs = {
            sigma: gaussian_filter(level.noisy.numpy() / t, (0, sigma, sigma), mode="mirror", truncate=8)
            for sigma in (1, 2, 4, 8, 16)
        }
        errors = {sigma: ((each - image.numpy()) ** 2).mean() for sigma, each in blurs.items()}
        assert level.sigma == min(errors, key=errors.get)
        assert result.psnr["blur"][str(t)] == pytest.approx(10 * np.log10(4 / errors[level.sigma]), abs=0.01)
    assert [state.t for state in result.levels[1].path] == pytest.approx([0.6, 0.7, 0.8, 0.9, 1])


def test_updates_share_one_scale_and_errors_are_in_magma():
    from matplotlib import colormaps

    image = torch.zeros(3, 8, 8)
    sheet = fm.denoise(point_model(image[None] + 0.25), image).updates
    assert [float(row.tiles[1].image.abs().max()) for row in sheet.rows][2] < 0.4
    assert max(float(tile.image.abs().max()) for row in sheet.rows for tile in row.tiles[:2]) == 1
    assert_close(
        (sheet.rows[0].tiles[2].image[:, 0, 0] + 1) / 2,
        torch.tensor(colormaps["magma"](0.5)[:3]).float(),
        atol=0.01,
        rtol=0,
    )


@pytest.mark.parametrize("size", [(5, 3), (8, 8), (21, 34)])
@pytest.mark.parametrize(("channels", "models"), [(3, 3), (3, 1)])
def test_a_noisy_photo_of_any_size_gets_its_posterior_mean(size, channels, models):
    noisy = torch.rand(channels, *size) - 0.5
    expected = 0.3 + 0.25 / (0.25 + 0.4**2) * (noisy - 0.3)
    assert_close(fm.denoise(gaussian_model((models, 8, 8)), noisy, noise_level=0.2), expected)


def test_a_noisy_digit_that_was_clipped_in_saving_is_cleaned(digits, three):
    noisy = (three + 0.6 * seeded_noise(5, [0], three.shape)[0]).clamp(-1, 1)
    assert psnr(fm.denoise(digits, noisy, noise_level=0.3)[None], three) > psnr(noisy[None], three) + 6


def test_overwriting_spares_inputs_and_files_that_are_not_ours(digits, three, tmp_path):
    written = fm.edit(digits, three, start=1, out=tmp_path)
    with pytest.raises(fm.UserError, match="would delete the input"):
        fm.edit(digits, written.images / "000000.png", out=tmp_path, overwrite=True)
    fm.sample(digits, count=1, steps=1, out=tmp_path, overwrite=True)
    assert not written.sheet.exists()
    written.sheet.write_text("mine")
    with pytest.raises(fm.UserError, match=r"other files, such as sheet\.png"):
        fm.sample(digits, out=tmp_path, overwrite=True)
    with pytest.raises(fm.UserError, match="not a folder"):
        fm.sample(digits, out=written.sheet / "inside")


def test_inpainting_continues_what_is_kept_better_than_holding_it_alone(digits):
    images, mask = (
        open_data("mnist-5k").test.images(slice(0, 200, 10)),
        torch.arange(28)[:, None].expand(28, 28) >= 14,
    )

    def seam(start):
        results = torch.cat(
            [fm.edit(digits, image, mask=mask, start=start, seed=seed) for seed, image in enumerate(images)]
        )
        return (results[:, :, 14] - results[:, :, 13]).square().mean()

    assert seam(0) < 0.75 * seam(1e-6)
