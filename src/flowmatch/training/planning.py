"""Turning a request into a plan. Only a budget in minutes looks at a clock, and only here."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from statistics import fmean

from flowmatch.core.devices import pick_precision
from flowmatch.core.errors import UserError
from flowmatch.core.events import Notice, Observer
from flowmatch.core.randomness import stream
from flowmatch.core.specs import build
from flowmatch.data import ImageSet
from flowmatch.flow import Denoising
from flowmatch.flow.parameterizations import PARAMETERIZATIONS
from flowmatch.nets import Architecture, Compact, Custom
from flowmatch.nets.families import Scalable, preset, sized
from flowmatch.training import sizing
from flowmatch.training.assembly import Materials
from flowmatch.training.course_recipes import COURSE_RECIPES
from flowmatch.training.recipe import Common, Plan
from flowmatch.training.recipes import RECIPES
from flowmatch.training.request import Request
from flowmatch.training.workload import Workload

_MIN_STEPS = 10
_CLOSING_SECONDS = 1.5  # Drawing the report's charts, and leaving the interpreter.
_SEARCH_SECONDS_PER_VALUE = 1.5e-9  # Of the report's search for nearest training images.


def make_plan(request: Request, materials: Materials, started: float, observe: Observer) -> Plan:
    """Decide all that `request` leaves open. `started` is when its minutes began to count."""
    data = materials.data
    batch_size = request.batch_size or sizing.batch_size(data.shape, materials.device)
    _parameterization(request, materials, None)  # A mistake in it should not wait for the measurements.

    def plan_for(architecture: Architecture, steps: int) -> Plan:
        if (
            request.recipe == "fast"
            and preset(request.network) is None
            and isinstance(architecture, Scalable)
        ):
            epochs = steps * batch_size / len(data.train)
            architecture = architecture.updated({"dropout": sizing.dropout(epochs)})
        recipe = RECIPES[request.recipe](_common(request, materials, steps, batch_size), architecture)
        if request.learning_rate or materials.parent:
            recipe = recipe.updated({"learning_rate": request.learning_rate or recipe.learning_rate / 2})
        if request.snapshots:  # Whatever their number, the rate falls as far in all.
            stages = min(request.snapshots, steps)
            recipe = recipe.updated(
                {"stages": stages, "stage_decay": recipe.stage_decay ** (recipe.stages / stages)}
            )
        parameterization = _parameterization(request, materials, architecture)
        return Plan(architecture=architecture, parameterization=parameterization, recipe=recipe)

    if request.seconds is None:
        steps = request.steps or COURSE_RECIPES[request.recipe].epochs * -(-len(data.train) // batch_size)
        return plan_for(_architecture(request, materials, lambda _: steps * batch_size), steps)

    observe(Notice("Measuring this machine's speed."))
    budget = request.seconds

    def steps_that_fit(architecture: Architecture, measuring: float) -> int:
        each = seconds_per_step(materials, plan_for(architecture, 1000), measuring)
        # If loading took most of the budget, an overrun is better than a useless model.
        left = max(started + budget - time.monotonic() - _CLOSING_SECONDS, budget / 2)
        searched = min(len(data.train), left / each * batch_size)
        left -= _SEARCH_SECONDS_PER_VALUE * searched * data.train.pixels[0].size
        steps = max(_MIN_STEPS, left / each)
        looking = (
            Workload(round(steps), batch_size).cost_in_steps * materials.team.size
        )  # The leader does it alone.
        return materials.team.share(max(_MIN_STEPS, round(steps - looking)))

    afforded = cache(lambda architecture: steps_that_fit(architecture, 0))
    architecture = _architecture(request, materials, lambda each: afforded(each) * batch_size)
    if request.recipe == "fast" and not request.batch_size and isinstance(architecture, Compact):
        batch_size = max(sizing.smaller_batch(batch_size, afforded(architecture)), materials.team.size)
    return plan_for(architecture, steps_that_fit(architecture, min(0.04 * budget, 30)))


def _architecture(
    request: Request, materials: Materials, images_afforded: Callable[[Architecture], int]
) -> Architecture:
    """The parent's network, the user's own, the one asked for, or the largest that the budget trains well."""
    name, shape, classes = request.network or "compact", materials.data.shape, len(materials.data.classes)
    if materials.parent is not None:
        chosen_by_user = request.network and request.recipe not in COURSE_RECIPES
        if request.parameters or (chosen_by_user and materials.factory is None):
            raise UserError("--from keeps its model's network. Leave out --network and --parameters.")
        return materials.parent.card.architecture
    if materials.factory is not None:
        if request.parameters:
            raise UserError("--parameters sizes only the built-in networks.")
        return Custom(name=name)
    if request.parameters:
        return sized(name, shape, classes, int(request.parameters))
    if published := preset(name):
        return published
    rungs = sizing.ladder(name, shape, classes)
    chosen, _ = next(rungs)
    for candidate, images_needed in rungs:
        if images_afforded(candidate) < images_needed:
            break
        chosen = candidate
    return chosen


def _parameterization(request: Request, materials: Materials, architecture: Architecture | None) -> str:
    asked = request.parameterization
    if materials.parent is not None:
        kept = materials.parent.flow.parameterization
        if asked not in (None, kept, kept.partition(":")[0]):
            raise UserError(
                f"--from keeps its model's parameterization, {kept}. Leave out --parameterization."
            )
        return kept
    name = asked or "velocity"
    if asked is None and isinstance(architecture, Scalable):
        if architecture.is_coarse(materials.data.shape[0]):  # The paper's finding.
            name = "clean"
        elif isinstance(architecture, Compact) and request.recipe == "fast" and materials.data.in_range:
            name = "bounded"
    build("parameterization", name, PARAMETERIZATIONS)
    return f"{name}:{_deviation(materials.data):.2g}" if name in ("bounded", "preconditioned") else name


def _deviation(data: ImageSet) -> float:
    rows = stream(0, "deviation").integers(len(data.train), size=256)
    return max(float(data.train.images(rows).square().mean().sqrt()), 0.05)


def _common(request: Request, materials: Materials, steps: int, batch_size: int) -> Common:
    return Common(
        steps=steps,
        batch_size=batch_size,
        precision=pick_precision(request.precision, materials.device),
        seed=request.seed,
        mirror=request.mirror,
        class_dropout=request.class_dropout,
        weighting=request.weighting,
        times=request.times,
        pairing=request.pairing,
        floor=materials.objective.floor,
    )


def seconds_per_step(materials: Materials, plan: Plan, seconds: float) -> float:
    """Time a throwaway trainer for `seconds`, or for a few steps, after its slow first ones."""
    # With a harmless objective and rate: whether the real ones diverge is for the run to find out.
    materials = replace(materials, objective=Denoising(pairing=plan.recipe.pairing))
    trainer = materials.trainer(plan.updated({"recipe": plan.recipe.updated({"learning_rate": 1e-4})}))
    for _ in range(2):
        trainer.advance()
    durations: list[float] = []
    while len(durations) < 3 or materials.team.share(
        sum(durations) < seconds and trainer.step < plan.recipe.steps
    ):
        start = time.perf_counter()
        trainer.advance()
        durations.append(time.perf_counter() - start)
    return fmean(durations)
