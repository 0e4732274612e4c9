"""The command line: parsing, progress and exit statuses, over the public functions."""

import signal
import sys
from collections.abc import Sequence
from types import FrameType
from typing import NoReturn

from cyclopts import CycloptsError

from flowmatch.cli.app import app
from flowmatch.core.errors import UserError, explained
from flowmatch.core.spelling import in_shell


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command. Exits with 2 for a user's mistake, 1 for a failure, and 128 + N after signal N."""
    signal.signal(signal.SIGTERM, _terminated)
    try:
        app(arguments, print_error=False, exit_on_error=False)
    except CycloptsError as error:
        _exit(2, f"Error: {error}")
    except Exception as error:
        if (failure := explained(error)) is None:
            raise
        _exit(2 if isinstance(failure, UserError) else 1, f"Error: {failure.spelled(in_shell)}")
    except KeyboardInterrupt:
        _terminated(signal.SIGINT, None)


def _terminated(number: int, frame: FrameType | None) -> NoReturn:
    _exit(128 + number, "Stopped. Repeating `train`, `study` or `course` resumes it.")


def _exit(status: int, message: str) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(status)
