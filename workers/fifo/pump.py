"""Feeds the messages of bound FIFOs to their targets, in order and at most once each."""

import asyncio
from collections.abc import Callable

import msgspec

from ...bus import codec
from ...bus.context import Context
from ...bus.errors import Fault
from ..lib.config.loader import Config
from ..lib.fifos import Fifos, project_of
from ..lib.runtime import Worker
from .store import Box, FifoStore, Message

LEASE = "pump:"


def origin_of(context: Context) -> bytes:
    """A message's sender, without the environment, which may hold secrets and so stays off the disk."""
    return codec.dumps(msgspec.structs.replace(context, env={}))


class Pumps:
    def __init__(self, worker: Worker, store: FifoStore, arrived: Callable[[], None]) -> None:
        self._worker, self._store, self._arrived = worker, store, arrived
        self._running: dict[Box, asyncio.Task[None]] = {}
        self._environments: dict[Box, dict[str, str]] = {}  # of the latest caller
        self.problems: dict[Box, str] = {}

    def nudge(self, config: Config) -> None:
        """Start on whatever waits in the caller's bound FIFOs."""
        for name in Fifos(self._worker.bus, config).bound:
            box = (project_of(config), name)
            self._environments[box] = config.context.env
            if box not in self._running:
                self._running[box] = self._worker.spawn(self._pump(box))

    async def _pump(self, box: Box) -> None:
        token = f"{LEASE}{box}"
        self.problems.pop(box, None)
        try:
            while message := self._store.lease(box, token, 0):
                self._worker.report(busy=True)
                await self._deliver(box, message)
                self._arrived()
        except Fault as fault:
            self.problems[box] = str(fault)
            self._store.release(token)
        finally:
            del self._running[box], self._environments[box]
            self._worker.report(busy=bool(self._running))

    async def _deliver(self, box: Box, message: Message) -> None:
        """Raises Fault if the message can stay where it is, for another try."""
        project, name = box
        # The sender's rights, not those of whoever happened to come by.
        context = msgspec.structs.replace(codec.decode(message.origin, Context), env=self._environments[box])
        config = Config(context)
        fifos = Fifos(self._worker.bus, config)
        if not (binding := fifos.bound.get(name)):
            remark = " ".join(["Its sender's config does not bind this FIFO.", *config.notices])
            return self._store.set_aside(message, f"{name}.failed", remark)
        try:
            answer = await fifos.ask(
                name, message.data, binding.timeout, f"fifo-{message.id}-{message.created:.6f}"
            )
        except Fault as fault:
            if fault.untouched:
                raise
            return self._store.set_aside(message, f"{name}.failed", str(fault))
        self._store.answer(message, (project, binding.reply_to or f"{name}.out"), answer)
        return self.nudge(config) if binding.reply_to else None
