"""The `pi` operations that change things. They translate to what every kind of session has, and back."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from msgspec import UNSET, structs
from tenacity import AsyncRetrying, retry_if_exception, stop_after_attempt

from ....bus import codec, errors
from ....bus.aclient import AsyncClient
from ....bus.contracts import driver, pi_api, procedures, supervisor
from ....bus.contracts.pi_api import Filed, Resumable, Sent, ShellRun, Stopped
from ....bus.contracts.pi_tools import Settlement
from ....bus.errors import Fault, Refused
from ....bus.rules import named_target
from .. import delivery
from ..drivers import require_nameable
from ..inbox import Inboxes
from ..lookup import Lookup
from ..named_sessions import Sessions, limits_for_new_session
from ..request import Request
from ..store import SessionRecord, SessionStore, TurnRecord
from ..turn_states import IfBusy, Life
from ..turns import Turns
from .live import holders
from .session_files import SessionFiles
from .sessions import PiSessions

_IF_BUSY: dict[pi_api.Mode, IfBusy] = {
    "native": "refuse",
    "idle_only": "refuse",
    "steer": "steer",
    "queue": "queue",
}
# For which a queued prompt to an idle session waits, to be able to say that it has started.
_START_SECONDS = 30
_BUSY = "The session is busy. Send with the mode steer or queue, or wait until it has settled."


def require_pi(session: SessionRecord) -> None:
    if not session.path:
        message = f"{session.title} is a {session.kind} session, and this works only on Pi's."
        raise Refused(
            errors.INVALID_ARGUMENT,
            f"{message} `pipeyard agent read`, `stop` and `delete` work on every kind.",
        )


@dataclass
class PiApi:
    bus: AsyncClient
    store: SessionStore
    library: SessionFiles
    lookup: Lookup
    inboxes: Inboxes
    turns: Turns
    sessions: Sessions
    pi: PiSessions

    async def send(self, request: Request, session: SessionRecord, send: pi_api.Send) -> Sent:
        if_busy = _IF_BUSY[send.mode]
        try:
            if if_busy == "refuse" and not self.turns.made_by(request, session):
                await self._await_acknowledgement(session, send.patience)
            life = Life(
                if_busy=if_busy,
                is_urgent=if_busy != "queue",
                agent_judges=send.mode == "native",
                is_command=True,
            )
            record = await self.turns.submit(request, session, send.text, life)
            return await self._acknowledge(request, record)
        except Refused as refusal:
            request.job.memo.handle = ""
            if refusal.code == errors.SESSION_BUSY and send.mode == "idle_only":
                return Sent(status="skipped", reason="busy", message=_BUSY)
            if refusal.code in (errors.SESSION_BUSY, errors.PI_REJECTED):
                message = _BUSY if refusal.code == errors.SESSION_BUSY else refusal.message
                return Sent(status="rejected", reason=errors.PI_REJECTED, message=message)
            raise

    async def _await_acknowledgement(self, session: SessionRecord, patience: float) -> None:
        """Of an earlier prompt, which Pi may yet turn down."""
        until = time.monotonic() + patience
        while (head := self.inboxes.head(session.id)) and head.life.phase == "offered" and session.path:
            if time.monotonic() >= until:
                message = (
                    "Pi has not yet acknowledged an earlier prompt. See the status view, or stop the session."
                )
                raise Refused(errors.PROMPT_ADMISSION_PENDING, message)
            await self.inboxes.changed(until - time.monotonic())

    async def _acknowledge(self, request: Request, record: TurnRecord) -> Sent:
        """A turn that need not wait for another is first given the time to start."""
        head, if_busy = self.inboxes.head(record.session_id), record.life.if_busy
        is_next = head and (head.id == record.id or (if_busy == "steer" and head.life.may_be_overtaken))
        until = time.monotonic() + min(request.remaining, _START_SECONDS if if_busy == "queue" else math.inf)
        async with self._telling_of_start(request, record.session_id):
            while is_next and time.monotonic() < until:
                life = self.inboxes.current(record).life
                is_held = life.hold not in (None, "restart")  # this very request has lifted that one
                if life.admitted or life.attempt or life.ending or is_held:
                    break
                await self.inboxes.changed(until - time.monotonic())
        life = self.inboxes.current(record).life
        if life.ending == "failed" and not life.started_at:
            self.store.forget_turn(record.id)  # nobody was told that it was accepted
            raise Refused(life.code or errors.INTERNAL, life.reason)
        if life.ending == "interrupted" and not life.admitted:
            return Sent(
                status="unknown",
                reason=pi_api.reason_for(life.code or ""),
                message=life.reason,
                turn=record.id,
            )
        sent = Sent(
            status="accepted", completion="not_tracked", turn=record.id, notices=list(record.notices) or UNSET
        )
        sent.disposition = life.admitted.disposition if is_next and life.admitted else "queued"
        sent.after_settlement = (life.admitted and life.admitted.after_settlement) or await self._settlement(
            record
        )
        return sent

    @asynccontextmanager
    async def _telling_of_start(self, request: Request, session_id: str) -> AsyncGenerator[None]:
        """The caller's patience is for Pi's response, and not for its start."""

        async def tell() -> None:
            request.job.note(pi_api.STARTING)
            key = driver.route_to(session_id).key
            while getattr((await procedures.status_or_down(self.bus)).worker(key), "state", "") != "ready":
                await asyncio.sleep(0.05)
            request.job.note(pi_api.STARTED)

        telling = asyncio.create_task(tell())
        try:
            yield
        finally:
            telling.cancel()

    async def _settlement(self, record: TurnRecord) -> Settlement:
        with suppress(Fault, KeyError):  # no agent is running, or it is not Pi
            live = (await self.bus.ask(driver.STATE(None, to=driver.route_to(record.session_id)))).value
            return Settlement(live.generation, live.activity["settlement"]["sequence"])
        return Settlement(0, 0)

    async def stop(self, request: Request, session: SessionRecord, _: pi_api.Target) -> Stopped:
        require_pi(session)
        await self.lookup.approve(request, session, "stop")
        taken, said = await self.turns.stop(session)
        queued = [turn.text for turn in taken.withdrawn]
        if isinstance(said, Fault):
            if not queued and said.code != errors.NOT_RUNNING:
                raise said
            if not queued:
                return Stopped(
                    status="skipped", reason="not_running", message="No Pi is running this session."
                )
            said = Stopped(
                status="accepted", acknowledgement="idle" if said.code == errors.NOT_RUNNING else "requested"
            )
        said.withdrawn_text = "\n\n".join(filter(None, [said.withdrawn_text or "", *queued]))
        return said

    async def bash(self, request: Request, session: SessionRecord, shell: pi_api.ShellCommand) -> ShellRun:
        require_pi(session)
        if not shell.command:
            raise Refused(errors.INVALID_ARGUMENT, "There is no command to run.")
        codec.require_unicode(shell.command, "The command")
        self.store.require_no_visitor(session.id)
        run = driver.Shell(shell.command, await self.pi.profile(request.context))
        order = driver.BASH(run, to=driver.route_to(session.id), timeout=request.remaining)
        if session.name:
            await self.turns.lend(request, session, replacing=False)
        env = self.inboxes.environments.of(session.id) if session.name else request.context.env
        context = None if env is None else structs.replace(request.context, env=env)
        handing_over = retry_if_exception(
            lambda error: isinstance(error, Refused) and error.code in delivery.HANDOVERS
        )
        retrying = AsyncRetrying(
            retry=handing_over, stop=stop_after_attempt(delivery.HANDOVER_TRIES), reraise=True
        )
        async with self._telling_of_start(request, session.id):
            ran: ShellRun = await retrying(delivery.ask_agent, self.bus, self.pi, session, order, context)
        if ran.cancelled:
            request.job.tell_of_failure(errors.CANCELLED, "The command was stopped.")
        elif ran.exit_code:
            request.job.tell_of_failure(
                errors.TOOL_FAILED, f"The command exited with status {ran.exit_code}."
            )
        return ran

    async def create(self, request: Request, wanted: pi_api.Create) -> Filed:
        folder = await request.as_owner(lambda owner: self.library.folder(owner, wanted.folder))
        with errors.before_any_effect():
            require_nameable(folder)
            session = SessionRecord(
                id="new", folder=folder, limits=limits_for_new_session(request, wanted.profile)
            )
        await self.lookup.approve(request, session, "create", folder=folder)
        await self.pi.begin(request, session)
        if session.limits:  # before anyone learns its ID
            self.store.save_session(session)
        request.job.memo.target = named_target("agent", session.id)
        return Filed(status="created", session_id=session.id)

    async def delete(self, request: Request, session: SessionRecord, _: pi_api.Target) -> Filed:
        require_pi(session)
        deleted, token = await self.sessions.delete(request, session)
        worktree = deleted.notices[-1] if session.branch else UNSET
        return Filed(
            status="deleted", recoverable=bool(token), restore_token=token or UNSET, message=worktree
        )

    async def restore(self, request: Request, wanted: pi_api.Restore) -> Filed:
        file = await request.as_owner(lambda owner: self.library.restore(owner, wanted.id))
        request.job.memo.target = named_target("agent", file.id)
        return Filed(status="restored", session_id=file.id)

    async def release(self, request: Request, session: SessionRecord, _: pi_api.Target) -> Resumable:
        require_pi(session)
        holders.set_barred(session.id, True)
        place = supervisor.WorkerKey(driver.route_to(session.id).key, grace=5)
        await self.bus.ask(supervisor.RELEASE(place, timeout=request.remaining))
        return Resumable(session.id, cold_resume=False)

    async def reset(self, _request: Request, session: SessionRecord, _: pi_api.Target) -> Resumable:
        require_pi(session)
        holders.set_barred(session.id, False)
        return Resumable(session.id, cold_resume=True)
