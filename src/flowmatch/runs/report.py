"""Gathering the evidence for a run's report."""

import numpy as np
import torch
from torch import Tensor

from flowmatch.core.events import Notice, Observer
from flowmatch.core.files import write_atomically
from flowmatch.data import ImageSet, Split
from flowmatch.evaluation.copying import nearest
from flowmatch.evaluation.psnr import denoising_psnr, scores_by_batch
from flowmatch.models import Model
from flowmatch.models.generation import Generation
from flowmatch.nets.layers import parameter_count
from flowmatch.options.analysis import PAPER_TIMES
from flowmatch.outputs.charts import Curve
from flowmatch.outputs.run_page import HELD_OUT, TRAINING, RunPage, Sample
from flowmatch.runs.folder import RunConfig, RunFolder
from flowmatch.runtime.devices import batches
from flowmatch.training.batches import rows_at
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
    observe(Notice("Writing the report."))
    page = _run_page(model, data, config, folder)
    write_atomically(folder.report, page.html().encode())
    if page.copying:
        observe(
            Notice(f"The model is copying its training set: {page.copies} of {len(page.samples)} samples.")
        )


def _run_page(model: Model, data: ImageSet, config: RunConfig, folder: RunFolder) -> RunPage:
    recipe, sampler = config.plan.recipe, model.sampler.updated({"steps": min(model.sampler.steps, 50)})
    workload = Workload(recipe.steps, recipe.batch_size)
    # A short run on a large set meets only some of its images, and can have copied no others.
    seen = rows_at(len(data.train), recipe.seed, 0, min(len(data.train), recipe.steps * recipe.batch_size))
    samples: list[Sample] = []
    times = model.card.role.denoising_times(PAPER_TIMES)
    if model.card.role.can_sample:
        generation = Generation(model, model.prompts, workload.report_samples, sampler)
        samples = _beside_neighbours(generation, data.train, np.sort(seen), recipe.mirror)

    psnr = {}
    for name, split, rows in [
        (TRAINING, data.train, seen),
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
        sampling=f"{sampler.steps} {sampler.solver} steps at guidance {sampler.guidance:g}, from seed 0.",
        samples=samples,
        losses=loss_curves(folder),
        times=times,
        psnr=psnr,
        settings={
            "images": f"{len(data.train):,} for training and {len(data.test):,} held out",
            "shape": " x ".join(map(str, data.shape)),
            "parameters": f"{parameter_count(model.flow):,}",
            "network": config.plan.architecture.summary,
            "parameterization": config.plan.parameterization,
            **{name.replace("_", " "): value for name, value in recipe},
        },
    )


def _beside_neighbours(generation: Generation, split: Split, rows: np.ndarray, mirror: bool) -> list[Sample]:
    images = generation.samples()
    queries = torch.cat([images, images.flip(-1)]) if mirror else images
    size = max(1, 2**21 // images[0].numel())
    found = nearest(
        queries, (split.images(rows[part.start : part.stop]) for part in batches(len(rows), size))
    )
    copies = found.copies()

    def beside(index: int, image: Tensor) -> Sample:
        best = min(
            range(index, len(queries), len(images)), key=lambda query: float(found.distances[query, 0])
        )
        (neighbour,) = split.images(rows[found.rows[best, :1].numpy()])
        neighbour = neighbour if best == index else neighbour.flip(-1)
        prompt = str(generation.prompt(index) or "")
        return Sample(image, prompt, neighbour, float(found.distances[best, 0]), bool(copies[best]))

    return [beside(index, image) for index, image in enumerate(images)]
