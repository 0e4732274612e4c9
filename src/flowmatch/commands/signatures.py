"""Telling type checkers what a function returns with `out`, and what without."""

from collections.abc import Callable
from typing import Any, Generic, ParamSpec, Protocol, TypeVar, cast, overload

from flowmatch.core.files import PathLike

P = ParamSpec("P")
Kept = TypeVar("Kept", covariant=True)
Written = TypeVar("Written", covariant=True)


class Writing(Protocol[P, Kept, Written]):
    @overload
    def __call__(self, *arguments: Any, out: PathLike, **options: Any) -> Written: ...
    @overload
    def __call__(self, *arguments: P.args, **options: P.kwargs) -> Kept: ...


class Returns(Generic[Kept, Written]):
    """A decorator that changes nothing at run time. It saves writing each signature three times."""

    def __call__(self, function: Callable[P, Kept | Written]) -> Writing[P, Kept, Written]:
        return cast(Writing[P, Kept, Written], function)
