"""Taking noise out of an image: by a blur, in one step, and tile by tile."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor

from flowmatch.core.errors import DivergedError, UserError, option
from flowmatch.core.events import Observer, Progress, renamed
from flowmatch.core.fields import Condition, Field, State, estimate, interpolate
from flowmatch.core.randomness import seeded_noise
from flowmatch.editing.edits import renoising
from flowmatch.editing.filters import blur, reflected
from flowmatch.models import Model
from flowmatch.models.generation import Generation
from flowmatch.runtime.devices import batches, rows_per_batch
from flowmatch.sampling.sampler import Sampler

BLUR_SIGMAS = (1, 2, 4, 8, 16)
_SHOWN_STATES = 5


@dataclass(frozen=True)
class Level:
    """The results from one time. At t = 0 there is no blur, and without a flow no path."""

    t: float
    noisy: Tensor
    blurred: Tensor | None
    sigma: int | None
    one_step: Tensor
    path: Sequence[State]

    @property
    def estimates(self) -> dict[str, Tensor]:
        methods = {
            "blur": self.blurred,
            "one_step": self.one_step,
            "euler": self.path[-1].x if self.path else None,
        }
        return {method: image for method, image in methods.items() if image is not None}


def denoise_from(
    model: Model, x1: Tensor, prompt: Condition, t: float, sampler: Sampler, seed: int, observe: Observer
) -> Level:
    """Noise the image `x1` (C, H, W) to the time `t`, and take the noise out again by each method."""

    def picture(state: Tensor) -> Tensor:
        return model.card.codec.decode(state[None])[0]

    clean = model.card.codec.encode(x1[None])[0]
    x = interpolate(model.noise(seed, [0])[0], clean, t)
    blurred, sigma = best_blur(x, t, clean) if t else (None, None)
    one_step = _finite(estimate(x, t, model.field(prompt)(x[None], t)[0]), t)
    path: list[State] = []
    if model.card.role.can_sample:
        generation = Generation(
            model.on_states(clipped=False), [prompt], 1, sampler, seed, technique=renoising(clean, t)
        )
        stride = math.ceil(sampler.steps * (1 - t) / _SHOWN_STATES)
        for _, step, state, _ in generation.frames(renamed(observe, f"Denoising from {t:g}"), traced=1):
            if state.t == 1 or (step % stride == 0 and step < stride * _SHOWN_STATES):
                path.append(State(picture(state.x[0]), state.t, picture(state.estimate[0])))
    return Level(
        t, picture(x), blurred if blurred is None else picture(blurred), sigma, picture(one_step), path
    )


def clean_photo(
    model: Model, noisy: Tensor, prompt: Condition, level: float, seed: int, observe: Observer
) -> Tensor:
    """Resizing would change the noise, so the model sees the photo in tiles."""
    if model.card.codec.is_latent:
        raise UserError(
            f"This model knows noise only on latents, and a photo's lies on its pixels. "
            f"Train one with {option('autoencoder', 'none')}."
        )
    if not 0 < level <= 2:
        raise UserError(
            f"The noise level is a deviation where black to white is 1, not {level:g}. "
            "Divide 8-bit levels by 255."
        )
    if len(noisy) > model.shape[0]:
        return torch.cat([clean_photo(model, each, prompt, level, seed, observe) for each in noisy.split(1)])
    # Saving clipped the noise at black and white, and a flat patch of either would pass for no noise at all.
    lost = 2 * level * seeded_noise(seed, [1], noisy.shape)[0].abs()
    noisy = torch.where(noisy.abs() == 1, noisy * (1 + lost), noisy)
    if len(noisy) < model.shape[0]:
        # Noise that cancels in the mean makes the channels' noise independent, as the model expects.
        colour = 2 * level * 3**0.5 * seeded_noise(seed, [0], (3, *noisy.shape[1:]))[0]
        coloured = noisy + colour - colour.mean(0)
        return clean_photo(model, coloured, prompt, min(level * 3**0.5, 2), seed, observe).mean(
            0, keepdim=True
        )
    t, tile = time_of(level), (model.shape[1], model.shape[2])
    cleaned = tiled_estimate(
        model.field(prompt), t * noisy, t, tile, rows_per_batch(tile, model.device), observe
    )
    return _finite(cleaned, t).clamp(-1, 1)


def _finite(image: Tensor, t: float) -> Tensor:
    if not image.isfinite().all():
        raise DivergedError(
            f"The model's estimate at t = {t:g} is not finite. Check its weights, or try a later time."
        )
    return image


def best_blur(x: Tensor, t: float, clean: Tensor) -> tuple[Tensor, int]:
    """The Gaussian blur of x / t that is nearest to `clean`, and its sigma."""
    blurred = [(blur(x / t, sigma), sigma) for sigma in BLUR_SIGMAS]
    return min(blurred, key=lambda each: float((each[0] - clean).square().mean()))


def time_of(noise_level: float) -> float:
    """The time at which x_t / t is an image with noise of this deviation, where black to white is 1."""
    return 1 / (1 + 2 * noise_level)


def tiled_estimate(
    field: Field, x: Tensor, t: float, tile: tuple[int, int], rows_per_call: int, observe: Observer
) -> Tensor:
    """The one-step estimate of `x` (C, H, W) of any size, as a blend of overlapping tiles."""
    height, width = x.shape[1:]
    rows, columns = (
        reflected(torch.arange(max(size, side)), size) for size, side in zip(x.shape[1:], tile, strict=True)
    )
    x = x[:, rows][:, :, columns]
    spans = [_spans(size, side) for size, side in zip(x.shape[1:], tile, strict=True)]
    places = list(product([slice(None)], *spans))
    window = torch.outer(*(torch.hann_window(side + 2, periodic=False)[1:-1] for side in tile)).to(x)
    weights = torch.zeros_like(x[:1])
    for place in places:
        weights[place] += window
    total = torch.zeros_like(x)
    for call in batches(len(places), rows_per_call):
        tiles = torch.stack([x[places[index]] for index in call])
        for index, denoised in zip(call, estimate(tiles, t, field(tiles, t)), strict=True):
            total[places[index]] += denoised * window / weights[places[index]]
        observe(Progress("Denoising tiles", call.stop, len(places)))
    return total[:, :height, :width]


def _spans(size: int, side: int) -> list[slice]:
    starts = [*range(0, size - side, max(3 * side // 4, 1)), size - side]
    return [slice(start, start + side) for start in starts]
