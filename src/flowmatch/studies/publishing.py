"""Writing a study's results: CSV, JSON, a page, and its figures and tables as files for a paper."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from torch import Tensor

from flowmatch.core.files import write_atomically
from flowmatch.core.pictures import sheet, visible
from flowmatch.core.settings import Scale
from flowmatch.data import read_image
from flowmatch.models import Card
from flowmatch.outputs.charts import pdf
from flowmatch.outputs.pages import render
from flowmatch.outputs.tables import csv_text
from flowmatch.runs.folder import RunFolder
from flowmatch.runs.sharing import protect_study
from flowmatch.studies import exhibits
from flowmatch.studies.cells import SHOWN_SAMPLES, Cell
from flowmatch.studies.design import Design
from flowmatch.studies.folders import REPORT_FILE
from flowmatch.studies.preparing import Prepared
from flowmatch.studies.recommending import Recommendation
from flowmatch.studies.results import Results, name_of, status

FORMAT = 2


def publish(
    root: Path,
    results: Results,
    prepared: Sequence[Prepared],
    scale: Scale,
    full: Design,
    recommendation: Recommendation | None,
) -> None:
    protect_study(root)
    design = results.design
    shrunk = list(_changes(full.model_dump(), design.model_dump())) if scale == "quick" else []
    cells = [_record(root, cell, scores) for cell, scores in results.cells]
    ranking, tables = exhibits.ranking(results), dict(exhibits.tables(results))
    figures = list(exhibits.figures(results))

    files = {
        f"tables/{name}.tex": table.latex().encode()
        for name, table in [*tables.items(), ("ranking", ranking)]
    }
    files |= {f"figures/{name}.pdf": pdf(figure) for name, _, figure in figures}
    for stale in [*root.glob("tables/*.tex"), *root.glob("figures/*.pdf")]:
        if exhibits.is_exhibit(stale.stem):
            stale.unlink()
    document = {
        "format": FORMAT,
        "title": design.title,
        "scale": scale,
        "shrunk": shrunk,
        "compare": design.compared,
        "reference": design.baseline,
        "sampler": design.sampler.model_dump(),
        "cells": cells,
        "differences": results.differences(),
        "recommendation": recommendation and asdict(recommendation),
    }
    networks = "{architecture}; {parameters:,} parameters; {steps:,} steps in {precision}"
    base = prepared[0].asked.model_dump(exclude_none=True, exclude={"seed", *design.axes})
    page = {
        "design": design,
        "shrunk": shrunk,
        "recommendation": recommendation,
        "diverged": [cell.label for cell, scores in results.cells if status(scores) != "finished"],
        "unfinished": len(results.unfinished),
        "ranking": ranking,
        "tables": tables.values(),
        "figures": figures,
        "pictures": _pictures(prepared),
        "networks": sorted({networks.format_map(cell) for cell in cells if "steps" in cell}),
        "base": base,
    }
    files["results.json"] = json.dumps(document, indent=1).encode()
    files["results.csv"] = csv_text(results.rows()).encode()
    files[REPORT_FILE] = render("study.html", page).encode()
    for name, content in files.items():
        (root / name).parent.mkdir(exist_ok=True)
        write_atomically(root / name, content)


def _pictures(prepared: Sequence[Prepared]) -> Iterator[tuple[str, Tensor]]:
    for data in {each.setup.data.fingerprint: each.setup.data for each in prepared}.values():
        images = data.train.images(data.train.spread(SHOWN_SAMPLES))
        yield f"The data: {data.name}", sheet(visible(images, data.pixel_format.alpha), SHOWN_SAMPLES // 2)
    for each in prepared:
        if each.first.picture.exists():
            yield name_of(each.first.point), read_image(each.first.picture)


def _record(root: Path, cell: Cell, scores: dict[str, Any]) -> dict[str, Any]:
    record: dict[str, Any] = {
        "setting": cell.levels,
        "seed": cell.request.seed,
        "data": cell.data_name,
        "run": cell.run.relative_to(root).as_posix(),
    }
    if (model := RunFolder(cell.run).model).exists():
        card, parameters = Card.read(model)
        record |= {"architecture": card.architecture.summary, "parameters": parameters}
        if card.training:
            record |= {"steps": card.training.steps, "precision": card.training.recipe["precision"]}
    return record | scores


def _changes(full: Mapping[str, Any], quick: Mapping[str, Any], table: str = "") -> Iterator[str]:
    """How the quick design differs from the full one, apart from what the command line replaced."""
    for name in {**full, **quick}:
        before, after = full.get(name), quick.get(name)
        if isinstance(before, dict) and isinstance(after, dict):
            yield from _changes(before, after, "" if name in ("base", "axes") else f"{name} ")
        elif before != after:
            yield f"{table}{name}: {_plain(after)} in place of {_plain(before)}"


def _plain(value: object) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(_plain, value)) or "none"
    return "the default" if value is None else f"{value:,}" if type(value) is int else str(value)
