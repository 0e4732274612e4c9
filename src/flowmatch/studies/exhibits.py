"""The paper's kinds of table and figure, for any study. Each has a name that is safe for a file."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator

from matplotlib.figure import Figure

from flowmatch.evaluation.scoring import DENOISING_METRICS
from flowmatch.outputs.comparisons import Series, bars, gap_panels
from flowmatch.outputs.tables import Table
from flowmatch.studies.design import Point
from flowmatch.studies.results import Estimate, Measure, Results, name_of

_MOST_PLACES = 8
_TITLES = {
    "psnr": "PSNR in dB (higher is better)",
    "excess": "Squared distance from the exact posterior mean, in posterior variances (lower is better)",
    "fid": "FID (lower is better)",
    "kid": "KID (lower is better)",
    "fd-dinov2": "Fréchet distance on DINOv2 features (lower is better)",
    "precision-dinov2": "Precision on DINOv2 features (higher is better)",
    "recall-dinov2": "Recall on DINOv2 features (higher is better)",
    "residual": "Spectral residual energy of samples (the data's own is the target)",
}


def is_exhibit(name: str) -> bool:
    """Whether a file of this name is one that a study writes, and so may replace."""
    stem = name.removesuffix("-gap").removesuffix("-test").removesuffix("-train")
    return stem in {*_TITLES, "samples", "ranking"}


def tables(results: Results) -> Iterator[tuple[str, Table]]:
    scoring, design = results.design.evaluate, results.design
    against = f"minus that of {design.compared} {design.baseline}"
    for metric in scoring.among(DENOISING_METRICS):
        style = ".2f" if metric == "psnr" else ".3g"
        for split in scoring.splits:
            measures = [Measure(metric, split, str(t)) for t in scoring.at]
            title = f"{_TITLES[metric]}, on {split} images"
            yield f"{metric}-{split}", _table(results, title, measures, results.value, style)
            if any(results.difference(point, measures[0]) for point in results.points):
                gaps = _table(results, f"{title}, {against}", measures, results.difference, "+" + style)
                yield f"{metric}-{split}-gap", gaps
    if measures := results.sample_measures:
        title = f"Scores of {scoring.sample_count:,} samples"
        yield "samples", _table(results, title, measures, results.value, ".4g")
        measures = [measure for measure in measures if measure.metric in _TITLES]
        if any(results.difference(point, measures[0]) for point in results.points):
            yield "samples-gap", _table(results, f"{title}, {against}", measures, results.difference, "+.4g")


def ranking(results: Results) -> Table:
    measure = results.ranked_by
    is_psnr, rows = measure == results.mean_psnr, []
    style = ".2f" if is_psnr else ".4g"
    for point, estimate in results.ranking():
        gap = results.difference(point, measure)
        finding = gap.finding if gap else "the reference" if point == results.reference(point) else ""
        rows.append(
            [
                *map(str, point),
                _shown(estimate, style),
                str(estimate.seeds),
                _shown(gap, "+" + style),
                finding,
            ]
        )
    header = [*results.axes, "PSNR" if is_psnr else measure.metric, "seeds", "difference", "finding"]
    by = f"{measure.split} PSNR in dB, averaged over the times" if is_psnr else _TITLES[measure.metric]
    return Table(
        _caption(f"Ranking by {by}", results) + results.disagreement, header, rows, len(results.axes)
    )


def figures(results: Results) -> Iterator[tuple[str, str, Figure]]:
    """Name, caption and figure."""
    design = results.design
    for metric in design.evaluate.among(DENOISING_METRICS):
        for split in design.evaluate.splits:
            if panels := _gap_panels(results, metric, split):
                caption = (
                    f"{_TITLES[metric]} on {split} images, minus that of {design.compared} {design.baseline}."
                )
                label = "PSNR gap (dB)" if metric == "psnr" else f"{metric} gap"
                yield f"{metric}-{split}-gap", caption, gap_panels(panels, label)
    for measure in results.sample_measures:
        if measure.metric in _TITLES:
            values = {name_of(point): results.value(point, measure) for point in results.points}
            if measure.metric == "residual":
                own = Measure("data-residual")
                sets = {cell.data_name: cell.point for cell, scores in results.cells if own.metric in scores}
                values |= {f"the data {name}": results.value(point, own) for name, point in sets.items()}
            heights = {name: (each.mean, each.margin or 0) for name, each in values.items() if each}
            yield measure.metric, f"{_TITLES[measure.metric]}.", bars(heights, measure.metric)


def _gap_panels(results: Results, metric: str, split: str) -> dict[str, dict[str, Series]]:
    """With one axis, a line per value. With more, a line per value of the last other axis, and panels."""
    design, times = results.design, results.design.evaluate.at
    compared = results.axes.index(design.compared)
    panels: dict[str, dict[str, Series]] = defaultdict(dict)
    levels = list(dict.fromkeys(point[compared] for point in results.points))
    for point in sorted(results.points, key=lambda point: levels.index(point[compared])):
        gaps = [gap for t in times if (gap := results.difference(point, Measure(metric, split, str(t))))]
        if gaps:
            others = [f"{axis} {level}" for axis, level in zip(results.axes, point, strict=True)]
            del others[compared]
            title = ", ".join([f"{point[compared]} - {design.baseline}", *others[:-1]]) if others else ""
            line = others[-1] if others else str(point[compared])
            panels[title][line] = Series(times, [gap.mean for gap in gaps], [gap.margin or 0 for gap in gaps])
    return panels


def _table(
    results: Results,
    caption: str,
    measures: list[Measure],
    look_up: Callable[[Point, Measure], Estimate | None],
    style: str,
) -> Table:
    rows, waiting = [], {cell.point for cell in results.unfinished}
    for point in results.points:
        estimates = [look_up(point, measure) for measure in measures]
        absent = "unfinished" if point in waiting else "diverged"
        if any(estimates) or look_up == results.value:
            rows.append([*map(str, point), *(_shown(each, style) or absent for each in estimates)])
    header = [*results.axes, *(f"t = {measure.t}" if measure.t else measure.metric for measure in measures)]
    return Table(_caption(caption, results), header, rows, len(results.axes))


def _caption(title: str, results: Results) -> str:
    seeds = results.design.seeds
    return (
        f"{title}. Means over {seeds} seeds, ± a 95% Student interval."
        if seeds > 1
        else f"{title}. One seed."
    )


def _shown(estimate: Estimate | None, style: str) -> str:
    """An interval keeps two digits, and its mean as many places. `style` is for a mean without one."""
    if estimate is None:
        return ""
    if not estimate.margin:
        return f"{estimate.mean:{style}}" + " ± 0" * (estimate.margin is not None)
    places = min(1 - math.floor(math.log10(estimate.margin)), _MOST_PLACES)
    mean, margin, style = (
        round(estimate.mean, places),
        round(estimate.margin, places),
        f"{'+' * ('+' in style)}.{max(places, 0)}f",
    )
    return f"{mean:{style}} ± {margin:{style.removeprefix('+')}}"
