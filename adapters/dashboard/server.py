"""What `pipeyard ui` serves: the page, its login, and the JSON API in the owner's name.

Browsers share cookies between the ports of a host, so none is used. The page trades a one-time code for a
token, keeps that in its own origin's storage, and sends it in a header.
"""

import asyncio
import re
import secrets
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.routing import Route

from ...bus import codec, errors
from ...bus.context import Context
from ...bus.errors import Fault
from ...bus.operation import Bus
from ...bus.wire import Caller
from ..http.api import routes
from ..http.app import App, Guard, is_own_page
from . import markdown

_STATIC = Path(__file__).with_name("static")
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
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


def _require(guard: Guard, request: Request, otherwise: str) -> None:
    with suppress(Fault):
        if guard.bearer(request.scope) is None:
            return
    raise Fault(errors.UNKNOWN_TOKEN, otherwise)


class Dashboard:
    def __init__(self, bus: Bus, caller: Caller, context: Context, port: int) -> None:
        self._caller, self._context = caller, context
        self._host = f"127.0.0.1:{port}"
        self._guard = Guard(
            f"{re.escape(self._host)}|localhost:{port}", is_own_page, secrets.token_urlsafe(32)
        )
        self._code = secrets.token_urlsafe(16)
        # In the fragment, the code is in no request line and no Referer.
        self.address = f"http://127.0.0.1:{port}/#code={self._code}"
        # Read now, so that an upgrade cannot put a new page in front of this API.
        self._files = {
            f"/{path.relative_to(_STATIC).as_posix()}": Response(path.read_bytes(), media_type=kind)
            for path in _STATIC.rglob("*")
            if (kind := _MEDIA_TYPES.get(path.suffix))
        }
        own = [
            routes.mount(bus, self._identify),
            Route("/login", self._log_in, methods=["POST"]),
            Route("/markdown", self._read_markdown, methods=["POST"]),
        ]
        self.app = App(self._guard, own, self._file, _HEADERS)

    async def _identify(self, request: Request) -> tuple[Caller, Context]:
        _require(self._guard, request, "Open the address that `pipeyard ui` prints.")
        return self._caller, self._context

    async def _log_in(self, request: Request) -> Response:
        used = "This address has been used already, or is from another run."
        _require(replace(self._guard, token=self._code), request, used)
        self._code = secrets.token_urlsafe(16)  # which nobody is told
        return JSONResponse({"token": self._guard.token})

    async def _read_markdown(self, request: Request) -> Response:
        await self._identify(request)
        try:
            texts = codec.decode(await request.body(), list[str])
        except ValueError as error:
            raise Fault(errors.INVALID_ARGUMENT, f"The body must be a list of texts: {error}.") from None
        return JSONResponse(await asyncio.to_thread(lambda: list(map(markdown.elements_of, texts))))

    async def _file(self, request: Request) -> Response:
        if request.headers["host"] != self._host:  # the token is in the storage of that origin alone
            return RedirectResponse(f"http://{self._host}/")
        path = request.scope["path"]
        if not (file := self._files.get("/index.html" if path == "/" else path)):
            raise Fault(errors.NOT_FOUND, "The dashboard has no such file.")
        return file
