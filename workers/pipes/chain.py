"""Runs adjacent process nodes at once, joined by OS pipes, each against its own clock."""

import asyncio
import os
import re
import signal
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from ...bus.contracts.confinement import Policy
from ...bus.errors import Fault
from ...bus.system import processes
from ...bus.system.clock import Clock
from ...bus.system.lines import PipeReader, PipeWriter
from ...bus.system.spool import Spool, unread
from ..runtime.child import Child
from ..runtime.secrets import MaskedTail

_POLL_SECONDS = 0.05
_BACKED_UP = 16_384  # the smallest pipe that our platforms have
_BROKEN_PIPE = re.compile(r"broken ?pipe|EPIPE", re.IGNORECASE)


@dataclass
class Stage:
    argv: Sequence[str]
    timeout: float
    ok_codes: Sequence[int] | None  # None accepts any exit status
    stderr: MaskedTail
    status: int = 0
    used: float = 0


class StageFailed(Exception):
    def __init__(self, position: int, cause: str, *, timed_out: bool = False) -> None:
        super().__init__(cause)
        self.position, self.timed_out = position, timed_out


class Chain:
    def __init__(
        self, stages: list[Stage], cwd: str, env: Mapping[str, str], policy: Policy | None = None
    ) -> None:
        self._stages, self._cwd, self._env, self._policy = stages, cwd, env, policy
        self._children: list[Child] = []
        self._inlets: dict[int, int] = {}  # our copy of the read end of each later stage's stdin
        self._left_early: set[int] = set()  # the stages that ended before their input did
        self._errors: list[PipeReader] = []
        self._overflow: Fault | None = None

    async def run(self, source: Spool, output: Spool) -> None:
        """Raises StageFailed. Every stage's group is ended; on a failure, what left its group too."""
        with ExitStack() as cleanup:
            cleanup.callback(self._close)
            try:
                self._start()
                first, last = self._children[0], self._children[-1]
                writer = PipeWriter(first.stdin)
                reader = PipeReader(last.stdout, lambda chunk: self._collect(output, chunk))
                feeding = asyncio.create_task(_feed(source, writer, first))
                for end in (writer.close, reader.close, feeding.cancel):
                    cleanup.callback(end)
                await self._supervise()
                await reader.finish(2)
                if self._overflow:
                    raise StageFailed(len(self._stages) - 1, f"was stopped. {self._overflow.message}")
            except BaseException:
                await self._sweep()
                raise

    async def _sweep(self) -> None:
        # The last goes first, so that none takes its writer's death for the end of its input.
        for child in reversed(self._children):
            await child.sweep()

    def _start(self) -> None:
        for position, stage in enumerate(self._stages):
            ends: dict[str, int] = {"stdin": self._inlets[position]} if position else {}
            if position + 1 < len(self._stages):
                self._inlets[position + 1], ends["stdout"] = os.pipe()
            try:
                child = Child(stage.argv, self._cwd, self._env, policy=self._policy, **ends)
            except (OSError, ValueError) as error:
                raise StageFailed(position, f"could not be started: {error}") from None
            finally:
                if "stdout" in ends:
                    os.close(ends["stdout"])
            self._children.append(child)
            self._errors.append(PipeReader(child.stderr, stage.stderr.feed))

    def _collect(self, output: Spool, chunk: bytes) -> None:
        try:
            if not self._overflow:
                output.write(chunk)
        except Fault as fault:
            self._overflow = fault

    async def _supervise(self) -> None:
        running = dict(enumerate(self._children))
        clock = Clock()
        while running and not self._overflow:
            exits = [child.exit for child in running.values()]
            await asyncio.wait(exits, timeout=_POLL_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            elapsed = clock.lap()
            for position, child in list(running.items()):
                stage = self._stages[position]
                if child.exit.done():
                    await self._judge(position, child)
                    del running[position]
                elif not self._held_up(position, running):
                    stage.used += elapsed
                    if stage.used > stage.timeout:
                        cause = f"did not finish within its timeout of {stage.timeout:g} s.{_said(stage)}"
                        raise StageFailed(position, cause, timed_out=True)

    def _held_up(self, position: int, running: dict[int, Child]) -> bool:
        """Time spent waiting for a neighbour is the neighbour's."""
        starved = position - 1 in running and not unread(self._inlets[position])
        blocked = position + 1 in running and unread(self._inlets[position + 1]) >= _BACKED_UP
        return starved or blocked

    async def _judge(self, position: int, child: Child) -> None:
        stage = self._stages[position]
        stage.status = child.exit.result()
        child.kill()  # what it left running in the background
        if position in self._inlets:
            inlet = self._inlets.pop(position)
            if not _is_exhausted(inlet):
                self._left_early.add(position)
            os.close(inlet)  # so that the stage before it gets SIGPIPE
        if stage.status >= 0 if stage.ok_codes is None else stage.status in stage.ok_codes:
            return
        await self._errors[position].finish()
        cut_off = stage.status in (-signal.SIGPIPE, 128 + signal.SIGPIPE) or _BROKEN_PIPE.search(
            str(stage.stderr)
        )
        if not (cut_off and position + 1 in self._left_early):
            raise StageFailed(position, f"{processes.describe_exit(stage.status)}.{_said(stage)}")

    def _close(self) -> None:
        for reader in self._errors:
            reader.close()
        for child in self._children:
            child.close()
        for inlet in self._inlets.values():
            os.close(inlet)


def _is_exhausted(inlet: int) -> bool:
    """Whether the pipe is empty and its writer has closed it."""
    os.set_blocking(inlet, False)
    try:
        return not os.read(inlet, 1)
    except BlockingIOError:
        return False


def _said(stage: Stage) -> str:
    return f" Its stderr:\n{stage.stderr}" if str(stage.stderr) else ""


async def _feed(source: Spool, writer: PipeWriter, child: Child) -> None:
    for chunk in source.chunks():
        writer.write(chunk)
        await writer.drained.wait()
        if writer.broken:
            break
    writer.close()
    child.close_stdin()
