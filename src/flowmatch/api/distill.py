"""`flowmatch distill`."""

from flowmatch.api.command import command
from flowmatch.models.roles import Student
from flowmatch.options.training import Distill
from flowmatch.pretrained.loading import as_model
from flowmatch.runs.distillation import FewStepResult, distillation
from flowmatch.sampling.sampler import Sampler
from flowmatch.training.few_steps import FewStepSampler


@command(Distill)
def distill(options: Distill) -> FewStepResult:
    """It needs no data. The student only samples: it is no flow that edits and illusions could follow."""
    teacher, steps = as_model(options.model, options.observe), options.steps
    with distillation(teacher, options) as job:
        job.draw(steps=12, batch_size=max(2, min(job.rows * 3 // 4, 256)))
        student, architecture = job.working_copy(), teacher.card.architecture
        student.flow.requires_grad_(True)
        sampler = FewStepSampler(student, Sampler(steps=steps, shift=2)).to(teacher.device)
        # At t = 0 a trained network ignores its input, which is where the student must do the most.
        sampler.offsets.data[0] = 0.2 * (2 * steps - 1)
        job.fit(sampler, architecture.distillation_rate, architecture.optimizer)
        student.flow.precision = teacher.flow.precision
        student = student.updated(
            conditioning=teacher.conditioning.updated({"has_null": not teacher.conditioning.is_conditional}),
            role=Student(steps=steps, guidance=job.guidance),
            sampler=Sampler(steps=steps),
            fitted=(sampler.fitted(),),
        )
        before = job.final_error(teacher, job.sampler(steps), None)
        return job.finish(student, before, job.final_error(student, student.sampler, sampler.fitted()))
