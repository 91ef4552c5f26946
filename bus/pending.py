"""What both clients know about a request in flight, and when it may be sent again."""

import time
from typing import Any, TypedDict, TypeVar

from . import codec, wire
from .errors import DEADLINE, INVALID_ARGUMENT, NOT_RUNNING, OUTCOME_UNKNOWN, Fault
from .system import logs
from .wire import Frames, Request, Route, Ticket

T = TypeVar("T")

_GRACE = 0.75  # the supervisor enforces deadlines; a client steps in only when it does not
# Asks an older supervisor to finish and go. Send no request behind it: it might be lost unread.
UPGRADE = Request(0, "upgrade")


class Options(TypedDict, total=False):
    """The fields of `wire.Request` that a caller chooses."""

    timeout: float
    ticket: Ticket | None
    repeat: int
    start: bool
    standing: bool
    trace: str


class Response:
    """A reply's payload: a JSON body, then any blobs."""

    def __init__(self, frames: Frames, replayed: bool = False) -> None:
        self.frames = frames
        self.replayed = replayed

    def json(self) -> Any:
        return codec.loads(self.frames[0])

    def body(self, kind: type[T]) -> T:
        return codec.decode(self.frames[0], kind)

    @property
    def blob(self) -> bytes:
        return self.frames[1] if len(self.frames) > 1 else b""


def payload(body: object, *blobs: bytes) -> list[bytes]:
    """Bytes are taken to be JSON already."""
    return [body if isinstance(body, bytes) else codec.dumps(body), *blobs]


def ticket_for(request_id: str | None, *arguments: object, caller: str = "local") -> Ticket | None:
    """The ticket for a caller's request ID. `arguments` are what must be equal for a replay."""
    if request_id is None:
        return None
    import hashlib
    import json

    if not 0 < len(request_id) <= 256 or not request_id.isprintable():
        raise Fault(INVALID_ARGUMENT, "A request ID must be 1 to 256 printable characters.")
    digest = hashlib.sha256()
    for argument in arguments:
        data = argument if isinstance(argument, bytes) else json.dumps(argument, sort_keys=True).encode()
        digest.update(b"%d:" % len(data))
        digest.update(data)
    return Ticket(caller, request_id, digest.hexdigest())


class Pending:
    def __init__(self, id: int, route: Route | None, op: str, frames: Frames, options: Options) -> None:
        wire.check_size(frames, "the request")
        self.request = Request(id, op, route, **options)
        self.frames = frames
        self.timeout = self.request.timeout
        self.deadline = time.monotonic() + self.timeout
        self.sent = False
        self._losses = 0

    @property
    def starts_supervisor(self) -> bool:
        request = self.request
        return request.start and not (request.standing or request.nested)

    def patience(self) -> float:
        """Seconds until the client gives up by itself."""
        return self.deadline + _GRACE - time.monotonic()

    def outgoing(self) -> list[bytes]:
        self.sent = True
        if self.request.trace:
            logs.trace(self.request.trace, "client sent")
        self.request.timeout = max(0.0, self.deadline - time.monotonic())
        return [wire.pack(self.request), *self.frames]

    def answered(self, reply: wire.Reply) -> None:
        if self.request.trace:
            step = f"client answered error={reply.error and reply.error.code} replayed={reply.replayed}"
            logs.trace(
                self.request.trace,
                f"{step} ms={(time.monotonic() - self.deadline + self.timeout) * 1000:.2f}",
            )

    def lose(self, offers: dict[str, frozenset[str]]) -> None:
        """The supervisor is gone. Raises unless the request may go to the next one."""
        request = self.request
        if not self.sent:
            return
        self.sent = False
        self._losses += 1
        if request.route and request.op in offers.get(request.route.key, ()):
            request.repeat = max(request.repeat, 1)
        # With a ticket the next supervisor decides, from the receipts on disk.
        if request.ticket or request.standing or self._losses <= request.repeat:
            return
        raise Fault(
            OUTCOME_UNKNOWN,
            "The supervisor stopped while the request was in flight, so it may or may not have run. "
            "It was not sent again: check its effect before you repeat it.",
        )

    def overdue(self) -> Fault:
        if self.sent or self._losses:
            cause = f"The supervisor did not answer within {self.timeout:g} s, and the request may have run."
            return Fault(DEADLINE, f"{cause} See `pipeyard health`.")
        cause = f"For {self.timeout:g} s the supervisor was starting, stopping or stuck. Nothing ran."
        return Fault(DEADLINE, f"{cause} See `pipeyard health`.", untouched=True)


def not_running() -> Fault:
    return Fault(NOT_RUNNING, "The supervisor is not running. `pipeyard up` starts it.", untouched=True)
