"""Choices written as text: `name`, `name:1,2`, or the user's own `package.module:name`."""

import inspect
import math
import pkgutil
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from flowmatch.core.errors import UserError, unknown

T = TypeVar("T")

_IMPORT_PATH = re.compile(r"[^\W\d][\w.]*:[^\W\d][\w.]*")


def build(kind: str, spec: str, table: Mapping[str, Callable[..., T]]) -> T:
    """Call the row of `table` that `spec` names, with the numbers that follow its colon."""
    name, _, arguments = spec.partition(":")
    if name not in table:
        raise unknown(kind, spec, [_usage(*row) for row in table.items()])
    return _called(kind, spec, name, table[name], arguments)


def build_or_import(kind: str, spec: str, table: Mapping[str, Callable[..., T]]) -> T:
    """As `build`, but `spec` may name the user's own function. Never give this text from a file."""
    path, _, numbers = spec.rpartition(":")
    if is_import_path(spec, table):
        return import_function(kind, spec)
    if is_import_path(path, table):
        return _called(kind, spec, path, import_function(kind, path), numbers)
    if spec.partition(":")[0] not in table:
        raise unknown(kind, spec, [*(_usage(*row) for row in table.items()), "package.module:name[:NUMBERS]"])
    return build(kind, spec, table)


def is_import_path(spec: str, built_in: Mapping[str, object]) -> bool:
    return spec.partition(":")[0] not in built_in and _IMPORT_PATH.fullmatch(spec) is not None


def import_function(kind: str, path: str) -> Any:
    try:
        function = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"Cannot import the {kind} {path!r}: {error}. Is it on PYTHONPATH?") from error
    if not callable(function):
        raise UserError(f"The {kind} {path!r} must be a function or a class.")
    return function


def positive(name: str, value: float) -> float:
    """`value`, if it is a finite number above zero."""
    if not 0 < value < math.inf:
        raise UserError(f"{name} must be above 0, not {value:g}.")
    return value


def _called(kind: str, spec: str, name: str, row: Callable[..., T], arguments: str) -> T:
    try:
        numbers = [float(argument) for argument in arguments.split(",")] if arguments else []
        inspect.signature(row).bind(*numbers)
        if not all(map(math.isfinite, numbers)):
            raise ValueError
    except (TypeError, ValueError):
        raise UserError(f"Write the {kind} {spec!r} as {_usage(name, row)}.") from None
    return row(*numbers)


def _usage(name: str, row: Callable[..., object]) -> str:
    parameters = inspect.signature(row).parameters.values()
    if not parameters:
        return name
    arguments = ":" + ",".join(parameter.name.upper() for parameter in parameters)
    optional = all(parameter.default is not parameter.empty for parameter in parameters)
    return f"{name}[{arguments}]" if optional else name + arguments
