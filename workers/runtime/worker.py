"""What every worker shares: its place on the bus, its jobs, and its end."""

import asyncio
import re
import traceback
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeVar

from ...bus import codec, errors, origin, wire
from ...bus.aclient import AsyncClient, Connection
from ...bus.codec import Json
from ...bus.context import Context
from ...bus.contracts import toolspec
from ...bus.contracts.mcp import RpcError, text_result
from ...bus.contracts.toolspec import Arguments, ToolCall
from ...bus.errors import Fault, Refused
from ...bus.operation import Operation, ReplyT, RequestT, Response, new_key, payload
from ...bus.system import logs
from ...bus.system.alarms import keep_running
from ...bus.system.clock import Clock
from ...bus.system.tasks import Tasks
from ...bus.wire import Frames, Route

T = TypeVar("T")
UPGRADED = "If Pipeyard was upgraded since this program started, start the program again."
_IS_ERROR = re.compile(rb'"isError"\s*:\s*true')


_NO_MEMO = wire.Memo()


class Job(Response[object]):
    """One request, as a worker sees it. If its caller cancels it or its time is up, its task is cancelled."""

    def __init__(self, worker: "Worker", request: wire.Request, frames: Frames) -> None:
        super().__init__(frames)
        self.id, self.op, self.trace = request.id, request.op, request.trace
        self.caller, self._context = request.caller, request.context
        self.request_id = request.ticket and request.ticket.id
        self.key = request.key or new_key()  # to store with its effect
        self.serial, self.target, self.again = request.serial, request.target, request.again
        self._deadline = worker.clock.now() + request.timeout
        self.on_note: Callable[[Frames], None] | None = None
        self.began = False  # if False when the worker leaves, the next generation gets this job
        self.memo = wire.Memo()
        self._worker = worker

    @property
    def remaining(self) -> float:
        return max(0.0, self._deadline - self._worker.clock.now())

    def body(self, kind: type[T]) -> T:
        try:
            return super().body(kind)
        except (ValueError, IndexError) as error:
            raise Refused(
                errors.INVALID_ARGUMENT, f"The arguments of {self.op} are wrong: {error}."
            ) from None

    @cached_property
    def context(self) -> Context:
        """Where its caller is, with no more rights than that caller has."""
        if not self._context:
            raise Refused(errors.BAD_MESSAGE, f"{self.op} came without a context. {UPGRADED}")
        context = codec.decode(self._context, Context)
        context.narrow_to(self.caller)
        return context

    def tell_of_failure(self, code: str, reason: str = "") -> None:
        """For the receipt and the history: the reply will be no error, but the work did not succeed."""
        self.memo.code, self.memo.reason = code, codec.well_formed(reason[:10_000])[0]

    def note(self, body: object, *blobs: bytes) -> None:
        self._worker.send(wire.Note(self.id), payload(body, *blobs))


# A handler returns the reply, alone or with a blob.
Handler = Callable[[RequestT, Job], Awaitable[ReplyT | tuple[ReplyT, bytes]]]
# A tool handler gets its arguments, and returns text or a whole MCP tool result.
ToolHandler = Callable[[Any, Job], Awaitable[str | Json]]


class Worker:
    """Each kind of worker is a subclass of this, and has a row in `workers/__main__.py`."""

    def __init__(self, route: Route) -> None:
        self.route = route
        self.log = logs.Log(route.name)
        self.bus = AsyncClient(nested=True)
        self.ops: dict[str, Callable[[Job], Awaitable[object]]] = {}
        self.bind(toolspec.CALL, self._call_tool)
        self.tools: dict[type[Arguments], ToolHandler] = {}
        self.clock = Clock()
        self.child_pid = 0
        self.repeatable: frozenset[str] = frozenset()
        self._generation = 0
        self._connection: Connection | None = None
        self._jobs: dict[int, tuple[Job, asyncio.Task[None]]] = {}
        self._background = Tasks(self.task_failed)
        self._over = asyncio.Event()

    # For subclasses to override

    @classmethod
    def warm_up(cls) -> None:
        """Do once, in the image, what each forked worker would otherwise do and keep for itself."""

    async def start(self) -> None:
        """Get ready for jobs. A Fault from here reaches the callers that are waiting."""

    async def stop(self) -> None:
        """End whatever `start` began, even if it did not finish."""

    async def check(self) -> None:
        """Return once the thing that this worker wraps has shown that it is responsive."""

    def review(self, job: Job, reply: Frames) -> None:
        """Tell the history if a reply that is no error holds a failure."""
        if job.op == toolspec.CALL.name and is_error_result(reply[0]):
            job.tell_of_failure(errors.TOOL_FAILED)

    def handle(self, job: Job) -> Awaitable[object]:
        if job.op not in self.ops:
            raise Refused(errors.BAD_MESSAGE, f"{self.route.name} has no op {job.op!r}. {UPGRADED}")
        return self.ops[job.op](job)

    # For subclasses to call

    def bind(self, op: Operation[RequestT, ReplyT, Any], handler: Handler[RequestT, ReplyT]) -> None:
        self.ops[op.name] = lambda job: handler(job.body(op.request), job)

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run something in the background, for at most as long as the worker lives. If it fails, so does the worker."""
        return self._background.start(work)

    async def to_the_end(self, work: Coroutine[Any, Any, T]) -> T:
        """For work that must not be left half done when its caller goes away."""
        return await asyncio.shield(self.spawn(work))

    def every(self, seconds: float, chore: Callable[[], Awaitable[object] | None]) -> None:
        """Housekeeping, which begins now."""

        async def repeat() -> None:
            while True:
                with suppress(Fault):  # the next request to the store reports it
                    if doing := chore():
                        await doing
                await asyncio.sleep(seconds)

        self.spawn(repeat())

    def task_failed(self, error: BaseException | None, what: str = "A task failed") -> None:
        """A Fault is an outcome, which whoever awaits the task hears of. Anything else leaves work undone."""
        if isinstance(error, Fault | RpcError) or error is None:
            return self.log.say(f"{what}: {error}")
        self.log_bug(error, what)
        return self.leave(
            Fault(errors.INTERNAL, f"{what}: {error!r}. See `pipeyard logs {self.route.name}`.")
        )

    def log_bug(self, bug: BaseException, where: str) -> None:
        """Without the exception's text, which may quote a caller's data."""
        self.log.say(f"{where}: {type(bug).__name__}\n{''.join(traceback.format_tb(bug.__traceback__))}")

    def send(self, message: wire.Message, frames: Frames = ()) -> None:
        if self._connection:
            message.generation = self._generation
            try:
                self._connection.send([wire.pack(message), *frames])
            except Fault:  # the queue is full, most likely of notes, which give way to what matters
                if not isinstance(message, wire.Note):
                    asyncio.get_running_loop().call_later(0.1, self.send, message, frames)

    @property
    def is_over(self) -> bool:
        return self._over.is_set()

    def report(
        self,
        *,
        busy: bool,
        about: wire.About | None = None,
        stuck: tuple[str, ...] = (),
        jobs: wire.JobTally | None = None,
    ) -> None:
        self.send(wire.Report(busy, about, stuck, jobs))

    def offer(self, repeatable: frozenset[str]) -> None:
        if repeatable != self.repeatable:
            self.repeatable = repeatable
            self.send(wire.Offer(self.route.key, repeatable))

    def leave(self, fault: Fault | None = None) -> None:
        """Give up this generation. With a fault, that counts as a failure."""
        if not self._over.is_set():
            started = frozenset(id for id, (job, _) in self._jobs.items() if job.began)
            self.send(wire.Leave(self.route.key, started, fault and wire.Error.of(fault)))
            self._over.set()
            for job, task in self._jobs.values():
                if not job.began:  # or it could still begin here, and again in the next generation
                    task.cancel()

    def leave_after_replies(self, fault: Fault | None = None) -> None:
        """As `leave`, once the jobs that are about to end, such as those just woken by the fault, have replied."""

        async def leave() -> None:
            waiting = None
            while waiting != len(self._jobs):
                waiting = len(self._jobs)
                await asyncio.sleep(0)
            self.leave(fault)

        self.spawn(leave())

    # The rest

    async def serve(self, generation: int) -> None:
        """Start, and take jobs until this generation is over or the task is cancelled. Then call `close`."""
        self._generation = generation
        self._over.clear()
        if self._connection:
            self._connection.close()
        self._connection = Connection(f"worker-{self.bus.name}", self._receive, self._over.set)
        if not await self._connection.opened:
            return
        try:
            await self.start()
        except Fault as fault:
            self.leave(fault)
        if not self._over.is_set():
            self.send(wire.Hello(self.route.key, self.child_pid, self.repeatable))
        ticking = self.spawn(keep_running(self.clock))
        await self._over.wait()
        ticking.cancel()

    async def close(self) -> None:
        self._over.set()
        tasks = [*(task for _, task in self._jobs.values()), *self._background]
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait(tasks, timeout=1)
        self._jobs.clear()
        await self.stop()

    def _receive(self, frames: list[bytes]) -> None:
        message = wire.unpack(frames[0])
        if self._over.is_set():
            return
        if isinstance(message, wire.Request):
            job = Job(self, message, frames[1:])
            self._jobs[job.id] = (job, asyncio.create_task(self._run(job)))
        elif isinstance(message, wire.Cancel) and (found := self._jobs.pop(message.id, None)):
            self._background.keep(found[1]).cancel()
        elif isinstance(message, wire.Note) and (found := self._jobs.get(message.id)):
            if found[0].on_note:
                found[0].on_note(frames[1:])
        elif isinstance(message, wire.Ping):
            self.spawn(self._pong())
        elif isinstance(message, wire.Dismiss):
            self.dismissed()

    def dismissed(self) -> None:
        """The place that this process had claimed was taken from it."""
        self._over.set()

    async def _pong(self) -> None:
        await self.check()
        self.send(wire.Pong())

    async def _run(self, job: Job) -> None:
        frames: Frames = ()
        error, job.began = None, True
        origin.CURRENT.set(origin.Origin(job.caller, job.serial, job.trace, job.target))
        if job.trace:
            logs.trace(job.trace, f"worker began kind={self.route.kind}")
        try:
            result = await self.handle(job)
            frames = payload(*result) if isinstance(result, tuple) else payload(result)  # pyright: ignore[reportUnknownArgumentType]
            wire.check_size(frames, "the result")
            self.review(job, frames)
        except Fault as fault:
            frames, error = (), wire.Error.of(fault)
        except Exception as bug:
            self.log_bug(bug, job.op)
            message = f"{type(bug).__name__}: {bug}. See `pipeyard logs {self.route.name}`."
            frames, error = (), wire.Error.of(Fault(errors.INTERNAL, message))
        if job.trace:
            logs.trace(job.trace, f"worker finished error={error and error.code}")
        if self._jobs.pop(job.id, None):
            self.send(wire.Reply(job.id, error, memo=job.memo if job.memo != _NO_MEMO else None), frames)

    async def _call_tool(self, call: ToolCall, job: Job) -> bytes:
        kind = next((kind for kind in self.tools if kind.tool == call.name), None)
        if not kind:
            raise errors.unknown("tool", call.name, (kind.tool for kind in self.tools))
        result = await self.tools[kind](toolspec.parsed(call.name, kind, call.arguments), job)
        return codec.dumps(text_result(result) if isinstance(result, str) else result)


def is_error_result(result: bytes) -> bool:
    """Whether an MCP tool result says `isError`. One that cannot is not parsed."""
    try:
        return bool(_IS_ERROR.search(result)) and bytes(codec.fields(result).get("isError", b"")) == b"true"
    except ValueError:
        return False


def for_model(data: bytes) -> str:
    """Text for an MCP client, whose JSON parser may refuse what is not Unicode."""
    return data.decode(errors="replace")
