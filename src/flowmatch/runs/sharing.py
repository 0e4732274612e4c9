"""The `.gitignore` that keeps what is private out of `hf upload` and git."""

from pathlib import Path

from flowmatch.core.files import write_atomically

IGNORE_FILE = ".gitignore"

_RUN_RULES = b"""\
# `hf upload` and git leave these out. The report shows training images, and TensorBoard names the machine.
report.html
tensorboard/
checkpoint*
stages/
*.partial
.lock
"""
_PREVIEWS_NOTE = b"# Previews may show copies of training images. One goes once the report has cleared it."
_PREVIEWS_RULE = b"previews/*"
_STUDY_NOTE = (
    b"# A study's files show its images and samples, name its data and hold paths, so none is shared."
)
_STUDY_RULES = b"""\
# To share one, add a line such as !/results.csv at the end.
/*
!/.gitignore
"""


def protect_run(folder: Path) -> None:
    _add_once(folder, _PREVIEWS_NOTE, _PREVIEWS_RULE + b"\n", otherwise_empty=_RUN_RULES)


def protect_study(folder: Path) -> None:
    _add_once(folder, _STUDY_NOTE, _STUDY_RULES)


def is_checked(report: Path) -> bool:
    """Whether there is a `report`, made by a check for copies that can be relied on."""
    return report.exists() and b'data-copy-check="2"' in report.read_bytes()


def share_preview(folder: Path, preview: Path, cleared: bool) -> None:
    """Make an exception for a `preview` that is `cleared`, and take it back for one that is not."""
    path = folder / IGNORE_FILE
    exception = b"!" + preview.relative_to(folder).as_posix().encode()
    lines = []
    for line in path.read_bytes().splitlines(keepends=True):
        if line.strip() != exception:
            lines.append(line)
        if cleared and line.strip() == _PREVIEWS_RULE:
            lines[-1] = line.rstrip(b"\n") + b"\n" + exception + b"\n"
    write_atomically(path, b"".join(lines))


def _add_once(folder: Path, note: bytes, rules: bytes, otherwise_empty: bytes = b"") -> None:
    """The note shows that the rules were added, even if their owner has changed them since.

    They go first, because later lines win, and the owner's should.
    """
    path = folder / IGNORE_FILE
    present = path.read_bytes() if path.exists() else otherwise_empty
    if note not in present:
        write_atomically(path, note + b"\n" + rules + b"\n" + present.removeprefix(b"\xef\xbb\xbf"))
