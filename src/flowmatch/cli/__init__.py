"""The command line: parsing, progress and exit statuses, over the public functions.

This file imports almost nothing, so that Ctrl-C is handled from the start.
"""

import _thread
import atexit
import gc
import signal
import sys
import threading
from collections.abc import Sequence
from types import FrameType
from typing import NoReturn

_RESUMABLE = ("demo", "train", "study", "course", "tune", "distill")


class _Terminated(BaseException):
    """What SIGTERM raises, as Ctrl-C raises KeyboardInterrupt."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command. Exits with 2 for a user's mistake, 1 for a failure, and 128 + N after signal N."""
    words = sys.argv[1:] if arguments is None else list(arguments)
    if arguments is None:
        atexit.register(gc.freeze)  # Or Python ends by searching all of torch's objects for garbage.
    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _stop)
    try:
        _run(words)
    except (KeyboardInterrupt, _Terminated) as stop:
        resumable = words and words[0] in _RESUMABLE
        message = "Stopped. Repeat the command to resume it." if resumable else "Stopped before the end."
        _exit(128 + (signal.SIGTERM if isinstance(stop, _Terminated) else signal.SIGINT), message)


def _run(words: list[str]) -> None:
    from cyclopts import CycloptsError

    from flowmatch.cli.app import app
    from flowmatch.core.errors import UserError, explained
    from flowmatch.core.spelling import in_shell

    try:
        app(words, print_error=False, exit_on_error=False)
    except CycloptsError as error:
        _exit(2, f"Error: {error}")
    except Exception as error:
        if (failure := explained(error)) is None:
            raise
        _exit(2 if isinstance(failure, UserError) else 1, f"Error: {failure.spelled(in_shell)}")


def _stop(number: int, frame: FrameType | None) -> None:
    """Libraries crash or go on if they are interrupted as they load, so an import is let finish."""
    while frame and "importlib._bootstrap" not in frame.f_code.co_filename:
        frame = frame.f_back
    if frame is None:
        raise KeyboardInterrupt if number == signal.SIGINT else _Terminated
    again = threading.Timer(0.02, _thread.interrupt_main, [number])
    again.daemon = True
    again.start()


def _exit(status: int, message: str) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(status)
