"""How an operation is declared. The declarations themselves are in `contracts/`.

Calling an `Operation` with its request gives an `Order`, and either client's `ask` turns that into a `Response`.
"""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from types import NoneType
from typing import Any, Final, Generic, Literal, Protocol, Self, TypedDict, TypeVar, cast

from msgspec import Struct, structs

from . import codec
from .errors import INVALID_ARGUMENT, Refused
from .system import logs
from .wire import MODEL, Caller, Frames, Route, Ticket

T = TypeVar("T")
RequestT = TypeVar("RequestT")
ReplyT = TypeVar("ReplyT")
NoteT = TypeVar("NoteT")

LOCAL_IDS = "local"  # the owner's request IDs; other callers have their own
_RESUMPTIONS = 8
SUPERVISOR = None  # as an operation's service
OWNERS: Final = "owners"  # as an operation's permission: no caller with a profile may use it
PER_INSTANCE = Route("", "none", "")  # as an operation's service: each order names its worker with `to`


class Empty(Struct):
    """The reply of an operation that has nothing to say but that it is done."""


class Options(TypedDict, total=False):
    """The fields of `wire.Request` that a sender chooses."""

    timeout: float
    ticket: Ticket | None
    repeat: int
    start: bool
    standing: bool
    trace: str
    caller: Caller
    target: str
    owners_only: bool


def payload(body: object, *blobs: bytes) -> list[bytes]:
    """Bytes are taken to be JSON already."""
    return [body if isinstance(body, bytes) else codec.dumps(body), *blobs]


def decode(frames: Frames, kind: type[T]) -> T:
    """The body of a payload. The type `bytes` stands for JSON that is passed on as it is."""
    if kind is NoneType:
        return cast(T, None)
    return cast(T, frames[0]) if kind is bytes else codec.decode(frames[0], kind)


class Response(Generic[ReplyT]):
    """A reply's payload: a JSON body, then any blobs."""

    def __init__(
        self, frames: Frames, replayed: bool = False, kind: type[ReplyT] = object, waited: float = 0
    ) -> None:
        """`waited` is in seconds, less any time that this process was stopped."""
        self.frames, self.replayed, self._kind, self.waited = frames, replayed, kind, waited

    @cached_property
    def value(self) -> ReplyT:
        return decode(self.frames, self._kind)

    @property
    def blob(self) -> bytes:
        return self.frames[1] if len(self.frames) > 1 else b""

    def json(self) -> Any:
        return codec.loads(self.frames[0])

    def body(self, kind: type[T]) -> T:
        return decode(self.frames, kind)


class Note(Response[NoteT]):
    """Progress, an event or a question, from the worker of a request in flight."""

    def __init__(self, frames: Frames, kind: type[NoteT], send_back: Callable[[Frames], None]) -> None:
        super().__init__(frames, kind=kind)
        self._send_back = send_back

    def answer(self, body: object = None) -> None:
        self._send_back(payload(body))


def ticket_for(request_id: str | None, *arguments: object, caller: str = LOCAL_IDS) -> Ticket | None:
    """The ticket for a caller's request ID. `arguments` are what must be equal for a replay."""
    if request_id is None:
        return None
    check_request_id(request_id)
    return Ticket(caller, request_id, digest_of(*arguments))


def check_request_id(request_id: str | None) -> None:
    if request_id is not None and not (0 < len(request_id) <= 256 and request_id.isprintable()):
        raise Refused(INVALID_ARGUMENT, "A request ID must be 1 to 256 printable characters.")


def digest_of(*arguments: object) -> str:
    digest = hashlib.sha256()
    for argument in arguments:
        data = argument
        if not isinstance(data, bytes):
            data = json.dumps(argument, sort_keys=True, default=codec.plain).encode()
        digest.update(b"%d:" % len(data))
        digest.update(data)
    return digest.hexdigest()


@dataclass(slots=True)
class Order(Generic[ReplyT, NoteT]):
    """An operation with its arguments, ready to be sent."""

    route: Route | None
    op: str
    frames: list[bytes]
    options: Options
    reply: type[ReplyT]
    note: type[NoteT]

    @property
    def ticket(self) -> Ticket | None:
        return self.options.get("ticket")

    def resumable(self) -> Self:
        """For work that, under a request ID, finds out for itself how far a lost run of it had come.

        The first release left no such trace. So the digest changes, and its receipts replay but never resume.
        """
        if ticket := self.ticket:
            self.options["ticket"] = structs.replace(
                ticket, digest=digest_of(ticket.digest), released_digest=ticket.digest
            )
            self.options["repeat"] = _RESUMPTIONS
        return self


@dataclass(frozen=True)
class Operation(Generic[RequestT, ReplyT, NoteT]):
    service: Route | None
    name: str  # on the wire
    request: type[RequestT]
    reply: type[ReplyT]
    note: type[NoteT] = NoneType  # pyright: ignore[reportAssignmentType]
    _: KW_ONLY
    # How often it may be dispatched again after a loss.
    repeat: int | Callable[[RequestT], int] = 0
    # What, of the request and its blob, must be equal for a request ID to replay. Stored receipts depend on it.
    digest: Callable[[RequestT, bytes], Sequence[object]] | None = None
    # The target that a profile must allow. Where only the worker can tell, it calls `approvals.admit`.
    permission: Callable[[RequestT], str | None] | Literal["owners"] | None = None
    timeout: float = 60
    starts: bool = True  # if False, a worker or supervisor that is not running gives NOT_RUNNING
    standing: bool = False  # a subscription

    def __call__(
        self,
        request: RequestT,
        blob: bytes | None = None,
        *,
        to: Route | None = None,
        request_id: str | None = None,
        ids_of: str = LOCAL_IDS,
        timeout: float | None = None,
        start: bool | None = None,
    ) -> Order[ReplyT, NoteT]:
        assert to or self.service is not PER_INSTANCE, f"{self.name} needs a route"
        options: Options = {
            "timeout": self.timeout if timeout is None else timeout,
            "repeat": self.repeat if isinstance(self.repeat, int) else self.repeat(request),
            "start": self.starts if start is None else start,
            "standing": self.standing,
            "caller": MODEL,  # unless the client, or the job in hand, knows better
        }
        if self.permission == OWNERS:
            options["owners_only"] = True
        elif callable(self.permission) and (target := self.permission(request)):
            options["target"] = target
        if self.digest:
            options["trace"] = logs.trace_name(request_id)
        if request_id is not None:
            assert self.digest, f"{self.name} takes no request ID"
            options["ticket"] = ticket_for(request_id, *self.digest(request, blob or b""), caller=ids_of)
        frames = payload(request) if blob is None else payload(request, blob)
        return Order(to or self.service, self.name, frames, options, self.reply, self.note)


class Bus(Protocol):
    """What a flow of several operations needs. `AsyncClient` is one, and `Client.run` provides one."""

    name: str

    async def ask(
        self, order: Order[ReplyT, NoteT], on_note: Callable[[Note[NoteT]], None] | None = None
    ) -> Response[ReplyT]: ...
