"""Whether samples are copies of training images."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

COPY_RATIO = 1 / 3
"""A sample is a copy when it is this much nearer to one training image than to the others around it.

The ratio is that of Diffusion Probabilistic Models Generalize when They Fail to Memorize (Yoon et al.,
2023). They compare with the second-nearest image, which a duplicate in the data would defeat.
"""
NEIGHBOURS = 8
INDISTINGUISHABLE = 0.04
"""An RMS difference of five levels in 255, which is a copy even if there are no others to compare with."""


class Neighbours(NamedTuple):
    """For each query, the rows of its nearest references and their RMS distances, nearest first."""

    rows: Tensor
    distances: Tensor

    def copies(self) -> Tensor:
        """Which queries are copies of their nearest reference."""
        return self.distances[:, 0] < (COPY_RATIO * self.distances[:, -1]).clamp(min=INDISTINGUISHABLE)


def nearest(queries: Tensor, references: Iterable[Tensor], count: int = NEIGHBOURS) -> Neighbours:
    """Search batches of `references` exhaustively, holding one at a time."""
    queries = queries.flatten(1)
    rows = torch.empty(len(queries), 0, dtype=torch.long)
    distances = torch.empty(len(queries), 0)
    seen = 0
    for batch in references:
        found = torch.cdist(queries, batch.flatten(1)) / queries.shape[1] ** 0.5
        rows = torch.cat([rows, torch.arange(seen, seen + len(batch)).expand(len(queries), -1)], 1)
        distances, best = torch.cat([distances, found], 1).topk(min(count, rows.shape[1]), largest=False)
        rows = rows.gather(1, best)
        seen += len(batch)
    return Neighbours(rows, distances)
