"""Turning a request into a plan. Only a budget in minutes looks at a clock, and only here."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from statistics import fmean

import torch

from flowmatch.core.errors import UserError, option
from flowmatch.core.events import Notice, Observer, ignore
from flowmatch.core.randomness import stream
from flowmatch.core.specs import build
from flowmatch.data import ImageSet
from flowmatch.flow import Denoising
from flowmatch.flow.parameterizations import PARAMETERIZATIONS
from flowmatch.nets import Architecture, Custom
from flowmatch.nets.compact import Compact
from flowmatch.nets.families import ladder, preset, sized
from flowmatch.runtime.devices import pick_precision
from flowmatch.training.latents import latent_batch_size
from flowmatch.training.plan import Hyperparameters, Plan
from flowmatch.training.recipes import RECIPES
from flowmatch.training.setup import TrainingSetup
from flowmatch.training.workload import Workload

_MIN_STEPS = 10
_CLOSING_SECONDS = 1.5  # Drawing the report's charts, and leaving the interpreter.
_SEARCH_SECONDS_PER_VALUE = 7e-9  # Of the report's search for nearest training images.


def make_plan(setup: TrainingSetup, started: float = 0, observe: Observer = ignore) -> Plan:
    """Decide all that the request leaves open. `started` is when its minutes began to count."""
    request, data, budget = setup.request, setup.data, setup.request.seconds
    recipe, batch_size = RECIPES[request.recipe], request.batch_size or _usual_batch_size(setup)
    _parameterization(setup, Custom(name=""))  # A mistake in it should not wait for the measurements.
    if budget is None:
        steps = request.steps or (recipe.epochs or 1) * -(-len(data.train) // batch_size)
        return _plan(setup, _architecture(setup, lambda _: steps * batch_size), steps, batch_size)

    def workload(steps: float) -> Workload:
        return Workload(round(steps), batch_size, len(data.classes) or 1, setup.codec.is_latent)

    def steps_that_fit(architecture: Architecture, measuring: float = 0) -> int:
        each = seconds_per_step(setup, _plan(setup, architecture, 1000, batch_size), measuring)
        # If loading took most of the budget, an overrun is better than a useless model.
        decoding = seconds_per_picture * workload(1000).pictures
        left = max(started + budget - time.monotonic() - _CLOSING_SECONDS - decoding, budget / 2)
        searched = min(len((setup.latents[1] if setup.latents else data).train), left / each * batch_size)
        steps = max(_MIN_STEPS, (left - _SEARCH_SECONDS_PER_VALUE * searched * math.prod(data.shape)) / each)
        # The leader makes the previews and the report alone, while the others wait.
        looking = workload(steps).cost_in_steps * setup.group.size
        return setup.group.broadcast(max(_MIN_STEPS, round(steps - looking)))

    observe(Notice("Measuring this machine's speed."))
    seconds_per_picture = _seconds_per_picture(setup)
    afforded = cache(steps_that_fit)
    architecture = _architecture(setup, lambda each: afforded(each) * batch_size)
    if recipe.adapts and not request.batch_size:
        batch_size = max(
            architecture.batch_size(batch_size, lambda: afforded(architecture)), setup.group.size
        )
    return _plan(setup, architecture, steps_that_fit(architecture, min(0.04 * budget, 30)), batch_size)


def _plan(setup: TrainingSetup, architecture: Architecture, steps: int, batch_size: int) -> Plan:
    request, recipe = setup.request, RECIPES[setup.request.recipe]
    if recipe.adapts and preset(request.network) is None:
        architecture = architecture.regularized(epochs=steps * batch_size / len(setup.data.train))
    numbers = recipe.numbers(steps, architecture)
    if setup.latents and recipe.adapts and steps > 1:
        numbers["weak_step"] = -(-steps // 6)
    if setup.parent:
        numbers["learning_rate"] /= 2
    if request.snapshots:  # Whatever their number, the rate falls as far in all.
        stages = min(request.snapshots, steps)
        numbers |= {
            "stages": stages,
            "stage_decay": numbers.get("stage_decay", 1) ** (numbers.get("stages", 1) / stages),
        }
    # An option of the same name as a hyperparameter sets it.
    numbers |= {
        name: value for name, value in request if name in Hyperparameters.model_fields and value is not None
    }
    numbers |= {"steps": steps, "batch_size": batch_size, "floor": setup.objective.floor}
    numbers |= {"precision": pick_precision(request.precision, setup.device)}
    parameterization = _parameterization(setup, architecture)
    return Plan.checked(
        {"architecture": architecture, "parameterization": parameterization, "recipe": numbers}
    )


def _usual_batch_size(setup: TrainingSetup) -> int:
    """Enough pixels to outweigh a step's fixed cost."""
    if setup.latents:
        return latent_batch_size(setup.device)
    pixels, most = (96_000, 128) if setup.device.type == "cpu" else (768_000, 256)
    return min(max(8 * round(pixels / math.prod(setup.data.shape[1:]) / 8), 8), most)


def _architecture(setup: TrainingSetup, images_afforded: Callable[[Architecture], int]) -> Architecture:
    """The parent's network, the user's own, the one asked for, or the largest that the budget trains well."""
    request, shape, embedding = setup.request, setup.state_shape, setup.conditioning.embedding
    name = request.network or "compact"
    if setup.parent is not None:
        chosen_by_user = request.network and "network" not in RECIPES[request.recipe].options
        if request.parameters or (chosen_by_user and setup.factory is None):
            raise UserError(
                f"{option('from_model')} keeps its model's network. "
                f"Leave out {option('network')} and {option('parameters')}."
            )
        return setup.parent.card.architecture
    if setup.factory is not None:
        if request.parameters:
            raise UserError(f"{option('parameters')} sizes only the built-in networks.")
        return Custom(name=name)
    if request.parameters:
        return sized(name, shape, embedding, int(request.parameters))
    if published := preset(name):
        return published
    rungs = (
        Compact.latent_ladder(shape)
        if setup.latents and name == "compact"
        else ladder(name, shape, embedding)
    )
    chosen, _ = next(rungs)
    for candidate, images_needed in rungs:
        if images_afforded(candidate) < images_needed:
            break
        chosen = candidate
    return chosen


def _parameterization(setup: TrainingSetup, architecture: Architecture) -> str:
    asked, data = setup.request.parameterization, setup.data
    if setup.parent is not None:
        kept = setup.parent.flow.parameterization
        if asked not in (None, kept, kept.partition(":")[0]):
            raise UserError(
                f"{option('from_model')} keeps its model's parameterization, {kept}. "
                f"Leave out {option('parameterization')}."
            )
        return kept
    if setup.latents:  # They have unit variance, and no bounds.
        if (asked or "").startswith("bounded"):
            raise UserError(
                f"Latents have no bounds. Choose another {option('parameterization')}, "
                f"or add {option('autoencoder', 'none')}."
            )
        build("parameterization", name := asked or "preconditioned", PARAMETERIZATIONS)
        return "preconditioned:1" if name == "preconditioned" else name
    name = asked or architecture.parameterization(
        data.shape[0], RECIPES[setup.request.recipe].adapts and data.in_range
    )
    build("parameterization", name, PARAMETERIZATIONS)
    return f"{name}:{_deviation(data):.2g}" if name in ("bounded", "preconditioned") else name


def _deviation(data: ImageSet) -> float:
    rows = stream(0, "deviation").integers(len(data.train), size=256)
    return max(float(data.train.images(rows).square().mean().sqrt()), 0.05)


def _seconds_per_picture(setup: TrainingSetup) -> float:
    """The time to decode one picture. A flow on pixels needs none."""
    if not setup.latents:
        return 0.0
    states = torch.zeros(2, *setup.state_shape)
    setup.codec.decode(states)
    started = time.perf_counter()
    setup.codec.decode(states)
    return (time.perf_counter() - started) / len(states)


def seconds_per_step(setup: TrainingSetup, plan: Plan, seconds: float) -> float:
    """Time a throwaway trainer for `seconds`, or for a few steps, after its slow first ones."""
    # With a harmless objective and rate: whether the real ones diverge is for the run to find out.
    setup = replace(setup, objective=Denoising(pairing=plan.recipe.pairing))
    trainer = setup.trainer(plan.updated({"recipe": plan.recipe.updated({"learning_rate": 1e-4})}))
    for _ in range(2):
        trainer.advance()
    durations: list[float] = []
    while len(durations) < 3 or setup.group.broadcast(
        sum(durations) < seconds and trainer.step < plan.recipe.steps
    ):
        start = time.perf_counter()
        trainer.advance()
        durations.append(time.perf_counter() - start)
    return fmean(durations)
