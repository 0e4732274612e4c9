"""Running cells as a Slurm job array."""

import json
import re
import shutil
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flowmatch.core.errors import FlowmatchError, UserError, option, require_extra
from flowmatch.core.events import Notice, Observer, Progress
from flowmatch.core.files import write_atomically
from flowmatch.studies.cells import Cell

_PATIENCE = 8
_LARGEST_ARRAY = 1000  # Slurm's default limit.
_SECONDS_BETWEEN_LOOKS = 2.0, 30.0


@dataclass(frozen=True)
class _Task:
    cell: Cell
    device: str | None

    def __call__(self) -> None:
        self.cell.complete(self.device, wait=True)

    def checkpoint(self) -> Any:
        """submitit requeues this at the time limit. The cell's own checkpoint holds all of its state."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


@dataclass(frozen=True)
class Slurm:
    folder: Path
    options: Mapping[str, str]
    minutes: int

    @staticmethod
    def checked(root: Path, options: Sequence[str]) -> "Slurm":
        require_extra("submitit", "cluster", option("slurm", True))
        if not shutil.which("sbatch"):
            raise UserError(
                f"{option('slurm', True)} needs Slurm's sbatch, which is not on the PATH. "
                f"Run it on the cluster."
            )
        if re.search(r"[%\\\n\"']", str(root.absolute())):
            raise UserError(
                f"Slurm cannot write logs under a path with %, \\ or quotes in it. "
                f"Choose another {option('out')}."
            )
        matches = {option: re.fullmatch(r"(?:--)?([a-z][a-z-]*)=([^\n\r]+)", option) for option in options}
        if bad := [option for option, match in matches.items() if not match]:
            raise UserError(f"Write a Slurm option as NAME=VALUE, such as partition=gpu, not {bad[0]!r}.")
        given = {match[1]: match[2] for match in matches.values() if match}
        if not (minutes := given.pop("time", "240")).isdecimal() or int(minutes) < 3:
            raise UserError(
                f"Give Slurm's time as 3 or more whole minutes, such as time=240, not {minutes!r}."
            )
        return Slurm(root.absolute() / "slurm", given, int(minutes))

    def submit(self, cells: Sequence[Cell], device: str | None, observe: Observer) -> None:
        """Those of `cells` that no earlier call has queued. The caller holds the study's lock."""
        import submitit

        jobs, queued = self._jobs(), self._queued()
        new = [cell for cell in cells if jobs.get(cell.folder.name) not in queued]
        executor = submitit.SlurmExecutor(self.folder, max_num_timeout=1000)
        options = {"requeue": True, **self.options}
        threads = self.options.get("cpus-per-task", "1")
        executor.update_parameters(
            job_name="flowmatch",
            time=self.minutes,
            additional_parameters=options,
            setup=[f"export OMP_NUM_THREADS={int(threads) if threads.isdecimal() else 1}"],
        )
        for first in range(0, len(new), _LARGEST_ARRAY):
            part = new[first : first + _LARGEST_ARRAY]
            try:
                submitted = executor.submit_array([_Task(cell, device) for cell in part])
            except submitit.core.utils.FailedJobError as error:
                raise UserError(f"Slurm refused the job: {' '.join(str(error).split())}") from None
            jobs |= {cell.folder.name: job.job_id for cell, job in zip(part, submitted, strict=True)}
            write_atomically(self.folder / "jobs.json", json.dumps(jobs).encode())
        observe(
            Notice(
                f"Submitted {len(new)} cells; {len(cells) - len(new)} were queued already. "
                f"Logs go to {self.folder}."
            )
        )

    def wait(self, cells: Sequence[Cell], observe: Observer) -> None:
        """Until each is finished or has left the queue. Stopping this leaves the jobs running."""
        jobs, (pause, longest) = self._jobs(), _SECONDS_BETWEEN_LOOKS
        left, doubts = list(cells), 0
        # A shared disk may show a result late, and squeue may fail now and then, so neither is believed at
        # once.
        while left and doubts < _PATIENCE:
            time.sleep(pause := min(pause * 1.1, longest))
            left = [cell for cell in left if cell.scores() is None]
            queued: set[str] = set()
            with suppress(FlowmatchError):
                queued = self._queued()
            doubts = 0 if any(jobs[cell.folder.name] in queued for cell in left) else doubts + 1
            observe(Progress("Cells on Slurm", len(cells) - len(left), len(cells)))

    def _jobs(self) -> dict[str, str]:
        path = self.folder / "jobs.json"
        return json.loads(path.read_bytes()) if path.exists() else {}

    def _queued(self) -> set[str]:
        """From squeue, since submitit asks sacct, which needs a cluster that keeps accounts."""
        listing = subprocess.run(
            ["squeue", "--me", "--noheader", "--array", "--format=%i"], capture_output=True, text=True
        )
        if listing.returncode:
            raise FlowmatchError(
                f"squeue failed: {listing.stderr.strip()}. The jobs go on; repeat the command."
            )
        return set(listing.stdout.split())
