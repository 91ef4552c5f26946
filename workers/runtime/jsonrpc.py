"""Our end of a JSON-RPC conversation: it matches answers to requests, and reads past junk.

MCP and the Agent Client Protocol each add how they send, and which methods the other end may use.
"""

import asyncio
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec import Raw

from ...bus import codec, errors
from ...bus.codec import Json, as_object
from ...bus.contracts.mcp import RpcError, id_at_an_end, member, proper_error
from ...bus.errors import Fault, Refused
from ...bus.system.limits import exceeded

Message = dict[str, Raw]
_MESSAGE_START = re.compile(rb'\{\s*"(?:jsonrpc|id|result|error|method)"')


class ServerLost(Fault):
    """The other end is gone."""


class JsonRpcPeer(ABC):
    """Every request gets an id of ours, so callers cannot collide."""

    def __init__(self) -> None:
        self.on_message: Callable[[str, Message, int | None], None] = lambda _method, _message, _id: None
        self.on_late_answer: Callable[[int], None] = lambda _: None
        self.on_lost: Callable[[str], None] = lambda _: None
        self.cause: str | None = None  # why the other end is gone
        self._last_id = 0
        self._answers: dict[int, asyncio.Future[Message]] = {}

    @property
    @abstractmethod
    def name(self) -> str:
        """What error messages call the other end."""

    @abstractmethod
    def _may_send(self, method: str, *, behind_junk: bool) -> bool:
        """Whether the other end uses this method. A debug line of its own may quote what we sent."""

    @abstractmethod
    def _skipped(self, data: bytes) -> None:
        """Output that is not JSON-RPC."""

    def next_id(self) -> int:
        self._last_id += 1
        return self._last_id

    def _expect(self, id: int) -> asyncio.Future[Message]:
        """The answer to a request that is about to be sent. Call `_forget` when it is no longer awaited."""
        if self.cause:
            raise _LostEarlier(errors.UNAVAILABLE, self.cause)
        self._answers[id] = answer = asyncio.get_running_loop().create_future()
        return answer

    def _forget(self, id: int) -> None:
        answer = self._answers.pop(id)
        if answer.done() and not answer.cancelled():
            answer.exception()  # or asyncio would log it as never retrieved

    def receive(self, data: bytes, related: int | None = None) -> bool:
        """Take one message, which came on the stream of request `related`. True if it is that one's answer."""
        message = self._parse(data)
        if message is None:
            return self._receive_odd(data, related)
        if isinstance(method := member(message, "method"), str):
            self.on_message(method, message, related)
            return False
        id: Any = member(message, "id")
        if id is None:
            id = related
        elif isinstance(id, str) and id.isdecimal() and len(id) < 20:
            id = int(id)
        answer = self._answers.get(id) if isinstance(id, int) else None
        if answer and not answer.done():
            answer.set_result(message)
        elif isinstance(id, int):
            self.on_late_answer(id)
        return id == related

    def _receive_odd(self, data: bytes, related: int | None) -> bool:
        try:
            codec.check_depth(data, f"an answer of {self.name}")
        except Fault as fault:
            if related or id_at_an_end(data):  # or else it is junk, and nobody's
                self._refuse(data, related, fault)
                return True
        if data.lstrip().startswith(b"[{"):  # a batch
            with suppress(ValueError):
                return any([self.receive(codec.dumps(item), related) for item in codec.loads(data)])  # noqa: C419
        self._skipped(data)
        return False

    def _parse(self, data: bytes) -> Message | None:
        """Also finds a message behind junk that was printed without a newline."""
        start = 0
        for _ in range(8):
            with suppress(ValueError):
                message = codec.fields(data[start:] if start else data)
                if self._is_for_us(message, behind_junk=start > 0):
                    return message
            if data.lstrip()[:2] == b"[{" or not (match := _MESSAGE_START.search(data, start + 1)):
                break
            start = match.start()
        return None

    def _is_for_us(self, message: Message, *, behind_junk: bool) -> bool:
        if "method" not in message:
            return ("id" in message or "jsonrpc" in message) and ("result" in message or "error" in message)
        # JSON logs have a `method` too.
        return "jsonrpc" in message and self._may_send(
            str(member(message, "method")), behind_junk=behind_junk
        )

    def too_long(self, ends: bytes, related: int | None = None) -> None:
        self._refuse(ends, related, exceeded("MAX_MESSAGE_BYTES", f"The size of an answer of {self.name}"))

    def _refuse(self, ends: bytes, related: int | None, fault: Fault) -> None:
        shown = id_at_an_end(ends) or b""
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


class _LostEarlier(ServerLost, Refused):
    """So the request was never sent."""


def request_bytes(id: int, method: str, params: bytes) -> bytes:
    return b'{"jsonrpc":"2.0","id":%d,"method":%s,"params":%s}' % (id, codec.dumps(method), params)


def has_failed(answer: Message) -> bool:
    """Some peers put an empty `error` beside every result."""
    return "error" in answer and bytes(answer["error"]) not in (b"null", b"false")


def result_of(answer: Message) -> Json:
    """Raises RpcError if the answer is an error."""
    if has_failed(answer):
        error = proper_error(member(answer, "error"))
        raise RpcError(error["code"], error["message"], error.get("data"))
    return as_object(member(answer, "result"))
