"""Naming an option in a message, in the words of whichever interface shows that message."""

import ast
import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence

Spelling = Callable[[str, object], str]
"""`(name, value) -> words`. The value is None where only the option is meant."""

# No file name or argument can hold a NUL, so a user's text is never taken for a mark.
_MARK = re.compile("\0(\\w+)=([^\0]*)\0")
_FLAGS = {"from_model": "from", "slurm_options": "slurm_option"}


def option(name: str, value: object = None) -> str:
    """A mark for the text of an error or a notice.

    `option("value_range", (0, 1))` is shown as `--value-range 0 1` or as `value_range=(0, 1)`.
    """
    return f"\0{name}={value!r}\0"


def spelled(text: str, spelling: Spelling) -> str:
    return _MARK.sub(lambda mark: spelling(mark[1], ast.literal_eval(mark[2])), text)


def in_python(name: str, value: object) -> str:
    return f"`{name}`" if value is None else f"{name}={value!r}"


def in_shell(name: str, value: object) -> str:
    return shlex.join(_words(name, True if value is None else value))


def command_line(command: str, arguments: Sequence[object], options: Mapping[str, object]) -> str:
    """A call as the command that does the same. None leaves an option out, and a list repeats it."""
    paths = [os.path.join(".", word) if word.startswith("-") else word for word in map(str, arguments)]  # noqa: PTH118 (Path drops the dot)
    words = (word for name, value in options.items() for word in _words(name, value))
    return shlex.join(["flowmatch", command, *paths, *words])


def _words(name: str, value: object) -> Iterator[str]:
    flag = _FLAGS.get(name, name).replace("_", "-")
    if isinstance(value, bool):
        yield f"--{flag}" if value else f"--no-{flag}"
    elif isinstance(value, list):
        for each in value:
            yield from _words(name, each)
    elif isinstance(value, tuple):
        yield from (f"--{flag}", *map(_word, value))
    elif value is not None:
        word = _word(value)
        yield from [f"--{flag}={word}"] if word.startswith("-") else [f"--{flag}", word]


def _word(value: object) -> str:
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
