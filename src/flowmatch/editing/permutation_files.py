"""A user's own permutation of pixels."""

import re
from pathlib import Path
from tokenize import TokenError

import numpy as np

from flowmatch.core.errors import UserError

MAX_BYTES = 2**28


def read_permutation(path: Path) -> np.ndarray:
    """The numbers in a .npy file, or in UTF-8 text with commas, semicolons or white space between them."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES // 2**20} MiB")
        if path.suffix.lower() == ".npy":
            return np.array(
                np.lib.format.open_memmap(path, "r")
            )  # Mapping believes no size that the file lacks.
        return np.array(re.findall(r"[^\s,;\[\]\"]+", path.read_text("utf-8-sig")), dtype=float)
    except (OSError, ValueError, EOFError, SyntaxError, TokenError, TypeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(
            f"Cannot read a permutation from {path}: {reason}. Give .npy, or numbers in UTF-8."
        ) from None
