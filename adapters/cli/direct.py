"""An invocation in the caller's own process. It may be carrying on where the front left off."""

import io
import os
import select
import signal
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, BinaryIO

from ...bus import errors
from ...bus.client import Client, Watcher
from ...bus.contracts import front
from ...bus.errors import Fault
from ...bus.operation import Empty
from ...bus.pending import Pending, name_of, not_running
from ...bus.system import launch
from ...bus.system.limits import limit
from ...bus.system.spool import unread
from ...bus.wire import ALWAYS, OWNER, Caller, Request
from ..launcher.protocol import ABSENT, Handover
from .invocation import Invocation, MakeView, Stream, Trail

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_ASKING_SECONDS = 0.25
_LEAST_ROOM = 16  # where workers are rationed more tightly than this, the front takes nobody's place


class Direct(Invocation):
    def __init__(self, words: list[str], handover: Handover | None = None) -> None:
        super().__init__(words, launch.own_environment(), os.getpid(), filter(os.isatty, range(3)))
        self.has_stdin &= sys.stdin is not None
        # The number of a descriptor that was closed may by now be one of our own sockets.
        self._closed = {fd for fd, stream in ((1, sys.stdout), (2, sys.stderr)) if stream is None}
        self._handover = handover or Handover()
        self._trail = Trail.unpacked(self._handover.memo) or Trail(self.nonce)
        self.nonce = self._trail.nonce
        self._would_use_front = self._handover.why == ABSENT
        self._has_acted = False

    @property
    def cwd(self) -> str | None:
        try:
            return os.getcwd()
        except FileNotFoundError:
            return None

    def begin(self) -> None:
        if self._trail.wrote:
            cause = "Pipeyard's front ended while the output was being written, so that may be cut short."
            raise Fault(errors.OUTCOME_UNKNOWN, f"{cause} The command was not run again.")

    def open_input(self, path: str | None = None) -> BinaryIO:
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, self._tidy_up_and_die)
        return io.BufferedReader(_Stdin(self._handover.kept), 1 << 16) if path is None else open(path, "rb")

    def _tidy_up_and_die(self, number: int, _frame: object) -> None:
        """Large input waits in a file, which must not be left behind."""
        signal.signal(number, signal.SIG_DFL)
        try:
            self.closing.close()
        finally:
            signal.raise_signal(number)

    def unread_input(self) -> int:
        return len(self._handover.kept) + unread(0)

    def send(self, stream: Stream, data: bytes) -> None:
        rest = memoryview(data)
        while rest and stream not in self._closed:
            try:
                rest = rest[os.write(stream, rest) :]
            except BlockingIOError:  # the caller made it non-blocking, and its mode is not ours to change
                select.select([], [stream], [])

    def need_own_process(self) -> None:
        self._would_use_front = False

    def serve_stdio(self, caller: Caller, make_view: MakeView) -> None:
        if self._would_use_front and self._handover.launcher and 0 not in self.terminals:
            # A session may last for days, and under its launcher it takes a thirtieth of the memory.
            with suppress(Fault, OSError):
                if _start_front(Watcher()):
                    self._handover.give_back(self.words)
        self._would_use_front = False
        self._handover.let_others_on()

        import asyncio

        from ...bus.aclient import AsyncClient
        from ..mcp.stdio import StdioEndpoint

        async def serve() -> None:
            async with AsyncClient(caller) as bus:
                view = make_view(bus, lambda notice: self.tell(f"pipeyard: {notice}"))
                await StdioEndpoint(view, earlier=self._handover).run()

        asyncio.run(serve())

    def sending(self, pending: Pending) -> None:
        super().sending(pending)
        request = pending.request
        self._has_acted |= request.route is not None
        if name_of(request) in self._trail.sent:
            ticket, deadline = self._trail.sent[name_of(request)]
            request.ticket, pending.deadline = request.ticket or ticket, min(pending.deadline, deadline)
            if not request.ticket and request.repeat < ALWAYS:
                raise Fault(
                    errors.OUTCOME_UNKNOWN,
                    "Pipeyard's front ended while the request was in flight, so it may or may not have run. "
                    "It was not sent again: check its effect before you repeat it.",
                )

    def finds_no_supervisor(self) -> None:
        self._would_use_front = False  # one command is no sign that more will follow

    def ask_for_front(self) -> None:
        """So that the next command is fast. This one does not wait for it."""
        if self._would_use_front and self._has_acted:
            with suppress(Fault):
                _start_front(_NotWaiting())


class _NotWaiting(Watcher):
    """Leaves as soon as the supervisor has queued the request, or shows that it is slow to."""

    every = _ASKING_SECONDS

    def learned(self, pending: Pending) -> None:
        raise Fault(errors.CANCELLED, "The front is starting.")

    def waiting(self, request: Request, seconds: float) -> None:
        if seconds > _ASKING_SECONDS:
            raise Fault(errors.DEADLINE, "The next command can ask again.")

    def finds_no_supervisor(self) -> None:
        raise not_running()


def _start_front(watcher: Watcher) -> bool:
    if limit("MAX_WORKERS") < _LEAST_ROOM:
        return False
    with Client(OWNER, watcher) as bus:
        bus.ask(front.START(Empty()))
    return True


class _Stdin(io.RawIOBase):
    """What the launcher had already read, and then the rest."""

    def __init__(self, kept: bytes) -> None:
        self._kept = io.BytesIO(kept)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        if count := self._kept.readinto(buffer):
            return count
        select.select([0], [], [])  # it may be non-blocking
        return os.readv(0, [buffer])
