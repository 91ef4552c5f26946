"""What the commands, the referee and the machines tell each other through the workflow.

Machines are upgraded one by one. So a new field needs a default, and a change of meaning needs a new FORMAT.
"""

import re
from typing import Annotated

from msgspec import Meta, Struct, field

from ..rules.progress import Command, Commit, Meanwhile, Order, Outcome

FORMAT = 1


class Charter(Struct, frozen=True, kw_only=True):
    """It is settled when the job starts. Whoever can reach the engine can write one, so nothing here is a path."""

    format: int
    id: Annotated[str, Meta(pattern=r"^job_[0-9a-f]{16}\Z")]
    name: Annotated[str, Meta(pattern=r"^[^\W_][\w.-]{0,63}\Z")]
    into: Annotated[str, Meta(pattern=r"^[^-\s:+*][^\s:*]*\Z")]
    base: Commit
    into_was: Commit
    keep_env: bool
    key: str  # of the request that started it
    started_at: float
    seal: bytes  # without which its parcels cannot be read


class Packed(Struct, omit_defaults=True):
    """A value, or if that is too large for the engine, the parcel that holds it."""

    data: bytes = b""
    parcel: Commit = ""


class Assignment(Struct, kw_only=True):
    """The body of a dispatch."""

    charter: Charter
    number: int  # a later one for the same lane is higher
    lane: str
    errand: Packed
    must_report: bool = False  # the job has heard of trouble, and must hear if that is over
    stuck_after: float | None = None  # seconds of trouble


class Errand(Struct, omit_defaults=True):
    order: Order | None = None  # with none, the job is being deleted
    originals: dict[str, Commit] = field(default_factory=dict[str, Commit])  # that its prompt refers to
    keep: list[Commit] = []  # on the remote, of a job that is deleted


class Answer(Struct, omit_defaults=True):
    outcome: Outcome
    originals: dict[str, Commit] = field(default_factory=dict[str, Commit])  # parcels, by reference
    stories: Commit = ""  # the parcel of its task's transcripts


class Report(Struct, tag=True, omit_defaults=True):
    """A machine's signal: how an order stands that has not ended."""

    number: int
    meanwhile: Meanwhile | None = None
    trouble: str = ""  # that keeps the order from being carried out
    is_stuck: bool = False


class Wish(Struct, tag=True):
    """A person's signal."""

    key: str
    command: Command


def references_in(text: str) -> list[str]:
    """To originals."""
    return re.findall(r"pipeyard expand ([0-9a-f]{12})\b", text)
