"""Connects the core to the world: it feeds in events and performs the instructions that come out."""

import asyncio
import math
import os
import random
import signal
import time
from collections.abc import Callable
from contextlib import suppress

import zmq

from ..bus import errors, sockets, wire
from ..bus.errors import Fault
from ..bus.system import logs, paths
from ..bus.system.limits import limit
from ..bus.system.tasks import Tasks
from ..bus.wire import Error, Frames, Message
from . import instructions as do
from . import spawner
from .control import Control
from .core import Core
from .policy import Policy
from .spawner import WorkerProcess
from .store import Store

_HOUSEKEEPING_SECONDS = 1
_PRUNE_SECONDS = 60
_SIGNAL_GRACE = 5


class Daemon:
    def __init__(self, store: Store, lock: int) -> None:
        self._loop = asyncio.get_running_loop()
        self._store, self._lock = store, lock
        self._log = logs.Log("supervisor")
        policy = Policy(
            max_inflight=limit("MAX_INFLIGHT"),
            max_queued=limit("MAX_QUEUED"),
            max_workers=limit("MAX_WORKERS"),
            cool_down=limit("COOL_DOWN_SECONDS"),
        )
        self._core = Core(policy, store.last_generation, random.Random())
        self._processes: dict[str, WorkerProcess] = {}
        self._control = Control(self._core, store, self._processes, self._send)
        self._tasks = Tasks()
        self._inspecting: set[str] = set()
        self._gone: set[bytes] = set()
        self._behind: set[bytes] = set()  # forgotten for not reading, and yet to be told
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf
        self._done = asyncio.Event()
        self._lock_path, self._socket_path = paths.state_file("supervisor.lock"), paths.socket_path()
        self._socket = sockets.open_socket(zmq.ROUTER)
        self._bind()
        self._reader = sockets.Reader(self._loop, self._socket, self._receive)

    def _bind(self) -> None:
        try:
            self._socket.bind(f"ipc://{paths.socket_path()}")
            os.chmod(self._socket_path, 0o600)
        except (zmq.ZMQError, OSError) as error:
            raise Fault(errors.UNAVAILABLE, f"Cannot listen on {self._socket_path}: {error}.") from None

    async def run(self) -> None:
        for sig in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            self._loop.add_signal_handler(sig, self._event, self._core.drain, _SIGNAL_GRACE)
        for route, owner in self._store.claims():
            self._core.restore(time.monotonic(), route, owner)
        self._log.say(f"supervisor {os.getpid()} started, epoch {self._store.epoch}")
        self._tick()
        housekeeping = asyncio.create_task(self._keep_house())
        await self._done.wait()
        housekeeping.cancel()
        self._control.farewell()
        self._log.say("supervisor stopped")
        self._reader.close()
        self._socket.close(linger=500)

    async def _keep_house(self) -> None:
        pruned = -math.inf
        while True:
            if not self._holds_lock():
                # Someone deleted the state. A second supervisor could start now, so this one must go.
                return self._event(self._core.drain, 0)
            try:
                if not os.path.exists(self._socket_path):
                    self._bind()
                    self._log.say("the socket had been deleted, and was made again")
                if time.monotonic() - pruned > _PRUNE_SECONDS:
                    pruned = time.monotonic()
                    self._store.prune(set(self._core.fleet.workers))
            except Fault as fault:
                self._complain(fault)
            behind, self._behind = self._behind, set[bytes]()
            for peer in behind:
                self._send(peer, wire.Dismiss())
            await asyncio.sleep(_HOUSEKEEPING_SECONDS)

    def _holds_lock(self) -> bool:
        try:
            return os.path.samestat(os.fstat(self._lock), os.stat(self._lock_path))
        except OSError:
            return False

    def _complain(self, fault: Fault) -> None:
        self._control.trouble = (time.monotonic(), str(fault))
        self._log.say(str(fault))

    # Events in

    def _event(self, event: Callable[..., None], *arguments: object, **keywords: object) -> None:
        event(time.monotonic(), *arguments, **keywords)
        self._perform_all()

    def _tick(self) -> None:
        self._timer_at = math.inf
        self._event(self._core.tick)

    def _receive(self, frames: list[bytes]) -> None:
        peer, payload, id = frames[0], frames[2:], 0
        try:
            message = wire.unpack(frames[1])
            receipt = None
            if isinstance(message, wire.Request) and not message.generation:
                id = message.id
                wire.check_size(payload, "the request")
                if not message.route:
                    if waiting := self._control.handle((peer, id), message, payload):
                        self._tasks.start(waiting)
                    return self._perform_all()
                if message.ticket and (found := self._store.find(message.ticket.caller, message.ticket.id)):
                    receipt = found[0]
            elif isinstance(message, wire.Cancel):
                self._control.unsubscribe((peer, message.id))
        except Fault as fault:
            self._send(peer, wire.Reply(id, Error(fault.code, fault.message, untouched=True)))
            return self._perform_all()
        self._core.received(time.monotonic(), peer, message, payload, receipt)
        return self._perform_all()

    # Instructions out

    def _perform_all(self) -> None:
        core = self._core
        while (batch := core.take()) or self._gone:
            for instruction in batch:
                try:
                    self._perform(instruction)
                except Fault as fault:
                    self._complain(fault)
            # Only between batches: each dispatch to a lost peer must first be reported as undelivered.
            if not batch:
                peer = self._gone.pop()
                self._control.forget(peer)
                core.peer_gone(time.monotonic(), peer)
        if core.next_tick < self._timer_at:
            if self._timer:
                self._timer.cancel()
            self._timer_at = core.next_tick
            self._timer = self._loop.call_later(self._timer_at - time.monotonic(), self._tick)

    def _perform(self, instruction: do.Instruction) -> None:
        match instruction:
            case do.Send():
                self._send(instruction.peer, instruction.message, instruction.frames)
            case do.Dispatch():
                self._dispatch(instruction)
            case do.Settle(ticket, frames, error):
                self._store.settle(ticket, frames, error)
            case do.Withdraw(ticket):
                self._store.withdraw(ticket)
            case do.Spawn(route, generation):
                self._spawn(route, generation)
            case do.Stop(key, generation):
                self._tasks.start(self._stop(key, generation))
            case do.Own(route, generation, owner):
                self._store.place(route, generation, owner)
            case do.Inspect(key) if key not in self._inspecting:
                self._inspecting.add(key)
                self._tasks.start(self._inspect(instruction))
            case do.Inspect():
                pass
            case do.Announce():
                self._control.announce(instruction)
            case do.Exit():
                self._done.set()

    def _send(self, peer: bytes, message: Message, frames: Frames = ()) -> bool:
        try:
            self._reader.send([peer, wire.pack(message), *frames])
        except zmq.ZMQError as error:
            if error.errno == zmq.EAGAIN:
                self._behind.add(peer)
            self._gone.add(peer)
            return False
        return True

    def _dispatch(self, dispatch: do.Dispatch) -> None:
        request = dispatch.request
        try:
            if dispatch.ticket:
                self._store.record(
                    dispatch.ticket, dispatch.dispatches, dispatch.target, request.op, request.timeout
                )
        except Fault as fault:
            self._core.undelivered(time.monotonic(), request.id, Error.of(fault))
            raise
        if request.trace:
            logs.trace(request.trace, f"supervisor dispatched to={dispatch.target!r}")
        if not self._send(dispatch.peer, request, dispatch.frames):
            self._core.undelivered(time.monotonic(), request.id, None)

    def _spawn(self, route: wire.Route, generation: int) -> None:
        def exited(cause: str, killed: bool) -> None:
            self._event(self._core.exited, route.key, generation, cause, killed=killed)

        try:
            self._store.place(route, generation, None)
            self._processes[route.key] = WorkerProcess(route, self._store.epoch, generation, exited)
        except (OSError, Fault) as error:
            self._loop.call_soon(exited, f"Cannot start the worker of {route.name}: {error}", False)

    async def _stop(self, key: str, generation: int) -> None:
        if process := self._processes.get(key):
            await process.stop()
            del self._processes[key]
        self._event(self._core.cleared, key, generation)

    async def _inspect(self, order: do.Inspect) -> None:
        try:
            with suppress(KeyError):  # it has been stopped since
                pid = order.owner.pid if order.owner else self._processes[order.key].pid
                vitals = await asyncio.to_thread(spawner.inspect, pid, order.owner)
                self._event(self._core.inspected, order.key, order.generation, vitals)
        finally:
            self._inspecting.discard(order.key)
