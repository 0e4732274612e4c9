"""The model card that makes a run folder a repository for the Hugging Face Hub."""

import re

from flowmatch.core.files import write_atomically
from flowmatch.models import Card
from flowmatch.outputs.pages import render
from flowmatch.runs.folder import RunConfig, RunFolder


def write_model_card(folder: RunFolder, config: RunConfig) -> None:
    """Unless there is one, which its owner may have edited."""
    if (path := folder.path / "README.md").exists():
        return
    card, parameters = Card.read(folder.model)
    preview = folder.preview(config.plan.recipe.steps)
    values = {
        "card": card,
        "parameters": parameters,
        "data": config.data,
        "recipe": config.plan.recipe,
        "preview": preview.relative_to(folder.path).as_posix() if preview.exists() else None,
        "text": _as_text,
    }
    write_atomically(path, render("model_card.md", values).encode() + b"\n")


def _as_text(name: str) -> str:
    """On one line, and with no mark that Markdown would act on. The template escapes those of HTML."""
    return re.sub(r"[\\`*_\[\]|~$:@!]", r"\\\g<0>", " ".join(name.split()))
