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

_SHIFTS = (0.6, 1.0, 1.6, 2.5)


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

    `steps` and `guidance` become its defaults, and `sample` uses the fit whenever it is asked for those two.
    """
    job = Apprenticeship(as_model(model), out, steps, MAX_STEPS, guidance, minutes, seed, overwrite, observe)
    model, guidance = job.model, job.guidance
    imitation = job.examples(max(32, 4 * steps), max(2, job.rows // 8))
    flow = job.flow_copy().requires_grad_(False)
    starts = [
        Shortcut(flow, steps, guidance, len(model.classes), model.pixels, shift).to(model.device)
        for shift in _SHIFTS
    ]
    start = min(starts, key=lambda each: job.error(each))
    result, updates = job.fit(start, imitation, rate=0.03, optimizer="adam")
    before, after = job.plain_error(), job.error(result)

    others = [each for each in model.fitted if (len(each.times), each.guidance) != (steps, guidance)]
    if after >= before:
        observe(
            Notice("The fit is no better than the plain solver, so it is left out. Give it more --minutes.")
        )
    sampler = model.sampler.updated({"steps": steps, "guidance": guidance})
    tuned = replace(model, sampler=sampler, fitted=(*others, *[result.fitted()] * (after < before)))
    return job.finish(tuned, before, min(before, after), updates)


def distill(
    model: Model | PathLike,
    out: PathLike,
    *,
    steps: int = 2,
    guidance: float | None = None,
    minutes: float = 5,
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
    start = Shortcut(
        job.flow_copy().requires_grad_(True), steps, 1, len(model.classes), model.pixels, shift=2
    )
    # At t = 0 a trained network ignores its input, which is where the student must do the most.
    start.offsets.data[0] = 0.2 / float(start.solver()[1][1][1].detach())
    muon = isinstance(model.architecture, Scalable)
    result, updates = job.fit(
        start.to(model.device), imitation, 4e-3 if muon else 2e-4, "muon" if muon else "adam"
    )
    error = job.error(result)
    student = replace(
        model,
        flow=result.flow,
        unconditional=not model.classes,
        sampler=Sampler(steps=steps),
        fitted=(result.fitted(),),
        distilled_guidance=job.guidance,
    )
    return job.finish(student, job.plain_error(), error, updates)
