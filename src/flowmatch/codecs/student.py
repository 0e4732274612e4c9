"""A small autoencoder that learns another's latent space, and the file that holds it."""

from pathlib import Path

import torch
from torch import Tensor, nn

from flowmatch.core.tensor_files import read_tensors, write_tensors

_KIND, _FORMAT = "autoencoder", 1

# (width, blocks) at strides 2, 4 and 8. Any larger stride repeats the last.
_ENCODER_LEVELS = ((32, 0), (64, 2), (96, 2))
_DECODER_LEVELS = ((48, 3), (64, 4), (96, 4))


class Student(nn.Module):
    """Residual convolutions, none of them at full size, where a convolution costs the most."""

    def __init__(self, channels: int, stride: int) -> None:
        super().__init__()
        self.channels, self.stride = channels, stride
        self.encoder = _encoder(channels, stride)
        self.decoder = Decoder(channels, stride)

    def save(self, path: Path) -> None:
        header = {"format": _FORMAT, "channels": self.channels, "stride": self.stride}
        write_tensors(path, _KIND, header, {name: value.half() for name, value in self.state_dict().items()})

    @classmethod
    def load(cls, path: Path) -> "Student":
        header, weights = read_tensors(path, _KIND, _FORMAT)
        student = cls(header["channels"], header["stride"])
        student.load_state_dict(weights)
        return student


class Decoder(nn.Module):
    def __init__(self, channels: int, stride: int) -> None:
        super().__init__()
        self.levels = nn.ModuleList()
        before = channels
        for index, (width, blocks) in enumerate(reversed(_levels(_DECODER_LEVELS, stride))):
            entry = _doubling(before, width, 1) if index else nn.Conv2d(before, width, 3, padding=1)
            body = [_Block(width, normalised=index == 0) for _ in range(blocks)]
            self.levels.append(nn.Sequential(entry, *body, _Context(width)))
            before = width
        self.head = _doubling(before, 3, 3)

    def features(self, latents: Tensor) -> list[Tensor]:
        """What each level makes, from the latents' size up to half of the picture's."""
        x = 3 * torch.tanh(latents / 3)  # Guidance can push a latent far beyond those of any photo.
        made = []
        for level in self.levels:
            made.append(x := level(x))
        return made

    def forward(self, latents: Tensor) -> Tensor:
        return self.head(self.features(latents)[-1])


class _Block(nn.Module):
    """Two convolutions and a shortcut, which start as the identity."""

    def __init__(self, width: int, normalised: bool) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(4, width) if normalised else nn.Identity()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.second = nn.Conv2d(width, width, 3, padding=1)
        nn.init.zeros_(self.second.weight)

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(self.norm(x).relu()).relu_()).add_(x)


class _Context(nn.Module):
    """A gain and a shift for each channel, from the whole picture.

    Large autoencoders normalise as they go, so their latents keep a picture's contrast in no one place.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(2 * width, width), nn.Linear(width, 2 * width, bias=False)
        nn.init.zeros_(self.second.weight)

    def forward(self, x: Tensor) -> Tensor:
        mean = x.mean((2, 3), keepdim=True)
        spread = (x - mean).abs().mean((2, 3))
        summary = torch.cat([mean.flatten(1), (4 * spread + 0.05).log()], dim=1)
        # At full strength, the noise of small batches would make the whole picture flicker in training.
        gain, shift = (self.second(self.first(summary).tanh()) / 4)[..., None, None].chunk(2, dim=1)
        return (x * (1 + gain)).add_(shift)


def _encoder(channels: int, stride: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    before = 3
    levels = _levels(_ENCODER_LEVELS, stride)
    for depth, (width, blocks) in enumerate(levels, 1):
        layers.append(nn.Conv2d(before, width, 3 if layers else 4, stride=2, padding=1))
        layers += [_Block(width, depth == len(levels)) for _ in range(blocks)] or [nn.ReLU(inplace=True)]
        layers.append(_Context(width))
        before = width
    return nn.Sequential(*layers, nn.Conv2d(before, channels, 3, padding=1))


def _levels(table: tuple[tuple[int, int], ...], stride: int) -> list[tuple[int, int]]:
    return [table[min(level, len(table) - 1)] for level in range(stride.bit_length() - 1)]


def _doubling(before: int, after: int, kernel: int) -> nn.Sequential:
    """Twice the size. The four pixels of each cell start alike, or a chequerboard would show."""
    convolution = nn.Conv2d(before, 4 * after, kernel, padding=kernel // 2)
    with torch.no_grad():
        for weight in convolution.parameters():
            weight.copy_(weight[:after].repeat_interleave(4, dim=0))
    return nn.Sequential(convolution, nn.PixelShuffle(2))
