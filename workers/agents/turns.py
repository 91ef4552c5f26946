"""The one way in which a prompt reaches an inbox, and the one way in which turns are stopped."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from msgspec import structs

from ...bus import codec, errors
from ...bus.context import Context
from ...bus.contracts import agents, driver, procedures
from ...bus.contracts.pi_api import Stopped
from ...bus.errors import Fault, Refused
from ...bus.operation import Empty, new_key
from ...bus.system.limits import exceeded, limit
from ..config.owner_file import require_no_pi_limits
from ..runtime.worker import Worker
from . import hook_warnings
from .drivers import Driver
from .inbox import Inboxes
from .lookup import Lookup
from .request import Request
from .store import SessionRecord, SessionStore, TurnRecord, new_turn_id, storable
from .transcripts import Transcript
from .turn_states import Cleared, IfBusy, Life
from .worktrees import making

_STOP_SECONDS = 60  # a driver gives its agent 15 s, and may then have to reopen the conversation


class Stop(NamedTuple):
    turns: agents.Withdrawal
    said: Stopped | Fault  # what the agent's driver answered


class Turns:
    def __init__(
        self,
        worker: Worker,
        store: SessionStore,
        lookup: Lookup,
        inboxes: Inboxes,
        driver_of: Callable[[str], Driver],
    ) -> None:
        self._worker, self._store, self._lookup = worker, store, lookup
        self._inboxes, self._driver_of = inboxes, driver_of

    def made_by(self, request: Request, session: SessionRecord) -> TurnRecord | None:
        """The turn of an earlier dispatch of this request."""
        record = self._store.turn_under(request.job.key)
        return record if record and record.session_id == session.id else None

    async def submit(
        self,
        request: Request,
        session: SessionRecord,
        text: str,
        life: Life,
        over: agents.HandOver | None = None,
        *,
        is_relayed: bool = False,
        mends: str | None = None,
    ) -> TurnRecord:
        """`life` says how it is to begin. Raises Refused."""
        notices: list[str] = []
        if not self.made_by(request, session):
            with errors.before_any_effect():
                await self._check(request, session, text, life.if_busy)
                # What is passed on runs as the session's owner last said, if anyone has.
                if not (is_relayed and session.name and self._inboxes.environments.account(session.id)):
                    notices = await self._take_environment(request, session)
                await self._require_startable(request.context, session)
        if not (record := self.made_by(request, session)):
            if life.if_busy == "refuse" and self._inboxes.head(session.id):
                raise Refused(errors.SESSION_BUSY, f"{session.title} is busy.")
            held = sum(record.life.hold == "failure" for record in self._inboxes.turns_of(session.id))
            if held and not over:
                fix = f"`pipeyard agent resume {session.title}` releases them."
                notices.append(f"This goes ahead of the prompts that are held: {held}. {fix}")
            if life.if_busy == "steer" and (head := self._inboxes.head(session.id)) and head.life.held:
                notices.append(f"{session.title} is waiting, so this is queued until its turn goes on.")
            record = self._new_record(request, session, text, life, over, notices)
            record = self._inboxes.add(session, structs.replace(record, mends=mends), text)
        self._inboxes.wake()
        request.job.memo.handle = agents.TURN_HANDLE + record.id
        return record

    async def lend(self, request: Request, session: SessionRecord, *, replacing: bool) -> list[str] | None:
        """Gives notices, or None if the session takes no environment from this caller. Raises Refused."""
        environments, caller = self._inboxes.environments, self._lookup.calling_session(request.context)
        if caller:  # never its own variables, among which are those of its kind
            env = (
                environments.of(caller.id) if not session.name or caller.id in session.creators[:1] else None
            )
        else:
            env = request.context.env if await self._lookup.is_owner_of(request, session) else None
        was_deleted_meanwhile = session.name and session.id not in self._store.sessions
        if not env or was_deleted_meanwhile:
            return None
        notices: list[str] = []
        if replacing and not caller:
            notices = environments.replace(self._store.sessions.get(session.id, session), env)
        else:
            environments.restore(session, env)
        self._inboxes.announce()
        return notices

    async def _take_environment(self, request: Request, session: SessionRecord) -> list[str]:
        """With a new environment, a login that was lost is worth another try."""
        notices = await self.lend(request, session, replacing=True)
        if notices is not None:
            self.release(session, "login")
        return notices or []

    def release(self, session: SessionRecord, *holds: agents.Hold) -> None:
        by_holds: dict[frozenset[agents.Hold], list[TurnRecord]] = {}
        for record in self._inboxes.turns_of(session.id):
            # Each only from its own hold, or it would run into a limit that another session has met.
            own = {record.life.hold, record.life.setback and record.life.setback.held.hold}
            if record.life.held and (
                cleared := frozenset[agents.Hold](hold for hold in holds if hold in own)
            ):
                by_holds.setdefault(cleared, []).append(record)
        for cleared, records in by_holds.items():
            self._inboxes.apply(records, Cleared(cleared))

    async def resume(self, request: Request, session: SessionRecord, wanted: agents.Resume) -> agents.Resumed:
        if wanted.keep_env and (request.context.model or self._lookup.calling_session(request.context)):
            raise Refused(errors.DENIED, "Only the owner has a session's keys stored.")
        if wanted.keep_env and not session.name:
            raise Refused(errors.INVALID_ARGUMENT, "Only a session that has a name can keep its environment.")
        await self._lookup.approve(request, session, "resume")
        before = set(self._inboxes.needing_person(session.id))
        before |= {record.id for record in self._inboxes.turns_of(session.id) if record.life.hold == "limit"}
        if wanted.keep_env:
            self._store.change_session(session.id, chosen_rules=structs.replace(session.rules, keep_env=True))
        notices = await self.lend(request, session, replacing=True) or []
        self.release(session, "failure", "login", "limit")
        self._inboxes.wake()
        still = self._inboxes.needing_person(session.id)
        notices += {f"It is still held. {held.reason}" for held in still.values()}
        return agents.Resumed(len(before - set(still)), notices)

    async def _check(self, request: Request, session: SessionRecord, text: str, if_busy: IfBusy) -> None:
        context = request.context
        if not text.strip():
            raise Refused(errors.INVALID_ARGUMENT, "There is no text to send.")
        codec.require_unicode(text, "The text")
        if len(text.encode()) > limit("MAX_PROMPT_BYTES"):
            raise exceeded("MAX_PROMPT_BYTES", "The size of the prompt")
        if (
            context.served
            and session.id.startswith(driver.ACP_IDS)
            and not self._lookup.is_colleague(context, session)
        ):
            require_no_pi_limits(await request.owner())
        await self._lookup.approve(request, session, "send", text=text, steer=if_busy == "steer")

    async def _require_startable(self, context: Context, session: SessionRecord) -> None:
        env = self._inboxes.environments.of(session.id)
        if (
            env is None
            or self._inboxes.head(session.id)
            or self._lookup.calling_session(context)
            or making.is_lost(session)
        ):
            return
        agent = await procedures.worker(self._worker.bus, driver.route_to(session.id).key)
        if not (agent and agent.is_running):  # a sender hears at once that its program or folder is missing
            await self._driver_of(session.id).route(structs.replace(context, env=env), session)

    def _new_record(
        self,
        request: Request,
        session: SessionRecord,
        text: str,
        life: Life,
        over: agents.HandOver | None,
        notices: list[str],
    ) -> TurnRecord:
        job, context = request.job, request.context
        own, hops = self._lookup.calling_session(context), over.hops if over else 0
        if own:
            at_work = [record for record in self._inboxes.turns_of(own.id) if record.life.is_with_agent]
            hops = max(
                [hops, 1, *(record.hops + 1 for record in at_work or self._store.latest_turns(own.id, 1))]
            )
        if hops > limit("MAX_HOPS"):
            passed = (
                f"Agents have passed this work on {hops - 1} times, the most that PIPEYARD_MAX_HOPS allows."
            )
            raise Refused(errors.HOP_LIMIT, f"{passed} A prompt from the owner starts the count anew.")
        # A colleague has no owner file, so the agent starts as it would for its creator.
        is_colleague = context.served and self._lookup.is_colleague(context, session)
        sender = (over and over.handoff.sender) or (own.title if own else job.caller.label)
        return TurnRecord(
            id=new_turn_id(),
            key=job.key,
            session_id=session.id,
            session=session.title,
            folder=session.folder,
            sender="pipeyard" if life.is_brief else sender,
            request_id=over.request_id if over else job.request_id,
            queued_at=time.time(),
            context=storable((is_colleague and session.origin) or context),
            caller=job.caller,
            cause=job.serial,
            sender_session=own and own.id,
            hops=hops,
            handoff=over and over.handoff,
            position=Transcript(session.id).size,
            life=life,
            notices=(*notices, *hook_warnings.skipped(context, session)),
            text_bytes=len(text.encode()),
        )

    async def stop(self, session: SessionRecord) -> Stop:
        """Raises Refused if that cannot be stored, and then nothing was stopped."""
        return await self._worker.to_the_end(self._stop(session, new_key()))

    async def _stop(self, session: SessionRecord, key: str) -> Stop:
        def stopping() -> list[TurnRecord]:
            return [record for record in self._inboxes.turns_of(session.id) if record.life.stop_key == key]

        said: Stopped | Fault = Fault(errors.DEADLINE, "The agent has not answered the stop.")
        # A turn that is sent meanwhile must not begin, and be stopped in another's place.
        with self._inboxes.paused(session.id), suppress(TimeoutError):
            self._inboxes.tell_to_stop(session.id, key)
            async with asyncio.timeout(_STOP_SECONDS):
                while any(not record.life.is_with_agent for record in stopping()):
                    await self._inboxes.changed()
                try:
                    if (visitor := self._store.visitor(session.id)) and visitor.turn:  # that work is theirs
                        raise Refused(errors.SESSION_BUSY, visitor.whereabouts)
                    said = (
                        await self._worker.bus.ask(driver.STOP(Empty(), to=driver.route_to(session.id)))
                    ).value
                except Fault as fault:  # what was taken back must reach the caller in any case
                    said = fault
                while stopping() and not (isinstance(said, Stopped) and said.acknowledgement == "requested"):
                    await self._inboxes.changed()
        ended = [self._inboxes.whole(record) for record in self._store.stopped_by(key)]
        taken = agents.Withdrawal([t for t in ended if t.started_at], [t for t in ended if not t.started_at])
        taken.background = (isinstance(said, Stopped) and said.background) or []
        return Stop(taken, said)
