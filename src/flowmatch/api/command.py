"""Making a public function of one that takes its options as a single object."""

import inspect
import re
import textwrap
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, Protocol, TypeVar, cast, overload

from pydantic import create_model

from flowmatch.core.files import PathLike
from flowmatch.core.settings import Settings
from flowmatch.options.declaration import declarations

P = ParamSpec("P")
Kept = TypeVar("Kept", covariant=True)
Written = TypeVar("Written", covariant=True)
Options = TypeVar("Options")
Result = TypeVar("Result")

_LIMITED = re.compile(r"Annotated|Literal|Scale")


class _Limits(Settings):
    fields_are_options = True


def command(options: Callable[P, Options]) -> Callable[[Callable[[Options], Result]], Callable[P, Result]]:
    """Give the function the fields of `options` as its arguments: for callers, type checkers and `help`."""

    def decorate(work: Callable[[Options], Result]) -> Callable[P, Result]:
        def public(*arguments: P.args, **keywords: P.kwargs) -> Result:
            given = options(*arguments, **keywords)
            limits.checked({name: getattr(given, name) for name in limits.model_fields})
            return work(given)

        declared = declarations(options)
        limited: Any = {
            each.parameter.name: (each.hint({}), ...)
            for each in declared
            if _LIMITED.match(each.parameter.annotation)
        }
        limits = create_model(work.__name__, __base__=_Limits, **limited)
        lines = (f"{each.parameter.name}: {each.help}" for each in declared)
        listed = "\n".join(
            textwrap.fill(line, 100, initial_indent=" " * 4, subsequent_indent=" " * 8) for line in lines
        )
        public.__doc__ = f"{options.__doc__}\n\n{inspect.getdoc(work)}\n\nArgs:\n{listed}"
        public.__name__, public.__qualname__, public.__module__ = (
            work.__name__,
            work.__name__,
            work.__module__,
        )
        parameters = [
            each.parameter.replace(
                annotation=re.sub(r"Annotated\[(.*?), .*", r"\1", each.parameter.annotation)
            )
            for each in declared
        ]
        vars(public)["__signature__"] = inspect.signature(work).replace(parameters=parameters)
        return public

    return decorate


class Writing(Protocol[P, Kept, Written]):
    @overload
    def __call__(self, *arguments: Any, out: PathLike, **options: Any) -> Written: ...
    @overload
    def __call__(self, *arguments: P.args, **options: P.kwargs) -> Kept: ...


class Returns(Generic[Kept, Written]):
    """Tells type checkers what a command returns without `out`, and what with it."""

    def __call__(self, function: Callable[P, Kept | Written]) -> Writing[P, Kept, Written]:
        return cast(Writing[P, Kept, Written], function)
