"""Closed-form flows and tiny networks that many tests share."""

import numpy as np
import torch
from PIL import Image
from torch import nn

import flowmatch as fm
from flowmatch.core.fields import per_row

PARAMETERIZATIONS = ["clean", "velocity", "noise", "preconditioned:0.6", "bounded:0.6"]


def paper_coefficients(parameterization, t):
    """(a, b, c) of D = a x + b N(c x), written out from the paper and from EDM's preconditioning."""
    if parameterization in ("preconditioned:0.6", "bounded:0.6"):
        s = (t**2 * 0.36 + (1 - t) ** 2).sqrt()
        return 1 + (1 - t) * (t * 0.36 - (1 - t)) / s**2, (1 - t) * 0.6 / s, 1 / s
    return {"clean": (0, 1, 1), "velocity": (1, 1 - t, 1), "noise": (1 / t, -(1 - t) / t, 1)}[
        parameterization
    ]


class FromDenoiser(nn.Module):
    """The network that makes `denoiser(x, t, label)` exact under a parameterization."""

    def __init__(self, denoiser, parameterization):
        super().__init__()
        self.denoiser, self.parameterization = denoiser, parameterization
        self.rows = []

    def forward(self, scaled, t, label):
        self.rows.append(len(scaled))
        t = per_row(t, scaled).double()
        a, b, c = paper_coefficients(self.parameterization, t)
        x = scaled.double() / c
        return (self.denoiser(x, t, label) - a * x) / b


def point_model(images, parameterization="clean", **options):
    """The exact model in which label k is always `images[k]`; the last is for no class."""

    def denoiser(x, t, label):
        return images[-1].expand_as(x) if label is None else images[label]

    flow = fm.Flow(FromDenoiser(denoiser, parameterization), parameterization)
    classes = [f"class {k}" for k in range(len(images) - 1)]
    return fm.Model(flow, images.shape[1:], classes, **options)


class Gaussian:
    """Data N(mean, deviation^2), whose flow is known exactly."""

    def __init__(self, mean=0.3, deviation=0.5):
        self.mean, self.deviation = mean, deviation

    def variance(self, t):
        return (t * self.deviation) ** 2 + (1 - t) ** 2

    def denoiser(self, x, t, label=None):
        return self.mean + t * self.deviation**2 / self.variance(t) * (x - t * self.mean)

    def field(self, x, t):
        return self.mean + (t * self.deviation**2 - (1 - t)) / self.variance(t) * (x - t * self.mean)

    def transport(self, x0):
        return self.mean + self.deviation * x0


class Tiny(nn.Module):
    """A user's network for any shape, with dropout and batch statistics so that modes matter."""

    def __init__(self, shape, classes=0):
        super().__init__()
        size = int(np.prod(shape))
        self.classes = nn.Embedding(classes + 1, 32)
        self.first = nn.Linear(size + 1, 32)
        self.rest = nn.Sequential(nn.BatchNorm1d(32), nn.SiLU(), nn.Dropout(0.2), nn.Linear(32, size))

    def forward(self, x, t, label):
        h = self.first(torch.cat([x.view(len(x), -1), t[:, None]], 1))
        return self.rest(h if label is None else h + self.classes(label)).view(x.shape)


def bars(count=120, size=(12, 12), channels=1, seed=0):
    """Dark images with one bright row (class 0) or column (class 1), as uint8 (N, H, W, C), and labels."""
    random = np.random.default_rng(seed)
    images = random.integers(0, 20, (count, *size, channels), dtype=np.uint8)
    labels = np.arange(count) % 2
    for image, label in zip(images, labels, strict=True):
        np.moveaxis(image, label, 0)[random.integers(size[label])] = 255
    return images, labels


def write_bars(path, **options):
    images, labels = bars(**options)
    np.savez(path, images=images, labels=labels)
    return path


def write_photos(folder, count=12):
    """Smooth pictures of about 150 x 140 pixels: `count` reddish ones, and their negatives."""
    random = np.random.default_rng(0)
    for number in range(count):
        red = random.integers(-40, 40, (4, 4, 3)) + np.array([200, 128, 55])
        for name, levels in [("red", red), ("blue", 255 - red)]:
            (folder / name).mkdir(parents=True, exist_ok=True)
            picture = Image.fromarray(levels.astype(np.uint8)).resize((150 + number, 140))
            picture.save(folder / name / f"{number}.jpg")
    return folder


def weights_of(run):
    from safetensors.torch import load_file

    return load_file(run / "model.safetensors")


def same_weights(first, second):
    first, second = weights_of(first), weights_of(second)
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class Stop(Exception):
    pass


def stop_at(step):
    """An observer that interrupts training after `step`."""

    def observe(event):
        if getattr(event, "task", None) == "Training" and event.done == step:
            raise Stop

    return observe
