"""Finding the studies that are on disk."""

import json
from pathlib import Path

STUDY_FILE, REPORT_FILE = "study.json", "report.html"


def find_studies(root: Path) -> list[Path]:
    """The folders of those with a report, at `root` or up to two levels below it. The newest is first."""
    folders = (file.parent for depth in range(3) for file in root.glob("[!.]*/" * depth + STUDY_FILE))
    reported = [folder for folder in folders if (folder / REPORT_FILE).is_file()]
    return sorted(reported, key=lambda folder: -(folder / REPORT_FILE).stat().st_mtime)


def stored_command(folder: Path) -> str:
    """The command that last ran the study in `folder`."""
    return str(json.loads((folder / STUDY_FILE).read_bytes()).get("command", ""))
