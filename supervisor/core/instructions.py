"""What the core asks the outside world to do, in order."""

from dataclasses import dataclass
from typing import Literal

from ...bus.contracts.approvals import Standing
from ...bus.wire import Error, Frames, Memo, Message, Request, Route, Ticket
from .state import Holder


@dataclass(slots=True)
class Send:
    peer: bytes
    message: Message
    frames: Frames = ()
    after: Ticket | str | None = None  # not before this receipt, or the place with this key, is stored


@dataclass(slots=True)
class Dispatch:
    """Put the ticket's receipt on disk, and only then send. On failure, tell `Core.undelivered`."""

    peer: bytes
    request: Request
    frames: Frames
    ticket: Ticket | None
    dispatches: int
    target: str


@dataclass(slots=True)
class Settle:
    """Add the outcome to a receipt."""

    ticket: Ticket
    frames: Frames
    error: Error | None
    memo: Memo | None = None


@dataclass(slots=True)
class Withdraw:
    """Take back a receipt's last dispatch, which is known not to have run."""

    ticket: Ticket


@dataclass(slots=True)
class Spawn:
    """Store the generation, and only then start the worker."""

    route: Route
    generation: int


@dataclass(slots=True)
class Stop:
    """End the worker and all that it started, then tell `Core.cleared`."""

    key: str
    generation: int


@dataclass(slots=True)
class Own:
    """Store who has claimed a worker's place, or that nobody has."""

    route: Route
    generation: int
    owner: Holder | None


@dataclass(slots=True)
class Inspect:
    """Look at the processes, and tell `Core.inspected`."""

    key: str
    generation: int
    owner: Holder | None


@dataclass(slots=True)
class Announce:
    """A worker changed state."""

    name: str
    kind: str
    generation: int
    state: str
    reason: str
    failure: bool


# A rule `denied` it, or it is `asked` of the owner. Then the owner `approved` or `refused` it, its time
# `expired`, or it was `withdrawn` by its caller or a shutdown.
RulingKind = Literal["denied", "asked", "approved", "refused", "expired", "withdrawn"]


@dataclass(slots=True)
class Ruled:
    """What admission made of a request that was not simply let through. Its serial is the approval's ID.

    For a worker's question the request has no route, and its first frame is the `Question`.
    """

    kind: RulingKind
    request: Request
    frames: Frames
    reason: str
    peer: bytes


@dataclass(slots=True)
class Ended:
    """A request that was admitted has its answer."""

    request: Request
    frames: Frames
    peer: bytes
    result: Frames = ()
    error: Error | None = None
    seconds: float = 0
    memo: Memo | None = None
    replayed: bool = False


@dataclass(slots=True)
class KeepStanding:
    """Store the approvals that hold for always."""

    standing: list[Standing]


@dataclass(slots=True)
class Exit:
    pass


Instruction = (
    Send
    | Dispatch
    | Settle
    | Withdraw
    | Spawn
    | Stop
    | Own
    | Inspect
    | Announce
    | Ruled
    | Ended
    | KeepStanding
    | Exit
)
