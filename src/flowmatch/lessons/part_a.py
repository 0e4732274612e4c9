"""Part A: sampling, editing and illusions with a model that is already trained."""

import hashlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, cycle
from typing import NamedTuple

import torch
from torch import Tensor

import flowmatch as fm
from flowmatch.core.events import Notice, Observer
from flowmatch.core.fields import Condition
from flowmatch.editing.edits import COURSE_STARTS
from flowmatch.lessons.exhibit import Exhibit
from flowmatch.models import Model
from flowmatch.outputs.denoised import Denoised
from flowmatch.outputs.illusions import Illusions
from flowmatch.outputs.sheets import Row, Sheet, Tile
from flowmatch.sampling.sampler import Sampler


class Prompts(NamedTuple):
    neutral: Condition
    """Says as little as possible about an image."""
    samples: Sequence[Condition]
    edits: Sequence[Condition]
    anagrams: Sequence[Sequence[Condition]]
    hybrids: Sequence[Sequence[Condition]]


_PHOTO = "a high quality photo"
_TEXTS = Prompts(
    neutral=_PHOTO,
    samples=[_PHOTO] * 5,
    edits=[
        "a photograph of a lighthouse beside the ocean",
        "a photograph of an erupting volcano surrounded by forest",
        "a photograph of a rooster against a turquoise background",
    ],
    anagrams=[
        ["an oil painting of a waterfall", "an oil painting of an old sailor"],
        ["an oil painting of a cabin in the snow", "an oil painting of a wolf"],
    ],
    hybrids=[
        ["an oil painting of a fox", "an oil painting of an autumn forest"],
        ["an oil painting of an elephant's face", "an oil painting of ancient stone ruins"],
    ],
)


@dataclass(frozen=True)
class PartA:
    loaded: Model
    images: dict[str, Tensor]
    observe: Observer

    @cached_property
    def model(self) -> Model:
        return self.loaded.updated(sampler=Sampler(solver="euler", steps=50))

    @cached_property
    def prompts(self) -> Prompts:
        if self.model.conditioning.takes_text:  # All at once, so that the text encoder loads only once.
            self.model.conditioning.labels([_PHOTO, *chain(_TEXTS.edits, *_TEXTS.anagrams, *_TEXTS.hybrids)])
            return _TEXTS
        names = self.model.prompts

        def at(*indices: int) -> list[Condition]:
            return [names[index % len(names)] for index in indices]

        def pair(first: int, second: int) -> list[Condition]:
            return at(first, second + ((second - first) % len(names) == 0))

        neutral = None if self.model.conditioning.has_null else names[0]
        return Prompts(
            neutral, at(0, 1, 2, 3, 4), at(8, 6, 3), [pair(2, 5), pair(4, 3)], [pair(0, 7), pair(8, 5)]
        )

    @property
    def candidates(self) -> int:
        """How many each illusion gets. The course shows one chosen seed."""
        return 1 if self.model.card.architecture.is_slow else 8

    @property
    def identity(self) -> str:
        """Changes with the weights and the images."""
        digest = hashlib.sha256(repr([self.loaded.card, self.loaded.flow.precision, *self.images]).encode())
        for values in (
            *self.images.values(),
            *(weight.flatten()[:256] for weight in self.loaded.flow.parameters()),
        ):
            digest.update(values.detach().float().cpu().numpy().tobytes())
        return digest.hexdigest()

    @cached_property
    def seconds_per_pass(self) -> float:
        field, x = self.model.field(self.prompts.neutral), torch.zeros(1, *self.model.state_shape)
        field(x, 0.5)
        started = time.perf_counter()
        field(x, 0.52)
        return time.perf_counter() - started

    @cached_property
    def _denoised(self) -> Denoised:
        return denoise(self.model, next(iter(self.images.values())), self.prompts.neutral)

    def denoised(self, exhibit: Exhibit) -> Denoised:
        """Five sections show parts of this one result."""
        exhibit.cite(denoise, model=self.model, image=self.images, prompt=self.prompts.neutral)
        return self._denoised


def denoise(model: Model, image: Tensor, prompt: Condition) -> Denoised:
    return fm.denoise(model, image, prompt, at=[0.25, 0.5, 0.75], steps=50, seed=180)


def generate(model: Model, prompts: Sequence[Condition], guidance: float) -> list[Tensor]:
    seeds = zip(prompts, range(180, 185), strict=True)
    return [fm.sample(model, prompt, count=1, seed=seed, guidance=guidance)[0] for prompt, seed in seeds]


def sweep(model: Model, image: Tensor, prompt: Condition, starts: Sequence[float], guidance: float) -> Tensor:
    return fm.edit(model, image, prompt, start=starts, guidance=guidance, seed=180)


def turn(model: Model, prompts: Sequence[Condition], count: int) -> Illusions:
    return fm.anagram(model, prompts, view="rotate_180", guidance=8, seed=181, count=count, tries=1)


def blend(model: Model, prompts: Sequence[Condition], count: int, seed: int) -> Illusions:
    return fm.hybrid(model, prompts, split="frequency", guidance=8, seed=seed, count=count, tries=1)


def noising(part: PartA, exhibit: Exhibit) -> None:
    result = part.denoised(exhibit)
    noisy = [Tile(level.noisy, f"t = {level.t}") for level in result.levels]
    exhibit.figures.append(Sheet([Row("", [*noisy, Tile(result.image, "t = 1, the image")])]))


def _estimates(method: str) -> Callable[[PartA, Exhibit], None]:
    def section(part: PartA, exhibit: Exhibit) -> None:
        result = part.denoised(exhibit)
        noisy = [Tile(level.noisy, f"t = {level.t}") for level in result.levels]
        cleaned = [result.tile(level, method) for level in result.levels]
        exhibit.figures.append(Sheet([Row("noisy", noisy), Row("estimate", cleaned)]))

    return section


blurring, one_step = _estimates("blur"), _estimates("one_step")


def velocity(part: PartA, exhibit: Exhibit) -> None:
    exhibit.figures.append(part.denoised(exhibit).updates)


def iterating(part: PartA, exhibit: Exhibit) -> None:
    result = part.denoised(exhibit)
    halfway = replace(result, levels=result.levels[1:2])
    exhibit.figures += [halfway.trajectories, halfway.comparison]


def generating(part: PartA, exhibit: Exhibit) -> None:
    exhibit.figures.append(Sheet([_generated(part, exhibit, 1)]))


def guiding(part: PartA, exhibit: Exhibit) -> None:
    exhibit.figures.append(Sheet([_generated(part, exhibit, 1), _generated(part, exhibit, 8)]))


def editing(part: PartA, exhibit: Exhibit) -> None:
    exhibit.figures.append(Sheet([_swept(part, exhibit, name, part.prompts.neutral) for name in part.images]))


def prompted_editing(part: PartA, exhibit: Exhibit) -> None:
    pairs = zip(part.images, cycle(part.prompts.edits))
    exhibit.figures.append(Sheet([_swept(part, exhibit, name, prompt) for name, prompt in pairs]))


def anagrams(part: PartA, exhibit: Exhibit) -> None:
    for prompts in part.prompts.anagrams:
        exhibit.figures.append(
            exhibit.run(turn, model=part.model, prompts=prompts, count=part.candidates).sheet
        )


def hybrids(part: PartA, exhibit: Exhibit) -> None:
    for prompts, seed in zip(part.prompts.hybrids, (181, 298838), strict=True):
        result = exhibit.run(blend, model=part.model, prompts=prompts, count=part.candidates, seed=seed)
        exhibit.figures.append(result.sheet)


def _generated(part: PartA, exhibit: Exhibit, guidance: float) -> Row:
    images = exhibit.run(generate, model=part.model, prompts=part.prompts.samples, guidance=guidance)
    titles = [
        f"seed {180 + i}: {part.model.conditioning.title(prompt)}"
        for i, prompt in enumerate(part.prompts.samples)
    ]
    return Row(f"guidance {guidance}", list(map(Tile, images, titles)))


def _swept(part: PartA, exhibit: Exhibit, name: str, prompt: Condition) -> Row:
    results = exhibit.run(
        sweep,
        model=part.model,
        image=part.images[name],
        prompt=prompt,
        starts=COURSE_STARTS,
        guidance=8 if part.model.conditioning.can_guide else 1,
    )
    part.observe(Notice(f"Edited {name}."))
    tiles = [Tile(result, f"start {t}") for result, t in zip(results, COURSE_STARTS, strict=True)]
    return Row(
        f"{name} → {part.model.conditioning.title(prompt)}", [*tiles, Tile(part.images[name], "input")]
    )
