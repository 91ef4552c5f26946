"""The one web application, and its guard. MCP, the JSON API and the dashboard differ in their routes and their policy."""

import hmac
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Router, request_response
from starlette.types import Message, Receive, Scope, Send

from ...bus import codec, errors
from ...bus.contracts import mcp
from ...bus.contracts.mcp import RpcError
from ...bus.contracts.profiles import TOKEN_PREFIX, token_digest
from ...bus.errors import Fault
from ...bus.system import paths
from ..mcp.session import error_response as rpc_error
from .web import HttpError

_CODES_BY_STATUS = {
    400: (errors.INVALID_ARGUMENT, errors.BAD_MESSAGE),
    401: (errors.UNKNOWN_TOKEN,),
    403: (errors.DENIED, errors.INVALID_OWNER_CONFIG),
    404: (errors.NOT_FOUND, errors.NOT_FOUND_OR_DENIED, errors.RECEIPT_NOT_FOUND, errors.EMPTY),
    409: (errors.REQUEST_ID_CONFLICT, errors.NAME_TAKEN, errors.CANCELLED),
    410: (errors.RECEIPT_EXPIRED,),
    413: (errors.LIMIT_EXCEEDED,),
    500: (errors.INTERNAL,),
    502: (errors.START_FAILED, errors.WORKER_FAILED, errors.OUTCOME_UNKNOWN),
    503: (errors.BUSY, errors.CLOSING, errors.NOT_RUNNING, errors.UNAVAILABLE, errors.STORE_FAILED),
    504: (errors.DEADLINE,),
}
_STATUSES = {code: status for status, codes in _CODES_BY_STATUS.items() for code in codes}
_WORK_FAILED = 422  # the request was understood, and a tool, a pipe or a turn did not succeed


@dataclass(frozen=True)
class Guard:
    """A web page can reach a loopback port, but cannot forge its Host and Origin."""

    hosts: str  # a pattern
    is_welcome: Callable[[str, Scope], bool]  # of an Origin
    token: str | None
    token_header: str = ""  # is read before `Authorization`
    wrong_host_status: int = 421

    def check_source(self, scope: Scope) -> None:
        headers = Headers(scope=scope)
        if not re.fullmatch(self.hosts, ",".join(headers.getlist("host")), re.IGNORECASE):
            fix = f"Use 127.0.0.1:{scope['server'][1]}."
            raise HttpError(self.wrong_host_status, f"This server does not answer to that Host. {fix}")
        if (origins := headers.getlist("origin")) and not self.is_welcome(origin := ",".join(origins), scope):
            fix = "`pipeyard serve --allow-origin` names those that may call its API."
            raise HttpError(403, f"Pages of the Origin {origin[:200]} may not call this. {fix}")

    def bearer(self, scope: Scope) -> str | None:
        """None for the server's own token. For one from `pipeyard tokens`, its hash, which a worker must still know."""
        headers = Headers(scope=scope)
        scheme, _, given = headers.get("authorization", "").partition(" ")
        given = given.strip() if scheme.lower() == "bearer" else ""
        given = headers.get(self.token_header) or given
        if self.token and hmac.compare_digest(given.encode(), self.token.encode()):
            return None
        if given.startswith(TOKEN_PREFIX):
            return token_digest(given)
        if self.token:
            raise Fault(errors.UNKNOWN_TOKEN, "Send the token as `Authorization: Bearer TOKEN`.")
        return None


def json_response(body: bytes, status: int = 200) -> Response:
    return Response(
        body, status, {"cache-control": "no-store", "x-content-type-options": "nosniff"}, "application/json"
    )


def error_response(fault: Fault, *, for_mcp: bool = False) -> Response:
    status = fault.status if isinstance(fault, HttpError) else _STATUSES.get(fault.code, _WORK_FAILED)
    body = codec.dumps({"code": fault.code, "message": fault.message})
    response = json_response(
        rpc_error(RpcError(mcp.INVALID_REQUEST, fault.message)) if for_mcp else body, status
    )
    response.headers.update(fault.headers if isinstance(fault, HttpError) else {})
    if status == 401:
        response.headers["www-authenticate"] = "Bearer"
    return response


class App:
    def __init__(
        self,
        guard: Guard,
        routes: Sequence[BaseRoute],
        otherwise: Callable[[Request], Awaitable[Response]],
        headers: Mapping[str, str] | None = None,
    ) -> None:
        """Every response gets `headers`."""
        self._router = Router(routes, redirect_slashes=False, default=request_response(otherwise))
        self._guard, self._headers = guard, headers
        self._state_id = paths.state_id()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start" and self._headers:
                MutableHeaders(scope=message).update(self._headers)
            await send(message)

        try:
            self._guard.check_source(scope)
            if Headers(scope=scope).get(mcp.VIA_HEADER) == self._state_id:
                raise HttpError(508, "This address is the same Pipeyard, which would be a loop.")
            await self._router(scope, receive, send_with_headers)
        except Fault as fault:
            for_mcp = scope["path"].rstrip("/").endswith("/mcp")
            await error_response(fault, for_mcp=for_mcp)(scope, receive, send_with_headers)


def is_own_page(origin: str, scope: Scope) -> bool:
    return origin == f"http://{Headers(scope=scope).get('host')}"
