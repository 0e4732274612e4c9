"""`flowmatch app`."""

import os
import secrets
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import getproxies

from flowmatch.api.command import command
from flowmatch.core.errors import UserError, option, require_extra
from flowmatch.core.files import user_path
from flowmatch.options.analysis import App
from flowmatch.runtime.processes import cores_for_this_thread, environment
from flowmatch.studio.workspace import Workspace

PASSWORD_VARIABLE = "FLOWMATCH_PASSWORD"
LOOPBACK = ("127.0.0.1", "localhost")


@command(App)
def app(options: App) -> None:
    """It serves until Ctrl-C. A training that is under way then stops at a checkpoint."""
    host, port = options.host, options.port
    require_extra("gradio", "app", "The studio")
    password = options.password or os.environ.get(PASSWORD_VARIABLE)
    if host not in LOOPBACK and not password:
        raise UserError(
            f"On {host}, other machines could reach the studio. Set {PASSWORD_VARIABLE} to a password."
        )
    if port is not None and not 0 < port < 2**16:
        raise UserError(f"A port runs from 1 to {2**16 - 1}, not {port}.")

    with ExitStack() as stack, suppress(KeyboardInterrupt):
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="flowmatch-"))).resolve()
        workspace = Workspace(
            options.model, options.loading or {}, user_path(options.out), user_path(options.studies), scratch
        )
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
                inbrowser=options.browser,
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
                f"Cannot listen on {host}, port {port or 7860}. "
                f"Choose another {option('port')} or {option('host')}."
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
