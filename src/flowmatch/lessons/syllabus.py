"""The sections in order: what makes each one's figures, and what that costs."""

import tomllib
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from flowmatch.core.errors import unknown
from flowmatch.lessons import part_a as a
from flowmatch.lessons import part_b as b
from flowmatch.lessons.exhibit import Exhibit
from flowmatch.lessons.trainings import OURS


class Section(NamedTuple):
    make: Callable[[Any, Exhibit], None]
    passes: int = 0
    """About how often it calls a network, apart from training. In Part B, that of the first of `recipes`."""
    recipes: tuple[str, ...] = ()
    guided: bool = False


SECTIONS = {
    "A1.1": Section(a.noising, 80),
    "A1.2": Section(a.blurring),
    "A1.3": Section(a.one_step),
    "A1.4": Section(a.velocity),
    "A1.5": Section(a.iterating),
    "A1.6": Section(a.generating, 250),
    "A2.1": Section(a.guiding, 750, guided=True),
    "A3.1": Section(a.editing, 2950),
    "A3.2": Section(a.prompted_editing, 2950, guided=True),
    "A3.3": Section(a.anagrams, 460, guided=True),
    "A3.4": Section(a.hybrids, 360, guided=True),
    "B1.1": Section(b.network("course-denoiser")),
    "B1.2": Section(b.noise_levels),
    "B1.2.1": Section(b.denoiser, 0, ("course-denoiser",)),
    "B1.2.2": Section(b.other_noise_levels, 0, ("course-denoiser",)),
    "B1.2.3": Section(b.pure_noise, 0, ("course-pure-noise",)),
    "B2.1": Section(b.network("course-time")),
    "B2.2": Section(b.time_training, 0, ("course-time",)),
    "B2.3": Section(b.time_sampling, 6000, ("course-time",)),
    "B2.4": Section(b.network("course-class")),
    "B2.5": Section(b.class_training, 0, ("course-class",)),
    "B2.6": Section(b.class_sampling, 144_000, ("course-class", "course-class-constant"), guided=True),
    "B3": Section(b.comparison, 20_000, ("course-class", OURS)),
}


def chosen(name: str) -> list[str]:
    """The codes of "all", of a part or group such as "A" or "B2", or of one section."""
    code = name.upper().rstrip(".")
    if code in SECTIONS:
        return [code]
    codes = [each for each in SECTIONS if code in ("ALL", each[0], each.partition(".")[0])]
    if not codes:
        raise unknown("section", name, ["all", "A", "B", *SECTIONS])
    return codes


@cache
def words(code: str) -> dict[str, str]:
    """A section's title, equation and text."""
    return tomllib.loads((files("flowmatch.lessons") / "words.toml").read_text("utf-8"))[code]
