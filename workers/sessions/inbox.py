"""Each session's open turns. They are on disk before they are acknowledged, and go to the agent in order."""

import asyncio
import os
import time
from collections import Counter, defaultdict
from collections.abc import Coroutine, Generator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from ...bus import errors
from ...bus.context import Context
from ...bus.contracts.transcript import Ended, Notice, TurnResult
from ...bus.contracts.turns import TurnState
from ...bus.errors import Fault, Refused
from ...bus.origin import acting_for
from ...bus.system import launch
from ...bus.system.limits import exceeded, limit
from ...bus.system.logs import Log
from ..lib.runtime import Worker
from ..lib.transcripts import Transcript
from . import chronicle, delivery, endings, limits
from .access import Archive
from .store import SessionRecord, SessionStore, TurnRecord

T = TypeVar("T")

_UNREAD_TRIES = 3
_NEEDS_ENV = "The agent must be started again, in the environment of the next command that names the session."


def new_turn_id() -> str:
    return f"turn_{os.urandom(8).hex()}"


class Inboxes:
    def __init__(self, worker: Worker, store: SessionStore, archive: Archive) -> None:
        self._worker, self._store, self._archive = worker, store, archive
        self._open: defaultdict[str, dict[str, TurnRecord]] = defaultdict(dict)  # by session, in order
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._turn_envs: dict[str, dict[str, str]] = {}  # of their senders
        self._session_envs: dict[str, dict[str, str]] = {}  # of the latest commands that named them
        self._holds = Counter[str]()  # by session: the stops and deletes that are under way
        self._closed = Counter[str]()  # the deletes alone
        self._news = asyncio.Event()
        self._reported_busy: bool | None = None

    def resume(self) -> None:
        """Take up what the last generation left."""
        chronicle.tell_again(self._worker, self._store)
        for record in self._store.open_turns():
            self._open[record.turn.session_id][record.turn.id] = record
        for session_id in list(self._open):
            self._advance(session_id)
        self._report(busy=bool(self._tasks))

    def turns_of(self, session_id: str) -> list[TurnRecord]:
        return list(self._open.get(session_id, {}).values())

    def current(self, record: TurnRecord) -> TurnRecord:
        """The object that is kept up to date for as long as the turn is open."""
        return self._open.get(record.turn.session_id, {}).get(record.turn.id, record)

    async def changed(self) -> None:
        await self._news.wait()

    def _announce(self) -> None:
        self._news.set()
        self._news = asyncio.Event()
        # A turn that waits for an environment keeps nothing from stopping.
        heads = (next(iter(turns.values())) for turns in self._open.values() if turns)
        self._report(busy=any(head.admitted or head.turn.state != "waiting" for head in heads))

    def _report(self, *, busy: bool) -> None:
        if busy != self._reported_busy:
            self._reported_busy = busy
            self._worker.report(busy=busy)

    def named_by(self, session_id: str, context: Context) -> None:
        """A command has named the session, so its environment may start the agent. Another agent's is the last choice."""
        if launch.SESSION not in context.env or session_id not in self._session_envs:
            was_missing, self._session_envs[session_id] = session_id not in self._session_envs, context.env
            if was_missing and self._open.get(session_id):
                self._announce()

    def add(self, session: SessionRecord, record: TurnRecord, env: dict[str, str]) -> None:
        """Raises Fault, and then nothing was added."""
        # The sender may have waited long, as for an approval, since it found the session.
        is_gone = self._closed[session.id] or (session.name and session.id not in self._store.sessions)
        if is_gone and not record.admitted:
            raise Refused(errors.NOT_FOUND, f"The session {session.title} was deleted.")
        if not record.admitted and len(self._open[session.id]) >= limit("MAX_QUEUED_TURNS"):
            full = exceeded("MAX_QUEUED_TURNS", f"The number of turns that wait for {session.title}")
            raise Refused(errors.BUSY, full.message)
        if session.id not in self._store.sessions:
            self._store.save_session(session)
        self._store.add_turn(record)
        chronicle.tell(self._worker, self._store, record)
        self._open[session.id][record.turn.id] = record
        if launch.SESSION not in env:
            self._turn_envs[record.turn.id] = env
        self._advance(session.id)
        self._announce()

    def _advance(self, session_id: str) -> None:
        under_way = False
        for position, record in enumerate(self._open[session_id].values()):
            may_begin = (position == 0 or (record.steer and under_way)) and not self._holds[session_id]
            under_way |= record.admitted is not None
            if (may_begin or record.admitted) and record.turn.id not in self._tasks:
                self._tasks[record.turn.id] = self._worker.spawn(self._see_through(record))

    async def _see_through(self, record: TurnRecord) -> None:
        turn = record.turn
        try:
            if not (session := self._store.sessions.get(turn.session_id)):
                raise (Refused if not record.offered_at else Fault)(
                    errors.NOT_FOUND, "The session was deleted."
                )
            with acting_for(record.caller, record.cause):
                result = await self._run(session, record)
        except Fault as fault:
            record.code = fault.code
            if fault.untouched and not record.admitted:
                cause = await delivery.cause_of(self._worker.bus, turn.session_id, fault)
                result = TurnResult("failed", reason=f"It never reached the agent. {cause}")
            else:
                result = TurnResult("interrupted", reason=fault.message)
        except Exception as bug:  # or the turns behind it would wait for ever
            record.code, result = (
                errors.INTERNAL,
                TurnResult("interrupted", reason=f"{errors.INTERNAL}: {bug!r}"),
            )
        events = await Transcript(turn.session_id).events_of(turn.id, record.position, Notice, Ended)
        self._end(record, result, events)

    async def _run(self, session: SessionRecord, record: TurnRecord) -> TurnResult:
        turn = record.turn
        for _ in range(_UNREAD_TRIES):
            if not record.admitted:
                await self._deliver(session, record)
            ended = await self._await_ending(session, record)
            if not ended.unread or record.stop_key:
                return ended.result
            record.attempt, record.admitted, record.offered_at, turn.started_at = (
                record.attempt + 1,
                None,
                None,
                None,
            )
        raise Refused(
            errors.RUNTIME_DISCONNECTED, "Each time, the agent ended before it had read the prompt."
        )

    async def _await_ending(self, session: SessionRecord, record: TurnRecord) -> Ended:
        """Meanwhile the turn is waiting whenever the agent, or a rule of its profile, has a question open."""
        bus, reasons = self._worker.bus, dict[str, str]()  # by who asks

        def asking(who: str, wording: str, subject: str) -> None:
            reasons[who] = subject and wording.format(subject)
            reason = next(filter(None, reasons.values()), "")
            if reason != record.turn.reason:
                self._set(record, "waiting" if reason else "running", reason)

        held = partial(asking, "profile", "It needs approval for {}. See `pipeyard approvals`.")
        watch = session.limits and self._worker.spawn(limits.watch_approvals(bus, session, held))
        try:
            asked = partial(asking, "agent", "It asks: {}")
            return await endings.await_ending(bus, self._archive, session, record, asked)
        finally:
            if watch:
                watch.cancel()

    async def _deliver(self, session: SessionRecord, record: TurnRecord) -> None:
        def env() -> dict[str, str] | None:
            return self._turn_envs.get(record.turn.id, self._session_envs.get(session.id))

        async def next_env() -> None:
            self._set(record, "waiting", _NEEDS_ENV)
            while env() is None:
                await self.changed()

        await self._keep_to_budget(session, record)
        settings = await self._archive.settings_for(record.context, session)
        sending = delivery.Delivery(self._worker.bus, session, record, settings, partial(self._set, record))
        record.admitted = admitted = await sending.perform(env, next_env)
        record.turn.started_at = time.time()
        self._set(record, "running", "")
        self._advance(session.id)
        reported = (admitted.permission_mode, admitted.model)
        if any(reported) and reported != (session.reported_mode, session.reported_model):
            session.reported_mode, session.reported_model = reported
            with suppress(Fault):  # it is only for showing
                self._store.update_session(session)

    async def _keep_to_budget(self, session: SessionRecord, record: TurnRecord) -> None:
        """Raises Fault unless the session has tokens left, or the owner lets this turn go ahead."""
        if (
            record.offered_at
            or record.over_budget
            or not (reason := limits.overspending(self._store, session))
        ):
            return
        self._set(record, "waiting", f"{reason} See `pipeyard approvals`.")
        try:
            always = await limits.ask_to_overspend(
                self._worker.bus, session, record.turn, reason, self._announce
            )
        except Fault as fault:
            raise Refused(fault.code, f"{reason} {fault.message}") from None
        record.over_budget = True
        if always:
            session.token_budget = None
            with suppress(Fault):  # then the owner is asked again after a restart
                self._store.update_session(session)

    def _set(self, record: TurnRecord, state: TurnState, reason: str, *, durable: bool = False) -> None:
        has_changed = (record.turn.state, record.turn.reason) != (state, reason)
        record.turn.state, record.turn.reason = state, reason
        if has_changed:
            chronicle.tell(self._worker, self._store, record)
        try:
            self._store.save_turn(record, durable=durable)
        except Fault as fault:
            self._worker.log.say(str(fault))
        self._announce()

    def _end(self, record: TurnRecord, result: TurnResult, events: Sequence[Notice | Ended] = ()) -> None:
        turn, transcript = record.turn, Transcript(record.turn.session_id)
        turn.answer, turn.usage, turn.ended_at = result.answer, result.usage, time.time()
        turn.notices += (event.text for event in events if isinstance(event, Notice))
        if not any(isinstance(event, Ended) and not event.unread for event in events):
            with suppress(OSError):  # the store has it in any case
                transcript.append(turn.id, Ended(result))
        session = self._store.sessions.get(turn.session_id)
        if session and session.token_budget and result.ending == "done" and not limits.tokens_in(turn):
            turn.notices.append(
                "The agent reported no tokens for this turn, so its budget does not count it."
            )
        if result.ending != "done":
            Log(turn.session_id).say(
                f"{turn.id} from {turn.sender} ended as {result.ending}: {result.reason}"
            )
        del self._open[turn.session_id][turn.id]
        self._tasks.pop(turn.id, None)
        self._turn_envs.pop(turn.id, None)
        # One that was taken back must stay so, for no receipt would tell after a power cut.
        self._set(record, result.ending, result.reason, durable=not record.admitted)
        self._advance(turn.session_id)

    @contextmanager
    def held(self, session_id: str) -> Generator[None]:
        """No turn begins meanwhile. Those that come are kept for afterwards."""
        self._holds[session_id] += 1
        try:
            yield
        finally:
            self._holds -= Counter([session_id])
            self._advance(session_id)

    @contextmanager
    def closed(self, session_id: str) -> Generator[None]:
        """No turn is accepted meanwhile."""
        self._closed[session_id] += 1
        try:
            yield
        finally:
            self._closed -= Counter([session_id])

    async def to_the_end(self, work: Coroutine[Any, Any, T]) -> T:
        """For a stop or a delete, which must not be left half done when its caller goes away."""
        return await asyncio.shield(self._worker.spawn(work))

    async def withdraw(self, session_id: str, stop_key: str) -> None:
        """Take back the turns that have not begun, and mark the others as told to stop."""
        await self.to_the_end(self._withdraw(session_id, stop_key))

    async def _withdraw(self, session_id: str, stop_key: str) -> None:
        with self.held(session_id):
            records = self.turns_of(session_id)
            for record in records:
                record.stop_key = stop_key
                if record.admitted:
                    self._set(record, record.turn.state, record.turn.reason)
            waiting = [record for record in records if not record.admitted]
            if tasks := [task for r in waiting if (task := self._tasks.get(r.turn.id)) and task.cancel()]:
                await asyncio.wait(tasks)
            for record in waiting:
                arrived = record.offered_at and await delivery.may_have_arrived(self._worker.bus, record)
                if record.turn.is_open:
                    record.turn.started_at = record.offered_at if arrived else None
                    reason = (
                        "It was told to stop." if arrived else "It was taken back before the agent got it."
                    )
                    self._end(record, TurnResult("stopped", reason=reason))
