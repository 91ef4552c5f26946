"""Pi MCP Bridge's receipts, in which most errors are a status. They are made from operations, receipts and turns."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from ...bus import codec, errors
from ...bus.context import Context
from ...bus.contracts import agents, pi_api, procedures, supervisor
from ...bus.contracts.pi_api import Outcome, Sent, Waited
from ...bus.errors import Fault
from ...bus.operation import Bus, Operation, Order, RequestT
from ...bus.outcomes import OPEN

OutcomeT = TypeVar("OutcomeT", bound=Outcome)

Check = Callable[[], Awaitable[None]]

_STAY_ERRORS = (
    errors.DEADLINE,
    errors.DENIED,
    errors.INVALID_ARGUMENT,
    errors.INVALID_OWNER_CONFIG,
    errors.NOT_FOUND_OR_DENIED,
    errors.REQUEST_ID_CONFLICT,
)
_LOST = "The supervisor stopped before it had stored the outcome. Read the session before you repeat it."


def succeeded(outcome: OutcomeT) -> OutcomeT:
    if failure := outcome.failure():
        raise failure
    return outcome


def pending(kind: type[OutcomeT]) -> OutcomeT:
    message = "Pi has not answered in time. It goes on: ask again with the same request ID for its outcome."
    return kind(status="unknown", reason=errors.ACK_TIMEOUT, message=message)


def _failed(kind: type[OutcomeT], fault: Fault) -> OutcomeT:
    return kind(
        status="rejected" if fault.untouched else "unknown",
        reason=pi_api.reason_for(fault.code),
        message=fault.message,
    )


@dataclass
class PiChanges:
    bus: Bus
    context: Context
    request_id: str | None
    timeout: float | None = None

    async def make(
        self, op: Operation[RequestT, OutcomeT, Any], request: RequestT, *, only_fetch: bool = False
    ) -> OutcomeT:
        try:
            await self._reach(op, request)  # a receipt replays only while its grant holds
            whose = await procedures.ids_of(self.bus, self.context)
            if only_fetch:
                outcome = await self._stored(op, whose)
            else:
                order = op(
                    request, self.context, request_id=self.request_id, ids_of=whose, timeout=self.timeout
                )
                outcome = await self._outcome(order, lambda: self._reach(op, request))
            if op.verb in ("command", "bash"):  # what these give back is the session's text
                await self._reach(op, request)
        except Fault as fault:
            if fault.code != errors.NOT_FOUND_OR_DENIED or op.verb in ("command", "bash"):
                raise
            outcome = op.reply(status="rejected", reason=fault.code, message=fault.message)
        outcome.request_id, outcome.operation = self.request_id, op.name.removeprefix("pi.")
        if isinstance(outcome, pi_api.Stopped):
            outcome.withdrawn_available = isinstance(outcome.withdrawn_text, str)
        elif isinstance(outcome, pi_api.ShellRun):
            outcome.output_available = isinstance(outcome.output, str)
        return outcome

    async def _reach(self, op: Operation[Any, Any, Any], request: Any) -> None:
        if isinstance(request, pi_api.Create):
            await self.bus.ask(pi_api.REACH(pi_api.Reach(request.folder, "new_session"), self.context))
        elif op.verb:
            request.id = (
                await self.bus.ask(pi_api.REACH(pi_api.Reach(request.id, op.verb), self.context))
            ).value

    async def perform(self, order: Order[OutcomeT, Any], check_grant: Check) -> OutcomeT:
        return (await self.bus.ask(order)).value

    async def _outcome(self, order: Order[OutcomeT, Any], check_grant: Check) -> OutcomeT:
        try:
            return await self.perform(order, check_grant)
        except Fault as fault:
            if fault.code in _STAY_ERRORS:
                raise
            return _failed(order.reply, fault)

    async def _stored(self, op: Operation[Any, OutcomeT, Any], whose: str) -> OutcomeT:
        found = await self.bus.ask(supervisor.RECEIPT(supervisor.ReceiptQuery(self.request_id or "", whose)))
        report = found.value
        if report.op and report.op != op.name:
            raise errors.conflict(report.id)
        if found.blob:
            return codec.decode(found.blob, op.reply)
        if report.state in OPEN:
            return pending(op.reply)
        return _failed(
            op.reply, report.error.fault() if report.error else Fault(errors.OUTCOME_UNKNOWN, _LOST)
        )

    async def add_answer(self, sent: Sent, seconds: float) -> None:
        """What waiting adds to an accepted send. The prompt is in, so nothing is raised."""
        if not sent.turn:
            return
        try:
            query = agents.TurnQuery(sent.turn, wait=True)
            found = (
                await self.bus.ask(agents.TURN(query, self.context, timeout=seconds + agents.REPLY_SECONDS))
            ).value
        except Fault as fault:
            sent.wait = Waited("unavailable", fault.code, f"The prompt was sent. {fault.message}")
            return
        turn, sent.wait = found.turn, _waited(found)
        if turn.is_open or turn.state == "interrupted":
            return
        sent.completion = "settled"
        if found.entry_id:
            sent.answer_entry_id, sent.stop_reason = found.entry_id, found.stop_reason
        if turn.state == "failed":
            sent.error = turn.reason
        elif turn.answer or (turn.state == "done" and sent.disposition != "handled"):
            sent.answer, sent.answer_complete = turn.answer, True


def _waited(found: agents.Found) -> Waited:
    turn = found.turn
    match turn.state:
        case "done" | "failed":
            return Waited("settled")
        case "stopped":
            return Waited("aborted", errors.PI_ABORTED, "The session was stopped before it had answered.")
        case "cut":
            return Waited("cut", errors.TURN_CUT, f"The answer was cut short. {turn.reason}")
        case "interrupted":
            reason = pi_api.reason_for(found.code or errors.OUTCOME_UNKNOWN)
            return Waited("generation_changed", reason, f"The turn was interrupted. {turn.reason}")
        case "running":
            return Waited("timeout", errors.WAIT_TIMEOUT, "Pi took the prompt, and is still working.")
        case _:
            return Waited(
                "timeout", errors.WAIT_TIMEOUT, f"The prompt was accepted, and its turn is {turn.state}."
            )
