"""Forming a team: from torchrun's processes, or from local ones for `devices=N`."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager
from datetime import timedelta
from functools import partial, wraps
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ParamSpec, TypeVar, cast

import torch
from torch import distributed

from flowmatch.core.devices import pick_device
from flowmatch.core.environment import environment
from flowmatch.core.errors import FlowmatchError, UserError
from flowmatch.core.events import ignore
from flowmatch.core.processes import threads_limited, worker
from flowmatch.core.team import ALONE, CURRENT, Team
from flowmatch.models import Model

P = ParamSpec("P")
R = TypeVar("R")

_MOST_PROCESSES = 256
_BY_RANK = "Each process takes one GPU by its rank. Choose GPUs with CUDA_VISIBLE_DEVICES."
_PATIENCE = timedelta(days=1)
"""The leader may work alone for hours, as on features. A process that dies is noticed by its socket."""


@contextmanager
def torchrun_team(device: str | None) -> Iterator[None]:
    """Join the other processes, if torchrun or its like started this one."""
    with ExitStack() as stack:
        if _launched() and CURRENT.get() is ALONE:
            team = Team(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
            stack.enter_context(_joined(team, int(os.environ.get("LOCAL_RANK", 0)), "env://", device))
        yield


def across_devices(command: Callable[P, R]) -> Callable[P, R]:
    """Give effect to the command's `devices`: the caller leads, and helpers make the same call."""

    @wraps(command)
    def spread(*arguments: P.args, **options: P.kwargs) -> R:
        count = cast(int, options.get("devices", 1))
        if count == 1 or CURRENT.get() is not ALONE:
            return command(*arguments, **options)
        if _launched():
            raise UserError("torchrun has started the processes already. Leave out --devices.")
        device, model = cast(str | None, options.get("device")), (*arguments, options.get("model"))[0]
        if isinstance(model, Model):
            device = model.device.type if model.device.index in (None, 0) else str(model.device)
        if ":" in (device or ""):
            raise UserError(_BY_RANK)
        quiet: Any = options | {"observe": ignore}
        with _local_team(count, device, partial(spread, *arguments, **quiet)):
            return command(*arguments, **options)

    return spread


@contextmanager
def _local_team(count: int, device: str | None, call: Callable[[], object]) -> Iterator[None]:
    kind = pick_device(device).type
    most = {"cuda": torch.cuda.device_count(), "cpu": _MOST_PROCESSES}.get(kind, 1)
    if not 1 <= count <= most:
        raise UserError(f"--devices must be from 1 to {most} on {kind} here, not {count}.")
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
            each.submit(_help, Team(rank, count), address, kind, call) for rank, each in enumerate(helpers, 1)
        ]
        try:
            with _joined(Team(0, count), 0, address, kind):
                yield
        except _LostError:
            # A helper's own failure says more than that the leader lost it.
            failures = [job.exception() for job in wait(jobs, timeout=5).done]
            for failure in failures:
                if failure and not isinstance(failure, _LostError | BrokenExecutor):
                    raise failure from None
            raise


def _launched() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) > 1 and "RANK" in os.environ


def _help(team: Team, address: str, device: str, call: Callable[[], object]) -> None:
    with _joined(team, team.rank, address, device):
        call()


class _LostError(FlowmatchError):
    pass


@contextmanager
def _joined(team: Team, local_rank: int, address: str, device: str | None) -> Iterator[None]:
    on_gpu = pick_device(device).type == "cuda"
    if on_gpu:
        if local_rank >= torch.cuda.device_count() or ":" in (device or ""):
            raise UserError(_BY_RANK)
        torch.cuda.set_device(local_rank)
    token = CURRENT.set(team)
    try:
        distributed.init_process_group(
            "cpu:gloo,cuda:nccl" if on_gpu else "gloo",
            address,
            timeout=_PATIENCE,
            rank=team.rank,
            world_size=team.size,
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
        CURRENT.reset(token)
        if distributed.is_initialized():
            distributed.destroy_process_group()


def _on_loopback() -> AbstractContextManager[None]:
    """Members trust what they are sent, so local ones must not listen to the network."""
    interface = "lo0" if sys.platform == "darwin" else "lo"
    return environment(GLOO_SOCKET_IFNAME=interface, NCCL_SOCKET_IFNAME=interface)
