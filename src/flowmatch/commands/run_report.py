"""Gathering the evidence for a run's report."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from flowmatch.commands.run_folder import RunConfig, RunFolder
from flowmatch.core.devices import batches
from flowmatch.data import ImageSet, Split
from flowmatch.metrics.copying import nearest
from flowmatch.metrics.psnr import PAPER_TIMES, denoising_psnr
from flowmatch.models import Model
from flowmatch.models.generation import Generation
from flowmatch.models.scoring import scores_by_batch
from flowmatch.nets.layers import parameter_count
from flowmatch.reports.charts import Curve
from flowmatch.reports.run_page import HELD_OUT, TRAINING, RunPage, Sample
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


def run_page(model: Model, data: ImageSet, config: RunConfig, folder: RunFolder) -> RunPage:
    recipe, sampler = config.plan.recipe, model.sampler.updated({"steps": min(model.sampler.steps, 50)})
    workload = Workload(recipe.steps, recipe.batch_size)
    # A short run on a large set meets only some of its images, and can have copied no others.
    seen = rows_at(len(data.train), recipe.seed, 0, min(len(data.train), recipe.steps * recipe.batch_size))
    samples: list[Sample] = []
    times: Sequence[float] = PAPER_TIMES if model.only_time is None else (model.only_time,)
    if model.only_time is None:
        generation = Generation(model, model.prompts, workload.report_samples, sampler)
        samples = _beside_neighbours(generation, data.train, np.sort(seen), recipe.mirror)

    psnr = {}
    for name, split, rows in [
        (TRAINING, data.train, seen),
        (HELD_OUT, data.test, data.test.spread(workload.psnr_images)),
    ]:
        if not model.unconditional:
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
