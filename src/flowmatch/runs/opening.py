"""Planning a new run, or checking that a command is the one that a stored run began with."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from flowmatch.codecs import Latents
from flowmatch.core.errors import UserError, option
from flowmatch.core.events import Notice
from flowmatch.core.files import digest_of, is_named, user_path
from flowmatch.data import Data, ImageSet, parse_size
from flowmatch.data.reading import Rules
from flowmatch.flow import Denoising
from flowmatch.models import Model
from flowmatch.nets import Custom, Factory, factory_for
from flowmatch.options.shared import Load
from flowmatch.options.training import Train
from flowmatch.pretrained.checkpoints import SUFFIXES
from flowmatch.pretrained.loading import load_model, locate_model
from flowmatch.pretrained.pixnerd.loading import REPOSITORY as PIXNERD
from flowmatch.runs.folder import DataRecord, RunConfig, RunFolder
from flowmatch.runs.run import Run
from flowmatch.runtime.devices import has_native_bfloat16, pick_device
from flowmatch.runtime.group import ProcessGroup
from flowmatch.runtime.memory import keep_freed_memory
from flowmatch.training.data import ImageLayout, open_training_data, refuse_unused
from flowmatch.training.fine_tuning import changes_from, grown, table_size
from flowmatch.training.latents import LATENT_TIMES, AutoencoderChoice
from flowmatch.training.planning import make_plan
from flowmatch.training.request import Request
from flowmatch.training.setup import TrainingSetup

_NO_CAPTIONS = "A text-to-image model cannot be fine-tuned here: training knows classes, not captions."
_BUDGET = {"minutes", "steps"}


def open_run(options: Train, group: ProcessGroup) -> Run:
    """All that can be refused is refused here, before the folder is made or changed."""
    folder, observe, started = RunFolder(user_path(options.out)), options.observe, options.started or 0.0
    stored = group.from_leader(folder.read_config)
    rules, device = stored.rules if stored else options.rules, pick_device(options.device)
    request, objective = _asked(options, rules, on_latents=bool(stored and stored.codec))
    factory = factory_for(options.network)
    keep_freed_memory()
    if stored:
        _require_same_request(folder, stored, request, objective, options.data)
    # To resume, the others need only the leader's checkpoint.
    parent, digest = (
        _read_parent(folder, stored, options, factory) if group.is_leader or not stored else (None, None)
    )

    if parent and request.size:
        parent = grown(parent, parse_size(request.size))

    layout, codec = None, None
    if stored:
        layout, codec = (
            ImageLayout(
                stored.data.shape, stored.data.fit, stored.data.pixel_format if stored.parent else None
            ),
            stored.codec,
        )
    elif parent:
        layout = ImageLayout(parent.shape, request.fit or parent.fit, parent.card.pixel_format)
        codec = parent.card.codec if isinstance(parent.card.codec, Latents) else None
    choice = AutoencoderChoice.of(
        request, rules, codec, fixed=layout is not None, device=device, observe=observe
    )
    images = open_training_data(options.data, request, device, rules, layout, observe, choice.stride).limited(
        request.limit
    )
    if len(set(group.gather(images.fingerprint))) > 1:
        raise UserError(f"{images.name} differs from one machine to another. Give each the same copy.")
    if stored:
        _require_same_data(folder, stored, images)
    else:
        refuse_unused(request, images, rules)
        for change in changes_from(parent, images, request) if parent else ():
            observe(Notice(change))

    record = DataRecord.of(images, layout.fit if layout else request.fit or "crop")
    latents = choice.encode(images, stored.views if stored else None, group)
    if latents:
        request, objective = _asked(options, rules, on_latents=True)
        images = images.limited(min(len(latents[1].train), len(images.train)))
    unused = stored.unused_classes if stored else table_size(parent) if parent and not images.classes else 0
    setup = TrainingSetup(
        request, images, objective, device, factory, parent, group, options.micro_batch, unused, latents
    )
    config = stored or group.broadcast(
        RunConfig(
            rules=rules,
            request=request.model_copy(
                update={"autoencoder": None}
            ),  # It may be a path, and `codec` says it all.
            parent=digest,
            unused_classes=unused,
            objective=objective.profile(),
            data=record,
            codec=Latents(**dict(latents[0])) if latents else None,
            views=len(latents[1].train) if latents else 0,
            plan=make_plan(setup, started, observe),
        )
    )
    plan = config.plan
    if plan.recipe.precision == "bfloat16" and not (request.precision or has_native_bfloat16(device)):
        observe(Notice("This device has no native bfloat16, so the run goes on in float32."))
        plan = plan.updated({"recipe": plan.recipe.updated({"precision": "float32"})})
    return Run(folder, config, setup, setup.trainer(plan), started)


def _asked(options: Train, rules: Rules, on_latents: bool) -> tuple[Request, Denoising]:
    if rules == 1 and options.recipe.startswith("course"):  # Its recipe overrode these when it began.
        usual = {"weighting": "velocity", "times": "uniform", "classes": True}
        overridden: Any = {name: None for name in usual if getattr(options, name) == usual[name]}
        options = replace(options, **overridden)
    if on_latents and options.times is None:
        options = replace(options, times=LATENT_TIMES)
    request = Request.of(options)
    return request, Denoising(
        options.weighting or request.weighting, options.times or request.times, request.pairing
    )


def _require_same_request(
    folder: RunFolder, stored: RunConfig, request: Request, objective: Denoising, data: Data
) -> None:
    before, now = stored.request, request
    differences = [
        f"{name.replace('_', '-')} was {_shown(getattr(before, name))} and is now {_shown(value)}"
        for name, value in now
        if name not in (*_BUDGET, "autoencoder") and value != getattr(before, name)
    ]
    if not differences and not np.allclose(objective.profile(), stored.objective, rtol=1e-4):
        differences.append("the function for its weighting or its times has changed")
    if differences:
        raise UserError(
            f"{folder.path} holds a run with other settings: {'; '.join(differences)}. "
            f"Repeat its command to resume it, or choose another {option('out')}."
        )
    if (before.seconds, before.steps) != (now.seconds, now.steps):
        path = folder.path.resolve() if folder.path.name in ("", "..") else folder.path
        # The model brings its own network, unless that is one which only the user can build.
        kept = {"parameters": None} | (
            {} if isinstance(stored.plan.architecture, Custom) else {"network": None}
        )
        more = (
            "run: " + Request.checked(dict(now) | kept).command(data, {"from": path, "out": f"{path}-more"})
            if is_named(data)
            else f"give from_model={str(path)!r} and another out."
        )
        budget = (
            f"{option('steps')} {before.steps}"
            if before.seconds is None
            else f"{option('minutes')} {before.seconds / 60:g}"
        )
        raise UserError(
            f"{folder.path} was planned for {budget}, and a plan cannot change. "
            f"To train on from its model, {more}"
        )


def _read_parent(
    folder: RunFolder, stored: RunConfig | None, options: Train, factory: Factory | None
) -> tuple[Model | None, str | None]:
    """The model to fine-tune and its digest. A run with weights of its own no longer needs that model."""
    source, observe = options.from_model, options.observe
    if str(source).lower() == PIXNERD.lower():  # Before its download.
        raise UserError(_NO_CAPTIONS)
    independent = folder.checkpoints.exist() or folder.model.exists()
    try:
        path = None if source is None else locate_model(source, observe)
    except UserError:
        if not (stored and stored.parent and independent):
            raise
        path = None
    digest = None if path is None else _digest(path)
    if stored and digest != stored.parent and (path or not independent):
        remedy = (
            f"Leave out {option('from_model')}"
            if independent or not stored.parent
            else f"Give {option('from_model')} its first model"
        )
        raise UserError(
            f"{folder.path} began with other weights: {option('from_model')} gives another model. "
            f"{remedy} to resume it, or choose another {option('out')}."
        )
    given = None if options.autoencoder == "none" else options.autoencoder
    parent = (
        load_model(Load(path, network=factory, device="cpu", autoencoder=given))
        if path and not independent
        else None
    )
    if parent and parent.conditioning.takes_text:
        raise UserError(_NO_CAPTIONS)
    if parent and parent.card.role.can_sample:
        parent.card.role.require_flow()
    return parent, digest


def _digest(path: Path) -> str:
    """The SHA-256 of a model file, or of the weights in a pretrained model's folder."""
    weights = sorted(file for file in path.rglob("*") if file.suffix in (*SUFFIXES, ".bin"))
    return digest_of(path) if path.is_file() else digest_of(*weights)


def _require_same_data(folder: RunFolder, stored: RunConfig, data: ImageSet) -> None:
    before = stored.data
    if data.fingerprint != before.fingerprint:
        raise UserError(
            f"{folder.path} began on other data, with {before.train + before.test:,} images, "
            f"whose contents differ from those of {data.name} with {len(data.train) + len(data.test):,}. "
            f"Restore that data, or choose another {option('out')} and add {option('from_model')} "
            f"{shlex.quote(str(folder.path))}."
        )


def _shown(value: object) -> str:
    return "automatic" if value is None else str(value)
