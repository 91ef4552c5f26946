"""Machines that take the work of jobs from Temporal."""

from typing import Annotated

from msgspec import Meta, Struct

from ..operation import OWNERS, PER_INSTANCE, Empty, Operation, digest_of
from ..wire import Route
from . import jobs
from .agents import FOREVER

WORD = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,39}\Z"  # a name, or a label
MOST_LABELS = 16
Word = Annotated[str, Meta(pattern=WORD)]


class Join(Struct, omit_defaults=True):
    name: Word
    labels: tuple[Word, ...] = ()
    slots: int = 3
    allow_unconfined: bool = False
    temporal: jobs.Temporal = None


class Machine(Struct):
    id: str  # its name, `@`, and what tells it from another of that name
    name: str
    labels: tuple[str, ...]
    slots: int
    allow_unconfined: bool
    version: str  # of Pipeyard
    seen_at: float = 0
    is_present: bool = True


class Query(Struct, omit_defaults=True):
    """List the machines that serve this repository, or did in the last five minutes."""

    temporal: jobs.Temporal = None


def name_of(machine_id: str) -> str:
    return machine_id.partition("@")[0]


def route_to(name: str, clone: str) -> Route:
    return Route(f"machine/{digest_of(name, clone)[:16]}", "machine", f"machine-{name}", idle=1)


# Lasts for as long as the machine serves, and ends by itself when the supervisor goes down. Notes are for its log.
JOIN = Operation(PER_INSTANCE, "machines.join", Join, Empty, str, permission=OWNERS, timeout=FOREVER)
LIST = Operation(
    jobs.SERVICE, "machines.list", Query, list[Machine], repeat=2, offered="api", command="machine list"
)
