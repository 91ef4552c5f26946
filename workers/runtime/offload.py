"""Runs long or large work in child processes, so that it holds up no other job and can really be ended.

A thread would share the worker's interpreter lock, and would run on after its caller had gone.
"""

import asyncio
import os
import pickle
import sys
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from ...bus import errors, origin
from ...bus.aclient import AsyncClient
from ...bus.errors import Fault
from ...bus.system import launch
from ...bus.system.spool import Spool
from .offload_child import READY
from .pool import Helper, Pool

T = TypeVar("T")

# Work is weighed by the bytes that it must go through.
SLIGHT = 32 << 10  # over in a few milliseconds, so not worth starting a child for
MODEST = 256 << 10  # over sooner than a child could start, so it only uses one that is ready
HEAVY = sys.maxsize
LARGE_JSON = 2 << 20  # a job with this much to parse is done whole in a child

_MOST_BUSY = 8
_NICENESS = 5
_KEPT_IDLE = 2
_REUSE_BELOW = 4 << 20  # Python keeps much of the memory that larger work took


class Offload:
    def __init__(self, *modules: str) -> None:
        """A child imports `modules` before it counts as ready."""
        self._pool = Pool(
            launch.module_command("workers.runtime.offload_child", *modules), os.environ, _KEPT_IDLE
        )
        self._places = asyncio.Semaphore(_MOST_BUSY)

    async def run(self, weight: int, function: Callable[..., T], *arguments: object) -> T:
        """Call a module's function. A Spool arrives as its bytes. Cancelling this kills heavy work."""
        if weight > MODEST:
            async with self._places:
                return await self._run_apart(function, arguments)
        if any(helper.has_spoken and helper.alive for helper in self._pool.idle):
            return await self._run_apart(function, arguments)
        values = [b"".join(value.chunks()) if isinstance(value, Spool) else value for value in arguments]
        result = await asyncio.to_thread(function, *values)
        if weight > SLIGHT and not self._pool.idle:
            with suppress(Fault):
                self._pool.give_back(self._pool.take())  # for the next one
        return result

    async def run_on_bus(self, function: Callable[..., Awaitable[T]], *arguments: object) -> T:
        """Heavy work that asks other workers. It gets a client first, which speaks for the job in hand."""
        return await self.run(HEAVY, partial(_on_bus, origin.CURRENT.get(), function), *arguments)

    async def _run_apart(self, function: Callable[..., T], arguments: tuple[object, ...]) -> T:
        spools = {place: value for place, value in enumerate(arguments) if isinstance(value, Spool)}
        others = [None if place in spools else value for place, value in enumerate(arguments)]
        call = pickle.dumps((function, others, {place: spool.size for place, spool in spools.items()}))
        size, helper = len(call) + sum(spool.size for spool in spools.values()), self._pool.take()
        try:
            if size >= _REUSE_BELOW:
                with suppress(OSError):  # others' small calls get the processor first
                    os.setpriority(os.PRIO_PROCESS, helper.child.pid, _NICENESS)
            answer = await _ask(helper, call, spools.values())
        except BaseException:
            helper.close()
            raise
        self._pool.give_back(helper) if size + len(answer) < _REUSE_BELOW else helper.close()
        result, error = pickle.loads(answer)
        if error:
            raise error
        return result

    def close(self) -> None:
        self._pool.close()


async def _ask(helper: Helper, call: bytes, spools: Iterable[Spool]) -> bytes:
    answer = asyncio.Future[bytes]()
    helper.receive = lambda message: answer.set_result(message) if message != READY else None
    helper.channel.send(call)
    for chunk in (chunk for spool in spools for chunk in spool.chunks() if chunk):
        helper.channel.send(chunk)
        await helper.channel.drained.wait()
    await asyncio.wait([answer, helper.child.exit], return_when=asyncio.FIRST_COMPLETED)
    if not answer.done():
        ending, said = await helper.ending()
        raise Fault(errors.INTERNAL, f"The process that did this work {ending}. {said}".strip())
    return answer.result()


def _on_bus(asker: origin.Origin | None, function: Callable[..., Awaitable[T]], *arguments: object) -> T:
    async def work() -> T:
        origin.CURRENT.set(asker)
        async with AsyncClient(nested=True) as bus:
            return await function(bus, *arguments)

    return asyncio.run(work())
