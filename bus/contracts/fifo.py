"""The fifo worker: named, durable, ordered mailboxes."""

import os
from types import NoneType
from typing import Annotated

from msgspec import Meta, Struct

from ..context import Context, service
from ..operation import (
    NoteT,
    Operation,
    Order,
    ReplyT,
    ticket_for,
)
from ..rules import named_target
from ..system.text import one_line, table
from ..wire import ALWAYS
from .toolspec import Arguments

SERVICE = service("fifo")


class FifoPut(Struct):
    """Put the blob. Requests with one token have one effect, so they can always be sent again."""

    context: Context
    name: str
    token: str


class FifoGet(Struct):
    """Take a message. It comes as a note, and is gone for good once a note has come back.

    The reply's blob is the message again. If there is none, the error is EMPTY.
    """

    context: Context
    name: str
    token: str
    wait: float = 0
    pid: int = 0  # the reader's process, whose end returns the message


def fifo_token(request_id: str | None, nonce: str = "") -> str:
    return f"id:{request_id}" if request_id is not None else f"once:{nonce or os.urandom(12).hex()}"


class FifoQuery(Struct):
    context: Context


class Queued(Struct):
    fifo: str
    message: int


class FifoState(Struct):
    name: str
    messages: int = 0
    bytes: int = 0
    leased: int = 0
    oldest: float | None = None
    bound_to: str | None = None
    problem: str | None = None


def listing_text(fifos: list[FifoState]) -> str:
    if not fifos:
        return "No FIFO of this project holds a message."
    rows = ((fifo.name, fifo.messages, fifo.bytes, fifo.leased, fifo.bound_to) for fifo in fifos)
    problems = (one_line(f"{fifo.name} is held up. {fifo.problem}") for fifo in fifos if fifo.problem)
    return "\n".join([table(("FIFO", "MESSAGES", "BYTES", "LEASED", "BOUND TO"), rows), *problems])


def _put_digest(put: FifoPut, data: bytes) -> tuple[object, ...]:
    return "fifo put", put.name, data, put.context.cwd


def _named_fifo(request: FifoPut | FifoGet) -> str | None:
    """Only the worker knows whether a get under a request ID is a replay, which needs no second approval."""
    may_replay = isinstance(request, FifoGet) and request.token.startswith("id:")
    return None if may_replay else named_target("fifo", request.name)


PUT = Operation(SERVICE, "put", FifoPut, Queued, repeat=ALWAYS, digest=_put_digest, permission=_named_fifo)
# The note's body says why the message was not delivered to a bound target, if it was not.
GET = Operation(SERVICE, "get", FifoGet, NoneType, str, repeat=ALWAYS, permission=_named_fifo)
LIST = Operation(SERVICE, "list", FifoQuery, list[FifoState], repeat=1)


def once_for_message(order: Order[ReplyT, NoteT], name: str | None, data: bytes) -> Order[ReplyT, NoteT]:
    """Whatever a bound FIFO's target is, and however its config changes, it gets a named message once."""
    order.options["ticket"] = ticket_for(name, data, caller="fifo")
    return order


class FifoPutTool(Arguments, kw_only=True):
    """Leave a message in a named, durable, ordered mailbox of this project. A request_id puts it once."""

    tool = "fifo_put"
    permission = "fifo:{name}"
    kind = "fifo"
    repeat = ALWAYS
    name: str
    text: str
    request_id: str | None = None


class FifoGetTool(Arguments, kw_only=True):
    """Take the oldest message from a mailbox, waiting up to `wait` seconds. A request_id replays it."""

    tool = "fifo_get"
    kind = "fifo"
    repeat = ALWAYS
    ticketed = False
    leased = True
    name: str
    wait: Annotated[float, Meta(ge=0, le=300)] = 0
    request_id: str | None = None


TOOLS = [FifoPutTool, FifoGetTool]
