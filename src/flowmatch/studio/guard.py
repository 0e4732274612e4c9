"""What the server refuses, whatever Gradio would allow."""

import re
from collections.abc import Sequence
from pathlib import Path

from starlette.datastructures import MutableHeaders
from starlette.middleware import Middleware
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# The browser itself then loads nothing from other hosts. Gradio's page needs the rest.
_POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; frame-ancestors 'self'"
_FILE_ROUTE = re.compile(r"/gradio_api/(?:file=|file/|proxy=)(.*)", re.DOTALL)


def guard(results: Path, hosts: Sequence[str] | None) -> Middleware:
    """Serve no file outside `results`. With `hosts`, answer only pages that were opened under those names."""

    def refusal(request: HTTPConnection) -> str | None:
        # Without a password, any site that the user visits could otherwise send requests here.
        own = f"http://{request.url.netloc}"
        if hosts and (request.url.hostname not in hosts or request.headers.get("origin", own) != own):
            return f"Without a password, the studio answers only its own page at {hosts[0]}."
        route = _FILE_ROUTE.search(request.scope["path"])
        if route and (".." in Path(route[1]).parts or not Path(route[1]).is_relative_to(results)):
            return "The studio serves only its own results."
        return None

    def guarded(app: ASGIApp) -> ASGIApp:
        async def serve(scope: Scope, receive: Receive, send: Send) -> None:
            async def with_policy(message: Message) -> None:
                if message["type"] == "http.response.start":
                    MutableHeaders(scope=message).append("Content-Security-Policy", _POLICY)
                await send(message)

            reason = None if scope["type"] == "lifespan" else refusal(HTTPConnection(scope))
            await (PlainTextResponse(reason, 403) if reason else app)(scope, receive, with_policy)

        return serve

    return Middleware(guarded)
