"""Running cells side by side, one process to each core or GPU."""

import time
from collections.abc import Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from pathlib import Path

import loky
import torch

from flowmatch.core.errors import FlowmatchError, option
from flowmatch.core.events import Notice, Observer, Progress
from flowmatch.runs.folder import RunFolder
from flowmatch.runtime.devices import present_devices
from flowmatch.runtime.processes import worker
from flowmatch.studies.cells import Cell


@dataclass(frozen=True)
class Workers:
    devices: list[str]
    threads: int

    @staticmethod
    def for_study(device: torch.device, pinned: bool, cells: int, most: int | None) -> "Workers":
        """Every GPU, unless one was `pinned`; or every core, since small networks waste a second thread.

        `cells` counts the finished ones too: a resumed study must use the same threads to get the same sums.
        """
        cores = torch.get_num_threads()
        if device.type == "cpu":
            devices = ["cpu"] * cores
        elif not pinned:
            devices = present_devices()[:-1]
        else:
            devices = [str(device)]
        devices = devices[: min(cells, most or cells)]
        return Workers(devices, max(1, cores // len(devices)))

    def run(self, cells: Sequence[Cell], seconds: Mapping[Path, float], observe: Observer) -> None:
        """Complete `cells`, the longest first so that the workers finish together."""
        waiting = sorted(cells, key=lambda cell: seconds[cell.folder])
        pools = [(device, worker(self.threads)) for device in self.devices[: len(cells)]]
        idle = list(pools)
        busy: dict[Future[bool], tuple[Cell, tuple[str, loky.ProcessPoolExecutor]]] = {}
        try:
            while waiting or busy:
                while waiting and idle:
                    cell, (device, pool) = waiting.pop(), idle.pop()
                    busy[pool.submit(cell.complete, device)] = cell, (device, pool)
                for future in wait(busy, timeout=1, return_when=FIRST_COMPLETED).done:
                    cell, member = busy.pop(future)
                    idle.append(member)
                    if not _collect(future, cell, observe):
                        # Another command has it. It comes up again last, in case that one is stopped.
                        waiting.insert(0, cell)
                        time.sleep(1 / len(waiting))
                left = sum(seconds[cell.folder] for cell in waiting)
                left += sum(
                    seconds[cell.folder] * (1 - RunFolder(cell.run).progress()) for cell, _ in busy.values()
                )
                detail = f"{len(cells) - len(waiting) - len(busy)} of {len(cells)} cells"
                observe(
                    Progress("Study, per cent", round(100 * (1 - left / sum(seconds.values()))), 100, detail)
                )
        finally:
            for _, pool in pools:
                pool.shutdown(kill_workers=bool(busy))


def _collect(future: Future[bool], cell: Cell, observe: Observer) -> bool:
    try:
        finished = future.result()
    except loky.BrokenProcessPool:
        raise FlowmatchError(
            f"The process for {cell.label} was killed, perhaps for lack of memory. "
            f"Repeat the command to resume, if need be with fewer {option('workers')}."
        ) from None
    if "diverged" in (cell.scores() or {}):
        observe(Notice(f"The cell with {cell.label} diverged. The others go on."))
    return finished
