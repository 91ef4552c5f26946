"""MCP on standard input and output."""

import asyncio
import os
import signal
import time

from ...bus import codec
from ...bus.contracts import mcp
from ...bus.contracts.mcp import RpcError
from ...bus.system.limits import exceeded, limit
from ...bus.system.lines import LineSplitter, PipeReader, PipeWriter, has_reader
from ...bus.system.tasks import Tasks
from . import session as protocol
from .exchange import Exchange
from .session import Session
from .view import View

_LAST_ANSWERS_SECONDS = 60


class StdioFront:
    def __init__(self, view: View) -> None:
        self._view = view
        self._tasks = Tasks()
        self._listens = Tasks()
        self._stop = asyncio.Event()

    async def run(self) -> None:
        blocking = os.get_blocking(1)
        self._out = PipeWriter(1)
        self._session = Session(self._view, self._send, self._out)
        lines = LineSplitter(self._on_line, self._too_long)
        reader = PipeReader(0, lines.feed)
        for sig in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(sig, lambda: (self._stop.set(), reader.close()))
        try:
            await reader.ended.wait()
            lines.flush()
            # A script may close our input and then read the answers; a host that has died reads nothing.
            deadline = time.monotonic() + _LAST_ANSWERS_SECONDS
            while (
                (self._tasks or not self._out.drained.is_set())
                and self._has_reader()
                and time.monotonic() < deadline
            ):
                await asyncio.sleep(0.02)
        finally:
            self._view.bus.close()
            self._session.close()
            self._out.close()
            os.set_blocking(1, blocking)

    def _has_reader(self) -> bool:
        return not (self._stop.is_set() or self._out.broken) and has_reader(1)

    def _send(self, *parts: bytes) -> None:
        if self._out.waiting > 4 * limit("MAX_MESSAGE_BYTES"):
            self._view.say("the client has stopped reading, so this session ends")
            os.kill(os.getpid(), signal.SIGTERM)
        self._out.write(*map(codec.on_one_line, parts), b"\n")

    def _too_long(self, ends: bytes) -> None:
        fault = exceeded("MAX_MESSAGE_BYTES", "The size of the message")
        self._send(
            protocol.error_response(
                RpcError(mcp.INVALID_REQUEST, str(fault)), mcp.id_at_an_end(ends) or b"null"
            )
        )

    def _on_line(self, line: bytes) -> None:
        message: protocol.Message | list[bytes] = {}
        try:
            message = protocol.parse(line.removeprefix(b"\xef\xbb\xbf"))
            if isinstance(message, list):
                self._tasks.start(self._batch(message))
            elif exchange := self._session.accept(message, self._send):
                endless = exchange.method == "subscriptions/listen"
                task = (self._listens if endless else self._tasks).start(self._answer(exchange))
                self._session.running[exchange.id] = task  # a cancellation may be on the very next line
        except RpcError as error:
            id = protocol.id_of(message) if message and isinstance(message, dict) else mcp.id_at_an_end(line)
            self._send(protocol.error_response(error, id or b"null"))

    async def _answer(self, exchange: Exchange) -> None:
        self._send(*(await self._session.respond(exchange))[0])

    async def _batch(self, members: list[bytes]) -> None:
        try:
            if answer := await self._session.respond_to_batch(members, self._send):
                self._send(answer)
        except RpcError as error:
            self._send(protocol.error_response(error))
