"""The studio's models and folders, and the calls that it makes on them."""

import hashlib
import zipfile
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import flowmatch as fm
from flowmatch.api.arguments import image_model
from flowmatch.core.errors import unknown
from flowmatch.core.events import ignore
from flowmatch.core.files import PathLike
from flowmatch.core.folders import require_writable
from flowmatch.core.spelling import command_line
from flowmatch.models import Model
from flowmatch.pretrained.loading import BUNDLED_MODELS
from flowmatch.studio.jobs import Job, Runner
from flowmatch.studio.trainings import Trainings
from flowmatch.studio.uploads import Uploads


class Workspace:
    """`out` holds uploads/ and models/. Results go to `scratch`, which alone is served."""

    def __init__(
        self, model: Model | PathLike, loading: Mapping[str, Any], out: Path, studies: Path, scratch: Path
    ) -> None:
        self.first = "MODEL" if isinstance(model, Model) else str(model)
        self.studies, self.scratch = studies, scratch
        self.uploads, self.runner = Uploads(out / "uploads", scratch), Runner()
        self.trainings = Trainings(out / "models", self.uploads.folder, self.runner, loading.get("device"))
        self._loading = {name: value for name, value in loading.items() if value}
        self._load = lru_cache(2)(lambda source, version: fm.load(source, **self._options_for(source)))
        self._first_model = image_model(
            model if isinstance(model, Model) else fm.load(model, **self._loading), ignore
        )
        require_writable(out)

    def models(self) -> list[str]:
        """Each as the MODEL of a command."""
        return list(dict.fromkeys([self.first, *self.trainings.models(), *BUNDLED_MODELS]))

    def model(self, source: str) -> Model:
        if file := self.trainings.models().get(source):
            return self._load(source, file.stat().st_mtime_ns)  # It changes as its training goes on.
        if source == self.first:
            return self._first_model
        if source not in BUNDLED_MODELS:
            raise unknown("model", source, self.models())
        return self._load(source, None)

    def call(self, function: str, source: str, *files: Path, **options: Any) -> Job:
        """Start a public function on a model. The call and the command are made from the same options."""
        options = {name: value for name, value in options.items() if value not in (None, "")}
        shown = options | self._options_for(source)
        digest = hashlib.sha256(command_line(function, [source, *files], shown).encode()).hexdigest()
        folder = Path(mkdtemp(dir=self.scratch)) / f"{function}-{digest[:6]}"
        job = Job(command_line(function, [source, *files], shown | {"out": folder.name}), folder)
        work = partial(getattr(fm, function), self.model(source), *files, **options, out=folder)
        return self.runner.start(job, lambda observe: work(observe=observe))

    def bundle(self, folder: Path, patterns: Sequence[str] = ("[!.]*", "*/[!.]*")) -> Path:
        """Those files of `folder` as a zip that can be downloaded."""
        path = Path(mkdtemp(dir=self.scratch)) / f"{folder.resolve().name}.zip"
        with zipfile.ZipFile(path, "w", strict_timestamps=False) as archive:
            for file in sorted(file for pattern in patterns for file in folder.glob(pattern)):
                archive.write(file, file.relative_to(folder))
        return path

    def _options_for(self, source: str) -> dict[str, Any]:
        return self._loading if source == self.first else {"device": self._loading.get("device")}
