"""The check for copies, on images and models whose answer is known by construction."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import interpolate

import flowmatch as fm
from flowmatch.data import ImageSet, Split
from flowmatch.evaluation.copying import CopyFinder
from flowmatch.runs.copy_check import check_copying
from flowmatch.sampling.sampler import Sampler
from flowmatch.training.workload import PASSES_PER_TRAINING_IMAGE, Workload


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def pictures(count, channels=3, side=16):
    return interpolate(0.3 * torch.randn(count, channels, 8, 8), side, mode="bilinear")


def noisy(images, repeats=1, noise=0.02):
    images = images.repeat_interleave(repeats, 0)
    return images + noise * torch.randn_like(images)


def split(images):
    return Split(images.numpy(), np.arange(len(images)), np.zeros(len(images), int))


def finder_of(training, held_out=None, mirror=False):
    held_out = training[:0] if held_out is None else held_out
    return CopyFinder(split(training), np.arange(len(training)), split(held_out), mirror)


def copies(finder, images):
    return [finder.is_copy(match) for match in finder.match([images])]


@pytest.mark.parametrize("channels", [1, 2, 6])
@pytest.mark.parametrize(("photos", "frames"), [(1, 1), (1, 30), (5, 10), (3, 300), (200, 1)])
@pytest.mark.parametrize("held_out_frames", [0, 25])
def test_a_copy_is_told_from_a_new_image_however_many_frames_show_it(
    photos, frames, channels, held_out_frames
):
    originals = pictures(photos, channels)
    finder = finder_of(noisy(originals, frames), noisy(originals, held_out_frames))
    assert all(copies(finder, noisy(originals, noise=0.05)))
    assert not any(copies(finder, pictures(20, channels)))
    assert finder.calibrated_on == 0


def test_a_blurred_and_faded_copy_of_a_large_image_is_found():
    training = pictures(20, side=128) + 0.3 * torch.randn(20, 3, 128, 128)
    lossy = 0.7 * interpolate(interpolate(training, 32, mode="area"), 128, mode="bilinear") + 0.1
    finder = finder_of(training)
    assert all(copies(finder, lossy))
    assert [match.row for match in finder.match([lossy])] == list(range(20))


def test_the_frames_of_a_shaky_camera_count_as_one_picture():
    scenes = pictures(6, side=72)
    frames = torch.cat([scenes[..., y : y + 64, x : x + 64] for y in range(9) for x in range(9)])
    assert all(copies(finder_of(frames), noisy(scenes[..., 4:68, 4:68], noise=0.2)))


def test_a_reflection_is_a_copy_only_of_a_mirrored_run():
    training = pictures(10)
    assert not any(copies(finder_of(training), training.flip(-1)))
    finder = finder_of(training, mirror=True)
    (match,) = finder.match([training[3:4].flip(-1)])
    assert finder.is_copy(match)
    assert torch.equal(finder.original(match), training[3].flip(-1))


def test_look_alikes_are_not_copies_but_a_burst_among_them_is():
    images = pictures(1) + 0.4 * pictures(340)
    finder = finder_of(torch.cat([images[:300], noisy(images[:1], 20, 0.005)]))
    assert not any(copies(finder, images[300:]))
    assert copies(finder, noisy(images[:1], noise=0.01)) == [True]


def test_held_out_images_that_come_near_make_the_check_stricter():
    training = pictures(100)
    near = training + 0.7 * pictures(100)
    loose, strict = finder_of(training, pictures(50)), finder_of(training, near[:50])
    assert sum(copies(loose, near[50:])) > 25
    assert sum(copies(strict, near[50:])) <= 3


class Memory(nn.Module):
    """Gives the image that it holds for each of the `copied` classes, and noise for the others."""

    def __init__(self, images, copied):
        super().__init__()
        self.images, self.copied, self.passes = images, torch.tensor(copied), 0

    def forward(self, x, t, label):
        self.passes += len(x)
        return torch.where(
            torch.isin(label, self.copied).view(-1, 1, 1, 1),
            self.images[label % len(self.images)],
            x * t.view(-1, 1, 1, 1),
        )


@pytest.mark.parametrize(("classes", "copied"), [(30, [29]), (1000, [777]), (1000, [])])
def test_one_copied_class_is_found_wherever_it_stands_at_no_more_than_the_planned_cost(classes, copied):
    images, names = pictures(classes, 1, 8), tuple(map(str, range(classes)))
    network = Memory(images, copied)
    model = fm.Model(fm.Flow(network, "clean"), (1, 8, 8), names, sampler=Sampler(guidance=2))
    data = ImageSet("", split(images), split(images[:0]), names, (1, 8, 8), "")
    recipe = SimpleNamespace(steps=100, batch_size=16, seed=0, mirror=False)
    verdict = check_copying(model, data, recipe).verdict
    assert (verdict.copying, verdict.copied_classes) == (bool(copied), tuple(map(str, copied)))
    planned = Workload(100, 16, classes).cost_in_steps * PASSES_PER_TRAINING_IMAGE * 16
    assert 8 * classes <= network.passes <= planned < 8 * classes + 1600
