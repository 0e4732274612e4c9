"""Finding and opening a MODEL."""

from importlib.resources import files
from pathlib import Path

from flowmatch.core import hub
from flowmatch.core.errors import UserError, option
from flowmatch.core.events import Notice, Observer
from flowmatch.core.files import CONFIG_FILE, METRICS_FILE, MODEL_FILE, PathLike, user_path
from flowmatch.core.tensor_files import is_foreign
from flowmatch.data import parse_size
from flowmatch.data.archives import ARCHIVE_SUFFIX
from flowmatch.models import Model
from flowmatch.nets import factory_for
from flowmatch.nets.layers import parameter_count
from flowmatch.options.shared import Load
from flowmatch.pretrained import ADAPTERS, Options, read_pretrained
from flowmatch.pretrained.checkpoints import SUFFIXES
from flowmatch.runtime.devices import inference_precision, pick_device, pick_precision

BUNDLED_MODELS = ("digits",)


def load_model(asked: Load) -> Model:
    source, target = asked.source, pick_device(asked.device)
    options = Options(
        target,
        None if asked.precision is None else pick_precision(asked.precision, target),
        None if asked.size is None else parse_size(asked.size),
        asked.more_tokens,
        None if asked.text_encoder is None else str(asked.text_encoder),
    )
    factory, path = factory_for(asked.network), locate_model(source, asked.observe, options)
    if is_our_file(path):
        model = Model.read(path, factory)
    elif factory:
        raise UserError(f"{source} brings its own network. Leave out {option('network')}.")
    else:
        model = read_pretrained(path, options)
    if options.size not in (None, model.shape[1:]):
        raise UserError(
            f"This model makes only {'x'.join(map(str, model.shape[1:]))} images. Leave out {option('size')}."
        )
    if (asked.more_tokens or asked.text_encoder) and not model.conditioning.takes_text:
        raise UserError(
            f"{option('more_tokens', True)} and {option('text_encoder')} are for PixNerd alone. "
            f"Leave them out."
        )
    parameters = parameter_count(model.flow)
    model.flow.to(target).precision = inference_precision(options.precision, parameters, target)
    return model


def as_model(source: Model | PathLike, observe: Observer, device: str | None = None) -> Model:
    """The model that `source` is or names. If its training is unfinished, `observe` is told."""
    model = source if isinstance(source, Model) else load_model(Load(source, device=device, observe=observe))
    if (training := model.card.training) and training.steps != (planned := training.recipe.get("steps")):
        observe(
            Notice(f"This model's training is unfinished: it has had {training.steps} of {planned} steps.")
        )
    return model


def is_our_file(path: Path) -> bool:
    """Whether what `locate_model` found is a flowmatch model, or at least no other kind."""
    return path.is_file() and (
        not is_foreign(path, "model") if path.suffix == ".safetensors" else path.suffix not in SUFFIXES
    )


def is_model_path(path: Path) -> bool:
    """Whether an existing `path` is meant as a model or a run, and not as images."""
    if path.is_file():
        return path.suffix in SUFFIXES
    return (path / MODEL_FILE).exists() or _is_run(path) or _is_pretrained(path)


def is_image_folder(source: PathLike) -> bool:
    path = user_path(source)
    return not is_model_path(path) if path.is_dir() else bool(ARCHIVE_SUFFIX.search(path.name))


def locate_model(source: PathLike, observe: Observer, options: Options | None = None) -> Path:
    """Our model file, or the file or folder of a pretrained model, downloaded if need be."""
    path = user_path(source)
    if not path.exists():
        if source in BUNDLED_MODELS:
            return Path(str(files("flowmatch") / "bundled" / f"{source}.safetensors"))
        if not (isinstance(source, str) and hub.looks_like_hub_id(source)):
            raise UserError(
                f"There is no model at {source}. Give a run folder, a .safetensors file, "
                f"{', '.join(BUNDLED_MODELS)}, or a Hub id."
            )
        hub.announce(source, observe)
        path = _download(source, options or Options(pick_device()))
    if not path.is_dir() or _is_pretrained(path):
        return path
    if not (path / MODEL_FILE).is_file():
        raise UserError(f"{source} holds no {MODEL_FILE}. A run writes one with its first checkpoint.")
    return path / MODEL_FILE


def _download(repository: str, options: Options) -> Path:
    for adapter in ADAPTERS:
        if path := adapter.fetch(repository, options):
            return path
    config = hub.download(repository, kind="model", patterns=[CONFIG_FILE]) / CONFIG_FILE
    if config.is_file() and b'"plan"' not in config.read_bytes():
        raise UserError(f"{repository} is neither a flowmatch model nor a diffusion model on pixels.")
    return hub.download(repository, kind="model", patterns=[MODEL_FILE])


def _is_run(folder: Path) -> bool:
    return (folder / CONFIG_FILE).is_file() and (folder / METRICS_FILE).is_file()


def _is_pretrained(folder: Path) -> bool:
    return any(any(folder.glob(mark)) for adapter in ADAPTERS for mark in adapter.MARKS)
