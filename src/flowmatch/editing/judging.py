"""Scoring illusions with the model that made them."""

import torch
from torch import Tensor

from flowmatch.core.fields import Condition, FieldMaker, estimate, interpolate
from flowmatch.core.randomness import seeded_noise
from flowmatch.editing.edits import comparable_time

_TIMES_AT_512 = (0.04, 0.048, 0.056, 0.064, 0.072, 0.08, 0.09, 0.1)
"""With less noise than this, the image speaks for itself and a prompt no longer helps to denoise it."""
_DOUBT = 3


def prompt_fit(make_field: FieldMaker, unconditional: bool, images: Tensor, prompt: Condition) -> Tensor:
    """How clearly each of `images` shows `prompt`: |D_u - x1|^2 - |D_c - x1|^2 - 3 |D_c - D_u|^2.

    The first two terms are how much the prompt helps to denoise it (Li et al., 2023). The last is small if
    the model sees the same in it unprompted. With nothing to compare, the score is -|D - x1|^2, which favours
    images that the model finds typical.
    """
    times = [comparable_time(t, min(images.shape[2:])) for t in _TIMES_AT_512]
    # Every image meets the same noise, with both signs, so that its chance patterns cancel.
    noises = seeded_noise(0, range(len(times)), images.shape[1:], purpose="judge").to(images)
    x1, scores = torch.cat([images, images]), []
    for t, noise in zip(times, noises, strict=True):
        x = interpolate(torch.stack([noise, -noise]).repeat_interleave(len(images), 0), x1, t)
        prompted = estimate(x, t, make_field([prompt])(x, t))
        score = -((prompted - x1) ** 2)
        if unconditional and prompt is not None:
            blank = estimate(x, t, make_field([None])(x, t))
            score += (blank - x1) ** 2 - _DOUBT * (prompted - blank) ** 2
        scores.append(score.mean((1, 2, 3)))
    return torch.cat(scores).view(-1, len(images)).mean(0)
