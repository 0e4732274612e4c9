"""Small random models, laid out as their real repositories are."""

from pathlib import Path

import torch
from safetensors.torch import load_file

from benchmarks.random_qwen import write_qwen

PIXNERD_FIXTURE = Path(__file__).parent / "pretrained" / "pixnerd-tiny"


def write_pixnerd(folder):
    averaged = load_file(PIXNERD_FIXTURE / "weights.safetensors")
    current = {name.removeprefix("ema_"): value + 1 for name, value in averaged.items()}
    folder.mkdir(parents=True, exist_ok=True)
    torch.save({"state_dict": current | averaged, "epoch": 3}, folder / "model.ckpt")
    write_qwen(folder / "text_encoder")
    return folder


def write_diffusers(folder, scheduler=None, **settings):
    from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel

    small = {"sample_size": 16, "block_out_channels": (8, 16), "layers_per_block": 1, "norm_num_groups": 4}
    small |= {
        "down_block_types": ("DownBlock2D", "AttnDownBlock2D"),
        "up_block_types": ("AttnUpBlock2D", "UpBlock2D"),
    }
    torch.manual_seed(0)
    DDPMPipeline(UNet2DModel(**small | settings), DDPMScheduler(**scheduler or {})).save_pretrained(folder)
    return folder


def write_torchcfm(path, width=32, prefix=""):
    """Also returns their network, with no layer left at zero."""
    from benchmarks.peers import cifar_network

    torch.manual_seed(0)
    network = cifar_network(width).eval()
    with torch.no_grad():
        for weight in network.parameters():
            weight += 0.02 * torch.randn_like(weight)
    averaged = {prefix + name: value for name, value in sorted(network.state_dict().items())}
    current = {name: 0 * value for name, value in averaged.items()}
    torch.save({"net_model": current, "ema_model": averaged, "optim": {}, "sched": {}, "step": 9}, path)
    return network
