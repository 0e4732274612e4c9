"""`flowmatch study`."""

import json
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from filelock import FileLock

from flowmatch.commands.inputs import listed
from flowmatch.commands.own_folders import LOCK_FILE, read_marker
from flowmatch.core.devices import pick_device
from flowmatch.core.errors import FlowmatchError, UserError, unknown
from flowmatch.core.events import Notice, Observer, duration, ignore
from flowmatch.core.files import RESULTS_MARKER, PathLike, user_path, write_atomically
from flowmatch.core.processes import threads_limited
from flowmatch.core.settings import Scale
from flowmatch.core.specs import positive
from flowmatch.reports.inline import framed
from flowmatch.studies.design import Design, read_design
from flowmatch.studies.folders import REPORT_FILE, STUDY_FILE, call_record
from flowmatch.studies.preparing import prepare
from flowmatch.studies.publishing import FORMAT, publish
from flowmatch.studies.recommending import Recommendation, recommend
from flowmatch.studies.results import Results
from flowmatch.studies.slurm import Slurm
from flowmatch.studies.timing import estimate_seconds, pin_budget
from flowmatch.studies.workers import Workers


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
    unfinished: int = 0

    def _repr_html_(self) -> str | None:
        return framed(self.report) if self.report else None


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
    slurm: bool = False,
    slurm_options: Sequence[str] = (),
    wait: bool = True,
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
        slurm: Run the cells as a Slurm job array. `device` is then that of the jobs.
        slurm_options: For sbatch, such as ["partition=gpu", "gres=gpu:1"].
        wait: For Slurm's jobs. Otherwise the report holds the cells that are finished.
        dry_run: Check everything and estimate the time, but run and write nothing.
    """
    started = time.monotonic()
    if scale not in get_args(Scale):
        raise unknown("scale", scale, get_args(Scale))
    if workers is not None:
        positive("The number of workers", workers)
    added: list[str] = listed(metric)
    weights = {"inception_weights": inception_weights, "dinov2_weights": dinov2_weights}

    def design_at(scale: Scale) -> Design:
        design = read_design(name, scale, None if data is None else str(data))
        if minutes is not None and design.recommend is None:
            raise UserError(
                f"--minutes is for `choose`. For another budget, change `steps` in a copy of {name}, "
                "under [base] for the full scale or [when.quick] for the quick one."
            )
        metrics = dict.fromkeys([*design.evaluate.metrics, *added])
        paths = {key: user_path(path) for key, path in weights.items() if path}
        changes = {"seeds": seeds, "evaluate": design.evaluate.updated({"metrics": list(metrics)} | paths)}
        return design.updated(
            changes | {"recommend": design.recommend and design.recommend.updated({"minutes": minutes})}
        )

    design, full, root, target = (
        design_at(scale),
        design_at("full"),
        user_path(out),
        pick_device(None if slurm else device),
    )
    if (slurm_options or not wait) and not slurm:
        raise UserError("--slurm-option and --no-wait go with --slurm.")
    cluster = Slurm.checked(root, slurm_options) if slurm else None
    stored = read_marker(root, STUDY_FILE, "study", "identity", FORMAT)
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
    with ExitStack() as held:
        if not dry_run:
            root.mkdir(parents=True, exist_ok=True)
            (root / RESULTS_MARKER).touch()
            # Commands that start together must agree on the budgets, so one pins them and the rest read them.
            held.enter_context(FileLock(root / LOCK_FILE))
            if stored := read_marker(root, STUDY_FILE, "study", "identity", FORMAT):
                _require_same(root, stored["identity"], identity)
        budgets = stored["budgets"] if stored else {}
        with threads_limited(crew.threads):
            prepared = [pin_budget(each, budgets) for each in prepared]
        if not dry_run:
            asked = {"name": name, "data": data, "scale": scale, "seeds": seeds, "metric": added}
            call = call_record(root, asked | {"minutes": minutes} | weights)
            record = {"format": FORMAT, "identity": identity, "budgets": budgets, "call": call}
            write_atomically(root / STUDY_FILE, json.dumps(record, indent=2, default=str).encode())
    with threads_limited(crew.threads):
        seconds = {} if cluster and not dry_run else estimate_seconds(prepared)
    cells = [cell for each in prepared for cell in each.cells]
    missing = [cell for cell in cells if cell.scores() is None]
    unfinished, reused = list({cell.folder: cell for cell in missing}.values()), len(cells) - len(missing)
    estimate = max([sum(seconds.values()) / len(crew.devices), *seconds.values()])
    if seconds or not unfinished:
        observe(Notice(_opening(design, len(cells), reused, estimate, crew)))
    if dry_run:
        return StudyResult(len(cells), reused, 0, round(estimate), 0, None, None, None)

    if cluster and unfinished:
        with FileLock(root / LOCK_FILE):
            cluster.submit(unfinished, device, observe)
        if wait:
            cluster.wait(unfinished, observe)
    else:
        crew.run(unfinished, seconds, observe)

    results = Results(design, cells)
    recommendation = (
        recommend(results, prepared, design.recommend.minutes)
        if design.recommend and not results.unfinished
        else None
    )
    with FileLock(root / LOCK_FILE):
        publish(root, results, prepared, scale, full, recommendation)
    if cluster and wait and results.unfinished:
        raise FlowmatchError(
            f"{len(results.unfinished)} cells left Slurm's queue unfinished, "
            f"such as {results.unfinished[0].label}. "
            f"The report has the rest. See the logs in {cluster.folder}, then repeat the command."
        )
    return StudyResult(
        unfinished=len(results.unfinished),
        cells=len(cells),
        reused=reused,
        diverged=sum("diverged" in scores for _, scores in results.cells),
        estimated_seconds=round(estimate),
        seconds=round(time.monotonic() - started, 1),
        results=root / "results.csv",
        report=root / REPORT_FILE,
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
