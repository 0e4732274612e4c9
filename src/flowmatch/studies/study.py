"""`flowmatch study`."""

import json
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from flowmatch.api.arguments import listed
from flowmatch.api.command import command
from flowmatch.core.errors import FlowmatchError, UserError, option
from flowmatch.core.events import Notice, duration
from flowmatch.core.files import RESULTS_MARKER, user_path, write_atomically
from flowmatch.core.folders import LOCK_FILE, read_marker
from flowmatch.core.settings import Scale
from flowmatch.data.reading import RULES
from flowmatch.evaluation.scoring import DINOV2_METRICS
from flowmatch.options.analysis import Study
from flowmatch.options.declaration import refuse_given
from flowmatch.outputs.pages import Displayed
from flowmatch.runs.sharing import protect_study
from flowmatch.runtime.devices import pick_device
from flowmatch.runtime.processes import threads_limited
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
class StudyResult(Displayed):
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


@command(Study)
def study(options: Study) -> StudyResult:
    """Cells that are finished in `out` are reused. Returns the counts, and where the results are."""
    started, name, scale, device = time.monotonic(), options.name, options.scale, options.device
    data, minutes, dry_run, observe = options.data, options.minutes, options.dry_run, options.observe
    added: list[str] = listed(options.metric)

    def design_at(scale: Scale) -> Design:
        design = read_design(name, scale, None if data is None else str(data))
        if minutes is not None and design.recommend is None:
            raise UserError(
                f"{option('minutes')} is for `choose`. For another budget, "
                f"change `steps` in a copy of {name}, "
                "under [base] for the full scale or [when.quick] for the quick one."
            )
        metrics = dict.fromkeys([*design.evaluate.metrics, *added])
        changes = {
            "seeds": options.seeds,
            "evaluate": design.evaluate.with_weights(options).updated({"metrics": list(metrics)}),
        }
        return design.updated(
            changes | {"recommend": design.recommend and design.recommend.updated({"minutes": minutes})}
        )

    design, full, root = design_at(scale), design_at("full"), user_path(options.out)
    target = pick_device(None if options.slurm else device)
    if (options.slurm_options or not options.wait) and not options.slurm:
        raise UserError(
            f"{option('slurm_options')} and {option('wait', False)} go with {option('slurm', True)}."
        )
    for weights, metrics in [("inception_weights", ("fid", "kid")), ("dinov2_weights", DINOV2_METRICS)]:
        if not any(each.evaluate.among(metrics) for each in (design, full)):
            refuse_given(options, [weights], "on this study's metrics")
    cluster = Slurm.checked(root, listed(options.slurm_options)) if options.slurm else None
    stored = read_marker(root, STUDY_FILE, "study", "identity", FORMAT)
    rules = stored.get("rules", 1) if stored else RULES  # Format 1 did not record them.
    prepared = prepare(design, str(name), root, target, observe, rules)
    identity = design.base | {
        "title": design.title,
        "scale": scale,
        "data": None if "data" in design.axes else prepared[0].setup.data.name,
        "search": design.recommend and design.recommend.model_dump(),
    }
    if stored:
        _require_same(root, stored["identity"], identity)

    pool = Workers.for_study(target, ":" in (device or ""), len(prepared) * design.seeds, options.workers)
    with ExitStack() as held:
        if not dry_run:
            root.mkdir(parents=True, exist_ok=True)
            (root / RESULTS_MARKER).touch()
            # Commands that start together must agree on the budgets, so one pins them and the rest read them.
            held.enter_context(FileLock(root / LOCK_FILE))
            if stored := read_marker(root, STUDY_FILE, "study", "identity", FORMAT):
                _require_same(root, stored["identity"], identity)
        budgets = stored["budgets"] if stored else {}
        with threads_limited(pool.threads):
            prepared = [pin_budget(each, budgets) for each in prepared]
        if not dry_run:
            asked = {"name": name, "data": data, "scale": scale, "seeds": options.seeds, "metric": added}
            rest = ("minutes", "inception_weights", "dinov2_weights")
            call = call_record(root, asked | {each: getattr(options, each) for each in rest})
            record = {
                "format": FORMAT,
                "rules": rules,
                "identity": identity,
                "budgets": budgets,
                "call": call,
            }
            write_atomically(root / STUDY_FILE, json.dumps(record, indent=2, default=str).encode())
            protect_study(root)
    with threads_limited(pool.threads):
        seconds = {} if cluster and not dry_run else estimate_seconds(prepared)
    cells = [cell for each in prepared for cell in each.cells]
    missing = [cell for cell in cells if cell.scores() is None]
    unfinished, reused = list({cell.folder: cell for cell in missing}.values()), len(cells) - len(missing)
    estimate = max([sum(seconds.values()) / len(pool.devices), *seconds.values()])
    if seconds or not unfinished:
        observe(Notice(_opening(design, len(cells), reused, estimate, pool)))
    if dry_run:
        return StudyResult(len(cells), reused, 0, round(estimate), 0, None, None, None)

    if cluster and unfinished:
        with FileLock(root / LOCK_FILE):
            cluster.submit(unfinished, device, observe)
        if options.wait:
            cluster.wait(unfinished, observe)
    else:
        pool.run(unfinished, seconds, observe)

    results = Results(design, cells)
    recommendation = (
        recommend(results, prepared, design.recommend.minutes)
        if design.recommend and not results.unfinished
        else None
    )
    with FileLock(root / LOCK_FILE):
        publish(root, results, prepared, scale, full, recommendation)
    if cluster and options.wait and results.unfinished:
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
        raise UserError(f"{root} holds another study: {differences}. Choose another {option('out')}.")


def _opening(design: Design, cells: int, reused: int, seconds: float, pool: Workers) -> str:
    if reused == cells:
        return f"{design.title}: all {cells} cells are finished."
    where = f"{len(pool.devices)} at a time on {pool.devices[0].partition(':')[0]}"
    return f"{design.title}: {cells} cells, {reused} finished. Estimated time: {duration(seconds)}, {where}."
