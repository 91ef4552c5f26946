"""What both clients know about a request in flight, and when it may be sent again."""

from contextvars import ContextVar
from typing import Any

from . import origin, wire
from .errors import DEADLINE, NOT_RUNNING, OUTCOME_UNKNOWN, Fault, Refused
from .operation import Order
from .system import logs
from .system.clock import Clock
from .wire import Caller, Request, Ticket

_GRACE = 0.75  # the supervisor enforces deadlines; a client steps in only when it does not
# Asks an older supervisor to finish and go. Send no request behind it: it might be lost unread.
UPGRADE = Request(0, "upgrade")


class Pending:
    def __init__(self, id: int, order: Order[Any, Any], caller: Caller | None) -> None:
        """`caller` is the client's own. The job in hand, if there is one, comes before it."""
        wire.check_size(order.frames, "the request")
        self.request = Request(id, order.op, order.route, **order.options)
        if job := origin.CURRENT.get():
            self.request.caller, self.request.cause = job.caller, job.cause
            self.request.trace = job.trace or self.request.trace
        elif caller:
            self.request.caller = caller
        self.frames = order.frames
        self.timeout = self.request.timeout
        self._now = Clock().now  # which its client reads as it waits
        self.deadline = self._now() + self.timeout
        self.sent = False
        self._losses = 0

    @property
    def starts_supervisor(self) -> bool:
        request = self.request
        return request.start and not (request.standing or request.nested)

    def patience(self) -> float:
        """Seconds until the client gives up by itself."""
        return self.deadline + _GRACE - self._now()

    def age(self) -> float:
        return self._now() - self.deadline + self.timeout

    def outgoing(self) -> list[bytes]:
        self.sent = True
        if self.request.trace:
            logs.trace(self.request.trace, "client sent")
        self.request.timeout = max(0.0, self.deadline - self._now())
        return [wire.pack(self.request), *self.frames]

    def answered(self, reply: wire.Reply) -> None:
        if self.request.trace:
            step = f"client answered error={reply.error and reply.error.code} replayed={reply.replayed}"
            logs.trace(self.request.trace, f"{step} ms={self.age() * 1000:.2f}")

    def accept(self, offers: dict[str, frozenset[str]]) -> bool:
        """Whether its worker has said that this op does no harm when run twice. It may then be repeated."""
        request = self.request
        if offered := bool(request.route and request.op in offers.get(request.route.key, ())):
            request.repeat = max(request.repeat, 1)
        return offered

    def could_be_made_anew(self) -> bool:
        """Whether another client could make the same request, under the same ticket, without the risk of a second effect."""
        never_left = not (self.sent or self._losses)
        is_harmless = self.request.repeat > 0 and not self.request.key
        return never_left or is_harmless or self.request.ticket is not None

    def lose(self, offers: dict[str, frozenset[str]]) -> None:
        """The supervisor is gone. Raises unless the request may go to the next one."""
        request = self.request
        if not self.sent:
            return
        self.sent = False
        self._losses += 1
        self.accept(offers)
        # With a ticket the next supervisor decides, from the receipts on disk.
        if request.ticket or request.standing or self._losses <= request.repeat:
            return
        raise Fault(
            OUTCOME_UNKNOWN,
            "The supervisor stopped or cut the connection while the request was in flight, so it may or may "
            "not have run. It was not sent again: check its effect before you repeat it.",
        )

    def without_supervisor(self) -> Fault:
        """For a request that may not start one."""
        if self._losses and not self.request.repeat:
            cause = "The supervisor stopped while the request was in flight, so it may or may not have run."
            return Fault(OUTCOME_UNKNOWN, f"{cause} `pipeyard up` starts it again.")
        return not_running()

    def overdue(self) -> Fault:
        if self.sent or self._losses:
            cause = f"The supervisor did not answer within {self.timeout:g} s, and the request may have run."
            return Fault(DEADLINE, f"{cause} See `pipeyard health`.")
        cause = f"For {self.timeout:g} s the supervisor was starting, stopping or stuck. Nothing ran."
        return Refused(DEADLINE, f"{cause} See `pipeyard health`.")


def name_of(request: Request) -> str:
    """The same for the same step of some work, if that is begun again by another client."""
    return f"{request.route and request.route.name} {request.op}"


class SentRequests:
    """The requests of one piece of work, kept so that another process could begin it again."""

    def __init__(self, tickets: dict[str, Ticket] | None = None) -> None:
        self.requests: list[Pending] = []
        self._earlier = tickets or {}

    def enter(self, pending: Pending) -> None:
        self.requests.append(pending)
        if self._earlier and not pending.request.ticket:
            pending.request.ticket = self._earlier.get(name_of(pending.request))

    def tickets(self) -> dict[str, Ticket]:
        """Those under which the supervisor held requests in a queue, by `name_of`."""
        requests = (pending.request for pending in self.requests)
        return self._earlier | {name_of(r): r.ticket for r in requests if r.ticket and not r.ticket.keep}


# If a task sets this, the asyncio client enters each request of that task and its children.
SENT: ContextVar[SentRequests | None] = ContextVar("sent", default=None)


def reconnecting() -> dict[str, Any]:
    """Tenacity's settings for a function that returns whether to stop trying. Deadlines end it by raising."""
    from tenacity import retry_if_not_result, wait_exponential, wait_random

    # The jitter keeps clients that lost the supervisor together from returning together.
    return {"retry": retry_if_not_result(bool), "wait": wait_exponential(0.015, 0.25) + wait_random(0, 0.01)}


def not_running() -> Fault:
    return Refused(NOT_RUNNING, "The supervisor is not running. `pipeyard up` starts it.")
