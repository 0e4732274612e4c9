"""Row 5: the time to sample google/ddpm-cifar10-32 to the error of diffusers' best scheduler at 20 steps."""

import time
from collections.abc import Callable
from functools import partial

import diffusers
import torch
from torch import Tensor

import flowmatch as fm
from benchmarks.few_steps import rms
from benchmarks.machine import STORE
from flowmatch.core.randomness import seeded_noise
from flowmatch.runtime.devices import has_native_bfloat16, pick_device

REPOSITORY = "google/ddpm-cifar10-32"
COUNT, STEPS = 12, 20

_SCHEDULERS = {
    "DDIM": (diffusers.DDIMScheduler, {"clip_sample": False, "timestep_spacing": "trailing"}),
    "DEIS": (diffusers.DEISMultistepScheduler, {"solver_order": 3}),
    "DPM-Solver++ 2M": (diffusers.DPMSolverMultistepScheduler, {}),
    "DPM-Solver++ 2M, Karras": (diffusers.DPMSolverMultistepScheduler, {"use_karras_sigmas": True}),
    "DPM-Solver++ 3M, Karras": (
        diffusers.DPMSolverMultistepScheduler,
        {"use_karras_sigmas": True, "solver_order": 3},
    ),
    "DPM-Solver++ 3M, Lu": (
        diffusers.DPMSolverMultistepScheduler,
        {"use_lu_lambdas": True, "solver_order": 3},
    ),
    "UniPC": (diffusers.UniPCMultistepScheduler, {}),
    "UniPC 3, Karras": (diffusers.UniPCMultistepScheduler, {"use_karras_sigmas": True, "solver_order": 3}),
}


def converged(noise: Tensor) -> Tensor:
    """Stored, since it takes as long as all the rest."""
    path = STORE / "ddpm-converged.pt"
    if not path.exists():
        STORE.mkdir(parents=True, exist_ok=True)
        torch.save(fm.sample(fm.load(REPOSITORY, precision="float32"), noise=noise, steps=100), path)
    return torch.load(path)


@torch.no_grad()
def theirs(pipeline: diffusers.DDPMPipeline, name: str, noise: Tensor, bfloat16: bool) -> Tensor:
    kind, options = _SCHEDULERS[name]
    scheduler, y = kind.from_config(pipeline.scheduler.config, **options), noise.to(pipeline.device)
    scheduler.set_timesteps(STEPS)
    for step in scheduler.timesteps:
        with torch.autocast(y.device.type, torch.bfloat16, enabled=bfloat16):
            predicted = pipeline.unet(y, step).sample
        y = scheduler.step(predicted.float(), step, y).prev_sample
    return y.clamp(-1, 1).cpu()


def main(schedulers: tuple[str, ...] = tuple(_SCHEDULERS), tuned: str | None = None) -> None:
    noise, native = seeded_noise(0, range(COUNT), (3, 32, 32)), has_native_bfloat16(pick_device())
    target = converged(noise)

    def measured(name: str, draw: Callable[[], Tensor]) -> tuple[float, float]:
        started = time.perf_counter()
        error = rms(draw(), target)
        seconds = time.perf_counter() - started
        print(f"{name}: error {error:.4f} in {seconds:.2f} s", flush=True)
        return error, seconds

    pipeline = diffusers.DDPMPipeline.from_pretrained(REPOSITORY).to(pick_device())
    pipeline.unet.to(memory_format=torch.channels_last)
    errors = {name: measured(name, partial(theirs, pipeline, name, noise, native))[0] for name in schedulers}
    best = min(errors, key=errors.get)
    _, careful = measured(f"{best} again, warm", partial(theirs, pipeline, best, noise, native))
    pipeline.unet.to(memory_format=torch.contiguous_format)
    measured(f"{best} as shipped, in float32", partial(theirs, pipeline, best, noise, False))

    model = fm.load(tuned or REPOSITORY)
    fm.sample(model, noise=noise, steps=2)
    for steps in [*(len(each.times) for each in model.card.fitted), *range(STEPS, 2 * STEPS, 4)]:
        error, seconds = measured(f"ours, {steps} steps", partial(fm.sample, model, noise=noise, steps=steps))
        if error <= errors[best]:
            print(f"{careful / seconds:.2f} times sooner")
            return
