"""Train a small autoencoder, from random weights, to imitate a larger one. This made the bundled autoencoder.

    python scripts/make_autoencoder.py PHOTOS --teacher madebyollin/taef2 --out student --minutes 100

It writes OUT/autoencoder.safetensors as it goes. Run it again to resume; more minutes extend a run.
The teacher is slow, so its answers are kept in OUT/pool, and each is learned from many times.
"""

import argparse
import copy
import math
from collections import defaultdict
from pathlib import Path
from time import monotonic

import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps
from torch import nn

from flowmatch.codecs.autoencoders import STUDENT_FILE, open_autoencoder
from flowmatch.codecs.student import Student
from flowmatch.core.errors import UserError
from flowmatch.core.files import write_atomically
from flowmatch.core.hub import download
from flowmatch.core.pixels import from_levels
from flowmatch.core.randomness import seeded_torch, stream
from flowmatch.core.tensor_files import read_tensors, write_tensors
from flowmatch.data.decoding import picture_suffixes
from flowmatch.runtime.memory import keep_freed_memory
from flowmatch.runtime.signals import deferred_stop
from flowmatch.training.optimizers import Adam, Muon

CPU = torch.device("cpu")
TILE, BATCH, RATE = 96, 4, 4e-3
CHUNK = 8  # Tiles in each of the pool's files.
SECONDS_BETWEEN_SAVES = 120


class Photos:
    """Endless tiles from a few photos: at any scale and angle, recoloured, and pasted over each other."""

    def __init__(self, folder):
        by_folder = defaultdict(list)
        for path in sorted(folder.rglob("*")):
            if path.suffix.lower() in picture_suffixes():
                with Image.open(path) as photo:
                    photo.draft("RGB", (640, 640))
                    by_folder[path.parent].append(ImageOps.cover(photo.convert("RGB"), (640, 640)))
        if not by_folder:
            raise UserError(f"There are no photos in {folder}.")
        self.subjects = [*by_folder.values()]  # Each folder is drawn equally often.

    def tile(self, random):
        tile = self._detailed(random)
        while random.random() < 0.35:  # Users' photos, reduced whole, have more edges than crops do.
            shape = smooth_noise(random, 1, TILE, int(random.integers(3, 14)))
            mask = torch.sigmoid((shape - 0.3) * random.uniform(10, 50))
            tile = tile.lerp(self._detailed(random), mask)
        return tile

    def _detailed(self, random):
        """The busiest of a few crops, since sky and blur teach little."""
        crops = [self._crop(random) for _ in range(random.integers(1, 5))]
        return recoloured(max(crops, key=lambda crop: crop.diff().abs().mean()), random)

    def _crop(self, random):
        subject = self.subjects[random.integers(len(self.subjects))]
        photo = subject[random.integers(len(subject))]
        side = min(photo.size) * 0.2 ** random.random()
        left, top = (random.uniform(0, length - side) for length in photo.size)
        method = [Image.Resampling.LANCZOS, Image.Resampling.BICUBIC][random.integers(2)]
        crop = photo.resize((TILE, TILE), method, (left, top, left + side, top + side))
        crop = crop.transpose(Image.Transpose(random.integers(7))) if random.random() < 0.7 else crop
        return from_levels(torch.from_numpy(np.array(crop)).permute(2, 0, 1))


def recoloured(tile, random):
    """Mostly in another hue, with more colour and contrast, since a few photos hold few colours."""
    if random.random() < 0.2:
        return tile
    grey = tile.mean(0, keepdim=True)
    colour = tile - grey
    angle = random.uniform(0, 2 * math.pi) if random.random() < 0.7 else 0.0
    across = (colour.roll(1, 0) - colour.roll(-1, 0)) / math.sqrt(3)
    colour = (math.cos(angle) * colour + math.sin(angle) * across) * math.exp(random.uniform(-0.3, 1.0))
    tint = torch.tensor(random.normal(0, 0.25 * random.random(), (3, 1, 1)), dtype=torch.float32)
    grey = grey.mean() * random.uniform(0.3, 1) + (grey - grey.mean()) * random.uniform(0.8, 1.5)
    return (grey + random.normal(-0.1, 0.15) + colour + tint * (grey + 1)).clamp(-1, 1)


def smooth_noise(random, channels, side, cells):
    coarse = torch.from_numpy(random.standard_normal((1, channels, cells, cells), dtype=np.float32))
    return F.interpolate(coarse, side, mode="bicubic")[0]


def spoiled(latents, other, random):
    """Latents (C, H, W) with a young flow's faults: mixed, blurred, noisy, and stretched by guidance."""
    if random.random() < 0.2:
        return latents
    channels, side, _ = latents.shape
    mean = latents.mean((1, 2), keepdim=True)
    x, other = latents - mean, other - other.mean((1, 2), keepdim=True)
    if random.random() < 0.4:
        angle = math.pi / 2 * torch.sigmoid(2 * smooth_noise(random, 1, side, 4) - 1)
        x = angle.cos() * x + angle.sin() * other
    if random.random() < 0.3:
        x = x.lerp(F.avg_pool2d(x, 3, 1, 1, count_include_pad=False), random.uniform(0, 0.5))
    for cells, most in ((side, 0.5), (side // 2, 0.3)):
        x = x + smooth_noise(random, channels, side, cells) * x.std() * most * random.random() ** 2
    return mean + x * random.uniform(0.9, 1.25)


class Pool:
    """The teacher's answers: tiles' latents, and spoiled latents' pictures with the features on the way."""

    def __init__(self, folder, photos, teacher):
        self.folder, self.photos, self.teacher = folder, photos, teacher
        folder.mkdir(parents=True, exist_ok=True)
        if not (owner := folder / "teacher.txt").exists():
            write_atomically(owner, teacher.digest.encode())
        if owner.read_text() != teacher.digest:
            raise UserError(f"{folder.parent} holds a student of another teacher. Choose a new folder.")
        self.chunks = [read_tensors(path, "pool", 1)[1] for path in sorted(folder.glob("*.safetensors"))]
        self.features = {}
        for module in teacher.decoder.modules():
            module.register_forward_hook(self._keep)

    def _keep(self, module, inputs, output):
        """The last output at each size is the result of that level, whatever the architecture."""
        if isinstance(output, torch.Tensor) and output.ndim == 4 and output.shape[-1] < TILE:
            self.features[f"features{output.shape[-1]}"] = output

    def _chunk(self, random):
        pixels = torch.stack([self.photos.tile(random) for _ in range(CHUNK)])
        latents = self.teacher.encode(pixels)
        rows = []
        for index in range(CHUNK):
            asked = spoiled(latents[index], latents[index - 1], random)[None]
            rows.append({"asked": asked, "answer": self.teacher.decode(asked)} | self.features)
        chunk = {name: torch.cat([row[name] for row in rows]) for name in rows[0]}
        return {name: x.half() for name, x in (chunk | {"pixels": pixels, "latents": latents}).items()}

    def batch(self, tiles, random):
        """Drawn from the first `tiles`, and more often from the newer, which must catch up with the older."""
        count = max(1, math.ceil(tiles / CHUNK))
        for index in range(len(self.chunks), count):
            self.chunks.append(self._chunk(stream(0, "pool", index)))
            write_tensors(self.folder / f"{index:05}.safetensors", "pool", {"format": 1}, self.chunks[-1])
        picks = (count * CHUNK * random.random(BATCH) ** 0.6).astype(int)
        return {
            name: torch.stack([self.chunks[pick // CHUNK][name][pick % CHUNK] for pick in picks]).to(
                torch.float32, memory_format=torch.channels_last
            )
            for name in self.chunks[0]
        }


class Perception:
    """The first three stages of a ResNet-18 in timm's layout. Pictures that look alike have like features."""

    def __init__(self, source):
        local = Path(source).is_dir()
        folder = Path(source) if local else download(source, kind="model", patterns=["model.safetensors"])
        stored = safetensors.torch.load_file(folder / "model.safetensors")
        self.layers = {}
        for key, weight in stored.items():
            if weight.ndim == 4:
                name = key.removesuffix(".weight")
                norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
                mean, variance, scale, shift = (
                    stored[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias")
                )
                weight, bias = nn.utils.fuse_conv_bn_weights(weight, None, mean, variance, 1e-5, scale, shift)
                self.layers[name] = weight.detach().to(memory_format=torch.channels_last), bias.detach()

    def _layer(self, name, x, stride=1):
        weight, bias = self.layers[name]
        return F.conv2d(x, weight, bias, stride, weight.shape[-1] // 2)

    def _features(self, pixels):
        made = [self._layer("conv1", (pixels + 0.1) / 0.45, 2).relu_()]  # ImageNet's mean and deviation.
        x = F.max_pool2d(made[0], 3, 2, 1)
        for stage in (1, 2, 3):
            for block in (f"layer{stage}.0", f"layer{stage}.1"):
                halves = f"{block}.downsample.0" in self.layers
                inner = self._layer(f"{block}.conv1", x, 2 if halves else 1).relu_()
                shortcut = self._layer(f"{block}.downsample.0", x, 2) if halves else x
                x = self._layer(f"{block}.conv2", inner).add_(shortcut).relu_()
            made.append(x)
        return made

    def distances(self, pixels, target):
        """Between the features, and between their local means.

        Where the place of a detail is uncertain, the first is least for a blur. The second still asks for it.
        """
        pairs = [*zip(self._features(pixels), self._features(target), strict=True)]
        means = [(F.avg_pool2d(ours, 4), F.avg_pool2d(theirs, 4)) for ours, theirs in pairs[:2]]
        return {"perceived": relative_error(pairs), "texture": relative_error(means)}


def relative_error(pairs):
    return sum(F.l1_loss(ours, theirs) / (theirs.mean() + 1e-6) for ours, theirs in pairs) / len(pairs)


def losses(student, probes, perception, batch, random, progress):
    latents = student.encoder(batch["pixels"])
    # A flow learns the student's latents, so the decoder must come to make up for the encoder's errors.
    shares = torch.from_numpy(random.uniform(-0.5, 2, (BATCH, 1, 1, 1)).clip(0, 1)).float()
    errors = (latents.detach() - batch["latents"]) * shares * min(1, max(0, 4 * progress - 2))
    features = student.decoder.features(batch["asked"] + errors)
    pixels = student.decoder.head(features[-1])
    wanted = [batch[f"features{x.shape[-1]}"] for x in features]
    hints = [
        F.mse_loss(probe(x), target / target.std())
        for probe, x, target in zip(probes, features, wanted, strict=True)
    ]
    return {
        "latents": F.mse_loss(latents, batch["latents"]),
        "pixels": F.l1_loss(pixels, batch["answer"]),
        **perception.distances(pixels, batch["answer"]),
        "hints": sum(hints) / len(hints),
    }


class Training:
    """The student, its running average, and probes that read the teacher's features off the student's."""

    def __init__(self, student, pool):
        self.student, self.average, self.step, self.seconds = student, copy.deepcopy(student), 0, 0.0
        example = pool.batch(1, stream(0, "example"))
        self.probes = nn.ModuleList(
            nn.Conv2d(x.shape[1], example[f"features{x.shape[-1]}"].shape[1], 1)
            for x in student.decoder.features(example["asked"])
        )
        self.learners = nn.ModuleList([student, self.probes]).to(memory_format=torch.channels_last)
        self.average.to(memory_format=torch.channels_last).requires_grad_(False)
        hidden = {
            weight for weight in student.parameters() if weight.ndim == 4 and min(weight.shape[:2]) > 12
        }
        weights = [*self.learners.parameters()]
        self.muon = Muon([weight for weight in weights if weight in hidden], torch.float32, weight_decay=0.05)
        self.adam = Adam([weight for weight in weights if weight not in hidden], (0.9, 0.99))

    def learn(self, parts, progress):
        # The teacher's features show the way at first; in the end only the picture counts.
        hints, texture = 2 * max(0.02, 1 - progress / 0.8), 2 * (progress > 0.25)
        shares = {"latents": 1, "pixels": 2, "perceived": 1, "texture": texture, "hints": hints}
        sum(shares[name] * loss for name, loss in parts.items()).backward()
        self.step += 1
        rate = RATE * min(self.step / 50, 1 - progress)
        self.muon.step(rate)
        self.adam.step(rate / 4)
        self.learners.zero_grad()
        for average, weight in zip(self.average.parameters(), self.student.parameters(), strict=True):
            average.lerp_(weight.detach(), max(0.01, 10 / (self.step + 9)))

    def _state(self):
        moments = [x for kept in (self.muon.state | self.adam.state).values() for x in kept.values()]
        tensors = [*self.learners.parameters(), *self.average.parameters(), *moments]
        return {str(index): x.detach() for index, x in enumerate(tensors)}

    def save(self, path):
        header = {"format": 1, "step": self.step, "seconds": self.seconds}
        write_tensors(path, "student checkpoint", header, self._state())

    def restore(self, path):
        header, tensors = read_tensors(path, "student checkpoint", 1)
        self.step, self.seconds = header["step"], header["seconds"]
        for name, x in self._state().items():
            x.copy_(tensors[name])


def train(photos, teacher, out, minutes, tiles, resnet):
    keep_freed_memory()
    teacher = open_autoencoder(teacher, CPU)
    if teacher.stride == 1 or TILE % (2 * teacher.stride):
        raise UserError(f"The teacher's stride must be 2, 4, 8 or 16, not {teacher.stride}.")
    pool, perception = Pool(out / "pool", Photos(photos), teacher), Perception(resnet)
    with seeded_torch(stream(0, "weights"), CPU):
        student = Student(teacher.channels, teacher.stride)
        training = Training(student, pool)
    checkpoint = out / "checkpoint.safetensors"
    if checkpoint.exists():
        training.restore(checkpoint)
        print(f"Resuming at step {training.step}.", flush=True)

    started, saved, history = monotonic() - training.seconds, training.seconds, defaultdict(list)
    with deferred_stop() as stop:
        while (progress := training.seconds / (60 * minutes)) < 1 and not stop:
            # The pool grows as the student learns, so that there is a usable student from the start.
            known = min(tiles, 0.6 * training.step + 200 * min(1, training.step / 100))
            random = stream(0, "batch", training.step)
            parts = losses(student, training.probes, perception, pool.batch(known, random), random, progress)
            training.learn(parts, progress)
            for name, loss in parts.items():
                history[name].append(loss.item())
            training.seconds = monotonic() - started
            if stop or training.seconds >= min(saved + SECONDS_BETWEEN_SAVES, 60 * minutes):
                training.save(checkpoint)
                training.average.save(out / STUDENT_FILE)
                means = ", ".join(f"{name} {np.mean(values):.4f}" for name, values in history.items())
                where = f"{training.seconds / 60:.1f} min, step {training.step}"
                print(f"{where}, {len(pool.chunks) * CHUNK} tiles: {means}", flush=True)
                saved, history = training.seconds, defaultdict(list)


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("photos", type=Path, help="a folder of photos, with a subfolder for each subject")
    parser.add_argument("--teacher", required=True, help="any supported autoencoder")
    parser.add_argument("--out", type=Path, required=True, help="the folder for the student and its pool")
    parser.add_argument("--minutes", type=float, required=True, help="the whole run's, resumed or not")
    parser.add_argument("--tiles", type=int, default=8000, help="the most in the pool; 0.5 MB each for TAEF2")
    parser.add_argument(
        "--resnet", default="timm/resnet18.a1_in1k", help="the perceptual loss's Hub id or folder"
    )
    try:
        train(**vars(parser.parse_args(arguments)))
    except UserError as error:
        parser.error(str(error))


if __name__ == "__main__":
    torch.set_flush_denormal(True)  # Such tiny numbers slow a CPU down.
    main()
