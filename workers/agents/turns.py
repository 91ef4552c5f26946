"""The one way in which a prompt reaches an inbox, and the one way in which turns are stopped."""

import asyncio
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from ...bus import codec, errors
from ...bus.contracts import agents, driver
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
from .store import SessionRecord, SessionStore, TurnRecord, storable
from .transcripts import Transcript
from .turn_states import IfBusy, Life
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
    ) -> TurnRecord:
        """`life` says how it is to begin. Raises Refused."""
        self._inboxes.named_by(session.id, request.context)
        if not self.made_by(request, session):
            with errors.before_any_effect():
                await self._check(request, session, text, life.if_busy)
        if not (record := self.made_by(request, session)):
            if life.if_busy == "refuse" and self._inboxes.head(session.id):
                raise Refused(errors.SESSION_BUSY, f"{session.title} is busy.")
            record = self._new_record(request, session, text, life, over)
            self._inboxes.add(session, record, text, request.context.env)
        request.job.memo.handle = agents.TURN_HANDLE + record.id
        return record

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
        if self._inboxes.head(session.id) or self._lookup.calling_session(context) or making.is_lost(session):
            return
        try:  # a sender hears at once that the agent's program or folder is missing, unless the agent is running
            await self._driver_of(session.id).route(context, session)
        except Fault as obstacle:
            try:
                await self._worker.bus.ask(driver.STATE(None, to=driver.route_to(session.id)))
            except Fault as fault:
                if fault.code == errors.NOT_RUNNING:
                    raise obstacle from None

    def _new_record(
        self,
        request: Request,
        session: SessionRecord,
        text: str,
        life: Life,
        over: agents.HandOver | None,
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
        return TurnRecord(
            id=f"turn_{os.urandom(8).hex()}",
            key=job.key,
            session_id=session.id,
            session=session.title,
            folder=session.folder,
            sender=(over and over.handoff.sender) or (own.title if own else job.caller.label),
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
            notices=tuple(hook_warnings.skipped(context, session)),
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
                    said = (
                        await self._worker.bus.ask(driver.STOP(Empty(), to=driver.route_to(session.id)))
                    ).value
                except Fault as fault:  # what was taken back must reach the caller in any case
                    said = fault
                while stopping() and not (isinstance(said, Stopped) and said.acknowledgement == "requested"):
                    await self._inboxes.changed()
        ended = [self._inboxes.whole(record) for record in self._store.stopped_by(key)]
        return Stop(
            agents.Withdrawal([t for t in ended if t.started_at], [t for t in ended if not t.started_at]),
            said,
        )
