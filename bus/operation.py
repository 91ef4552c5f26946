"""How an operation is declared. The declarations themselves are in `contracts/`.

Calling an `Operation` with its request gives an `Order`, and either client's `ask` turns that into a `Response`.
"""

import hashlib
import json
import os
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from types import NoneType
from typing import Any, Final, Generic, Literal, Protocol, TypedDict, TypeVar, cast

from msgspec import Struct

from . import codec
from .arguments import chosen
from .codec import Json
from .context import Context
from .errors import INVALID_ARGUMENT, Refused
from .rules import fit_target
from .system import logs, repositories
from .wire import ALWAYS, Caller, Frames, Route, Ticket

T = TypeVar("T")
RequestT = TypeVar("RequestT")
ReplyT = TypeVar("ReplyT")
NoteT = TypeVar("NoteT")

LOCAL_IDS = "local"  # the owner's request IDs; other callers have their own
RESUMPTIONS = 8
SUPERVISOR = None  # as an operation's service
# The history's kinds of request. A `send` puts a prompt in an inbox, `session` is anything else that is done
# to a session, `job` what is done to a job, and `command` any other change.
Change = Literal["tool", "pipe", "script", "fifo", "handoff", "send", "session", "job", "command"]
Verb = Literal["read", "send", "command", "bash", "delete", "new_session"]  # what is done to a session
OWNERS: Final = "owners"  # as an operation's permission: no caller with a profile may use it
PER_INSTANCE = Route("", "none", "")  # as an operation's service: each order names its worker with `to`


class Empty(Struct):
    """A request without arguments, or a reply that has nothing to say but that it is done."""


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
    context: bytes
    key: str
    changes: str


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
    if not (0 < len(request_id) <= 256 and request_id.isprintable()):
        raise Refused(INVALID_ARGUMENT, "A request ID must be 1 to 256 printable characters.")
    return Ticket(caller, request_id, digest_of(*arguments))


def new_key() -> str:
    """For work without a request ID, so that it can be sent again after a crash and still act once."""
    return os.urandom(12).hex()


def target_from(permission: str, arguments: Json) -> str:
    """`permission` may end in the {name} of an argument. Without that one, only the worker can tell the target."""
    kind, brace, argument = permission.partition("{")
    name = arguments.get(argument[:-1]) if brace else ""
    if permission == OWNERS or not isinstance(name, str) or (brace and not name):
        return ""
    return fit_target(kind + name)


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


@dataclass(frozen=True)
class Operation(Generic[RequestT, ReplyT, NoteT]):
    """One thing that can be asked. Its request holds the arguments alone; all else travels in the envelope."""

    service: Route | None
    name: str  # on the wire, in the JSON API, and as the method of the Python and JavaScript clients
    request: type[RequestT]
    reply: type[ReplyT]
    note: type[NoteT] = NoneType  # pyright: ignore[reportAssignmentType]
    _: KW_ONLY
    help: str = ""  # by default, the request's docstring
    # What changes state takes a request ID, and is recorded in the history as this kind.
    changes: Change | None = None
    # A request ID replays only for a caller in the same folder, or repository, as names mean other things elsewhere.
    within: Literal["folder", "repository"] | None = "folder"
    # OWNERS, or the target that a profile must allow. Where only the worker can tell, it calls `approvals.admit`.
    permission: str = ""
    verb: Verb | None = None  # what its caller must be allowed to do to the session that is its subject
    # It is a method of the Python clients; with `api`, also an endpoint and a method in JavaScript.
    offered: Literal["python", "api"] | None = None
    command: str = ""  # such as `agent stop`
    tool: str = ""  # its name over MCP
    repeat: int = 0  # how often it may be dispatched again after a loss
    resumes: bool = False  # under a request ID, it finds out for itself how far a lost run had come
    timeout: float = 60
    starts: bool = True  # if False, a worker or supervisor that is not running gives NOT_RUNNING
    standing: bool = False  # a subscription

    @property
    def description(self) -> str:
        return " ".join((self.help or self.request.__doc__ or "").split())

    @property
    def takes_id(self) -> bool:
        """The supervisor's own operations have no receipts."""
        return bool(self.changes and self.service)

    def __call__(
        self,
        request: RequestT,
        context: Context | None = None,
        blob: bytes | None = None,
        *,
        to: Route | None = None,
        request_id: str | None = None,
        ids_of: str = LOCAL_IDS,
        key: str = "",
        content: bytes | None = None,
        timeout: float | None = None,
        start: bool | None = None,
    ) -> Order[ReplyT, NoteT]:
        """`key` is that of the work whose effect this is. `content` stands for the blob in the digest."""
        assert to or self.service is not PER_INSTANCE, f"{self.name} needs a route"
        options: Options = {
            "timeout": self.timeout if timeout is None else timeout,
            "repeat": RESUMPTIONS if self.resumes and request_id else self.repeat,
            "start": self.starts if start is None else start,
            "standing": self.standing,
            "owners_only": self.permission == OWNERS,
            "context": codec.dumps(context) if context else b"",
        }
        if self.permission:
            options["target"] = target_from(self.permission, chosen(request))
        if self.changes:
            options["changes"], options["trace"] = self.changes, logs.trace_name(request_id)
            options["key"] = key or (new_key() if self.repeat == ALWAYS else "")
        if request_id is not None:
            asked = (self.name, self._place_of(context), chosen(request), content or blob or b"")
            options["ticket"] = ticket_for(request_id, *asked, caller=ids_of)
        frames = payload(request) if blob is None else payload(request, blob)
        return Order(to or self.service, self.name, frames, options, self.reply, self.note)

    def _place_of(self, context: Context | None) -> str:
        if not (context and self.within):
            return ""
        return repositories.scope_of(context.cwd) if self.within == "repository" else context.cwd


class Bus(Protocol):
    """What a procedure of several operations needs. `AsyncClient` is one, and `Client.run` provides one."""

    name: str

    async def ask(
        self, order: Order[ReplyT, NoteT], on_note: Callable[[Note[NoteT]], None] | None = None
    ) -> Response[ReplyT]: ...
