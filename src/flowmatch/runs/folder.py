"""The files of a training run."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import model_validator

from flowmatch.core.errors import DamagedError, UserError, option
from flowmatch.core.files import CONFIG_FILE, METRICS_FILE, MODEL_FILE, write_atomically
from flowmatch.core.folders import claimed, read_marker
from flowmatch.core.settings import Settings
from flowmatch.core.tensor_files import read_tensors
from flowmatch.data import Fit, ImageSet, PixelFormat
from flowmatch.data.reading import Rules
from flowmatch.models.card import FORMAT as MODEL_FORMAT
from flowmatch.models.card import Card
from flowmatch.runs.checkpoints import Checkpoints
from flowmatch.runs.sharing import IGNORE_FILE, protect_run
from flowmatch.training.plan import Plan
from flowmatch.training.request import Request

FORMAT = 2


class DataRecord(Settings):
    """It leaves out the data's name, since a run folder is meant to be shared."""

    fingerprint: str
    shape: tuple[int, int, int]
    classes: tuple[str, ...]
    fit: Fit
    pixel_format: PixelFormat = PixelFormat()
    train: int
    test: int

    @staticmethod
    def of(data: ImageSet, fit: Fit) -> "DataRecord":
        return DataRecord(
            pixel_format=data.pixel_format,
            fingerprint=data.fingerprint,
            shape=data.shape,
            classes=data.classes,
            fit=fit,
            train=len(data.train),
            test=len(data.test),
        )


class RunConfig(Settings):
    """`config.json`: what was asked, of which data, and the plan made from that. It is written once."""

    format: Literal[2] = 2
    rules: Rules
    """The version of the rules by which its data is read."""
    request: Request
    parent: str | None
    """The SHA-256 of the model file that the run started from."""
    unused_classes: int = 0
    """Those of that model, if this run has none."""
    objective: tuple[float, ...]
    """The weighting and times at a few points, which tell apart two functions of one name."""
    data: DataRecord
    plan: Plan

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, stored: Any) -> Any:
        if not (
            isinstance(stored, dict) and stored.get("format") == 1 and isinstance(stored.get("data"), dict)
        ):
            return stored
        data = {key: value for key, value in stored["data"].items() if key != "name"}
        return stored | {"format": FORMAT, "rules": 1, "data": data}


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def model(self) -> Path:
        return self.path / MODEL_FILE

    @property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.path)

    @property
    def metrics(self) -> Path:
        return self.path / METRICS_FILE

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    def preview(self, step: int) -> Path:
        return self.path / "previews" / f"{step:07d}.png"

    def stage(self, number: int) -> Path:
        """The model as it was after that many stages of a recipe that has several."""
        return self.path / "stages" / f"{number:02d}.safetensors"

    def read_config(self) -> RunConfig | None:
        """The stored run, or None if there is room for a new one. Changes nothing."""
        document = read_marker(self.path, CONFIG_FILE, "run", "plan", FORMAT)
        return None if document is None else RunConfig.checked(document, str(self.path / CONFIG_FILE))

    @contextmanager
    def claimed(self, config: RunConfig) -> Iterator[None]:
        """Be the only writer of the run `config`."""
        with claimed(self.path):
            stored = self.read_config()
            if stored is None:
                write_atomically(self.path / CONFIG_FILE, config.model_dump_json(indent=2).encode() + b"\n")
            elif stored != config:
                raise UserError(
                    f"Another command has just begun a run in {self.path}. Choose another {option('out')}."
                )
            protect_run(self.path)
            yield

    def abandon(self) -> None:
        """Give up a run that could not take its first step, so that a corrected command may start here."""
        self.metrics.unlink(missing_ok=True)
        (self.path / IGNORE_FILE).unlink(missing_ok=True)
        (self.path / CONFIG_FILE).unlink()

    def trained_steps(self) -> int:
        """How many steps the model file has had. Its tensors are read too, so that damage is found."""
        if not self.model.exists():
            return 0
        try:
            training = Card.checked(
                read_tensors(self.model, "model", MODEL_FORMAT)[0], str(self.model)
            ).training
        except DamagedError:
            if not self.checkpoints.exist():
                raise
            return 0  # Resuming writes it again.
        return training.steps if training else 0

    def progress(self) -> float:
        """The share of its planned steps that the run has logged. Another process may be writing it."""
        if not (self.metrics.exists() and (config := self.read_config())):
            return 0.0
        with self.metrics.open("rb") as file:
            file.seek(max(0, self.metrics.stat().st_size - 1000))
            steps = re.findall(rb'"step": (\d+),', file.read())
        return int(steps[-1]) / config.plan.recipe.steps if steps else 0.0

    def read_metrics(self) -> list[dict[str, Any]]:
        """The log's whole lines. A kill may cut the last one short, and a power cut may leave zeros."""
        records = []
        for line in self.metrics.read_bytes().split(b"\n")[:-1] if self.metrics.exists() else []:
            with suppress(ValueError):
                records.append(json.loads(line))
        return records
