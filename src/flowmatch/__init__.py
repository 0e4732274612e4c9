"""Train, compare and use flow-matching image models.

Names are imported on first use, so that `import flowmatch` does not wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flowmatch.commands.accelerating import distill as distill
    from flowmatch.commands.accelerating import tune as tune
    from flowmatch.commands.demonstration import demo as demo
    from flowmatch.commands.denoising import denoise as denoise
    from flowmatch.commands.describing import info as info
    from flowmatch.commands.editing import edit as edit
    from flowmatch.commands.evaluating import evaluate as evaluate
    from flowmatch.commands.generating import sample as sample
    from flowmatch.commands.illusions import anagram as anagram
    from flowmatch.commands.illusions import hybrid as hybrid
    from flowmatch.commands.loading import load as load
    from flowmatch.commands.training import train as train
    from flowmatch.core.errors import DivergedError as DivergedError
    from flowmatch.core.errors import FlowmatchError as FlowmatchError
    from flowmatch.core.errors import UserError as UserError
    from flowmatch.data import read_image as read_image
    from flowmatch.flow import Denoising as Denoising
    from flowmatch.flow import Flow as Flow
    from flowmatch.lessons.teaching import course as course
    from flowmatch.models import Model as Model
    from flowmatch.sampling.sampler import Sampler as Sampler
    from flowmatch.studies.conducting import study as study

_HOMES = {
    "distill": "commands.accelerating",
    "tune": "commands.accelerating",
    "demo": "commands.demonstration",
    "denoise": "commands.denoising",
    "edit": "commands.editing",
    "anagram": "commands.illusions",
    "hybrid": "commands.illusions",
    "info": "commands.describing",
    "evaluate": "commands.evaluating",
    "sample": "commands.generating",
    "load": "commands.loading",
    "train": "commands.training",
    "DivergedError": "core.errors",
    "FlowmatchError": "core.errors",
    "UserError": "core.errors",
    "read_image": "data",
    "Denoising": "flow",
    "Flow": "flow",
    "course": "lessons.teaching",
    "Model": "models",
    "Sampler": "sampling.sampler",
    "study": "studies.conducting",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'flowmatch' has no attribute {name!r}")
    return getattr(import_module(f"flowmatch.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
