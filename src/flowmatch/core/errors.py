"""The failures that a user can act on."""

import errno
import re
from collections.abc import Iterable
from difflib import get_close_matches
from importlib import metadata
from importlib.util import find_spec

from flowmatch.core.spelling import Spelling, in_python, spelled
from flowmatch.core.spelling import option as option

_MISTAKES = (PermissionError, NotADirectoryError, IsADirectoryError, FileExistsError)
_LESS_MEMORY = (
    f"Lower {option('batch_size')} or {option('size')}; or, to resume a run, add {option('micro_batch')}."
)


class FlowmatchError(Exception):
    """A failure whose message names the cause and the remedy; commands print it without a traceback."""

    @property
    def marked(self) -> str:
        """The message with its options still as `option` marked them, for use inside another message."""
        return super().__str__()

    def spelled(self, spelling: Spelling) -> str:
        return spelled(self.marked, spelling)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"

    def __str__(self) -> str:
        return self.spelled(in_python)


class UserError(FlowmatchError, ValueError):
    """A bad argument or input. Commands exit with status 2."""


class DamagedError(UserError):
    """A stored file is not as it was written."""


class DivergedError(FlowmatchError, ArithmeticError):
    """Training or sampling stopped producing finite numbers. Commands exit with status 1."""


def unknown(kind: str, value: object, choices: Iterable[str]) -> UserError:
    """The error for a name that is not among `choices`, with the closest ones first if there are many."""
    names = list(choices)
    shown = names if len(names) <= 24 else get_close_matches(str(value), names, n=12, cutoff=0)
    more = f" and {len(names) - len(shown)} more" if len(shown) < len(names) else ""
    return UserError(f"Unknown {kind} {value!r}. Choose from: {', '.join(shown)}{more}.")


def require_extra(module: str, extra: str, feature: str) -> None:
    """The command names the extra's packages, so it is right however flowmatch itself was installed."""
    if find_spec(module) is None:
        lines = (line.partition(";") for line in metadata.requires("flowmatch") or [])
        packages = " ".join(f'"{package.strip()}"' for package, _, marker in lines if extra in marker)
        raise UserError(
            f"{feature} needs the extra flowmatch[{extra}]. Install it with: pip install {packages}"
        )


def explained(error: BaseException) -> FlowmatchError | None:
    """`error` in plain words, if it is a mistake or a fault of the machine; None if it is a bug."""
    if isinstance(error, FlowmatchError):
        return error
    if isinstance(error, OSError):
        mistaken = isinstance(error, _MISTAKES) or error.errno == errno.EROFS
        full = " Make room, and repeat the command." if error.errno in (errno.ENOSPC, errno.EDQUOT) else ""
        where = f"{error.filename}: " if error.filename else ""
        return (UserError if mistaken else FlowmatchError)(f"{where}{error.strerror or error}.{full}")
    # torch reports a failed allocation on the CPU only through the text of a RuntimeError.
    text = str(error) if isinstance(error, RuntimeError) else ""
    if isinstance(error, MemoryError) or re.search("out of memory|allocate memory|bad_alloc", text):
        return FlowmatchError(f"Out of memory. {_LESS_MEMORY}")
    if failed := re.search("could not (create|execute) a primitive$", text):
        return FlowmatchError(f"Out of memory, most likely: torch {failed[0]}. {_LESS_MEMORY}")
    return None
