"""A person takes a session into its agent's own terminal. Its inbox is held for as long as their process lives."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec import structs

from ...bus import errors
from ...bus.contracts import agents, driver, procedures
from ...bus.contracts.transcript import Notice
from ...bus.errors import Refused
from ...bus.system.durations import clock
from ..runtime import environment
from ..runtime.worker import Worker
from . import delivery
from .drivers import Driver
from .inbox import Inboxes
from .lookup import Lookup
from .request import Request
from .store import SessionRecord, SessionStore, Visitor
from .transcripts import Transcript
from .turns import Turns

_LOOK_SECONDS = 0.25


class Visits:
    def __init__(
        self,
        worker: Worker,
        store: SessionStore,
        lookup: Lookup,
        inboxes: Inboxes,
        turns: Turns,
        driver_of: Callable[[str], Driver],
    ) -> None:
        self._worker, self._store, self._lookup = worker, store, lookup
        self._inboxes, self._turns, self._driver_of = inboxes, turns, driver_of

    def take_up(self) -> None:
        """The visitors of the last generation."""
        for session in list(self._store.sessions.values()):
            if session.visitor and session.visitor.is_there:
                self._worker.spawn(self._see_out(session.id, session.visitor))
            elif session.visitor:
                self._end_visit(session.id, "The terminal was closed while Pipeyard was down.")

    async def open(
        self, request: Request, session: SessionRecord, wanted: agents.OpenTerminal
    ) -> agents.Terminal:
        """Returns once no agent of ours has the conversation. After an error the caller exits, which ends its hold."""
        context, visitor = request.context, Visitor(wanted.pid, wanted.birth)
        if context.served or context.model or self._lookup.calling_session(context):
            raise Refused(errors.DENIED, "Only the owner opens a session.")
        if not visitor.is_there:
            problem = "The supervisor cannot see this process, so it would not know when you leave."
            raise Refused(errors.INVALID_ARGUMENT, f"{problem} Run this where the supervisor runs.")
        if not session.name:
            fix = f"Open it with `pi --session {session.path}`."
            raise Refused(
                errors.INVALID_ARGUMENT, f"A Pi session with no name is not Pipeyard's to open. {fix}"
            )
        if session.sandbox != "off":  # its terminal would obey what it has written, with nothing around it
            fix = f"`pipeyard agent read {session.title}` shows it, and `agent send` goes on with it."
            raise Refused(errors.DENIED, f"A session in a sandbox cannot be opened outside it. {fix}")
        await self._terminal(request, session)  # nobody waits for a turn only to be refused
        self._admit(session, visitor)
        await self._turns.lend(request, session, replacing=False)
        self._inboxes.wake()
        await self._await_rest(request, session)
        # The turn may have followed a moved worktree, or begun a new conversation.
        session = self._store.sessions[session.id]
        terminal = await self._terminal(request, session)
        if session.visitor == visitor:  # or else only the reply was lost
            turn = self._turn_in_hand(session)
            self._store.change_session(
                session.id, visitor=structs.replace(visitor, turn=turn), visited_at=time.time()
            )
            self._mark(session.id, turn, f"The owner opened its own terminal at {clock(time.time())}.")
        return terminal

    async def _terminal(self, request: Request, session: SessionRecord) -> agents.Terminal:
        """This changes nothing. Raises Fault."""
        driving, own = self._driver_of(session.id), request.context.env
        if not (driving.conversation(session) and self._turn_in_hand(session)):
            raise Refused(
                errors.NOT_FOUND, f"{session.title} has no conversation yet. Send it a prompt first."
            )
        await driving.require_ours(session)
        if (env := self._inboxes.environments.completed(session.id, own)) is None:
            lost = ", ".join(self._inboxes.environments.at_risk(session.id))
            problem = f"{session.title} needs {lost}, which a restart has lost."
            raise Refused(errors.START_FAILED, f"{problem} Open it from a shell that has that.")
        terminal = driving.terminal(structs.replace(request.context, env=env), session)
        return structs.replace(terminal, env=environment.at_terminal_of(own, terminal.env))

    def _turn_in_hand(self, session: SessionRecord) -> str:
        """The ID of the turn in or after which a visit stands now."""
        head = self._inboxes.head(session.id)
        record = head if head and head.life.started_at else self._store.last_to_end(session.id)
        return record.id if record else ""

    def _admit(self, session: SessionRecord, visitor: Visitor) -> None:
        self._inboxes.require_undeleted(session)
        if (other := self._store.visitor(session.id)) and other.pid == visitor.pid:
            return  # its request has come again
        self._store.require_no_visitor(session.id)
        self._end_visit(session.id)
        self._store.change_session(session.id, visitor=visitor)
        self._worker.spawn(self._see_out(session.id, visitor))
        self._inboxes.announce()

    async def _await_rest(self, request: Request, session: SessionRecord) -> None:
        bus, key = self._worker.bus, driver.route_to(session.id).key
        while True:
            given = next((r for r in self._inboxes.turns_of(session.id) if r.life.offered_at), None)
            worker = await procedures.worker(bus, key)
            if not (given or (worker and worker.pid)):
                return
            if given or (worker and worker.busy):
                doing = (given and given.life.reason) or (worker and worker.session and worker.session.doing)
                fix = f"`pipeyard agent stop {session.title}` ends that."
                request.job.note(f"{session.title} first finishes its work. {fix} {doing or ''}".strip())
            else:
                await self._driver_of(session.id).require_ours(session)
                await delivery.make_way(bus, session.id)
            await self._inboxes.changed(_LOOK_SECONDS)

    async def _see_out(self, session_id: str, visitor: Visitor) -> None:
        while visitor.is_there:
            await asyncio.sleep(_LOOK_SECONDS)
        self._end_visit(session_id)

    def _end_visit(self, session_id: str, mark: str = "") -> None:
        """If its visitor has gone."""
        session = self._store.sessions.get(session_id)
        if not (session and session.visitor) or session.visitor.is_there:
            return
        with suppress(Refused):  # the record of a process that has ended holds nothing
            self._store.change_session(session_id, visitor=None)
            if turn := session.visitor.turn:
                self._mark(session_id, turn, mark or f"The owner left it at {clock(time.time())}.")
                self._turns.release(session, "login")  # which they may have mended there
        self._inboxes.announce()

    def _mark(self, session_id: str, turn: str, text: str) -> None:
        with suppress(OSError):  # it is only for showing
            Transcript(session_id).append(turn, Notice(text, passing=True, visit=True))
