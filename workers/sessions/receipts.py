"""The session API's receipts, which are the supervisor's own under the principal's name."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

from ...bus import codec, errors
from ...bus.codec import Json
from ...bus.errors import Fault
from ...bus.wire import Ticket
from ..lib.runtime import Worker
from .access import Access

_REASONS = {
    errors.START_FAILED: "RUNTIME_START_FAILED",
    errors.WORKER_FAILED: "RUNTIME_START_FAILED",
    errors.OUTCOME_UNKNOWN: "RUNTIME_DISCONNECTED",
    errors.CLOSING: "BRIDGE_CLOSING",
    errors.UNAVAILABLE: "BRIDGE_CLOSING",
}


def failed(fault: Fault) -> Json:
    status = "rejected" if fault.untouched else "unknown"
    return {"status": status, "reason": _REASONS.get(fault.code, fault.code), "message": fault.message}


def _pending(ticket: Ticket | None) -> Json:
    later = " It goes on: ask again with the same request ID for its outcome." if ticket else ""
    return {"status": "unknown", "reason": "ACK_TIMEOUT", "message": f"Pi has not answered in time.{later}"}


def conflict(request_id: str) -> Fault:
    message = f"The request ID {request_id!r} was already used with other arguments. Choose a new one."
    return Fault(errors.REQUEST_ID_CONFLICT, message, untouched=True)


class Receipts:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker

    async def stored(self, ticket: Ticket) -> tuple[Json, Json]:
        """The supervisor's facts about a request, and its outcome so far. Raises RECEIPT_NOT_FOUND."""
        answer = await self._worker.bus.call(None, "receipt", {"id": ticket.id, "caller": ticket.caller})
        facts = answer.json()
        if facts["state"] == "done":
            return facts, codec.loads(answer.blob)
        if facts["state"] in ("queued", "running"):
            return facts, _pending(ticket)
        lost = (
            "The supervisor stopped before it had stored the outcome. Read the session before you repeat it."
        )
        error = facts["error"] or {"code": errors.OUTCOME_UNKNOWN, "message": lost}
        return facts, failed(Fault(error["code"], error["message"]))

    async def _dispatched_at(self, ticket: Ticket) -> float | None:
        with suppress(Fault):
            return (await self.stored(ticket))[0].get("created")
        return None

    async def outcome(
        self,
        access: Access,
        request: Coroutine[Any, Any, Json],
        ticket: Ticket | None,
        patience: float,
        check: Callable[[], Awaitable[object]],
    ) -> Json:
        """Await a request for `patience` seconds from its dispatch, so Pi's start-up is not counted.

        Once dispatched under a ticket, the request outlasts this wait, and its receipt gets the outcome.
        """
        task, left, queued = self._worker.spawn(_caught(request)), patience, False
        try:
            while not await access.wait(task, left, check):
                since = await self._dispatched_at(ticket) if ticket else 0
                queued = since is None
                left = min(patience, 0.25) if since is None else since + patience - time.time()
                if not task.done() and (left <= 0 or not access.remaining):
                    if queued:
                        message = "The time was up before Pi was ready. Nothing ran."
                        return failed(Fault(errors.DEADLINE, message, untouched=True))
                    return _pending(ticket)
        finally:
            if not task.done():
                self._worker.spawn(self._abandon(task, ticket))
        if (outcome := task.result()).get("reason") == errors.REQUEST_ID_CONFLICT:
            raise Fault(errors.REQUEST_ID_CONFLICT, outcome["message"], untouched=True)
        return outcome

    async def _abandon(self, task: asyncio.Task[Json], ticket: Ticket | None) -> None:
        if not ticket or await self._dispatched_at(ticket) is None:
            task.cancel()


async def _caught(request: Awaitable[Json]) -> Json:
    try:
        return await request
    except Fault as fault:
        return failed(fault)
