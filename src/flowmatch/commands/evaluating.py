"""`flowmatch evaluate`."""

from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Any

from flowmatch.commands.inputs import listed
from flowmatch.commands.launching import across_devices
from flowmatch.commands.loading import as_model, is_image_folder
from flowmatch.commands.scoring import DENOISING_METRICS, SAMPLE_METRICS, Scorer, Scoring
from flowmatch.core.devices import batches, pick_device
from flowmatch.core.errors import UserError
from flowmatch.core.events import Notice, Observer, ignore
from flowmatch.core.files import PathLike, is_named, user_path
from flowmatch.core.specs import positive
from flowmatch.core.team import CURRENT
from flowmatch.data import Data, open_data
from flowmatch.models import Model
from flowmatch.models.generation import Generation


@across_devices
def evaluate(
    model: Model | Data,
    data: Data,
    *,
    metric: str | Sequence[str] = "psnr",
    count: int | None = None,
    at: float | Sequence[float] | None = None,
    split: str | Sequence[str] = "test",
    reference_count: int | None = None,
    steps: int | None = None,
    solver: str | None = None,
    guidance: float | None = None,
    inception_weights: PathLike | None = None,
    dinov2_weights: PathLike | None = None,
    classes: bool = True,
    value_range: tuple[float, float] | None = None,
    seed: int = 0,
    batch_size: int | None = None,
    device: str | None = None,
    devices: int = 1,
    observe: Observer = ignore,
) -> dict[str, Any]:
    """Score a model, or images that one made, against `data` read at the same size and channels.

    PSNR is that of the one-step estimate x + (1 - t) v: per image, with range 2, unclipped, then averaged.
    Returns such as `{"psnr": {"test": {"0.1": 14.4, ...}}, "fid": 3.9, ...}`, with the counts and settings.

    Args:
        metric: "psnr", "fid", "kid", "fd-dinov2", "precision-dinov2", "recall-dinov2"; "residual" for
            Fourier data, and "excess" for Gaussian data.
        count: For PSNR, the first `count` images of each split; by default a fixed random 1,000. For a
            feature distance, the number of samples; by default 50,000, or all of a folder.
        at: The times to denoise from. By default the paper's.
        split: Of PSNR: "test", "train" or both. Feature distances are to the training split.
        reference_count: Compare with only the first so many training images.
        steps, solver, guidance: Of the samples, in place of the model's defaults.
        inception_weights, dinov2_weights: A local file and folder, in place of downloads.
        classes: Tell the model each image's class, matched by name. The paper's figures are without.
        device: For a model given by path, and for the features of a folder.
        devices: Share denoising and sampling among this many GPUs or CPU processes. One extracts features.
    """
    scoring = Scoring().updated(
        {
            "metrics": listed(metric),
            "at": None if at is None else listed(at),
            "splits": listed(split),
            "count": count,
            "reference_count": reference_count,
            "inception_weights": inception_weights and user_path(inception_weights),
            "dinov2_weights": dinov2_weights and user_path(dinov2_weights),
        }
    )
    if scoring.among(SAMPLE_METRICS):
        scoring = scoring.updated({"samples": count})
    team = CURRENT.get()
    if batch_size is not None:
        positive("The batch size", batch_size)
    if not (isinstance(model, Model) or (is_named(model) and not is_image_folder(model))):
        return team.from_leader(partial(_evaluate_images, model, data, scoring, value_range, device, observe))

    model = as_model(model, device)
    if len(model.shape) != 3:
        raise UserError(f"This model makes tensors of shape {model.shape}, so it cannot be scored on images.")
    channels, height, width = model.shape
    images = open_data(
        data,
        size=(height, width),
        channels=channels,
        fit=model.fit,
        classes=classes,
        value_range=value_range,
        observe=observe,
    )
    sampler = model.sampler.updated({"steps": steps, "solver": solver, "guidance": guidance})
    generation = Generation(
        model,
        model.prompts,
        scoring.sample_count,
        sampler,
        seed,
        batch_size=batch_size,
        fitted=None if solver else model.solver_for(sampler),
        team=team,
    )
    if scoring.among(DENOISING_METRICS):
        model.require_flow()
    scorer = Scorer(scoring, images, model.device, observe)
    team.on_leader(scorer.check)

    result = scorer.denoising(model, seed, batch_size, team) if scoring.among(DENOISING_METRICS) else {}
    if scoring.among(SAMPLE_METRICS):
        samples = generation.batches(observe)
        if not team.leads:
            deque(samples, maxlen=0)
        result |= team.share(scorer.samples(samples) if team.leads else {})
        result["samples"] |= sampler.model_dump(mode="json") | {"solver": generation.recipe["solver"]}
    return result | {"data": images.name, "seed": seed}


def _evaluate_images(
    images: Data,
    data: Data,
    scoring: Scoring,
    value_range: tuple[float, float] | None,
    device: str | None,
    observe: Observer,
) -> dict[str, Any]:
    name = images if is_named(images) else type(images).__name__
    if needs_model := scoring.among(DENOISING_METRICS):
        raise UserError(
            f"{name} holds no model, and {needs_model[0]} needs one. For images, try --metric fid."
        )
    # Beside the images that `sample` wrote lie sheets of them, which are not samples.
    if is_named(images) and (user_path(images) / "images").is_dir():
        images = user_path(images) / "images"
    opened = open_data(images, classes=False, fallback_side=256, value_range=value_range, observe=observe)
    samples = opened.everything()
    count = scoring.samples or len(samples)
    if not 4 <= count <= len(samples):
        raise UserError(f"{name} holds {len(samples)} images, and {max(count, 4)} are needed.")
    channels, height, width = samples.pixels.shape[1:]
    reference = open_data(
        data, size=(height, width), channels=channels, value_range=value_range, observe=observe
    )
    scorer = Scorer(scoring.updated({"samples": count}), reference, pick_device(device), observe)
    scorer.check()
    rows = samples.spread(count)
    if not opened.kept_size:
        observe(
            Notice(f"Warning: the images were resized to {height}x{width}, so this is no standard score.")
        )
    result = scorer.samples(samples.images(rows[batch]) for batch in batches(count, 128))
    return result | {"data": reference.name, "size": [height, width]}
