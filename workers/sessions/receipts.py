"""The session API's receipts, which are the supervisor's own under the principal's name."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

from ...bus import codec, errors
from ...bus.contracts import supervisor
from ...bus.contracts.sessions import Outcome
from ...bus.errors import Fault, Refused
from ...bus.wire import Ticket
from ..lib.runtime import Worker
from .access import Access

OutcomeT = TypeVar("OutcomeT", bound=Outcome)

_REASONS = {
    errors.START_FAILED: errors.RUNTIME_START_FAILED,
    errors.WORKER_FAILED: errors.RUNTIME_START_FAILED,
    errors.OUTCOME_UNKNOWN: errors.RUNTIME_DISCONNECTED,
    errors.CLOSING: errors.BRIDGE_CLOSING,
    errors.UNAVAILABLE: errors.BRIDGE_CLOSING,
}


def failed(kind: type[OutcomeT], fault: Fault) -> OutcomeT:
    status = "rejected" if fault.untouched else "unknown"
    return kind(status=status, reason=_REASONS.get(fault.code, fault.code), message=fault.message)


def _pending(kind: type[OutcomeT], ticket: Ticket | None) -> OutcomeT:
    later = " It goes on: ask again with the same request ID for its outcome." if ticket else ""
    return kind(status="unknown", reason=errors.ACK_TIMEOUT, message=f"Pi has not answered in time.{later}")


class Receipts:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker

    async def stored(self, kind: type[OutcomeT], ticket: Ticket) -> tuple[supervisor.ReceiptReport, OutcomeT]:
        """The supervisor's facts about a request, and its outcome so far. Raises RECEIPT_NOT_FOUND."""
        found = await self._worker.bus.ask(
            supervisor.RECEIPT(supervisor.ReceiptQuery(ticket.id, ticket.caller))
        )
        report = found.value
        if report.state == "done":
            try:
                return report, codec.decode(found.blob, kind)
            except ValueError:  # it is the receipt of something else altogether
                return report, failed(kind, errors.conflict(ticket.id))
        if report.state in ("queued", "running"):
            return report, _pending(kind, ticket)
        lost = (
            "The supervisor stopped before it had stored the outcome. Read the session before you repeat it."
        )
        return report, failed(
            kind, report.error.fault() if report.error else Fault(errors.OUTCOME_UNKNOWN, lost)
        )

    async def _dispatched_at(self, ticket: Ticket) -> float | None:
        with suppress(Fault):
            return (await self.stored(Outcome, ticket))[0].created or None
        return None

    async def outcome(
        self,
        access: Access,
        kind: type[OutcomeT],
        request: Awaitable[OutcomeT],
        ticket: Ticket | None,
        patience: float,
        check: Callable[[], Awaitable[object]],
    ) -> OutcomeT:
        """Await a request for `patience` seconds from its dispatch, so Pi's start-up is not counted.

        Once dispatched under a ticket, the request outlasts this wait, and its receipt gets the outcome.
        """
        task, left, queued = self._worker.spawn(_caught(kind, request)), patience, False
        try:
            while not await access.wait(task, left, check):
                since = await self._dispatched_at(ticket) if ticket else 0
                queued = since is None
                left = min(patience, 0.25) if since is None else since + patience - time.time()
                if not task.done() and (left <= 0 or not access.remaining):
                    if queued:
                        message = "The time was up before Pi was ready. Nothing ran."
                        return failed(kind, Refused(errors.DEADLINE, message))
                    return _pending(kind, ticket)
        finally:
            if not task.done():
                self._worker.spawn(self._abandon(task, ticket))
        if (outcome := task.result()).reason == errors.REQUEST_ID_CONFLICT:
            raise Refused(errors.REQUEST_ID_CONFLICT, outcome.message or "")
        return outcome

    async def _abandon(self, task: asyncio.Task[Any], ticket: Ticket | None) -> None:
        if not ticket or await self._dispatched_at(ticket) is None:
            task.cancel()


async def _caught(kind: type[OutcomeT], request: Awaitable[OutcomeT]) -> OutcomeT:
    try:
        return await request
    except Fault as fault:
        return failed(kind, fault)
