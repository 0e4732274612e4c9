"""The page that tells how a training run turned out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from matplotlib.figure import Figure
from torch import Tensor

from flowmatch.core.pictures import sheet
from flowmatch.evaluation.copying import Verdict
from flowmatch.outputs.charts import Curve, line_chart
from flowmatch.outputs.pages import render

TRAINING, HELD_OUT = "training", "held-out"


def loss_chart(losses: Mapping[str, Curve]) -> Figure:
    return line_chart(losses, "step", "loss", log=True)


@dataclass(frozen=True)
class Sample:
    image: Tensor
    prompt: str
    neighbour: Tensor
    ratio: float
    copy: bool

    @property
    def pair(self) -> Tensor:
        return sheet(torch.stack([self.image, self.neighbour]), 2, gap=1)


@dataclass(frozen=True)
class Sampling:
    verdict: Verdict
    method: str
    samples: Sequence[Sample]
    other_copies: Sequence[Sample]
    beside_real: Mapping[str, Tensor]
    """For each class, one picture: a row of samples above a row of training images."""
    limit: float
    """The ratio below which a sample is a copy."""
    calibrated_on: int
    """How many held-out images set the limit."""


@dataclass(frozen=True)
class RunPage:
    data: str
    sampling: Sampling | None
    losses: Mapping[str, Curve]
    times: Sequence[float]
    psnr: Mapping[str, Tensor]
    """For each split that has images, their scores (len(times), N)."""
    settings: Mapping[str, object]

    @property
    def overfitting(self) -> float:
        """The largest lead in dB of training over held-out images that is neither slight nor chance, or 0."""
        if HELD_OUT not in self.psnr or len(self.psnr[TRAINING].T) < 2:
            return 0.0
        training, held_out = self.psnr[TRAINING], self.psnr[HELD_OUT]
        gap = training.mean(1) - held_out.mean(1)
        error = training.std(1) * (1 / training.shape[1] + 1 / held_out.shape[1]) ** 0.5
        return float(torch.where((gap > 0.5) & (gap > 3 * error), gap, 0).max())

    def html(self) -> str:
        psnr = {split: (self.times, scores.mean(1).tolist()) for split, scores in self.psnr.items()}
        charts = {
            "loss_chart": loss_chart(self.losses),
            "psnr_chart": line_chart(psnr, "t (0 is noise, 1 is the image)", "PSNR (dB)"),
        }
        return render("run.html", {"run": self, **charts})
