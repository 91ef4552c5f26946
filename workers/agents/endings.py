"""Sees a turn through to its end. Its driver tells how it ended from what is on disk, so that outlives any crash."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from msgspec import structs
from tenacity import AsyncRetrying, retry_if_exception, retry_if_result, stop_after_delay, wait_fixed

from ...bus import errors
from ...bus.aclient import AsyncClient
from ...bus.contracts import agents, approvals, driver, procedures, supervisor
from ...bus.contracts.transcript import Ended, Notice, TurnResult, Usage
from ...bus.errors import Fault, Refused
from ...bus.operation import Note, Response
from ...bus.origin import acting_for
from ...bus.system.limits import limit
from ...bus.system.logs import Log
from ...bus.wire import Route
from ..runtime.worker import Worker
from . import delivery, failures, turn_rules
from .bounds import Bounds
from .drivers import Driver, Report
from .inbox import Inboxes
from .sandbox import confinement
from .store import SessionRecord, SessionStore, TurnRecord, follow_up_key, new_turn_id
from .transcripts import Transcript, bounded, events_of
from .turn_states import Answered, Asked, Life, Over, Unread

_MAY_COME_BACK = (errors.LIVE_OWNER_UNREACHABLE, errors.DEADLINE, errors.BUSY)
_NOT_AGAIN = "It was not sent again: read the session to see how far it got."
_UNREAD_TRIES = 3
_MOST_RESTARTS = 3  # after which the work may be what brings them about
_UNREADABLE_SECONDS = 30


Hearer = Callable[[Note[driver.Progress]], None]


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
                what = "It could not go on." if self._record.life.setback else "It never reached the agent."
                result = TurnResult("failed", reason=f"{what} {await self._cause_of(refusal)}")
                report, arrived = Report(Ended(result), refusal.code), False
            except Exception as error:  # or the turns behind it would wait for ever
                fault = (
                    error
                    if isinstance(error, Fault)
                    else Fault(errors.INTERNAL, f"{errors.INTERNAL}: {error!r}")
                )
                report = Report(Ended(TurnResult("interrupted", reason=fault.message)), fault.code)
                arrived = False
            await self._end(report, arrived)

    async def _run(self) -> tuple[Report, bool]:
        """Also whether the agent may have got it without saying so."""
        unread = 0
        while unread < _UNREAD_TRIES:
            record = self._record
            session = self._store.sessions.get(record.session_id)
            if (record.life.stop_key and not record.life.is_with_agent) or not session:
                arrived = bool(record.life.offered_at) and await delivery.may_have_arrived(self._bus, record)
                reason = (
                    "It was told to stop."
                    if arrived or record.life.started_at
                    else "It was taken back before the agent got it."
                )
                return Report(Ended(TurnResult("stopped", reason=reason))), arrived
            refused = None if record.life.is_with_agent else await self._deliver(session)
            report = refused or await self._follow(session)
            if report.ended.unread:
                unread += 1
                await self._inboxes.step(record, Unread())
            elif not await self._is_set_back(session, report):
                return report, False
        raise Refused(
            errors.RUNTIME_DISCONNECTED, "Each time, the agent ended before it had read the prompt."
        )

    async def _deliver(self, session: SessionRecord) -> Report | None:
        """A report if the agent refused the prompt for want of a login. Any other refusal is raised."""
        record = self._record
        try:
            await delivery.Delivery(self._bus, self._store, self._inboxes, self._driver, record).perform(
                session
            )
        except Refused as refusal:
            if (
                refusal.code != errors.PI_REJECTED
                or failures.cause_of(failures.PI, refusal.message) != "login"
            ):
                raise
            return Report(Ended(TurnResult("failed", reason=refusal.message, cause="login")), refusal.code)
        if record.life.setback and record.life.started_at:
            asked = f"The agent was asked: {turn_rules.AFTER_SETBACK}"
            self._note("The agent was reminded of this prompt." if record.life.has_joined else asked)
        return None

    async def _is_set_back(self, session: SessionRecord, report: Report) -> bool:
        """If not, the report now says how the turn ends."""
        record, result = self._record, report.ended.result
        if not result.usage and result.ending != "done":
            with suppress(OSError):
                result.usage = await Transcript(session.id).last_spent(record.id, record.run_position)
        # The first prompt of a session that has never had a login is better refused than kept.
        has_work_to_lose = bool(
            session.tokens_used or result.usage or len(self._inboxes.turns_of(session.id)) > 1
        )
        outcome = turn_rules.after_trouble(
            record.life,
            result,
            session.rules,
            time.time(),
            backoff=limit("BACKOFF_SECONDS"),
            has_work_to_lose=has_work_to_lose,
            session=session.title,
        )
        if isinstance(outcome, TurnResult):
            report.ended = Ended(outcome)
            report.code = report.code if outcome.ending == result.ending else None
            return False
        self._note(outcome.held.reason)
        await self._inboxes.step(record, outcome, usage=self._with_earlier(result.usage))
        return not self._record.life.is_with_agent  # or else a stop has come meanwhile

    def _with_earlier(self, usage: Usage | None) -> Usage | None:
        return usage.plus(self._record.usage) if usage else self._record.usage

    def _note(self, text: str) -> None:
        with suppress(OSError):  # it is only for showing
            Transcript(self._first.session_id).append(self._first.id, Notice(text, passing=True))

    async def _follow(self, session: SessionRecord) -> Report:
        """Meanwhile the turn is waiting whenever the agent, or a rule of its profile, has a question open."""

        def hear_of_rule(note: Note[str]) -> None:
            self._show(
                "profile", note.value and f"It needs approval for {note.value}. See `pipeyard approvals`."
            )

        def hear_of_agent(note: Note[driver.Progress]) -> None:
            bounds.progress = progress = note.value
            self._show("agent", progress.question and f"It asks: {progress.question}")
            if progress.usage and self._inboxes.budgets.covering(session.id):
                self._inboxes.budgets.running[session.id] = progress.usage.tokens
                self._inboxes.announce()

        bounds = Bounds(self._worker, self._inboxes, session, self._record)
        helpers: list[asyncio.Task[object]] = [self._worker.spawn(bounds.enforce())] if session.name else []
        if session.limits:
            watching = approvals.WATCH_SESSION(approvals.InSession(session.id))
            helpers.append(self._worker.spawn(self._bus.ask(watching, hear_of_rule)))
        try:
            return await self._await_ending(session, hear_of_agent)
        except Refused as refusal:  # the agent has the prompt, whatever else did not run
            raise Fault(refusal.code, refusal.message) from None
        finally:
            self._inboxes.budgets.running.pop(session.id, None)
            for helper in helpers:
                helper.cancel()

    def _show(self, who: str, question: str) -> None:
        self._questions[who] = question
        reason = next(filter(None, self._questions.values()), "")
        with suppress(Refused):  # it is only for showing
            if reason != self._record.life.reason:
                self._inboxes.apply([self._record], Asked(reason) if reason else Answered())

    async def _await_ending(self, session: SessionRecord, hear: Hearer) -> Report:
        admitted = self._record.life.admitted
        assert admitted
        # What an extension of Pi's has handled need not start a run.
        last = None if admitted.disposition == "handled" else admitted.after_settlement
        settled = await self._settle(
            driver.Settle(last.generation, last.sequence) if last else driver.Settle(), hear
        )
        report = await _patiently(self._driver.ending, session, self._record, seen=settled == "settled")
        if not report and settled == "generation_changed":  # a person's Pi works on through our restarts
            await self._settle(driver.Settle(), hear)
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

    async def _settle(self, wanted: driver.Settle, hear: Hearer) -> str | Fault:
        order = driver.SETTLE(wanted, to=self._route, timeout=agents.FOREVER)
        retrying = AsyncRetrying(
            retry=retry_if_exception(lambda error: isinstance(error, Fault) and error.code in _MAY_COME_BACK),
            wait=wait_fixed(0.5),
            stop=stop_after_delay(agents.FOREVER),
            reraise=True,
        )
        try:
            settled: Response[str] = await retrying(self._bus.ask, order, hear)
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
        record, result, ended_at = self._record, bounded(report.ended.result), time.time()
        result.usage = self._with_earlier(result.usage)
        result.cause = result.cause or ("other" if result.ending in ("failed", "cut") else None)
        if record.id in self._inboxes.cut_off:
            began = record.life.taken_at or record.life.started_at or record.life.offered_at or 0
            ended_at = max(began, Transcript(record.session_id).changed_at or 0)
        try:
            events = await events_of(self._bus, record.session_id, record.id, record.position)
        except OSError as error:
            events = [Notice(f"The transcript cannot be read, so warnings may be missing: {error}.")]
        notices = [event.text for event in events if isinstance(event, Notice) and not event.passing]
        if session := self._store.sessions.get(record.session_id):
            env = self._inboxes.environments.of(session.id) or record.context.env
            notices += await confinement.after_turn(session, env, is_done=result.ending == "done")
            notices += await confinement.exchange_for_creators(session, self._store.sessions, env)
        if not any(isinstance(event, Ended) and not event.provisional for event in events):
            with suppress(OSError):  # the store has it in any case
                Transcript(record.session_id).append(record.id, Ended(result))
            if record.id in self._inboxes.cut_off:  # finding that out next morning is no activity
                Transcript(record.session_id).backdate(ended_at)
        if result.ending == "done" and result.reason:
            notices.append(result.reason)
        is_counted = result.usage and result.usage.tokens
        if result.ending == "done" and self._inboxes.budgets.covering(record.session_id) and not is_counted:
            notices.append("The agent reported no tokens for this turn, so its budget does not count it.")
        if result.ending != "done":
            Log(record.session_id).say(
                f"{record.id} from {record.sender} ended as {result.ending}: {result.reason}"
            )
        if result.ending == "interrupted" and record.id in self._inboxes.cut_off:
            self._ask_to_go_on(record)
        await self._inboxes.step(
            record,
            Over(ended_at, result.ending, result.reason, report.code, arrived, result.cause),
            result.answer,
            answer_bytes=len(result.answer.encode()),
            usage=result.usage,
            notices=(*record.notices, *notices),
            entry_id=report.entry_id,
            stop_reason=report.stop_reason,
        )

    def _ask_to_go_on(self, record: TurnRecord) -> None:
        """A restart is no failure of the work. So if a queue depends on that, a turn of our own asks for the rest."""
        session, key = self._store.sessions.get(record.session_id), follow_up_key(record)
        if not (session and session.rules.on_failure == "hold" and self._inboxes.queued_behind(record)):
            return
        if record.life.stop_key or record.restarts >= _MOST_RESTARTS or self._store.turn_under(key):
            return
        if not record.life.admitted or record.life.has_joined:  # it may never have had the prompt
            return
        follow_up = structs.replace(
            record,
            id=new_turn_id(),
            key=key,
            sender="pipeyard",
            request_id=None,
            queued_at=time.time(),
            handoff=None,
            position=Transcript(session.id).size,
            mends=record.mends or record.id,
            restarts=record.restarts + 1,
            life=Life(goes_first=True),
            notices=(),
            usage=None,
            text_bytes=len(turn_rules.AFTER_RESTART),
        )
        with suppress(Refused):  # then the queue is held for a person
            self._inboxes.add(session, follow_up, turn_rules.AFTER_RESTART)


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
