"""The MCP tools that the fifo worker runs."""

from typing import Annotated

from msgspec import Meta

from ...bus.contracts.toolspec import Arguments
from ...bus.wire import ALWAYS


class FifoPutTool(Arguments, kw_only=True):
    """Leave a message in a named, durable, ordered mailbox of this project. A request_id puts it once."""

    tool = "fifo_put"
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
