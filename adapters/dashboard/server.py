"""What `pipeyard ui` serves: the page, its login, and the JSON API in the owner's name.

Browsers share cookies between the ports of a host, so none is used. The page trades a one-time code for a
token, keeps that in its own origin's storage, and sends it in a header.
"""

import hmac
import secrets
from pathlib import Path

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router
from starlette.types import Message, Receive, Scope, Send

from ...bus import errors
from ...bus.context import Context
from ...bus.errors import Fault
from ...bus.operation import Bus
from ...bus.wire import Caller
from ..http.api import routes

_STATIC = Path(__file__).with_name("static")
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "content-security-policy": _POLICY,
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
}


def _bears(request: Request, secret: str) -> bool:
    return hmac.compare_digest(request.headers.get("authorization", "").encode(), f"Bearer {secret}".encode())


class Dashboard:
    def __init__(self, bus: Bus, caller: Caller, context: Context, port: int) -> None:
        self._caller, self._context = caller, context
        self._host = f"127.0.0.1:{port}"
        self._code: str | None = secrets.token_urlsafe(16)
        self._token = secrets.token_urlsafe(32)
        # In the fragment, the code is in no request line and no Referer.
        self.address = f"http://{self._host}/#code={self._code}"
        # Read now, so that an upgrade cannot put a new page in front of this API.
        self._files = {
            path.relative_to(_STATIC).as_posix(): Response(path.read_bytes(), media_type=kind)
            for path in _STATIC.rglob("*")
            if (kind := _MEDIA_TYPES.get(path.suffix))
        }
        self._router = Router(
            [
                routes.mount(bus, self._identify),
                Route("/login", self._log_in, methods=["POST"]),
                Route("/{name:path}", self._file),
            ]
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await (self._refusal(Headers(scope=scope)) or self._router)(scope, receive, send_guarded)

    def _refusal(self, headers: Headers) -> Response | None:
        if headers.getlist("host") != [self._host]:
            return routes.error_response(Fault(errors.DENIED, f"The dashboard is at {self._host}."), 421)
        if any(origin != f"http://{self._host}" for origin in headers.getlist("origin")):
            return routes.error_response(Fault(errors.DENIED, "Only the dashboard's own page may call it."))
        return None

    async def _identify(self, request: Request) -> tuple[Caller, Context]:
        if not _bears(request, self._token):
            raise Fault(errors.UNKNOWN_TOKEN, "Open the address that `pipeyard ui` prints.")
        return self._caller, self._context

    async def _log_in(self, request: Request) -> Response:
        if not (self._code and _bears(request, self._code)):
            message = "This address has been used already, or is from another run."
            return routes.error_response(Fault(errors.UNKNOWN_TOKEN, message))
        self._code = None
        return JSONResponse({"token": self._token})

    async def _file(self, request: Request) -> Response:
        missing = routes.error_response(Fault(errors.NOT_FOUND, "The dashboard has no such file."))
        return self._files.get(request.path_params["name"] or "index.html", missing)
