"""Worker processes: starting them, watching them, and leaving nothing of them behind."""

import asyncio
import os
import signal
import subprocess
import threading
import time
from collections.abc import Awaitable, Callable

import msgspec

from ..bus.contracts import front
from ..bus.system import descendants, launch, processes
from ..bus.system.lines import PipeReader, PipeWriter, Tail
from ..bus.system.logs import Log
from ..bus.wire import Route
from .core.state import Holder, Vitals
from .image import Image, Order

_STOP_GRACE = 3.0
_LOOK_SECONDS = 0.05
_IDLE_LOOK_SECONDS = 1.0
_MOST_IMAGE_FAILURES = 3  # in a row. After that, workers start by exec


class Tracker:
    """Keeps the record of what workers have started. It looks from a thread, to keep off the loop."""

    def __init__(self, lineage: descendants.Lineage) -> None:
        self._lineage, self._lock, self._is_finished = lineage, threading.Lock(), False
        self.at_work = threading.Event()  # while no worker is, few processes begin
        lineage.add_root(os.getpid(), "", "a worker that has ended")  # whose orphans come to us
        threading.Thread(target=self._keep_looking, daemon=True).start()

    def add(self, pid: int, tag: str, name: str) -> None:
        with self._lock:
            self._lineage.add_root(pid, tag, name)

    def look(self) -> descendants.Lineage:
        """Gives a copy, which a sweep can take its time with."""
        with self._lock:
            self._lineage.look()
            self._lineage.record()
            return descendants.Lineage(self._lineage.members)

    def last_seen(self) -> descendants.Lineage:
        with self._lock:
            return descendants.Lineage(self._lineage.members)

    def finish(self) -> None:
        """End any orphan that came to us with no sign of its worker."""
        with self._lock:
            self._is_finished = True
            self._lineage.look()
            self._lineage.end("")
            self._lineage.record_last()

    def _keep_looking(self) -> None:
        while True:
            time.sleep(_LOOK_SECONDS)
            with self._lock:
                if self._is_finished:
                    return
                self._lineage.glance()
                self._lineage.record()
            self.at_work.wait(_IDLE_LOOK_SECONDS)


class Spawner:
    def __init__(self, tracker: Tracker, image: Image | None, say: Callable[[str], None]) -> None:
        """Without an image, workers start by exec."""
        self.tracker, self._say = tracker, say
        self._forks, self._failures, self._turn = image is not None, 0, asyncio.Lock()
        self._image: Image | None = None
        if image:
            self._use(image)

    @property
    def image_pid(self) -> int | None:
        return self._image and self._image.pid

    def _use(self, image: Image) -> Image:
        def gone(status: int) -> None:
            if self._image is image:
                self._drop_image(f"it {processes.describe_exit(status)}")

        self._image = image
        self.tracker.add(image.pid, "image:", "the image")
        image.when_gone(gone)
        return image

    def _drop_image(self, why: str) -> None:
        if image := self._image:
            self._image = None
            image.close()
            self._say(f"the next worker gets a new image, as {why}")

    async def start(self, route: Route) -> "WorkerProcess":
        """It waits for its assignment. Raises OSError."""
        module = front.MODULE if route.kind == front.SERVICE.kind else "workers"
        order = Order(module, route.kind, f"w{os.urandom(8).hex()}:")
        worker = await self._attempt(order, self._fork) if self._forks else None
        worker = worker or await self._attempt(order, self._exec)
        assert worker
        self.tracker.add(worker.pid, order.tag, route.title or route.name)
        return worker

    async def _attempt(self, order: Order, way: "_Way") -> "WorkerProcess | None":
        """Each has pipes of its own, so a worker that comes too late gets no assignment, and exits."""
        stdin, lifeline = os.pipe()
        output, stdout = os.pipe()
        child = None
        try:
            child = await way(order, stdin, stdout)
            return child and WorkerProcess(child, order.tag, lifeline, output, self.tracker)
        finally:
            for fd in (stdin, stdout) if child else (stdin, stdout, lifeline, output):
                os.close(fd)

    async def _fork(self, order: Order, stdin: int, stdout: int) -> processes.Adopted | None:
        async with self._turn:
            if self._image and not self._image.is_usable():
                self._drop_image("the last was stopped, or the install has changed")
            try:
                child = await (self._image or self._use(Image.from_the_install())).fork(order, stdin, stdout)
            except (OSError, ValueError) as error:
                self._drop_image(f"the last did not answer ({error})")
                self._failures += 1
                self._forks = self._failures < _MOST_IMAGE_FAILURES
                return None
            self._failures = 0
            return child

    async def _exec(self, order: Order, stdin: int, stdout: int) -> "subprocess.Popen[bytes]":
        return processes.start(
            launch.module_command(order.module, order.kind),
            stdin=stdin,
            stdout=stdout,
            stderr=stdout,
            env={**launch.daemon_environment(), launch.TAG: order.tag},
            cwd="/",
            start_new_session=True,
        )

    async def close(self) -> None:
        image, self._image = self._image, None
        if image:
            image.close()
        await asyncio.to_thread(self.tracker.finish)


_Way = Callable[[Order, int, int], Awaitable["subprocess.Popen[bytes] | processes.Adopted | None"]]


class WorkerProcess:
    def __init__(
        self,
        child: "subprocess.Popen[bytes] | processes.Adopted",
        tag: str,
        lifeline: int,
        output: int,
        tracker: Tracker,
    ) -> None:
        self.pid = child.pid
        self._process = processes.read(child.pid)
        self.started = processes.start_time(child.pid)
        self._tag, self._pipes, self._tracker = tag, (lifeline, output), tracker
        self._exit, self._tail = processes.exit_of(child), Tail()

    def assign(self, route: Route, generation: int, exited: Callable[[str, bool], None]) -> None:
        """`exited` gets the cause, and whether a signal did it."""
        self._name, self._log = route.name, Log(route.name)
        # Stdin carries the route, which may hold secrets, and then stays open as the lifeline.
        self._lifeline, self._output = PipeWriter(self._pipes[0]), PipeReader(self._pipes[1], self._record)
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
        # First, while its descendants still have their parents.
        lineage = await asyncio.to_thread(self._tracker.look)
        self._lifeline.close()
        os.close(self._pipes[0])
        if self._process:
            processes.send(self._process, signal.SIGCONT)
            if not (await asyncio.wait([self._exit], timeout=_STOP_GRACE))[0]:
                processes.send(self._process, signal.SIGKILL)
        await self._watch
        os.close(self._pipes[1])
        await asyncio.to_thread(lineage.end, self._tag)


def inspect(pid: int, owner: Holder | None) -> Vitals:
    if owner:
        return Vitals(alive=processes.birth(owner.pid) == owner.birth)
    usage = processes.usage_of([pid])[pid]
    return Vitals(True, usage.stopped, usage.rss)
