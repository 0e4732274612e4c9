"""Writing a call of a public function as the command that does the same."""

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence


def command_line(command: str, arguments: Sequence[object], options: Mapping[str, object]) -> str:
    """None leaves an option out, a list repeats it, and a tuple gives it several values."""
    paths = [os.path.join(".", word) if word.startswith("-") else word for word in map(str, arguments)]  # noqa: PTH118 (Path drops the dot)
    words = (word for name, value in options.items() for word in _option(name.replace("_", "-"), value))
    return shlex.join(["flowmatch", command, *paths, *words])


def _option(name: str, value: object) -> Iterator[str]:
    if isinstance(value, bool):
        yield f"--{name}" if value else f"--no-{name}"
    elif isinstance(value, list):
        for each in value:
            yield from _option(name, each)
    elif isinstance(value, tuple):
        yield from (f"--{name}", *map(_word, value))
    elif value is not None:
        word = _word(value)
        yield from [f"--{name}={word}"] if word.startswith("-") else [f"--{name}", word]


def _word(value: object) -> str:
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
