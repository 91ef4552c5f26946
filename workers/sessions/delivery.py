"""Gives one turn's prompt to its agent, at most once, whatever dies meanwhile.

Each offer goes under a ticket. So after any crash the supervisor's receipt says whether the agent was given it.
"""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from msgspec import structs
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, wait_exponential

from ...bus import codec, errors
from ...bus.aclient import AsyncClient
from ...bus.contracts import agent, flows, supervisor, turns
from ...bus.errors import Fault, Refused
from ...bus.origin import acting_for
from ...bus.system.limits import limit
from ..lib.owner_file import Settings
from ..lib.pi_live import holders
from . import launching
from .store import SessionRecord, TurnRecord

_TICKETS = "turn"
_START_TRIES = 3
_ADMISSION_SECONDS = 30
# These refusals say that nothing was sent, and that a later offer may be taken.
_PASSING = (
    errors.BUSY,
    errors.CLOSING,
    errors.DEADLINE,
    errors.HANDOFF_PENDING,
    errors.LIVE_OWNER_UNREACHABLE,
    errors.PROMPT_ADMISSION_PENDING,
    errors.RUNTIME_DISCONNECTED,
    errors.RUNTIME_PROFILE_DIFFERS,
    errors.RUNTIME_SESSION_CHANGED,
    errors.START_FAILED,
    errors.STORE_FAILED,
    errors.UNAVAILABLE,
    errors.WORKER_FAILED,
)


class Delivery:
    def __init__(
        self,
        bus: AsyncClient,
        session: SessionRecord,
        record: TurnRecord,
        settings: Settings,
        hold: Callable[[turns.TurnState, str], None],
    ) -> None:
        """`hold` stores the record, with its state and the reason why it has not begun."""
        self._bus, self._session, self._record, self._settings, self._hold = (
            bus,
            session,
            record,
            settings,
            hold,
        )
        self._failed_starts = 0

    async def perform(
        self, env: Callable[[], dict[str, str] | None], next_env: Callable[[], Awaitable[None]]
    ) -> agent.Admitted:
        """Raises Fault, which is marked untouched if the agent certainly never got the prompt."""
        record = self._record
        if record.offered_at and time.time() - record.offered_at > limit("KEEP_SECONDS"):
            raise Fault(
                errors.OUTCOME_UNKNOWN, "It was on its way to the agent, and its receipt has expired."
            )
        async for attempt in AsyncRetrying(
            retry=retry_if_exception(self._may_pass),
            wait=wait_exponential(multiplier=0.05, max=3),
            before_sleep=self._explain,
        ):
            with attempt:
                while (admitted := await self._offer(env())) is None or admitted.status == "skipped":
                    await (self._await_idle() if admitted else next_env())
                if admitted.status != "accepted":
                    code, untouched = admitted.reason or errors.INTERNAL, admitted.status == "rejected"
                    raise (Refused if untouched else Fault)(code, admitted.message or "")
                return admitted
        raise AssertionError("the retries never stop by themselves")

    def _may_pass(self, error: BaseException) -> bool:
        if not (isinstance(error, Fault) and error.untouched and error.code in _PASSING):
            return False
        self._failed_starts += error.code == errors.START_FAILED
        return self._failed_starts < _START_TRIES

    def _explain(self, state: RetryCallState) -> None:
        assert state.outcome
        self._record.offered_at = None
        self._hold("queued", str(state.outcome.exception()))

    async def _offer(self, env: dict[str, str] | None) -> agent.Admitted | None:
        """None if the agent is not running, and there is no environment to start it in."""
        session, record, turn = self._session, self._record, self._record.turn
        route, obstacle = agent.route_to(session.id), None
        try:
            if env is not None:
                route = launching.route_for(structs.replace(record.context, env=env), self._settings, session)
        except Fault as fault:  # it is none for an agent that is running
            obstacle = Refused(
                errors.RUNTIME_START_FAILED if fault.code in _PASSING else fault.code, fault.message
            )
        mode = "steer" if record.steer else "idle_only"
        profile = launching.profile_of(self._settings)
        prompt = agent.Prompt(
            turn.text, mode, profile, _ADMISSION_SECONDS, session.id, turn.id, turn.sender, session.name or ""
        )
        order = agent.SEND(
            prompt, to=route, request_id=_ticket_id(record), ids_of=_TICKETS, start=bool(route.config)
        )
        record.offered_at = time.time()
        self._hold("queued", "")
        try:
            return (await self._bus.ask(order)).value
        except Fault as fault:
            if fault.code != errors.NOT_RUNNING:
                await make_way(self._bus, session.id, fault)
                raise
        record.offered_at = None
        if obstacle:
            raise obstacle
        return None

    async def _await_idle(self) -> None:
        record = self._record
        if record.steer:
            record.turn.notices.append(
                f"{self._session.title} could not be steered just then, so this was queued."
            )
        record.attempt, record.offered_at, record.steer = record.attempt + 1, None, False
        self._hold("queued", "The agent is busy.")
        try:
            await self._bus.ask(
                agent.SETTLE(agent.Settle(), to=agent.route_to(self._session.id), timeout=turns.FOREVER)
            )
        except Fault as fault:  # whatever became of that work, this prompt had no part in it
            raise Refused(errors.UNAVAILABLE, fault.message) from None


def _ticket_id(record: TurnRecord) -> str:
    return f"{record.turn.id}.{record.attempt}"


async def may_have_arrived(bus: AsyncClient, record: TurnRecord) -> bool:
    """For a turn whose offer was given up."""
    try:
        with acting_for(record.caller):  # under whose request IDs the ticket is
            found = await bus.ask(supervisor.RECEIPT(supervisor.ReceiptQuery(_ticket_id(record), _TICKETS)))
    except Fault as fault:
        return fault.code != errors.RECEIPT_NOT_FOUND
    if found.value.state == "done":
        return codec.decode(found.blob, agent.Admitted).status not in ("skipped", "rejected")
    return found.value.state != "queued"


async def cause_of(bus: AsyncClient, session_id: str, fault: Fault) -> str:
    """The message of a failed start promises another, which a turn that is given up will not get."""
    if fault.code != errors.START_FAILED:
        return fault.message
    with suppress(Fault):
        if (worker := (await flows.status(bus)).worker(agent.route_to(session_id).key)) and worker.last_error:
            return worker.last_error
    return fault.message


async def make_way(bus: AsyncClient, session_id: str, refusal: Fault) -> bool:
    """Whether to try again at once: an idle Pi of ours that would not serve gives way to one that will."""
    if refusal.code not in (errors.RUNTIME_PROFILE_DIFFERS, errors.HANDOFF_PENDING):
        return False
    holder = (await holders.by_session(bus)).get(session_id)
    if holder and holder.kind == "pi":
        if holder.busy:
            return False
        if refusal.code == errors.RUNTIME_PROFILE_DIFFERS and not holder.claimed_by:
            await bus.ask(supervisor.RELEASE(supervisor.WorkerKey(holder.key, agent.SEND.timeout)))
    return True
