"""MCP over Streamable HTTP, in both eras."""

import asyncio
import hashlib
import os
import time
from collections.abc import Generator
from contextlib import closing, contextmanager, suppress

from ...bus import codec, errors
from ...bus.codec import as_object
from ...bus.contracts import mcp, mcp_headers
from ...bus.contracts.mcp import RpcError
from ...bus.errors import Fault
from ...bus.system.limits import limit
from ...bus.system.tasks import Tasks
from ..http.web import HttpError, Outbox, WebRequest
from . import session as protocol
from .endpoints import MakeView
from .exchange import Exchange
from .session import Message, Session
from .single import ServerView

_VERSIONS = mcp.LEGACY[:3]  # 2024-11-05 had another HTTP transport
_MAX_SESSIONS = 4096
_NOTHING_RAN = {"retry-after": "1"}  # tells our 503 from that of a proxy, which may follow a call that ran
_IDLE_SECONDS = 3600
_DEPARTED_SECONDS = 600  # for a client that had a stream open, and has closed it
_SWEEP_SECONDS = 30
_STATUS = dict.fromkeys(
    (
        mcp.PARSE_ERROR,
        mcp.INVALID_REQUEST,
        mcp.INVALID_PARAMS,
        mcp.HEADER_MISMATCH,
        mcp.MISSING_CAPABILITY,
        mcp.UNSUPPORTED_VERSION,
    ),
    400,
) | {mcp.METHOD_NOT_FOUND: 404}


# A client's server, its token, whether it is anonymous, and its session id or else what it calls itself.
_Key = tuple[str | None, str | None, bool, str]


class _Client:
    def __init__(self, make_view: MakeView, server: str | None, name: str, *, anonymous: bool) -> None:
        self.outbox = Outbox()  # for the GET stream
        self.session = Session(make_view(server, name), self.outbox.put, self.outbox, anonymous=anonymous)
        self.used = time.monotonic()
        self.requests = 0
        self.hung_up = False  # the last that it did was to close its stream, as SDKs do in place of DELETE
        self.token_watch: asyncio.Task[None] | None = None

    @contextmanager
    def at_work(self) -> Generator[None]:
        self.requests += 1
        try:
            yield
        finally:
            self.requests -= 1
            self.used = time.monotonic()

    def close(self) -> None:
        self.session.close()
        self.outbox.close()
        if self.token_watch:
            self.token_watch.cancel()


class McpEndpoint:
    def __init__(self, make_view: MakeView) -> None:
        self._make_view = make_view
        self._clients: dict[_Key, _Client] = {}
        self._tasks = Tasks()
        self._swept = time.monotonic()
        self._opened_since = 0

    async def serve(self, request: WebRequest, server: str | None) -> None:
        """Raises HttpError."""
        version = request.headers.get("mcp-protocol-version")
        if request.method == "POST":
            return await self._post(request, server, version)
        if (
            request.method not in ("GET", "DELETE")
            or version not in (None, *mcp.LEGACY)
            or (version is None and "mcp-session-id" not in request.headers)
        ):
            raise HttpError(405, "Use POST.", headers={"allow": "POST"})
        key, client = self._session_of(request, server)
        if request.method == "DELETE":
            self._forget(key)
            return await request.reply(200)
        if not request.accepts("text/event-stream"):
            raise HttpError(406, "Accept must allow text/event-stream.")
        with client.at_work():
            await request.stream(client.outbox.reopen())
        client.hung_up = True
        return None

    def _session_of(self, request: WebRequest, server: str | None) -> tuple[_Key, _Client]:
        if "mcp-session-id" not in request.headers:
            raise HttpError(400, "The header Mcp-Session-Id is missing. Send initialize first.")
        key = (server, request.token, False, request.headers["mcp-session-id"])
        if key not in self._clients:
            raise HttpError(404, "This session is over. Send initialize again.")
        return key, self._clients[key]

    async def _open(self, token: str | None, server: str | None, name: str, *, anonymous: bool) -> _Client:
        key = (server, token, anonymous, name)
        if client := self._clients.get(key):
            return client
        self._opened_since += 1
        self.forget_departed()
        if len(self._clients) >= _MAX_SESSIONS:
            raise HttpError(503, f"{errors.BUSY}: {_MAX_SESSIONS} sessions are in use.", _NOTHING_RAN)
        try:
            # A client that is known by its name is the same one after it has been forgotten.
            session = hashlib.sha256(codec.dumps(key)).hexdigest()[:12]
            client = _Client(self._make_view, server, session, anonymous=anonymous)
            client.session.view.take_token(token)
            if isinstance(client.session.view, ServerView):
                await client.session.view.server()
        except Fault as fault:
            if fault.code == errors.NOT_FOUND:
                raise HttpError(404, str(fault)) from None
            raise HttpError(503, str(fault), _NOTHING_RAN) from None
        if self._clients.setdefault(key, client) is client and token:
            client.token_watch = self._tasks.start(self._forget_when_revoked(key, client))
        return self._clients[key]

    async def _forget_when_revoked(self, key: _Key, client: _Client) -> None:
        """Its streams, and its calls in flight, end with it."""
        await client.session.view.until_revoked()
        self._forget(key)

    def forget_departed(self) -> None:
        """Clients need not say that they leave. So the silent ones go in time, and sooner to make room."""
        now, most_held = time.monotonic(), max(1, min(limit("MAX_WORKERS"), limit("MAX_INFLIGHT")) // 2)
        crowded = len(self._clients) >= _MAX_SESSIONS or self._opened_since > most_held // 8
        if not crowded and now - self._swept < _SWEEP_SECONDS:
            return
        self._swept, self._opened_since = now, 0
        silent = [(key, client) for key, client in self._clients.items() if not client.requests]
        held = sum(client.session.holdings for _, client in silent)
        for key, client in sorted(silent, key=lambda item: (not item[1].hung_up, item[1].used)):
            expired = now - client.used > (_DEPARTED_SECONDS if client.hung_up else _IDLE_SECONDS)
            holds_too_much = held > most_held and client.session.holdings
            if expired or holds_too_much or len(self._clients) > _MAX_SESSIONS * 0.95:
                held -= client.session.holdings
                self._forget(key)

    def _forget(self, key: _Key) -> None:
        async def release() -> None:
            with suppress(Fault):
                await client.session.view.close()

        client = self._clients.pop(key)
        client.close()
        self._tasks.start(release())

    def close(self) -> None:
        for client in self._clients.values():
            client.close()

    async def _post(self, request: WebRequest, server: str | None, version: str | None) -> None:
        if not request.accepts("application/json"):
            raise HttpError(406, "Accept must allow application/json and text/event-stream.")
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise HttpError(415, "Content-Type must be application/json.")
        message: Message | list[bytes] = {}
        try:
            message = protocol.parse(await request.body())
            if isinstance(message, list):
                if "mcp-session-id" not in request.headers:
                    raise RpcError(mcp.INVALID_REQUEST, "A batch needs a session of revision 2025-03-26.")
                return await self._batch(request, self._session_of(request, server)[1], message)
            return await self._message(request, server, version, message)
        except RpcError as error:
            id = protocol.id_of(message) if isinstance(message, dict) else b"null"
            return await request.reply(_STATUS.get(error.code, 400), protocol.error_response(error, id))

    async def _message(
        self, request: WebRequest, server: str | None, version: str | None, message: Message
    ) -> None:
        method = protocol.method_of(message)
        meta = protocol.meta_of(message)
        modern = version not in (None, *mcp.LEGACY) or mcp.VERSION_KEY in meta or method == "server/discover"
        if method == "initialize" and mcp.VERSION_KEY not in meta and version != mcp.MODERN:
            modern = False
            request.extra_headers["mcp-session-id"] = name = os.urandom(16).hex()
            client = await self._open(request.token, server, name, anonymous=False)
        elif modern:
            name = request.query("client") or str(as_object(meta.get(mcp.CLIENT_INFO_KEY)).get("name"))
            client = await self._open(request.token, server, name, anonymous=True)
        else:
            client = self._session_of(request, server)[1]
        outbox = Outbox()
        exchange = client.session.accept(message, outbox.put, outbox)
        client.used, client.hung_up = time.monotonic(), False
        if not exchange:
            if modern and version != mcp.MODERN:
                raise mcp.unsupported_version(version)
            return await request.reply(202)
        if client.requests >= max(1, limit("MAX_INFLIGHT") // 2):  # all clients share one place on the bus
            cause = f"This client has {client.requests} requests in flight, half of PIPEYARD_MAX_INFLIGHT."
            raise HttpError(429, f"{errors.BUSY}: {cause} Nothing ran.", {"retry-after": "1"})
        if modern:
            exchange.modern = True
            await _check_headers(request, exchange, client.session)
        elif method == "initialize" and exchange.param("protocolVersion") not in _VERSIONS:
            exchange.params.pop("protocolVersion", None)

        async def respond() -> None:
            with client.at_work(), closing(outbox):
                parts, code = await client.session.respond(exchange)
                outbox.finish(b"".join(parts), _STATUS.get(code or 0, 200) if modern else 200)

        task = self._tasks.start(respond())
        try:
            return await request.answer(outbox)
        finally:
            # In the older protocol a lost connection is no cancellation.
            if modern or exchange.needs_listener:
                task.cancel()

    async def _batch(self, request: WebRequest, client: _Client, members: list[bytes]) -> None:
        with client.at_work():
            answer = await client.session.respond_to_batch(members, client.outbox.put)
        await request.reply(200 if answer else 202, answer or b"")


async def _check_headers(request: WebRequest, exchange: Exchange, session: Session) -> None:
    """The order is the specification's: a client that contradicts itself is told that first."""

    def expect(header: str, wanted: object) -> None:
        given = request.headers.get(header)
        text = None if given is None else mcp_headers.decode(given)
        same = text == wanted or (
            text and isinstance(wanted, str) and text.partition(".0")[::2] == (wanted, "")
        )
        if not same or header in request.repeated or (given is not None and text is None):
            raise RpcError(mcp.HEADER_MISMATCH, f"The header {header} does not match the body.")

    exchange.check_envelope()
    expect("mcp-protocol-version", exchange.version)
    expect("mcp-method", exchange.method)
    key = mcp_headers.name_key(exchange.method)
    if key and key in exchange.params:
        expect("mcp-name", exchange.param(key))
    exchange.check_version()
    if exchange.method == "tools/call":
        for fresh in (False, True):  # the client may have a newer list than we do
            try:
                schema = await session.view.schema_of(exchange.text("name"), fresh=fresh)
                if b"x-mcp-header" in codec.dumps(schema):
                    for header, text in mcp_headers.mirrored(schema, exchange.param("arguments")):
                        expect(header, text)
            except Fault:  # the call itself will report it
                pass
            except RpcError:
                if not fresh:
                    continue
                raise
            return
