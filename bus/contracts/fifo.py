"""The fifo worker: named, durable, ordered mailboxes."""

from types import NoneType
from typing import Annotated

from msgspec import Meta, Struct

from ..arguments import INCIDENTAL, INPUT, SUBJECT
from ..context import service
from ..operation import Empty, NoteT, Operation, Order, ReplyT, ticket_for
from ..system.text import one_line, table
from ..wire import ALWAYS
from .toolspec import Arguments

SERVICE = service("fifo")


class FifoPut(Struct):
    """The blob is the message."""

    name: Annotated[str, SUBJECT]


class FifoGet(Struct):
    """Take a message. It comes as a note, and is gone for good once a note has come back.

    The reply's blob is the message again. If there is none, the error is EMPTY.
    """

    name: Annotated[str, SUBJECT]
    wait: Annotated[float, INCIDENTAL] = 0
    pid: Annotated[int, INCIDENTAL] = 0  # the reader's process, whose end returns the message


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


PUT = Operation(
    SERVICE, "fifos.put", FifoPut, Queued, changes="fifo", permission="fifo:{name}", repeat=ALWAYS
)
# The note's body says why the message was not delivered to a bound target, if it was not.
GET = Operation(
    SERVICE, "fifos.get", FifoGet, NoneType, str, changes="fifo", permission="fifo:{name}", repeat=ALWAYS
)
# Whether it is bound, or anyone has ever asked it for a message.
HAS_READER = Operation(SERVICE, "fifos.has_reader", str, bool, repeat=1)
LIST = Operation(
    SERVICE,
    "fifos.list",
    Empty,
    list[FifoState],
    help="List this project's FIFOs.",
    repeat=1,
    offered="api",
    command="fifo ls",
)


def once_for_message(order: Order[ReplyT, NoteT], name: str | None, data: bytes) -> Order[ReplyT, NoteT]:
    """Whatever a bound FIFO's target is, and however its config changes, it gets a named message once."""
    order.options["ticket"] = ticket_for(name, data, caller="fifo")
    return order


class _Tool(Arguments, kw_only=True):
    kind = SERVICE.kind
    changes = "fifo"
    permission = "fifo:{name}"
    repeat = ALWAYS
    name: Annotated[str, SUBJECT]


class FifoPutTool(_Tool, kw_only=True):
    """Leave a message in a durable mailbox of this project. A request_id puts it once."""

    tool = "fifo_put"
    text: Annotated[str, INPUT]
    request_id: str | None = None


class FifoGetTool(_Tool, kw_only=True):
    """Take the oldest message from a mailbox, waiting up to `wait` seconds. A request_id replays it."""

    tool = "fifo_get"
    leased = True
    wait: Annotated[float, Meta(ge=0, le=300)] = 0
    request_id: str | None = None


TOOLS = [FifoPutTool, FifoGetTool]
