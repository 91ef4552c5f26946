"""Sees a turn through to its end. Its driver tells how it ended from what is on disk, so that outlives any crash."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from tenacity import AsyncRetrying, retry_if_exception, retry_if_result, stop_after_delay, wait_fixed

from ...bus import errors
from ...bus.aclient import AsyncClient
from ...bus.contracts import agents, approvals, driver, procedures, supervisor
from ...bus.contracts.transcript import Ended, Notice, TurnResult, Usage
from ...bus.errors import Fault, Refused
from ...bus.operation import Note, Response
from ...bus.origin import acting_for
from ...bus.system.logs import Log
from ...bus.wire import Route
from ..runtime.worker import Worker
from . import delivery
from .drivers import Driver, Report
from .inbox import Inboxes
from .store import SessionRecord, SessionStore, TurnRecord
from .transcripts import Transcript, bounded, events_of
from .turn_states import Answered, Asked, Over, Unread

_MAY_COME_BACK = (errors.LIVE_OWNER_UNREACHABLE, errors.DEADLINE, errors.BUSY)
_NOT_AGAIN = "It was not sent again: read the session to see how far it got."
_UNREAD_TRIES = 3
_UNREADABLE_SECONDS = 30


class TurnRun:
    """The task of one turn."""

    def __init__(
        self, worker: Worker, store: SessionStore, inboxes: Inboxes, driving: Driver, record: TurnRecord
    ) -> None:
        self._worker, self._bus, self._store, self._inboxes = worker, worker.bus, store, inboxes
        self._driver, self._first = driving, record
        self._route = driver.route_to(record.session_id)
        self._questions: dict[str, str] = {}  # by who asks

    @property
    def _record(self) -> TurnRecord:
        return self._inboxes.current(self._first)

    async def to_its_end(self) -> None:
        with acting_for(self._first.caller, self._first.cause):
            try:
                report, arrived = await self._run()
            except Refused as refusal:
                result = TurnResult(
                    "failed", reason=f"It never reached the agent. {await self._cause_of(refusal)}"
                )
                report, arrived = Report(Ended(result), refusal.code), False
            except Exception as error:  # or the turns behind it would wait for ever
                fault = (
                    error
                    if isinstance(error, Fault)
                    else Fault(errors.INTERNAL, f"{errors.INTERNAL}: {error!r}")
                )
                report, arrived = (
                    Report(Ended(TurnResult("interrupted", reason=fault.message)), fault.code),
                    False,
                )
            await self._end(report, arrived)

    async def _run(self) -> tuple[Report, bool]:
        """Also whether the agent may have got it without saying so."""
        for _ in range(_UNREAD_TRIES):
            record = self._record
            session = self._store.sessions.get(record.session_id)
            if (record.life.stop_key and not record.life.is_with_agent) or not session:
                arrived = bool(record.life.offered_at) and await delivery.may_have_arrived(self._bus, record)
                reason = "It was told to stop." if arrived else "It was taken back before the agent got it."
                return Report(Ended(TurnResult("stopped", reason=reason))), arrived
            if not record.life.is_with_agent:
                await delivery.Delivery(self._bus, self._store, self._inboxes, self._driver, record).perform(
                    session
                )
            report = await self._follow(session)
            if not report.ended.unread:
                return report, False
            await self._inboxes.step(record, Unread())
        raise Refused(
            errors.RUNTIME_DISCONNECTED, "Each time, the agent ended before it had read the prompt."
        )

    async def _follow(self, session: SessionRecord) -> Report:
        """Meanwhile the turn is waiting whenever the agent, or a rule of its profile, has a question open."""
        held = partial(self._hear, "profile", "It needs approval for {}. See `pipeyard approvals`.")
        watching = approvals.WATCH_SESSION(approvals.InSession(session.id))
        watch = session.limits and self._worker.spawn(self._bus.ask(watching, held))
        try:
            return await self._await_ending(session)
        except Refused as refusal:  # the agent has the prompt, whatever else did not run
            raise Fault(refusal.code, refusal.message) from None
        finally:
            if watch:
                watch.cancel()

    def _hear(self, who: str, wording: str, note: Note[str]) -> None:
        self._questions[who] = note.value and wording.format(note.value)
        reason = next(filter(None, self._questions.values()), "")
        with suppress(Refused):  # it is only for showing
            if reason != self._record.life.reason:
                self._inboxes.apply([self._record], Asked(reason) if reason else Answered())

    async def _await_ending(self, session: SessionRecord) -> Report:
        admitted = self._record.life.admitted
        assert admitted
        # What an extension of Pi's has handled need not start a run.
        last = None if admitted.disposition == "handled" else admitted.after_settlement
        settled = await self._settle(
            driver.Settle(last.generation, last.sequence) if last else driver.Settle()
        )
        report = await _patiently(self._driver.ending, session, self._record, seen=settled == "settled")
        if not report and settled == "generation_changed":  # a person's Pi works on through our restarts
            await self._settle(driver.Settle())
            report = await _patiently(self._driver.ending, session, self._record, seen=False)
        if report:
            return report
        cause = (
            settled
            if isinstance(settled, Fault)
            else Fault(errors.RUNTIME_DISCONNECTED, "Its agent ended meanwhile.")
        )
        if self._record.life.stop_key:
            return Report(Ended(TurnResult("stopped", reason="It was told to stop.")), cause.code)
        return Report(Ended(TurnResult("interrupted", reason=f"{cause.message} {_NOT_AGAIN}")), cause.code)

    async def _settle(self, wanted: driver.Settle) -> str | Fault:
        order = driver.SETTLE(wanted, to=self._route, timeout=agents.FOREVER)
        retrying = AsyncRetrying(
            retry=retry_if_exception(lambda error: isinstance(error, Fault) and error.code in _MAY_COME_BACK),
            wait=wait_fixed(0.5),
            stop=stop_after_delay(agents.FOREVER),
            reraise=True,
        )
        try:
            settled: Response[str] = await retrying(
                self._bus.ask, order, partial(self._hear, "agent", "It asks: {}")
            )
            return settled.value
        except Fault as fault:
            return await explained(self._bus, self._route, fault)

    async def _cause_of(self, refusal: Fault) -> str:
        """The message of a failed start promises another, which a turn that is given up will not get."""
        if refusal.code != errors.START_FAILED:
            return refusal.message
        worker = (await procedures.status_or_down(self._bus)).worker(self._route.key)
        return (worker and worker.last_error) or refusal.message

    async def _end(self, report: Report, arrived: bool) -> None:
        record, result = self._record, bounded(report.ended.result)
        try:
            events = await events_of(self._bus, record.session_id, record.id, record.position)
        except OSError as error:
            events = [Notice(f"The transcript cannot be read, so warnings may be missing: {error}.")]
        notices = [event.text for event in events if isinstance(event, Notice)]
        if not any(isinstance(event, Ended) and not event.unread for event in events):
            with suppress(OSError):  # the store has it in any case
                Transcript(record.session_id).append(record.id, Ended(result))
        session, usage = self._store.sessions.get(record.session_id), result.usage or Usage()
        if (
            session
            and session.token_budget
            and result.ending == "done"
            and not (usage.input_tokens or usage.output_tokens)
        ):
            notices.append("The agent reported no tokens for this turn, so its budget does not count it.")
        if result.ending != "done":
            Log(record.session_id).say(
                f"{record.id} from {record.sender} ended as {result.ending}: {result.reason}"
            )
        await self._inboxes.step(
            record,
            Over(time.time(), result.ending, result.reason, report.code, arrived),
            result.answer,
            answer_bytes=len(result.answer.encode()),
            usage=result.usage,
            notices=(*record.notices, *notices),
            entry_id=report.entry_id,
            stop_reason=report.stop_reason,
        )


async def _patiently(
    read: Callable[..., Awaitable[Report | None]], *arguments: object, seen: bool
) -> Report | None:
    """A file that cannot be read for a moment costs no answer."""
    unreadable = retry_if_exception(lambda error: isinstance(error, OSError))
    retrying = AsyncRetrying(
        retry=unreadable, wait=wait_fixed(0.5), stop=stop_after_delay(_UNREADABLE_SECONDS), reraise=True
    )
    try:
        return await retrying(read, *arguments, seen=seen)
    except OSError as error:
        raise Fault(
            errors.STORE_FAILED, f"How the turn ended cannot be read: {error}. {_NOT_AGAIN}"
        ) from None


async def explained(bus: AsyncClient, route: Route, fault: Fault) -> Fault:
    """Why an agent could not be followed."""
    # A supervisor that is slow or crowded has not gone, and would leave this turn open for ever if we took it so.
    unanswered = retry_if_result(lambda status: bool(status.reason))
    retrying = AsyncRetrying(retry=unanswered, wait=wait_fixed(0.5), stop=stop_after_delay(agents.FOREVER))
    status: supervisor.Status = await retrying(procedures.status_or_down, bus)
    if not status.supervisor or (status.supervisor.draining and fault.code != errors.RUNTIME_DISCONNECTED):
        await asyncio.Future[None]()  # we are going too, and the next generation will know more
    if fault.code not in (errors.NOT_RUNNING, errors.OUTCOME_UNKNOWN):
        return fault
    worker = status.worker(route.key)
    cause = worker.last_error if worker and worker.failures else None
    return Fault(errors.RUNTIME_DISCONNECTED, cause or "Its agent, or the supervisor, ended meanwhile.")
