"""Sandbox processes, as the worker sees them.

bashkit looks for a cancellation only between commands, and deep data overflows its stack. So each script
has a process to itself, which can be measured and killed, and whose crash harms no other request.
"""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable
from contextlib import suppress

import psutil

from ...bus import errors
from ...bus.errors import Fault, Refused
from ...bus.system import launch, processes
from ...bus.system.clock import Clock
from ...bus.system.limits import exceeded, limit
from ...bus.system.lines import PipeReader, Tail
from ...bus.wire import Error
from ..lib.child import Child
from .protocol import Began, Call, Channel, Finish, Message, Return, Start, check_size

Serve = Callable[[Call], Awaitable[Return]]

_POLL_SECONDS = 0.05
_KEPT_IDLE = 4
_REUSE_BELOW_BYTES = 128 << 20


class Pool:
    def __init__(self) -> None:
        self._idle: list[_Sandbox] = []
        # A script may wait for a pipe that waits for a filter, so the two must not share places.
        self._places = {serves: asyncio.Semaphore(limit("SCRIPT_SANDBOXES")) for serves in (True, False)}

    async def run(self, start: Start, serve: Serve | None = None) -> Finish:
        """`serve` runs the commands in `start.commands`."""
        check_size(start.stdin, "The input", untouched=True)
        async with self._places[serve is not None]:
            sandbox, keep = self._take(), False
            try:
                finish = await sandbox.run(start, serve)
                keep = finish.idle and len(self._idle) < _KEPT_IDLE and sandbox.memory() < _REUSE_BELOW_BYTES
                return finish
            finally:
                self._idle.append(sandbox) if keep else sandbox.close()

    def _take(self) -> "_Sandbox":
        while self._idle:
            if (sandbox := self._idle.pop()).alive:
                return sandbox
            sandbox.close()
        try:
            return _Sandbox()
        except OSError as error:
            raise Refused(errors.START_FAILED, f"No sandbox could be started: {error}.") from None

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()


class _Sandbox:
    def __init__(self) -> None:
        # Only what Python needs to find its modules.
        env = {
            k: v for k, v in launch.daemon_environment().items() if k.startswith(("PYTHON", "HOME", "LD_"))
        }
        self._child = Child(launch.module_command("workers.script.sandbox"), "/", env)
        self._channel = Channel(self._child.stdout, self._child.stdin, self._receive)
        self._said = Tail()
        self._stderr = PipeReader(self._child.stderr, self._said.feed)
        self._serve: Serve | None = None
        self._origin = contextvars.Context()
        self._began = False
        self._finish = asyncio.Future[Finish]()
        self._calls: set[asyncio.Task[None]] = set()

    @property
    def alive(self) -> bool:
        return not self._child.exit.done()

    def memory(self) -> int:
        with suppress(psutil.Error):
            return psutil.Process(self._child.pid).memory_info().rss
        return 0

    async def run(self, start: Start, serve: Serve | None) -> Finish:
        self._serve, self._finish, self._began = serve, asyncio.Future[Finish](), False
        self._origin = contextvars.copy_context()
        self._channel.send(start)
        try:
            finish = await self._supervise()
            if not all(call.done() for call in self._calls):
                finish.idle = False
                if finish.error:
                    doubt = "A call was still in flight and was cancelled, so it may or may not have run."
                    finish.error = Error(errors.OUTCOME_UNKNOWN, f"{doubt} {finish.error.fault()}")
            return finish
        finally:
            self._serve = None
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
            if not self.alive:
                await self._stderr.finish()
                ending = processes.describe_exit(self._child.exit.result())
                hint = str(self._said) or "Very deeply nested data can do that."
                fault = Fault(errors.SCRIPT_FAILED, f"The script's interpreter {ending}. {hint}")
            elif used > limit("SCRIPT_SECONDS"):
                fault = exceeded("SCRIPT_SECONDS", "The script's running time in seconds")
            elif self.memory() > limit("SCRIPT_MEMORY_BYTES"):
                fault = exceeded("SCRIPT_MEMORY_BYTES", "The script's memory in bytes")
            else:
                continue
            return Finish(error=Error.of(fault), idle=False)

    def _receive(self, message: Message) -> None:
        if self._finish.done():
            return
        if isinstance(message, Finish):
            self._finish.set_result(message)
        elif isinstance(message, Began):
            self._began = True
        elif isinstance(message, Call) and self._serve:
            # In the name of this script's caller. This callback's own context is that of the sandbox's first.
            task = asyncio.create_task(self._answer(self._serve, message), context=self._origin.copy())
            self._calls.add(task)
            task.add_done_callback(self._calls.discard)

    async def _answer(self, serve: Serve, call: Call) -> None:
        try:
            self._channel.send(await serve(call))
        except Exception as bug:
            if not self._finish.done():
                self._finish.set_exception(bug)

    def close(self) -> None:
        self._channel.close()
        self._stderr.close()
        self._child.close()
