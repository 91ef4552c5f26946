"""What `serve --http` and `pi serve` listen with."""

import asyncio
import os
import re
import secrets
from collections.abc import Collection

from msgspec import structs
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route
from starlette.types import Receive, Scope, Send

from ...bus import codec, errors
from ...bus.aclient import AsyncClient
from ...bus.context import Context
from ...bus.contracts import checkup, procedures
from ...bus.contracts.supervisor import Status
from ...bus.errors import Fault
from ...bus.origin import acting_for
from ...bus.system import paths
from ...bus.system.files import read_text
from ...bus.wire import Caller
from .. import monitoring
from ..mcp.combined import CombinedView
from ..mcp.endpoints import MakeView
from ..mcp.http import McpEndpoint
from ..mcp.view import say
from . import listening
from .api import routes
from .api.endpoints import PREFIX
from .app import App, Guard, is_own_page, json_response
from .web import WebRequest

_LOOPBACK = r"(?:localhost|127\.0\.0\.1|\[::1\])(?::\d+)?"
_PI_BODY_BYTES = 8 << 20


def load_token(path: str) -> str:
    """The token in the file, which is made if it is absent."""
    try:
        os.makedirs(os.path.dirname(path) or ".", 0o700, exist_ok=True)
        draft = f"{path}.{os.getpid()}.new"
        if not os.path.exists(path):
            paths.write_atomically(draft, f"{secrets.token_urlsafe(32)}\n".encode())
            try:
                os.link(draft, path)  # of two fronts that start together, one wins
            except FileExistsError:
                pass
            finally:
                os.unlink(draft)
    except OSError as error:
        raise Fault(errors.INVALID_CONFIG, f"Cannot make the token file {path}: {error.strerror}.") from None
    token = read_text(path).strip()
    if not re.fullmatch(r"[!-~]+", token):
        raise Fault(
            errors.INVALID_CONFIG, f"{path} must hold one token, on one line. Delete it to get a new one."
        )
    return token


async def serve(
    bus: AsyncClient, make_view: MakeView, port: int, token: str | None, origins: Collection[str]
) -> None:
    """Web pages of `origins` may call the JSON API, and any local page may use MCP."""

    def is_welcome(origin: str, scope: Scope) -> bool:
        if scope["path"].startswith(PREFIX):
            return origin in origins or is_own_page(origin, scope)
        return bool(re.fullmatch(f"https?://{_LOOPBACK}", origin, re.IGNORECASE))

    server = _Server(bus, make_view, Guard(_LOOPBACK, is_welcome, token))
    of_mcp = [
        Route(path + end, server) for path in ("/mcp", "/servers/{server:path}/mcp") for end in ("", "/")
    ]
    monitors = [Route("/health", server.health), Route("/metrics", server.metrics)]
    known = "The endpoints are /mcp, /servers/NAME/mcp, /api/v1/NAME, /health and /metrics."
    await server.run(port, [*of_mcp, routes.mount(bus, server.identify, origins), *monitors], known)


async def serve_pi(bus: AsyncClient, make_view: MakeView, port: int, token: str) -> None:
    """Under Pi MCP Bridge's stricter policy."""
    host = rf"127\.0\.0\.1(:{port})" + "?" * (port == 80) if port else r"127\.0\.0\.1(:\d+)?"
    server = _Server(
        bus,
        make_view,
        Guard(host, lambda _origin, _scope: False, token, "x-pi-bridge-token", 403),
        _PI_BODY_BYTES,
    )
    await server.run(port, [Route("/mcp", server), Route("/mcp/", server)], "The endpoint is /mcp.")


class _Server:
    def __init__(
        self, bus: AsyncClient, make_view: MakeView, guard: Guard, max_body: int | None = None
    ) -> None:
        self._bus, self._guard, self._max_body = bus, guard, max_body
        self._mcp = McpEndpoint(make_view)
        self._view = make_view(None, "")  # it only tells whose a token is

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = WebRequest(scope, receive, send)
        request.token, request.max_body = (
            await self._token_of(scope),
            min(request.max_body, self._max_body or request.max_body),
        )
        await self._mcp.serve(request, scope["path_params"].get("server"))

    async def _token_of(self, scope: Scope) -> str | None:
        if digest := self._guard.bearer(scope):
            self._view.take_token(digest)
            try:
                await self._view.caller()
            except Fault as fault:
                if fault.code == errors.UNKNOWN_TOKEN:
                    raise
                code = errors.DENIED if fault.code == errors.NOT_FOUND else errors.UNAVAILABLE
                raise Fault(code, str(fault)) from None
        return digest

    async def identify(self, request: Request) -> tuple[Caller, Context]:
        """A request to the JSON API is whoever it would be on /mcp."""
        digest = await self._token_of(request.scope)
        if not isinstance(self._view, CombinedView):
            raise Fault(
                errors.NOT_FOUND, "With --server, this front presents that one server, and has no API."
            )
        self._view.take_token(digest)
        session = f"api-{(digest or '')[:12]}"  # each token has its own instances of private servers
        return await self._view.caller(), structs.replace(self._view.context, session=session)

    async def _status(self, request: Request, *, usage: bool = False) -> Status:
        """As the token may see it. Learning its profiles may start a supervisor, so that comes second."""
        digest = await self._token_of(request.scope)
        status = await procedures.status_or_down(self._bus)
        if not status.supervisor or status.supervisor.draining:
            return Status(status.supervisor, [], [], status.reason)
        self._view.take_token(digest)
        with acting_for(await self._view.caller()):
            return await checkup.health_status(self._bus, self._view.context, usage=usage)

    async def health(self, request: Request) -> Response:
        code, line = monitoring.health(await self._status(request))
        # One broken server is no reason for an orchestrator to restart all the others.
        return json_response(codec.dumps(monitoring.health_report(code, line)), 503 if code == 2 else 200)

    async def metrics(self, request: Request) -> Response:
        from .. import metrics

        text = metrics.exposition(await self._status(request, usage=True))
        return Response(text, headers={"content-type": metrics.CONTENT_TYPE})

    async def run(self, port: int, routes: list[BaseRoute], known: str) -> None:
        async def unknown(request: Request) -> Response:
            await self._token_of(request.scope)
            raise Fault(errors.NOT_FOUND, known)

        listener = listening.on_loopback(port)
        await procedures.start_supervisor(self._bus)  # so that /health begins with a supervisor
        say(f"listening on http://127.0.0.1:{listener.getsockname()[1]}/mcp")
        server = listening.server_of(App(self._guard, routes, unknown))
        async with asyncio.TaskGroup() as tasks:
            serving = tasks.create_task(server.serve([listener]))
            while not (server.should_exit or serving.done()):
                await asyncio.wait([serving], timeout=0.25)
                self._mcp.forget_departed()
            self._bus.close()
            self._mcp.close()  # or open streams would hold up the exit
