"""`flowmatch demo`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from flowmatch.commands.generating import sample
from flowmatch.commands.illusions import anagram, hybrid
from flowmatch.commands.image_folder import GRID_FILE
from flowmatch.commands.loading import load
from flowmatch.commands.training import train
from flowmatch.core.events import Observer, ignore
from flowmatch.core.files import PathLike
from flowmatch.reports.inline import pictured


@dataclass(frozen=True)
class DemoResult:
    model: Path
    samples: Path
    anagrams: Path
    hybrids: Path
    report: Path | None

    def _repr_html_(self) -> str:
        return pictured(self.samples, self.anagrams, self.hybrids)


def demo(
    out: PathLike = "runs/demo", *, minutes: float = 2, device: str | None = None, observe: Observer = ignore
) -> DemoResult:
    """Train on the 5,000 bundled digits, draw each one, and make two illusions. Nothing is downloaded."""
    run = train("mnist-5k", out, minutes=minutes, device=device, observe=observe)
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
