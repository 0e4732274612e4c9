"""The studio's models and folders, and the calls that it makes on them."""

import hashlib
import json
import zipfile
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from itertools import count
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import flowmatch as fm
from flowmatch.commands.image_folder import require_writable
from flowmatch.commands.inputs import require_images
from flowmatch.commands.run_folder import RunFolder
from flowmatch.core.errors import UserError, unknown
from flowmatch.core.files import PathLike, write_atomically
from flowmatch.core.shell import command_line
from flowmatch.models import Model
from flowmatch.studio.jobs import Job, Runner
from flowmatch.studio.uploads import Uploads

_BUNDLED = "digits"


class Workspace:
    """`out` holds uploads/ and models/. Results go to `scratch`, which alone is served."""

    def __init__(
        self, model: Model | PathLike, loading: Mapping[str, Any], out: Path, studies: Path, scratch: Path
    ) -> None:
        self.first = "MODEL" if isinstance(model, Model) else str(model)
        self.studies, self.scratch, self.runs = studies, scratch, out / "models"
        self.uploads, self.runner = Uploads(out / "uploads", scratch), Runner()
        self._loading = {name: value for name, value in loading.items() if value}
        self._device: dict[str, Any] = {"device": loading.get("device")}
        self._first_model = model if isinstance(model, Model) else fm.load(model, **self._loading)
        self._load = lru_cache(2)(lambda source, version: fm.load(source, **self._device))
        require_images(self._first_model)
        require_writable(out)

    def models(self) -> list[str]:
        """Each as the MODEL of a command."""
        trained = [str(run.path) for run in map(self.run, self.trainings()) if run.model.exists()]
        return list(dict.fromkeys([self.first, *trained, _BUNDLED]))

    def model(self, source: str) -> Model:
        if source not in self.models():
            raise unknown("model", source, self.models())
        if (file := RunFolder(Path(source)).model).is_relative_to(self.runs):
            return self._load(source, file.stat().st_mtime_ns)  # It changes as its training goes on.
        return self._first_model if source == self.first else self._load(source, None)

    def call(self, function: str, source: str, *files: Path, **options: Any) -> Job:
        """Start a public function on a model. The call and the command are made from the same options."""
        options = {name: value for name, value in options.items() if value not in (None, "", [""])}
        shown = options | (self._loading if source == self.first else self._device)
        digest = hashlib.sha256(command_line(function, [source, *files], shown).encode()).hexdigest()
        folder = Path(mkdtemp(dir=self.scratch)) / f"{function}-{digest[:6]}"
        job = Job(command_line(function, [source, *files], shown | {"out": folder.name}), folder)
        work = partial(getattr(fm, function), self.model(source), *files, **options, out=folder)
        return self.runner.start(job, lambda observe: work(observe=observe))

    def trainings(self) -> list[str]:
        """Their names, the newest first."""
        return [
            path.stem for path in sorted(self.runs.glob("*.json"), key=lambda path: -path.stat().st_mtime)
        ]

    def run(self, name: str) -> RunFolder:
        return RunFolder(self.runs / name)

    def add_training(self, data: Path, minutes: float, mirror: bool) -> str:
        """Note its options beside its folder, so that it can be resumed after a restart."""
        names = (data.stem if number == 1 else f"{data.stem}-{number}" for number in count(1))
        name = next(name for name in names if not (self.run(name).path.exists() or self._note(name).exists()))
        self.runs.mkdir(parents=True, exist_ok=True)
        options = {"data": data.relative_to(self.uploads.folder).as_posix(), "minutes": minutes}
        write_atomically(self._note(name), json.dumps(options | {"mirror": mirror}).encode())
        return name

    def training_command(self, name: str) -> str:
        data, options = self._training_options(name)
        return command_line("train", [data], options)

    def train(self, name: str) -> Job:
        """Start or resume it."""
        data, options = self._training_options(name)
        job = Job(self.training_command(name), self.run(name).path)

        def work(observe: Any) -> object:
            try:
                return fm.train(data, **options, observe=observe)
            except UserError:
                if not job.folder.exists():  # Its data was refused, so there is nothing to resume.
                    self._note(name).unlink()
                raise

        self.runner.training = self.runner.start(job, work)
        return job

    def bundle(self, folder: Path, patterns: Sequence[str] = ("[!.]*", "*/[!.]*")) -> Path:
        """Those files of `folder` as a zip that can be downloaded."""
        path = Path(mkdtemp(dir=self.scratch)) / f"{folder.resolve().name}.zip"
        with zipfile.ZipFile(path, "w", strict_timestamps=False) as archive:
            for file in sorted(file for pattern in patterns for file in folder.glob(pattern)):
                archive.write(file, file.relative_to(folder))
        return path

    def _note(self, name: str) -> Path:
        return self.runs / f"{name}.json"

    def _training_options(self, name: str) -> tuple[Path, dict[str, Any]]:
        if name not in self.trainings():
            raise UserError("Choose a training to resume, or start a new one.")
        note = json.loads(self._note(name).read_bytes())
        options = {"out": self.run(name).path, "minutes": note["minutes"], "mirror": note["mirror"] or None}
        given = {key: value for key, value in (options | self._device).items() if value is not None}
        return self.uploads.folder / note["data"], given
