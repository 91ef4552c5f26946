"""A server that is a child process, spoken to in lines."""

import asyncio
import os
from io import FileIO

from ....bus import codec, errors
from ....bus.errors import Fault, Refused
from ....bus.system import processes
from ....bus.system.limits import limit
from ....bus.system.lines import LineSplitter, PipeReader, PipeWriter
from ....bus.system.spool import unread
from ...runtime.child import Child
from ...runtime.sandbox import trial
from ...runtime.sandbox.guarded import Watch, watch
from ...runtime.secrets import MaskedTail, Redactor
from .transport import Outgoing, Transport, Unsent


class StdioTransport(Transport):
    remote = False
    _child: Child | None = None
    _folder_watch: Watch | None = None

    async def open(self) -> None:
        launch, policy = self.launch, self.launch.policy
        if policy:
            await trial.require(policy.tool, launch.env)
        # Only Linux tells a pipe's writer what is unread, so we keep the reading end until the server answers.
        inlet, outlet = os.pipe()
        self._inlet, self._outlet = FileIO(inlet), FileIO(outlet, "w")
        try:
            if policy:
                self._folder_watch = watch(policy)
            self._child = child = Child(launch.argv, launch.cwd, launch.env, stdin=inlet, policy=policy)
        except OSError as error:
            self._inlet.close()
            self._outlet.close()
            raise Fault(errors.START_FAILED, f"Cannot run {self.launch.argv[0]}: {error.strerror}.") from None
        self.pid = child.pid
        self._tail = MaskedTail(Redactor(self.launch.secrets), self.log)
        self._stdin = PipeWriter(outlet)
        self._lines = LineSplitter(self._on_line, self.listener.too_long)
        self._stdout = PipeReader(child.stdout, self._lines.feed)
        self._stderr = PipeReader(child.stderr, self._tail.feed)
        self._watch = asyncio.create_task(self._await_end(child))
        if self._folder_watch:
            self._guarding = asyncio.create_task(self._guard(self._folder_watch, child))

    async def _guard(self, folder: Watch, child: Child) -> None:
        while not (path := folder.replaced()):
            self._say(folder.sweep())
            await asyncio.sleep(1)
        self._say([f"{path} was replaced from outside, so the server was ended before it could use that."])
        child.kill()

    def _say(self, notices: list[str]) -> None:
        for notice in notices:
            self.log(os.fsencode(f"{notice}\n"))

    def _on_line(self, line: bytes) -> None:
        if not self._inlet.closed and self.has_read_all():
            self._inlet.close()  # from now on a write fails if the server has closed its input
        self.listener.receive(line)

    async def _await_end(self, child: Child) -> None:
        closed = asyncio.create_task(self._stdout.ended.wait())
        try:
            await asyncio.wait([child.exit, closed], return_when=asyncio.FIRST_COMPLETED)
        finally:
            closed.cancel()
        await asyncio.wait([child.exit], timeout=0.3)
        how = processes.describe_exit(child.exit.result()) if child.exit.done() else "closed its output"
        await asyncio.gather(self._stdout.finish(0.1), self._stderr.finish(0.1))
        self._lines.flush()
        self.listener.lost(f"The server {self.name} {how}.{self.last_words()}")

    def last_words(self) -> str:
        return f" The end of its stderr:\n{self._tail}" if str(self._tail) else ""

    def has_read_all(self) -> bool:
        return self._inlet.closed or not unread(self._inlet.fileno())

    async def send(self, message: Outgoing) -> None:
        if message.id is not None and self._stdin.waiting > limit("MAX_MESSAGE_BYTES"):
            raise Refused(errors.BUSY, f"The server {self.name} is not reading its input.")
        if self._child and not self._child.exit.done():
            self._stdin.write(codec.on_one_line(message.data), b"\n")
            if not self._stdin.broken:
                return
        await asyncio.wait([self._watch], timeout=0.5)
        raise Unsent(errors.UNAVAILABLE, f"The server {self.name} has closed its input.")

    async def close(self) -> None:
        child, self._child = self._child, None
        if child:
            self._watch.cancel()
            self._stdin.close()
            self._inlet.close()
            await child.stop(close_stdin=self._outlet.close)
            self._stdout.close()
            self._stderr.close()
            self._tail.flush()
            child.close()
        watch, self._folder_watch = self._folder_watch, None
        if watch:
            if child:
                self._guarding.cancel()
            self._say(await asyncio.to_thread(watch.end))
