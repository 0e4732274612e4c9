"""`flowmatch tune`."""

from flowmatch.api.command import command
from flowmatch.core.events import Notice
from flowmatch.core.spelling import option
from flowmatch.options.training import Tune
from flowmatch.pretrained.loading import as_model
from flowmatch.runs.distillation import FewStepResult, distillation
from flowmatch.training.few_steps import FewStepSampler

_SHIFTS = (0.6, 1.0, 1.8)


@command(Tune)
def tune(options: Tune) -> FewStepResult:
    """The weights do not change. `sample` uses the fit when it is asked for these steps and this guidance."""
    model = as_model(options.model, options.observe)
    with distillation(model, options) as job:
        job.draw(steps=max(32, 4 * options.steps), batch_size=max(2, job.rows // 8))
        frozen, sampler = job.working_copy(), job.sampler(options.steps)
        frozen.flow.requires_grad_(False)
        starts = (
            FewStepSampler(frozen, sampler.updated({"shift": shift * sampler.shift})) for shift in _SHIFTS
        )
        best = min((each.to(model.device) for each in starts), key=job.error)
        job.fit(best, rate=0.03, optimizer="adam")
        earlier = model.solver_for(model.sampler.updated({"steps": options.steps, "guidance": job.guidance}))
        before, after = (job.final_error(model, sampler, each) for each in (earlier, best.fitted()))
        if after < before:
            model = model.updated(
                fitted=(*(each for each in model.card.fitted if each is not earlier), best.fitted())
            )
        else:
            options.observe(
                Notice(
                    f"The fit is no better than the solver that the model has. "
                    f"Give it more {option('minutes')}."
                )
            )
        return job.finish(model, before, min(before, after))
