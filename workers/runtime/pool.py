"""Helper processes that are kept for the next piece of work, and the stream of messages to and from one."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgpack
import msgspec

from ...bus import errors
from ...bus.errors import Refused
from ...bus.system import processes
from ...bus.system.lines import PipeReader, PipeWriter, Tail
from .child import Child

_IDLE_SECONDS = 120


class Channel:
    """MessagePack over two pipes. `receive` gets each message as plain lists and dicts."""

    def __init__(self, incoming: int, outgoing: int, receive: Callable[[Any], None]) -> None:
        self._unpacker, self._receive = msgpack.Unpacker(max_buffer_size=0), receive
        self._reader, self._writer = PipeReader(incoming, self._feed), PipeWriter(outgoing)
        self.ended, self.drained = self._reader.ended, self._writer.drained

    def _feed(self, chunk: bytes) -> None:
        self._unpacker.feed(chunk)
        for message in self._unpacker:
            self._receive(message)

    def send(self, message: object) -> None:
        self._writer.write(msgspec.msgpack.encode(message))

    def close(self) -> None:
        self._reader.close()
        self._writer.close()


class Helper:
    """One process, which does one thing at a time. Whoever has taken it sets `receive`."""

    def __init__(self, argv: Sequence[str], env: Mapping[str, str]) -> None:
        try:
            self.child = Child(argv, "/", env)
        except OSError as error:
            raise Refused(errors.START_FAILED, f"No helper process could be started: {error}.") from None
        self.receive: Callable[[Any], None] = lambda _: None
        self.has_spoken = False
        self.channel = Channel(self.child.stdout, self.child.stdin, self._heard)
        self._said = Tail()
        self._stderr = PipeReader(self.child.stderr, self._said.feed)

    def _heard(self, message: object) -> None:
        self.has_spoken = True
        self.receive(message)

    @property
    def alive(self) -> bool:
        return not self.child.exit.done()

    async def ending(self) -> tuple[str, str]:
        """Of one that is not alive: how it ended, and its last words."""
        await self._stderr.finish()
        return processes.describe_exit(self.child.exit.result()), str(self._said)

    def close(self) -> None:
        for end in (self.channel, self._stderr, self.child):
            end.close()


class Pool:
    def __init__(self, argv: Sequence[str], env: Mapping[str, str], kept: int) -> None:
        self._argv, self._env, self._kept = argv, env, kept
        self.idle: dict[Helper, asyncio.TimerHandle] = {}

    def take(self) -> Helper:
        """Give it back or close it. Raises Refused."""
        for helper in sorted(self.idle, key=lambda helper: not helper.has_spoken):
            if helper.alive:
                self.idle.pop(helper).cancel()
                return helper
            self._dismiss(helper)
        return Helper(self._argv, self._env)

    def give_back(self, helper: Helper) -> None:
        helper.receive = lambda _: None
        self.idle[helper] = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._dismiss, helper)
        if len(self.idle) > self._kept:
            self._dismiss(helper)

    def _dismiss(self, helper: Helper) -> None:
        self.idle.pop(helper).cancel()
        helper.close()

    def close(self) -> None:
        for helper in list(self.idle):
            self._dismiss(helper)
