"""Worker processes, and the threads that each may use."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


def worker(threads: int) -> Any:
    """An executor of one fresh process. Unlike multiprocessing, loky does not import the caller's script."""
    import loky

    environment = {
        "OMP_NUM_THREADS": str(threads),
        "HF_HUB_DISABLE_PROGRESS_BARS": "1",
        "LOKY_MAX_MEMORY_LEAK_SIZE": str(2**40),
    }
    return loky.ProcessPoolExecutor(1, env=environment, initializer=_follow, initargs=(os.getpid(),))


@contextmanager
def threads_limited(threads: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        yield
    finally:
        torch.set_num_threads(before)
        torch.cuda.empty_cache()  # Workers need the memory.


@contextmanager
def cores_for_this_thread() -> Iterator[None]:
    """Give threads that begin to use torch one core each. A second pool of threads would slow this one's."""
    threads = torch.get_num_threads()  # A thread keeps the number that it first saw.
    setter = threading.Thread(target=torch.set_num_threads, args=[1])
    setter.start()
    setter.join()
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _follow(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end with it however it ends. Every file is safe against a kill."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def environment(**variables: str) -> Iterator[None]:
    """Set variables for a while, for libraries that take their settings in no other way."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)
