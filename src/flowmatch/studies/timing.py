"""The two places where a study looks at a clock: its estimate, and turning minutes into steps."""

import json
import math
import time
from pathlib import Path

from flowmatch.evaluation.scoring import FEATURE_METRICS, SAMPLE_METRICS
from flowmatch.nets.families import BuiltIn, size_of
from flowmatch.runs.folder import RunFolder
from flowmatch.studies.design import Options
from flowmatch.studies.preparing import Prepared
from flowmatch.training.planning import make_plan, seconds_per_step
from flowmatch.training.workload import PASSES_PER_TRAINING_IMAGE

_DECIDE_SPEED = {
    "minutes",
    "network",
    "parameters",
    "recipe",
    "batch_size",
    "pairing",
    "precision",
    "size",
    "grey",
}


def pin_budget(each: Prepared, budgets: dict[str, Options]) -> Prepared:
    """Give a setting in minutes the steps and size stored in `budgets`, measuring them if they are not.

    Settings of equal speed share them, so they differ in nothing else, and a resumed study in nothing at all.
    """
    if each.asked.steps:
        return each
    key = json.dumps(each.asked.model_dump(include=_DECIDE_SPEED, exclude_defaults=True))
    if key not in budgets:
        data = each.setup.data
        plan = make_plan(each.setup, time.monotonic())
        budgets[key] = {"steps": plan.recipe.steps, "batch_size": plan.recipe.batch_size}
        if isinstance(plan.architecture, BuiltIn) and not each.asked.parameters:
            budgets[key]["parameters"] = size_of(
                plan.architecture, data.shape, each.setup.conditioning.embedding
            )
    return each.pinned(budgets[key])


def estimate_seconds(prepared: list[Prepared]) -> dict[Path, float]:
    """Roughly how long each unfinished cell takes on one worker, from a few timed steps of each network."""
    seconds = {}
    per_image: dict[object, float] = {}
    references = set()
    for each in prepared:
        if not (unfinished := [cell for cell in each.cells if cell.scores() is None]):
            continue
        plan, data, scoring = each.plan, each.setup.data, each.first.scoring
        key = (plan.architecture, data.shape, plan.recipe.batch_size)
        if key not in per_image:
            per_image[key] = _seconds_per_image(each)
        training = per_image[key] * plan.recipe.batch_size * plan.recipe.steps
        samples = scoring.sample_count if scoring.among(SAMPLE_METRICS) else 0
        passes = samples * each.first.sampler.steps + (scoring.count or 1000) * len(scoring.at) * len(
            scoring.splits
        )
        # A guess, since timing it would mean loading the networks.
        per_feature = (
            (0.1 if each.setup.device.type == "cpu" else 0.002) if scoring.among(FEATURE_METRICS) else 0
        )
        for cell in unfinished:
            reference = 0 if data.fingerprint in references else scoring.reference_count or len(data.train)
            references.add(data.fingerprint)
            scoring_time = (
                passes * per_image[key] / PASSES_PER_TRAINING_IMAGE + (samples + reference) * per_feature
            )
            seconds[cell.folder] = 1 + (1 - RunFolder(cell.run).progress()) * training + scoring_time
    return seconds


def _seconds_per_image(each: Prepared) -> float:
    plan, setup = each.plan, each.setup
    batch = plan.recipe.batch_size
    if setup.device.type == "cpu":  # Time is in proportion to the batch, and a full one may not even fit.
        batch = min(batch, max(2, 2**15 // math.prod(setup.data.shape[1:])))
    plan = plan.updated({"recipe": plan.recipe.updated({"batch_size": batch})})
    return seconds_per_step(setup, plan, 0.2) / batch
