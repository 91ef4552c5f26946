"""The one owner of the FIFOs."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from ....bus import errors
from ....bus.codec import Json, to_json
from ....bus.context import Context
from ....bus.contracts import agents, approvals, fifo, mcp
from ....bus.contracts.fifo import FifoGet, FifoPut
from ....bus.errors import Fault, Refused
from ....bus.operation import Empty
from ....bus.rules import is_denied, named_target
from ....bus.system import processes
from ....bus.system.tasks import News, within
from ....bus.wire import Route
from ...config import bindings
from ...config.loader import Config
from ...runtime.worker import Job, Worker
from . import client, pump
from .store import Box, FifoStore, Message

_LEASE_SECONDS = 60  # how long a live reader has to come back for its lease after a restart
_PRUNE_SECONDS = 60
_NAME_CHECK_SECONDS = 5
_URI = "pipeyard://fifo/message"


class FifoWorker(Worker):
    def __init__(self, route: Route) -> None:
        super().__init__(route)
        self.bind(fifo.PUT, self._put_op)
        self.bind(fifo.GET, self._get_op)
        self.bind(fifo.HAS_READER, self._has_reader)
        self.bind(fifo.LIST, self._list)
        self.tools = {fifo.FifoPutTool: self._put_tool, fifo.FifoGetTool: self._get_tool}
        self._news = News()
        self._attended: Counter[str] = Counter()  # the tokens of the gets in flight

    async def start(self) -> None:
        self._store = FifoStore()
        self._pumps = pump.Pumps(self, self._store, self._news.tell)
        self.spawn(self._reclaim())
        self.every(_PRUNE_SECONDS, self._store.prune)

    async def _reclaim(self) -> None:
        """Return the messages that the last generation lent to readers who do not come back."""
        deadline = time.monotonic() + _LEASE_SECONDS
        while orphans := [
            (token, reader)
            for token, reader, _ in self._store.leases()
            if not (self._attended[token] or token.startswith(pump.LEASE))
        ]:
            for token, reader in orphans:
                if time.monotonic() > deadline or (reader and processes.start_time(reader) is None):
                    self._store.release(token)
                    self._news.tell()
            await asyncio.sleep(0.25)

    def _open(self, context: Context, name: str) -> tuple[Config, Box]:
        if not (0 < len(name) <= 128 and name.isprintable()):
            raise Refused(errors.INVALID_ARGUMENT, "A FIFO's name must be 1 to 128 printable characters.")
        config = Config(context)
        return config, (client.project_of(config), name)

    async def _is_a_session(self, config: Config, name: str) -> bool:
        """No agent would look in a FIFO of its name. FIFOs go on working while the sessions worker does not."""
        if agents.may_be_any_session() and name not in config.bindings:
            with suppress(Fault):
                asked = agents.RECEIVER(agents.Named(name), config.context, timeout=_NAME_CHECK_SECONDS)
                return name in (await self.bus.ask(asked)).value.names
        return False

    async def _put(self, request: FifoPut, data: bytes, job: Job) -> fifo.Queued:
        config, box = self._open(job.context, request.name)
        if not data:
            raise Refused(errors.INVALID_ARGUMENT, "The message is empty, so nothing was put.")
        if self._store.would_be_new(box, job.key) and await self._is_a_session(config, request.name):
            fix = f"Send to it with `pipeyard agent send {request.name}`, or choose another name."
            raise Refused(errors.NAME_TAKEN, f"{request.name} is a session, not a FIFO. {fix}")
        content = await self._store.stage(data)
        id = self._store.put(box, job.key, content, pump.origin_of(job))
        self._pumps.remember(id, request.name, config)
        self._news.tell()
        self._pumps.nudge(config)
        return fifo.Queued(request.name, id)

    async def _get(self, request: FifoGet, job: Job, offer: Callable[[Message], None]) -> bytes:
        config, box = self._open(job.context, request.name)
        token = job.key
        if job.caller.profiles:
            target, repeated = named_target("fifo", request.name), self._store.taken(token) is not None
            await approvals.admit(self.bus, target, {"get": request.name}, job.remaining, repeated=repeated)
        self._store.note_reader(box)
        self._pumps.nudge(config)
        # A request that is sent again has less time left, and must still end before its deadline.
        until = time.monotonic() + min(request.wait, max(job.remaining - 30, job.remaining / 2))
        self._attended[token] += 1
        try:
            while (earlier := self._store.taken(token)) is None:
                if message := self._store.lease(box, token, request.pid):
                    await self._lend(job, message, offer)
                    self._store.hand_over(token, message, keep=job.request_id is not None)
                    return message.data
                if not await within(until - time.monotonic(), self._news.wait()):
                    raise Refused(errors.EMPTY, f"The FIFO {box[1]} of {box[0]} has no message.")
            return earlier
        except asyncio.CancelledError:
            # When it is we who are going, the reader may well be alive, and may have the message.
            if not self.is_over and self._attended[token] == 1:
                self._store.release(token)
                self._news.tell()
            raise
        finally:
            self._attended -= Counter([token])

    async def _lend(self, job: Job, message: Message, offer: Callable[[Message], None]) -> None:
        confirmed = asyncio.Event()
        job.on_note = lambda _: confirmed.set()
        offer(message)
        await confirmed.wait()

    async def _put_op(self, request: FifoPut, job: Job) -> fifo.Queued:
        return await self._put(request, job.blob, job)

    async def _get_op(self, request: FifoGet, job: Job) -> tuple[None, bytes]:
        return None, await self._get(request, job, lambda m: job.note(m.remark, m.data))

    async def _has_reader(self, name: str, job: Job) -> bool:
        config, box = self._open(job.context, name)
        return name in config.bindings or self._store.has_reader(box)

    async def _list(self, _: Empty, job: Job) -> list[fifo.FifoState]:
        config = Config(job.context)
        project, bound = client.project_of(config), config.bindings
        states = {name: fifo.FifoState(name) for name in bound} | self._store.boxes(project)
        for name, state in states.items():
            state.bound_to = bindings.describe(bound[name]) if name in bound else None
            state.problem = self._pumps.problems.get((project, name))
        return [states[name] for name in sorted(states) if not is_denied(named_target("fifo", name))]

    async def _put_tool(self, given: fifo.FifoPutTool, job: Job) -> str:
        return to_json(await self._put(FifoPut(given.name), given.text.encode(errors="replace"), job))

    async def _get_tool(self, given: fifo.FifoGetTool, job: Job) -> Json:
        def offer(message: Message) -> None:
            result = mcp.bytes_result(message.data, _URI)
            result["content"] += (
                mcp.text_result(f"[pipeyard] {message.remark}")["content"] if message.remark else []
            )
            job.note(result)

        return mcp.bytes_result(await self._get(FifoGet(given.name, given.wait), job, offer), _URI)
