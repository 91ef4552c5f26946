"""Decides whose a server's message is. A client never gets what another client caused."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

from ....bus import codec
from ....bus.codec import Json, as_object
from ....bus.contracts import mcp
from ....bus.contracts.held_notes import HeldNotes
from ....bus.contracts.mcp import Asker, RpcError
from ....bus.errors import DEADLINE, UNAVAILABLE, Fault, Refused
from ....bus.system.alarms import time_limit
from ....bus.wire import Frames
from ...runtime.worker import Job

T = TypeVar("T")
_GHOST_SECONDS = 30  # how long a cancelled call may still be the cause of a message
_WINDOW_BYTES = 8 << 20  # of notes that a paced caller may have unread
_NOTE_BYTES = 2048  # added to each note's size, since the queues of the bus also count messages
_OWN_COPIES = "Call again: each client now gets its own copy."
_SHARE_HINT = 'Set "share": "client" on this server to give each client its own copy.'


@dataclass(eq=False)
class Party:
    """A job whose caller can be told and asked things."""

    job: Job
    asker: Asker
    uris: tuple[str, ...] = ()
    shortcoming: RpcError | None = None  # a question that the client could not be asked
    _questions: dict[int, asyncio.Future[Json]] = field(default_factory=dict[int, asyncio.Future[Json]])
    _asked: int = 0
    _held: HeldNotes | None = None
    _sent: int = 0  # these three are positions in the stream of notes
    _checkpoint: int = 0
    _read: int = 0
    _restart_patience: Callable[[], None] | None = None

    async def await_patiently(self, answer: Awaitable[T]) -> T:
        """Raises Fault if the server is silent for longer than the asker's patience."""
        if (patience := self.asker.patience) is None:
            return await answer
        try:
            async with time_limit(patience) as self._restart_patience:
                return await answer
        except TimeoutError:
            message = f"The server reported no progress for {patience:g} s. It had begun, so it may have had an effect."
            raise Fault(DEADLINE, message) from None

    def progressed(self, method: str, params: object) -> None:
        if self._restart_patience:
            self._restart_patience()
        if self.asker.progress:
            self.tell(method, params)

    def tell(self, method: str, params: object = None) -> None:
        if method == "notifications/message" and not self.asker.log_level:
            return
        message = mcp.notification(method, params)
        if self._sent - self._read < _WINDOW_BYTES:
            self._send(message)
        else:
            self._held = self._held or HeldNotes()
            self._held.add(message)

    def _send(self, message: Json) -> None:
        self.job.note(data := codec.dumps(message))
        if self.asker.paced:
            self._sent += len(data) + _NOTE_BYTES
            if self._sent - self._checkpoint > _WINDOW_BYTES // 8:
                self._checkpoint, self.job.on_note = self._sent, self._answered
                self.job.note(mcp.notification(mcp.CHECKPOINT, self._sent))

    def _send_held(self) -> None:
        for message in self._held.take() if self._held else ():
            self._send(message)

    def tell_changes(self, kinds: Iterable[str]) -> None:
        for kind in () if self.uris else sorted(kinds):
            self.tell(f"notifications/{kind}/list_changed")

    async def ask(self, method: str, params: object) -> Json:
        """The client's answer, holding `result` or `error`."""
        needed = mcp.QUESTIONS.get(method)
        if needed and not _supports(self.asker.capabilities, needed, as_object(params)):
            partly = self.asker.capabilities.get(needed) is not None
            message = f"The client does not support {'this kind of ' if partly else ''}{needed}."
            self.shortcoming = RpcError(
                mcp.MISSING_CAPABILITY, message, {"requiredCapabilities": {needed: {}}}
            )
            raise RpcError(mcp.METHOD_NOT_FOUND, message)
        self._asked += 1
        id = self._asked
        self._questions[id] = answer = asyncio.get_running_loop().create_future()
        self.job.on_note = self._answered
        self.job.note(mcp.notification(method, params) | {"id": id})
        try:
            return await answer
        except asyncio.CancelledError:
            self._send(mcp.notification("notifications/cancelled", {"requestId": id}))
            raise
        finally:
            del self._questions[id]

    def _answered(self, frames: Frames) -> None:
        message = as_object(codec.loads(frames[0]))
        if message.get("method") == mcp.CHECKPOINT:
            self._read = max(self._read, int(message["params"]))
            self._send_held()
        elif (answer := self._questions.get(message.get("id", 0))) and not answer.done():
            answer.set_result(message)

    def leave(self) -> None:
        self._send_held()
        for answer in self._questions.values():
            if not answer.done():
                answer.set_exception(
                    RpcError(mcp.INTERNAL_ERROR, "The call that led to this question is over.")
                )


def _supports(capabilities: Json, needed: str, params: Json) -> bool:
    features = as_object(capabilities.get(needed))
    if needed == "elicitation" and (params.get("mode") == "url" or "url" in features):
        return params.get("mode", "form") in features
    if needed == "sampling" and (params.get("tools") or "toolChoice" in params):
        return "tools" in features
    return capabilities.get(needed) is not None


class Audience:
    def __init__(self, private: bool, roots_file: str = "") -> None:
        self.private, self._roots_file = private, roots_file
        self._rooted_by: str | None = None  # the session whose roots a shared server may have kept
        self.calls: dict[int, Party] = {}  # by our id upstream
        self.watchers: list[Party] = []
        self.watched = asyncio.Event()
        self._ghosts: dict[int, tuple[str, float]] = {}

    async def until_no_calls(self) -> None:
        while self.calls:
            await asyncio.sleep(0.02)

    def give_roots(self, party: Party) -> None:
        """An older server keeps roots for all its callers, so it is now this one's. Raises RpcError if it cannot be."""
        if not self._roots_file:
            return
        with suppress(OSError), open(self._roots_file, "w"):
            pass
        if not self.private:
            if any(other.asker.session != party.asker.session for other in self.calls.values()):
                raise RpcError(mcp.INTERNAL_ERROR, f"Several clients are calling this server. {_OWN_COPIES}")
            self._rooted_by = party.asker.session

    def admit(self, party: Party) -> None:
        """A call may have been routed before the server took another client's roots."""
        if self._rooted_by not in (None, party.asker.session):
            raise Refused(UNAVAILABLE, f"The server has taken another client's roots. {_OWN_COPIES}")

    def abandon(self, id: int, party: Party) -> None:
        """The caller has stopped waiting, but the server may still be working for it."""
        self._forget_old_ghosts()
        self._ghosts[id] = (party.asker.session, time.monotonic() + _GHOST_SECONDS)

    def answered_late(self, id: int) -> None:
        self._ghosts.pop(id, None)

    def _forget_old_ghosts(self) -> None:
        now = time.monotonic()
        self._ghosts = {id: ghost for id, ghost in self._ghosts.items() if ghost[1] > now}

    def cause_of(self, related: int | None) -> Party:
        """Raises RpcError if it cannot be known."""
        if related in self.calls:
            return self.calls[related]
        parties = list(self.calls.values())
        if self.private and not parties:
            parties = [watcher for watcher in self.watchers if not watcher.uris]
        elif related is None:
            self._forget_old_ghosts()
            sessions = {party.asker.session for party in parties} | {s for s, _ in self._ghosts.values()}
            if len(sessions) > 1:
                cause = "Several clients are calling this server, so Pipeyard cannot tell which one to ask."
                raise RpcError(mcp.INTERNAL_ERROR, f"{cause} {_SHARE_HINT}")
        else:
            parties = []
        if not parties:
            raise RpcError(
                mcp.INTERNAL_ERROR, f"No call is in flight, so there is no client to ask. {_SHARE_HINT}"
            )
        return parties[-1]
