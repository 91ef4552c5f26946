"""A JSON-RPC conversation with one server. Every request gets an id of ours, so callers cannot collide."""

import asyncio
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec import Raw

from ...bus import VERSION, codec, errors
from ...bus.codec import Json, as_object
from ...bus.contracts import mcp
from ...bus.contracts.mcp import Asker, RpcError
from ...bus.errors import Fault
from ...bus.system.limits import exceeded
from ...bus.system.tasks import Tasks
from .transport import Listener, Outgoing, Transport

CLIENT_INFO = {"name": "pipeyard", "version": VERSION}
Message = dict[str, Raw]
_SERVER_NEWS = ("/progress", "/message", "/updated", "/list_changed")
_CLIENT_METHODS = ("tools/", "prompts/", "resources/", "completion/", "logging/", "server/", "initialize")
_ANSWER_START = re.compile(rb'\{\s*"(?:jsonrpc|id|result|error|method)"')


class ServerLost(Fault):
    pass


class Peer(Listener):
    transport: Transport

    def __init__(self, say: Callable[[str], None]) -> None:
        self.on_message: Callable[[str, Message, int | None], None] = lambda _method, _message, _id: None
        self.on_late_answer: Callable[[int], None] = lambda _: None
        self.on_lost: Callable[[str], None] = lambda _: None
        self.cause: str | None = None  # why the server is gone
        self._say = say
        self._last_id = 0
        self._answers: dict[int, asyncio.Future[Message]] = {}
        self._tasks = Tasks()

    @property
    def modern(self) -> bool:
        return self.transport.version == mcp.MODERN

    def next_id(self) -> int:
        self._last_id += 1
        return self._last_id

    async def request(
        self, id: int, method: str, params: bytes, asker: Asker, extra: Json | None = None
    ) -> Message:
        """The server's answer. `params` is a JSON object without `_meta`."""
        if self.cause:
            raise ServerLost(errors.UNAVAILABLE, self.cause, untouched=True)
        meta = asker.meta | extra if extra else asker.meta
        if asker.progress:
            meta = meta | {"progressToken": id}
        if self.modern:
            meta = meta | {
                mcp.VERSION_KEY: mcp.MODERN,
                mcp.CAPABILITIES_KEY: asker.capabilities,
                mcp.CLIENT_INFO_KEY: asker.info or CLIENT_INFO,
            }
            if asker.log_level:
                meta[mcp.LOG_LEVEL_KEY] = asker.log_level
        if meta:
            params = b'{"_meta":%s%s%s' % (codec.dumps(meta), b"" if params == b"{}" else b",", params[1:])
        data = b'{"jsonrpc":"2.0","id":%d,"method":%s,"params":%s}' % (id, codec.dumps(method), params)
        self._answers[id] = answer = asyncio.get_running_loop().create_future()
        try:
            await self.transport.send(Outgoing(data, method, id))
            return await answer
        except asyncio.CancelledError:
            # On modern HTTP, closing the stream was the cancellation.
            if method not in ("initialize", "server/discover") and not (
                self.modern and self.transport.remote
            ):
                self.tell(mcp.notification("notifications/cancelled", {"requestId": id}))
            raise
        finally:
            del self._answers[id]
            if answer.done() and not answer.cancelled():
                answer.exception()

    async def ask(self, method: str, params: Json | None = None, asker: Asker | None = None) -> Json:
        """A request of our own. Raises RpcError if the server answers with one."""
        return result_of(
            await self.request(self.next_id(), method, codec.dumps(params or {}), asker or Asker())
        )

    async def deliver(self, message: Json) -> None:
        await self.transport.send(Outgoing(codec.dumps(message), message.get("method")))

    def tell(self, message: Json) -> None:
        """Send a notification or an answer, without waiting."""

        async def deliver() -> None:
            with suppress(Fault):  # the next request meets the same trouble, and reports it
                await self.deliver(message)

        self._tasks.start(deliver())

    def receive(self, data: bytes, related: int | None = None) -> bool:
        message = self._parse(data)
        if message is None:
            try:
                codec.check_depth(data, f"an answer of {self.transport.name}")
            except Fault as fault:
                if related or mcp.id_at_an_end(data):  # or else it is junk, and nobody's
                    self._refuse(data, related, fault)
                    return True
            if data.lstrip().startswith(b"[{"):  # a batch, which 2025-03-26 allows
                with suppress(ValueError):
                    return any([self.receive(codec.dumps(item), related) for item in codec.loads(data)])  # noqa: C419
            shown = f": {data.decode(errors='replace')}" if self.transport.launch.verbose else ""
            self._say(f"skipped {len(data)} bytes of output that are not JSON-RPC{shown}")
            return False
        if isinstance(method := mcp.member(message, "method"), str):
            self.on_message(method, message, related)
            return False
        id: Any = mcp.member(message, "id")
        id = (
            int(id)
            if isinstance(id, str) and id.isdecimal() and len(id) < 20
            else related
            if id is None
            else id
        )
        answer = self._answers.get(id) if isinstance(id, int) else None
        if answer and not answer.done():
            answer.set_result(message)
        elif isinstance(id, int):
            self.on_late_answer(id)
        return id == related

    def _parse(self, data: bytes) -> Message | None:
        """Also finds a message behind junk that was printed without a newline."""
        start = 0
        for _ in range(8):
            with suppress(ValueError):
                message = codec.fields(data[start:] if start else data)
                if _is_for_us(message, behind_junk=start > 0):
                    return message
            if data.lstrip()[:2] == b"[{" or not (match := _ANSWER_START.search(data, start + 1)):
                break
            start = match.start()
        return None

    def too_long(self, ends: bytes, related: int | None = None) -> None:
        self._refuse(
            ends, related, exceeded("MAX_MESSAGE_BYTES", f"The size of an answer of {self.transport.name}")
        )

    def _refuse(self, ends: bytes, related: int | None, fault: Fault) -> None:
        shown = mcp.id_at_an_end(ends) or b""
        id = related or (shown.isdigit() and int(shown))
        # If the line does not show whose answer it is, it may be anyone's.
        for answer in [self._answers.get(id)] if id else list(self._answers.values()):
            if answer and not answer.done():
                answer.set_exception(fault)

    def lost(self, cause: str) -> None:
        self.cause = cause
        self.on_lost(cause)
        for answer in self._answers.values():
            if not answer.done():
                answer.set_exception(ServerLost(errors.OUTCOME_UNKNOWN, cause))


def _is_for_us(message: Message, *, behind_junk: bool) -> bool:
    """JSON logs have a `method` too, and a debug line may quote what we sent."""
    if "method" not in message:
        return ("id" in message or "jsonrpc" in message) and ("result" in message or "error" in message)
    method = str(mcp.member(message, "method"))
    if behind_junk:
        return "jsonrpc" in message and (method in mcp.QUESTIONS or method.endswith(_SERVER_NEWS))
    return "jsonrpc" in message and not method.startswith(_CLIENT_METHODS)


def result_of(answer: Message) -> Json:
    if (error := mcp.member(answer, "error")) is not None:
        error = as_object(error)
        code = error.get("code")
        raise RpcError(code if isinstance(code, int) else 0, str(error.get("message")), error.get("data"))
    return as_object(mcp.member(answer, "result"))
