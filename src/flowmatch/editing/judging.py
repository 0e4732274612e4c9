"""Scoring illusions with the model that made them."""

import torch
from torch import Tensor

from flowmatch.core.fields import Condition, FieldMaker, estimate, interpolate
from flowmatch.core.randomness import seeded_noise
from flowmatch.editing.edits import comparable_time

_TIMES_AT_512 = (0.04, 0.055, 0.07, 0.09)
"""With less noise than this, the image speaks for itself and a prompt no longer helps to denoise it."""


def prompt_fit(make_field: FieldMaker, unconditional: bool, images: Tensor, prompt: Condition) -> Tensor:
    """How much `prompt` helps to denoise each of `images`: log(the error without it / the error with it).

    With nothing to compare, it is -log(error), which favours images that the model finds typical.
    Reference: Your Diffusion Model Is Secretly a Zero-Shot Classifier (Li et al., 2023).
    """
    own = _log_error(make_field, images, prompt)
    return _log_error(make_field, images, None) - own if unconditional and prompt is not None else -own


def _log_error(make_field: FieldMaker, images: Tensor, condition: Condition) -> Tensor:
    """Every image and prompt meets the same noise, with both signs, so that its chance patterns cancel."""
    times = [comparable_time(t, min(images.shape[2:])) for t in _TIMES_AT_512]
    noises = seeded_noise(0, range(len(times)), images.shape[1:], purpose="judge").to(images)
    field, x1, errors = make_field([condition]), torch.cat([images, images]), []
    for t, noise in zip(times, noises, strict=True):
        x = interpolate(torch.stack([noise, -noise]).repeat_interleave(len(images), 0), x1, t)
        errors.append((estimate(x, t, field(x, t)) - x1).square().mean((1, 2, 3)))
    return torch.cat(errors).view(-1, len(images)).mean(0).clamp(min=1e-12).log()
