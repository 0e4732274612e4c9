"""Forming a process group: from torchrun's processes, or from local ones for `devices=N`."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import torch
from torch import distributed

from flowmatch.core.errors import FlowmatchError, UserError, option
from flowmatch.core.events import ignore
from flowmatch.options.shared import Parallel
from flowmatch.runtime.devices import pick_device
from flowmatch.runtime.group import ALONE, ProcessGroup
from flowmatch.runtime.processes import environment, threads_limited, worker

Options = TypeVar("Options", bound=Parallel)
R = TypeVar("R")

_MOST_PROCESSES = 256
_BY_RANK = "Each process takes one GPU by its rank. Choose GPUs with CUDA_VISIBLE_DEVICES."
_PATIENCE = timedelta(days=1)
"""The leader may work alone for hours, as on features. A process that dies is noticed by its socket."""


@contextmanager
def torchrun_group(device: str | None) -> Iterator[ProcessGroup]:
    """Join the other processes, if torchrun or its like started this one."""
    if not (int(os.environ.get("WORLD_SIZE", 1)) > 1 and "RANK" in os.environ):
        yield ALONE
        return
    group = ProcessGroup(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
    with _joined(group, int(os.environ.get("LOCAL_RANK", 0)), "env://", device):
        yield group


def launch(work: Callable[[Options, ProcessGroup], R], options: Options, device: str | None) -> R:
    """Do `work` in each process that `options` ask for. The caller's process leads, and alone is observed."""
    group = options.group or ALONE
    if options.devices == 1:
        return work(options, group)
    if group.size > 1:
        raise UserError(f"torchrun has started the processes already. Leave out {option('devices')}.")
    if ":" in (device or ""):
        raise UserError(_BY_RANK)
    with _local_group(options.devices, device, partial(work, replace(options, observe=ignore))):
        return work(options, ProcessGroup(0, options.devices))


@contextmanager
def _local_group(count: int, device: str | None, call: Callable[[ProcessGroup], object]) -> Iterator[None]:
    kind = pick_device(device).type
    most = {"cuda": torch.accelerator.device_count(), "cpu": _MOST_PROCESSES}.get(kind, 1)
    if not 1 <= count <= most:
        raise UserError(f"{option('devices')} must be from 1 to {most} on {kind} here, not {count}.")
    threads = max(1, torch.get_num_threads() // count)
    with TemporaryDirectory() as scratch, threads_limited(threads), _on_loopback(), ExitStack() as stack:
        helpers = [worker(threads) for _ in range(1, count)]
        for helper in helpers:
            stack.callback(helper.shutdown, kill_workers=True)
        # One that cannot even read the call must fail now, or the others would wait for it in vain.
        for ready in [helper.submit(callable, call) for helper in helpers]:
            ready.result()
        address = (Path(scratch) / "meeting").as_uri()
        jobs = [
            each.submit(_help, ProcessGroup(rank, count), address, kind, call)
            for rank, each in enumerate(helpers, 1)
        ]
        try:
            with _joined(ProcessGroup(0, count), 0, address, kind):
                yield
        except _LostError:
            # A helper's own failure says more than that the leader lost it.
            failures = [job.exception() for job in wait(jobs, timeout=5).done]
            for failure in failures:
                if failure and not isinstance(failure, _LostError | BrokenExecutor):
                    raise failure from None
            raise


def _help(group: ProcessGroup, address: str, device: str, call: Callable[[ProcessGroup], object]) -> None:
    with _joined(group, group.rank, address, device):
        call(group)


class _LostError(FlowmatchError):
    pass


@contextmanager
def _joined(group: ProcessGroup, local_rank: int, address: str, device: str | None) -> Iterator[None]:
    on_gpu = pick_device(device).type == "cuda"
    if on_gpu:
        if local_rank >= torch.accelerator.device_count() or ":" in (device or ""):
            raise UserError(_BY_RANK)
        torch.accelerator.set_device_index(local_rank)
    try:
        distributed.init_process_group(
            "cpu:gloo,cuda:nccl" if on_gpu else "gloo",
            address,
            timeout=_PATIENCE,
            rank=group.rank,
            world_size=group.size,
        )
        yield
    except RuntimeError as error:
        # Gloo reports a peer's end only through the text of a RuntimeError.
        if not (isinstance(error, distributed.DistError) or re.search("gloo|NCCL", str(error))):
            raise
        cause = re.sub(r"^\[.*?\] *", "", str(error)).partition("\n")[0].partition(". ")[0]
        raise _LostError(
            f"Lost another process of this command ({cause}). Repeat it: "
            "training resumes from its last checkpoint."
        ) from error
    finally:
        if distributed.is_initialized():
            distributed.destroy_process_group()


def _on_loopback() -> AbstractContextManager[None]:
    """Members trust what they are sent, so local ones must not listen to the network."""
    interface = "lo0" if sys.platform == "darwin" else "lo"
    return environment(GLOO_SOCKET_IFNAME=interface, NCCL_SOCKET_IFNAME=interface)
