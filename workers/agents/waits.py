"""Waiting for turns, and for the answers of sessions."""

import time
from collections.abc import Callable, Generator, Iterable
from contextlib import contextmanager

from ...bus import errors
from ...bus.contracts import agents
from ...bus.contracts.agents import Turn
from ...bus.contracts.transcript import NO_FINAL_ANSWER
from ...bus.errors import Refused
from ...bus.outcomes import exit_code
from ...bus.system.text import one_line
from .drivers import Driver, outdated
from .inbox import Inboxes
from .lookup import Lookup
from .request import Request
from .store import SessionRecord, SessionStore, TurnRecord, follow_up_key
from .turns import Turns

_MOST_TOLD = 20  # of the earlier turns that went wrong
_PROGRESS_SECONDS = 5
_QUIET_SECONDS = 0.05  # every turn is queued for a moment, which is no news
_GRANT_SECONDS = 0.25  # how often a wait looks whether its grant has been taken back


class Waits:
    def __init__(
        self,
        store: SessionStore,
        lookup: Lookup,
        inboxes: Inboxes,
        turns: Turns,
        driver_of: Callable[[str], Driver],
    ) -> None:
        self._turns = turns
        self._store, self._lookup, self._inboxes, self._driver_of = store, lookup, inboxes, driver_of
        self._waits: list[tuple[str, Callable[[], Iterable[SessionRecord]]]] = []  # of sessions, for sessions

    async def turn(self, request: Request, query: agents.TurnQuery) -> agents.Found:
        """A session may follow the turns that it sent. Anyone else needs the grant `read`."""
        record = self._store.turn(query.id) if query.id else self._store.turn_under(query.key)
        if not record:
            raise Refused(errors.RECEIPT_NOT_FOUND, "There is no such turn.")
        deleted = SessionRecord(id=record.session_id, name=record.session, folder=record.folder)
        session = self._store.sessions.get(record.session_id, deleted)
        own = self._lookup.calling_session(request.context)
        is_senders = own is not None and own.id == record.sender_session
        if not is_senders:
            await self._lookup.require(request, session, "read" if query.sent_to is None else "send")
        if query.sent_to not in (None, "", record.session) and not record.session_id.startswith(
            query.sent_to or ""
        ):
            raise errors.conflict(record.request_id or "")

        def is_over() -> bool:
            held = self._inboxes.needing_person(session.id).get(record.id)
            # An approval or a visit is in hand: its person need not come to this command to end it.
            return not self._inboxes.is_open(record) or bool(held and held.hold not in ("budget", "visit"))

        if query.wait:
            if self._inboxes.is_open(record):
                await self._help_on(request, [session])
            with self._no_ring(request, lambda: [] if is_over() else [session]):
                await self._until(request, [session], is_over, granted=is_senders, at_most=query.at_most)
        now = self._inboxes.current(record)
        turn = self._inboxes.whole(now)
        if query.sent_to is not None and request.context.served:
            turn.answer = ""
        life, unstored = now.life, self._inboxes.budgets.running.get(session.id, 0)
        tokens = now.tokens + unstored * life.is_with_agent
        return agents.Found(turn, life.code, now.entry_id, now.stop_reason, life.seconds, tokens)

    async def rest(self, request: Request, wait: agents.Wait) -> list[agents.Rested]:
        found = [await self._lookup.reach(request, name, "read") for name in wait.names]
        sessions = list({session.id: session for session in found}.values())
        await self._help_on(request, [session for session in sessions if self._inboxes.turns_of(session.id)])
        may_be_busy = len(sessions) - 1 if wait.any else 0
        with self._no_ring(request, lambda: [] if may_be_busy else self._busy(sessions)):
            await self._until(request, sessions, lambda: len(self._busy(sessions)) <= may_be_busy)
        resting = [session for session in sessions if wait.any and not self._inboxes.is_moving(session.id)]
        return [self._rested(session) for session in resting or sessions]

    async def _help_on(self, request: Request, sessions: list[SessionRecord]) -> None:
        """Whoever waits for work wants it done, so a session gets from its owner what a restart has lost."""
        lent = [await self._turns.lend(request, session, replacing=False) for session in sessions]
        if any(notices is not None for notices in lent):
            self._inboxes.wake()

    async def answer(self, request: Request, session: SessionRecord, _: agents.Named) -> Turn:
        """The answer to the session's latest prompt, and never to an earlier one."""
        with self._no_ring(request, lambda: self._busy([session])):
            await self._until(request, [session], lambda: not self._busy([session]))
        self._store.require_no_visitor(session.id)
        last, session = self._last(session), self._store.sessions.get(session.id, session)
        turn = (
            None
            if self._inboxes.turns_of(session.id)
            else await self._driver_of(session.id).later_answer(
                request, session, last, self._inboxes.environments.known(session.id)
            )
        )
        if last and last.life.is_brief and last.life.ending:
            last = self._store.last_answered(session.id)
            # The note hides what Pi told a visitor. Another agent is asked for no note after such an exchange.
            if session.path and last and not turn and session.visited_at > (last.life.ended_at or 0):
                raise outdated(session)
        if not (turn := turn or (last and self._inboxes.whole(last))):
            raise Refused(errors.NOT_FOUND, f"{session.title} has no answer yet. Send it a prompt first.")
        if failure := turn.failure():
            raise Refused(failure.code, f"There is no answer to hand on. {failure.message}")
        if (
            last
            and turn.id == last.id
            and (added := await self._driver_of(session.id).added_to(request, last))
        ):
            turn.answer = (turn.answer + added).lstrip("\n")
        if not turn.answer.strip():
            fix = f"`pipeyard agent read {session.title}` shows what it did."
            raise Refused(errors.TURN_FAILED, f"There is no answer to hand on. {NO_FINAL_ANSWER} {fix}")
        return turn

    def _busy(self, sessions: list[SessionRecord]) -> list[SessionRecord]:
        return [session for session in sessions if self._inboxes.is_moving(session.id)]

    def _last(self, session: SessionRecord) -> TurnRecord | None:
        held = next(iter(self._inboxes.turns_of(session.id)), None)
        return self._inboxes.head(session.id) or held or self._store.last_to_end(session.id)

    async def _until(
        self,
        request: Request,
        sessions: list[SessionRecord],
        is_over: Callable[[], bool],
        *,
        granted: bool = False,
        at_most: float = agents.FOREVER,
    ) -> None:
        """Return when it is over or the time is up. Raises Fault if the grant to read is taken back."""
        began = checked_at = time.monotonic()
        told, told_at, checks_grant = "", 0.0, request.context.served and not granted
        while not is_over() and (left := min(request.remaining, began + at_most - time.monotonic())) > 0:
            heads = (
                self._inboxes.shown(head) for session in sessions if (head := self._inboxes.head(session.id))
            )
            news = "; ".join(f"{turn.session} is {turn.state}. {turn.reason}".strip(" .") for turn in heads)
            now, pause = time.monotonic(), _GRANT_SECONDS if checks_grant else _PROGRESS_SECONDS
            if now - began < _QUIET_SECONDS:
                pause = _QUIET_SECONDS
            elif news != told or now - told_at >= _PROGRESS_SECONDS:
                told, told_at = news, now
                request.job.note(news)
            await self._inboxes.changed(min(left, pause))
            if checks_grant and not is_over() and time.monotonic() - checked_at >= _GRANT_SECONDS:
                checked_at = time.monotonic()
                for session in sessions:
                    await self._lookup.require(request, session, "read")

    @contextmanager
    def _no_ring(self, request: Request, awaited: Callable[[], Iterable[SessionRecord]]) -> Generator[None]:
        """A ring of sessions that wait for each other would stand still all night, so its last wait is refused.

        `awaited` gives the sessions that must still end a turn before this wait can end.
        """
        if not (own := self._lookup.calling_session(request.context)):
            yield
            return
        for session in awaited():
            if own.id in self._holding_up(session.id):
                whom = "itself" if session.id == own.id else f"{session.title}, which is waiting for it"
                message = (
                    f"A session cannot wait for {whom}, as it would never end. Anything it sent stays queued."
                )
                raise Refused(errors.INVALID_ARGUMENT, message)
        wait = (own.id, awaited)
        self._waits.append(wait)
        try:
            yield
        finally:
            self._waits.remove(wait)

    def _holding_up(self, session_id: str) -> set[str]:
        """The session, those that it waits for, and so on."""
        found, unseen = set[str](), {session_id}
        while unseen:
            found |= unseen
            unseen = {s.id for waiter, awaited in self._waits if waiter in unseen for s in awaited()} - found
        return found

    def _rested(self, session: SessionRecord) -> agents.Rested:
        """Its turn has a notice for each other that went wrong since the inbox was last empty."""
        if not (last := self._last(session)):
            return agents.Rested(session.title, None)
        turn, undone = self._inboxes.whole(last), self._store.undone_in(last)
        for earlier in reversed(undone[-_MOST_TOLD:]):
            if (
                earlier.id != last.id
                and earlier.life.ending != "stopped"
                and (failure := earlier.shown().failure())
            ):
                prompt = one_line(self._store.text(earlier, most=200), 60)
                turn.notices.insert(0, f'Before this, on "{prompt}": {failure.message}')
        if session.visited_at > (last.life.ended_at or session.visited_at):
            turn.notices.append("The session has been opened in its own terminal since this turn.")
        # Work that a restart cut off is as good as the turn that went on with it.
        counted = [record for record in undone if not self._store.turn_under(follow_up_key(record))]
        worst = max(counted, key=lambda record: exit_code(record.life.state), default=None)
        return agents.Rested(session.title, turn, worst and self._inboxes.whole(worst))
