"""Reading a dataclass of options back, for the interfaces that are built from it."""

import ast
import dataclasses
import inspect
import sys
from collections.abc import Iterable
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

from flowmatch.core.errors import UserError, option

T = TypeVar("T")


class Declaration(NamedTuple):
    parameter: inspect.Parameter
    """Its annotation is source text, since it may name types that need torch."""
    help: str
    owner: type
    """The class that declares it."""
    python_only: bool

    def hint(self, names: dict[str, Any]) -> Any:
        """Its type, with `names` in place of those of its own module."""
        return eval(self.parameter.annotation, vars(sys.modules[self.owner.__module__]), names)


def python_only(default: T) -> T:
    """The default of an option that the shell does not offer."""
    return dataclasses.field(default=default, metadata={"python_only": True})


def declarations(options: Any) -> list[Declaration]:
    """The options of a class: the positional ones in order, then its own, then those of its bases."""
    found = []
    for name, parameter in inspect.signature(options).parameters.items():
        owner = next(each for each in options.__mro__ if name in inspect.get_annotations(each))
        hidden = "python_only" in options.__dataclass_fields__[name].metadata
        found.append(
            Declaration(parameter, _help_texts(owner.__module__)[owner.__name__, name], owner, hidden)
        )
    return sorted(
        found,
        key=lambda each: (
            each.parameter.kind == each.parameter.KEYWORD_ONLY and 1 + options.__mro__.index(each.owner)
        ),
    )


@cache
def _help_texts(module: str) -> dict[tuple[str, str], str]:
    """Python drops the string under a field, so it is read from the source."""
    return {
        (owner.name, ast.unparse(field.target)): " ".join(ast.literal_eval(text.value).split())
        for owner in ast.parse(inspect.getsource(sys.modules[module])).body
        if isinstance(owner, ast.ClassDef)
        for field, text in pairwise(owner.body)
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
    }


def refuse_given(options: Any, names: Iterable[str], reason: str) -> None:
    """Refuse any of the options `names` that is not at its default, since it would have no effect."""
    for name in names:
        value, default = getattr(options, name), options.__dataclass_fields__[name].default
        if value is not default and (type(value) not in (int, float, str, tuple) or value != default):
            shown = option(name, value if isinstance(value, bool) else None)
            raise UserError(f"{shown} has no effect {reason}. Leave it out.")
