"""The views of an anagram: rearrangements of pixels, with or without a change of sign.

Only an orthogonal map keeps x_t a mix of an image and standard noise, which is all that a model knows.
Reference: Visual Anagrams (Geng, Park and Owens, 2024).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from flowmatch.core.errors import UserError
from flowmatch.core.randomness import stream
from flowmatch.core.specs import build
from flowmatch.editing import jigsaw

Motion = Callable[[Tensor, Tensor, float], Tensor]
"""`(points, pixels, progress) -> points`: where points within those numbered pixels are, on their way.

A point is the complex number column + i row, so a clockwise quarter turn is a product with i.
"""


@dataclass(frozen=True, eq=False)
class View:
    """Pixel k of the view, in row order, is `sign` times pixel `order[k]` of the image."""

    order: Tensor
    motion: Motion
    sign: int = 1

    def apply(self, x: Tensor) -> Tensor:
        return self._rearranged(x, self.order)

    def undo(self, x: Tensor) -> Tensor:
        return self._rearranged(x, self._inverse)

    @cached_property
    def changes_nothing(self) -> bool:
        return self.sign == 1 and bool((self.order.diff() == 1).all())

    @cached_property
    def _inverse(self) -> Tensor:
        return self.order.argsort()

    def _rearranged(self, x: Tensor, order: Tensor) -> Tensor:
        return self.sign * x.flatten(-2).index_select(-1, order.to(x.device)).view(x.shape)


@dataclass(frozen=True)
class Canvas:
    """Makes the views of images of one size."""

    height: int
    width: int
    random: np.random.Generator

    def identity(self) -> View:
        return self._rigid(self._points, self._points)

    def negate(self) -> View:
        still = self.identity()
        return View(still.order, still.motion, sign=-1)

    def flip(self) -> View:
        """The mirror from top to bottom."""
        return self._rigid(self._points, self._points.conj() + 1j * (self.height - 1))

    def rotate_180(self) -> View:
        return self._rigid(self._centre, self._centre, 2)

    def rotate_cw(self) -> View:
        self._side("A quarter turn")
        return self._rigid(self._centre, self._centre, 1)

    def rotate_ccw(self) -> View:
        self._side("A quarter turn")
        return self._rigid(self._centre, self._centre, -1)

    def skew(self, slope: float = 1.5) -> View:
        """Each column slides down in proportion to its distance from the middle, and wraps around."""
        drops = (slope * (self._points.real - self.width // 2)).trunc()

        def motion(points: Tensor, pixels: Tensor, progress: float) -> Tensor:
            rows = (points.imag + 0.5 + progress * drops[pixels]) % self.height - 0.5
            return torch.complex(points.real, rows)

        return self._moved(motion)

    def inner_circle(self) -> View:
        inside = (self._points - self._centre).abs() < 3 * min(self.height, self.width) / 8
        return self._rigid(self._centre, self._centre, 2 * inside)

    def square_hinge(self) -> View:
        """Nine squares each turn a quarter in place, in alternating directions."""
        side = max(self._side("square_hinge") // 3, 1)
        row, column = self._points.imag // side, self._points.real // side
        turns = (1 - 2 * ((row + column) % 2)) * ((row < 3) & (column < 3))
        pivots = torch.complex(column, row) * side + (1 + 1j) * (side - 1) / 2
        turning = self._rigid(pivots, pivots, turns)

        def motion(points: Tensor, pixels: Tensor, progress: float) -> Tensor:
            angle = progress * math.pi / 2
            apart = (math.sin(angle) + math.cos(angle) - 1) * (pivots - self._centre)
            return turning.motion(points, pixels, progress) + apart[pixels]

        return View(turning.order, motion)

    def patch_permute(self, grid: float | None = None) -> View:
        return self._tiles(grid, most=8)

    def pixel_permute(self, grid: float | None = None) -> View:
        return self._tiles(grid, most=64)

    def jigsaw(self, shuffle: float = 0) -> View:
        """Sixteen interlocking pieces. Shuffle 0 is that of the paper; any other number gives its own."""
        side = self._side("A jigsaw")
        if side % 4 or side < 8:
            raise UserError(f"A jigsaw needs a side of at least 8 that 4 divides, not {side}.")
        pieces = jigsaw.pieces(side).flatten()
        places, turns = jigsaw.moves(stream(int(abs(shuffle)), "jigsaw") if shuffle else None)
        return self._shuffled(4, pieces, places, turns[pieces])

    def permutation(self, order: np.ndarray) -> View:
        """The user's own `order`, as in `View`."""
        count = self.height * self.width
        if order.dtype.kind not in "iuf" or order.shape not in [(count,), (self.height, self.width)]:
            raise UserError(
                f"A permutation of {self.height}x{self.width} images is {count} pixel numbers, "
                f"not an array of {order.dtype} with shape {order.shape}."
            )
        if not np.array_equal(np.sort(order, axis=None), np.arange(count)):
            raise UserError(
                f"A permutation must hold each of 0 to {count - 1} once. A view that repeats or drops "
                "pixels cannot be undone, and changes the statistics of the noise."
            )
        return self._rigid(self._points, self._points[torch.tensor(order.ravel().argsort())])

    def _tiles(self, grid: float | None, most: int) -> View:
        fitting = [
            count for count in range(1, self.height + 1) if self.height % count == self.width % count == 0
        ]
        grid = max(count for count in fitting if count <= most) if grid is None else grid
        if grid not in fitting[1:]:
            choices = f" Choose from: {', '.join(map(str, fitting[1:]))}." if fitting[1:] else ""
            raise UserError(
                f"A grid of {grid:g} does not cut {self.height}x{self.width} into equal tiles.{choices}"
            )
        grid = int(grid)
        rows, columns = self._points.imag // (self.height // grid), self._points.real // (self.width // grid)
        places = torch.from_numpy(self.random.permutation(grid**2))
        return self._shuffled(grid, (rows * grid + columns).long(), places)

    def _shuffled(self, grid: int, pieces: Tensor, places: Tensor, turns: Tensor | int = 0) -> View:
        """Piece k, of which `pieces` names one for each pixel, goes from cell k to cell `places[k]`."""
        cells = torch.arange(grid**2, dtype=torch.float64)
        centres = torch.complex((cells % grid + 0.5) * self.width, (cells // grid + 0.5) * self.height) / grid
        centres -= 0.5 + 0.5j
        detours = torch.from_numpy(stream(0, "detours").uniform(-0.5, 0.5, grid**2)) * self.width
        return self._rigid(centres[pieces], centres[places][pieces], turns, detours[pieces])

    def _rigid(
        self, pivots: Tensor, targets: Tensor, turns: Tensor | int = 0, detours: Tensor | int = 0
    ) -> View:
        """Each pixel turns by quarters about its pivot, which goes to its target on a curve."""
        angles = torch.ones_like(self._points.real) * turns * math.pi / 2
        sideways = 1j * (targets - pivots).sgn() * detours

        def motion(points: Tensor, pixels: Tensor, progress: float) -> Tensor:
            moved = pivots + progress * (targets - pivots) + 2 * progress * (1 - progress) * sideways
            rotation = torch.exp(1j * progress * angles)
            return (moved - pivots * rotation)[pixels] + points * rotation[pixels]

        return self._moved(motion)

    def _moved(self, motion: Motion) -> View:
        ends = motion(self._points, torch.arange(len(self._points)), 1.0)
        return View((ends.imag.round() * self.width + ends.real.round()).argsort(), motion)

    def _side(self, view: str) -> int:
        if self.height != self.width:
            raise UserError(f"{view} needs square images, not {self.height}x{self.width}. Try rotate_180.")
        return self.height

    @cached_property
    def _points(self) -> Tensor:
        pixels = torch.arange(self.height * self.width, dtype=torch.float64)
        return torch.complex(pixels % self.width, pixels // self.width)

    @property
    def _centre(self) -> Tensor:
        return torch.full_like(self._points, complex(self.width - 1, self.height - 1) / 2)


VIEWS = (
    "identity",
    "rotate_180",
    "rotate_cw",
    "rotate_ccw",
    "flip",
    "negate",
    "skew",
    "inner_circle",
    "square_hinge",
    "patch_permute",
    "pixel_permute",
    "jigsaw",
)
_INVALID = {
    "inner_circle_failure": "resampling correlates the noise",
    "blur_failure": "a blur cannot be undone, and correlates the noise",
    "white_balance_failure": "scaling changes the variance of the noise",
}


def make_view(spec: str | np.ndarray, size: tuple[int, int], seed: int = 0, position: int = 0) -> View:
    """The view that `spec` names or lists. A random one follows from `seed` and its `position`."""
    canvas = Canvas(*size, stream(seed, "view", position))
    if not isinstance(spec, str):
        return canvas.permutation(spec)
    name, colon, arguments = spec.partition(":")
    name = name.replace("-", "_")
    if reason := _INVALID.get(name) or _INVALID.get(f"{name}_failure" * (name not in VIEWS)):
        raise UserError(f"{spec} cannot be a view: {reason}. A view may only move pixels or negate them.")
    return build("view", name + colon + arguments, {each: getattr(canvas, each) for each in VIEWS})
