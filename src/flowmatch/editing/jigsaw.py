"""A 4 x 4 jigsaw whose cut is unchanged by a quarter turn, so that each piece fits any place of its kind."""

import numpy as np
import torch
from torch import Tensor

# Cells are numbered in row order. Each ring lists one cell and its three clockwise turns about the centre.
_CORNERS, _INNER = (0, 3, 15, 12), (5, 6, 10, 9)
_EDGES = (1, 7, 14, 8, 2, 11, 13, 4)
_PAPER_SOURCES = (12, 11, 4, 15, 2, 9, 10, 1, 14, 5, 6, 13, 0, 7, 8, 3)

# A quarter of the tabs, as the (row, column) of the cell that has one on its right, or below.
_RIGHTWARD = ((0, 0), (0, 1), (0, 2), (1, 1))
_DOWNWARD = ((0, 1), (0, 2))


def pieces(side: int) -> Tensor:
    """For each pixel (side, side), the cell whose piece it belongs to."""
    cell = side // 4
    cells = torch.arange(16).view(4, 4)
    owners = cells.repeat_interleave(cell, 0).repeat_interleave(cell, 1)
    within = (torch.arange(cell) + 0.5) / cell
    tab = torch.hypot(within[:, None] - 0.5, within - 0.11) < 0.15  # As it enters a cell from the left.
    for _ in range(4):
        by_cell = owners.view(4, cell, 4, cell)
        for row, column in _RIGHTWARD:
            by_cell[row, :, column + 1][tab] = cells[row, column]
        for row, column in _DOWNWARD:
            by_cell[row + 1, :, column][tab.T] = cells[row, column]
        owners, cells = owners.rot90().contiguous(), cells.rot90()
    return owners


def moves(random: np.random.Generator | None) -> tuple[Tensor, Tensor]:
    """For each piece, its new cell and its clockwise quarter turns. Without `random`, the paper's shuffle."""
    places, facing = torch.tensor(_PAPER_SOURCES).argsort(), torch.zeros(16, dtype=torch.long)
    for kind in (_CORNERS, _INNER, _EDGES):
        facing[list(kind)] = torch.arange(len(kind)) % 4
        if random is not None:
            places[list(kind)] = torch.from_numpy(random.permutation(kind))
    return places, (facing[places] - facing + 1) % 4 - 1
