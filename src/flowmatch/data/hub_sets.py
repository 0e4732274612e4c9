"""A data set on the Hub: which of its files are needed is settled before any is downloaded."""

import glob
import shutil
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from flowmatch.core import hub
from flowmatch.core.errors import UserError, unknown
from flowmatch.core.events import Notice, Observer
from flowmatch.core.files import nearest_existing
from flowmatch.data.formats.parquet import is_shard, rival_folders
from flowmatch.data.listing import is_hidden
from flowmatch.data.source import SPLIT_WORD, counted

_NEVER_IMAGES = (".md", ".txt", ".csv", ".tsv", ".json", ".jsonl", ".py", ".yaml", ".wav", ".mp3", ".mp4")


def fetch(
    repo_id: str, observe: Observer, *, configuration: str = "", patterns: list[str] | None = None
) -> Path:
    """The local folder of the repository, or of its folder `configuration`."""
    within = f"{configuration}/" if configuration else ""
    sizes = hub.list_sizes(repo_id, kind="dataset")
    if sizes is None:  # Offline, an earlier download is all that there can be.
        earlier = hub.download(
            repo_id, kind="dataset", patterns=patterns or [f"{glob.escape(within)}*.parquet"]
        )
        if not (earlier / within).is_dir():
            raise UserError(
                f"The Hub cannot be reached, and {configuration} is not cached. Check the connection."
            )
        return earlier / within
    patterns = patterns or _patterns(repo_id, sizes, within)
    needed = {
        name: size
        for name, size in sizes.items()
        if any(fnmatchcase(name, pattern) for pattern in patterns)
        and not hub.is_cached(repo_id, name, kind="dataset")
    }
    if needed:
        _require_room(repo_id, sum(needed.values()))
        observe(Notice(f"Downloading {counted(len(needed), 'file')} of {repo_id}: {_size(needed.values())}."))
    return hub.download(repo_id, kind="dataset", patterns=patterns) / within


def _patterns(repo_id: str, sizes: dict[str, int], within: str) -> list[str]:
    names = [name for name in sizes if name.startswith(within) and not any(map(is_hidden, name.split("/")))]
    if within and not names:
        raise unknown(
            f"folder of {repo_id}", within[:-1], sorted({_configuration(name) for name in sizes} - {""})
        )
    if all(name.lower().endswith(_NEVER_IMAGES) for name in names):
        raise UserError(f"The dataset {repo_id} lists no files that could hold images. Choose another.")
    shards = [name for name in names if is_shard(name)]
    if rival_folders(shards):
        folders = sorted({_configuration(name) for name in shards} - {"", within[:-1]})
        shown = (
            f"{folder} ({_size(sizes[name] for name in shards if name.startswith(f'{folder}/'))})"
            for folder in folders[:12]
        )
        raise UserError(
            f"The dataset {repo_id} has several configurations: {', '.join(shown)}"
            f"{' and more' * (len(folders) > 12)}. "
            f"Name one, as in {repo_id}:{folders[0] if folders else 'FOLDER'}."
        )
    # Repositories often hold their images twice, and Parquet is the quicker copy to fetch.
    return [glob.escape(within) + ("*.parquet" if shards else "*")]


def _configuration(name: str) -> str:
    """A file's folder, but for a last level that names a split."""
    folder = name.rpartition("/")[0]
    above, _, last = folder.rpartition("/")
    return above if SPLIT_WORD.fullmatch(last) else folder


def _require_room(repo_id: str, needed: int) -> None:
    from huggingface_hub import constants

    free = shutil.disk_usage(nearest_existing(Path(constants.HF_HUB_CACHE))).free
    if needed > free:
        raise UserError(
            f"The dataset {repo_id} needs {_size([needed])}, but {constants.HF_HUB_CACHE} has "
            f"{_size([free])} free. Set HF_HOME to a folder with room, "
            f"or name one of its folders, as in {repo_id}:FOLDER."
        )


def _size(sizes: Iterable[int]) -> str:
    total = sum(sizes)
    return f"{total / 1e9:,.1f} GB" if total >= 1e9 else f"{total / 1e6:,.1f} MB"
