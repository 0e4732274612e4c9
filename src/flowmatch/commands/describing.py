"""`flowmatch info`."""

from dataclasses import asdict
from typing import Any

from flowmatch.commands.loading import BUNDLED_MODELS, is_model_path, is_our_file, load, locate_model
from flowmatch.core import hub
from flowmatch.core.errors import UserError
from flowmatch.core.events import Observer, ignore
from flowmatch.core.files import PathLike, is_named, user_path
from flowmatch.data import BUILT_IN_NAMES, Data, describe_data
from flowmatch.data.synthetic import parse_generator
from flowmatch.models import Model
from flowmatch.models.card import Card
from flowmatch.nets.layers import parameter_count


def info(
    source: Model | Data,
    *,
    classes: bool = True,
    value_range: tuple[float, float] | None = None,
    observe: Observer = ignore,
) -> dict[str, Any]:
    """The settings of a MODEL; or the counts, classes, sizes and problem files of DATA."""
    if isinstance(source, Model):
        card, parameters = source.card, parameter_count(source.flow)
    elif not (is_named(source) and _is_model(source)):
        summary = describe_data(source, classes=classes, value_range=value_range, observe=observe)
        return {"kind": "data", "name": summary.name, "images": summary.images} | asdict(summary)
    elif is_our_file(path := locate_model(source)):
        card, parameters = Card.read(path)
    else:
        return info(load(path, device="cpu"))
    settings = card.model_dump(mode="json", exclude={"architecture": {"times"}, "fitted": True})
    settings["fitted"] = [f"{len(each.times)} steps at guidance {each.guidance:g}" for each in card.fitted]
    return {"kind": "model", "parameters": parameters} | settings


def _is_model(source: PathLike) -> bool:
    path = user_path(source)
    if path.exists():
        return is_model_path(path)
    if source in BUNDLED_MODELS or source in BUILT_IN_NAMES or parse_generator(str(source)):
        return source in BUNDLED_MODELS
    if not (isinstance(source, str) and hub.looks_like_hub_id(source)):
        names = ", ".join([*BUNDLED_MODELS, *BUILT_IN_NAMES])
        raise UserError(f"There is no model or data at {source}. Give a path, a Hub id, or one of: {names}.")
    try:
        hub.download(source, kind="model", patterns=["config.json"])
    except UserError:
        return False
    return True
