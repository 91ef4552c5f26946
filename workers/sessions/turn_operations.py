"""What callers do with turns: submit one, wait for it, take an answer, and stop."""

import asyncio
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from msgspec import UNSET, structs

from ...bus import codec, errors, origin
from ...bus.aclient import AsyncClient
from ...bus.contracts import agent, supervisor, turns
from ...bus.contracts.turns import Turn
from ...bus.errors import Fault, Refused
from ...bus.operation import LOCAL_IDS, check_request_id
from ...bus.system.limits import exceeded, limit
from ..lib.transcripts import Transcript
from . import guards, launching
from .access import Access, Archive
from .finding import Finder, Reach
from .inbox import Inboxes, new_turn_id
from .store import SessionRecord, SessionStore, TurnRecord, key_of, storable
from .waits import Waits, with_earlier_failures

Tell = Callable[[str], None]  # hears, now and then, what a wait is waiting for

_PROGRESS_SECONDS = 5
_QUIET_SECONDS = 0.05  # every turn is queued for a moment, which is no news
_GRANT_SECONDS = 0.25  # how often a wait looks whether its grant has been taken back
_STOP_SECONDS = 60  # a driver gives its agent 15 s, and may then have to reopen the conversation
_STATES: dict[str | None, turns.TurnState] = {  # by Pi's stop reason
    None: "interrupted",
    "toolUse": "interrupted",
    "aborted": "stopped",
    "length": "cut",
    "error": "failed",
}


class Turns:
    def __init__(
        self, bus: AsyncClient, store: SessionStore, finder: Finder, inboxes: Inboxes, archive: Archive
    ) -> None:
        self._bus, self._store, self._finder, self._inboxes, self._archive = (
            bus,
            store,
            finder,
            inboxes,
            archive,
        )
        self._waits = Waits()

    def under(self, key: str) -> TurnRecord | None:
        record = self._store.turn_under(key)
        return record and self._inboxes.current(record)

    async def has_receipt(self, ids_of: str, request_id: str | None) -> bool:
        """Whether the supervisor knows this request ID, from a request of another kind."""
        if request_id is None:
            return False
        try:
            await self._bus.ask(supervisor.RECEIPT(supervisor.ReceiptQuery(request_id, ids_of)))
        except Fault as fault:
            if fault.code != errors.RECEIPT_NOT_FOUND:
                raise
            return False
        return True

    async def submit(self, access: Access, wish: turns.Submit) -> TurnRecord:
        check_request_id(wish.request_id)
        reach = await self._finder.reach(access, wish.session, "send")
        self._inboxes.named_by(reach.session.id, access.context)
        # A handoff's request ID is that of its own receipt.
        ids_of = LOCAL_IDS if wish.handoff else reach.ids_of
        key = key_of(ids_of, wish.request_id, wish.nonce)
        taken = not (wish.handoff or self.under(key)) and await self.has_receipt(ids_of, wish.request_id)
        if not (earlier := self.under(key)):
            if taken:
                raise errors.conflict(wish.request_id or "")
            return await self.enqueue(access, reach, wish, key)
        if earlier.turn.session_id not in self._store.sessions:
            used = f"The request ID {wish.request_id!r} was used for a session {earlier.turn.session} that was deleted."
            raise Refused(errors.REQUEST_ID_CONFLICT, f"{used} Choose a new one.")
        if earlier.turn.session_id != reach.session.id or wish.text not in (None, earlier.turn.text):
            raise errors.conflict(wish.request_id or "")
        return earlier

    async def enqueue(self, access: Access, reach: Reach, wish: turns.Submit, key: str) -> TurnRecord:
        if wish.text is None:
            message = "There is no text to send, and no turn under that request ID to come back to."
            code = errors.INVALID_ARGUMENT if wish.request_id is None else errors.RECEIPT_NOT_FOUND
            raise Refused(code, message)
        if not wish.text.strip():
            raise Refused(errors.INVALID_ARGUMENT, "There is no text to send.")
        codec.require_unicode(wish.text, "The text")
        if len(wish.text.encode()) > limit("MAX_PROMPT_BYTES"):
            raise Refused(
                errors.LIMIT_EXCEEDED, exceeded("MAX_PROMPT_BYTES", "The size of the prompt").message
            )
        await self._finder.gate.admit(access, reach.session.id, "send", text=wish.text, steer=wish.steer)
        await self._require_startable(access, reach)
        if earlier := self.under(key):  # a twin of this request came first
            return earlier
        record = self.new_record(access, reach, wish, key)
        self._inboxes.add(reach.session, record, access.context.env)
        return record

    async def _require_startable(self, access: Access, reach: Reach) -> None:
        """A sender hears at once that the agent's program or folder is missing, unless the agent is running."""
        if self._inboxes.turns_of(reach.session.id) or self._finder.calling_session(access.context):
            return
        try:
            settings = await self._archive.settings_for(reach.context, reach.session)
            launching.route_for(access.context, settings, reach.session)
        except Fault as obstacle:
            try:
                await self._bus.ask(agent.STATE(None, to=agent.route_to(reach.session.id)))
            except Fault as fault:
                if fault.code == errors.NOT_RUNNING:
                    raise Refused(obstacle.code, obstacle.message) from None

    def new_record(self, access: Access, reach: Reach, wish: turns.Submit, key: str) -> TurnRecord:
        session, own, hops = reach.session, self._finder.calling_session(access.context), wish.hops
        if own:
            at_work = [record for record in self._inboxes.turns_of(own.id) if record.admitted]
            hops = max([hops, 1, *(r.turn.hops + 1 for r in at_work or self._store.latest_turns(own.id, 1))])
        if hops > limit("MAX_HOPS"):
            passed = (
                f"Agents have passed this work on {hops - 1} times, the most that PIPEYARD_MAX_HOPS allows."
            )
            raise Refused(errors.HOP_LIMIT, f"{passed} A prompt from the owner starts the count anew.")
        turn = Turn(
            id=new_turn_id(),
            session_id=session.id,
            session=session.title,
            sender=(wish.handoff and wish.handoff.sender) or reach.sender,
            request_id=wish.request_id,
            text=wish.text or "",
            queued_at=time.time(),
            notices=guards.skipped(access.context, session),
            hops=hops,
            handoff=wish.handoff,
        )
        job = origin.CURRENT.get()
        assert job, "a turn is made for a request"
        return TurnRecord(
            turn=turn,
            key=key,
            context=storable(reach.context),
            caller=job.caller,
            cause=job.cause,
            sender_session=own and own.id,
            steer=wish.steer,
            position=Transcript(session.id).size,
        )

    async def _until(
        self,
        access: Access,
        sessions: Iterable[SessionRecord],
        is_over: Callable[[], bool],
        tell: Tell,
        seconds: float = turns.FOREVER,
        *,
        granted: bool = False,
    ) -> None:
        """Return when it is over or the time is up. Raises Fault if the grant to read is taken back."""
        sessions = list(sessions)
        began = checked_at = time.monotonic()
        until, told, told_at = began + min(seconds, access.remaining), "", 0.0
        checks_grant = access.context.served and not granted
        while not is_over() and (now := time.monotonic()) < until:
            heads = [open[0].turn for session in sessions if (open := self._inboxes.turns_of(session.id))]
            news = "; ".join(f"{turn.session} is {turn.state}. {turn.reason}".strip(" .") for turn in heads)
            pause = _GRANT_SECONDS if checks_grant else _PROGRESS_SECONDS
            if now - began < _QUIET_SECONDS:
                pause = _QUIET_SECONDS
            elif news != told or now - told_at >= _PROGRESS_SECONDS:
                told, told_at = news, now
                tell(news)
            with suppress(TimeoutError):
                async with asyncio.timeout(min(until - now, pause)):
                    await self._inboxes.changed()
            if checks_grant and not is_over() and time.monotonic() - checked_at >= _GRANT_SECONDS:
                checked_at = time.monotonic()
                for session in sessions:
                    await self._finder.reach(access, session.id, "read")

    async def await_end(
        self, access: Access, record: TurnRecord, tell: Tell, seconds: float = turns.FOREVER
    ) -> None:
        """A session may follow the turns that it sent. Anyone else needs the grant `read`."""
        session, own = (
            self._store.sessions.get(record.turn.session_id),
            self._finder.calling_session(access.context),
        )
        granted = own is not None and own.id == record.sender_session
        if access.context.served and not granted:
            await self._finder.reach(access, record.turn.session_id, "read")
        if session:
            self._inboxes.named_by(session.id, access.context)
            with self._waits.of(own, lambda: [session] if seconds and record.turn.is_open else []):
                await self._until(
                    access, [session], lambda: not record.turn.is_open, tell, seconds, granted=granted
                )

    async def _submitted_under(self, access: Access, query: turns.TurnQuery) -> TurnRecord | None:
        """A served caller's prompts are under the request IDs of its principal, and its handoffs are not."""
        whose = [query.ids_of]
        if access.context.served and query.request_id is not None and not query.of_handoff:
            with suppress(Fault):  # without an owner file it has sent none
                whose.insert(0, await access.use(lambda _, owner: owner.settings.principal))
        keys = (key_of(ids_of, query.request_id, query.nonce) for ids_of in whose)
        return next(filter(None, map(self._store.turn_under, keys)), None)

    async def find(self, access: Access, query: turns.TurnQuery, tell: Tell) -> Turn:
        found = self._store.turn(query.id) if query.id else await self._submitted_under(access, query)
        if not found:
            raise Refused(errors.RECEIPT_NOT_FOUND, "There is no such turn.")
        await self._finder.gate.require_visible(access, found.turn.session_id)
        record = self._inboxes.current(found)
        if query.of_handoff:
            return structs.replace(record.turn, text="", answer="", reason="")
        await self.await_end(access, record, tell, turns.FOREVER if query.wait else 0)
        return record.turn

    def _last_turn(self, session: SessionRecord) -> Turn | None:
        last = self._inboxes.turns_of(session.id)[:1] or self._store.latest_turns(session.id, 1)
        return with_earlier_failures(self._store, last[0].turn) if last else None

    def _busy(self, sessions: list[SessionRecord]) -> list[SessionRecord]:
        return [session for session in sessions if self._inboxes.turns_of(session.id)]

    async def wait(
        self, access: Access, wish: turns.Wait, tell: Tell, seconds: float = turns.FOREVER
    ) -> list[turns.Rested]:
        found = [(await self._finder.reach(access, name, "read")).session for name in wish.sessions]
        sessions = list({session.id: session for session in found}.values())
        for session in sessions:
            self._inboxes.named_by(session.id, access.context)

        def resting() -> list[SessionRecord]:
            return [session for session in sessions if not self._inboxes.turns_of(session.id)]

        needs_all = not wish.any or len(sessions) == 1
        own = self._finder.calling_session(access.context)
        with self._waits.of(own, lambda: self._busy(sessions) if needs_all and seconds else []):
            await self._until(
                access, sessions, lambda: len(resting()) >= (len(sessions) if needs_all else 1), tell, seconds
            )
        shown = (resting() if wish.any else None) or sessions
        return [turns.Rested(session.title, self._last_turn(session)) for session in shown]

    async def answer(self, access: Access, name: str, tell: Tell) -> Turn:
        """The answer to the session's latest prompt, and never to an earlier one."""
        session = (await self._finder.reach(access, name, "read")).session
        self._inboxes.named_by(session.id, access.context)
        with self._waits.of(self._finder.calling_session(access.context), lambda: self._busy([session])):
            await self._until(access, [session], lambda: not self._inboxes.turns_of(session.id), tell)
        last = next(iter(self._inboxes.turns_of(session.id) or self._store.latest_turns(session.id, 1)), None)
        turn = last and last.turn
        if session.path and not (turn and turn.is_open):
            turn = await self._latest_in_pi(access, session, last)
        if not turn:
            raise Refused(errors.NOT_FOUND, f"{session.title} has no answer yet. Send it a prompt first.")
        if failure := turn.failure():
            raise Refused(failure.code, f"There is no answer to hand on. {failure.message}")
        return turn

    async def _latest_in_pi(
        self, access: Access, session: SessionRecord, last: TurnRecord | None
    ) -> Turn | None:
        """A person, or a Pi that Pipeyard does not run, may have had a later turn than our last."""
        route, leaf = agent.route_to(session.id), UNSET
        try:
            await self._bus.ask(agent.SETTLE(agent.Settle(), to=route, timeout=access.remaining))
            leaf = (await self._bus.ask(agent.STATE(None, to=route))).value.leaf_id
        except Fault as fault:
            if fault.code == errors.DEADLINE:
                raise Refused(fault.code, f"{session.title} is still at work.") from None
        answer = await self._archive.run(lambda: self._archive.library.last_answer(session.path, leaf))
        if not answer:
            return last and last.turn
        if last and answer.entry_id == last.entry_id:
            return last.turn
        if last and last.turn.state != "done" and answer.time <= (last.turn.ended_at or 0):
            return last.turn  # it left no answer of its own in the file
        turn = Turn(
            id="", session_id=session.id, session=session.title, sender="", text="", queued_at=answer.time
        )
        turn.state, turn.answer, turn.reason = (
            _STATES.get(answer.stop_reason, "done"),
            answer.text,
            answer.error or "",
        )
        return turn

    async def stop(self, access: Access, name: str) -> turns.Withdrawal:
        session = (await self._finder.reach(access, name, "command")).session
        await self._finder.gate.admit(access, session.id, "stop")
        return await self._inboxes.to_the_end(self.stop_session(session))

    async def stop_session(self, session: SessionRecord) -> turns.Withdrawal:
        stop_key = turns.nonce()
        # A turn that is sent meanwhile must not begin, and be stopped in another's place.
        # What was taken back must reach the caller in any case.
        with self._inboxes.held(session.id), suppress(Fault, TimeoutError):
            await self._inboxes.withdraw(session.id, stop_key)
            async with asyncio.timeout(_STOP_SECONDS):
                with suppress(Fault):
                    await self._bus.ask(agent.STOP(agent.Stop(session.id), to=agent.route_to(session.id)))
                while any(record.stop_key == stop_key for record in self._inboxes.turns_of(session.id)):
                    await self._inboxes.changed()
        ended = [self._inboxes.current(record).turn for record in self._store.stopped_by(stop_key)]
        return turns.Withdrawal([t for t in ended if t.started_at], [t for t in ended if not t.started_at])
