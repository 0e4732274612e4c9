"""A look at a model during its training, which draws no randomness from it."""

import math
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

from flowmatch.core.errors import DivergedError
from flowmatch.core.files import write_atomically
from flowmatch.core.pictures import columns_for, png, sheet
from flowmatch.models import Model
from flowmatch.models.generation import Generation
from flowmatch.runtime.devices import batches
from flowmatch.training.setup import TrainingSetup
from flowmatch.training.workload import PREVIEW_SAMPLER, Workload


def preview(model: Model, setup: TrainingSetup, workload: Workload, path: Path) -> dict[str, float | None]:
    """Write a sheet of samples from fixed noise to `path`, and return what there is to log."""
    if model.card.role.can_sample:
        with suppress(DivergedError):  # Whether the run goes on is for the trainer to say.
            images = Generation(model, model.prompts, workload.preview_samples, PREVIEW_SAMPLER).samples()
            path.parent.mkdir(exist_ok=True)
            write_atomically(
                path,
                png(
                    sheet(images, columns_for(len(images), len(model.prompts))),
                    alpha=model.card.pixel_format.alpha,
                ),
            )
    count = min(workload.held_out_images, len(setup.data.test))
    loss = held_out_loss(model, setup, count, workload.batch_size) if count else math.nan
    return {"held_out_loss": loss} if math.isfinite(loss) else {}


@torch.no_grad()
def held_out_loss(model: Model, setup: TrainingSetup, count: int, batch_size: int) -> float:
    """The run's own loss for its averaged weights, on fixed held-out images and evenly spread times."""
    data, device = setup.data, setup.device
    # Steps of the golden ratio spread times evenly, whatever the order of the classes.
    times = setup.objective.times((torch.arange(1, count + 1) * (5**0.5 - 1) / 2 % 1).to(device))
    total, chosen = 0.0, data.test.spread(count)
    for batch in batches(count, batch_size):
        rows = chosen[batch]
        x0 = model.noise(0, batch, purpose="held-out loss").to(device)
        label = model.conditioning.of_images(data.test, rows, dropped=np.zeros(len(rows), bool))
        label = label if label is None else label.to(device)
        x1 = data.test.images(rows).to(device)
        total += float(setup.objective(model.flow, x1, label, x0=x0, t=times[batch]).sum())
    return total / count
