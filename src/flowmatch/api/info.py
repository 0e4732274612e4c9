"""`flowmatch info`."""

from dataclasses import asdict
from typing import Any

from flowmatch.api.command import command
from flowmatch.core import hub
from flowmatch.core.errors import UserError
from flowmatch.core.events import Observer, ignore
from flowmatch.core.files import PathLike, is_named, user_path
from flowmatch.core.spelling import in_shell, spelled
from flowmatch.data import BUILT_IN_NAMES, describe_data
from flowmatch.data.levels import PixelFormat, require_applied
from flowmatch.data.synthetic import parse_generator
from flowmatch.models import Model
from flowmatch.models.card import Card
from flowmatch.nets.layers import parameter_count
from flowmatch.options.analysis import Info
from flowmatch.options.declaration import refuse_given
from flowmatch.options.shared import DataReading
from flowmatch.pretrained.loading import BUNDLED_MODELS, as_model, is_model_path, is_our_file, locate_model


@command(Info)
def info(options: Info) -> dict[str, Any]:
    """Returns what `--json` prints."""
    source = options.source
    if isinstance(source, Model):
        card, parameters = source.card, parameter_count(source.flow)
    elif not (is_named(source) and _is_model(source, options.observe)):
        summary = describe_data(
            source,
            classes=options.classes is not False,
            labels=options.labels,
            value_range=options.value_range,
            observe=options.observe,
        )
        require_applied(options.value_range, PixelFormat(**summary.pixel_format))
        notes = {"notes": [spelled(note, in_shell) for note in summary.notes]}
        return {"kind": "data", "name": summary.name, "images": summary.images} | asdict(summary) | notes
    elif is_our_file(path := locate_model(source, ignore)):
        card, parameters = Card.read(path)
    else:
        model = as_model(path, ignore, "cpu")
        card, parameters = model.card, parameter_count(model.flow)
    refuse_given(options, DataReading.__dataclass_fields__, "on a model")
    settings = card.model_dump(
        mode="json", exclude={"architecture": {"times"}, "fitted": True, "conditioning": {"names"}}
    )
    settings["fitted"] = [f"{len(each.times)} steps at guidance {each.guidance:g}" for each in card.fitted]
    return {"kind": "model", "parameters": parameters, "classes": [*card.conditioning.classes]} | settings


def _is_model(source: PathLike, observe: Observer) -> bool:
    path = user_path(source)
    if path.exists():
        return is_model_path(path)
    if source in BUNDLED_MODELS or source in BUILT_IN_NAMES or parse_generator(str(source)):
        return source in BUNDLED_MODELS
    if isinstance(source, str) and ":" in source and hub.looks_like_hub_id(source.partition(":")[0]):
        return False  # One folder of a data set.
    if not (isinstance(source, str) and hub.looks_like_hub_id(source)):
        names = ", ".join([*BUNDLED_MODELS, *BUILT_IN_NAMES])
        raise UserError(f"There is no model or data at {source}. Give a path, a Hub id, or one of: {names}.")
    hub.announce(source, observe)
    try:
        hub.download(source, kind="model", patterns=["config.json"])
    except UserError:
        return False
    return True
