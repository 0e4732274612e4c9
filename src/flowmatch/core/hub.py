"""Downloads from the Hugging Face Hub."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from flowmatch.core.errors import UserError
from flowmatch.core.events import Notice, Observer

Kind = Literal["model", "dataset"]

_REPOSITORY = re.compile(r"(\w[\w.-]*)/(\w[\w.-]*)", re.ASCII)
_USUAL_FOLDER = re.compile(
    r"(run|out|output|result|model|checkpoint|data|dataset|image|photo|picture|download|tmp)s?", re.IGNORECASE
)
_FILE_SUFFIX = re.compile(
    r"\.(safetensors|pt|pth|ckpt|bin|json|toml|zip|tar|t?gz|xz|bz2|parquet|np[yz]|png|jpe?g|webp|heic)$",
    re.IGNORECASE,
)


def looks_like_hub_id(text: str) -> bool:
    """Whether `text` reads as OWNER/NAME. Some mistyped paths do too, so `announce` the request."""
    match = _REPOSITORY.fullmatch(text)
    if match is None:
        return False
    owner, name = match.groups()
    return not (_USUAL_FOLDER.fullmatch(owner) or _FILE_SUFFIX.search(name) or Path(owner).exists())


def announce(repo_id: str, observe: Observer) -> None:
    """Say that what the user typed is about to leave this machine, in case they meant a path."""
    observe(Notice(f"There is no local path {repo_id}, so asking the Hugging Face Hub for it."))


def list_sizes(repo_id: str, *, kind: Kind) -> dict[str, int] | None:
    """The bytes of each of the repository's files, or None if the Hub cannot be asked but it is cached."""
    from huggingface_hub import HfApi, constants
    from huggingface_hub.hf_api import RepoFile

    try:
        with _explained(repo_id, kind):
            entries = HfApi().list_repo_tree(repo_id, repo_type=kind, recursive=True)
            return {entry.path: entry.size for entry in entries if isinstance(entry, RepoFile)}
    except UserError:
        if (Path(constants.HF_HUB_CACHE) / f"{kind}s--{repo_id.replace('/', '--')}" / "snapshots").is_dir():
            return None
        raise


def is_cached(repo_id: str, name: str, *, kind: Kind) -> bool:
    from huggingface_hub import try_to_load_from_cache

    return isinstance(try_to_load_from_cache(repo_id, name, repo_type=kind), str)


def download(repo_id: str, *, kind: Kind, patterns: list[str], revision: str | None = None) -> Path:
    """The local folder with the repository's files that match `patterns`, fetched unless already cached."""
    from huggingface_hub import snapshot_download

    with _explained(repo_id, kind):
        return Path(snapshot_download(repo_id, repo_type=kind, allow_patterns=patterns, revision=revision))


@contextmanager
def _explained(repo_id: str, kind: Kind) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except errors.GatedRepoError as error:
        raise UserError(
            f"The {kind} {repo_id} is gated. Accept its terms on Hugging Face, then run `hf auth login`."
        ) from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise UserError(
            f"{repo_id} is neither a local path nor a {kind} on the Hugging Face Hub. "
            "Check the spelling, or run `hf auth login` if it is private."
        ) from error
    # Transfers fail with the types of whichever HTTP client and storage backend the library uses.
    except Exception as error:
        cause = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
        raise UserError(
            f"Could not download the {kind} {repo_id}: {cause}. "
            "Check the connection and the free disk space, or give the path of a local copy."
        ) from error
