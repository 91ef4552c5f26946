"""Feeds the messages of bound FIFOs to their targets, in order and at most once each."""

import asyncio
from collections.abc import Callable

import msgspec

from ....bus import codec, errors
from ....bus.context import LIMITS_VARIABLE, Context, limits_of
from ....bus.errors import Fault
from ....bus.origin import acting_for
from ....bus.wire import OWNER, Caller
from ...config.loader import Config
from ...runtime.worker import Job, Worker
from .client import Fifos, project_of
from .store import Box, FifoStore, Message

LEASE = "pump:"


class _Sender(msgspec.Struct):
    """What is stored of a message's sender."""

    context: Context
    caller: Caller = OWNER
    cause: str = ""


def origin_of(job: Job) -> bytes:
    """Without the environment, which may hold secrets and so stays off the disk."""
    return codec.dumps(_Sender(msgspec.structs.replace(job.context, env={}), job.caller, job.serial))


class Pumps:
    def __init__(self, worker: Worker, store: FifoStore, arrived: Callable[[], None]) -> None:
        self._worker, self._store, self._arrived = worker, store, arrived
        self._running: dict[Box, asyncio.Task[None]] = {}
        self._sender_envs: dict[int, dict[str, str]] = {}  # by message, for as long as this process lives
        self._latest_envs: dict[Box, dict[str, str]] = {}  # for the messages that have outlived theirs
        self.problems: dict[Box, str] = {}

    def remember(self, message: int, name: str, config: Config) -> None:
        """Keep the sender's environment for a message that will go to a target."""
        if name in config.bindings:
            self._sender_envs[message] = config.context.env

    def nudge(self, config: Config) -> None:
        """Start on whatever waits in the caller's bound FIFOs."""
        for name in config.bindings:
            box = (project_of(config), name)
            self._latest_envs[box] = config.context.env
            if box not in self._running:
                self._running[box] = self._worker.spawn(self._pump(box))

    async def _pump(self, box: Box) -> None:
        token = f"{LEASE}{box}"
        self.problems.pop(box, None)
        try:
            while message := self._store.lease(box, token, 0):
                self._worker.report(busy=True)
                await self._deliver(box, message)
                self._sender_envs.pop(message.id, None)
                self._arrived()
        except Fault as fault:
            self.problems[box] = str(fault)
            self._store.release(token)
        finally:
            del self._running[box], self._latest_envs[box]
            self._worker.report(busy=bool(self._running))

    async def _deliver(self, box: Box, message: Message) -> None:
        """Raises Fault if the message can stay where it is, for another try."""
        project, name = box
        # The sender's rights, not those of whoever happened to come by.
        sender = codec.decode(message.origin, _Sender)
        context = sender.context
        env = self._sender_envs.get(message.id, self._latest_envs[box])
        context.env = {k: v for k, v in env.items() if k != LIMITS_VARIABLE} | limits_of(sender.caller)
        config = Config(context)
        fifos = Fifos(self._worker.bus, config)
        if not (binding := config.bindings.get(name)):
            remark = " ".join(["Its sender's config does not bind this FIFO.", *config.notices])
            return self._store.set_aside(message, f"{name}.failed", remark)
        try:
            with acting_for(sender.caller, sender.cause):
                answer = await fifos.ask(
                    name, message.data, binding.timeout, f"fifo-{message.id}-{message.created:.6f}"
                )
        except Fault as fault:
            # What its sender may not do would hold up everyone's messages behind it.
            if fault.untouched and not (fault.code == errors.DENIED and sender.caller.profiles):
                raise
            return self._store.set_aside(message, f"{name}.failed", str(fault))
        reply_to = binding.reply_to or f"{name}.out"
        content = await self._store.stage(answer)
        if reply := self._store.answer(message, (project, reply_to), content):
            self.remember(reply, reply_to, config)
        return self.nudge(config) if binding.reply_to else None
