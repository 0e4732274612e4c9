"""The runs that the studio starts. Each has its options noted beside it, to be resumed after a restart."""

import json
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import flowmatch as fm
from flowmatch.core.errors import UserError
from flowmatch.core.events import Observer
from flowmatch.core.files import write_atomically
from flowmatch.core.spelling import command_line
from flowmatch.runs.folder import RunFolder
from flowmatch.studio.jobs import Job, Runner


@dataclass(frozen=True)
class Trainings:
    folder: Path
    uploads: Path
    runner: Runner
    device: str | None

    def names(self) -> list[str]:
        """The newest first."""
        notes = sorted(self.folder.glob("*.json"), key=lambda path: -path.stat().st_mtime)
        return [note.stem for note in notes]

    def run(self, name: str) -> RunFolder:
        return RunFolder(self.folder / name)

    def models(self) -> dict[str, Path]:
        """The model files that exist so far, by their runs' paths."""
        return {str(run.path): run.model for run in map(self.run, self.names()) if run.model.exists()}

    def add(self, data: Path, minutes: float, mirror: bool) -> str:
        names = (data.stem if number == 1 else f"{data.stem}-{number}" for number in count(1))
        name = next(name for name in names if not (self.run(name).path.exists() or self._note(name).exists()))
        note = {"data": data.relative_to(self.uploads).as_posix(), "minutes": minutes, "mirror": mirror}
        self.folder.mkdir(parents=True, exist_ok=True)
        write_atomically(self._note(name), json.dumps(note).encode())
        return name

    def command(self, name: str) -> str:
        data, options = self._call(name)
        return command_line("train", [data], options)

    def start(self, name: str) -> Job:
        """Or resume it."""
        data, options = self._call(name)
        job = Job(self.command(name), self.run(name).path)

        def work(observe: Observer) -> object:
            try:
                return fm.train(data, **options, observe=observe)
            except UserError:
                if not job.folder.exists():  # Its data was refused, so there is nothing to resume.
                    self._note(name).unlink()
                raise

        self.runner.training = self.runner.start(job, work)
        return job

    def _note(self, name: str) -> Path:
        return self.folder / f"{name}.json"

    def _call(self, name: str) -> tuple[Path, dict[str, Any]]:
        if name not in self.names():
            raise UserError("Choose a training to resume, or start a new one.")
        note = json.loads(self._note(name).read_bytes())
        options = {
            "out": self.run(name).path,
            "minutes": note["minutes"],
            "mirror": note["mirror"],
            "device": self.device,
        }
        return self.uploads / note["data"], {key: value for key, value in options.items() if value}
