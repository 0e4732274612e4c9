"""The processes that share one command. Each runs the same code, and only the first one writes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from flowmatch.core.errors import FlowmatchError

T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True)
class ProcessGroup:
    """Every member must call the same methods in the same order. For a group of one they cost nothing."""

    rank: int = 0
    size: int = 1

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    def broadcast(self, value: T) -> T:
        """The leader's value."""
        values = [value]
        if self.size > 1:
            distributed.broadcast_object_list(values)
        return values[0]

    def on_leader(self, work: Callable[[], T]) -> T | None:
        """What `work` gives on the leader, and None elsewhere. If it is refused, all members are."""
        result, failure = None, None
        try:
            result = work() if self.is_leader else None
        except (FlowmatchError, OSError) as error:
            failure = error
        if shared := self.broadcast(failure):
            raise failure or shared
        return result

    def from_leader(self, work: Callable[[], T]) -> T:
        result: Any = self.on_leader(work)
        return self.broadcast(result)

    def sum(self, value: Tensor | float) -> Tensor:
        total = torch.as_tensor(value, dtype=torch.float32).detach().clone()
        if self.size > 1:
            distributed.all_reduce(total)
        return total

    def gather(self, value: T) -> list[T]:
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def flat_map(self, work: Callable[[T], Iterable[U]], items: Iterable[T]) -> Iterator[U]:
        """All that `work` yields for each item, in order and for every member, who take the items in turn."""
        items = iter(items)
        while turn := list(islice(items, self.size)):
            own = work(turn[self.rank]) if self.rank < len(turn) else []
            for results in [own] if self.size == 1 else self.gather(list(own)):
                yield from results


ALONE = ProcessGroup()
