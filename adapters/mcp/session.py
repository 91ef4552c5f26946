"""One MCP client's conversation, in either era and over any transport."""

import asyncio
import os
import traceback
from collections.abc import Callable
from contextlib import closing, suppress

import msgspec
from msgspec import Raw

from ...bus import codec, errors
from ...bus.codec import Json, as_list, as_object
from ...bus.contracts import mcp, servers
from ...bus.contracts.held_notes import HeldNotes
from ...bus.contracts.mcp import Asker, RpcError
from ...bus.contracts.profiles import known_as
from ...bus.errors import Fault
from ...bus.operation import Note
from ...bus.origin import acting_for
from ...bus.system.tasks import Tasks
from . import input_requests, protocol_versions
from .exchange import LOG_LEVELS, Backlog, Channel, Exchange, OnNote, Outcome, Questions, Send
from .view import View

Message = dict[str, Raw]

BATCHING_VERSIONS = ("2025-03-26", "2024-11-05")
_LEGACY_ONLY = ("initialize", "ping", "logging/setLevel", "resources/subscribe", "resources/unsubscribe")
_LIST_FILTERS = {
    f"notifications/{name}/list_changed": f"{name}ListChanged" for name in ("tools", "prompts", "resources")
}
_SUBSCRIBE_SECONDS = 90
_MOST_UNREAD_NEWS = 64 << 10  # bytes. An HTTP client may never open the stream that they wait for.


def parse(data: bytes) -> Message | list[bytes]:
    """A message, or the members of a batch. Raises RpcError."""
    try:
        codec.check_depth(data, "the message")
        return codec.fields(data)
    except Fault as fault:
        raise RpcError(mcp.INVALID_REQUEST, str(fault)) from None
    except ValueError:
        try:
            value = codec.loads(data)
        except ValueError:
            raise RpcError(mcp.PARSE_ERROR, "Parse error: this is not JSON.") from None
    if not as_list(value):
        raise RpcError(mcp.INVALID_REQUEST, "A message must be a JSON object.")
    return [codec.dumps(member) for member in value]


def error_response(error: RpcError, id: bytes = b"null") -> bytes:
    return b'{"jsonrpc":"2.0","id":%s,"error":%s}' % (id, codec.dumps(error.error))


def id_of(message: Message) -> bytes:
    id = bytes(message.get("id", b"null"))
    return id if id[:1] in b'"-0123456789' else b"null"


def method_of(message: Message) -> str | None:
    """None for an answer. Raises RpcError unless the message is JSON-RPC."""
    method = mcp.member(message, "method")
    if bytes(message.get("jsonrpc", b"")) != b'"2.0"':
        raise RpcError(mcp.INVALID_REQUEST, 'A message needs "jsonrpc": "2.0".')
    if method is None and "id" in message and ("result" in message or "error" in message):
        return None
    if not isinstance(method, str):
        raise RpcError(mcp.INVALID_REQUEST, "A request needs a method.")
    if "id" in message and id_of(message) == b"null":
        raise RpcError(mcp.INVALID_REQUEST, "A request's id must be a string or a number.")
    return method


def meta_of(message: Message) -> Json:
    try:
        params = bytes(message.get("params", b""))
        return as_object(mcp.member(codec.fields(params), "_meta")) if b'"_meta"' in params else {}
    except ValueError:
        return {}


def _with_prefix(note: Note[bytes], prefix: str) -> Note[bytes]:
    """An update of a resource, under the URI by which the client knows it."""
    message = as_object(codec.loads(note.value))
    if message.get("method") != "notifications/resources/updated":
        return note
    message["params"]["uri"] = prefix + str(message["params"].get("uri"))
    return Note([codec.dumps(message)], bytes, lambda _: None)


class Session:
    def __init__(
        self,
        view: View,
        send: Send,
        backlog: Backlog | None = None,
        *,
        anonymous: bool = False,
        client: str = "",
    ) -> None:
        """`send` reaches the client outside any request. An `anonymous` session may stand for many clients.

        `client` is the name that it had in an earlier process, if any.
        """
        self.view, self.send, self._backlog, self._anonymous = view, send, backlog, anonymous
        self.version: str | None = None  # agreed by `initialize`
        self._asker = Asker(f"{view.context.client}/{view.context.session}", log_level="info", paced=True)
        self._asker.client = client or servers.client_of(view.context)
        self._questions = Questions()
        self._pauses = input_requests.Pauses()
        self._channel = Channel(self._asker, send, self._questions, backlog)
        self._channel.most_unread = _MOST_UNREAD_NEWS
        self._following: asyncio.Task[None] | None = None  # list changes
        self._subscriptions: dict[str, asyncio.Task[Outcome]] = {}  # by URI
        self._background = Tasks()
        self.running: dict[bytes, asyncio.Task[object]] = {}  # by request id, for cancellation

    @property
    def holdings(self) -> int:
        """How many servers and subscriptions are kept up for this client while it is silent."""
        return len(self._subscriptions) + len(self.view.private_names)

    @property
    def is_paused(self) -> bool:
        """Whether a call is waiting for the client to come back with answers."""
        return len(self._pauses) > 0

    def accept(self, message: Message, send: Send, backlog: Backlog | None = None) -> Exchange | None:
        """A request becomes an exchange, to be given to `respond`. Anything else is dealt with. Raises RpcError."""
        method = method_of(message)
        if method is None:
            self._questions.answered({key: codec.loads(value) for key, value in message.items()})
        elif "id" not in message:
            self._notified(method, as_object(mcp.member(message, "params")))
        else:
            asker = self._asker
            if self._anonymous:
                asker = msgspec.structs.replace(asker, session=os.urandom(8).hex())
            return Exchange(message, method, asker, send, self._questions, backlog or self._backlog)
        return None

    def _notified(self, method: str, params: Json) -> None:
        if method == "notifications/cancelled":
            if not self._anonymous and (task := self.running.get(codec.dumps(params.get("requestId")))):
                task.cancel()
        elif method == "notifications/roots/list_changed":

            async def tell() -> None:
                with suppress(Fault):
                    await self.view.tell_own_servers(mcp.notification(method))

            self._background.start(tell())

    async def respond(self, exchange: Exchange) -> tuple[list[bytes], int | None]:
        """The response in parts, and its error code if it has one."""
        id, task = exchange.id, asyncio.current_task()
        assert task
        self.running[id] = task
        try:
            outcome = await self._outcome(exchange)
        except RpcError as error:
            outcome = Outcome(codec.dumps(error.error), error=True, modern=exchange.modern)
        finally:
            self.forget(id, task)
        data = protocol_versions.restate(
            outcome, exchange.method, modern=exchange.modern, server_info=self.view.info
        )
        head = b'{"jsonrpc":"2.0","id":%s,"%s":' % (id, b"error" if outcome.error else b"result")
        return [head, data, b"}"], as_object(codec.loads(data)).get("code", 0) if outcome.error else None

    def forget(self, id: bytes, task: asyncio.Task[object]) -> None:
        """Unless a later request has taken its id."""
        if self.running.get(id) is task:
            del self.running[id]

    async def respond_to_batch(self, members: list[bytes], send: Send) -> bytes | None:
        if self.version not in BATCHING_VERSIONS:
            raise RpcError(mcp.INVALID_REQUEST, "Batches ended with protocol revision 2025-03-26.")

        async def one(member: bytes) -> bytes | None:
            try:
                message = parse(member)
                if isinstance(message, list):
                    raise RpcError(mcp.INVALID_REQUEST, "A batch cannot hold a batch.")
                exchange = self.accept(message, send)
            except RpcError as error:
                return error_response(error)
            return exchange and b"".join((await self.respond(exchange))[0])

        answers = await asyncio.gather(*map(one, members), return_exceptions=True)
        found = [answer for answer in answers if isinstance(answer, bytes)]
        return b"[%s]" % b",".join(found) if found else None

    async def _outcome(self, exchange: Exchange) -> Outcome:
        if not exchange.modern:
            with closing(exchange):
                return await self._serve(exchange)
        exchange.check_envelope()
        exchange.check_version()
        if exchange.method not in input_requests.METHODS:
            with closing(exchange):
                return await self._serve(exchange)
        if self._pauses.owns(exchange):
            return await self._pauses.resume(exchange)
        return await self._pauses.begin(exchange, self._serve(exchange))

    async def _serve(self, exchange: Exchange) -> Outcome:
        method = exchange.method
        try:
            if method in _LEGACY_ONLY if exchange.modern else method == "subscriptions/listen":
                raise RpcError(mcp.METHOD_NOT_FOUND, "Method not found")
            if method in _LEGACY_ONLY:
                return await self._serve_legacy(exchange)
            if method == "server/discover":
                return Outcome.of({"supportedVersions": [mcp.MODERN]} | await self._description(modern=True))
            if method == "subscriptions/listen":
                return await self._listen(exchange)
            caller = await self.view.caller(thorough=method in mcp.LISTS)
            with acting_for(known_as(caller, (exchange.asker.info or {}).get("name"))):
                outcome = await self.view.handle(exchange)
            has_remarks = outcome.remarks and method == "tools/call" and not outcome.error
            return outcome.with_remarks() if has_remarks else outcome
        except RpcError:
            raise
        except Exception as error:
            if not isinstance(error, Fault):
                traceback.print_exc()
            fault = error if isinstance(error, Fault) else Fault(errors.INTERNAL, repr(error))
            if method == "tools/call":
                failed = mcp.text_result(str(fault), error=True)
                return Outcome.of(failed | {"_meta": {"pipeyard/error": fault.code}})
            raise RpcError(mcp.INTERNAL_ERROR, str(fault), {"code": fault.code}) from None

    async def _description(self, *, modern: bool) -> Json:
        catalog = await self.view.describe()
        offered = protocol_versions.capabilities(catalog, modern=modern)
        return {"capabilities": offered} | (
            {"instructions": catalog.instructions} if catalog.instructions else {}
        )

    async def _serve_legacy(self, exchange: Exchange) -> Outcome:
        if exchange.method == "initialize":
            wanted = exchange.param("protocolVersion")
            self.version = wanted if wanted in mcp.LEGACY else mcp.LEGACY[0]
            self._asker.capabilities = as_object(exchange.param("capabilities"))
            self._asker.info = as_object(exchange.param("clientInfo")) or None
            declared = self._asker.capabilities
            extensions = {key: declared[key] for key in ("extensions", "experimental") if declared.get(key)}
            self.view.declare(extensions or None)
            description = await self._description(modern=False)
            if not self._following:
                following = self.view.follow_lists(self._asker, self._channel.on_note)
                self._following = self._background.start(following)
            return Outcome.of({"protocolVersion": self.version, "serverInfo": self.view.info} | description)
        if exchange.method == "logging/setLevel":
            if exchange.text("level") not in LOG_LEVELS:
                raise RpcError(mcp.INVALID_PARAMS, f"The level must be one of {', '.join(LOG_LEVELS)}.")
            self._asker.log_level = exchange.text("level")
        elif exchange.method != "ping":
            if not (uri := exchange.text("uri")):
                raise RpcError(mcp.INVALID_PARAMS, "The uri is empty.")
            if exchange.method == "resources/unsubscribe":
                if watch := self._subscriptions.pop(uri, None):
                    watch.cancel()
            elif uri not in self._subscriptions:
                watch = await self._subscribe(uri, self._asker, self._channel.on_note)
                if isinstance(watch, Outcome):
                    return watch
                if self._subscriptions.setdefault(uri, watch) is not watch:
                    watch.cancel()
        return Outcome.of({})

    async def _subscribe(self, uri: str, asker: Asker, on_note: OnNote) -> asyncio.Task[Outcome] | Outcome:
        """The subscription once it is in place, or the server's refusal."""
        (server, own_uri), begun = await self.view.locate(uri), asyncio.Future[None]()
        await self.view.require_readable(server)
        # A standing request would wait for a server that cannot start; this one fails with the reason.
        await self.view.bus.ask(servers.CATALOG(None, to=server.reach(), timeout=_SUBSCRIBE_SECONDS))

        def on_any_note(note: Note[bytes]) -> None:
            if not begun.done():
                begun.set_result(None)
            on_note(note if own_uri == uri else _with_prefix(note, uri.removesuffix(own_uri)))

        watch = self._background.start(self.view.subscribe(server, asker, own_uri, on_any_note))
        try:
            await asyncio.wait(
                [watch, begun], timeout=_SUBSCRIBE_SECONDS, return_when=asyncio.FIRST_COMPLETED
            )
        except asyncio.CancelledError:
            watch.cancel()
            raise
        return watch.result() if watch.done() else watch

    async def _listen(self, exchange: Exchange) -> Outcome:
        wanted, early = as_object(exchange.param("notifications")), HeldNotes()
        honoured: Json = {key: True for key in _LIST_FILTERS.values() if wanted.get(key) is True}
        meta = {mcp.SUBSCRIPTION_KEY: Raw(exchange.id)}
        notify: Callable[[Json], None] = early.add  # the acknowledgement comes first

        def on_note(note: Note[bytes]) -> None:
            message = as_object(codec.loads(note.value))
            method, params = str(message.get("method")), as_object(message.get("params"))
            if "id" in message:
                refusal = RpcError(mcp.INTERNAL_ERROR, "This client can be asked things only during a call.")
                note.answer({"id": message["id"], "error": refusal.error})
            elif method == mcp.CHECKPOINT:
                note.answer(message)
            elif method == "notifications/resources/updated" or honoured.get(_LIST_FILTERS.get(method, "")):
                notify(message | {"params": params | {"_meta": as_object(params.get("_meta")) | meta}})

        tasks: list[asyncio.Task[object]] = [
            self._background.start(self.view.follow_lists(exchange.asker, on_note))
        ]
        try:
            await self.view.describe()  # by its end, the watch above has reached the supervisor
            for uri in map(str, as_list(wanted.get("resourceSubscriptions"))):
                with suppress(RpcError, Fault):  # the acknowledgement says what was honoured
                    if not isinstance(watch := await self._subscribe(uri, exchange.asker, on_note), Outcome):
                        tasks.append(watch)
                        honoured.setdefault("resourceSubscriptions", []).append(uri)
            notify, acknowledgement = exchange.notify, {"notifications": honoured, "_meta": meta}
            exchange.send(
                codec.dumps(mcp.notification("notifications/subscriptions/acknowledged", acknowledgement))
            )
            for message in early.take():
                notify(message)
            return await asyncio.Future[Outcome]()
        finally:
            for task in tasks:
                task.cancel()

    def close(self) -> None:
        for task in (*self._background, *self.running.values()):
            task.cancel()
        self._pauses.close()
        self._channel.close()
