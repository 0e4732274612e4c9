"""torchcfm, set up as a careful user would, and as it is shipped."""

import copy
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np
import torch
from torch import Tensor, nn
from torchcfm.conditional_flow_matching import (
    ConditionalFlowMatcher,
    ExactOptimalTransportConditionalFlowMatcher,
)
from torchcfm.models.unet import UNetModel

import flowmatch as fm
from flowmatch.core.fields import interpolate
from flowmatch.core.randomness import seeded_noise
from flowmatch.data import ImageSet
from flowmatch.runtime.devices import batches, pick_device, pick_precision


class TimeFirst(nn.Module):
    def __init__(self, unet: nn.Module) -> None:
        super().__init__()
        self.unet = unet

    def forward(self, x: Tensor, t: Tensor, label: Tensor | None) -> Tensor:
        return self.unet(t, x, label)


@dataclass(frozen=True)
class Tuned:
    """The network of its MNIST example, with attention moved to the coarsest level, where it is cheap."""

    width: int
    rate: float

    def train(self, data: ImageSet, seconds: float, clock: Callable[[], float]) -> tuple[fm.Model, int]:
        """Adam with a warm-up and a linear decay, in bfloat16 where native. Channels-last gained nothing."""
        device, side, classes = pick_device(), data.shape[1], len(data.classes)
        torch.manual_seed(0)
        unet = UNetModel(
            dim=data.shape,
            num_channels=self.width,
            num_res_blocks=1,
            num_classes=classes + 1,
            class_cond=True,
            attention_resolutions="7" if side == 28 else "4" if side == 32 else "8",
        ).to(device)
        flow = fm.Flow(TimeFirst(unet), "velocity", pick_precision(None, device))
        optimizer, matcher = torch.optim.Adam(unet.parameters(), fused=True), ConditionalFlowMatcher()
        size, random, started = {28: 64, 32: 32}.get(side, 16), np.random.default_rng(0), clock()
        step = 0
        while (done := (clock() - started) / seconds) < 1:
            step += 1
            optimizer.param_groups[0]["lr"] = self.rate * min((done + 1e-3) / 0.05, 1) * (1 - done)
            rows = random.integers(len(data.train), size=size)
            label = np.where(random.random(size) < 0.1, classes, data.train.labels[rows])
            x1 = data.train.images(rows).to(device)
            t, x, target = matcher.sample_location_and_conditional_flow(torch.randn_like(x1), x1)
            optimizer.zero_grad()
            (flow.predict(x, t, torch.from_numpy(label).to(device)) - target).square().mean().backward()
            nn.utils.clip_grad_norm_(unet.parameters(), 1.0)
            optimizer.step()
        return fm.Model(flow.eval(), data.shape, data.classes, pixels=True), step


@torch.no_grad()
def held_out_loss(model: fm.Model, data: ImageSet, draws: int) -> float:
    """The velocity's squared error at stratified times, with the class dropped in a tenth of the draws."""
    times = torch.from_numpy((np.random.default_rng(0).permutation(draws) + 0.5) / draws).float()
    total, chosen = 0.0, data.test.spread(draws)
    for batch in batches(draws, 50):
        rows = chosen[np.array(batch) % len(chosen)]
        label = torch.from_numpy(np.where(np.array(batch) % 10, data.test.labels[rows], len(data.classes)))
        tensors = seeded_noise(0, batch, data.shape), data.test.images(rows), times[batch], label
        x0, x1, t, label = (each.to(model.device) for each in tensors)
        total += float(
            (model.flow(interpolate(x0, x1, t), t, label) - (x1 - x0)).square().mean((1, 2, 3)).sum()
        )
    return total / draws


def cifar_network(width: int = 128) -> UNetModel:
    """That of its CIFAR-10 example."""
    return UNetModel(
        dim=(3, 32, 32),
        num_res_blocks=2,
        num_channels=width,
        channel_mult=[1, 2, 2, 2],
        num_heads=4,
        num_head_channels=64,
        attention_resolutions="16",
        dropout=0.1,
    )


def shipped_steps(data: ImageSet, size: int, bfloat16: bool) -> Iterator[None]:
    """The steps of its CIFAR-10 example: optimal transport, Adam, clipping, and an average of the weights."""
    device = pick_device()
    unet = cifar_network().to(device)
    average, optimizer = copy.deepcopy(unet).state_dict(), torch.optim.Adam(unet.parameters(), 2e-4)
    matcher = ExactOptimalTransportConditionalFlowMatcher(sigma=0.0)
    for step in count():
        x1 = data.train.images(slice(step * size, (step + 1) * size)).to(device)
        t, x, target = matcher.sample_location_and_conditional_flow(torch.randn_like(x1), x1)
        optimizer.zero_grad()
        with torch.autocast(device.type, torch.bfloat16, enabled=bfloat16):
            loss = (unet(t, x) - target).square().mean()
        loss.backward()
        nn.utils.clip_grad_norm_(unet.parameters(), 1.0)
        optimizer.step()
        for name, value in unet.state_dict().items():
            average[name].copy_(average[name] * 0.9999 + value * 0.0001)
        loss.item()  # Waits for a GPU.
        yield


def seconds_per_step(steps: Iterator[object], warm: int, timed: int) -> float:
    marks = [time.perf_counter() for _ in zip(range(warm + timed), steps, strict=False)]
    return (marks[-1] - marks[warm - 1]) / timed
