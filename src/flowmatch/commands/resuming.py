"""Deciding whether a command is the one that a stored run began with."""

import hashlib
import shlex
from pathlib import Path

import numpy as np

from flowmatch.commands.loading import load, locate_model
from flowmatch.commands.run_folder import RunConfig, RunFolder
from flowmatch.core.errors import UserError
from flowmatch.core.files import PathLike, is_named
from flowmatch.data import Data, ImageSet
from flowmatch.flow import Denoising
from flowmatch.models import Model
from flowmatch.nets import Custom, Factory
from flowmatch.pretrained.checkpoints import SUFFIXES
from flowmatch.pretrained.pixnerd.loading import REPOSITORY as PIXNERD
from flowmatch.training.request import Request

_NO_CAPTIONS = "A text-to-image model cannot be fine-tuned here: training knows classes, not captions."
_BUDGET = {"minutes", "steps"}


def require_same_request(
    folder: RunFolder, stored: RunConfig, request: Request, objective: Denoising, data: Data
) -> None:
    before, now = stored.request, request
    differences = [
        f"{name.replace('_', '-')} was {_shown(getattr(before, name))} and is now {_shown(value)}"
        for name, value in now
        if name not in _BUDGET and value != getattr(before, name)
    ]
    if not differences and not np.allclose(objective.profile(), stored.objective, rtol=1e-4):
        differences.append("the function for its weighting or its times has changed")
    if differences:
        raise UserError(
            f"{folder.path} holds a run with other settings: {'; '.join(differences)}. "
            "Repeat its command to resume it, or choose another --out."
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
        budget = f"--steps {before.steps}" if before.seconds is None else f"--minutes {before.seconds / 60:g}"
        raise UserError(
            f"{folder.path} was planned for {budget}, and a plan cannot change. "
            f"To train on from its model, {more}"
        )


def read_parent(
    folder: RunFolder, stored: RunConfig | None, source: PathLike | None, factory: Factory | None
) -> tuple[Model | None, str | None]:
    """The model to fine-tune and its digest. A run with weights of its own no longer needs that model."""
    if str(source).lower() == PIXNERD.lower():  # Before its download.
        raise UserError(_NO_CAPTIONS)
    independent = folder.checkpoints.exist() or folder.model.exists()
    try:
        path = None if source is None else locate_model(source)
    except UserError:
        if not (stored and stored.parent and independent):
            raise
        path = None
    digest = None if path is None else _digest(path)
    if stored and digest != stored.parent and (path or not independent):
        remedy = "Leave out --from" if independent or not stored.parent else "Give --from its first model"
        raise UserError(
            f"{folder.path} began with other weights: --from gives another model. "
            f"{remedy} to resume it, or choose another --out."
        )
    parent = load(path, network=factory, device="cpu") if path and not independent else None
    if parent and parent.text:
        raise UserError(_NO_CAPTIONS)
    if parent and parent.only_time is None:
        parent.require_flow()
    return parent, digest


def _digest(path: Path) -> str:
    """Of a model file, or of the weights in a pretrained model's folder."""
    files = (
        [path] if path.is_file() else [file for file in path.rglob("*") if file.suffix in (*SUFFIXES, ".bin")]
    )
    digest = hashlib.sha256()
    for file in sorted(files):
        with file.open("rb") as content:
            hashlib.file_digest(content, lambda: digest)
    return digest.hexdigest()


def require_same_data(folder: RunFolder, stored: RunConfig, data: ImageSet) -> None:
    before = stored.data
    if data.fingerprint != before.fingerprint:
        raise UserError(
            f"{folder.path} began on other data: {before.name} with {before.train + before.test:,} images, "
            f"whose contents differ from those of {data.name} with {len(data.train) + len(data.test):,}. "
            f"Restore that data, or choose another --out and add --from {shlex.quote(str(folder.path))}."
        )


def _shown(value: object) -> str:
    return "automatic" if value is None else str(value)
