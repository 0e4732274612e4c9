"""`flowmatch app`."""

import os
import secrets
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.request import getproxies

from flowmatch.core.environment import environment
from flowmatch.core.errors import UserError, require_extra
from flowmatch.core.files import PathLike, user_path
from flowmatch.core.processes import cores_for_this_thread
from flowmatch.models import Model
from flowmatch.studio.workspace import Workspace

PASSWORD_VARIABLE = "FLOWMATCH_PASSWORD"
LOOPBACK = ("127.0.0.1", "localhost")


def app(
    model: Model | PathLike = "digits",
    *,
    out: PathLike = "runs/studio",
    studies: PathLike = ".",
    port: int | None = None,
    host: str = "127.0.0.1",
    password: str | None = None,
    browser: bool = True,
    loading: Mapping[str, Any] | None = None,
) -> None:
    """Serve the studio until Ctrl-C. A training that is under way then stops at a checkpoint.

    Args:
        out: Keeps the uploads, and the models that are trained.
        studies: Finished studies are looked for in this folder, and up to two levels below it.
        port: By default the first free one from 7860.
        host: Any other than the default needs a password.
        password: By default the variable FLOWMATCH_PASSWORD, if that is set.
        browser: Open the page in the default browser.
        loading: Options of `load` for `model`. Its `device` is used for everything.
    """
    require_extra("gradio", "app", "The studio")
    password = password or os.environ.get(PASSWORD_VARIABLE)
    if host not in LOOPBACK and not password:
        raise UserError(
            f"On {host}, other machines could reach the studio. Set {PASSWORD_VARIABLE} to a password."
        )
    if port is not None and not 0 < port < 2**16:
        raise UserError(f"A port runs from 1 to {2**16 - 1}, not {port}.")

    with ExitStack() as stack, suppress(KeyboardInterrupt):
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="flowmatch-"))).resolve()
        workspace = Workspace(model, loading or {}, user_path(out), user_path(studies), scratch)
        stack.enter_context(cores_for_this_thread())
        stack.enter_context(environment(**_variables(scratch, host)))

        from flowmatch.studio.guard import guard
        from flowmatch.studio.page import LOOK, build_page

        page = build_page(workspace)
        try:
            _, address, _ = page.launch(
                server_name=host,
                server_port=port,
                auth=(lambda _, tried: secrets.compare_digest(tried.encode(), password.encode()))
                if password
                else None,
                auth_message="Give any user name, and the password that the studio was started with.",
                app_kwargs={"middleware": [guard(scratch, None if password else LOOPBACK)]},
                inbrowser=browser,
                prevent_thread_lock=True,
                quiet=True,
                # Each of these could otherwise be turned on by a variable that was meant for another app.
                share=False,
                inline=False,
                ssr_mode=False,
                mcp_server=False,
                run_history=False,
                enable_monitoring=False,
                **LOOK,
            )
        except OSError:
            raise UserError(
                f"Cannot listen on {host}, port {port or 7860}. Choose another --port or --host."
            ) from None
        stack.callback(page.close, verbose=False)
        print(f"The studio is at {address} until you press Ctrl-C.", flush=True)
        workspace.runner.serve()


def _variables(scratch: Path, host: str) -> dict[str, str]:
    # Gradio calls its own address as it starts, which must not go through a proxy.
    direct = ",".join(filter(None, [getproxies().get("no"), *LOOPBACK, host]))
    return {
        "GRADIO_TEMP_DIR": str(scratch),  # It serves all of this folder, which by default all its apps share.
        "GRADIO_ANALYTICS_ENABLED": "False",
        "GRADIO_DEBUG": "0",  # Or it would keep the main thread, which does the jobs.
        "GRADIO_VIBE_MODE": "",
        "no_proxy": direct,
        "NO_PROXY": direct,
    }
