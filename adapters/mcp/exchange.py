"""One request from an MCP client, and the way back to that client."""

import asyncio
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from msgspec import Raw, structs

from ...bus import codec
from ...bus.codec import Json, as_object
from ...bus.contracts import mcp
from ...bus.contracts.held_notes import HeldNotes
from ...bus.contracts.mcp import Asker, RpcError, Verdict
from ...bus.operation import Note, Response

Send = Callable[[bytes], None]
OnNote = Callable[[Note[bytes]], None]
LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")
_OUR_META = (mcp.VERSION_KEY, mcp.CAPABILITIES_KEY, mcp.CLIENT_INFO_KEY, mcp.LOG_LEVEL_KEY, mcp.TIMEOUT_KEY)


class Backlog(Protocol):
    """What has been sent to a client, and is still unread."""

    waiting: int  # bytes
    drained: asyncio.Event


@dataclass(slots=True)
class Outcome:
    """A result or an error, as JSON text in the dialect of one era."""

    data: bytes
    error: bool = False
    modern: bool = False
    remarks: tuple[str, ...] = ()  # ours, to be added to a tool's result

    @classmethod
    def of(cls, result: Json) -> "Outcome":
        return cls(codec.dumps(result))

    @classmethod
    def relayed(cls, response: Response[Verdict]) -> "Outcome":
        verdict = response.value
        return cls(response.blob, verdict.error, verdict.modern, verdict.remarks())

    def with_remarks(self) -> "Outcome":
        try:
            result: Json = codec.fields(self.data)
        except ValueError:
            return self
        result["content"] = [*codec.as_list(mcp.member(result, "content")), *mcp.remark_blocks(self.remarks)]
        return Outcome(codec.dumps(result), modern=self.modern)


class Questions:
    """The requests that we have sent to a client of the older protocol."""

    def __init__(self) -> None:
        # Not from 0: a late answer to a question of the session's earlier process must fit none of ours.
        self._last_id = int.from_bytes(os.urandom(3)) << 6
        self._open: dict[int, asyncio.Future[Json]] = {}

    async def ask(self, send: Send, method: str, params: object) -> Json:
        self._last_id = id = self._last_id + 1
        self._open[id] = answer = asyncio.get_running_loop().create_future()
        send(codec.dumps(mcp.notification(method, params) | {"id": id}))
        try:
            return await answer
        except asyncio.CancelledError:
            send(codec.dumps(mcp.notification("notifications/cancelled", {"requestId": id})))
            raise
        finally:
            del self._open[id]

    def answered(self, message: Json) -> None:
        id = message.get("id")
        if isinstance(id, int) and (answer := self._open.get(id)) and not answer.done():
            answer.set_result(message)


class Channel:
    """Passes a server's notifications and questions on to one client."""

    most_unread = 8 << 20  # bytes; beyond this, notifications give way to answers

    def __init__(self, asker: Asker, send: Send, questions: Questions, backlog: Backlog | None) -> None:
        self.asker, self.backlog = asker, backlog
        self.send: Send = send
        self.progress_token: object = None
        self.ask: Callable[[str, object], Any] = lambda method, params: questions.ask(
            self.send, method, params
        )
        self._asking: dict[object, asyncio.Task[None]] = {}
        self._held: tuple[HeldNotes, asyncio.Task[None]] | None = None

    def on_note(self, note: Note[bytes]) -> None:
        message = as_object(codec.loads(note.value))
        method, params = message.get("method"), as_object(message.get("params"))
        if "id" in message:
            self._asking[message["id"]] = asyncio.create_task(self._relay_question(message, note))
        elif method == mcp.CHECKPOINT:
            note.answer(message)
        elif method == "notifications/cancelled":
            if question := self._asking.pop(params.get("requestId"), None):
                question.cancel()
        elif method == "notifications/progress":
            if self.progress_token is not None:
                self.notify(message | {"params": params | {"progressToken": self.progress_token}})
        elif method == "notifications/message":
            if self._wants_log(params.get("level")):
                self.notify(message, note.value)
        elif method != mcp.WATCHING:
            self.notify(message, note.value)

    def notify(self, message: Json, data: bytes | None = None) -> None:
        """`data` is the message as text, if that is at hand."""
        if not self._held and self.backlog and self.backlog.waiting > self.most_unread:
            self._held = HeldNotes(), asyncio.create_task(self._send_held_when_drained(self.backlog))
        if self._held:
            self._held[0].add(message)
        else:
            self.send(data or codec.dumps(message))

    async def _send_held_when_drained(self, backlog: Backlog) -> None:
        await backlog.drained.wait()
        self._send_held()

    def _send_held(self) -> None:
        if self._held:
            (notes, waiting), self._held = self._held, None
            waiting.cancel()
            for message in notes.take():
                if message.get("method") != "notifications/message" or self._wants_log("warning"):
                    self.send(codec.dumps(message))

    def _wants_log(self, level: object) -> bool:
        least = self.asker.log_level
        return least in LOG_LEVELS and (
            level not in LOG_LEVELS or level in LOG_LEVELS[LOG_LEVELS.index(least) :]
        )

    async def _relay_question(self, question: Json, note: Note[bytes]) -> None:
        answer: Json = await self.ask(question["method"], question.get("params"))
        self._asking.pop(question["id"], None)
        note.answer(answer | {"id": question["id"]})

    def close(self) -> None:
        self._send_held()
        for question in self._asking.values():
            question.cancel()


class Exchange(Channel):
    def __init__(
        self,
        message: dict[str, Raw],
        method: str,
        known: Asker,
        send: Send,
        questions: Questions,
        backlog: Backlog | None,
    ) -> None:
        """`known` is what an `initialize` has told of the client. Raises RpcError."""
        self.id, self.method = bytes(message["id"]), method
        try:
            raw = message.get("params")
            self.params = {} if raw is None or bytes(raw) == b"null" else codec.fields(raw)
        except ValueError:
            raise RpcError(mcp.INVALID_PARAMS, "params must be an object.") from None
        meta = as_object(codec.loads(self.params.pop("_meta"))) if "_meta" in self.params else {}
        self.version: object = meta.get(mcp.VERSION_KEY)
        self.modern = mcp.VERSION_KEY in meta or mcp.CAPABILITIES_KEY in meta or method == "server/discover"
        self.has_envelope = self.version is not None and isinstance(meta.get(mcp.CAPABILITIES_KEY), dict)
        super().__init__(known, send, questions, backlog)
        self.request_id: str | None = None
        self.timeout = math.inf
        self.needs_listener = False  # a lost connection cancels it, in any era
        if meta:
            self._read_meta(meta)

    def _read_meta(self, meta: Json) -> None:
        known = self.asker
        self.progress_token = meta.get("progressToken")
        self.request_id = meta.get(mcp.REQUEST_ID_KEY)
        if not isinstance(meta.get(mcp.REQUEST_ID_KEY), str | None):
            raise RpcError(mcp.INVALID_PARAMS, f"{mcp.REQUEST_ID_KEY} must be a string.")
        if isinstance(milliseconds := meta.get(mcp.TIMEOUT_KEY), int | float) and 0 <= milliseconds < 1e12:
            self.timeout = milliseconds / 1000
        rest = {key: value for key, value in meta.items() if key not in _OUR_META and key != "progressToken"}
        self.asker = structs.replace(known, meta=rest, progress=self.progress_token is not None)
        if self.modern:
            level = meta.get(mcp.LOG_LEVEL_KEY)
            self.asker.capabilities = as_object(meta.get(mcp.CAPABILITIES_KEY))
            self.asker.info = as_object(meta.get(mcp.CLIENT_INFO_KEY)) or None
            self.asker.log_level = level if level in LOG_LEVELS else None
            self.asker.retries = True
        if self.request_id is not None:
            self.asker = self.asker.under(self.request_id)

    def check_envelope(self) -> None:
        if not self.has_envelope:
            raise RpcError(
                mcp.INVALID_PARAMS, f"_meta must hold {mcp.VERSION_KEY} and {mcp.CAPABILITIES_KEY}."
            )

    def check_version(self) -> None:
        if self.version != mcp.MODERN:
            raise mcp.unsupported_version(self.version)

    def param(self, key: str) -> Any:
        return mcp.member(self.params, key)

    def text(self, key: str) -> str:
        value = self.param(key)
        if not isinstance(value, str):
            raise RpcError(mcp.INVALID_PARAMS, f"{self.method} needs a string {key}.")
        return value
