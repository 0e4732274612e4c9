"""One run of a study, from its options to its scores."""

import hashlib
import json
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from flowmatch.api.load import load
from flowmatch.api.train import train
from flowmatch.core.errors import DivergedError, UserError
from flowmatch.core.events import ignore
from flowmatch.core.files import write_atomically
from flowmatch.core.folders import LOCK_FILE
from flowmatch.core.pictures import png, sheet
from flowmatch.data import ImageSet
from flowmatch.data.reading import Rules
from flowmatch.evaluation.scoring import DENOISING_METRICS, SAMPLE_METRICS, Scorer, Scoring
from flowmatch.models.generation import Generation
from flowmatch.runtime.devices import pick_device
from flowmatch.runtime.group import ALONE
from flowmatch.sampling.sampler import Sampler
from flowmatch.studies.design import Level, Point
from flowmatch.training.data import open_training_data
from flowmatch.training.request import Request

SHOWN_SAMPLES = 8
_EVALUATION_SEED = 0  # One for every cell and seed, so that no difference comes from the scoring noise.


@dataclass(frozen=True)
class Cell:
    levels: dict[str, Level]
    data: str
    data_name: str
    identity: tuple[str, ...]
    """Fingerprints of the data and of the functions for weighting and times, which a request only names."""
    request: Request
    scoring: Scoring
    sampler: Sampler
    root: Path
    rules: Rules

    @property
    def point(self) -> Point:
        return tuple(self.levels.values())

    @property
    def folder(self) -> Path:
        """Named after what decides its weights and nothing else, so it is found again when axes change."""
        request = self.request
        words = f"{request.network}-{request.parameterization}-{request.weighting}-seed{request.seed}"
        digest = _digest([self.identity, request.model_dump(exclude_defaults=True)])
        return self.root / "cells" / f"{re.sub(r'[^a-z0-9]+', '-', words.lower())[:60]}-{digest}"

    @property
    def run(self) -> Path:
        return self.folder / "run"

    @property
    def picture(self) -> Path:
        return self._score_files["samples"].with_suffix(".png")

    @property
    def label(self) -> str:
        return ", ".join(
            [*(f"{name} {level}" for name, level in self.levels.items()), f"seed {self.request.seed}"]
        )

    def scores(self) -> dict[str, Any] | None:
        """What `complete` stored; None if it still has work to do. A diverged cell has the key "diverged"."""
        if self._divergence.exists():
            return json.loads(self._divergence.read_bytes())
        if not all(path.exists() for path in self._score_files.values()):
            return None
        return {
            key: value
            for path in self._score_files.values()
            for key, value in json.loads(path.read_bytes()).items()
        }

    def complete(self, device: str | None, wait: bool = False) -> bool:
        """Train and score, or do what is left of that. False if another is at it and we do not `wait`."""
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.folder / LOCK_FILE).acquire(blocking=wait)
        except Timeout:
            return False
        with lock:
            try:
                if self.scores() is None:
                    whole = self._data(device)
                    bare: Any = {"device": device, "group": ALONE, "previews": False, "report": False}
                    train(self.data, self.run, **dict(self.request), rules=self.rules, **bare)
                    self._score(whole, device)
            except DivergedError as error:
                _store(self._divergence, {"diverged": str(error)})
        return True

    def _data(self, device: str | None) -> ImageSet:
        whole = open_training_data(self.data, self.request, pick_device(device), self.rules)
        if whole.fingerprint != self.identity[0]:
            raise UserError(
                f"{self.data} changed during the study. Restore it, or repeat the command to start over."
            )
        return whole

    def _score(self, whole: ImageSet, device: str | None) -> None:
        model = load(self.run, network=self.request.network, device=device)
        scorer = Scorer(self.scoring, whole, model.device, ignore, self.request.limit)
        files = self._score_files
        if "denoising" in files and not files["denoising"].exists():
            _store(files["denoising"], scorer.denoising(model, _EVALUATION_SEED))
        if files["samples"].exists():
            return
        measured = self.scoring.among(SAMPLE_METRICS)
        generation = Generation(model, model.prompts, SHOWN_SAMPLES, self.sampler, _EVALUATION_SEED)
        try:
            write_atomically(
                self.picture,
                png(sheet(generation.samples(), SHOWN_SAMPLES // 2), alpha=whole.pixel_format.alpha),
            )
            batches = replace(generation, count=self.scoring.sample_count).batches()
            _store(files["samples"], scorer.samples(batches) if measured else {})
        except DivergedError as error:  # Its PSNR still stands.
            _store(files["samples"], {"sampling_diverged": str(error)})

    @property
    def _divergence(self) -> Path:
        return self.folder / "diverged.json"

    @property
    def _score_files(self) -> dict[str, Path]:
        """One for each kind of metric, named after its settings: another metric needs no new training."""
        scoring = self.scoring
        denoising = scoring.model_dump(mode="json", include={"at", "splits", "count"})
        sampling = scoring.model_dump(mode="json", exclude={"metrics", *denoising})
        settings = {"samples": [scoring.among(SAMPLE_METRICS), sampling, self.sampler.model_dump()]}
        if metrics := scoring.among(DENOISING_METRICS):
            settings["denoising"] = [metrics, denoising]
        return {kind: self.folder / f"{kind}-{_digest(value)}.json" for kind, value in settings.items()}


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:10]


def _store(path: Path, value: object) -> None:
    write_atomically(path, json.dumps(value).encode())
