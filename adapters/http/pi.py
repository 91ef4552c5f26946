"""The session API on HTTP, with that API's stricter door."""

from .server import HttpServer
from .web import HttpError, WebRequest

_MAX_BODY_BYTES = 8 << 20


class PiHttpFront(HttpServer):
    has_api = False
    _port = 0

    async def run(self, port: int) -> None:
        self._port = port
        await super().run(port)

    def admit(self, request: WebRequest) -> None:
        host, _, port = request.headers.get("host", "").partition(":")
        if host != "127.0.0.1" or (self._port and (port or "80") != str(self._port)):
            raise HttpError(403, "The Host must be 127.0.0.1 with this port.")
        if "origin" in request.headers:
            raise HttpError(403, "Web pages may not call this endpoint.")
        super().admit(request)
        request.max_body = min(request.max_body, _MAX_BODY_BYTES)

    def token_of(self, request: WebRequest) -> str:
        return request.headers.get("x-pi-bridge-token") or super().token_of(request)

    async def route(self, request: WebRequest) -> None:
        if request.path.rstrip("/") != "/mcp":
            raise HttpError(404, "The endpoint is /mcp.")
        await super().route(request)
