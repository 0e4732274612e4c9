"""The command that serves the studio."""

from pathlib import Path

import flowmatch as fm
from flowmatch.cli.options import Loading, ModelSource


def app(
    model: ModelSource = "digits",
    /,
    *,
    port: int | None = None,
    host: str = "127.0.0.1",
    out: Path = Path("runs/studio"),
    studies: Path = Path(),
    browser: bool = True,
    loading: Loading = Loading(),
) -> None:
    """Open the studio in a browser: generate, denoise, edit, make illusions, train and read studies.

    Args:
        port: By default the first free one from 7860.
        host: Any other address needs a password, in the variable FLOWMATCH_PASSWORD.
        out: Keeps the uploads, and the models that are trained.
        studies: Where to look for finished studies, up to two levels down.
        browser: Open the page in the default browser.
    """
    fm.app(model, out=out, studies=studies, port=port, host=host, browser=browser, loading=vars(loading))
