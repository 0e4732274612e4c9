"""Options that several commands take, and the forms of their values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from flowmatch.core.events import Observer, ignore
from flowmatch.core.files import PathLike
from flowmatch.core.settings import Precision
from flowmatch.options.declaration import python_only

if TYPE_CHECKING:
    from flowmatch.runtime.group import ProcessGroup

Source = PathLike
"""A path, a built-in name or a Hub id."""
Choice = str | Callable[..., Any]
"""A built-in one's name, `package.module:name`, or in Python the function itself."""
Size = int | str | tuple[int, int]
Numbers = float | Sequence[float]
Names = str | Sequence[str]


@dataclass(frozen=True, kw_only=True)
class Observed:
    observe: Observer = python_only(ignore)
    """Is given progress and notices. An exception from it stops the work; training saves first."""


@dataclass(frozen=True, kw_only=True)
class OnDevice:
    device: str | None = None
    """cpu, cuda, cuda:N or mps. By default the accelerator, if there is one."""


@dataclass(frozen=True, kw_only=True)
class Parallel(Observed):
    devices: int = 1
    """Share the work among this many GPUs, or CPU processes."""
    group: ProcessGroup | None = python_only(None)
    """The processes that share this call, if they are running already."""


@dataclass(frozen=True, kw_only=True)
class Loading(OnDevice):
    network: Choice | None = None
    """For a model with its own network, the function or class that makes it, as package.module:name."""
    precision: Precision | None = None
    """Of the network. By default float32, but from 10 million parameters bfloat16 where that is native."""
    size: Size | None = None
    """For PixNerd, a size other than 512, as 256 or HxW. It is drawn with scaled patches."""
    more_tokens: bool = False
    """For PixNerd, draw another size with more or fewer patches, and not with scaled ones."""
    text_encoder: Source | None = None
    """For PixNerd, a folder or Hub id in place of Qwen/Qwen3-1.7B."""


@dataclass(frozen=True, kw_only=True)
class DataReading:
    classes: bool | None = None
    """Whether to use the data's classes. By default they are used."""
    labels: str | None = None
    """Where classes come from: folders (the first level), leaf (the folder that holds the image), or a column
    of the data's label table. By default the table's labels if there is one, or else folders."""
    value_range: tuple[float, float] | None = None
    """The values of black and white, for data that is not ordinary 8-bit pictures."""


@dataclass(frozen=True)
class Load(Loading, Observed):
    """Open a model."""

    source: Source
    """A run folder, a model file, digits, or a Hub repository by id or folder. An existing path wins."""
