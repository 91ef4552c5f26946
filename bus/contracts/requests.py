"""The bodies of the requests that go to the built-in workers."""

import os

from msgspec import Struct, field

from ..codec import Json
from ..context import Context
from ..errors import RECEIPT_EXPIRED, Fault
from ..system.spool import Spool
from .mcp import Server

PREVIEW_OVER = 30_000  # bytes of a tool's result beyond which a model gets a distilled preview


class Run(Struct, omit_defaults=True):
    """Run a pipe on the blob, or on a spooled file. With no pipe and no nodes, the mappings choose."""

    context: Context
    pipe: str | None = None
    nodes: str | None = None  # a dynamic pipe, as JSON
    spooled: str | None = None
    tool: str = ""  # what the mappings match, and the balance sheet's label
    agent: str = ""
    vars: dict[str, str] = field(default_factory=dict[str, str])
    manifest: str | None = None
    verbose: bool = False
    no_input: bool = False  # run although the input is empty
    handoff: bool = False  # with no mapping configured, distil
    preview_over: int | None = None  # distil output that is still larger than this, for a model
    lenient: bool = False  # on an error return the input, unless the pipe forbids it
    keep: bool = False  # a receipt will refer to the output
    deliver_to: str | None = None  # a Pi session or a FIFO; the output is then the delivery's receipt

    @classmethod
    def for_handoff(
        cls,
        context: Context,
        pipe: str | None,
        sender: str | None,
        *,
        lenient: bool,
        deliver_to: str | None = None,
    ) -> "Run":
        run = cls(
            context,
            pipe or None,
            tool=sender or "a2a",
            agent=sender or "",
            handoff=True,
            deliver_to=deliver_to,
        )
        run.lenient = lenient and deliver_to is None  # a failed delivery is always an error
        return run


class Ran(Struct, omit_defaults=True):
    """The output is the blob, or else the file at `path`. Notes carry lines for stderr."""

    pipe: str | None = None
    path: str | None = None
    disposable: bool = False  # the caller deletes the file
    changed: bool = True  # if False, the output is the input, and is not sent back
    fallback: str | None = None  # the error on which the input was returned

    def output(self, blob: bytes, data: Spool) -> Spool:
        if not self.path:
            return Spool(blob) if self.changed else data
        try:
            output = Spool.of_file(self.path)
        except FileNotFoundError:
            raise Fault(
                RECEIPT_EXPIRED, "This request ran, but its large output is no longer kept."
            ) from None
        if self.disposable:
            os.unlink(self.path)
        return output


class Shape(Struct):
    """Fit the tool result in the blob for a model. The reply's body is the result."""

    context: Context
    tool: str


class Expand(Struct):
    ref: str
    lines: str = ""
    search: str = ""
    pointer: str | None = None


class Stats(Struct):
    session_id: str | None = None
    last_hours: float | None = None


class Lookup(Struct):
    """A question about the caller's config, or about one server in it."""

    context: Context
    server: str = ""
    fresh: bool = False  # ask the server, not the cache


class Plan(Struct):
    """Turn `key=value` words into a tool's arguments, by its schema."""

    context: Context
    server: str
    tool: str
    pairs: list[tuple[str, str]]
    arguments: Json  # those that are typed already


class Planned(Struct):
    server: Server
    arguments: Json
    input_key: str | None  # where piped input would go, if anywhere


class Toggle(Struct):
    context: Context
    action: str  # enable, disable or allow-commands
    server: str
    tool: str | None = None


class Trust(Struct):
    context: Context
    revoke: bool = False


class Script(Struct):
    """For the script worker's op `sh`. The blob is its input. The reply's body is its stderr, the blob its output."""

    context: Context
    script: str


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


class PiSend(Struct):
    """For the history worker's op `send`, under the caller's grants. A busy session queues the text.

    The reply's body is the session API's receipt; with `wait`, its blob is Pi's answer. Anything short of
    that is an error: a refusal, an unknown outcome, a provider's failure, or no answer by the deadline.
    """

    context: Context
    session_id: str
    text: str
    request_id: str | None = None
    wait: bool = False


class PiAnswer(Struct):
    """For the history worker's op `last_answer`. The reply's blob is that session's last answer."""

    context: Context
    session_id: str
