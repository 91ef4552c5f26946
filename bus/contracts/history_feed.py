"""How records get from the supervisor to the history.

An `Entry` holds nothing that could be a secret, so the supervisor also appends it to a file of its own, the
trail, where it outlasts a crash. Its `Details` are unmasked, and so travel on the bus alone.
"""

import os

from msgspec import Struct, field

from ..context import Stamp
from ..operation import OWNERS, Operation
from ..system import paths
from .history import SERVICE, Record

CLIPPED_AT = 64 << 10  # bytes of a frame; the history keeps far less
CLOSED = b"closed"  # the last line of a trail whose supervisor stopped in good order


class Entry(Struct, omit_defaults=True):
    sequence: int  # counts up within one run of the supervisor
    at: float
    record: Record  # without its reason, task and arguments
    session_id: str = ""  # these three are of a turn
    model: str = ""
    job: str = ""


class Details(Struct, omit_defaults=True):
    """Each frame is as it came, or its beginning."""

    service: str = ""  # the kind of worker that was asked
    op: str = ""
    request: list[bytes] = field(default_factory=list[bytes])
    reason: bytes = b""
    result: bytes = b""  # a tool's, if that is an error
    launch: bytes = b""  # the config of a server's route, for its secrets
    context: bytes = b""  # the request's, or else its caller's latest, for its secrets


class Feed(Struct):
    """The blob is a list of pairs in MessagePack: an `Entry` as JSON, and its `Details` or None."""

    run: int  # when this supervisor started, in nanoseconds since 1970
    stored: int  # the last sequence that the history has confirmed
    after: int  # the one before those in the blob, which the history must have by now
    open: list[str]  # the IDs of all requests and approvals that have not ended


class Fed(Struct):
    off: dict[str, Stamp] | None = None  # history is off until one of these files changes


FEED = Operation(SERVICE, "feed", Feed, Fed, repeat=2, permission=OWNERS)


def trail_folder() -> str:
    return paths.state_dir("history")


def trail_path(run: int) -> str:
    return os.path.join(trail_folder(), f"{run}.trail")
