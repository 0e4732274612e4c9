"""Row 2: how much sooner than torchcfm's tuned U-Net `train` reaches its held-out loss."""

import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

import flowmatch as fm
from benchmarks.machine import STORE, command, describe, source
from benchmarks.peers import Tuned, held_out_loss
from flowmatch.data import ImageSet, open_data

PEER_SECONDS = 900
DRAWS = 3000
_SEARCH = [Tuned(32, 1e-3), Tuned(32, 2e-3), Tuned(32, 4e-3), Tuned(64, 1e-3)]


def peer(name: str, data: ImageSet) -> dict[str, float]:
    """Its result after a short search. It is stored; delete the file to measure it again."""
    stored = STORE / f"torchcfm-{name}-{describe()}.json"
    if not stored.exists():
        # On one thread it is given processor time, so that other programs cannot take any of its minutes.
        clock = time.process_time if torch.get_num_threads() == 1 else time.perf_counter
        best = min(_SEARCH, key=lambda each: held_out_loss(each.train(data, 20, clock)[0], data, 300))
        model, steps = best.train(data, PEER_SECONDS, clock)
        STORE.mkdir(parents=True, exist_ok=True)
        model.save(stored.with_suffix(".safetensors"))
        stored.write_text(
            json.dumps(vars(best) | {"steps": steps, "loss": held_out_loss(model, data, DRAWS)})
        )
    return json.loads(stored.read_text())


def main(
    names: tuple[str, ...] = ("mnist", "cifar10", "flowers"), speedups: tuple[float, ...] = (7, 14)
) -> None:
    for name in names:
        data = open_data(source(name))
        theirs = peer(name, data)
        print(f"{name}: torchcfm after {PEER_SECONDS} s: {theirs}", flush=True)
        for speedup in speedups:
            with TemporaryDirectory() as scratch:
                run, minutes = Path(scratch) / "run", round(PEER_SECONDS / speedup / 60 / 1.05, 2)
                options = "--out", run, "--minutes", minutes, "--size", data.shape[1]
                seconds = command("train", source(name), *options, cache=Path(scratch) / "cache").seconds
                loss = held_out_loss(fm.load(run), data, DRAWS)
            verdict = "reached" if loss <= theirs["loss"] else "NOT reached"
            print(
                f"  ours: {loss:.5f} in {seconds:.1f} s ({verdict}), "
                f"{PEER_SECONDS / seconds:.1f} times sooner",
                flush=True,
            )
