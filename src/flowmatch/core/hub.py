"""Downloads from the Hugging Face Hub."""

import re
from pathlib import Path
from typing import Literal

from flowmatch.core.errors import UserError

_REPOSITORY = re.compile(r"(\w[\w.-]*)/(\w[\w.-]*)", re.ASCII)
_USUAL_FOLDER = re.compile(
    r"(run|out|output|result|model|checkpoint|data|dataset|image|photo|picture|download|tmp)s?", re.IGNORECASE
)
_FILE_SUFFIX = re.compile(
    r"\.(safetensors|pt|pth|ckpt|bin|json|toml|zip|tar|gz|parquet|np[yz]|png|jpe?g|webp|heic)$", re.IGNORECASE
)


def looks_like_hub_id(text: str) -> bool:
    """Whether `text` reads as OWNER/NAME rather than as a mistyped path, which must make no request."""
    match = _REPOSITORY.fullmatch(text)
    if match is None:
        return False
    owner, name = match.groups()
    return not (_USUAL_FOLDER.fullmatch(owner) or _FILE_SUFFIX.search(name) or Path(owner).exists())


def download(
    repo_id: str, *, kind: Literal["model", "dataset"], patterns: list[str], revision: str | None = None
) -> Path:
    """The local folder with the repository's files that match `patterns`, fetched unless already cached."""
    from huggingface_hub import errors, snapshot_download

    try:
        return Path(snapshot_download(repo_id, repo_type=kind, allow_patterns=patterns, revision=revision))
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
