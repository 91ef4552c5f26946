"""MCP sessions on stdio. They all share the front's event loop, and each has a bus client of its own."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from ...bus.aclient import AsyncClient
from ...bus.client import Client
from ...bus.system.lines import PipeReader, PipeWriter
from ...bus.system.text import printable
from ..cli.invocation import MakeView, encoded
from ..launcher import protocol
from ..launcher.protocol import HEADER, Handover
from .invocation import MOST_INPUT, Gone, Leave

if TYPE_CHECKING:
    from ..mcp.stdio import StdioEndpoint

_MOST_OUTPUT = 4 << 20  # in one message
_MOST_KEPT = 1 << 16  # bytes of input that a launcher keeps while no answer goes out
_LAST_WORDS_SECONDS = 1


class _Client(AsyncClient):
    def __init__(self, unused: Client) -> None:
        super().__init__(unused.caller)
        self.name, self._prepared, self._replaces_outdated = unused.name, unused.give_prepared(), False

    async def _summon(self) -> bool:
        return False  # the front ends with its supervisor, and the session's next home starts another


class _Relayed:
    """A session's streams, by way of its launcher. Each write carries the memo from which to resume."""

    def __init__(self, connection: socket.socket) -> None:
        self._fd = connection.fileno()
        self.backlog = PipeWriter(self._fd)
        self._received = bytearray()
        self._covered = 0  # how much of the input the launcher has been told to forget
        self._is_heavy = False
        self.ending: type[BaseException] | None = None

    def attach(self, front: "StdioEndpoint") -> None:
        self._front = front
        self._reader = PipeReader(self._fd, self._receive)
        self._watch = asyncio.create_task(self._reader.ended.wait())
        self._watch.add_done_callback(lambda _: self._end(Gone))
        self._frame(protocol.STREAM)

    def _frame(self, kind: int, data: bytes = b"") -> None:
        self.backlog.write(protocol.frame(kind, data=data))

    def _receive(self, chunk: bytes) -> None:
        received = self._received
        received += chunk
        while len(received) >= HEADER.size and not self.ending:
            kind, _, _, size = HEADER.unpack_from(received)
            if len(received) < (end := HEADER.size + size):
                return
            data = bytes(received[HEADER.size : end])
            del received[:end]
            if kind == protocol.PING:
                self.write()  # any frame is an answer, and this one may tell that nobody is waiting
            elif kind == protocol.INPUT:
                self._is_heavy |= self._front.unfinished + size > MOST_INPUT
                if not self._leave_if_heavy():
                    self._front.feed(data)
                    if self._front.has_new_deadline or self._front.taken - self._covered > _MOST_KEPT:
                        self.write()

    def write(self, *parts: bytes) -> None:
        if self.ending:
            return
        front, size = self._front, sum(map(len, parts))
        kind, memo = protocol.PASS_IDLE if front.is_idle else protocol.PASS, front.memo()
        self.backlog.write(HEADER.pack(kind, front.taken - self._covered, len(memo), size), memo, *parts)
        self._covered = front.taken
        if self._is_heavy or size > _MOST_OUTPUT:
            self._is_heavy = True
            asyncio.get_running_loop().call_soon(self._leave_if_heavy)

    def log(self, notice: str) -> None:
        self._frame(protocol.LOG, encoded(f"pipeyard: {printable(notice)}\n"))

    def has_reader(self) -> bool:
        return not self.ending  # a launcher whose output has no reader exits

    def _leave_if_heavy(self) -> bool:
        """A client with large messages moves to a process of its own, as soon as it would lose nothing."""
        if self._is_heavy and not self.ending and self._front.can_move:
            self._is_heavy = False
            self.write()
            self._end(Leave)
        return self.ending is not None

    def part(self) -> None:
        if not self.ending:
            self._front.settle_for_move()
            self.write()
            self._frame(protocol.BYE)
            self._end(Gone)

    def _end(self, ending: type[BaseException]) -> None:
        self.ending = self.ending or ending
        self._front.stop()

    async def close(self) -> None:
        """Returns once the launcher has all that it is owed, or is gone."""
        drained = asyncio.create_task(self.backlog.drained.wait())
        await asyncio.wait([drained, self._watch], return_when=asyncio.FIRST_COMPLETED)
        self._reader.close()
        self.backlog.close()


class Sessions:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._open: dict[_Relayed, asyncio.Task[object]] = {}
        self._closed = False

    def serve(
        self, connection: socket.socket, handover: Handover, client: Client, make_view: MakeView
    ) -> None:
        """Called in the command's thread, which waits here for as long as the session lasts."""
        # Here, so that importing does not hold up the loop.
        from ..mcp import combined, endpoints, single  # noqa: F401  # pyright: ignore[reportUnusedImport]
        from ..mcp.stdio import StdioEndpoint

        def make_front(bus: AsyncClient, link: _Relayed) -> StdioEndpoint:
            return StdioEndpoint(make_view(bus, link.log), link, handover)

        ending = asyncio.run_coroutine_threadsafe(
            self._serve(connection, client, make_front), self._loop
        ).result()
        connection.setblocking(True)
        if ending:
            raise ending

    async def _serve(
        self,
        connection: socket.socket,
        client: Client,
        make_front: Callable[[AsyncClient, _Relayed], "StdioEndpoint"],
    ) -> type[BaseException] | None:
        if self._closed:
            return Gone
        link, task = _Relayed(connection), asyncio.current_task()
        assert task
        self._open[link] = task
        try:
            async with _Client(client) as bus:
                await make_front(bus, link).run()
            ending = link.ending
            await link.close()
        finally:
            del self._open[link]
        return ending

    async def close(self) -> None:
        self._closed = True
        await asyncio.sleep(0.02 if self._open else 0)  # for the answers that the supervisor sent as it left
        for link in self._open:
            link.part()
        with suppress(ValueError):  # there are none
            await asyncio.wait(self._open.values(), timeout=_LAST_WORDS_SECONDS)
