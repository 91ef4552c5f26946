"""Worker processes: starting them, watching them, and leaving nothing of them behind."""

import asyncio
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import msgspec
import psutil

from ..bus.contracts import front
from ..bus.system import descendants, launch, paths, processes
from ..bus.system.lines import PipeReader, PipeWriter, Tail
from ..bus.system.logs import Log
from ..bus.wire import Route
from .core.state import Holder, Vitals

_STOP_GRACE = 3.0
_LOOK_SECONDS = 0.05
_IDLE_LOOK_SECONDS = 1.0


def tag_prefix() -> str:
    return f"{paths.state_id()}:"


class Tracker:
    """Keeps the record of what workers have started. It looks from a thread, to keep off the loop."""

    def __init__(self) -> None:
        self._lineage, self._lock = descendants.Lineage(), threading.Lock()
        self.at_work = threading.Event()  # while no worker is, few processes begin
        self._thread = threading.Thread(target=self._keep_looking, daemon=True)

    def add(self, pid: int, tag: str) -> None:
        with self._lock:
            self._lineage.add(pid, tag, is_worker=True)
        if not self._thread.ident:
            self._thread.start()

    def look(self) -> None:
        with self._lock:
            self._lineage.look()
            self._lineage.record()

    def _keep_looking(self) -> None:
        while True:
            self.look()
            time.sleep(_LOOK_SECONDS)
            self.at_work.wait(_IDLE_LOOK_SECONDS)


tracker = Tracker()


class WorkerProcess:
    def __init__(
        self, route: Route, epoch: int, generation: int, exited: Callable[[str, bool], None]
    ) -> None:
        """`exited` gets the cause, and whether a signal did it. Raises OSError."""
        self._name, self._tail, self._log = route.name, Tail(), Log(route.name)
        self._tag = f"{tag_prefix()}{epoch}:{os.urandom(4).hex()}:"
        self._popen = subprocess.Popen(
            launch.module_command(
                front.MODULE if route.kind == front.SERVICE.kind else "workers", route.kind
            ),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**launch.daemon_environment(), launch.TAG: self._tag},
            cwd="/",
            start_new_session=True,
        )
        assert self._popen.stdin and self._popen.stdout
        self.pid = self._popen.pid
        tracker.add(self.pid, self._tag)
        self.started = processes.start_time(self.pid)
        self._exit = processes.exit_of(self._popen)
        self._output = PipeReader(self._popen.stdout.fileno(), self._record)
        # Stdin carries the route, which may hold secrets, and then stays open as the lifeline.
        self._lifeline = PipeWriter(self._popen.stdin.fileno())
        assignment = msgspec.msgpack.encode((route, generation))
        self._lifeline.write(len(assignment).to_bytes(4), assignment)
        self._watch = asyncio.create_task(self._report(exited))

    def _record(self, chunk: bytes) -> None:
        self._tail.feed(chunk)
        self._log.write(chunk)

    async def _report(self, exited: Callable[[str, bool], None]) -> None:
        status = await asyncio.shield(self._exit)
        await self._output.finish()
        said = f" Its last output: {self._tail}" if str(self._tail) else ""
        exited(f"The worker of {self._name} {processes.describe_exit(status)}.{said}", status < 0)

    async def stop(self) -> None:
        assert self._popen.stdin and self._popen.stdout
        await asyncio.to_thread(tracker.look)  # while its descendants still have their parents
        self._lifeline.close()
        self._popen.stdin.close()
        if not self._exit.done():
            self._popen.send_signal(signal.SIGCONT)
            if not (await asyncio.wait([self._exit], timeout=_STOP_GRACE))[0]:
                self._popen.kill()
        await self._watch
        self._popen.stdout.close()
        await asyncio.to_thread(descendants.sweep, self._tag)


@dataclass(frozen=True)
class Usage:
    rss: int = 0
    cpu: float = 0
    stopped: bool = False


def usage_of(pids: list[int]) -> dict[int, Usage]:
    """The use of each process with all its descendants. This blocks while it reads the process table."""
    children: dict[int, list[int]] = {}
    for pid in psutil.pids():
        with suppress(psutil.Error):
            children.setdefault(psutil.Process(pid).ppid(), []).append(pid)
    usage: dict[int, Usage] = {}
    for root in pids:
        rss, cpu, stopped, family = 0, 0.0, False, [root]
        for pid in family:
            family.extend(children.get(pid, ()))
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                with process.oneshot():
                    rss += process.memory_info().rss
                    cpu += sum(process.cpu_times()[:4])
                    stopped |= process.status() == psutil.STATUS_STOPPED
        usage[root] = Usage(rss, cpu, stopped)
    return usage


def inspect(pid: int, owner: Holder | None) -> Vitals:
    if owner:
        return Vitals(alive=processes.birth(owner.pid) == owner.birth)
    usage = usage_of([pid])[pid]
    return Vitals(True, usage.stopped, usage.rss)
