"""The sessions worker: names, inboxes and grants. Every request about a session passes here."""

import asyncio
import os
from contextlib import suppress

from msgspec import structs

from ...bus import codec
from ...bus.context import Context
from ...bus.contracts import sessions, toolspec, turns
from ...bus.errors import Fault
from ...bus.rules import named_target
from ...bus.system import launch
from ...bus.wire import About, Frames, Memo
from ..lib.runtime import Job, Worker
from ..lib.transcripts import Transcript
from . import starter
from .access import Access, Archive
from .actions import Actions
from .agent_tools import AgentTools
from .finding import Finder
from .inbox import Inboxes
from .limits import Gate
from .pi_api import PiApi
from .pi_sending import PiSender
from .reading import Reader
from .roster import Roster
from .store import SessionStore
from .stories import Stories
from .turn_operations import Turns

_PRUNE_SECONDS = 3600
_WITH_OUTCOMES = {
    op.name
    for op in (
        sessions.PROMPT,
        sessions.STOP,
        sessions.BASH,
        sessions.CREATE,
        sessions.DELETE,
        sessions.RESTORE,
    )
}


class SessionsWorker(Worker):
    _turns_lock: int | None = None

    async def start(self) -> None:
        bus, archive, store = self.bus, Archive(), SessionStore()
        finder, inboxes = Finder(store, Gate(bus, store)), Inboxes(self, store, archive)
        self._archive, self._store, self._finder = archive, store, finder
        self._turns = operations = Turns(bus, store, finder, inboxes, archive)
        actions = Actions(self, store, finder, inboxes, operations)
        roster, stories = (
            Roster(bus, store, finder, inboxes, operations, actions),
            Stories(store, finder, inboxes),
        )
        sender = PiSender(bus, store, finder, inboxes, operations, actions)
        self._pi = PiApi(archive, finder, Reader(bus, store, inboxes, finder.gate), actions, sender)
        self._pi.bind_to(self)
        self.tools = AgentTools(archive, roster, operations, stories).handlers()
        access = self._access
        self.bind(toolspec.CALL, self._tool)
        self.bind(turns.CREATE, lambda wish, job: roster.create(access(wish.context, job), wish))
        self.bind(turns.LIST, lambda query, job: roster.list(access(query.context, job), query))
        self.bind(turns.DELETE, lambda named, job: roster.delete(access(named.context, job), named.session))
        self.bind(turns.SUBMIT, self._submit)
        self.bind(turns.TURN, lambda query, job: operations.find(access(query.context, job), query, job.note))
        self.bind(turns.WAIT, lambda wish, job: operations.wait(access(wish.context, job), wish, job.note))
        self.bind(
            turns.ANSWER,
            lambda named, job: operations.answer(access(named.context, job), named.session, job.note),
        )
        self.bind(turns.STOP, lambda named, job: operations.stop(access(named.context, job), named.session))
        self.bind(turns.READ, lambda reading, job: stories.read(access(reading.context, job), reading))
        self.bind(turns.FOLLOW, lambda follow, job: stories.follow(access(follow.context, job), follow))
        self.bind(turns.RECEIVER, self._receiver)
        self.bind(turns.GRANT, lambda wish, _: asyncio.to_thread(starter.grant, wish))
        self.bind(sessions.LAST_ANSWER, self._last_answer)
        self.spawn(self._prune())
        asyncio.get_running_loop().call_soon(inboxes.resume)  # after the hello, so that its reports are heard

    def report(self, *, busy: bool, about: About | None = None) -> None:
        super().report(busy=busy, about=about)
        if busy and self._turns_lock is None:
            with suppress(Fault):  # then an upgrade waits for the turn, as for any other work
                self._turns_lock = launch.take_lock(launch.TURNS_LOCK)
        elif not busy and self._turns_lock is not None:
            os.close(self._turns_lock)
            self._turns_lock = None

    def review(self, job: Job, reply: Frames) -> None:
        super().review(job, reply)
        if job.op in _WITH_OUTCOMES and (failure := codec.decode(reply[0], sessions.Outcome).failure()):
            job.tell_of_failure(failure.code, failure.message)

    def _access(self, context: Context, job: Job) -> Access:
        return Access(self._archive, context, job.deadline)

    async def _prune(self) -> None:
        while True:
            with suppress(Fault):  # the next request reports it
                for session_id in self._store.prune():
                    Transcript(session_id).delete()
            await asyncio.sleep(_PRUNE_SECONDS)

    async def _tool(self, call: toolspec.ToolCall, job: Job) -> bytes:
        ours = any(kind.tool == call.name for kind in self.tools)
        return await (self._call_tool if ours else self._pi.call_tool)(call, job)

    async def _submit(self, wish: turns.Submit, job: Job) -> turns.Turn:
        turn = (await self._turns.submit(self._access(wish.context, job), wish)).turn
        job.memo = Memo(target=named_target("agent", turn.session))  # the wish may have only its ID
        return (
            structs.replace(turn, answer="") if wish.context.served else turn
        )  # that needs the grant `read`

    async def _receiver(self, named: turns.Named, job: Job) -> turns.Receiver:
        access = self._access(named.context, job)
        own = self._finder.calling_session(named.context)
        may_know = own or not named.context.served
        names = self._finder.visible_names(named.context) if may_know else []
        session_id = await self._finder.id_of(access, named.session)
        absence = "" if session_id else self._finder.absence(named.context, named.session)
        return turns.Receiver(session_id, names, own and own.title, absence)

    async def _last_answer(self, target: sessions.Target, job: Job) -> tuple[None, bytes]:
        turn = await self._turns.answer(self._access(target.context, job), target.session_id, lambda _: None)
        return None, codec.well_formed(turn.answer)[0].encode()
