"""A study's numbers: rows, differences paired by seed, and a ranking."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, stdev
from typing import Any, NamedTuple

from scipy.stats import t as student

from flowmatch.evaluation.scoring import DENOISING_METRICS, DISTANCES, FEATURE_METRICS, SAMPLE_METRICS
from flowmatch.studies.cells import Cell
from flowmatch.studies.design import Design, Point

_IMAGE_AXES = {"data", "size", "fit", "grey", "limit"}


class Measure(NamedTuple):
    """One number per cell. A denoising metric has a split and a time, or "mean" for that of all times."""

    metric: str
    split: str | None = None
    t: str | None = None

    @property
    def sign(self) -> int:
        """1 if higher is better, and -1 if lower is."""
        return -1 if self.metric in DISTANCES else 1


@dataclass(frozen=True)
class Estimate:
    """A mean over seeds, and the half-width of its 95% Student interval. One seed gives none."""

    mean: float
    margin: float | None
    seeds: int

    @staticmethod
    def of(values: Iterable[float]) -> "Estimate | None":
        values = list(values)
        if len(values) < 2:
            return Estimate(values[0], None, 1) if values else None
        margin = float(student.ppf(0.975, len(values) - 1)) * stdev(values) / math.sqrt(len(values))
        return Estimate(fmean(values), margin, len(values))

    @property
    def finding(self) -> str:
        """What it says as a difference."""
        if self.margin is None:
            return "one seed"
        if abs(self.mean) <= self.margin:
            return "no clear difference"
        return "higher" if self.mean > 0 else "lower"


class Results:
    def __init__(self, design: Design, cells: Sequence[Cell]) -> None:
        self.design = design
        self.axes = list(design.all_axes)
        self.mean_psnr = Measure("psnr", design.evaluate.splits[0], "mean")
        # The command line's metrics follow the file's, so the last is the one that was asked for.
        of_samples = [name for name in design.evaluate.metrics if name in FEATURE_METRICS]
        asked = [name for name in of_samples if name in DISTANCES] or of_samples
        self.ranked_by = Measure(asked[-1]) if asked else self.mean_psnr
        self.cells = [(cell, scores) for cell in cells if (scores := cell.scores()) is not None]
        finished = {id(cell) for cell, _ in self.cells}
        self.unfinished = [cell for cell in cells if id(cell) not in finished]
        self.points: list[Point] = list(dict.fromkeys(cell.point for cell in cells))
        self._values: dict[tuple[Point, Measure], dict[int, float]] = defaultdict(dict)
        for cell, scores in self.cells:
            for measure, value in _measured(scores).items():
                self._values[cell.point, measure][cell.request.seed] = value

    @cached_property
    def sample_measures(self) -> list[Measure]:
        found = {measure.metric for _, measure in self._values}
        return [Measure(metric) for metric in (*SAMPLE_METRICS, "data-residual") if metric in found]

    def value(self, point: Point, measure: Measure) -> Estimate | None:
        return Estimate.of(self._values.get((point, measure), {}).values())

    def reference(self, point: Point) -> Point:
        """`point`, moved to the reference value of the compared axis."""
        index = self.axes.index(self.design.compared)
        return (*point[:index], self.design.baseline, *point[index + 1 :])

    def difference(self, point: Point, measure: Measure) -> Estimate | None:
        """`point` minus its reference, seed by seed, over the seeds at which both have the measure."""
        ours, theirs = (self._values.get((each, measure), {}) for each in (point, self.reference(point)))
        paired = Estimate.of(ours[seed] - theirs[seed] for seed in ours if seed in theirs)
        return None if point == self.reference(point) else paired

    def ranking(self, measure: Measure | None = None) -> list[tuple[Point, Estimate]]:
        """By default by a feature metric, or else mean PSNR. Unlike losses, each has one scale for all.

        Settings are ranked only against those on the same images, and those with a diverged seed come last.
        """
        by = measure or self.ranked_by
        scored = [(point, estimate) for point in self.points if (estimate := self.value(point, by))]
        images = {
            point: [level for axis, level in zip(self.axes, point, strict=True) if axis in _IMAGE_AXES]
            for point in self.points
        }
        order = {each: place for place, each in enumerate(dict.fromkeys(map(tuple, images.values())))}
        return sorted(
            scored, key=lambda pair: (order[tuple(images[pair[0]])], -pair[1].seeds, -by.sign * pair[1].mean)
        )

    @property
    def disagreement(self) -> str:
        """A sentence, if PSNR would put another setting first."""
        ours, by_psnr = self.ranking(), self.ranking(self.mean_psnr)
        if not (ours and by_psnr) or ours[0][0] == by_psnr[0][0]:
            return ""
        return f" PSNR disagrees: it puts '{name_of(by_psnr[0][0])}' first."

    def rows(self) -> list[dict[str, Any]]:
        """One for each cell, split and time. Metrics of samples repeat over a cell's rows."""
        scoring, rows = self.design.evaluate, []
        for cell, scores in self.cells:
            request, measured = cell.request, _measured(scores)
            names = {name: getattr(request, name) for name in ("network", "parameterization", "weighting")}
            names = {"data": cell.data_name} | names | cell.levels | {"seed": request.seed}
            for split in scoring.splits:
                for t in scoring.at:
                    row = names | {"status": status(scores), "split": split, "t": t}
                    row |= {
                        name: measured.get(Measure(name, split, str(t)))
                        for name in scoring.among(DENOISING_METRICS)
                    }
                    rows.append(row | {each.metric: measured.get(each) for each in self.sample_measures})
        return rows

    def differences(self) -> list[dict[str, Any]]:
        measures = dict.fromkeys(measure for _, measure in self._values if measure.metric != "data-residual")
        return [
            {
                "setting": dict(zip(self.axes, point, strict=True)),
                **measure._asdict(),
                **vars(gap),
                "finding": gap.finding,
            }
            for point in self.points
            for measure in measures
            if (gap := self.difference(point, measure))
        ]


def name_of(point: Point) -> str:
    return ", ".join(map(str, point))


def status(scores: dict[str, Any]) -> str:
    return next((key for key in ("diverged", "sampling_diverged") if key in scores), "finished")


def _measured(scores: dict[str, Any]) -> dict[Measure, float]:
    measured = {Measure(name): scores[name] for name in (*SAMPLE_METRICS, "data-residual") if name in scores}
    for metric in DENOISING_METRICS:
        for split, curve in scores.get(metric, {}).items():
            measured |= {Measure(metric, split, t): value for t, value in curve.items()}
            measured[Measure(metric, split, "mean")] = fmean(curve.values())
    return measured
