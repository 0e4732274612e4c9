import json

import numpy as np
import pytest
import torch
from PIL import Image
from stubs import point_model
from torch.testing import assert_close

import flowmatch as fm
from flowmatch.editing.factorizations import factorize
from flowmatch.editing.filters import blur
from flowmatch.editing.illusions import anagram_terms, hybrid_terms
from flowmatch.editing.search import prompt_fit
from flowmatch.editing.views import make_view
from flowmatch.sampling.terms import combine, guide


@pytest.fixture
def points():
    return torch.rand(4, 3, 8, 8, generator=torch.Generator().manual_seed(0)) - 0.5


@pytest.fixture(scope="module")
def digits():
    return fm.load("digits")


def test_a_quarter_turn_is_mapped_back_and_guided_in_its_own_view(points):
    a, b, _, blank = points
    result = fm.anagram(point_model(points), [0, 1], view="rotate_cw", guidance=2, count=1)
    expected = ((2 * a - blank) + (2 * b - blank).rot90(1, (1, 2))) / 2
    assert_close(result.images[0], expected)
    assert_close(result.views[1, 0], expected.rot90(-1, (1, 2)))


def test_images_are_given_in_their_first_view(points):
    result = fm.anagram(point_model(points), [0, 1], view=["flip", "negate"], guidance=1, count=1)
    assert_close(result.images[0], (points[0] - points[1].flip(1)) / 2)


def test_prompts_and_views_that_agree_are_ordinary_sampling(digits):
    plain = fm.sample(digits, "3", count=3, seed=4)
    for result in (
        fm.anagram(digits, ["3", 3], view="identity", count=3, seed=4),
        fm.hybrid(digits, ["3", "3"], count=3, seed=4),
    ):
        assert_close(result.images, plain[result.indices], atol=1e-3, rtol=0)


def test_a_hybrid_takes_each_component_from_its_prompt(points):
    model, (a, b, c, _) = point_model(points), points
    options = {"guidance": 1, "count": 1}
    assert_close(fm.hybrid(model, [0, 1], sigma=1, **options).images[0], blur(a, 1) + b - blur(b, 1))
    assert_close(fm.hybrid(model, [0, 1], split="color", **options).images[0], a.mean(0) + b - b.mean(0))
    triple = blur(blur(a - b, 1), 2) + blur(b - c, 1) + c
    assert_close(fm.hybrid(model, [0, 1, 2], sigma=[1, 2], **options).images[0], triple)


def test_a_kept_component_comes_from_the_image(points):
    model, (a, photo, *_) = point_model(points, "noise"), points
    coloured = fm.hybrid(model, 0, image=photo, keep="gray", count=1).images[0]
    assert_close(coloured, photo.mean(0) + a - a.mean(0), atol=1e-4, rtol=0)
    for keep, (low, high) in {"low": (photo, a), "high": (a, photo)}.items():
        image = fm.hybrid(model, 0, image=photo, keep=keep, sigma=2, count=1).images[0]
        assert_close(image, blur(low, 2) + high - blur(high, 2), atol=1e-4, rtol=0)


def test_unequal_numbers_of_views_and_prompts_fail_before_sampling(points):
    model = point_model(points)
    with pytest.raises(fm.UserError, match="3 prompts need 2 or 3"):
        fm.anagram(model, [0, 1, 2], view="flip")
    assert not model.flow.network.rows


def test_a_random_view_follows_from_the_seed_and_is_stored(points, tmp_path):
    def run(name, view, seed):
        fm.anagram(point_model(points), [0, 1], view=view, seed=seed, count=1, out=tmp_path / name)
        return np.load(tmp_path / name / "view-2.npy").tolist(), fm.read_image(
            tmp_path / name / "images/000000.png"
        )

    first, again, other = (
        run("a", "patch_permute:4", 1),
        run("b", "patch_permute:4", 1),
        run("c", "patch_permute:4", 2),
    )
    assert first[0] == again[0] != other[0]
    assert torch.equal(run("d", tmp_path / "a" / "view-2.npy", 1)[1], first[1])


def test_views_run_a_few_at_a_time_with_the_same_result(digits, points):
    views = [make_view(name, (28, 28)) for name in ("identity", "rotate_cw", "flip")]
    terms, x = guide(anagram_terms([1, 2, 3], views), 4, (0, 1)), torch.randn(2, 1, 28, 28)
    assert_close(
        combine(digits.field, terms, 2)(x, 0.3), combine(digits.field, terms)(x, 0.3), atol=1e-4, rtol=0
    )
    model = point_model(points)
    fm.anagram(model, [0, 1, 2, 0], count=6, batch_size=3)
    assert max(model.flow.network.rows) == 6


def test_a_hybrid_shares_one_unconditional_pass(points):
    model = point_model(points)
    combine(model.field, guide(hybrid_terms([0, 1, 2], factorize("frequency", (3, 8, 8), 3)), 4, (0, 1)))(
        points[:1], 0.5
    )
    assert model.flow.network.rows == [4]


def test_the_sheet_shows_every_candidate_in_every_view_and_size(digits, tmp_path):
    options = {"count": 10, "steps": 4, "tries": 1}
    result = fm.hybrid(digits, ["0", "7"], **options)
    assert [row.name for row in result.sheet.rows] == ["far: 0", "near: 7", "at 14 pixels", "at 7 pixels"] * 2
    assert [len(row.tiles) for row in result.sheet.rows] == [8] * 4 + [2] * 4
    assert result.sheet.rows[3].tiles[0].image.shape == (1, 7, 7)

    written = fm.hybrid(digits, ["0", "7"], **options, out=tmp_path)
    records = [json.loads(Image.open(path).info["flowmatch"]) for path in sorted(written.images.iterdir())]
    assert [record["index"] for record in records] == result.indices.tolist()
    assert [record["score"] for record in records] == sorted(written.scores, reverse=True)
    assert Image.open(written.animation).n_frames > 20


def test_the_judge_tells_digits_apart(digits):
    scores = prompt_fit(digits.field, True, fm.sample(digits, ["4", "0"], count=8), "4")
    assert scores[::2].min() > scores[1::2].max()


def test_each_candidate_is_the_best_of_its_tries_at_any_batch_size(digits):
    every = fm.anagram(digits, [1, 7], count=9, steps=6, tries=1)
    best = every.scores[every.indices.argsort()].view(3, 3).argmax(1) + torch.tensor([0, 3, 6])
    assert sorted(fm.anagram(digits, [1, 7], count=3, steps=6, tries=3, batch_size=2).indices) == list(best)


def test_ones_own_judge_decides_the_ranking(digits):
    result = fm.anagram(digits, [1, 7], count=5, steps=3, judge=lambda images, prompt: images.mean((1, 2, 3)))
    assert (result.images.mean((1, 2, 3)).diff() < 0).all()
