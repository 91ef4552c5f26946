"""Sandbox processes, as the worker sees them.

bashkit looks for a cancellation only between commands, and deep data overflows its stack. So each script
has a process to itself, which can be measured and killed, and whose crash harms no other request.
"""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable

from ....bus import errors
from ....bus.errors import Fault
from ....bus.system import launch, processes
from ....bus.system.clock import Clock
from ....bus.system.limits import exceeded, limit
from ....bus.system.tasks import Tasks
from ....bus.wire import Error
from ...runtime.pool import Helper, Pool
from .protocol import Began, Call, Finish, Return, Start, check_size, parsed

Serve = Callable[[Call], Awaitable[Return]]

_POLL_SECONDS = 0.05
_KEPT_IDLE = 4
_REUSE_BELOW_BYTES = 128 << 20


class Sandboxes:
    def __init__(self) -> None:
        # Only what Python needs to find its modules.
        env = {
            k: v for k, v in launch.daemon_environment().items() if k.startswith(("PYTHON", "HOME", "LD_"))
        }
        self._pool = Pool(launch.module_command("workers.pipes.scripts.sandbox"), env, _KEPT_IDLE)
        # A script may wait for a pipe that waits for a filter, so the two must not share places.
        self._places = {serves: asyncio.Semaphore(limit("SCRIPT_SANDBOXES")) for serves in (True, False)}

    async def run(self, start: Start, serve: Serve | None = None) -> Finish:
        """`serve` runs the commands in `start.commands`."""
        check_size(start.stdin, "The input", untouched=True)
        async with self._places[serve is not None]:
            helper, keep = self._pool.take(), False
            try:
                finish = await _Run(helper, serve).to_its_end(start)
                keep = finish.idle and processes.memory(helper.child.pid) < _REUSE_BELOW_BYTES
                return finish
            finally:
                self._pool.give_back(helper) if keep else helper.close()

    def close(self) -> None:
        self._pool.close()


class _Run:
    def __init__(self, helper: Helper, serve: Serve | None) -> None:
        self._helper, self._serve = helper, serve
        self._origin = contextvars.copy_context()
        self._began = False
        self._finish = asyncio.Future[Finish]()
        self._calls = Tasks(self._call_failed)

    async def to_its_end(self, start: Start) -> Finish:
        self._helper.receive = self._receive
        self._helper.channel.send(start)
        try:
            finish = await self._supervise()
            if not all(call.done() for call in self._calls):
                finish.idle = False
                if finish.error:
                    doubt = "A call was still in flight and was cancelled, so it may or may not have run."
                    finish.error = Error(errors.OUTCOME_UNKNOWN, f"{doubt} {finish.error.fault()}")
            return finish
        finally:
            for call in self._calls:
                call.cancel()

    async def _supervise(self) -> Finish:
        used, clock = 0.0, Clock()
        while True:
            await asyncio.wait([self._finish], timeout=_POLL_SECONDS)
            if self._finish.done():
                return self._finish.result()
            # Waiting for a tool or a session counts only towards the request's deadline.
            elapsed = clock.lap()
            used += elapsed if self._began and not self._calls else 0
            if not self._helper.alive:
                ending, said = await self._helper.ending()
                hint = said or "Very deeply nested data can do that."
                fault = Fault(errors.SCRIPT_FAILED, f"The script's interpreter {ending}. {hint}")
            elif used > limit("SCRIPT_SECONDS"):
                fault = exceeded("SCRIPT_SECONDS", "The script's running time in seconds")
            elif processes.memory(self._helper.child.pid) > limit("SCRIPT_MEMORY_BYTES"):
                fault = exceeded("SCRIPT_MEMORY_BYTES", "The script's memory in bytes")
            else:
                continue
            return Finish(error=Error.of(fault), idle=False)

    def _receive(self, received: object) -> None:
        message = parsed(received)
        if self._finish.done():
            return
        if isinstance(message, Finish):
            self._finish.set_result(message)
        elif isinstance(message, Began):
            self._began = True
        elif isinstance(message, Call) and self._serve:
            # In the name of this script's caller. This callback's own context is that of the sandbox's first.
            self._calls.keep(
                asyncio.create_task(self._answer(self._serve, message), context=self._origin.copy())
            )

    async def _answer(self, serve: Serve, call: Call) -> None:
        self._helper.channel.send(await serve(call))

    def _call_failed(self, bug: BaseException) -> None:
        if not self._finish.done():
            self._finish.set_exception(bug)
