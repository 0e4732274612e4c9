"""Row 3: training steps on torchcfm's CIFAR-10 network, and training's share of the ceiling."""

import time

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.machine import ceiling, source
from benchmarks.peers import seconds_per_step, shipped_steps
from flowmatch.data import ImageSet, open_data
from flowmatch.flow import Denoising
from flowmatch.runtime.devices import has_native_bfloat16, pick_device
from flowmatch.training.planning import make_plan
from flowmatch.training.request import Request
from flowmatch.training.setup import TrainingSetup


def ours(data: ImageSet, timed: int, **options: object) -> tuple[float, float]:
    """Images and FLOP a second. Only the network's products count, and not the optimizer's."""
    request = Request.checked({"classes": False} | options)
    setup = TrainingSetup(request, data, Denoising(pairing=request.pairing), pick_device())
    plan = make_plan(setup, time.monotonic())
    trainer = setup.trainer(plan)
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        trainer.flow(torch.zeros(1, *data.shape, device=pick_device()), 0.5)
    rate = plan.recipe.batch_size / seconds_per_step(iter(trainer.advance, None), 1 + timed // 10, timed)
    return rate, 3 * rate * counter.get_total_flops()


def main(batch_size: int = 32, timed: int = 2) -> None:
    """Its batch of 128 takes half a minute a step on two cores, so both sides take 32."""
    data = open_data(source("cifar10"), classes=False)
    for precision in ["float32", *["bfloat16"] * has_native_bfloat16(pick_device())]:
        most = ceiling(precision)
        theirs = batch_size / seconds_per_step(
            shipped_steps(data, batch_size, precision == "bfloat16"), 1, timed
        )
        same = {"network": "unet:torchcfm", "recipe": "plain", "pairing": "ot", "batch_size": batch_size}
        rate, flops = ours(data, timed, steps=1000, precision=precision, **same)
        print(
            f"{precision}: ceiling {most / 1e9:,.0f} GFLOP/s; torchcfm {theirs:.2f} images/s; "
            f"ours {rate:.2f}, {flops / most:.0%}"
        )
        rate, flops = ours(data, 15, steps=2000, precision=precision)
        print(f"  the default network: {rate:,.0f} images/s, {flops / most:.0%} of the ceiling", flush=True)
