"""Denoising quality against time."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from flowmatch.codecs import Codec, Pixels
from flowmatch.core.fields import Condition, Field, estimate, interpolate
from flowmatch.data import Split
from flowmatch.models import Model
from flowmatch.runtime.devices import batches, rows_per_batch
from flowmatch.runtime.group import ALONE, ProcessGroup
from flowmatch.runtime.memory import keep_freed_memory

DenoisingScore = Callable[[Field, Tensor, Tensor, Sequence[float], Codec], Tensor]
"""`(field, x0, images, times, codec) -> scores (len(times), B)`."""
_PIXELS = Pixels()


def psnr(x: Tensor, reference: Tensor) -> Tensor:
    """10 log10(2^2 / MSE) in dB for each row: the range is that of [-1, 1], and nothing is clipped.

    An exact match scores 200 dB, beyond what float32 resolves, so that means stay finite.
    """
    error = (x - reference).reshape(len(x), -1).square().mean(1)
    return 10 * torch.log10(4 / error.clamp(min=4e-20))


def denoising_psnr(
    field: Field, x0: Tensor, x1: Tensor, times: Sequence[float], codec: Codec = _PIXELS
) -> Tensor:
    """The PSNR (len(times), B) in pixels of the one-step estimate of `x1` from its state's mix with `x0`."""
    estimates = _denoise(field, x0, codec.encode(x1), times)
    return torch.stack([psnr(codec.decode(denoised), x1) for _, _, denoised in estimates])


def excess_error(posterior: Callable[[Tensor, float], tuple[Tensor, float]]) -> DenoisingScore:
    """The squared distance of the estimate from the exact `posterior` mean, in posterior variances.

    The denoiser's own squared error is 1 plus this, in the same unit; 0 is perfect.
    """

    def score(field: Field, x0: Tensor, x1: Tensor, times: Sequence[float], codec: Codec) -> Tensor:
        scores = []
        for t, x, denoised in _denoise(field, x0, x1, times):
            mean, variance = posterior(x, t)
            scores.append((denoised - mean).flatten(1).square().mean(1) / variance)
        return torch.stack(scores)

    return score


def scores_by_batch(
    score: DenoisingScore,
    model: Model,
    split: Split,
    rows: np.ndarray,
    conditions: Sequence[Condition],
    times: Sequence[float],
    seed: int = 0,
    batch_size: int | None = None,
    group: ProcessGroup = ALONE,
) -> Iterator[Tensor]:
    """The scores (len(times), B) of successive batches of the images at `rows`.

    An image of class k is denoised under `conditions[k]`. Its noise depends only on the seed and its
    row, so every model and every batch size sees the same inputs.
    """
    keep_freed_memory()

    def scores_of(batch: range) -> Iterator[Tensor]:
        chosen = rows[batch.start : batch.stop]
        field = model.field([conditions[label] if label >= 0 else None for label in split.labels[chosen]])
        x0 = model.noise(seed, chosen.tolist(), purpose="evaluate")
        yield score(
            field, x0.to(model.device), split.images(chosen).to(model.device), times, model.card.codec
        ).cpu()

    return group.flat_map(
        scores_of, batches(len(rows), batch_size or rows_per_batch(model.shape, model.device))
    )


def _denoise(
    field: Field, x0: Tensor, x1: Tensor, times: Sequence[float]
) -> Iterator[tuple[float, Tensor, Tensor]]:
    """Each time, the noisy batch at that time, and its one-step estimate."""
    for t in times:
        x = interpolate(x0, x1, t)
        yield t, x, estimate(x, t, field(x, t))
