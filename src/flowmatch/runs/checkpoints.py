"""The last two checkpoints of a run, so that one may be lost."""

from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from flowmatch.core.errors import DamagedError, UserError, option
from flowmatch.core.events import Notice, Observer, ignore
from flowmatch.core.tensor_files import read_tensors, write_tensors

FORMAT = 1

Checkpoint = tuple[dict[str, Tensor], float]
"""The trainer's state, and the seconds that the run had taken."""


@dataclass(frozen=True)
class Checkpoints:
    folder: Path

    @property
    def newest(self) -> Path:
        return self.folder / "checkpoint.safetensors"

    @property
    def previous(self) -> Path:
        return self.folder / "checkpoint-previous.safetensors"

    def exist(self) -> bool:
        return self.newest.exists() or self.previous.exists()

    def write(self, state: dict[str, Tensor], seconds: float) -> None:
        if self.newest.exists():
            self.newest.replace(self.previous)
        write_tensors(self.newest, "checkpoint", {"format": FORMAT, "seconds": seconds}, state)

    def read(self, observe: Observer = ignore) -> Checkpoint | None:
        """The newest that is whole; None if the run has none yet."""
        for path in filter(Path.exists, (self.newest, self.previous)):
            try:
                header, state = read_tensors(path, "checkpoint", FORMAT)
            except DamagedError:
                continue
            if path == self.previous and self.newest.exists():
                # Set aside, or the next write would keep it in place of the good one.
                self.newest.replace(self.newest.with_suffix(".damaged"))
                observe(Notice("The newest checkpoint is damaged, so the run goes on from the one before."))
            return state, header["seconds"]
        if self.exist():
            raise UserError(
                f"No checkpoint in {self.folder} is whole. To train on from its model, "
                f"give it to {option('from_model')}."
            )
        return None
