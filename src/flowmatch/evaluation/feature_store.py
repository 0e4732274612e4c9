"""Features on disk, so that memory stays flat and a reference set is passed through a network only once."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from filelock import FileLock
from torch import Tensor

from flowmatch.core.errors import UserError
from flowmatch.core.events import Observer, Progress
from flowmatch.core.files import write_atomically
from flowmatch.data import ImageSet, Split
from flowmatch.data.cache import cache_key, cache_root
from flowmatch.evaluation.features import Extractor
from flowmatch.runtime.devices import batches

FORMAT = 1


def write_features(files: Mapping[Path, Extractor], images: Iterable[Tensor]) -> list[np.ndarray]:
    """Pass once over `images`, writing each extractor's features to its file, and map those files."""
    with ExitStack() as stack:
        opened = [stack.enter_context(path.open("wb")) for path in files]
        for batch in images:
            for file, extractor in zip(opened, files.values(), strict=True):
                file.write(extractor(batch).numpy().tobytes())
    return [_mapped(path, extractor) for path, extractor in files.items()]


def reference_features(
    extractor: Extractor, data: ImageSet, split: Split, rows: np.ndarray, observe: Observer
) -> np.ndarray:
    """The features of the images of `split` at `rows`, cached under a digest of what decides them."""
    fingerprint = {
        "format": FORMAT,
        "data": data.fingerprint,
        "shape": list(data.shape),
        "rows": hashlib.sha256(split.rows[rows].tobytes()).hexdigest(),
        "features": extractor.name,
        "weights": extractor.weights,
    }
    stem = cache_root() / "features" / cache_key(fingerprint)
    values, label = stem.with_suffix(".f32"), stem.with_suffix(".json")
    stem.parent.mkdir(parents=True, exist_ok=True)

    def images() -> Iterable[Tensor]:
        for batch in batches(len(rows), 128):
            yield split.images(rows[batch])
            observe(Progress("Reading the reference's features", batch.stop, len(rows)))

    with FileLock(stem.with_suffix(".lock")):
        whole = values.exists() and values.stat().st_size == 4 * extractor.width * len(rows)
        if not (whole and label.exists()):
            label.unlink(missing_ok=True)
            write_features({values: extractor}, images())
            write_atomically(label, json.dumps(fingerprint).encode())  # Last: it vouches for the values.
        if json.loads(label.read_bytes()) != fingerprint:
            raise UserError(f"The cached features {label} belong to other data or weights. Delete that file.")
    return _mapped(values, extractor)


def _mapped(path: Path, extractor: Extractor) -> np.ndarray:
    # Copy-on-write, because torch wants arrays that it could write to.
    return np.memmap(path, np.float32, "c").reshape(-1, extractor.width)
