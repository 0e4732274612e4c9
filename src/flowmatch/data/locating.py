"""From what the user typed to files on this machine."""

import os
from difflib import get_close_matches
from pathlib import Path

from flowmatch.core import hub
from flowmatch.core.errors import UserError
from flowmatch.core.events import Notice, Observer
from flowmatch.core.files import user_path
from flowmatch.data.hub_sets import fetch
from flowmatch.data.listing import readable_name

_BUNDLED = {"mnist-5k": Path(__file__).parents[1] / "bundled" / "mnist-5k.npz"}
_ON_THE_HUB = {
    "mnist": ("ylecun/mnist", ["mnist/*.parquet"]),
    "cifar10": ("uoft-cs/cifar10", ["plain_text/*.parquet"]),
    "celeba": (
        "flwrlabs/celeba",
        [f"img_align+identity+attr/{split}-*.parquet" for split in ("train", "test")],
    ),
}
BUILT_IN_NAMES = (*_ON_THE_HUB, *_BUNDLED)


def locate(source: str | os.PathLike[str], observe: Observer) -> tuple[str, Path]:
    """The short name and the path of `source`: an existing path, else a built-in name, else a Hub id."""
    text = os.fspath(source)
    path = user_path(text)
    if text and os.path.exists(path):  # noqa: PTH110 - Path.exists raises for a name that is too long.
        path = Path(os.path.normpath(path.absolute())) if ".." not in path.parts else path.resolve()
        return readable_name(path.name) or "images", path
    name = text.lower()
    if name in _BUNDLED:
        return name, _BUNDLED[name]
    if name in _ON_THE_HUB:
        repo_id, patterns = _ON_THE_HUB[name]
        observe(Notice(f"Using {repo_id} from the Hugging Face Hub; it is downloaded once."))
        return name, fetch(repo_id, observe, patterns=patterns)
    repo_id, _, configuration = text.partition(":")
    if isinstance(source, str) and hub.looks_like_hub_id(repo_id):
        hub.announce(repo_id, observe)
        return text, fetch(repo_id, observe, configuration=configuration.strip("/"))
    close = get_close_matches(name, BUILT_IN_NAMES, n=1, cutoff=0.75)
    raise UserError(
        f"There is no file or folder {text!r}. "
        + (f"Did you mean {close[0]}? " if close else "")
        + f"DATA is a path, a Hub dataset as OWNER/NAME, or one of {', '.join(BUILT_IN_NAMES)}, fourier:M."
    )
