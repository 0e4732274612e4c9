"""`flowmatch study`."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from filelock import FileLock

from flowmatch.commands.own_folders import LOCK_FILE, read_marker
from flowmatch.core.devices import pick_device
from flowmatch.core.errors import UserError, unknown
from flowmatch.core.events import Notice, Observer, duration, ignore
from flowmatch.core.files import RESULTS_MARKER, PathLike, user_path, write_atomically
from flowmatch.core.specs import positive
from flowmatch.studies.design import Design, Scale, read_design
from flowmatch.studies.preparing import prepare
from flowmatch.studies.publishing import FORMAT, publish
from flowmatch.studies.recommending import Recommendation, recommend
from flowmatch.studies.results import Results
from flowmatch.studies.timing import estimate_seconds, like_a_worker, pin_budget
from flowmatch.studies.workers import Workers

_STUDY_FILE = "study.json"


@dataclass(frozen=True)
class StudyResult:
    cells: int
    reused: int
    """How many were finished before this call."""
    diverged: int
    estimated_seconds: float
    seconds: float
    results: Path | None
    report: Path | None
    recommendation: Recommendation | None


def study(
    name: PathLike,
    out: PathLike,
    *,
    data: PathLike | None = None,
    scale: Scale = "quick",
    seeds: int | None = None,
    metric: str | Sequence[str] = (),
    minutes: float | None = None,
    inception_weights: PathLike | None = None,
    dinov2_weights: PathLike | None = None,
    device: str | None = None,
    workers: int | None = None,
    dry_run: bool = False,
    observe: Observer = ignore,
) -> StudyResult:
    """Run a built-in study or a study file in `out`, reusing whatever is finished there.

    Args:
        data: Replaces the study's data.
        scale: "full" is the file as written; "quick" applies its `[when.quick]` tables.
        metric: Measured as well as the study's own metrics.
        minutes: For `choose`, the budget that its recommendation is for.
        device: By default every GPU, or else every core.
        workers: The most cells to run at once.
        dry_run: Check everything and estimate the time, but run and write nothing.
    """
    started = time.monotonic()
    if scale not in get_args(Scale):
        raise unknown("scale", scale, get_args(Scale))
    if workers is not None:
        positive("The number of workers", workers)
    weights = {"inception_weights": inception_weights, "dinov2_weights": dinov2_weights}

    def design_at(scale: Scale) -> Design:
        design = read_design(name, scale, None if data is None else str(data))
        if minutes is not None and design.recommend is None:
            raise UserError(
                f"--minutes is for `choose`. For another budget, change `steps` in a copy of {name}, "
                "under [base] for the full scale or [when.quick] for the quick one."
            )
        metrics = dict.fromkeys(
            [*design.evaluate.metrics, *([metric] if isinstance(metric, str) else metric)]
        )
        paths = {key: user_path(path) for key, path in weights.items() if path}
        changes = {"seeds": seeds, "evaluate": design.evaluate.updated({"metrics": list(metrics)} | paths)}
        return design.updated(
            changes | {"recommend": design.recommend and design.recommend.updated({"minutes": minutes})}
        )

    design, full, root, target = design_at(scale), design_at("full"), user_path(out), pick_device(device)
    stored = read_marker(root, _STUDY_FILE, "study", "identity", FORMAT)
    prepared = prepare(design, str(name), root, target, observe)
    identity = design.base | {
        "title": design.title,
        "scale": scale,
        "data": None if "data" in design.axes else prepared[0].materials.data.name,
        "search": design.recommend and design.recommend.model_dump(),
    }
    if stored:
        _require_same(root, stored["identity"], identity)

    crew = Workers.for_study(target, ":" in (device or ""), len(prepared) * design.seeds, workers)
    budgets = stored["budgets"] if stored else {}
    with like_a_worker(crew.threads):
        prepared = [pin_budget(each, budgets) for each in prepared]
        seconds = estimate_seconds(prepared)
    cells = [cell for each in prepared for cell in each.cells]
    unfinished = list({cell.folder: cell for cell in cells if cell.folder in seconds}.values())
    estimate = max([sum(seconds.values()) / len(crew.devices), *seconds.values()])
    reused = sum(cell.folder not in seconds for cell in cells)
    observe(Notice(_opening(design, len(cells), reused, estimate, crew)))
    if dry_run:
        return StudyResult(len(cells), reused, 0, round(estimate), 0, None, None, None)

    root.mkdir(parents=True, exist_ok=True)
    (root / RESULTS_MARKER).touch()
    with FileLock(root / LOCK_FILE):
        record = {"format": FORMAT, "identity": identity, "budgets": budgets}
        write_atomically(root / _STUDY_FILE, json.dumps(record, indent=2).encode())
    crew.run(unfinished, seconds, observe)

    results = Results(design, cells)
    recommendation = recommend(results, prepared, design.recommend.minutes) if design.recommend else None
    with FileLock(root / LOCK_FILE):
        publish(root, results, prepared, scale, full, recommendation)
    return StudyResult(
        cells=len(cells),
        reused=reused,
        diverged=sum("diverged" in scores for _, scores in results.cells),
        estimated_seconds=round(estimate),
        seconds=round(time.monotonic() - started, 1),
        results=root / "results.csv",
        report=root / "report.html",
        recommendation=recommendation,
    )


def _require_same(root: Path, before: dict[str, Any], now: dict[str, Any]) -> None:
    """Axes, seeds and metrics may change. Anything else would replace one study's results by another's."""
    changed = [key for key in before | now if before.get(key) != now.get(key)]
    if changed:
        differences = "; ".join(f"{key} was {before.get(key)} and is now {now.get(key)}" for key in changed)
        raise UserError(f"{root} holds another study: {differences}. Choose another --out.")


def _opening(design: Design, cells: int, reused: int, seconds: float, crew: Workers) -> str:
    if reused == cells:
        return f"{design.title}: all {cells} cells are finished."
    where = f"{len(crew.devices)} at a time on {crew.devices[0].partition(':')[0]}"
    return f"{design.title}: {cells} cells, {reused} finished. Estimated time: {duration(seconds)}, {where}."
