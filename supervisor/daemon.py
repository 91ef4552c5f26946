"""Connects the core to the world: it feeds in events and performs the instructions that come out."""

import asyncio
import math
import os
import random
import signal
import traceback
from collections.abc import Callable
from contextlib import suppress

import zmq

from ..bus import errors, sockets, wire
from ..bus.errors import Fault
from ..bus.system import build, logs, paths, pruning
from ..bus.system.clock import Clock
from ..bus.system.limits import limit
from ..bus.system.tasks import Tasks
from ..bus.wire import Error, Frames, Message
from . import approval_views, history_feed, spawner
from .connections import Door
from .control import Control
from .core import admission
from .core import instructions as do
from .core.machine import Core
from .core.policy import Policy
from .core.state import Call, State, Waiter
from .dispatcher import Dispatcher
from .image import Image
from .outbox import Outbox
from .resumption import Resumption
from .spawner import Spawner, Tracker, WorkerProcess
from .store import Store
from .store_writer import Recorder, Written

_HOUSEKEEPING_SECONDS = 1
_CATCH_UP_SECONDS = 0.02  # ZeroMQ does not say when one peer's queue has room again
_PRUNE_SECONDS = 60
_SIGNAL_GRACE = 5


class Daemon:
    def __init__(
        self, store: Store, lock: int, tracker: Tracker, image: Image | None, *, resumed: bool
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._store, self._lock = store, lock
        self._now = Clock().now  # which housekeeping keeps running
        self._recorder = Recorder(store, self._complain)
        self._log = logs.Log("supervisor")
        policy = Policy(
            max_inflight=limit("MAX_INFLIGHT"),
            max_queued=limit("MAX_QUEUED"),
            max_workers=limit("MAX_WORKERS"),
            cool_down=limit("COOL_DOWN_SECONDS"),
        )
        self._core = Core(policy, store.last_generation, random.Random())
        self._core.approvals.standing = approval_views.load_standing(self._log.say)
        self._spawner = Spawner(tracker, image, self._log.say)
        self._processes: dict[str, WorkerProcess] = {}
        self._spawning: dict[str, asyncio.Task[None]] = {}
        self._feed = history_feed.Feed(self._core, self._event, self._log.say)
        self._resumption = Resumption(self._core.fleet, self._log.say, resumed=resumed)
        self._control = Control(
            self._core,
            self._recorder,
            self._feed,
            self._spawner,
            self._resumption,
            self._processes,
            self._send,
            self._now,
            self._obstacle,
        )
        self._tasks = Tasks(self._task_failed)
        self._inspecting: set[str] = set()
        self._gone: set[bytes] = set()
        self._lossy: set[Waiter] = set()  # requests that have just lost notes
        self._paused: dict[Waiter, Call] = {}  # subscriptions, until their clients read again
        self._catching_up = False
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf
        self._done = asyncio.Event()
        self._lock_path, self._socket_path = paths.state_file("supervisor.lock"), paths.socket_path()
        self._socket = sockets.open_socket(zmq.ROUTER)
        self._door = Door(self._socket)
        self._bind()
        self._reader = sockets.Reader(self._loop, self._socket, self._receive, self._door.receive)
        self._outbox = Outbox(self._reader, self._lossy.add)
        self._dispatcher = Dispatcher(
            self._core, self._recorder, self._send, self._outbox.is_full, self._event
        )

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
            self._core.restore(self._now(), route, owner)
        self._log.say(f"supervisor {os.getpid()} started, epoch {self._store.epoch}")
        if warning := self._door.warning():
            self._log.say(warning)
        self._tick()
        housekeeping = self._tasks.start(self._keep_house())
        await self._done.wait()
        housekeeping.cancel()
        await self._recorder.close()
        await self._feed.close()
        await self._spawner.close()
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
            except Fault as fault:
                self._complain(fault)
            now, fleet = self._now(), self._core.fleet
            if now - pruned > _PRUNE_SECONDS:
                pruned = now
                self._recorder.prune(set(fleet.workers))
                self._tasks.start(asyncio.to_thread(pruning.prune))
            for route in self._resumption.missing():
                self._tasks.start(self._resumption.call(route))
            self._outbox.tidy(self._core.calls.by_peer, fleet.by_peer)
            if all(worker.idle and worker.state is not State.STARTING for worker in fleet.workers.values()):
                self._spawner.tracker.at_work.clear()
            else:
                self._spawner.tracker.at_work.set()
            await asyncio.sleep(_HOUSEKEEPING_SECONDS)

    def _holds_lock(self) -> bool:
        try:
            return os.path.samestat(os.fstat(self._lock), os.stat(self._lock_path))
        except OSError:
            return False

    def _obstacle(self) -> str | None:
        """Why a new call might not be served now."""
        if not build.ours_is_intact():
            folder = build.ours().folder
            return f"Its install in {folder} has been changed or deleted. The next `pipeyard up` replaces it."
        return self._door.refusal() or self._recorder.stall() or self._core.fleet.crowding()

    def _complain(self, fault: Fault) -> None:
        self._control.trouble = (self._now(), str(fault))
        self._log.say(str(fault))

    def _task_failed(self, error: BaseException) -> None:
        self._log.say("".join(traceback.format_exception(error)))
        self._complain(Fault(errors.INTERNAL, f"{error!r}. See `pipeyard logs supervisor`."))

    # Events in

    def _event(self, event: Callable[..., None], *arguments: object, **keywords: object) -> None:
        event(self._now(), *arguments, **keywords)
        self._perform_all()

    def _tick(self) -> None:
        self._timer_at = math.inf
        self._event(self._core.tick)

    def _receive(self, frames: list[bytes]) -> None:
        peer, payload, id = frames[0], frames[2:], 0
        try:
            message = wire.unpack(frames[1])
            receipt = None
            if message.generation:
                self._door.admits_sender(is_worker=True)
            elif isinstance(message, wire.Request):
                id = message.id
                wire.check_size(payload, "the request")
                if not message.route:
                    if waiting := self._control.handle((peer, id), message, payload):
                        self._tasks.start(waiting).add_done_callback(lambda _: self._perform_all())
                    return self._perform_all()
                if not self._door.admits_sender(is_worker=message.nested):
                    raise Fault(errors.BUSY, self._door.shortage())
                message.ticket = admission.own_ticket(message)
                if message.ticket:
                    receipt = self._recorder.find(message.ticket.caller, message.ticket.id)
                self._feed.arriving(peer, message)
            elif isinstance(message, wire.Cancel):
                self._control.unsubscribe((peer, message.id))
                if self._paused.pop((peer, message.id), None):
                    self._core.calls.refuse(
                        (peer, message.id), errors.CANCELLED, "The request was cancelled."
                    )
        except Fault as fault:
            self._send(peer, wire.Reply(id, Error(fault.code, fault.message, untouched=True)))
            return self._perform_all()
        self._core.received(self._now(), peer, message, payload, receipt)
        if isinstance(message, wire.Request):
            self._feed.arrived(message)
        return self._perform_all()

    # Instructions out

    def _perform_all(self) -> None:
        if self._socket.closed:  # timers and signals still fire while the loop waits for its threads
            return
        core = self._core
        while (batch := core.take()) or self._gone or self._lossy:
            for instruction in batch:
                try:
                    self._perform(instruction)
                except Fault as fault:
                    self._complain(fault)
            # Only between batches: each dispatch to a lost peer must first be reported as undelivered.
            if not batch and self._gone:
                self._lose(self._gone.pop())
            elif not batch:
                self._pause(self._lossy.pop())
        if self._outbox.behind and not self._catching_up:
            self._catching_up = True
            self._loop.call_later(_CATCH_UP_SECONDS, self._event, self._catch_up)
        if core.next_tick < self._timer_at:
            if self._timer:
                self._timer.cancel()
            self._timer_at = core.next_tick
            self._timer = self._loop.call_later(self._timer_at - self._now(), self._tick)

    def _lose(self, peer: bytes) -> None:
        self._control.forget(peer)
        self._outbox.forget(peer)
        self._paused = {waiter: call for waiter, call in self._paused.items() if waiter[0] != peer}
        self._dispatcher.recall(self._now(), peer)
        self._core.peer_gone(self._now(), peer)
        self._loop.call_soon(self._feed.forget, peer)  # once the calls that this ends are recorded

    def _pause(self, waiter: Waiter) -> None:
        """A subscription with a gap is worthless. It begins anew, as after a restart, when its client reads."""
        call = self._core.calls.by_peer.get(waiter[0], {}).get(waiter[1])
        if call and call.request.standing:
            self._paused[waiter] = call
            self._core.received(self._now(), waiter[0], wire.Cancel(waiter[1]), ())

    def _catch_up(self, now: float) -> None:
        for peer in self._outbox.catch_up():
            for waiter in [waiter for waiter in self._paused if waiter[0] == peer]:
                call = self._paused.pop(waiter)
                self._core.received(now, peer, call.request, call.frames)
        self._catching_up = False

    def _perform(self, instruction: do.Instruction) -> None:
        match instruction:
            case do.Send():
                self._send_in_turn(instruction)
            case do.Dispatch():
                if not self._spawner.tracker.at_work.is_set():
                    self._spawner.tracker.at_work.set()
                self._dispatcher.dispatch(self._now(), instruction)
            case do.Ended():
                self._feed.ended(instruction)
            case do.Settle(ticket, frames, error, memo):
                self._recorder.settle(ticket, frames, error, memo)
            case do.Withdraw(ticket):
                self._recorder.withdraw(ticket)
            case do.Spawn(route, generation):
                written = self._recorder.place(route, generation, None)
                self._spawning[route.key] = self._tasks.start(self._spawn(route, generation, written))
            case do.Stop(key, generation):
                self._tasks.start(self._stop(key, generation))
            case do.Own(route, generation, owner):
                self._recorder.place(route, generation, owner)
            case do.Inspect(key) if key not in self._inspecting:
                self._inspecting.add(key)
                self._tasks.start(self._inspect(instruction))
            case do.Inspect():
                pass
            case do.Announce():
                self._control.announce(instruction)
                self._feed.announced(instruction)
            case do.Ruled(kind, request):
                self._feed.ruled(instruction)
                self._control.ruled(instruction)
                if kind == "asked" and (asked := self._core.approvals.waiting.get(request.serial)):
                    self._tasks.start(approval_views.notify(self._now(), asked, self._log.say))
            case do.KeepStanding(standing):
                approval_views.save_standing(standing)
            case do.Exit():
                self._done.set()

    def _send_in_turn(self, send: do.Send) -> None:
        peer, message = send.peer, send.message
        if send.after and (written := self._recorder.pending(send.after)):
            written.add_done_callback(lambda _: self._send(peer, message, send.frames) or self._perform_all())
        elif self._paused and isinstance(message, wire.Reply) and (peer, message.id) in self._paused:
            pass  # its client is not told of the pause
        elif not self._dispatcher.holds_back(send):
            self._send(peer, message, send.frames)

    def _send(self, peer: bytes, message: Message, frames: Frames = ()) -> bool:
        if peer == history_feed.PEER:
            self._feed.receive(message, frames)
            return True
        sent = self._outbox.send(peer, message, frames)
        if not sent:
            self._gone.add(peer)
        return sent

    async def _spawn(self, route: wire.Route, generation: int, written: Written) -> None:
        worker = self._core.fleet.workers[route.key]

        def exited(cause: str, killed: bool) -> None:
            if worker.generation == generation:
                self._dispatcher.recall(self._now(), worker.peer)
            self._event(self._core.exited, route.key, generation, cause, killed=killed)

        fault = await written
        if (worker.generation, worker.state) != (generation, State.STARTING):
            return  # it was stopped meanwhile
        try:
            if fault or not self._door.has_room_for_worker():
                raise fault or Fault(errors.BUSY, self._door.shortage())
            self._processes[route.key] = process = await self._spawner.start(route)
            process.assign(route, generation, exited)
        except (OSError, Fault) as error:
            exited(f"Cannot start the worker of {route.name}: {error}", False)

    async def _stop(self, key: str, generation: int) -> None:
        if spawning := self._spawning.pop(key, None):
            await asyncio.wait([spawning])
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
