"""Making many candidates for an illusion, and ranking them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from flowmatch.core.errors import UserError, option
from flowmatch.core.fields import Condition, FieldMaker, estimate, interpolate
from flowmatch.core.randomness import seeded_noise
from flowmatch.editing.edits import comparable_time
from flowmatch.models import Model
from flowmatch.models.generation import Generation
from flowmatch.options.sampling import Anagram, Hybrid
from flowmatch.sampling.engine import Technique
from flowmatch.sampling.terms import LinearMap

MAX_VALUES = 2**29
_TIMES_AT_512 = (0.04, 0.048, 0.056, 0.064, 0.072, 0.08, 0.09, 0.1)
"""With less noise than this, the image speaks for itself and a prompt no longer helps to denoise it."""
_DOUBT = 3


class Viewing(NamedTuple):
    """One way to look at an illusion, and what it should then show."""

    name: str
    prompt: Condition
    seen: LinearMap
    frame: Callable[[Tensor, float, float], Tensor]
    """`(image, progress, zoom) -> picture` on the way to it."""
    still: bool = False
    judged: bool = True


class Candidates(NamedTuple):
    """The best is first."""

    canvases: Tensor
    """(count, C, H, W), before any view."""
    view_scores: Tensor
    """(judged views, count). A candidate is as good as its worst."""
    indices: Tensor
    """Each one's number under its seed."""
    recipe: dict[str, object]
    alpha: bool
    """Whether the last channel is opacity."""


def search(
    model: Model,
    prompts: Sequence[Condition],
    technique: Technique,
    viewings: Sequence[Viewing],
    options: Anagram | Hybrid,
    moves: bool = False,
) -> Candidates:
    """Draw each candidate several times, and keep the draw whose worst view is best.

    `moves` says that a view rearranges the image, so that even a single prompt competes with itself.
    """
    conditioning, slow, usual = model.conditioning, model.card.architecture.is_slow, model.sampler
    contested = moves or len({*map(conditioning.canonical, prompts)}) > 1
    # Prompts that share an image need more guidance, and Euler's steps overshoot least under it.
    if contested:
        guidance = max(2 * usual.guidance, 6) if conditioning.can_guide else None
        usual = usual.updated({"solver": "euler", "guidance": guidance})
    slow = slow or model.card.codec.is_latent
    count = (4 if slow else 16) if options.count is None else options.count
    tries = (8 if contested and not slow else 1) if options.tries is None else options.tries
    generation = Generation.asked(model, prompts, count, options, technique, usual)
    # Guidance from a weaker self improves a picture, but does not press its prompt on it.
    generation = replace(generation, contrasts=contested and conditioning.can_guide)
    if count > (most := MAX_VALUES // math.prod(model.shape)):
        raise UserError(
            f"Ranking holds all candidates at once, so {option('count')} can be at most {most:,}."
        )

    def own_judge(images: Tensor, prompt: Condition) -> Tensor:
        return prompt_fit(model.field, conditioning.has_null, model.card.codec.encode(images), prompt)

    judge = options.judge or own_judge

    # Candidate i is the best of the samples from i * tries on, whatever the count and the batch size.
    best = torch.zeros(count, *model.shape)
    scores = torch.full((sum(viewing.judged for viewing in viewings), count), -math.inf)
    indices, index = torch.zeros(count, dtype=torch.long), 0
    for batch in replace(generation, count=count * tries).batches(options.observe):
        shown = batch.to(model.device)
        views = torch.stack([judge(each.seen(shown), each.prompt) for each in viewings if each.judged]).cpu()
        for image, new in zip(batch, views.T, strict=True):
            if index % tries == 0 or new.min() > scores[:, index // tries].min():
                best[index // tries], scores[:, index // tries], indices[index // tries] = image, new, index
            index += 1
    order = scores.amin(0).argsort(descending=True, stable=True)
    recipe = generation.recipe | {"prompts": prompts, "tries": tries}
    return Candidates(best[order], scores[:, order], indices[order], recipe, model.card.pixel_format.alpha)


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
