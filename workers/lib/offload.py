"""Runs long or large work in child processes, so that it holds up no other job and can really be ended.

A thread would share the worker's interpreter lock, and would run on after its caller had gone.
"""

import asyncio
import os
import pickle
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from ...bus import errors, origin
from ...bus.aclient import AsyncClient
from ...bus.errors import Fault
from ...bus.system import launch, processes
from ...bus.system.lines import PipeReader, PipeWriter, Tail
from ...bus.system.spool import Spool
from .child import Child
from .offload_child import LENGTH_BYTES, READY

T = TypeVar("T")

# Work is weighed by the bytes that it must go through.
SLIGHT = 32 << 10  # over in a few milliseconds, so not worth starting a child for
MODEST = 256 << 10  # over sooner than a child could start, so it only uses one that is ready
HEAVY = sys.maxsize
LARGE_JSON = 2 << 20  # a job with this much to parse is done whole in a child

_MOST_BUSY = 8
_NICENESS = 5
_KEPT_IDLE = 2
_IDLE_SECONDS = 120
_REUSE_BELOW = 4 << 20  # Python keeps much of the memory that larger work took


class Offload:
    def __init__(self, *modules: str) -> None:
        """A child imports `modules` before it counts as ready."""
        self._modules = modules
        self._idle: dict[_Helper, asyncio.TimerHandle] = {}
        self._places = asyncio.Semaphore(_MOST_BUSY)

    async def run(self, weight: int, function: Callable[..., T], *arguments: object) -> T:
        """Call a module's function. A Spool arrives as its bytes. Cancelling this kills heavy work."""
        if weight > MODEST:
            async with self._places:
                return await self._run_in(self._take(), function, arguments)
        if any(helper.ready for helper in self._idle):
            return await self._run_in(self._take(), function, arguments)
        values = [b"".join(value.chunks()) if isinstance(value, Spool) else value for value in arguments]
        result = await asyncio.to_thread(function, *values)
        if weight > SLIGHT and not self._idle:
            with suppress(Fault):
                self._keep(_Helper(self._modules))  # for the next one
        return result

    async def run_on_bus(self, function: Callable[..., Awaitable[T]], *arguments: object) -> T:
        """Heavy work that asks other workers. It gets a client first, which speaks for the job in hand."""
        return await self.run(HEAVY, partial(_on_bus, origin.CURRENT.get(), function), *arguments)

    async def _run_in(
        self, helper: "_Helper", function: Callable[..., T], arguments: tuple[object, ...]
    ) -> T:
        try:
            result, error = await helper.call(function, arguments)
        except BaseException:
            helper.close()
            raise
        if len(self._idle) < _KEPT_IDLE and helper.traffic < _REUSE_BELOW:
            self._keep(helper)
        else:
            helper.close()
        if error:
            raise error
        return result

    def _take(self) -> "_Helper":
        for helper in sorted(self._idle, key=lambda helper: not helper.ready):
            if helper.alive:
                self._idle.pop(helper).cancel()
                return helper
            self._dismiss(helper)
        return _Helper(self._modules)

    def _keep(self, helper: "_Helper") -> None:
        self._idle[helper] = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._dismiss, helper)

    def _dismiss(self, helper: "_Helper") -> None:
        self._idle.pop(helper).cancel()
        helper.close()

    def close(self) -> None:
        for helper in list(self._idle):
            self._dismiss(helper)


def _on_bus(asker: origin.Origin | None, function: Callable[..., Awaitable[T]], *arguments: object) -> T:
    async def work() -> T:
        origin.CURRENT.set(asker)
        async with AsyncClient(nested=True) as bus:
            return await function(bus, *arguments)

    return asyncio.run(work())


class _Helper:
    """One child process, which makes one call at a time. Messages are pickles, each after its length."""

    def __init__(self, modules: tuple[str, ...]) -> None:
        try:
            self._child = Child(launch.module_command("workers.lib.offload_child", *modules), "/", os.environ)
        except OSError as error:
            raise Fault(errors.START_FAILED, f"No helper process could be started: {error}.") from None
        self.traffic = 0  # bytes in and out, in the last call
        self._ready = False
        self._incoming = bytearray()
        self._answer = asyncio.Future[bytearray]()
        self._said = Tail()
        self._writer = PipeWriter(self._child.stdin)
        self._readers = (
            PipeReader(self._child.stdout, self._feed),
            PipeReader(self._child.stderr, self._said.feed),
        )

    @property
    def alive(self) -> bool:
        return not self._child.exit.done()

    @property
    def ready(self) -> bool:
        return self._ready and self.alive

    def _feed(self, chunk: bytes) -> None:
        if not self._ready:
            self._ready, chunk = True, chunk.removeprefix(READY)
        self._incoming += chunk
        if len(self._incoming) - LENGTH_BYTES == int.from_bytes(self._incoming[:LENGTH_BYTES]):
            self._answer.set_result(self._incoming)
            self._incoming = bytearray()

    async def call(
        self, function: Callable[..., T], arguments: tuple[object, ...]
    ) -> tuple[T, Exception | None]:
        self._answer = asyncio.Future[bytearray]()
        spools = {place: value for place, value in enumerate(arguments) if isinstance(value, Spool)}
        others = [None if place in spools else value for place, value in enumerate(arguments)]
        call = pickle.dumps((function, others, {place: spool.size for place, spool in spools.items()}))
        self.traffic = len(call) + sum(spool.size for spool in spools.values())
        if self.traffic >= _REUSE_BELOW:
            with suppress(OSError):  # others' small calls get the processor first
                os.setpriority(os.PRIO_PROCESS, self._child.pid, _NICENESS)
        self._writer.write(len(call).to_bytes(LENGTH_BYTES), call)
        for spool in spools.values():
            for chunk in spool.chunks():
                self._writer.write(chunk)
                await self._writer.drained.wait()
        await asyncio.wait([self._answer, self._child.exit], return_when=asyncio.FIRST_COMPLETED)
        if not self._answer.done():
            await self._readers[1].finish()
            ending = processes.describe_exit(self._child.exit.result())
            raise Fault(errors.INTERNAL, f"The process that did this work {ending}. {self._said}".strip())
        answer = self._answer.result()
        self._answer = asyncio.Future[bytearray]()  # or an idle helper would keep it alive
        self.traffic += len(answer)
        return pickle.loads(memoryview(answer)[LENGTH_BYTES:])

    def close(self) -> None:
        for end in (self._writer, *self._readers, self._child):
            end.close()
