"""Gives one turn's prompt to its agent, at most once, whatever dies meanwhile.

Each offer goes under a ticket. So after any crash the supervisor's receipt says whether the agent was given it.
"""

import asyncio
import time
from collections import Counter
from contextlib import suppress

from msgspec import structs
from tenacity import AsyncRetrying, retry_if_exception, stop_after_delay, wait_exponential

from ...bus import codec, errors
from ...bus.aclient import AsyncClient
from ...bus.context import Context
from ...bus.contracts import agents, driver, procedures, supervisor
from ...bus.contracts.transcript import Notice
from ...bus.errors import Fault, Refused
from ...bus.operation import Empty, Order, ReplyT
from ...bus.system.limits import limit
from ...bus.system.wall_clock import trusted_time
from . import turn_rules
from .clearance import Clearance
from .drivers import Driver
from .inbox import Inboxes
from .sandbox import confinement
from .store import SessionRecord, SessionStore, TurnRecord
from .transcripts import Transcript
from .turn_states import FoundBusy, Offered, Taken, TurnedAway
from .worktrees import making, moves

_RELOADED = Notice("The conversation has changed outside Pipeyard, so its agent loads it again.")
_TICKETS = "turn"
_START_TRIES = 3
HANDOVER_TRIES = 4
_ADMISSION_SECONDS = 30
_WORKTREE_SECONDS = 600
HANDOVERS = (errors.HANDOFF_PENDING, errors.RUNTIME_PROFILE_DIFFERS)
# These refusals say that nothing was sent, and that a later offer may be taken.
_PASSING = (
    *HANDOVERS,
    errors.BUSY,
    errors.CLOSING,
    errors.DEADLINE,
    errors.LIVE_OWNER_UNREACHABLE,
    errors.PROMPT_ADMISSION_PENDING,
    errors.RUNTIME_DISCONNECTED,
    errors.RUNTIME_SESSION_CHANGED,
    errors.START_FAILED,
    errors.STORE_FAILED,
    errors.UNAVAILABLE,
    errors.WORKER_FAILED,
)


class Delivery:
    def __init__(
        self, bus: AsyncClient, store: SessionStore, inboxes: Inboxes, driving: Driver, record: TurnRecord
    ) -> None:
        self._bus = bus
        self._store = store
        self._inboxes = inboxes
        self._driver = driving
        self._first = record
        self._refusals, self._clearance = Counter[str](), Clearance(bus, store, inboxes, record)

    @property
    def _record(self) -> TurnRecord:
        return self._inboxes.current(self._first)

    async def perform(self, session: SessionRecord) -> None:
        """Returns once the agent has the turn. Raises Refused if it certainly never got it, or else Fault."""
        offered_at = self._record.life.offered_at
        if offered_at and trusted_time() - offered_at > limit("KEEP_SECONDS"):
            raise Fault(
                errors.OUTCOME_UNKNOWN, "It was on its way to the agent, and its receipt has expired."
            )
        await AsyncRetrying(
            retry=retry_if_exception(self._may_pass),
            wait=wait_exponential(multiplier=0.05, max=3),
            stop=stop_after_delay(limit("KEEP_SECONDS")),
            reraise=True,
        )(self._offer_until_taken, session)

    def _may_pass(self, error: BaseException) -> bool:
        if not (isinstance(error, Refused) and error.code in _PASSING):
            return False
        self._refusals[error.code] += 1
        if self._record.life.is_urgent:
            return error.code in HANDOVERS and self._refusals.total() < HANDOVER_TRIES
        return self._refusals[errors.START_FAILED] < _START_TRIES

    async def _offer_until_taken(self, session: SessionRecord) -> None:
        must_start = False
        while True:
            if not self._record.life.offered_at:  # or else the agent may have it already
                await self._clearance.wait(session, must_start=must_start)
            if (admitted := await self._offer(session)) and admitted.status != "skipped":
                break
            if not (must_start := admitted is None):
                await self._await_idle(session)
        if admitted.status != "accepted":
            raise (Refused if admitted.status == "rejected" else Fault)(admitted.reason, admitted.message)
        await self._inboxes.step(self._record, Taken(time.time(), admitted))
        reported = (admitted.permission_mode, admitted.model)
        if any(reported) and reported != (session.reported_mode, session.reported_model):
            with suppress(Refused):  # it is only for showing
                self._store.change_session(session.id, reported_mode=reported[0], reported_model=reported[1])

    async def _offer(self, session: SessionRecord) -> driver.Admitted | None:
        """None if the agent is not running, and cannot or may not be started."""
        record = self._record
        env = self._inboxes.environments.of(session.id) if self._inboxes.is_awake else None
        with errors.before_any_effect():
            profile = await self._driver.profile(record.context)
            notices = [] if env is None or record.life.offered_at else await self._prepare(session, env)
        life = record.life
        if self._store.visitor(session.id) and not life.offered_at:  # who has come since it was cleared
            return None
        mode = "steer" if life.if_busy == "steer" else "native" if life.agent_judges else "idle_only"
        text, name = self._store.text(record), session.name or ""
        prompt = driver.Prompt(text, mode, profile, _ADMISSION_SECONDS, record.id, record.sender, name)
        if earlier := record.mends and self._store.turn(record.mends):
            prompt.recalled, prompt.had_failed = self._store.text(earlier), earlier.life.ending == "failed"
        elif life.setback and life.has_joined:
            prompt.text = f"{turn_rules.STEERED_BEFORE}\n\n{text}"
        elif life.setback and life.started_at:
            prompt.text, prompt.recalled, prompt.had_failed = turn_rules.AFTER_SETBACK, text, True
            if life.setback.held.cause == "login":  # one that could not even resume has never seen the prompt
                prompt.text, prompt.recalled = prompt.text_for(remembers=False), ""
        else:
            prompt.is_command = life.is_command
        order = driver.SEND(
            prompt, to=driver.route_to(session.id), request_id=_ticket_id(record), ids_of=_TICKETS
        )
        context = None if env is None else structs.replace(record.context, env=env)
        await self._inboxes.step(
            record,
            Offered(time.time()),
            notices=tuple(dict.fromkeys((*record.notices, *notices))),
            run_position=record.run_position if life.offered_at else Transcript(session.id).size,
        )
        try:
            return await ask_agent(self._bus, self._driver, session, order, context)
        except Refused as refusal:
            if refusal.code == errors.REQUEST_ID_CONFLICT:
                raise Fault(
                    errors.OUTCOME_UNKNOWN, "It was on its way to the agent during an upgrade."
                ) from None
            await self._inboxes.step(record, TurnedAway(str(refusal)))
            if refusal.code == errors.RUNTIME_SESSION_CHANGED and not (
                life.is_urgent or self._refusals[refusal.code]
            ):
                with suppress(OSError):  # it is only for showing
                    Transcript(session.id).append(record.id, _RELOADED)
            if refusal.code != errors.NOT_RUNNING:
                raise
        return None

    async def _prepare(self, session: SessionRecord, env: dict[str, str]) -> list[str]:
        environments, setback = self._inboxes.environments, self._record.life.setback
        # An agent reads its keys and its login only when it starts.
        if session.id in environments.with_new_keys or (setback and setback.held.hold == "login"):
            environments.with_new_keys.discard(session.id)
            await make_way(self._bus, session.id)
        moved = await self._follow_worktree(session, env)
        try:
            async with asyncio.timeout(_WORKTREE_SECONDS):
                notices = await making.prepare(session, env)
        except TimeoutError:
            problem = (
                f"Git did not make its worktree again in {_WORKTREE_SECONDS} s. Check its hooks and filters."
            )
            raise Fault(errors.WORKTREE_FAILED, problem) from None
        if notices:  # an agent that is running still stands in the folder that was deleted
            for other in list(self._store.sessions.values()):
                if other.worktree and session.worktree and other.worktree.root == session.worktree.root:
                    await make_way(self._bus, other.id)
        notices += await confinement.exchange_for_creators(session, self._store.sessions, env)
        notices += await confinement.before_turn(session, env)
        return [*moved, *notices, *environments.notices(session.id)]

    async def _follow_worktree(self, session: SessionRecord, env: dict[str, str]) -> list[str]:
        if (moved := await moves.followed(session, env)) is session:
            return []
        await make_way(self._bus, session.id)  # a running agent knows only the old path
        await self._driver.move(session, moved.folder)
        self._store.change_session(session.id, folder=moved.folder, worktree=moved.worktree)
        session.folder, session.worktree = moved.folder, moved.worktree
        return [f"Its worktree was moved, so it now works in {session.folder}."]

    async def _await_idle(self, session: SessionRecord) -> None:
        record = self._record
        if record.life.if_busy == "refuse":
            raise Refused(errors.SESSION_BUSY, f"{session.title} is busy.")
        unsteered = [f"{session.title} could not be steered just then, so this was queued."]
        notices = (*record.notices, *(unsteered if record.life.if_busy == "steer" else ()))
        await self._inboxes.step(record, FoundBusy(), notices=notices)
        try:
            await self._bus.ask(
                driver.SETTLE(driver.Settle(), to=driver.route_to(session.id), timeout=agents.FOREVER)
            )
        except Fault as fault:  # whatever became of that work, this prompt had no part in it
            raise Refused(errors.UNAVAILABLE, fault.message) from None


def _ticket_id(record: TurnRecord) -> str:
    return f"{record.id}.{record.life.attempt}"


async def ask_agent(
    bus: AsyncClient,
    driving: Driver,
    session: SessionRecord,
    order: Order[ReplyT, None],
    context: Context | None,
) -> ReplyT:
    """With a context, an agent that is not running is started. Only then is it worked out how."""
    try:
        return await _ask(bus, session, order, start=False)
    except Refused as refusal:
        if refusal.code != errors.NOT_RUNNING or not context:
            raise
    try:
        order.route = await driving.route(context, session)
    except Fault as fault:
        code = errors.RUNTIME_START_FAILED if fault.code in _PASSING else fault.code
        raise Refused(code, fault.message) from None
    return await _ask(bus, session, order, start=True)


async def _ask(
    bus: AsyncClient, session: SessionRecord, order: Order[ReplyT, None], *, start: bool
) -> ReplyT:
    order.options["start"] = start
    try:
        return (await bus.ask(order)).value
    except Fault as fault:
        if fault.code == errors.RUNTIME_PROFILE_DIFFERS:
            await make_way(bus, session.id)
        raise


async def make_way(bus: AsyncClient, session_id: str) -> None:
    """An agent of ours that is between turns ends, so that the next try starts another."""
    route = driver.route_to(session_id)
    worker = await procedures.worker(bus, route.key)
    if not worker or worker.kind == "host" or worker.claimed_by:
        return
    if worker.busy:
        with errors.unless(errors.NOT_RUNNING):
            if not (await bus.ask(driver.STATE(None, to=route))).value.activity["idle"]:
                return
            await bus.ask(driver.STOP(Empty(), to=route))  # it only has a command in the background
    await bus.ask(supervisor.RELEASE(supervisor.WorkerKey(worker.key, driver.SEND.timeout)))


async def may_have_arrived(bus: AsyncClient, record: TurnRecord) -> bool:
    """For a turn whose offer was given up."""
    try:
        found = await bus.ask(supervisor.RECEIPT(supervisor.ReceiptQuery(_ticket_id(record), _TICKETS)))
    except Fault as fault:
        return fault.code != errors.RECEIPT_NOT_FOUND
    if found.value.state == "done":
        return codec.decode(found.blob, driver.Admitted).status not in ("skipped", "rejected")
    return found.value.state != "queued"
