"""`flowmatch demo`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from flowmatch.api.anagram import anagram
from flowmatch.api.command import command
from flowmatch.api.hybrid import hybrid
from flowmatch.api.load import load
from flowmatch.api.sample import sample
from flowmatch.api.train import train
from flowmatch.options.training import Demo
from flowmatch.outputs.image_folder import GRID_FILE
from flowmatch.outputs.pages import Displayed


@dataclass(frozen=True)
class DemoResult(Displayed):
    model: Path
    samples: Path
    anagrams: Path
    hybrids: Path
    report: Path | None


@command(Demo)
def demo(options: Demo) -> DemoResult:
    """Returns where the model, its pictures and its report are."""
    device, observe = options.device, options.observe
    run = train("mnist-5k", options.out, minutes=options.minutes, device=device, observe=observe)
    model, folder = load(run.model, device=device), run.model.parent
    pictures = (
        folder / "samples" / GRID_FILE,
        *(folder / name / "animation.gif" for name in ("anagram", "hybrid")),
    )
    makers: tuple[Callable[..., object], ...] = (
        partial(sample, count=80),
        partial(anagram, prompt=["2", "5"], count=8),
        partial(hybrid, prompt=["0", "7"], count=8),
    )
    for picture, make in zip(pictures, makers, strict=True):
        if not picture.exists():
            make(model, out=picture.parent, overwrite=True, observe=observe)
    return DemoResult(run.model, pictures[0], pictures[1], pictures[2], run.report)
