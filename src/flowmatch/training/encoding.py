"""The latents that a run trains on, encoded once into the cache.

Mirroring or shifting latents does not mirror or shift their picture, so each such view of a photo is encoded
by itself. The views form one endless sequence, of which a run takes as many as it needs or has time for.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
from filelock import FileLock
from torch import Tensor
from torch.nn import functional

from flowmatch.codecs import Latents
from flowmatch.codecs.autoencoders import Autoencoder
from flowmatch.core.events import Observer, Progress
from flowmatch.core.randomness import stream
from flowmatch.data import ImageSet, Split
from flowmatch.data.cache import cache_key

_CHUNK = 16  # Always encoded together, so that their values do not depend on how many others were.
_ENOUGH_VIEWS, _MOST_VIEWS_EACH = 4000, 32
_SMALLEST_CROP = 0.75
_HELD_OUT = 48
_MEASURED = 1024


@dataclass(frozen=True)
class Views:
    """View j shows image `order[j % N]`: whole, then mirrored if that is allowed, then as random crops."""

    split: Split
    mirror: bool

    def rows(self, views: np.ndarray) -> np.ndarray:
        """In the order of `Split.spread`, so that the first so many are those of `ImageSet.limited`."""
        return self.split.order[views % len(self.split)]

    def images(self, views: np.ndarray) -> Tensor:
        images = self.split.images(self.rows(views))
        for index, (view, turn) in enumerate(zip(views.tolist(), views // len(self.split), strict=True)):
            if turn > self.mirror:
                images[index] = _cropped(images[index], stream(0, "crop", view))
            if self.mirror and turn % 2:
                images[index] = images[index].flip(-1)
        return images

    def crops(self, count: int) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Batches of the cropped views among the first `count`, each with the rows that they show."""
        for start in range((1 + self.mirror) * len(self.split), count, _CHUNK):
            views = np.arange(start, min(start + _CHUNK, count))
            yield self.rows(views), self.images(views)


def views_wanted(images: ImageSet, mirror: bool) -> int:
    """A small set gets crops too, or a network would learn its few latents by heart."""
    count = len(images.train)
    return count * max(1 + mirror, min(_ENOUGH_VIEWS // count, _MOST_VIEWS_EACH))


def encode(
    images: ImageSet,
    autoencoder: Autoencoder,
    mirror: bool,
    count: int,
    observe: Observer,
    deadline: float = math.inf,
) -> ImageSet:
    """The latents of the first `count` training views, or fewer at the `deadline`, and of held-out ones."""

    def encoded(views: Views, wanted: int, until: float) -> Split:
        key = cache_key([views.split.rows.tolist(), views.mirror, autoencoder.digest])
        # Latents are pictures too, so they lie beside the decoded ones, and go when those do.
        path = folder / f"latents-{key}.f16" if (folder := views.split.cache_folder) else None
        values = _cached(
            path, shape, wanted, lambda rows: autoencoder.encode(views.images(rows)), until, observe
        )
        taken = np.arange(len(values))
        return Split(values, taken, views.split.labels[views.rows(taken)] if wanted else taken)

    shape = (
        autoencoder.channels,
        images.shape[1] // autoencoder.stride,
        images.shape[2] // autoencoder.stride,
    )
    train = encoded(Views(images.train, mirror), count, deadline)
    test = encoded(Views(images.test, False), min(len(images.test), _HELD_OUT), math.inf)
    return replace(images, train=train, test=test, shape=shape)


def measured_codec(latents: ImageSet, autoencoder: Autoencoder, source: str | None) -> Latents:
    some = latents.train.images(slice(_MEASURED)).float()
    mean = some.mean((0, 2, 3), keepdim=True)
    scale = max(float((some - mean).square().mean().sqrt()), 0.01)
    return Latents(
        source=source,
        digest=autoencoder.digest,
        stride=autoencoder.stride,
        mean=mean.flatten().tolist(),
        scale=scale,
    )


def _cached(
    path: Path | None,
    shape: tuple[int, ...],
    count: int,
    compute: Callable[[np.ndarray], Tensor],
    deadline: float,
    observe: Observer,
) -> np.ndarray:
    """Rows (N, *shape) in float16, of which those that the cache lacks are computed and added to it.

    Without a `path`, they are kept in a file that has no name.
    """
    if not count:
        return np.empty((0, *shape), np.float16)
    chunk_bytes = 2 * _CHUNK * math.prod(shape)
    lock = FileLock(path.with_suffix(".lock")) if path else nullcontext()
    with lock, path.open("a+b") if path else TemporaryFile() as file:
        done = file.tell() // chunk_bytes * _CHUNK
        file.truncate(done // _CHUNK * chunk_bytes)  # A kill may have left part of a chunk.
        while done < count and (not done or time.monotonic() < deadline):
            file.write(compute(np.arange(done, done + _CHUNK)).half().numpy().tobytes())
            done += _CHUNK
            observe(Progress("Encoding images", min(done, count), count))
        file.flush()
        return np.asarray(np.memmap(file, np.float16, "r", shape=(min(done, count), *shape)))


def _cropped(image: Tensor, random: np.random.Generator) -> Tensor:
    share, size = random.uniform(_SMALLEST_CROP, 0.97), image.shape[1:]
    height, width = (round(share * side) for side in size)
    top, left = random.integers(size[0] - height + 1), random.integers(size[1] - width + 1)
    crop = image[None, :, top : top + height, left : left + width]
    return functional.interpolate(crop, size, mode="bicubic")[0].clamp(-1, 1)
