"""The model card that makes a run folder a repository for the Hugging Face Hub."""

import html
import re

from flowmatch.core.files import write_atomically
from flowmatch.data import ImageSet
from flowmatch.evaluation.copying import Verdict
from flowmatch.models import Card
from flowmatch.outputs.pages import render
from flowmatch.runs.folder import RunConfig, RunFolder

_CARD_FILE = "README.md"
_TITLE = "# A flow-matching model"
_UNCHECKED = "This model has not been checked for copies of its training images."
_COPYING = "**This model is copying its training set.** Anyone who has it can recover training images."


def write_model_card(folder: RunFolder, config: RunConfig, data: ImageSet) -> None:
    """A card that is there already may have been edited, so it only loses a title that names the data."""
    if (folder.path / _CARD_FILE).exists():
        text = _read(folder)
        for line in text.splitlines():
            if html.unescape(line) == f"# A flow model of {_as_text(data.name)}":
                text = text.replace(line, _TITLE, 1)
        return _store(folder, text)
    card, parameters = Card.read(folder.model)
    values = {
        "title": _TITLE,
        "check": _UNCHECKED,
        "card": card,
        "parameters": parameters,
        "images": len(data.train),
        "channels": _channels(data),
        "recipe": config.plan.recipe,
        "text": _as_text,
    }
    return _store(folder, render("model_card.md", values) + "\n")


def state_verdict(folder: RunFolder, verdict: Verdict, preview: str, cleared: bool) -> None:
    """Say what the check found, and show the `preview` only if it is `cleared`. Other text is kept."""
    picture = f"![Samples, in ten steps]({preview})"
    text = _read(folder) if cleared else _read(folder).replace(picture, "")
    if verdict.copying:
        finding = _COPYING
    else:
        finding = (
            f"A check of {verdict.samples:,} samples found {verdict.copies or 'none'} unusually close to a "
            "training image. It does not find shifted or partial copies, and may miss rare ones."
        )
    text = text.replace(_UNCHECKED, f"{picture}\n\n{finding}" if cleared else finding)
    if verdict.copying and _COPYING not in text:  # It goes under the title, or else at the end.
        before, title, after = text.partition(_TITLE + "\n")
        text = f"{before}{title}\n{_COPYING}\n{after}"
    _store(folder, text)


def _channels(data: ImageSet) -> str:
    if data.pixel_format.alpha and data.shape[0] == 4:
        return "colour with transparency"
    return {1: "grey", 3: "colour"}.get(data.shape[0], f"{data.shape[0]} channels")


def _read(folder: RunFolder) -> str:
    return (folder.path / _CARD_FILE).read_bytes().decode(errors="surrogateescape")


def _store(folder: RunFolder, text: str) -> None:
    if not (folder.path / _CARD_FILE).exists() or text != _read(folder):
        write_atomically(folder.path / _CARD_FILE, text.encode(errors="surrogateescape"))


def _as_text(name: str) -> str:
    """On one line, and with no mark that Markdown would act on. The template escapes those of HTML."""
    return re.sub(r"[\\`*_\[\]|~$:@!]", r"\\\g<0>", " ".join(name.split()))
