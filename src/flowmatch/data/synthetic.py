"""Generated data of known structure: `fourier:M` and `gaussian:TAU`, with `,key=value` options."""

import hashlib
import os
from functools import lru_cache
from itertools import product
from typing import Annotated, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from flowmatch.core.errors import UserError
from flowmatch.core.randomness import stream
from flowmatch.core.settings import Settings
from flowmatch.data.image_set import ImageSet, Split
from flowmatch.data.levels import PixelFormat
from flowmatch.data.summary import DataSummary, Shapes

HELD_OUT = 1000
_Count = Annotated[int, Field(gt=0, le=1_000_000)]
_Seed = Annotated[int, Field(ge=0)]


class Fourier(Settings):
    """The paper's Appendix A: tanh(alpha x), where x has `dimension` real Fourier coefficients."""

    in_range: ClassVar[bool] = True

    dimension: Annotated[int, Field(gt=0, le=512)]
    modes: Literal["lowest", "random"] = "lowest"
    constant: bool = False
    """Whether the constant mode may be among them."""
    coefficients: Literal["gaussian", "uniform"] = "gaussian"
    scale: PositiveFloat = 1
    """The deviation of Gaussian coefficients, or the bound of uniform ones."""
    alpha: PositiveFloat = 2
    count: _Count = 20_000
    seed: _Seed = 0

    @property
    def shape(self) -> tuple[int, int, int]:
        return (1, 32, 32)

    def supports(self) -> np.ndarray:
        """For each mode, a spectrum (M, H, W) with ones at its frequency and at the conjugate partner."""
        side = self.shape[1]
        pairs = [(k, l) for k, l in product(range(side), repeat=2) if (k, l) <= (-k % side, -l % side)]  # noqa: E741
        pairs = pairs if self.constant else pairs[1:]
        if self.modes == "lowest":
            pairs.sort(key=lambda pair: sum(min(index, side - index) ** 2 for index in pair))
        else:
            stream(self.seed, "modes").shuffle(pairs)
        spectra = np.zeros((self.dimension, side, side))
        for spectrum, (row, column) in zip(spectra, pairs, strict=False):
            spectrum[row, column] = spectrum[-row, -column] = 1
        return spectra

    def linear(self, random: np.random.Generator, count: int) -> np.ndarray:
        """Images before the tanh."""
        size = (count, self.dimension)
        draws = (
            random.standard_normal(size) if self.coefficients == "gaussian" else random.uniform(-1, 1, size)
        )
        basis = np.fft.ifft2(self.supports(), norm="ortho").real.astype(np.float32)
        return np.tensordot(self.scale * draws.astype(np.float32), basis, 1)[:, None]

    def draw(self, random: np.random.Generator, count: int) -> np.ndarray:
        return np.tanh(self.alpha * self.linear(random, count))

    def residual(self, images: Tensor) -> Tensor:
        """Each image's spectral energy outside the chosen modes. The tanh gives the data some too."""
        outside = torch.from_numpy(self.supports().sum(0) == 0)
        return torch.fft.fft2(images.double(), norm="ortho").abs().square()[..., outside].sum((1, 2))


class Gaussian(Settings):
    """The paper's section 4: independent pixels of deviation `tau`, which are not confined to [-1, 1]."""

    in_range: ClassVar[bool] = False

    tau: PositiveFloat
    count: _Count = 100_000
    seed: _Seed = 0

    @property
    def shape(self) -> tuple[int, int, int]:
        return (1, 8, 8)

    def draw(self, random: np.random.Generator, count: int) -> np.ndarray:
        return self.tau * random.standard_normal((count, *self.shape), dtype=np.float32)

    def posterior(self, x: Tensor, t: float) -> tuple[Tensor, float]:
        """The mean and the variance of x1 given x_t = x (equation 7, whose sigma_post is a variance)."""
        variance = 1 / (self.tau**-2 + (t / (1 - t)) ** 2)
        return variance * t / (1 - t) ** 2 * x, variance


Generator = Fourier | Gaussian
GENERATORS: dict[str, type[Generator]] = {"fourier": Fourier, "gaussian": Gaussian}


def parse_generator(text: str) -> Generator | None:
    """The generator that `text` names; None if it names none, or is an existing path."""
    name, _, arguments = text.partition(":")
    if name not in GENERATORS or os.path.exists(text):  # noqa: PTH110 (it never raises)
        return None
    first, *options = arguments.split(",")
    leading, *keys = GENERATORS[name].model_fields
    if not first or not all("=" in option for option in options):
        raise UserError(
            f"Write {text!r} as {name}:{leading.upper()}, then any ,KEY=VALUE for {', '.join(keys)}."
        )
    values = {key.strip(): value.strip() for key, _, value in (option.partition("=") for option in options)}
    return GENERATORS[name].checked({leading: first} | values, text)


@lru_cache(maxsize=2)
def generate(name: str, generator: Generator) -> ImageSet:
    # The held-out images come first, so that they are the same for every count.
    rows = np.arange(HELD_OUT + generator.count)
    pixels = generator.draw(stream(generator.seed, "images"), len(rows))
    test, train = (Split(pixels, part, np.full(len(part), -1)) for part in np.split(rows, [HELD_OUT]))
    fingerprint = hashlib.sha256(repr(generator).encode()).hexdigest()
    return ImageSet(name, train, test, (), generator.shape, fingerprint, generator=generator)


def summarise(name: str, generator: Generator) -> DataSummary:
    channels, height, width = generator.shape
    total = HELD_OUT + generator.count
    return DataSummary(
        **vars(Shapes.of({(height, width): total}, channels, PixelFormat())),
        name=name,
        images=total,
        train=generator.count,
        test=HELD_OUT,
        unused=0,
        own_test_split=True,
        classes=[],
        images_per_class={},
        problems=[],
        left_out={},
        notes=[f"Generated with {generator}."],
    )
