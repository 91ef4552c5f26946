"""What a confined program may touch, and what a confined session has in place of the bus."""

from typing import Literal

from msgspec import Struct

from ..context import Context
from ..wire import Caller

Level = Literal["off", "read-only", "workspace"]


class Policy(Struct, frozen=True, omit_defaults=True):
    """Paths are absolute."""

    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()


class Confinement(Struct):
    """How a session's agent is started, and any other program that runs for that session."""

    policy: Policy
    env: dict[str, str]  # all that is seen inside


class Listener(Struct):
    """A confined session's socket. Whatever comes in there is asked as this caller, in this context."""

    path: str
    caller: Caller
    context: Context
