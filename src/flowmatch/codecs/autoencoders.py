"""One interface to every supported autoencoder, and opening one by its name, path or Hub id."""

import hashlib
from collections.abc import Callable
from functools import cached_property
from importlib.resources import files
from pathlib import Path

import torch
from torch import Tensor, nn

from flowmatch.codecs import from_diffusers, taef2
from flowmatch.codecs.student import Student
from flowmatch.core.errors import UserError
from flowmatch.core.files import PathLike, user_path
from flowmatch.core.hub import download, looks_like_hub_id
from flowmatch.core.settings import Precision
from flowmatch.runtime.devices import pick_precision, rows_per_batch

BUNDLED = "bundled"
STUDENT_FILE = "autoencoder.safetensors"
_SUPPORTED = (
    f'"{BUNDLED}", a flowmatch autoencoder\'s file, or a folder or Hub id that holds TAEF2 or '
    f"diffusers' {' or '.join(from_diffusers.CLASSES)}"
)


class Autoencoder:
    """Pictures (B, 3, H, W) in [-1, 1] to latents (B, channels, H / stride, W / stride), and back.

    Any number of rows may be given. Results are float32, on the device that the input is on.
    """

    def __init__(
        self,
        encoder: nn.Module,
        decoder: nn.Module,
        channels: int,
        stride: int,
        device: torch.device,
        precision: Precision,
    ) -> None:
        self.encoder, self.decoder, self.channels, self.stride = encoder, decoder, channels, stride
        self.device, self.precision = device, precision
        self._halves = nn.ModuleList([encoder, decoder]).eval().requires_grad_(False)
        self._halves.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    @cached_property
    def digest(self) -> str:
        """A SHA-256 of the weights' values alone, so it outlives a change of their names or file format."""
        each = (
            hashlib.sha256(weight.float().cpu().contiguous().numpy().data).digest()
            for weight in (*self._halves.parameters(), *self._halves.buffers())
        )
        return hashlib.sha256(b"".join(sorted(each))).hexdigest()

    def encode(self, pixels: Tensor) -> Tensor:
        """The same picture always gives the same latents: a variational encoder gives its mean."""
        _require_shape(pixels, 3, "pictures")
        height, width = pixels.shape[2:]
        if height % self.stride or width % self.stride:
            raise UserError(
                f"This autoencoder takes pictures whose sides are multiples of {self.stride}, "
                f"not {width} x {height}."
            )
        shape = (self.channels, height // self.stride, width // self.stride)
        return self._in_batches(self.encoder, pixels, shape, rows_per_batch(pixels.shape, self.device))

    def decode(self, latents: Tensor) -> Tensor:
        """Pictures, clamped to [-1, 1]."""
        _require_shape(latents, self.channels, "latents")
        shape = (3, latents.shape[2] * self.stride, latents.shape[3] * self.stride)
        return self._in_batches(self.decoder, latents, shape, rows_per_batch(shape, self.device)).clamp_(
            -1, 1
        )

    @torch.no_grad()
    def _in_batches(
        self, half: Callable[[Tensor], Tensor], x: Tensor, shape: tuple[int, ...], rows: int
    ) -> Tensor:
        result = torch.empty(len(x), *shape, dtype=torch.float32, device=x.device)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bfloat16"):
            for start in range(0, len(x), rows):
                batch = x[start : start + rows].to(self.device, torch.float32)
                result[start : start + rows] = half(batch.contiguous(memory_format=torch.channels_last))
        return result


def open_autoencoder(
    source: PathLike, device: torch.device, precision: Precision | None = None
) -> Autoencoder:
    """The autoencoder that `source` names. It computes in bfloat16 where that is native, unless told."""
    path = _locate(source)
    # Building a network draws weights at random, which must not move the caller's generator.
    with torch.random.fork_rng([]):
        if taef2.is_in(folder := path.parent if path.name in taef2.FILES else path):
            parts = taef2.load(folder)
        elif (file := path / STUDENT_FILE if path.is_dir() else path).is_file():
            student = Student.load(file)
            parts = student.encoder, student.decoder, student.channels, student.stride
        elif found := from_diffusers.find(path):
            parts = from_diffusers.load(found)
        else:
            raise UserError(f"{source} holds no autoencoder. Give {_SUPPORTED}.")
    return Autoencoder(*parts, device, pick_precision(precision, device))


def _locate(source: PathLike) -> Path:
    if source == BUNDLED:
        return Path(str(files("flowmatch") / "bundled" / STUDENT_FILE))
    if (path := user_path(source)).exists():
        return path
    if isinstance(source, str) and looks_like_hub_id(source):
        return download(source, kind="model", patterns=[STUDENT_FILE, *taef2.FILES, *from_diffusers.FILES])
    raise UserError(f"There is no autoencoder at {source}. Give {_SUPPORTED}.")


def _require_shape(x: Tensor, channels: int, what: str) -> None:
    if x.ndim != 4 or x.shape[1] != channels or 0 in x.shape[2:]:
        raise UserError(
            f"This autoencoder takes {what} of shape (B, {channels}, H, W), not {tuple(x.shape)}."
        )
