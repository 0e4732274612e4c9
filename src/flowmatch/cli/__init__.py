"""The command line: parsing, progress and exit statuses, over the public functions."""

import errno
import re
import signal
import sys
from collections.abc import Sequence
from types import FrameType
from typing import NoReturn

from cyclopts import CycloptsError
from pydantic import ValidationError

from flowmatch.cli.app import app
from flowmatch.core.allocator import keep_freed_memory
from flowmatch.core.errors import FlowmatchError, UserError
from flowmatch.core.settings import explain


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command. Exits with 2 for a user's mistake, 1 for a failure, and 128 + N after signal N."""
    signal.signal(signal.SIGTERM, _terminated)
    keep_freed_memory()
    try:
        app(arguments, print_error=False, exit_on_error=False)
    except CycloptsError as error:
        cause = error.__cause__
        _exit(2, f"Error: {explain(cause) if isinstance(cause, ValidationError) else error}")
    except UserError as error:
        _exit(2, f"Error: {error}")
    except FlowmatchError as error:
        _exit(1, f"Error: {error}")
    except OSError as error:
        mistaken = isinstance(
            error, PermissionError | NotADirectoryError | IsADirectoryError | FileExistsError
        )
        mistaken = mistaken or error.errno == errno.EROFS
        full = " Make room, and repeat the command." if error.errno in (errno.ENOSPC, errno.EDQUOT) else ""
        where = f"{error.filename}: " if error.filename else ""
        _exit(2 if mistaken else 1, f"Error: {where}{error.strerror or error}.{full}")
    except (MemoryError, RuntimeError) as error:
        # torch reports a failed allocation on the CPU only through the text of a RuntimeError.
        if isinstance(error, RuntimeError) and not re.search(
            "out of memory|allocate memory|bad_alloc|could not create a primitive|could not execute a "
            "primitive",
            str(error),
        ):
            raise
        _exit(
            1, "Error: Out of memory. Lower --batch-size or --size; or, to resume a run, add --micro-batch."
        )
    except KeyboardInterrupt:
        _terminated(signal.SIGINT, None)


def _terminated(number: int, frame: FrameType | None) -> NoReturn:
    _exit(128 + number, "Stopped. Repeating `train`, `study` or `course` resumes it.")


def _exit(status: int, message: str) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(status)
