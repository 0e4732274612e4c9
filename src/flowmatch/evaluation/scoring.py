"""Every metric by name, for `evaluate` and for the cells of a study."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, Literal, Self

import numpy as np
import torch
from pydantic import Field, PositiveInt, field_validator
from torch import Tensor

from flowmatch.core.errors import DivergedError, UserError
from flowmatch.core.events import Notice, Observer, Progress
from flowmatch.core.fields import Condition
from flowmatch.core.files import user_path
from flowmatch.core.settings import Settings
from flowmatch.data import ImageSet, Split
from flowmatch.data.synthetic import Fourier, Gaussian
from flowmatch.evaluation import distances
from flowmatch.evaluation.feature_store import reference_features, write_features
from flowmatch.evaluation.features import EXTRACTORS, Extractor
from flowmatch.evaluation.psnr import denoising_psnr, excess_error, scores_by_batch
from flowmatch.models import Model
from flowmatch.options.analysis import PAPER_TIMES, FeatureWeights
from flowmatch.runtime.group import ALONE, ProcessGroup


def _frechet(samples: np.ndarray, reference: np.ndarray) -> float:
    return distances.frechet_distance(distances.moments(samples), distances.moments(reference))


FEATURE_METRICS: dict[str, tuple[str, Callable[[np.ndarray, np.ndarray], float]]] = {
    "fid": ("inception", _frechet),
    "kid": ("inception", distances.kernel_distance),
    "fd-dinov2": ("dinov2", _frechet),
    "precision-dinov2": ("dinov2", distances.share_covered),
    "recall-dinov2": ("dinov2", lambda samples, reference: distances.share_covered(reference, samples)),
}
DISTANCES = ("fid", "kid", "fd-dinov2")
DINOV2_METRICS = tuple(name for name in FEATURE_METRICS if "dinov2" in name)
DENOISING_METRICS = ("psnr", "excess")
SAMPLE_METRICS = (*FEATURE_METRICS, "residual")

_DENOISED_IMAGES = 1000
_STANDARD_SAMPLES = 50_000
_FEW = 10_000


class Scoring(Settings):
    """What to measure. `count` images of each split are denoised, and `samples` compared with a reference."""

    metrics: Annotated[tuple[str, ...], Field(min_length=1)] = ("psnr",)
    at: Annotated[tuple[Annotated[float, Field(ge=0, lt=1)], ...], Field(min_length=1)] = PAPER_TIMES
    splits: Annotated[tuple[Literal["test", "train"], ...], Field(min_length=1)] = ("test",)
    count: PositiveInt | None = None
    samples: Annotated[int, Field(ge=4)] | None = None
    reference_count: Annotated[int, Field(ge=4)] | None = None
    inception_weights: Path | None = None
    dinov2_weights: Path | None = None

    @field_validator("metrics")
    @classmethod
    def _known(cls, metrics: tuple[str, ...]) -> tuple[str, ...]:
        if not set(metrics) <= {*DENOISING_METRICS, *SAMPLE_METRICS}:
            raise ValueError(f"choose from {', '.join(DENOISING_METRICS + SAMPLE_METRICS)}")
        return metrics

    def with_weights(self, options: FeatureWeights) -> Self:
        paths = {"inception_weights": options.inception_weights, "dinov2_weights": options.dinov2_weights}
        return self.updated({name: user_path(path) for name, path in paths.items() if path})

    def among(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name in self.metrics]

    @property
    def sample_count(self) -> int:
        return self.samples or (_STANDARD_SAMPLES if self.among(FEATURE_METRICS) else _DENOISED_IMAGES)

    @property
    def warning(self) -> str | None:
        if not self.among(FEATURE_METRICS) or min(self.sample_count, self.reference_count or _FEW) >= _FEW:
            return None
        return (
            f"Warning: feature distances from fewer than {_FEW:,} images are biased. "
            "Compare them only with scores from the same counts."
        )


@dataclass
class Scorer:
    scoring: Scoring
    data: ImageSet
    device: torch.device
    observe: Observer
    limit: int | None = None
    """The model's training split is limited to this. The reference is not, so that all limits share it."""
    reference: str = "train"
    """The split that samples are compared with."""
    beside_real: bool = False
    """Whether the other split is scored too, to show what perfect samples would get."""

    def check(self) -> None:
        """Refuse what cannot be measured, and fetch any weights, before the long work starts."""
        scoring, generator = self.scoring, self.data.generator
        for metric, kind, name in [("residual", Fourier, "fourier:M"), ("excess", Gaussian, "gaussian:TAU")]:
            if metric in scoring.metrics and not isinstance(generator, kind):
                raise UserError(f"The metric {metric} needs the data {name}, not {self.data.name}.")
        if scoring.among(DENOISING_METRICS):
            for name in scoring.splits:
                _rows(self._split(name), name, scoring.count, _DENOISED_IMAGES)
        if self.extractors and len(self._reference_rows) < 4:
            raise UserError("A feature distance needs at least 4 images as its reference.")
        if self.extractors and (
            warning := scoring.updated({"reference_count": len(self._reference_rows)}).warning
        ):
            self.observe(Notice(warning))

    @cached_property
    def extractors(self) -> dict[str, Extractor]:
        weights = {"inception": self.scoring.inception_weights, "dinov2": self.scoring.dinov2_weights}
        names = dict.fromkeys(FEATURE_METRICS[metric][0] for metric in self.scoring.among(FEATURE_METRICS))
        return {name: EXTRACTORS[name](weights[name], self.device) for name in names}

    def denoising(
        self, model: Model, seed: int, batch_size: int | None = None, group: ProcessGroup = ALONE
    ) -> dict[str, Any]:
        """`{metric: {split: {t: mean}}}`, and how many images each split gave."""
        metrics, times, generator = (
            self.scoring.among(DENOISING_METRICS),
            self.scoring.at,
            self.data.generator,
        )
        conditions = self._conditions(model)
        result: dict[str, Any] = {metric: {} for metric in metrics} | {"count": {}}
        for metric in metrics:
            score = (
                excess_error(generator.posterior)
                if metric == "excess" and isinstance(generator, Gaussian)
                else denoising_psnr
            )
            for name in self.scoring.splits:
                split = self._split(name)
                rows = _rows(split, name, self.scoring.count, _DENOISED_IMAGES)
                total, done = torch.zeros(len(times), dtype=torch.float64), 0
                for scores in scores_by_batch(
                    score, model, split, rows, conditions, times, seed, batch_size, group
                ):
                    total += scores.double().sum(1)
                    done += scores.shape[1]
                    self.observe(Progress(f"Scoring the {name} split", done, len(rows)))
                if not total.isfinite().all():
                    raise DivergedError("The model's estimates are not finite. Check its weights.")
                result[metric][name] = dict(zip(map(str, times), (total / done).tolist(), strict=True))
                result["count"][name] = done
        return result | {"conditional": any(condition is not None for condition in conditions)}

    def samples(self, images: Iterable[Tensor], prompts: Sequence[Condition] = (None,)) -> dict[str, Any]:
        """Each metric of the batches `images`, which are read once, and what they were compared with.

        The `prompts` took turns to make them.
        """
        result: dict[str, Any] = {}
        generator, count, residual = self.data.generator, 0, 0.0
        fourier = generator if isinstance(generator, Fourier) and "residual" in self.scoring.metrics else None

        def counted() -> Iterator[Tensor]:
            nonlocal count, residual
            for batch in images:
                count += len(batch)
                residual += float(fourier.residual(batch).sum()) if fourier else 0
                yield batch

        with TemporaryDirectory() as scratch:
            features = write_features(
                {Path(scratch) / name: each for name, each in self.extractors.items()}, counted()
            )
            for (name, extractor), values in zip(self.extractors.items(), features, strict=True):
                reference = reference_features(
                    extractor, self.data, self._reference, self._reference_rows, self.observe
                )
                result |= self._distances(name, values, reference)
                if self.beside_real and (rows := self._beside_real(name, values, reference, prompts)):
                    for row, scores in rows.items():
                        result.setdefault("beside_real", {}).setdefault(row, {}).update(scores)
        if fourier:
            result["residual"] = residual / count
            result["data-residual"] = float(fourier.residual(self.data.test.images(slice(None))).mean())
        result["samples"] = {"count": count}
        if self.extractors:
            references = len(self._reference_rows)
            result["reference"] = {
                "split": self.reference,
                "count": references,
                "fingerprint": self.data.fingerprint,
            }
            result["features"] = {each.name: each.weights for each in self.extractors.values()}
        return result

    def _distances(self, network: str, values: np.ndarray, reference: np.ndarray) -> dict[str, float]:
        metrics = {metric: FEATURE_METRICS[metric] for metric in self.scoring.among(FEATURE_METRICS)}
        return {
            metric: score(values, reference) for metric, (own, score) in metrics.items() if own == network
        }

    def _beside_real(
        self, network: str, values: np.ndarray, reference: np.ndarray, prompts: Sequence[Condition]
    ) -> dict[str, dict[str, float]]:
        """The scores of equally many samples and real images, none of which is in the reference."""
        other = self.data.test if self.reference == "train" else self.data.train
        rows = other.spread(len(values))
        if len(rows) < 4:
            return {}
        real = reference_features(self.extractors[network], self.data, other, rows, self.observe)
        indices = {name: index for index, name in enumerate(self.data.classes)}
        asked = np.resize([indices.get(str(prompt), -1) if prompt else -1 for prompt in prompts], len(rows))
        known, result = self._reference.labels[self._reference_rows], {}
        for name, features, labels in [
            ("samples", values[: len(rows)], asked),
            ("real", real, other.labels[rows]),
        ]:
            result[name] = {"count": len(rows), **self._distances(network, features, reference)}
            if len(np.unique(known[known >= 0])) > 1 and (labels >= 0).any():
                share = distances.share_recognised(features, labels, reference, known)
                result[name][f"recognised-{network}"] = share
        return result

    @property
    def _reference(self) -> Split:
        return getattr(self.data, self.reference)

    @cached_property
    def _reference_rows(self) -> np.ndarray:
        return _rows(self._reference, self.reference, self.scoring.reference_count, len(self._reference))

    def _split(self, name: str) -> Split:
        return getattr(self.data.limited(self.limit), name)

    def _conditions(self, model: Model) -> list[Condition]:
        known = set(model.classes)
        if known and (missing := [name for name in self.data.classes if name not in known]):
            self.observe(Notice(f"The model lacks {len(missing)} of the classes, such as {missing[0]!r}."))
        return [name if name in known else None for name in self.data.classes]


def _rows(split: Split, name: str, asked: int | None, default: int) -> np.ndarray:
    if not len(split):
        raise UserError("The data has too few images for any to be held out. Score the train split.")
    if asked is not None and asked > len(split):
        raise UserError(f"The {name} split has only {len(split)} images, not {asked}. Lower the count.")
    return split.spread(default) if asked is None else np.arange(asked)
