"""Each session's open turns. A step of one counts only once it is stored, and this is where all are stored."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Coroutine, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from msgspec import structs

from ...bus import errors
from ...bus.contracts import history
from ...bus.contracts.agents import SERVICE, Turn
from ...bus.errors import Refused
from ...bus.system import launch
from ...bus.system.limits import exceeded, limit
from ...bus.system.tasks import News, within
from ...bus.system.text import one_line
from ..config import notify
from ..runtime.presence import Presence
from ..runtime.worker import Worker
from . import history_records, notifications, turn_rules
from .budgets import Budgets
from .environments import Environments
from .store import SessionRecord, SessionStore, TurnRecord
from .turn_states import Cleared, Event, Held, ToldToStop, after, allows, due, next_of

_UNSURE_SECONDS = 10  # a crash may have taken the history's records of turns that ended this long before it
_RETRY_SECONDS = 1
_SETTLING_SECONDS = 5


class Inboxes:
    def __init__(
        self,
        worker: Worker,
        store: SessionStore,
        see_through: Callable[[TurnRecord], Coroutine[Any, Any, None]],
    ) -> None:
        """`see_through` takes a turn from where it is to its end."""
        self._worker, self._store, self._see_through = worker, store, see_through
        self.environments = Environments()
        self.budgets = Budgets(store)
        self._presence = Presence(worker, SERVICE, launch.TURNS_LOCK)
        self._open: dict[str, dict[str, TurnRecord]] = {}  # by session, in order
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._troubles: dict[str, str] = {}  # why the next step of a turn cannot be stored
        self._paused = Counter[str]()  # by session: the stops and deletes that are under way
        self._closed = Counter[str]()  # the deletes alone
        self._news = News()
        self._settling_until = 0.0
        self.is_awake = False  # somebody has asked this supervisor for work, and not only looked
        self.cut_off: set[str] = set()  # the turns whose agents ended with the last generation

    # After a restart

    def take_up(self, is_running: Callable[[str], bool], *, awake: bool) -> None:
        """What the last generation left. `is_running` tells of a session's agent."""
        self.is_awake, self._settling_until = awake, time.monotonic() + _SETTLING_SECONDS
        self.environments.forget_all_but(self._store.sessions)
        for record in self._store.last_ended(_UNSURE_SECONDS):
            self._tell_history(record, again=True)
        for record in self._store.open_turns():
            self._open.setdefault(record.session_id, {})[record.id] = record
            if record.life.offered_at and not is_running(record.session_id):
                self.cut_off.add(record.id)
        with suppress(Refused):  # the next prompt's sender hears of it
            self._presence.has_work() if self._open else self._presence.has_no_work()
        for session_id in list(self._open):
            self._advance(session_id)
        self.announce()

    def wake(self) -> None:
        if not self.is_awake:
            self.is_awake = True
            if self._open:
                self._settling_until = time.monotonic() + _SETTLING_SECONDS
            self._presence.resumed()
            self.announce()

    async def settled(self) -> None:
        """Returns once what the inboxes show is true, and not what was so before the restart."""

        def is_settled(session_id: str) -> bool:
            if not (head := self.head(session_id)) or head.id in self.needing_person(session_id):
                return True
            can_start = self.is_awake and self.environments.of(session_id) is not None
            return (
                head.id not in self.cut_off
                and head.life.hold != "restart"
                and (can_start or head.life.is_with_agent)
            )

        while (left := self._settling_until - time.monotonic()) > 0 and not all(map(is_settled, self._open)):
            await self.changed(left)
        self._settling_until = 0

    def close(self) -> None:
        if not self._open:
            self._presence.has_no_work()

    # Looking

    def turns_of(self, session_id: str) -> list[TurnRecord]:
        return list(self._open.get(session_id, {}).values())

    def head(self, session_id: str) -> TurnRecord | None:
        """The turn that the agent has, or gets next."""
        records = self.turns_of(session_id)
        position = next_of([record.life for record in records])
        return None if position is None else records[position]

    def is_behind_another(self, record: TurnRecord) -> bool:
        records = self.turns_of(record.session_id)
        positions = due([other.life for other in records], paused=False)
        return all(records[position].id != record.id for position in positions)

    def heads(self) -> Iterator[TurnRecord]:
        return filter(None, map(self.head, self._open))

    def needing_person(self, session_id: str) -> dict[str, Held]:
        """The session's turns that nobody else can move, by ID, each with the hold that stands before it."""
        records, head = self.turns_of(session_id), self.head(session_id)
        blockage = head and self._still_needing_person(head)
        found: dict[str, Held] = {}
        for record in records:
            held = record.life.held if record.life.hold == "failure" else blockage
            if held and not record.life.stop_key:
                found[record.id] = held
        return found

    def _still_needing_person(self, head: TurnRecord) -> Held | None:
        """A turn's own task sees a moment later that its hold has passed."""
        has_passed = {
            "limit": True,
            "restart": self.is_awake,
            "visit": not self._store.visitor(head.session_id),
            "environment": self.environments.of(head.session_id) is not None,
        }
        return None if has_passed.get(head.life.hold or "") else head.life.held

    def is_moving(self, session_id: str) -> bool:
        """Whether it has a turn that will end with nobody there."""
        return (head := self.head(session_id)) is not None and not self._still_needing_person(head)

    def is_open(self, record: TurnRecord) -> bool:
        return record.id in self._open.get(record.session_id, {})

    def current(self, record: TurnRecord) -> TurnRecord:
        return self._open.get(record.session_id, {}).get(record.id) or self._store.turn(record.id) or record

    def shown(self, record: TurnRecord, text: str = "", answer: str = "") -> Turn:
        turn = record.shown(text, answer)
        if turn.is_open:
            is_named = record.session != record.session_id
            turn.at_risk = self.environments.at_risk(record.session_id) if is_named else []
            if held := self.needing_person(record.session_id).get(record.id):
                turn.needs_person, turn.hold, turn.reason = True, held.hold, held.reason
        if trouble := self._troubles.get(record.id):
            turn.state, turn.reason = "waiting", trouble
        return turn

    def whole(self, record: TurnRecord) -> Turn:
        return self.shown(record, self._store.text(record), self._store.text(record, "answer"))

    async def changed(self, seconds: float | None = None) -> None:
        await within(seconds, self._news.wait())

    def announce(self) -> None:
        self._news.tell()
        holds = {head.life.hold for head in self.heads()}
        stuck = (
            next(iter(inbox.values())).session
            for session_id, inbox in self._open.items()
            if any(held.hold != "visit" for held in self.needing_person(session_id).values())
        )
        self._presence.tell(
            busy=None in holds, will_go_on=bool(holds & {"limit", "visit"}), stuck=tuple(stuck)
        )

    # Changing

    def require_undeleted(self, session: SessionRecord) -> None:
        """A caller may have waited long, as for an approval, since it found the session."""
        if self._closed[session.id] or (session.name and session.id not in self._store.sessions):
            raise Refused(errors.NOT_FOUND, f"The session {session.title} was deleted.")

    def add(self, session: SessionRecord, record: TurnRecord, text: str) -> TurnRecord:
        """Raises Refused, and then nothing was added."""
        self.require_undeleted(session)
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
        life = structs.replace(record.life, rank=self._rank_for(record))
        record = structs.replace(record, batch=waiting[0].batch or waiting[0].id, life=life)
        self._presence.has_work()
        self._store.add_turn(record, text)
        self._open.setdefault(session.id, {})[record.id] = record
        self._tell_history(record)
        self._advance(session.id)
        self.announce()
        return record

    def _rank_for(self, new: TurnRecord) -> int:
        """What is sent to mend things stays ahead of its sender's held turns, however soon those are released."""
        records = self.turns_of(new.session_id)
        held = [r.life.rank for r in records if r.life.hold == "failure" and r.sender == new.sender]
        return min(held) - 1 if held else max((record.life.rank for record in records), default=0)

    def apply(self, records: Sequence[TurnRecord], event: Event, answer: str = "", **facts: object) -> None:
        """One step of these turns of one session, if they can take it. Raises Refused, and then none has moved."""
        before = [now for record in records if allows((now := self.current(record)).life, event)]
        moved = [structs.replace(record, life=after(record.life, event), **facts) for record in before]
        if not moved:
            return
        for other, consequence in self._consequences(moved[0]):
            before.append(other)
            moved.append(structs.replace(other, life=after(other.life, consequence)))
        # No receipt would tell of these after a power cut, nor of the end of a turn that no agent got.
        durable = isinstance(event, ToldToStop | Cleared) or any(
            r.life.ending and not r.life.admitted for r in moved
        )
        self._store.save_turns(moved, answer, moved[0].tokens - before[0].tokens, durable=durable)
        session_id = moved[0].session_id
        inbox = self._open[session_id]
        for old, record in zip(before, moved, strict=True):
            inbox[record.id] = record
            if not record.life.offered_at or record.life.ending:
                self.cut_off.discard(record.id)
            if record.life.ending:
                del inbox[record.id]
                self._tasks.pop(record.id, None)
            elif record.life.hold == "failure" and (task := self._tasks.pop(record.id, None)):
                task.cancel()
            if (old.life.state, old.life.reason) != (record.life.state, record.life.reason):
                self._tell_history(record)
        if not inbox:
            del self._open[session_id]
        self._notify(before, moved)
        self._advance(session_id)
        self.announce()

    def queued_behind(self, record: TurnRecord) -> list[TurnRecord]:
        """The turns that would be held if the work of this one is not done."""
        sender = self._origin_of(record).sender
        return [
            other
            for other in self.turns_of(record.session_id)
            if other.id != record.id
            and other.sender == sender
            and other.life.phase in ("queued", "held")
            and not (other.life.hold == "failure" or other.life.stop_key or other.mends)
        ]

    def _origin_of(self, record: TurnRecord) -> TurnRecord:
        """The turn whose work this one does."""
        return (record.mends and self._store.turn(record.mends)) or record

    def _is_carried_on(self, ended: TurnRecord) -> bool:
        """By the turn that asks for the rest after a restart, or by the one that it steered. Then that one decides."""
        return any(
            self._origin_of(other).sender == self._origin_of(ended).sender
            for other in self.turns_of(ended.session_id)
            if other.id != ended.id and (other.mends or (ended.life.has_joined and other.life.is_with_agent))
        )

    def _consequences(self, record: TurnRecord) -> list[tuple[TurnRecord, Event]]:
        life, session = record.life, self._store.sessions.get(record.session_id)
        if not (life.ending and session and turn_rules.holds_what_follows(life, session.rules)):
            return []
        if self._is_carried_on(record) or not (behind := self.queued_behind(record)):
            return []
        prompt = one_line(self._store.text(self._origin_of(record), most=200), 60)
        fix = f"`pipeyard agent resume {session.title}` releases it, and `agent stop` takes it back."
        held = Held("failure", f'It was queued behind "{prompt}", which ended as {life.ending}. {fix}')
        return [(other, held) for other in behind]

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
        for position in due([record.life for record in records], paused=bool(self._paused[session_id])):
            if (record := records[position]).id not in self._tasks:
                self._tasks[record.id] = self._worker.spawn(self._see_through(record))

    def _tell_history(self, record: TurnRecord, *, again: bool = False) -> None:
        # If the supervisor is gone, the next worker tells it again.
        self._worker.spawn(
            self._worker.bus.ask(history.ADD(history_records.of_turn(self._store, record, again=again)))
        )

    def _notify(self, before: list[TurnRecord], moved: list[TurnRecord]) -> None:
        """Once for each kind of event."""
        session = self._store.sessions.get(moved[0].session_id)
        if not (session and session.name) or session.job:  # a job speaks for its sessions
            return
        is_last, told = not self.turns_of(session.id), set[str]()
        for old, record in zip(before, moved, strict=True):
            news = notifications.of_step(session, old.life, record, is_last=is_last)
            if news and news.event not in told:
                told.add(news.event)
                facts = {"EVENT": news.event, "MESSAGE": news.message, "SESSION_NAME": news.session}
                self._worker.spawn(notify.run(news.folder, news, facts))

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
