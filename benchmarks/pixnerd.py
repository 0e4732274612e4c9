"""PixNerd at full size with random weights: its time and memory say nothing of its images."""

import resource
import time
from itertools import count
from multiprocessing import get_context
from pathlib import Path

import torch

import flowmatch as fm
from benchmarks.machine import STORE
from benchmarks.peers import seconds_per_step
from benchmarks.random_qwen import write_qwen
from flowmatch.models.generation import Generation
from flowmatch.pretrained.pixnerd import PixNerd

_QWEN = {
    "intermediate_size": 6144,
    "num_hidden_layers": 28,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
}
_QWEN |= {"head_dim": 128, "vocab_size": 151_936}


def write_repository(folder: Path) -> None:
    """Both networks with the released shapes and stored types, which takes 8 GB of disk."""
    with torch.device("meta"):
        shapes = PixNerd().state_dict()
    weights = {
        f"ema_denoiser.{name}": torch.empty(value.shape).uniform_(-0.02, 0.02)
        for name, value in shapes.items()
    }
    folder.mkdir(parents=True, exist_ok=True)
    torch.save({"state_dict": weights}, folder / "model.ckpt")
    del weights
    torch.set_default_dtype(torch.bfloat16)
    write_qwen(folder / "text_encoder", 2048, **_QWEN, initializer_range=0.02)


def image(precision: str | None = None) -> None:
    """The time and peak memory of one whole image with the defaults."""
    folder, started = _repository(), time.perf_counter()
    model = fm.load(folder, precision=precision)
    model.conditioning.labels(["a lighthouse"])
    loaded = time.perf_counter()
    fm.sample(model, "a lighthouse")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(
        f"{loaded - started:.0f} s to load and encode, {time.perf_counter() - loaded:.0f} s to sample, "
        f"{peak:.1f} GB"
    )


@torch.no_grad()
def main(steps: int = 3) -> None:
    """Row 6: a few of our steps, against the course's 100 float32 passes with nothing kept."""
    plain = fm.load(_repository(), precision="float32")
    inputs = [
        each.to(plain.device)
        for each in (torch.randn(1, 3, 512, 512), torch.rand(1), torch.randn(1, 128, 2048))
    ]
    theirs = 100 * seconds_per_step((plain.flow.network.network(*inputs).sum().item() for _ in count()), 1, 2)
    model = fm.load(_repository())
    frames = Generation(model, ["a lighthouse"], 1, model.sampler).frames(traced=1)
    ours = 24.5 * seconds_per_step(frames, 2, steps)  # The first of its 25 steps is unguided.
    print(
        f"Extrapolated: the course's way {theirs:.0f} s, ours {ours:.0f} s; {theirs / ours:.1f} times sooner"
    )


def _repository() -> Path:
    if not (STORE / "pixnerd" / "text_encoder").exists():
        with get_context("spawn").Pool(1) as pool:  # So that its memory is not counted here.
            pool.apply(write_repository, [STORE / "pixnerd"])
    return STORE / "pixnerd"
