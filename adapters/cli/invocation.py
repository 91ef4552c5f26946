"""One run of a command: its words, streams, folder, environment and way to the bus.

A command knows its caller through this value alone. So the same code runs in the caller's own Python
(`direct.py`) and in a thread of the front, where `sys.stdout` and `os.environ` are somebody else's.
"""

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import TYPE_CHECKING, BinaryIO, Literal

import msgspec

from ...bus.client import Client, Watcher
from ...bus.context import Context
from ...bus.pending import Pending, name_of
from ...bus.system.text import one_line, printable
from ...bus.wire import OWNER, Caller, Request, Ticket, Waiting

if TYPE_CHECKING:
    from ...bus.aclient import AsyncClient
    from ..mcp.view import View

Stream = Literal[1, 2]
MakeView = Callable[["AsyncClient", Callable[[str], None]], "View"]  # from a client, and a taker of notices
_CLEAR_LINE = b"\r\x1b[K"


class Trail(msgspec.Struct):
    """What a command has done in the front. Its launcher keeps this, in case the command must begin again."""

    nonce: str
    # The ticket and deadline of each request that may have had an effect, by `pending.name_of`.
    sent: dict[str, tuple[Ticket | None, float]] = {}
    wrote: bool = False

    def packed(self) -> bytes:
        return msgspec.json.encode(self)

    @classmethod
    def unpacked(cls, memo: bytes) -> "Trail | None":
        return msgspec.json.decode(memo, type=cls) if memo.startswith(b"{") else None


class Invocation(Watcher, ABC):
    def __init__(self, words: list[str], env: dict[str, str], pid: int, terminals: Iterable[int]) -> None:
        self.words, self.env, self.pid = words, env, pid
        self.terminals = frozenset(terminals)  # which of the descriptors 0, 1 and 2 are terminals
        self.nonce = os.urandom(12).hex()  # stays the same if the command begins again in another process
        self.progress = ""  # what the work in hand last said of itself
        self.closing = ExitStack()  # unwound when the command ends
        self.has_stdin = 0 not in self.terminals
        self._line_is_drawn = False
        if 2 in self.terminals and env.get("TERM", "dumb") != "dumb":
            self.every = 0.5

    # What differs between the two ways to run

    @property
    @abstractmethod
    def cwd(self) -> str | None:
        """None if the folder has been deleted."""

    @abstractmethod
    def open_input(self, path: str | None = None) -> BinaryIO:
        """Standard input, or a file as the caller would open it. Read it before you write or act."""

    @abstractmethod
    def unread_input(self) -> int:
        """The bytes that wait on standard input."""

    @abstractmethod
    def send(self, stream: Stream, data: bytes) -> None:
        """Write all of it to the caller's descriptor. Raises OSError."""

    @abstractmethod
    def need_own_process(self) -> None:
        """Returns only in the caller's own process. The front starts the command again there."""

    @abstractmethod
    def serve_stdio(self, caller: Caller, make_view: MakeView) -> None:
        """Speak MCP on the standard streams until the client leaves."""

    def begin(self) -> None:
        """Raises Fault if the command must not run."""

    def new_client(self, caller: Caller) -> Client:
        return Client(caller, self)

    # For commands

    @property
    def surroundings(self) -> Context:
        """The context for what an observer asks."""
        return Context(self.cwd or "/", dict(self.env))

    def observer(self) -> Client:
        """A client that sees all that the owner does. What a command shows or does goes through `Actor`."""
        return self.closing.enter_context(self.new_client(OWNER))

    def write(self, chunks: Iterable[bytes], *, end_line: bool = True) -> None:
        """Data, as it is. With `end_line`, output that does not end in a newline gains one."""
        self.rest()
        held = b""  # the last chunk waits for its newline, so that a short output is one write
        for chunk in filter(None, chunks):
            if held:
                self.send(1, held)
            held = chunk
        if held:
            self.send(1, held + b"\n" if end_line and not held.endswith(b"\n") else held)

    def tell(self, text: str) -> None:
        """Anything that is not data."""
        self.rest()
        self.send(2, encoded(f"{printable(text)}\n"))

    # As the watcher of its clients, it shows a person what the command is waiting for.

    def sending(self, pending: Pending) -> None:
        if pending.request.key:  # so that the command acts once, even if it begins again
            pending.request.key = f"{self.nonce} {name_of(pending.request)}"

    def waiting(self, request: Request, seconds: float) -> None:
        if seconds >= 1:
            from .waiting import describe

            what = f"{seconds:.0f} s: {describe(request, self.progress)}"
            # With wrapping off, a line that is too long for the terminal is still one line to clear.
            self.send(2, _CLEAR_LINE + encoded(f"\x1b[?7l{one_line(what, 200)}\x1b[?7h"))
            self._line_is_drawn = True

    def needs_approval(self, waiting: Waiting) -> None:
        how = f"The owner can give it with `pipeyard approve {waiting.approval}`."
        self.tell(f"pipeyard: {one_line(waiting.target, 200)} is waiting for approval. {how}")

    def replayed(self, request_id: str) -> None:
        self.tell(f"pipeyard: replayed the outcome of request {request_id}")

    def show_progress(self, news: str) -> None:
        self.progress = news

    def rest(self) -> None:
        if self._line_is_drawn:
            self._line_is_drawn = False
            self.send(2, _CLEAR_LINE)


def encoded(text: str) -> bytes:
    return text.encode(sys.getfilesystemencoding(), "backslashreplace")
