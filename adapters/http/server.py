"""The HTTP front: who may come in, and which path leads where."""

import asyncio
import hashlib
import hmac
import os
import re
import secrets
from collections.abc import Awaitable, Callable, Collection
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec import structs

from ...bus import codec, errors
from ...bus.aclient import AsyncClient
from ...bus.context import Context
from ...bus.contracts import flows, mcp
from ...bus.contracts.mcp import RpcError
from ...bus.contracts.profiles import TOKEN_PREFIX
from ...bus.errors import Fault
from ...bus.system import paths
from ...bus.system.files import read_text
from ...bus.wire import Caller
from .. import monitoring
from ..mcp.endpoints import MakeView
from ..mcp.http import McpFront
from ..mcp.session import error_response
from ..mcp.view import say
from . import listening
from .web import Event, HttpError, WebRequest

if TYPE_CHECKING:
    from starlette.requests import Request
    from starlette.types import ASGIApp

_LOOPBACK = r"(?:localhost|127\.0\.0\.1|\[::1\])(?::\d+)?"
_HOST = re.compile(_LOOPBACK, re.IGNORECASE)
_ORIGIN = re.compile(f"https?://{_LOOPBACK}", re.IGNORECASE)
_MCP_PATH = re.compile(r"(?:/servers/(.+))?/mcp/?")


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


async def _no_reply(_: Event) -> None:
    raise AssertionError("The JSON API sends its own replies.")


class HttpServer:
    has_api = True

    def __init__(
        self, bus: AsyncClient, make_view: MakeView, token: str | None, origins: Collection[str] = ()
    ) -> None:
        """Web pages of `origins` may call the JSON API."""
        self._bus, self._token, self._origins = bus, token, origins
        self._mcp = McpFront(make_view)
        self._doorman = make_view(None, "")  # it only tells whose a token is
        self._state_id = paths.state_id()

    async def __call__(
        self, scope: Event, receive: Callable[[], Awaitable[Event]], send: Callable[[Event], Awaitable[None]]
    ) -> None:
        request = WebRequest(scope, receive, send)
        if self.has_api and request.path.startswith("/api/v1/"):
            return await self._api(scope, receive, send)
        try:
            self.admit(request)
            await self.authenticate(request)
            await self.route(request)
        except HttpError as error:
            request.extra_headers = error.headers
            await request.reply(error.status, error_response(RpcError(mcp.INVALID_REQUEST, str(error))))

    @cached_property
    def _api(self) -> "ASGIApp":
        """Loaded by its first request, so that a front for MCP alone pays nothing for it."""
        from starlette.routing import Router

        from .api import routes

        return Router([routes.mount(self._bus, self._identify, self._origins)])

    async def _identify(self, given: "Request") -> tuple[Caller, Context]:
        """A request to the JSON API is whoever it would be on /mcp."""
        from ..mcp.combined import CombinedView

        request = WebRequest(given.scope, given.receive, _no_reply)
        try:
            self._check_host(request)
            await self.authenticate(request)
        except HttpError as error:
            code = {401: errors.UNKNOWN_TOKEN, 503: errors.UNAVAILABLE}.get(error.status, errors.DENIED)
            raise Fault(code, str(error)) from None
        if not isinstance(self._doorman, CombinedView):
            raise Fault(
                errors.NOT_FOUND, "With --server, this front presents that one server, and has no API."
            )
        self._doorman.take_token(request.token)
        session = f"api-{(request.token or '')[:12]}"  # each token has its own instances of private servers
        return await self._doorman.caller(), structs.replace(self._doorman.context, session=session)

    def _check_host(self, request: WebRequest) -> None:
        if not _HOST.fullmatch(request.headers.get("host", "")) or "host" in request.repeated:
            raise HttpError(421, "The Host must be localhost, 127.0.0.1 or [::1].")

    def admit(self, request: WebRequest) -> None:
        """A web page can reach a loopback port, but cannot forge its Host and Origin."""
        given = request.headers
        self._check_host(request)
        if ("origin" in given and not _ORIGIN.fullmatch(given["origin"])) or "origin" in request.repeated:
            raise HttpError(403, "Pages of this Origin may not call Pipeyard.")
        if given.get(mcp.VIA_HEADER) == self._state_id:
            raise HttpError(508, "This address is the same Pipeyard, which would be a loop.")

    async def authenticate(self, request: WebRequest) -> None:
        """The server's own token, or one from `pipeyard tokens`, which binds its bearer to a profile."""
        given, challenge = self.token_of(request), {"www-authenticate": "Bearer"}
        if self._token and hmac.compare_digest(given.encode(), self._token.encode()):
            return
        if given.startswith(TOKEN_PREFIX):
            request.token = hashlib.sha256(given.encode()).hexdigest()
            self._doorman.take_token(request.token)
            try:
                await self._doorman.caller()
            except Fault as fault:
                if fault.code == errors.UNKNOWN_TOKEN:
                    raise HttpError(401, fault.message, challenge) from None
                raise HttpError(403 if fault.code == errors.NOT_FOUND else 503, str(fault)) from None
        elif self._token:
            raise HttpError(401, "Send the token as `Authorization: Bearer TOKEN`.", challenge)

    def token_of(self, request: WebRequest) -> str:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        return token.strip() if scheme.lower() == "bearer" else ""

    async def route(self, request: WebRequest) -> None:
        if match := _MCP_PATH.fullmatch(request.path):
            return await self._mcp.serve(request, match[1])
        if request.path not in ("/health", "/metrics"):
            raise HttpError(
                404, "The endpoints are /mcp, /servers/NAME/mcp, /api/v1/NAME, /health and /metrics."
            )
        if request.method not in ("GET", "HEAD"):
            raise HttpError(405, "Use GET.", {"allow": "GET, HEAD"})
        if request.path == "/metrics":
            from .. import metrics

            return await request.reply(200, await metrics.scrape(self._bus), metrics.CONTENT_TYPE)
        code, line = monitoring.health(await flows.status_or_down(self._bus))
        # One broken server is no reason for an orchestrator to restart all the others.
        return await request.reply(
            503 if code == 2 else 200, codec.dumps(monitoring.health_report(code, line))
        )

    async def run(self, port: int) -> None:
        listener = listening.on_loopback(port)
        await flows.start_supervisor(self._bus)  # so that /health begins with a supervisor
        say(f"listening on http://127.0.0.1:{listener.getsockname()[1]}/mcp")
        server = listening.server_of(self)
        async with asyncio.TaskGroup() as tasks:
            serving = tasks.create_task(server.serve([listener]))
            while not (server.should_exit or serving.done()):
                await asyncio.wait([serving], timeout=0.25)
                self._mcp.forget_departed()
            self._bus.close()
            self._mcp.close()  # or open streams would hold up the exit
