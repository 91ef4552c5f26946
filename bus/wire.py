"""The messages of the bus. doc/internals/bus.md gives an overview."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from .errors import BAD_MESSAGE, Fault, Refused
from .system.limits import exceeded, limit

PROTOCOL = 1
ALWAYS = 1 << 30  # as `Request.repeat`: it only waits, or it knows a second dispatch by its key

Frames = Sequence[bytes]
_Count = Annotated[int, Meta(ge=0, le=1 << 53)]
_Seconds = Annotated[float, Meta(ge=0, le=1e9)]
_Name = Annotated[str, Meta(max_length=1024)]


class Route(Struct, frozen=True, omit_defaults=True):
    """A worker, described fully enough to start it. Routes with equal keys share one."""

    key: _Name
    kind: Annotated[str, Meta(pattern=r"^[a-z_]{1,32}\Z")]
    name: _Name
    config: bytes = b""  # for the worker's eyes only: it may hold secrets
    idle: _Seconds = 600  # stop after this long without work; 0 is never
    boot: _Seconds = 60
    concurrency: Annotated[int, Meta(ge=1)] = 256
    max_rss: _Count = 0
    revive: bool = False  # restart after a crash, without waiting for a call
    client: _Name = ""  # stop when this client is gone
    family: _Name = ""  # a new revision retires the others of its family
    revision: _Name = ""
    scope: _Name = ""  # tells people which of several with one name this is
    title: _Name = ""  # what people call it, if its name is an ID
    entry: str = ""  # by which the directory tells whether a server's entry still stands


class Ticket(Struct, frozen=True, omit_defaults=True):
    """Asks for a receipt, so that the request runs at most once."""

    caller: _Name
    id: _Name
    digest: _Name
    keep: bool = True  # store the outcome too

    @property
    def key(self) -> str:
        """What a worker stores with the effect, so that a second dispatch finds the first."""
        return hashlib.sha256(ascii((self.caller, self.id, self.digest)).encode()).hexdigest()[:32]


class Profile(Struct, frozen=True, omit_defaults=True):
    """The rules that one config file gives a profile. `rules.py` says what they mean."""

    name: _Name
    allow: tuple[str, ...] | None = None
    ask: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    file: str = ""
    folder: str = ""  # the project in which it was looked up


class Caller(Struct, frozen=True, omit_defaults=True):
    """Who is asking. Whatever the request causes is asked in the same name.

    The `owner` typed the command or wrote the program. For a `model`, a project's own config needs trust,
    and the arguments may not widen what runs or is read. One that does not say is taken for a model.
    """

    role: Literal["owner", "model"] = "model"
    name: _Name = ""
    profiles: tuple[Profile, ...] = ()  # all of them must allow
    session: _Name = ""  # the agent session in which its process runs
    confined: bool = False  # that session is in a sandbox, and so is whatever runs for this caller

    @property
    def label(self) -> str:
        return self.name or self.session or self.role

    def narrowed(self, name: str, profiles: Iterable[Profile]) -> "Caller":
        """With these limits too, and named after them. No caller ever loses one."""
        added = tuple(profile for profile in profiles if profile not in self.profiles)
        if not added:
            return self
        names = [self.name if self.profiles else "", name]
        joined = "+".join(dict.fromkeys(part for name in names for part in name.split("+") if part))
        return msgspec.structs.replace(self, name=joined[:256], profiles=self.profiles + added)

    def own(self, ids: str) -> str:
        """The name under which a set of request IDs is kept for it. One with a profile has its own."""
        return f"{self.name}/{ids}" if self.profiles else ids


OWNER, MODEL = Caller("owner"), Caller("model")


class Error(Struct, frozen=True, omit_defaults=True):
    code: str
    message: str
    untouched: bool = False

    @classmethod
    def of(cls, fault: Fault) -> "Error":
        return cls(fault.code, fault.message, fault.untouched)

    def fault(self, remark: str = "") -> Fault:
        return (Refused if self.untouched else Fault)(self.code, self.message + remark)


class Memo(Struct, omit_defaults=True):
    """What a worker tells the receipt and the history of a request that it has answered."""

    code: str | None = None  # the reply is no error, but tells of one: a tool's own, or a pipe's fallback
    reason: str = ""
    handle: str = ""  # the work that goes on, and whose outcome is the request's, such as `turn:ID`
    target: str = ""  # if only the worker could name it
    refs: tuple[str, ...] = ()
    sizes: tuple[int, int] | None = None  # of the input and the output, where the payloads do not show them


class About(Struct, frozen=True, omit_defaults=True):
    """What the worker of an agent session tells people of it."""

    name: str = ""
    folder: str = ""
    doing: str = ""


class _Message(Struct, tag_field="type", tag=str.lower, omit_defaults=True, kw_only=True):
    generation: _Count = 0  # set on everything that a worker sends


class Request(_Message):
    id: _Count
    op: _Name
    route: Route | None = None  # None asks the supervisor itself
    timeout: _Seconds = 60
    ticket: Ticket | None = None
    repeat: _Count = 0  # how often it may be dispatched again after a loss
    start: bool = True  # start the worker if it is not running
    standing: bool = False  # a subscription: no deadline, and it follows the worker through restarts
    nested: bool = False  # part of work already under way, so served while draining
    trace: _Name = ""  # the name to follow in timing lines
    caller: Caller = MODEL
    context: bytes = b""  # the caller's `Context`, as JSON. It holds secrets, and is never stored
    key: _Name = ""  # for work that stores it with its effect. With a ticket, it is the ticket's
    changes: _Name = ""  # the history's kind for it; empty for what only looks or waits
    cause: _Name = ""  # the serial of the request for whose sake this one is sent
    again: bool = False  # from the supervisor: it was dispatched before, and its outcome was lost
    serial: _Name = ""  # the supervisor's own name for the request, which it adds on arrival
    target: _Name = ""  # what it needs permission for: SERVER.TOOL, pipe:NAME, fifo:NAME or agent:NAME
    owners_only: bool = False  # no caller with a profile may send it


class Reply(_Message):
    id: _Count
    error: Error | None = None
    replayed: bool = False
    memo: Memo | None = None  # from a worker

    def fault(self) -> Fault:
        assert self.error
        earlier = "\nThis is the stored outcome of that request ID; nothing ran now." if self.replayed else ""
        return self.error.fault(earlier)


class Note(_Message):
    """Progress, an event, a question or its answer, for a request in flight."""

    id: _Count


class Cancel(_Message):
    id: _Count


class Held(_Message):
    """The request is waiting in a queue. Under this ticket it is safe to send again."""

    id: _Count
    ticket: Ticket


class Waiting(_Message):
    """The request, or one that it caused, waits for the owner's approval."""

    id: _Count
    approval: _Name
    target: str


class Offer(_Message):
    """The ops of a worker that do no harm when run twice."""

    key: _Name
    repeatable: frozenset[str]


class Hello(_Message):
    """A worker is ready for requests."""

    key: _Name
    child_pid: _Count = 0
    repeatable: frozenset[str] = frozenset()


class JobTally(Struct, frozen=True):
    """How many jobs there are in each state, and how many tasks."""

    jobs: dict[str, int]
    tasks: dict[str, int]


class Report(_Message):
    """A worker has, or no longer has, work that no request is waiting for."""

    busy: bool
    about: About | None = None
    stuck: tuple[str, ...] = ()  # the sessions whose queues only a person can move
    jobs: JobTally | None = None


class Leave(_Message):
    """A worker gives up its place. It never began the requests that `started` leaves out."""

    key: _Name
    started: frozenset[int] = frozenset()
    error: Error | None = None


class Dismiss(_Message):
    """The peer has been forgotten: an owner has lost its place, or a client that fell behind its requests."""


class Ping(_Message):
    pass


class Pong(_Message):
    pass


Message = (
    Request | Reply | Note | Cancel | Held | Waiting | Offer | Hello | Report | Leave | Dismiss | Ping | Pong
)

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(tuple[Literal[1], Message]).decode


def pack(message: Message) -> bytes:
    return _encode((PROTOCOL, message))


def unpack(header: bytes) -> Message:
    try:
        return _decode(header)[1]
    except (ValueError, RecursionError) as error:
        raise Fault(BAD_MESSAGE, f"Not a header of bus protocol {PROTOCOL}: {error}.") from None


def check_size(frames: Frames, what: str) -> None:
    if sum(map(len, frames)) > limit("MAX_MESSAGE_BYTES"):
        raise exceeded("MAX_MESSAGE_BYTES", f"The size of {what}")
