"""Gathering the evidence for a run's report."""

from collections.abc import Sequence

import torch
from torch import Tensor

from flowmatch.core.events import Notice, Observer
from flowmatch.core.files import write_atomically
from flowmatch.core.pictures import sheet, visible
from flowmatch.data import ImageSet
from flowmatch.evaluation.psnr import denoising_psnr, scores_by_batch
from flowmatch.models import Model
from flowmatch.nets.layers import parameter_count
from flowmatch.options.analysis import PAPER_TIMES
from flowmatch.outputs.charts import Curve
from flowmatch.outputs.run_page import HELD_OUT, TRAINING, RunPage, Sample, Sampling
from flowmatch.runs.copy_check import Checked, CopyCheck, check_copying, seen_rows
from flowmatch.runs.folder import RunConfig, RunFolder
from flowmatch.runs.model_card import state_verdict
from flowmatch.runs.sharing import share_preview
from flowmatch.training.workload import Workload


def loss_curves(folder: RunFolder) -> dict[str, Curve]:
    """Those that the run has logged so far."""
    log = folder.read_metrics()
    curves: dict[str, Curve] = {}
    for name, key in [(TRAINING, "loss"), (HELD_OUT, "held_out_loss")]:
        if records := [record for record in log if record.get(key)]:
            curves[name] = [record["step"] for record in records], [record[key] for record in records]
    return curves


def write_report(
    model: Model, data: ImageSet, config: RunConfig, folder: RunFolder, observe: Observer
) -> None:
    """Check the model for copies, and let the verdict decide what its card says and which preview may go."""
    observe(Notice("Writing the report."))
    recipe, sampling = config.plan.recipe, None
    if model.card.role.can_sample:
        check = check_copying(model, data, recipe, config.views)
        sampling, verdict = _sampling(check, data), check.verdict
        preview = folder.preview(recipe.steps)
        cleared = preview.exists() and verdict.previews_are_new and not verdict.copying
        share_preview(folder.path, preview, cleared)
        state_verdict(folder, verdict, preview.relative_to(folder.path).as_posix(), cleared)
        if verdict.copying:
            observe(Notice("The model is copying its training set. The report shows the copies."))
    # The report goes last, because it marks the check as done.
    write_atomically(folder.report, _run_page(model, data, config, folder, sampling).html().encode())


def _run_page(
    model: Model, data: ImageSet, config: RunConfig, folder: RunFolder, sampling: Sampling | None
) -> RunPage:
    recipe = config.plan.recipe
    workload = Workload(recipe.steps, recipe.batch_size, decodes=model.card.codec.is_latent)
    times = model.card.role.denoising_times(PAPER_TIMES)
    psnr = {}
    for name, split, rows in [
        (TRAINING, data.train, seen_rows(data, recipe)),
        (HELD_OUT, data.test, data.test.spread(workload.psnr_images)),
    ]:
        if not model.conditioning.has_null:
            rows = rows[split.labels[rows] >= 0]
        if len(rows):
            scores = scores_by_batch(
                denoising_psnr, model, split, rows[: workload.psnr_images], model.classes, times
            )
            psnr[name] = torch.cat(list(scores), 1)

    return RunPage(
        data=data.name,
        sampling=sampling,
        losses=loss_curves(folder),
        times=times,
        psnr=psnr,
        settings={
            "images": f"{len(data.train):,} for training and {len(data.test):,} held out",
            "shape": " x ".join(map(str, data.shape)),
            "parameters": f"{parameter_count(model.flow.network):,}",
            "network": config.plan.architecture.summary,
            "parameterization": config.plan.parameterization,
            **{name.replace("_", " "): value for name, value in recipe},
        },
    )


def _sampling(check: CopyCheck, data: ImageSet) -> Sampling:
    finder, sampler = check.finder, check.sampler

    def beside_original(checked: Checked) -> Sample:
        match = checked.match
        image, original = visible(
            torch.stack([checked.image, finder.original(match)]), data.pixel_format.alpha
        )
        return Sample(image, str(checked.prompt or ""), original, match.ratio, finder.is_copy(match))

    def above_real(label: int, samples: Sequence[Tensor]) -> Tensor:
        shuffled = data.train.order
        rows = shuffled[data.train.labels[shuffled] == label] if data.classes else shuffled
        real = data.train.images(rows[: len(samples)])
        return sheet(visible(torch.stack([*samples, *real]), data.pixel_format.alpha), len(samples), gap=1)

    return Sampling(
        beside_real={
            str(prompt or ""): above_real(label, samples)
            for label, (prompt, samples) in enumerate(check.by_class.items())
        },
        verdict=check.verdict,
        method=f"{sampler.steps} {sampler.solver} steps at guidance {sampler.guidance:g}, from seed 0.",
        samples=list(map(beside_original, check.shown)),
        other_copies=list(map(beside_original, check.other_copies)),
        limit=finder.limit,
        calibrated_on=finder.calibrated_on,
    )
