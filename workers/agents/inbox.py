"""Each session's open turns. A step of one counts only once it is stored, and this is where all are stored."""

import asyncio
from collections import Counter
from collections.abc import Callable, Coroutine, Generator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from msgspec import structs

from ...bus import errors
from ...bus.context import Context
from ...bus.contracts import history
from ...bus.contracts.agents import Turn
from ...bus.errors import Refused
from ...bus.system import launch
from ...bus.system.limits import exceeded, limit
from ...bus.system.tasks import News
from ..runtime.worker import Worker
from . import history_records
from .store import SessionRecord, SessionStore, TurnRecord
from .turn_states import Event, ToldToStop, after, allows, due

_UNSURE_SECONDS = 10  # a crash may have taken the history's records of turns that ended this long before it
_RETRY_SECONDS = 1


class Inboxes:
    def __init__(
        self,
        worker: Worker,
        store: SessionStore,
        see_through: Callable[[TurnRecord], Coroutine[Any, Any, None]],
    ) -> None:
        """`see_through` takes a turn from where it is to its end."""
        self._worker, self._store, self._see_through = worker, store, see_through
        self._open: dict[str, dict[str, TurnRecord]] = {}  # by session, in order
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._turn_envs: dict[str, dict[str, str]] = {}  # of their senders
        self._session_envs: dict[str, dict[str, str]] = {}  # of the latest commands that named them
        self._troubles: dict[str, str] = {}  # why the next step of a turn cannot be stored
        self._paused = Counter[str]()  # by session: the stops and deletes that are under way
        self._closed = Counter[str]()  # the deletes alone
        self._news = News()
        self._reported_busy: bool | None = None

    def resume(self) -> None:
        """Take up what the last generation left."""
        for record in self._store.last_ended(_UNSURE_SECONDS):
            self._tell_history(record, again=True)
        for record in self._store.open_turns():
            self._open.setdefault(record.session_id, {})[record.id] = record
        for session_id in list(self._open):
            self._advance(session_id)
        self.announce()

    def turns_of(self, session_id: str) -> list[TurnRecord]:
        return list(self._open.get(session_id, {}).values())

    def head(self, session_id: str) -> TurnRecord | None:
        return next(iter(self._open.get(session_id, {}).values()), None)

    def is_open(self, record: TurnRecord) -> bool:
        return record.id in self._open.get(record.session_id, {})

    def current(self, record: TurnRecord) -> TurnRecord:
        return self._open.get(record.session_id, {}).get(record.id) or self._store.turn(record.id) or record

    def shown(self, record: TurnRecord, text: str = "", answer: str = "") -> Turn:
        turn = record.shown(text, answer)
        if trouble := self._troubles.get(record.id):
            turn.state, turn.reason = "waiting", trouble
        return turn

    def whole(self, record: TurnRecord) -> Turn:
        return self.shown(record, self._store.text(record), self._store.text(record, "answer"))

    async def changed(self, seconds: float | None = None) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._news.wait(), seconds)

    def announce(self) -> None:
        self._news.tell()
        # A turn that is held keeps nothing from stopping.
        busy = any(next(iter(inbox.values())).life.phase != "held" for inbox in self._open.values())
        if busy != self._reported_busy:
            self._reported_busy = busy
            self._worker.report(busy=busy)

    def named_by(self, session_id: str, context: Context) -> None:
        """A command has named the session, so its environment may start the agent. Another agent's is the last choice."""
        if launch.SESSION not in context.env or session_id not in self._session_envs:
            was_missing, self._session_envs[session_id] = session_id not in self._session_envs, context.env
            if was_missing and session_id in self._open:
                self._news.tell()

    def environment_for(self, record: TurnRecord) -> dict[str, str] | None:
        return self._turn_envs.get(record.id, self._session_envs.get(record.session_id))

    def add(self, session: SessionRecord, record: TurnRecord, text: str, env: dict[str, str]) -> None:
        """Raises Refused, and then nothing was added."""
        # The sender may have waited long, as for an approval, since it found the session.
        if self._closed[session.id] or (session.name and session.id not in self._store.sessions):
            raise Refused(errors.NOT_FOUND, f"The session {session.title} was deleted.")
        waiting = [*self.turns_of(session.id), record]
        sizes = {
            "MAX_QUEUED_TURNS": len(waiting),
            "MAX_QUEUED_PROMPT_BYTES": sum(r.text_bytes for r in waiting),
        }
        for name, size in sizes.items():
            if size > limit(name) and len(waiting) > 1:
                raise Refused(errors.BUSY, exceeded(name, f"What waits for {session.title}").message)
        if session.id not in self._store.sessions:
            self._store.save_session(session)
        self._store.add_turn(record, text)
        self._open.setdefault(session.id, {})[record.id] = record
        if launch.SESSION not in env:
            self._turn_envs[record.id] = env
        self._tell_history(record)
        self._advance(session.id)
        self.announce()

    def apply(self, records: Sequence[TurnRecord], event: Event, answer: str = "", **facts: object) -> None:
        """One step of these turns of one session, if they can take it. Raises Refused, and then none has moved."""
        before = [now for record in records if allows((now := self.current(record)).life, event)]
        moved = [structs.replace(record, life=after(record.life, event), **facts) for record in before]
        # No receipt would tell of a stop after a power cut, nor of the end of a turn that no agent got.
        durable = isinstance(event, ToldToStop) or any(r.life.ending and not r.life.admitted for r in moved)
        self._store.save_turns(moved, answer, durable=durable)
        for old, record in zip(before, moved, strict=True):
            inbox = self._open[record.session_id]
            inbox[record.id] = record
            if record.life.ending:
                del inbox[record.id]
                self._tasks.pop(record.id, None)
                self._turn_envs.pop(record.id, None)
            if not inbox:
                del self._open[record.session_id]
            if (old.life.state, old.life.reason) != (record.life.state, record.life.reason):
                self._tell_history(record)
        for session_id in {record.session_id for record in moved}:
            self._advance(session_id)
        self.announce()

    async def step(self, record: TurnRecord, event: Event, answer: str = "", **facts: object) -> None:
        """As `apply`, for a turn's own task. While the step cannot be stored, the turn waits and says why."""
        try:
            while True:
                try:
                    return self.apply([record], event, answer, **facts)
                except Refused as fault:
                    if self._troubles.get(record.id) != fault.message:
                        self._troubles[record.id] = fault.message
                        self._worker.log.say(str(fault))
                        self._news.tell()
                await asyncio.sleep(_RETRY_SECONDS)
        finally:
            self._troubles.pop(record.id, None)

    def tell_to_stop(self, session_id: str, key: str) -> None:
        """Raises Refused. The turns that no agent has are then taken back by their own tasks."""
        records = self.turns_of(session_id)
        self.apply(records, ToldToStop(key))
        for record in records:
            if not record.life.is_with_agent and (task := self._tasks.pop(record.id, None)):
                task.cancel()
        self._advance(session_id)

    def _advance(self, session_id: str) -> None:
        records = self.turns_of(session_id)
        for position in due((record.life for record in records), paused=bool(self._paused[session_id])):
            if (record := records[position]).id not in self._tasks:
                self._tasks[record.id] = self._worker.spawn(self._see_through(record))

    def _tell_history(self, record: TurnRecord, *, again: bool = False) -> None:
        # If the supervisor is gone, the next worker tells it again.
        self._worker.spawn(
            self._worker.bus.ask(history.ADD(history_records.of_turn(self._store, record, again=again)))
        )

    @contextmanager
    def paused(self, session_id: str, *, closed: bool = False) -> Generator[None]:
        """No turn begins meanwhile. Those that come are kept for afterwards, or refused if it is `closed`."""
        self._paused[session_id] += 1
        self._closed[session_id] += closed
        try:
            yield
        finally:
            self._paused -= Counter([session_id])
            self._closed -= Counter({session_id: int(closed)})
            self._advance(session_id)
