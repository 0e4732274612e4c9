"""Finding the studies that are on disk, and the commands that made them."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from flowmatch.core.files import is_named, user_path
from flowmatch.core.spelling import command_line

STUDY_FILE, REPORT_FILE = "study.json", "report.html"


def find_studies(root: Path) -> list[Path]:
    """The folders of those with a report, at `root` or up to two levels below it. The newest is first."""
    folders = (file.parent for depth in range(3) for file in root.glob("[!.]*/" * depth + STUDY_FILE))
    reported = [folder for folder in folders if (folder / REPORT_FILE).is_file()]
    return sorted(reported, key=lambda folder: -(folder / REPORT_FILE).stat().st_mtime)


def call_record(folder: Path, options: Mapping[str, Any]) -> dict[str, Any]:
    """`options` for study.json. Paths are kept as seen from `folder`, so that they hold from anywhere."""
    paths = [
        name
        for name, value in options.items()
        if is_named(value) and name != "scale" and user_path(value).exists()
    ]
    moved = {name: os.path.relpath(user_path(options[name]), folder) for name in paths}
    return {"options": {**options, **moved}, "paths": paths}


def stored_command(folder: Path) -> str:
    """The command that repeats the study in `folder`, from the working directory."""
    if not (call := json.loads((folder / STUDY_FILE).read_bytes()).get("call")):
        return ""
    options = call["options"] | {
        name: os.path.relpath(folder / call["options"][name]) for name in call["paths"]
    }
    return command_line("study", [options.pop("name")], {"out": folder} | options)
