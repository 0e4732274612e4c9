import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from torch.testing import assert_close

from flowmatch import UserError
from flowmatch.editing import jigsaw
from flowmatch.editing.factorizations import factorize
from flowmatch.editing.filters import blur, smear
from flowmatch.editing.permutation_files import read_permutation
from flowmatch.editing.transitions import moving
from flowmatch.editing.views import VIEWS, make_view


@given(
    st.sampled_from([*VIEWS, "jigsaw:3", "skew:-0.7", "patch_permute:2"]),
    st.integers(2, 20),
    st.integers(0, 9),
)
def test_a_view_inverts_exactly_and_keeps_inner_products(name, quarter, seed):
    view = make_view(name, (4 * quarter, 4 * quarter), seed)
    x, y = torch.randn(2, 3, 4 * quarter, 4 * quarter, dtype=torch.float64)
    assert torch.equal(view.undo(view.apply(x)), x)
    assert_close((view.apply(x) * view.apply(y)).sum(), (x * y).sum())


@pytest.mark.parametrize("side", [8, 28, 64])
@pytest.mark.parametrize("name", [*VIEWS, "jigsaw:1", "jigsaw:2"])
def test_the_animation_of_a_view_runs_from_the_image_to_that_view(name, side):
    view, image = make_view(name, (side, side)), torch.rand(3, side, side)
    middle = slice(side // 4, side // 4 + side)
    assert torch.equal(moving(view, image, 0, 1)[:, middle, middle], image)
    assert torch.equal(moving(view, image, 1, 1)[:, middle, middle], view.apply(image))


def hinge(i, j, n):
    side = n // 3
    (a, p), (b, q) = divmod(i, side), divmod(j, side)
    if a > 2 or b > 2:
        return i, j
    p, q = (q, side - 1 - p) if (a + b) % 2 else (side - 1 - q, p)
    return a * side + p, b * side + q


SOURCES = {
    "flip": lambda i, j, n: (n - 1 - i, j),
    "rotate_180": lambda i, j, n: (n - 1 - i, n - 1 - j),
    "rotate_cw": lambda i, j, n: (n - 1 - j, i),
    "rotate_ccw": lambda i, j, n: (j, n - 1 - i),
    "skew": lambda i, j, n: ((i - int(1.5 * (j - n // 2))) % n, j),
    "inner_circle": lambda i, j, n: (
        (n - 1 - i, n - 1 - j) if np.hypot(i - (n - 1) / 2, j - (n - 1) / 2) < 3 * n / 8 else (i, j)
    ),
    "square_hinge": hinge,
}


@pytest.mark.parametrize("n", [11, 28])
@pytest.mark.parametrize("name", SOURCES)
def test_views_follow_their_formulas(name, n):
    x = torch.randn(n, n)
    expected = torch.tensor([[x[SOURCES[name](i, j, n)] for j in range(n)] for i in range(n)])
    assert torch.equal(make_view(name, (n, n)).apply(x), expected)


def test_the_jigsaw_has_the_papers_shuffle_and_pieces_that_interlock():
    places, turns = jigsaw.moves(None)
    sources = places.argsort()
    assert sources.tolist() == [12, 11, 4, 15, 2, 9, 10, 1, 14, 5, 6, 13, 0, 7, 8, 3]
    assert (turns[sources] % 4).tolist() == [1, 3, 1, 3, 3, 1, 3, 1, 1, 3, 1, 3, 3, 1, 3, 1]
    pieces = jigsaw.pieces(64)
    assert torch.equal(make_view("jigsaw", (64, 64)).apply(pieces), sources[pieces])
    corner, edge, inner = pieces.flatten().bincount()[[0, 1, 5]].tolist()
    assert inner < corner == 256 < edge


@pytest.mark.parametrize(
    ("spec", "size", "reason"),
    [
        ("blur_failure", (8, 8), "cannot be undone"),
        ("inner_circle_failure", (8, 8), "correlates the noise"),
        ("white_balance", (8, 8), "variance"),
        (np.zeros(64, int), (8, 8), "each of 0 to 63 once"),
        (np.arange(63), (8, 8), "64 pixel numbers"),
        ("rotate_cw", (8, 12), "square"),
        ("patch_permute:8", (28, 28), "2, 4, 7, 14, 28"),
        ("jigsaw", (30, 30), "4 divides"),
        ("rotate", (8, 8), "rotate_180"),
    ],
)
def test_a_view_that_is_invalid_or_does_not_fit_is_refused(spec, size, reason):
    with pytest.raises(UserError, match=reason):
        make_view(spec, size)


@given(st.permutations(range(12)), st.sampled_from([" ", ",", ", ", "\r\n", ";", "\t"]), st.booleans())
def test_a_permutation_is_read_however_it_was_typed(tmp_path_factory, order, separator, marked):
    path = tmp_path_factory.mktemp("view") / "order.csv"
    path.write_text(separator.join(map(str, order)) + "\n", "utf-8-sig" if marked else "utf-8")
    assert (
        make_view(read_permutation(path), (3, 4)).apply(torch.arange(12).view(3, 4)).flatten().tolist()
        == order
    )


@pytest.mark.parametrize(("size", "sigma"), [((40, 30), 2), ((28, 28), 16), ((1, 9), 1)])
def test_the_blur_is_scipys(size, sigma):
    x = torch.randn(size, dtype=torch.float64)
    expected = gaussian_filter(x.numpy(), sigma, mode="mirror", radius=int(8.25 * sigma))
    assert_close(blur(x, sigma), torch.from_numpy(expected))


def test_motion_is_a_convolution_with_a_diagonal():
    x = torch.randn(2, 1, 9, 12)
    assert_close(smear(x, 5), torch.conv2d(x, torch.eye(5)[None, None] / 5, padding=2))


@pytest.mark.parametrize(("name", "parts"), [("frequency", 2), ("frequency", 3), ("color", 2), ("motion", 2)])
def test_components_add_up(name, parts):
    x = torch.randn(2, 3, 28, 28)
    components = [part(x) for part in factorize(name, (3, 28, 28), parts).components]
    assert_close(sum(components), x)
    assert len(components) == parts
    assert all(component.std() > 0.02 for component in components)


def test_default_sizes_are_the_papers_and_the_courses():
    def scales(name, parts):
        return [factorize(name, (3, side, side), parts).scales for side in (64, 256, 512)]

    assert scales("frequency", 2) == [(2,), (8,), (16,)]
    assert scales("frequency", 3) == [(1, 2), (4, 8), (8, 16)]
    assert scales("motion", 2) == [(7,), (29,), (57,)]
