"""`flowmatch tune` and `flowmatch distill`."""

from dataclasses import replace

from flowmatch.commands.apprenticeship import Accelerated, Apprenticeship
from flowmatch.commands.loading import as_model
from flowmatch.core.events import Notice, Observer, ignore
from flowmatch.core.files import PathLike
from flowmatch.models import Model
from flowmatch.nets.families import Scalable
from flowmatch.sampling.fitted import MAX_STEPS
from flowmatch.sampling.sampler import Sampler
from flowmatch.training.shortcuts import Shortcut

_SHIFTS = (0.6, 1.0, 1.8)


def tune(
    model: Model | PathLike,
    out: PathLike,
    *,
    steps: int = 8,
    guidance: float | None = None,
    minutes: float = 1,
    seed: int = 0,
    overwrite: bool = False,
    observe: Observer = ignore,
) -> Accelerated:
    """Write the model with a time grid and multistep coefficients fitted to it. Its weights do not change.

    `sample` uses the fit whenever it is asked for these `steps` and this `guidance`.
    """
    job = Apprenticeship(as_model(model), out, steps, MAX_STEPS, guidance, minutes, seed, overwrite, observe)
    model, guidance = job.model, job.guidance
    imitation = job.examples(max(32, 4 * steps), max(2, job.rows // 8))
    flow = job.flow_copy().requires_grad_(False)
    samplers = [job.sampler(steps).updated({"shift": shift * model.sampler.shift}) for shift in _SHIFTS]
    starts = [Shortcut(flow, each, len(model.classes), model.pixels).to(model.device) for each in samplers]
    start = min(starts, key=job.error)
    result, updates = job.fit(start, imitation, rate=0.03, optimizer="adam")
    earlier = model.solver_for(model.sampler.updated({"steps": steps, "guidance": guidance}))
    fitted = result.fitted()
    before, after = job.final_error(model, earlier), job.final_error(model, fitted)
    if after < before:
        model = replace(model, fitted=(*(each for each in model.fitted if each is not earlier), fitted))
    else:
        observe(Notice("The fit is no better than the solver that the model has. Give it more --minutes."))
    return job.finish(model, before, min(before, after), updates)


def distill(
    model: Model | PathLike,
    out: PathLike,
    *,
    steps: int = 2,
    guidance: float | None = None,
    minutes: float = 2,
    seed: int = 0,
    overwrite: bool = False,
    observe: Observer = ignore,
) -> Accelerated:
    """Write a student that gives the model's guided samples in 1 to 4 passes. It needs no data.

    The student only samples: it is no longer a flow that edits and illusions could follow.
    """
    job = Apprenticeship(as_model(model), out, steps, 4, guidance, minutes, seed, overwrite, observe)
    model = job.model
    imitation = job.examples(12, batch_size=max(2, min(job.rows * 3 // 4, 256)))
    flow = job.flow_copy().requires_grad_(True)
    start = Shortcut(flow, Sampler(steps=steps, shift=2), len(model.classes), model.pixels)
    # At t = 0 a trained network ignores its input, which is where the student must do the most.
    start.offsets.data[0] = 0.2 * (2 * steps - 1)
    muon = isinstance(model.architecture, Scalable)
    result, updates = job.fit(
        start.to(model.device), imitation, 4e-3 if muon else 2e-4, "muon" if muon else "adam"
    )
    flow.precision = model.flow.precision
    student = replace(
        model,
        flow=result.flow,
        unconditional=not model.classes,
        sampler=Sampler(steps=steps),
        fitted=(result.fitted(),),
        distilled_guidance=job.guidance,
    )
    return job.finish(student, job.final_error(model), job.final_error(student, result.fitted()), updates)
