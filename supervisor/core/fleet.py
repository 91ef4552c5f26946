"""The life of a worker: starting, health, restarts and ownership."""

import math
import random
from collections.abc import Container

from ...bus import backoff, errors, wire
from ...bus.wire import Error, Route
from .calls import Calls
from .instructions import Announce, Ended, Inspect, Instruction, Own, Send, Spawn, Stop
from .policy import Policy
from .state import AT_REST, SERVING, TRANSITIONS, Holder, State, Vitals, Waiter, Watcher, Worker


class Fleet:
    def __init__(self, out: list[Instruction], calls: Calls, policy: Policy, rng: random.Random) -> None:
        self._out, self._calls, self._policy, self._rng = out, calls, policy, rng
        self.workers: dict[str, Worker] = {}
        self.by_peer: dict[bytes, Worker] = {}
        self.next_start = math.inf
        self.closed = False  # nothing starts any more

    def add(self, now: float, route: Route, generation: int) -> Worker:
        worker = self.workers[route.key] = Worker(route, generation, since=now, last_used=now)
        return worker

    def live(self) -> int:
        return sum(worker.state not in AT_REST for worker in self.workers.values())

    def crowding(self) -> str | None:
        """Why no further worker could start, even once the idle ones had made room."""
        most = self._policy.max_workers
        if len(self.workers) < most or sum(map(_takes_room, self.workers.values())) < most:
            return None
        return f"{most} workers are running, and none is idle (PIPEYARD_MAX_WORKERS)."

    def _make_room(self, now: float) -> None:
        """Stop the worker that has been idle longest, unless enough are stopping already."""
        workers = self.workers.values()
        wanting = sum(w.state in AT_REST and w.needed and now >= w.next_try for w in workers)
        staying = self.live() - sum(worker.state is State.STOPPING for worker in workers)
        spare = [worker for worker in workers if _is_spare(worker)]
        if spare and staying + wanting > self._policy.max_workers:
            self.stop(now, min(spare, key=lambda worker: worker.last_used), "it was idle, and made room")

    def _enter(
        self, now: float, worker: Worker, state: State, reason: str = "", *, failure: bool = False
    ) -> None:
        assert state in TRANSITIONS[worker.state], (worker.state, state)
        worker.state, worker.since, worker.ever_ran = state, now, True
        route = worker.route
        self._out.append(Announce(route.name, route.kind, worker.generation, state.value, reason, failure))

    def advance(self, now: float, worker: Worker) -> None:
        """Do whatever the worker's state and queue now allow."""
        if worker.state in SERVING:
            if worker.queue:
                self._feed(now, worker)
            if worker.owner:
                return
            if worker.retire_by is not None and (worker.idle or now >= worker.retire_by):
                self.stop(now, worker, "retired")
            elif worker.superseded and not worker.in_use:
                self.stop(now, worker, "its config has changed")
            elif worker.claimant and worker.idle:
                self.stop(now, worker, "handed over")
        elif worker.state in AT_REST:
            if worker.watchers and not (worker.needed or worker.claimant):
                message = (
                    f"{worker.route.name} was stopped, or its only client left, before it had restarted."
                )
                self._tell_watchers(worker, Error(errors.NOT_RUNNING, message))
            self._wake(now, worker)
        elif worker.state is State.UNREACHABLE and now - worker.since >= self._policy.owner_grace:
            message = (
                f"{worker.route.name} belongs to process {worker.owner and worker.owner.pid}, which is "
                "alive but not connected. Reconnect or end that process, or release its claim."
            )
            self._calls.fail_queue(now, worker, errors.LIVE_OWNER_UNREACHABLE, message)

    def _feed(self, now: float, worker: Worker) -> None:
        assert worker.peer
        for call in list(worker.queue.values()):
            # A retiring worker still serves the work that its own work is waiting for.
            if worker.retire_by is not None and (worker.idle or not call.request.nested):
                continue
            if call.request.standing or len(worker.running) < worker.route.concurrency:
                self._calls.dispatch(now, call, worker.peer)

    def _wake(self, now: float, worker: Worker) -> None:
        name = worker.route.name
        if worker.claimant:
            return self._grant(now, worker)
        self._calls.fail_queue(now, worker, errors.NOT_RUNNING, f"{name} is not running.", only_passive=True)
        if worker.superseded and not worker.needed:
            self.forgive(now, worker)
        elif self.closed or not worker.needed:
            if worker.state is State.BACKOFF and now >= worker.next_try:
                self._enter(now, worker, State.FAILED if worker.start_failed else State.STOPPED)
        elif now >= worker.next_try:
            if self.live() < self._policy.max_workers:
                self._start(now, worker)
            else:
                self._make_room(now)
        else:
            self.next_start = min(self.next_start, worker.next_try)
            if worker.state is State.FAILED:
                message = (
                    f"{name} failed {worker.failures} times in a row. The next try is in "
                    f"{worker.next_try - now:.0f} s, or on `pipeyard restart {name}`. {worker.last_error}"
                )
                self._calls.fail_queue(now, worker, errors.WORKER_FAILED, message)
        return None

    def _start(self, now: float, worker: Worker) -> None:
        route = worker.route
        for other in list(self.workers.values()) if route.family else ():
            is_edited = other.route.family == route.family and other.route.revision != route.revision
            # It may have lacked a variable, or been another client's. The latest start speaks for the server.
            is_overtaken = other.state is State.FAILED and not other.needed and _are_siblings(worker, other)
            if (is_edited or is_overtaken) and not other.superseded:
                other.superseded, other.wanted = True, False
                if other.state in SERVING or not other.needed:
                    self.advance(now, other)
        worker.generation += 1
        worker.restarts += worker.failures > 0 or worker.wanted
        worker.wanted, worker.silence = False, 0
        self._enter(now, worker, State.STARTING)
        self._out.append(Spawn(route, worker.generation))

    def ready(self, now: float, worker: Worker, peer: bytes, child_pid: int) -> None:
        self.by_peer[peer] = worker
        worker.peer, worker.child_pid, worker.silence = peer, child_pid, 0
        worker.ready_at = worker.last_used = now
        worker.start_failed = False
        self._enter(now, worker, State.READY)
        self._tell_watchers(worker, None)

    def _tell_watchers(self, worker: Worker, error: Error | None) -> None:
        while worker.watchers:
            waiter, request, frames = worker.watchers.pop()
            self._out.append(Ended(request, frames, waiter[0], error=error))
            self._calls.reply(waiter, [b"{}"], error)

    def _detach(self, now: float, worker: Worker, cause: str, started: Container[int] | None = None) -> None:
        """From here on, this generation's messages are stale."""
        if worker.peer:
            del self.by_peer[worker.peer]
        worker.peer, worker.retire_by, worker.ready_at = None, None, None
        worker.busy, worker.child_pid = False, 0
        self._calls.lose(now, worker, cause, started)

    def stop(self, now: float, worker: Worker, reason: str, started: Container[int] | None = None) -> None:
        """End a worker that has done nothing wrong."""
        self._detach(now, worker, f"{worker.route.name} was stopped ({reason}).", started)
        self._enter(now, worker, State.STOPPING, reason)
        self._out.append(Stop(worker.route.key, worker.generation))

    def fail(
        self,
        now: float,
        worker: Worker,
        cause: str,
        started: Container[int] | None = None,
        *,
        killed: bool = False,
    ) -> None:
        """End a worker that broke. If it was `killed` while starting, that says nothing of the next start."""
        policy, booting = self._policy, worker.state is State.STARTING
        worker.failures += 1
        worker.last_error = cause
        if booting and not killed:
            worker.start_failed = bool(worker.route.family)
        spent = worker.failures >= policy.max_failures
        wait = backoff.delay(
            worker.failures, first=policy.first_backoff, most=policy.max_backoff, rng=self._rng
        )
        worker.next_try = now + (policy.cool_down if spent else wait)
        worker.wanted = worker.route.revive and not (spent or worker.superseded)
        message = f"{cause}\nThe next start is in {worker.next_try - now:.1f} s."
        self._detach(now, worker, message, started)
        if booting and not killed:
            self._calls.fail_queue(now, worker, errors.START_FAILED, message)
        self._tell_watchers(worker, Error(errors.START_FAILED, message))
        self._enter(now, worker, State.STOPPING, cause, failure=True)
        self._out.append(Stop(worker.route.key, worker.generation))

    def cleared(self, now: float, worker: Worker) -> None:
        """Nothing of the last generation is alive, so the next may start."""
        if self.live() >= self._policy.max_workers:
            self.next_start = now  # another may be waiting for the room
        if worker.failures >= self._policy.max_failures and worker.next_try > now:
            self._enter(now, worker, State.FAILED, f"{worker.failures} failures in a row")
        elif worker.next_try > now or worker.start_failed:
            self._enter(now, worker, State.BACKOFF)  # `_wake` tries again, or leaves a failed start in view
        else:
            self._enter(now, worker, State.STOPPED)

    def retire(self, now: float, worker: Worker, grace: float) -> None:
        """Stop the worker once its calls are done, or after `grace`."""
        worker.wanted = False
        if worker.state is State.STARTING:
            self.stop(now, worker, "retired")
        elif worker.state in SERVING and not worker.owner:
            worker.retire_by = min(now + grace, worker.retire_by or math.inf)
            self.advance(now, worker)

    def forgive(self, now: float, worker: Worker) -> None:
        """What made it fail has been changed, so its failures no longer count."""
        worker.failures, worker.next_try, worker.start_failed = 0, 0, False
        if worker.state in (State.BACKOFF, State.FAILED):
            self._enter(now, worker, State.STOPPED)

    def restart(self, now: float, worker: Worker, watcher: Watcher) -> None:
        self.retire(now, worker, self._policy.retire_grace)
        self.forgive(now, worker)
        worker.wanted = True
        worker.watchers.append(watcher)

    def heard(self, now: float, worker: Worker) -> None:
        worker.silence = 0
        if worker.state is State.UNRESPONSIVE:
            self._enter(now, worker, State.READY, "it answers again")

    def beat(self, now: float, worker: Worker) -> None:
        policy, route = self._policy, worker.route
        if worker.state is State.STARTING:
            worker.silence += 1
            if now - worker.since >= route.boot:
                self.fail(now, worker, f"{route.name} was not ready after {route.boot:g} s.")
            elif worker.silence >= policy.unresponsive_at:
                self._out.append(Inspect(route.key, worker.generation, None))
        elif worker.state in SERVING:
            self._check(now, worker)
        elif worker.state is State.UNREACHABLE:
            self._out.append(Inspect(route.key, worker.generation, worker.owner))
        elif worker.state in AT_REST and not worker.queue and now - worker.since > policy.forget_after:
            is_failed_server = route.family and worker.state is State.FAILED
            serving = (other for other in self.workers.values() if other.state in SERVING)
            if not is_failed_server or any(_are_siblings(worker, other) for other in serving):
                del self.workers[route.key]

    def _is_client_here(self, route: Route) -> bool:
        """A server of one client's own holds that client's state, such as a browser's page."""
        client = route.client.encode()
        return bool(client) and any(peer.partition(b"/")[0] == client for peer in self._calls.by_peer)

    def _check(self, now: float, worker: Worker) -> None:
        assert worker.peer and worker.ready_at is not None
        policy, route = self._policy, worker.route
        if now - worker.ready_at >= policy.stable_after:
            worker.failures = 0
        if worker.in_use:
            worker.last_used = now
        worker.silence += 1
        if not worker.owner:
            if route.idle and now - worker.last_used >= route.idle and not self._is_client_here(route):
                return self.stop(now, worker, "idle")
            if worker.silence >= policy.replace_at and not worker.running:
                return self.fail(now, worker, f"{route.name} stopped answering.")
        if worker.silence == policy.ping_at or worker.owner:
            self._out.append(Send(worker.peer, wire.Ping()))
        if worker.silence == policy.unresponsive_at:
            self._enter(now, worker, State.UNRESPONSIVE, "it missed its pings")
        if worker.state is State.UNRESPONSIVE or route.max_rss:
            self._out.append(Inspect(route.key, worker.generation, worker.owner))
        return None

    def inspected(self, now: float, worker: Worker, vitals: Vitals) -> None:
        route = worker.route
        if worker.owner:
            if not vitals.alive:
                self.disown(now, worker, "its owner has exited")
        elif vitals.stopped and worker.state in (State.UNRESPONSIVE, State.STARTING):
            self.fail(now, worker, f"A process of {route.name} was stopped by a signal.", killed=True)
        elif worker.state in SERVING and 0 < route.max_rss < vitals.rss and worker.retire_by is None:
            worker.last_error = (
                f"{route.name} used {vitals.rss >> 20} MB, over its max_rss_mb of {route.max_rss >> 20}."
            )
            worker.restarts += 1
            self.retire(now, worker, self._policy.retire_grace)

    def claim(self, now: float, worker: Worker, waiter: Waiter, owner: Holder) -> None:
        """Give a worker's place to an outside process, as soon as ours is idle."""
        rival = worker.owner or (worker.claimant and worker.claimant[1])
        if rival and rival != owner:
            message = f"Process {rival.pid} already has {worker.route.name}. End it, or release its claim."
            return self._calls.refuse(waiter, errors.OWNER_STILL_ALIVE, message)
        self.drop_claimant(worker)
        if worker.owner:
            self.disown(now, worker, "its owner claimed it anew")
        worker.claimant = (waiter, owner)
        return None

    def drop_claimant(self, worker: Worker) -> None:
        if worker.claimant:
            self._calls.refuse(worker.claimant[0], errors.CANCELLED, "The claim was withdrawn.")
            worker.claimant = None

    def _grant(self, now: float, worker: Worker) -> None:
        assert worker.claimant
        (waiter, owner), worker.claimant = worker.claimant, None
        worker.generation += 1
        self._tell_watchers(worker, Error(errors.OWNER_STILL_ALIVE, f"Process {owner.pid} took it over."))
        self.adopt(now, worker, owner)
        self._out.append(Own(worker.route, worker.generation, owner))
        self._calls.reply(waiter, [b'{"generation":%d}' % worker.generation], after=worker.route.key)

    def adopt(self, now: float, worker: Worker, owner: Holder) -> None:
        worker.owner, worker.failures, worker.next_try, worker.wanted = owner, 0, 0, False
        self._enter(now, worker, State.UNREACHABLE, f"claimed by process {owner.pid}")

    def lose_owner(self, now: float, worker: Worker) -> None:
        """The owner left the bus. It may still be writing, so the place stays its own."""
        self._detach(now, worker, f"The owner of {worker.route.name} left the bus.")
        self._enter(now, worker, State.UNREACHABLE, "its owner left the bus")
        self._out.append(Inspect(worker.route.key, worker.generation, worker.owner))

    def disown(self, now: float, worker: Worker, reason: str, started: Container[int] | None = None) -> None:
        if worker.peer:
            self._out.append(Send(worker.peer, wire.Dismiss()))
        self._detach(now, worker, f"{worker.route.name} was released: {reason}.", started)
        worker.owner = None
        self._enter(now, worker, State.STOPPED, reason)
        self._out.append(Own(worker.route, worker.generation, None))


def _are_siblings(worker: Worker, other: Worker) -> bool:
    """Whether they are two instances of what people know as one server."""
    ours, theirs = worker.route, other.route
    return other is not worker and (ours.kind, ours.name, ours.scope) == (
        theirs.kind,
        theirs.name,
        theirs.scope,
    )


def _is_spare(worker: Worker) -> bool:
    """Not one that is set to run for good, or that keeps one client's state."""
    kept = worker.owner or worker.route.client or not worker.route.idle
    return worker.state in SERVING and not (kept or worker.in_use or worker.queue)


def _takes_room(worker: Worker) -> bool:
    if worker.state in (*AT_REST, State.STOPPING):
        return worker.needed
    return not _is_spare(worker)
