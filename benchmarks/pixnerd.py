"""PixNerd at full size with random weights: its time and memory say nothing of its images."""

import json
import resource
import time
from pathlib import Path

import cyclopts
import torch

import flowmatch as fm
from flowmatch.pretrained.pixnerd import PixNerd
from tests.repositories import write_qwen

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


def main(folder: Path, *, steps: int | None = None, precision: str | None = None) -> None:
    """Make one guided image of 512 pixels. The first call only writes the random repository.

    Args:
        folder: For the repository.
        steps: By default the authors' 25.
        precision: By default bfloat16 where it is native.
    """
    if not (folder / "text_encoder").exists():
        return write_repository(folder)
    started = time.perf_counter()
    model = fm.load(folder, precision=precision)
    model.labels(["a lighthouse"])
    loaded = time.perf_counter()
    image = fm.sample(model, "a lighthouse", steps=steps)
    figures = {"load and encode": loaded - started, "sample": time.perf_counter() - loaded}
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(json.dumps(figures | {"peak GB": peak, "precision": model.flow.precision, "shape": image.shape}))
    return None


if __name__ == "__main__":
    cyclopts.run(main)
