"""Requests to the supervisor itself: status, events, receipts, restarts, claims and shutdown."""

import asyncio
import math
import os
import time
from collections import deque
from collections.abc import Callable, Coroutine
from dataclasses import asdict
from typing import Any

from msgspec import Struct

from ..bus import VERSION, codec, errors, wire
from ..bus.codec import Json
from ..bus.errors import Fault
from ..bus.system import processes
from ..bus.system.logs import Log
from ..bus.wire import Frames, Message, Request, Route
from .core import Core
from .instructions import Announce
from .spawner import Usage, WorkerProcess, usage_of
from .state import AT_REST, Holder, State, Waiter, Worker
from .store import Store

_TROUBLE_SECONDS = 60  # how long a store error stays in the status


class Arguments(Struct):
    """Each op reads the few that it needs."""

    key: str = ""
    id: str = ""
    caller: str = "local"
    grace: float = 30
    route: Route | None = None
    pid: int = 0
    usage: bool = True
    backlog: bool = False


class Control:
    def __init__(
        self,
        core: Core,
        store: Store,
        children: dict[str, WorkerProcess],
        send: Callable[[bytes, Message, Frames], bool],
    ) -> None:
        self._core, self._store, self._children, self._send = core, store, children, send
        self._started = time.monotonic()
        self._events: deque[Json] = deque(maxlen=200)
        self._subscribers: set[Waiter] = set()
        self._mourners: list[Waiter] = []
        self._releases: list[tuple[Waiter, Worker]] = []
        self.trouble: tuple[float, str] = (-math.inf, "")

    def handle(self, caller: Waiter, request: Request, frames: Frames) -> Coroutine[Any, Any, None] | None:
        """Raises Fault. An op that takes a while returns the rest of its work."""
        try:
            body = codec.decode(frames[0], Arguments) if frames and frames[0] != b"null" else Arguments()
            (body.id + body.caller).encode()  # SQLite cannot take a lone surrogate
        except ValueError as error:
            raise Fault(errors.BAD_MESSAGE, f"Bad arguments for {request.op}: {error}.") from None
        now = time.monotonic()
        match request.op:
            case "status":
                return self._status(caller, body.usage)
            case "events":
                self._subscribe(caller, body.backlog)
            case "receipt":
                self._receipt(caller, body)
            case "restart":
                self._core.restart(now, caller, self._find(body))
            case "release":
                self._release(now, caller, body)
            case "claim":
                started = processes.start_time(body.pid)
                if not body.route or started is None:
                    raise Fault(
                        errors.INVALID_ARGUMENT, "A claim needs a route and the pid of a live process."
                    )
                self._core.claim(now, caller, body.route, Holder(body.pid, started))
            case "down" | "upgrade":
                self._mourners.append(caller)
                self._core.drain(now, body.grace if request.op == "down" else math.inf)
            case _:
                raise Fault(errors.BAD_MESSAGE, f"The supervisor has no op {request.op!r}.")
        return None

    def _reply(self, caller: Waiter, body: object, *blobs: bytes) -> None:
        self._send(caller[0], wire.Reply(caller[1]), [codec.dumps(body), *blobs])

    def _find(self, body: Arguments) -> Worker:
        if worker := self._core.fleet.workers.get(body.key):
            return worker
        raise Fault(errors.NOT_FOUND, "There is no such worker. `pipeyard status` lists them.")

    def farewell(self) -> None:
        for caller in self._mourners:
            self._reply(caller, {"pid": os.getpid()})

    def _release(self, now: float, caller: Waiter, body: Arguments) -> None:
        """Answers once the last holder's processes are gone."""
        self._core.release(now, body.key, body.grace)
        worker = self._core.fleet.workers.get(body.key)
        if worker and body.key in self._children:
            self._releases.append((caller, worker))
        else:
            self._reply(caller, {})

    def _receipt(self, caller: Waiter, body: Arguments) -> None:
        running = self._core.calls.in_flight(body.caller, body.id)
        found = self._store.find(body.caller, body.id)
        if not found:
            if not running:
                message = f"There is no receipt for {body.id!r}: it never ran, it has expired, or it was a FIFO get."
                raise Fault(errors.RECEIPT_NOT_FOUND, message)
            return self._reply(caller, {"id": body.id, "state": "queued"})
        receipt, facts = found
        error = receipt.error
        if running:
            state = "running"
        elif error:
            state = "unknown" if error.code == errors.OUTCOME_UNKNOWN else "failed"
        else:
            state = "unknown" if receipt.frames is None else "done"
        problem = error and {"code": error.code, "message": error.message}
        summary = {"id": body.id, "state": state, **facts, "digest": receipt.digest, "error": problem}
        return self._reply(caller, summary, *(receipt.frames or ()))

    def _subscribe(self, caller: Waiter, backlog: bool) -> None:
        self._subscribers.add(caller)
        self._core.calls.by_peer.setdefault(caller[0], {})
        for event in self._events if backlog else ():
            self._send(caller[0], wire.Note(caller[1]), [codec.dumps(event)])

    def unsubscribe(self, caller: Waiter) -> None:
        self._subscribers.discard(caller)

    def forget(self, peer: bytes) -> None:
        self._subscribers = {caller for caller in self._subscribers if caller[0] != peer}

    def announce(self, change: Announce) -> None:
        event = {"time": time.time(), "epoch": self._store.epoch, **asdict(change)}
        self._events.append(event)
        reason = f": {change.reason}" if change.reason else ""
        Log(change.name).say(f"generation {change.generation} is {change.state}{reason}")
        for peer, id in list(self._subscribers):
            self._send(peer, wire.Note(id), [codec.dumps(event)])
        for caller, worker in list(self._releases):
            if worker.route.key not in self._children:
                self._releases.remove((caller, worker))
                self._reply(caller, {})

    async def _status(self, caller: Waiter, with_usage: bool) -> None:
        now = time.monotonic()
        workers = [
            self._describe(now, worker) for worker in self._core.fleet.workers.values() if _notable(worker)
        ]
        pids = [worker["pid"] for worker in workers if worker["pid"]]
        usage = await asyncio.to_thread(usage_of, pids) if with_usage else {}
        for worker in workers:
            use = usage.get(worker["pid"], Usage())
            worker.update(rss_bytes=use.rss, cpu_s=round(use.cpu, 2))
        supervisor = {
            "pid": os.getpid(),
            "epoch": self._store.epoch,
            "uptime_s": round(now - self._started, 1),
            "version": VERSION,
            "draining": self._core.draining,
            "clients": len(self._core.calls.by_peer),
            "last_error": self.trouble[1] if now - self.trouble[0] < _TROUBLE_SECONDS else None,
        }
        failures = [event for event in self._events if event["failure"]][-20:]
        self._reply(caller, {"supervisor": supervisor, "workers": workers, "recent_errors": failures})

    def _describe(self, now: float, worker: Worker) -> Json:
        route, tally = worker.route, worker.tally
        process = worker.owner or self._children.get(route.key)
        recent = sorted(tally.recent)
        return {
            "name": route.name,
            "kind": "host" if worker.owner else route.kind,
            "key": route.key,
            "scope": route.scope or None,
            "state": worker.state.value,
            "generation": worker.generation,
            "pid": process and process.pid,
            "started": process and process.started,
            "child_pid": worker.child_pid or None,
            "restarts": worker.restarts,
            "failures": worker.failures,
            "inflight": len(worker.running),
            "queued": sum(not call.request.standing for call in worker.queue.values()),
            "busy": worker.busy,
            "claimed_by": worker.claimant and worker.claimant[1].pid,
            "calls": tally.calls,
            "errors": tally.errors,
            "call_seconds": round(tally.seconds, 4),
            "p50_ms": round(recent[len(recent) // 2] * 1000, 2) if recent else None,
            "p95_ms": round(recent[len(recent) * 19 // 20] * 1000, 2) if recent else None,
            "next_try_s": round(max(0, worker.next_try - now), 1) if worker.state in AT_REST[1:] else None,
            "last_error": worker.last_error,
        }


def _notable(worker: Worker) -> bool:
    """Not a place that has only been watched or asked about."""
    return worker.state is not State.STOPPED or worker.ever_ran
