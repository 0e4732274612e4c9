"""`flowmatch evaluate`."""

from collections import deque
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from flowmatch.api.arguments import launch_with_model, listed
from flowmatch.api.command import command
from flowmatch.core.errors import UserError, option
from flowmatch.core.events import Notice, ignore
from flowmatch.core.files import is_named, user_path
from flowmatch.data import Data, ImageSet, open_data
from flowmatch.data.levels import require_applied
from flowmatch.data.reading import RULES
from flowmatch.evaluation.scoring import (
    DENOISING_METRICS,
    DINOV2_METRICS,
    FEATURE_METRICS,
    SAMPLE_METRICS,
    Scorer,
    Scoring,
)
from flowmatch.models import Model
from flowmatch.models.generation import Generation
from flowmatch.options.analysis import Evaluate
from flowmatch.options.declaration import refuse_given
from flowmatch.pretrained.loading import as_model, is_image_folder
from flowmatch.runtime.devices import batches, pick_device
from flowmatch.runtime.group import ProcessGroup

_SERVED = [
    (["at"], DENOISING_METRICS),
    (["steps", "solver", "guidance"], SAMPLE_METRICS),
    (["reference_count"], tuple(FEATURE_METRICS)),
    (["inception_weights"], ("fid", "kid")),
    (["dinov2_weights"], DINOV2_METRICS),
]
"""Options, and the metrics that they act on."""


@command(Evaluate)
def evaluate(options: Evaluate) -> dict[str, Any]:
    """PSNR is that of the one-step estimate x + (1 - t) v: per image, with range 2, unclipped, then averaged.

    Returns such as `{"psnr": {"test": {"0.1": 14.4, ...}}, "fid": 3.9, ...}`, with the counts and settings.
    """
    return launch_with_model(_evaluate, options, options.device)


def _evaluate(options: Evaluate, group: ProcessGroup) -> dict[str, Any]:
    changes: dict[str, Any] = {"metrics": listed(options.metric), "reference_count": options.reference_count}
    changes["at"] = None if options.at is None else listed(options.at)
    changes["splits"] = None if options.split is None else listed(options.split)
    scoring = Scoring().with_weights(options).updated(changes | {"count": options.count})
    if scoring.among(SAMPLE_METRICS):
        scoring = scoring.updated({"samples": options.count})
    for names, metrics in _SERVED:
        if not scoring.among(metrics):
            refuse_given(options, names, f"on {' and '.join(scoring.metrics)}")
    if not (isinstance(source := options.model, Model) or (is_named(source) and not is_image_folder(source))):
        return group.from_leader(partial(_evaluate_images, source, scoring, options))

    model = as_model(source, options.observe, options.device)
    if len(model.shape) != 3:
        raise UserError(f"This model makes tensors of shape {model.shape}, so it cannot be scored on images.")
    images = _as_it_was_trained_on(options, model)
    require_applied(options.value_range, images.pixel_format)
    prompts = [None] if options.classes is False and scoring.among(SAMPLE_METRICS) else model.prompts
    generation = replace(Generation.asked(model, prompts, scoring.sample_count, options), group=group)
    if scoring.among(DENOISING_METRICS):
        model.card.role.require_flow()
    scorer = _scorer(scoring, images, model.device, options)
    group.on_leader(scorer.check)

    result = (
        scorer.denoising(model, options.seed, options.batch_size, group)
        if scoring.among(DENOISING_METRICS)
        else {}
    )
    if scoring.among(SAMPLE_METRICS):
        samples = generation.batches(options.observe)
        if not group.is_leader:
            deque(samples, maxlen=0)
        result |= group.broadcast(scorer.samples(samples, prompts) if group.is_leader else {})
        result["samples"] |= generation.sampler.model_dump(mode="json") | {
            "solver": generation.recipe["solver"]
        }
    return result | {"data": images.name, "seed": options.seed}


def _reference(options: Evaluate, shape: tuple[int, ...], **changes: Any) -> ImageSet:
    reading: dict[str, Any] = {
        "classes": options.classes is not False,
        "labels": options.labels,
        "value_range": options.value_range,
    }
    reading |= {"size": shape[1:], "channels": shape[0], "observe": options.observe}
    return open_data(options.data, **reading | changes)


def _as_it_was_trained_on(options: Evaluate, model: Model) -> ImageSet:
    """The data with the model's own labels, if it has them. Its training set keeps the splits that it had."""
    training = model.card.training
    read = partial(_reference, options, model.shape, fit=model.fit, pixel_format=model.card.pixel_format)
    with suppress(UserError):
        if training and training.labels and options.labels is None:
            return read(labels=training.labels)
        if training and training.rules != RULES and options.labels is None:
            then = read(rules=training.rules, classes=bool(model.classes), observe=ignore)
            if then.fingerprint == training.fingerprint:
                return read(rules=training.rules)
    return read()


def _scorer(scoring: Scoring, data: ImageSet, device: torch.device, options: Evaluate) -> Scorer:
    """If nothing is denoised, the split that is asked for is the reference of the feature distances."""
    if options.split is None or scoring.among(DENOISING_METRICS):
        return Scorer(scoring, data, device, options.observe, beside_real=True)
    if not scoring.among(FEATURE_METRICS) or len(scoring.splits) > 1:
        raise UserError(
            f"Here {option('split')} can only name the one split that features are compared with."
        )
    return Scorer(scoring, data, device, options.observe, reference=scoring.splits[0], beside_real=True)


def _evaluate_images(images: Data, scoring: Scoring, options: Evaluate) -> dict[str, Any]:
    name, observe = images if is_named(images) else type(images).__name__, options.observe
    if needs_model := scoring.among(DENOISING_METRICS):
        raise UserError(
            f"{name} holds no model, and {needs_model[0]} needs one. For images, "
            f"try {option('metric', 'fid')}."
        )
    refuse_given(
        options,
        ["classes"] * (not options.classes) + ["labels", "steps", "solver", "guidance", "seed"],
        "on finished images",
    )
    # Beside the images that `sample` wrote lie sheets of them, which are not samples.
    if is_named(images) and (user_path(images) / "images").is_dir():
        images = user_path(images) / "images"
    opened = open_data(
        images, classes=False, fallback_side=256, value_range=options.value_range, observe=observe
    )
    samples = opened.everything()
    count = scoring.samples or len(samples)
    if not 4 <= count <= len(samples):
        raise UserError(f"{name} holds {len(samples)} images, and {max(count, 4)} are needed.")
    reference, (_, height, width) = _reference(options, opened.shape), opened.shape
    require_applied(options.value_range, opened.pixel_format, reference.pixel_format)
    scorer = _scorer(scoring.updated({"samples": count}), reference, pick_device(options.device), options)
    scorer.check()
    rows = samples.spread(count)
    if not opened.kept_size:
        observe(
            Notice(f"Warning: the images were resized to {height}x{width}, so this is no standard score.")
        )
    result = scorer.samples(samples.images(rows[batch]) for batch in batches(count, 128))
    return result | {"data": reference.name, "size": [height, width]}
