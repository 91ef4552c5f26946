"""The sessions worker: names, inboxes and rights. Every request about a session passes here."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from msgspec import structs

from ...bus import errors
from ...bus.arguments import subject_of
from ...bus.contracts import agents, driver, job_sessions, pi_api, procedures, supervisor
from ...bus.contracts.confinement import Confinement
from ...bus.errors import Fault, Refused
from ...bus.operation import LOCAL_IDS, Empty, Operation, ReplyT, RequestT
from ...bus.rules import named_target
from ..runtime.worker import Job, Worker
from . import write_owner_file
from .acp.sessions import AcpSessions
from .drivers import Driver
from .endings import TurnRun
from .inbox import Inboxes
from .job_sessions import JobSessions
from .lookup import Lookup
from .named_sessions import Sessions
from .pi.changes import PiApi
from .pi.reading import Reader
from .pi.session_files import SessionFiles
from .pi.sessions import PiSessions
from .read_turns import Stories
from .request import Owners, Request
from .sandbox import confinement
from .store import SessionRecord, SessionStore
from .transcripts import Transcript
from .turn_states import Life
from .turns import Turns
from .visits import Visits
from .waits import Waits
from .worktrees import changes as diffs
from .worktrees import work

_PRUNE_SECONDS = 3600


class SessionsWorker(Worker):
    _inboxes: Inboxes | None = None

    async def start(self) -> None:
        bus, store, library = self.bus, SessionStore(), SessionFiles()
        self._store, self._owners, self._lookup = store, Owners(store), Lookup(bus, store, library)
        self._library = library
        pi, acp, lookup = PiSessions(bus, self._owners, library), AcpSessions(bus), self._lookup

        def driver_of(session_id: str) -> Driver:
            return acp if session_id.startswith(driver.ACP_IDS) else pi

        inboxes: Inboxes = Inboxes(
            self,
            store,
            lambda record: TurnRun(self, store, inboxes, driver_of(record.session_id), record).to_its_end(),
        )
        self._inboxes = inboxes
        self._turns = Turns(self, store, lookup, inboxes, driver_of)
        self._sessions = Sessions(self, store, lookup, inboxes, self._turns, driver_of)
        waits, stories = (
            Waits(store, lookup, inboxes, self._turns, driver_of),
            Stories(store, lookup, inboxes),
        )
        visits = Visits(self, store, lookup, inboxes, self._turns, driver_of)
        changes = PiApi(bus, store, library, lookup, inboxes, self._turns, self._sessions, pi)
        reader = Reader(bus, store, library, lookup, inboxes)

        self.bind(
            agents.GRANT, lambda wanted, job: asyncio.to_thread(write_owner_file.grant, wanted, job.context)
        )
        self._bind(agents.CREATE, self._sessions.create)
        self._bind(agents.LIST, self._sessions.list)
        self._bind(agents.RECAP, self._sessions.recap)
        self._bind(agents.TURN, waits.turn)
        self._bind(agents.WAIT, waits.rest)
        self._bind(agents.FOLLOW, stories.follow)
        self._bind(agents.WORK, self._work)
        self._bind(agents.CONFINEMENT, self._confinement)
        self._bind(agents.RECEIVER, self._receiver)
        self._bind_on_session(agents.SEND, self._send)
        self._bind_on_session(agents.HAND_OVER, self._hand_over)
        self._bind_on_session(agents.STOP, self._stop)
        self._bind_on_session(agents.RESUME, self._turns.resume)
        self._bind_on_session(agents.DELETE, self._delete)
        self._bind_on_session(agents.OPEN_TERMINAL, visits.open)
        self._bind_on_session(agents.DIFF, self._diff)
        self._bind_on_session(agents.READ, stories.read)
        self._bind_on_session(agents.ANSWER, waits.answer)

        of_jobs = JobSessions(self, store, inboxes, self._turns, self._sessions, stories)
        self._bind(job_sessions.GRANT, of_jobs.grant)
        self._bind(job_sessions.VET, of_jobs.vet)
        self._bind(job_sessions.CREATE, of_jobs.create)
        self._bind(job_sessions.SEND, of_jobs.send)
        self._bind(job_sessions.VISIT, of_jobs.visit)
        self._bind(job_sessions.PARK, of_jobs.park)
        self._bind(job_sessions.RELEASE, of_jobs.release)
        self._bind(job_sessions.READ, of_jobs.read)
        self._bind(job_sessions.DIFF, of_jobs.diff)
        self._bind(job_sessions.DELETE, of_jobs.delete)
        self._bind(pi_api.PRINCIPAL, self._principal)
        self._bind(pi_api.REACH, self._reach)
        self._bind(pi_api.ENDPOINT, reader.endpoint)
        self._bind(pi_api.LIST, reader.listing)
        self._bind(pi_api.READ, reader.read)
        self._bind(pi_api.TRASH, reader.trash)
        self._bind(pi_api.CREATE, changes.create)
        self._bind(pi_api.RESTORE, changes.restore)
        self._bind_on_session(pi_api.LOCATE, reader.locate)
        self._bind_on_session(pi_api.SEND, changes.send)
        self._bind_on_session(pi_api.STOP, changes.stop)
        self._bind_on_session(pi_api.BASH, changes.bash)
        self._bind_on_session(pi_api.DELETE, changes.delete)
        self._bind_on_session(pi_api.RELEASE, changes.release)
        self._bind_on_session(pi_api.RESET, changes.reset)

        self.bind(supervisor.TAKE_UP, self._take_up)
        status = await procedures.status(bus)
        self.every(_PRUNE_SECONDS, self._prune)

        def is_running(session_id: str) -> bool:
            worker = status.worker(driver.route_to(session_id).key)
            return bool(worker and worker.pid)

        # After the hello, so that its reports are heard.
        awake = bool(status.supervisor and status.supervisor.resumed)
        asyncio.get_running_loop().call_soon(lambda: inboxes.take_up(is_running, awake=awake))
        asyncio.get_running_loop().call_soon(visits.take_up)

    async def stop(self) -> None:
        if self._inboxes:
            self._inboxes.close()

    async def _take_up(self, resumed: bool, _: Job) -> None:
        assert self._inboxes
        if resumed:
            self._inboxes.wake()
        await self._inboxes.settled()

    def _bind(
        self, op: Operation[RequestT, ReplyT, Any], handler: Callable[[Request, RequestT], Awaitable[ReplyT]]
    ) -> None:
        async def handle(arguments: RequestT, job: Job) -> ReplyT:
            assert self._inboxes
            await self._inboxes.settled()
            reply = await handler(Request(self._owners, job), arguments)
            if isinstance(reply, pi_api.Outcome) and (failure := reply.failure()):
                job.tell_of_failure(failure.code, failure.message)
            return reply

        self.bind(op, handle)

    def _bind_on_session(
        self,
        op: Operation[RequestT, ReplyT, Any],
        handler: Callable[[Request, SessionRecord, RequestT], Awaitable[ReplyT]],
    ) -> None:
        """The handler gets the session that the operation names, if the caller may do the operation's verb to it."""

        async def handle(request: Request, arguments: RequestT) -> ReplyT:
            assert op.verb
            session = await self._lookup.reach(request, subject_of(arguments), op.verb)
            request.job.memo.target = named_target("agent", session.title)
            return await handler(request, session, arguments)

        self._bind(op, handle)

    def _prune(self) -> None:
        assert self._inboxes
        for session_id in self._store.prune():
            Transcript(session_id).delete()
            self._inboxes.environments.forget(session_id)

    async def _send(self, request: Request, session: SessionRecord, send: agents.Send) -> str:
        if send.command:
            if send.steer:
                raise Refused(
                    errors.INVALID_ARGUMENT, "A command cannot steer a turn. Leave out one of the two."
                )
            # As with a shell, nobody is asked: it may change the agent's permission mode, or delete its login.
            await self._lookup.require(request, session, "bash")
        return (
            await self._turns.submit(
                request,
                session,
                send.text,
                Life(
                    if_busy="steer" if send.steer else "queue",
                    is_brief=send.is_brief,
                    is_command=send.command,
                ),
                is_relayed=send.is_relayed,
            )
        ).id

    async def _hand_over(self, request: Request, session: SessionRecord, over: agents.HandOver) -> str:
        request.job.memo.refs = (over.handoff.ref,)
        return (await self._turns.submit(request, session, over.text, Life(), over, is_relayed=True)).id

    async def _stop(self, request: Request, session: SessionRecord, _: agents.Named) -> agents.Withdrawal:
        await self._lookup.approve(request, session, "stop")
        return (await self._turns.stop(session)).turns

    async def _delete(
        self, request: Request, session: SessionRecord, delete: agents.Delete
    ) -> agents.Deleted:
        if delete.force and request.context.model:
            raise Refused(errors.DENIED, "Only the owner removes a worktree whatever it holds.")
        return (await self._sessions.delete(request, session, force=delete.force))[0]

    async def _diff(self, request: Request, session: SessionRecord, diff: agents.Diff) -> agents.Changes:
        return await diffs.of(session, request.context, with_patch=not diff.stat)

    async def _work(self, request: Request, named: agents.Named) -> agents.Work:
        session = self._lookup.calling_session(request.context)
        if not (session and named.name in (session.name, session.id)):
            session = await self._lookup.reach(request, named.name, "read")
        return await work.of(session, request.context)

    async def _confinement(self, request: Request, _: Empty) -> Confinement:
        assert self._inboxes
        session = self._store.sessions.get(request.context.confined)
        env = self._inboxes.environments.of(request.context.confined)
        if not (session and env):
            raise Refused(
                errors.NOT_FOUND, "This is for a session that is deleted, or has lost its environment."
            )
        with errors.before_any_effect():
            confined = confinement.of(session, structs.replace(request.context, env=env))
        assert confined
        return confined

    async def _receiver(self, request: Request, named: agents.Named) -> agents.Receiver:
        context, lookup = request.context, self._lookup
        own, session_id = lookup.calling_session(context), await lookup.id_of(request, named.name)
        names = lookup.visible_names(context) if own or not context.served else []
        return agents.Receiver(
            session_id, names, own and own.title, "" if session_id else lookup.absence(context, named.name)
        )

    async def _reach(self, request: Request, wanted: pi_api.Reach) -> str:
        if wanted.verb == "new_session":
            await request.as_owner(lambda owner: self._library.folder(owner, wanted.id))
            return wanted.id
        return (await self._lookup.reach(request, wanted.id, wanted.verb, in_trash=True)).id

    async def _principal(self, request: Request, _: Empty) -> str:
        with suppress(Fault):  # without an owner file, only a session's colleagues can be reached
            return (await request.owner()).settings.principal
        return LOCAL_IDS
