"""Scoring a model on a split of images."""

from collections.abc import Iterator, Sequence

import numpy as np
from torch import Tensor

from flowmatch.core.allocator import keep_freed_memory
from flowmatch.core.devices import batches, rows_per_batch
from flowmatch.core.fields import Condition
from flowmatch.core.randomness import seeded_noise
from flowmatch.core.team import ALONE, Team
from flowmatch.data import Split
from flowmatch.metrics.psnr import DenoisingScore
from flowmatch.models.model import Model


def scores_by_batch(
    score: DenoisingScore,
    model: Model,
    split: Split,
    rows: np.ndarray,
    conditions: Sequence[Condition],
    times: Sequence[float],
    seed: int = 0,
    batch_size: int | None = None,
    team: Team = ALONE,
) -> Iterator[Tensor]:
    """The scores (len(times), B) of successive batches of the images at `rows`.

    An image of class k is denoised under `conditions[k]`. Its noise depends only on the seed and its
    row, so every model and every batch size sees the same inputs.
    """

    keep_freed_memory()

    def scores_of(batch: range) -> Iterator[Tensor]:
        chosen = rows[batch.start : batch.stop]
        field = model.field([conditions[label] if label >= 0 else None for label in split.labels[chosen]])
        x0 = seeded_noise(seed, chosen.tolist(), model.shape, purpose="evaluate")
        yield score(field, x0.to(model.device), split.images(chosen).to(model.device), times).cpu()

    return team.chain(scores_of, batches(len(rows), batch_size or rows_per_batch(model.shape, model.device)))
