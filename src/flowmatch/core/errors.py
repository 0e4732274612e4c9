"""The failures that a user can act on."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec


class FlowmatchError(Exception):
    """A failure whose message names the cause and the remedy; commands print it without a traceback."""


class UserError(FlowmatchError, ValueError):
    """A bad argument or input. Commands exit with status 2."""


class DamagedError(UserError):
    """A stored file is not as it was written."""


class DivergedError(FlowmatchError, ArithmeticError):
    """Training or sampling stopped producing finite numbers. Commands exit with status 1."""


def unknown(kind: str, value: object, choices: Iterable[str]) -> UserError:
    """The error for a name that is not among `choices`, with the closest ones first if there are many."""
    names = list(choices)
    shown = names if len(names) <= 12 else get_close_matches(str(value), names, n=12, cutoff=0)
    more = f" and {len(names) - len(shown)} more" if len(shown) < len(names) else ""
    return UserError(f"Unknown {kind} {value!r}. Choose from: {', '.join(shown)}{more}.")


def require_extra(module: str, extra: str, feature: str) -> None:
    if find_spec(module) is None:
        raise UserError(
            f'{feature} needs the extra "{extra}". In flowmatch\'s folder, run: pip install ".[{extra}]"'
        )
