"""The supervisor's decisions. Each method is an event; `take` gives the instructions that follow.

There is no socket, disk or clock here: every event says what time it is.
"""

import math
import random
from collections.abc import Callable

from msgspec import structs

from ...bus import codec, errors, wire
from ...bus.contracts.approvals import Answered, Approve, Consent, Question
from ...bus.rules import fit_target
from ...bus.wire import Error, Frames, Message, Request, Route
from . import admission
from .approvals import Approvals
from .calls import Calls
from .fleet import Fleet
from .instructions import Exit, Instruction, Send
from .policy import Policy
from .state import AT_REST, SERVING, Call, Holder, Receipt, State, Vitals, Waiter, Watcher, Worker


class Core:
    def __init__(self, policy: Policy, last_generation: Callable[[str], int], rng: random.Random) -> None:
        self._policy, self._last_generation = policy, last_generation
        self._out: list[Instruction] = []
        self._next_beat = 0.0
        self._beats = 0
        self._drain_by: float | None = None
        self.holds_records = False  # the feed has some for the history, and a shutdown waits for that
        self.calls = Calls(self._out, f"{rng.getrandbits(24):06x}")
        self.approvals = Approvals(self._out, self.calls, policy, self._session_name)
        self.fleet = Fleet(self._out, self.calls, policy, rng)

    def _session_name(self, id: str) -> str:
        routes = (worker.route for worker in self.fleet.workers.values())
        return next((route.title for route in routes if route.name == id and route.title), id)

    def take(self) -> list[Instruction]:
        instructions = self._out[:]
        self._out.clear()
        return instructions

    @property
    def next_tick(self) -> float:
        return min(
            self._next_beat, self.calls.next_deadline, self.approvals.next_deadline, self.fleet.next_start
        )

    @property
    def draining(self) -> bool:
        return self._drain_by is not None

    def drain_seconds(self, now: float) -> float:
        """How long a shutdown that has begun may still take."""
        return math.inf if self._drain_by is None else self._drain_by - now

    def _worker(self, now: float, route: Route) -> Worker:
        worker = self.fleet.workers.get(route.key)
        return worker or self.fleet.add(now, route, self._last_generation(route.key))

    def _advance(self, now: float, *workers: Worker) -> None:
        for worker in workers or list(self.fleet.workers.values()):
            self.fleet.advance(now, worker)
        if self._drain_by is not None:
            self._drain(now, self._drain_by)

    # Messages

    def received(
        self, now: float, peer: bytes, message: Message, frames: Frames, receipt: Receipt | None = None
    ) -> None:
        """`receipt` is what the store holds for the ticket of a request."""
        if message.generation:
            if worker := self._sender(peer, message):
                self._from_worker(now, worker, peer, message, frames)
                self._advance(now, worker)
        elif isinstance(message, Request):
            self._request(now, (peer, message.id), message, frames, receipt)
        elif isinstance(message, wire.Cancel):
            self._cancel(now, (peer, message.id))
        elif isinstance(message, wire.Note):
            call = self.calls.by_peer.get(peer, {}).get(message.id)
            if call and call.worker.peer and call.id not in call.worker.queue:
                self._out.append(Send(call.worker.peer, wire.Note(call.id), frames))
        elif isinstance(message, wire.Ping):
            self._out.append(Send(peer, wire.Pong()))
        elif not isinstance(message, wire.Pong):
            self.calls.refuse((peer, 0), errors.BAD_MESSAGE, "Only a worker may send this message.")

    def _sender(self, peer: bytes, message: Message) -> Worker | None:
        """The one place where messages from an older generation are dropped."""
        worker = self.fleet.by_peer.get(peer)
        if not worker and isinstance(message, wire.Hello | wire.Leave):
            worker = self.fleet.workers.get(message.key)
            if worker and worker.state not in (State.STARTING, State.UNREACHABLE):
                return None
        return worker if worker and worker.generation == message.generation else None

    def _from_worker(self, now: float, worker: Worker, peer: bytes, message: Message, frames: Frames) -> None:
        if isinstance(message, wire.Reply | wire.Note):
            call = worker.running.get(message.id) or worker.standing.get(message.id)
            if call and isinstance(message, wire.Reply):
                self.fleet.heard(now, worker)
                self.calls.finish(now, call, frames, message.error, message.memo)
            elif call:
                self._out.extend(Send(client, wire.Note(id), frames) for client, id in call.waiters)
        elif isinstance(message, wire.Pong):
            self.fleet.heard(now, worker)
        elif isinstance(message, wire.Hello) and not worker.peer:
            self.fleet.ready(now, worker, peer, message.child_pid)
            worker.repeatable, worker.told = message.repeatable, set()
        elif isinstance(message, wire.Offer):
            worker.repeatable, worker.told = message.repeatable, set()
        elif isinstance(message, wire.Report):
            worker.busy, worker.about, worker.last_used = message.busy, message.about, now
            worker.stuck, worker.jobs = message.stuck, message.jobs
        elif isinstance(message, wire.Leave):
            if worker.owner:
                self.fleet.disown(now, worker, "its owner gave it up", message.started)
            elif message.error:
                self.fleet.fail(now, worker, message.error.message, message.started)
            elif worker.state is State.STARTING:
                self.fleet.fail(now, worker, f"{worker.route.name} left before it was ready.")
            else:
                self.fleet.stop(now, worker, "it left", message.started)

    def _request(
        self, now: float, waiter: Waiter, request: Request, frames: Frames, receipt: Receipt | None
    ) -> None:
        route, calls = request.route, self.calls
        assert route, "the server answers requests to the supervisor itself"
        mine = calls.by_peer.setdefault(waiter[0], {})
        if request.id in mine or self.approvals.of(waiter):
            return calls.refuse((waiter[0], 0), errors.BAD_MESSAGE, f"Request {request.id} is in flight.")
        calls.name(request)
        # Before receipts are looked at, so that a replay tells a denied caller nothing.
        ruling = admission.judge(request)
        if ruling.verdict == "deny":
            return self.approvals.deny(waiter, request, frames, ruling)
        if refusal := self._refusal(len(mine), request, route, frames):
            return calls.turn_away(waiter, request, frames, Error(*refusal, untouched=True))
        if self.approvals.joins(now, waiter, request) or calls.recognise(
            now, waiter, request, frames, receipt
        ):
            return None
        if ruling.verdict == "ask" and not receipt:  # what has a receipt was approved when it got it
            question = Question(target=request.target, reason=ruling.reason, folder=ruling.folder)
            if self.approvals.holds(now, waiter, request, frames, question):
                return None
        return self._enqueue(now, {waiter: request}, frames, receipt)

    def _enqueue(
        self, now: float, asks: dict[Waiter, Request], frames: Frames, receipt: Receipt | None
    ) -> None:
        """`asks` has more than one if callers with one request ID waited for an approval together."""
        (waiter, request), *others = asks.items()
        route, calls = request.route, self.calls
        assert route
        worker = self._worker(now, route)
        if request.start and not worker.owner:
            worker.route, worker.superseded = route, False
        call = calls.enqueue(now, waiter, request, frames, worker)
        call.dispatches = receipt.dispatches if receipt else 0
        for other in others:
            calls.recognise(now, *other, frames, None)
        self._advance(now, worker)
        if call.id in worker.queue:
            calls.hold(call)

    def _refusal(
        self, inflight: int, request: Request, route: Route, frames: Frames
    ) -> tuple[str, str] | None:
        policy, worker = self._policy, self.fleet.workers.get(route.key)
        if self.draining and (self.fleet.closed or not request.nested):
            return errors.CLOSING, "The supervisor is shutting down."
        # A worker's requests speak for many clients, each of which was counted on its way in.
        if inflight >= policy.max_inflight and not request.nested:
            return errors.BUSY, f"This client has {inflight} requests in flight (PIPEYARD_MAX_INFLIGHT)."
        if worker and worker.queue and not request.standing:
            waiting = [call.frames for call in worker.queue.values() if not call.request.standing]
            size = sum(len(frame) for payload in (*waiting, frames) for frame in payload)
            if len(waiting) >= policy.max_queued or size > policy.max_queued_bytes:
                return errors.BUSY, f"The queue of {route.name} is full (PIPEYARD_MAX_QUEUED). Try later."
        starts = request.start and (not worker or (worker.state in AT_REST and not worker.needed))
        if starts and (crowding := self.fleet.crowding()):
            return errors.BUSY, crowding
        return None

    def _cancel(self, now: float, waiter: Waiter) -> None:
        if call := self.calls.by_peer.get(waiter[0], {}).get(waiter[1]):
            self.calls.withdraw(now, call, waiter, errors.CANCELLED, "The request was cancelled.")
            return self._advance(now, call.worker)
        self.approvals.cancel(waiter)
        for worker in self.fleet.workers.values():
            if worker.claimant and worker.claimant[0] == waiter:
                self.fleet.drop_claimant(worker)
        return None

    # What became of instructions

    def undelivered(self, now: float, call_id: int, error: Error | None) -> None:
        """A dispatch did not go out: its receipt could not be stored, or else the worker is gone."""
        call = self.calls.by_id.get(call_id)
        if not call or call.id in call.worker.queue:
            return
        if error:
            self.calls.fail_unrecorded(now, call, error)
            self._advance(now, call.worker)
        else:
            self.calls.take_back(call, ran=False)

    def peer_gone(self, now: float, peer: bytes) -> None:
        self.calls.forget(now, peer)
        self.approvals.forget(peer)
        if worker := self.fleet.by_peer.get(peer):
            if worker.owner:
                self.fleet.lose_owner(now, worker)
            else:
                self.fleet.fail(now, worker, f"The worker of {worker.route.name} left the bus.")
        client = peer.partition(b"/")[0]
        vanished = not any(other.partition(b"/")[0] == client for other in self.calls.by_peer)
        for worker in list(self.fleet.workers.values()):
            worker.told.discard(peer)
            if worker.claimant and worker.claimant[0][0] == peer:
                worker.claimant = None
            if vanished and worker.route.client and worker.route.client.encode() == client:
                self.fleet.retire(now, worker, math.inf)
        self._advance(now)

    def _current(self, key: str, generation: int) -> Worker | None:
        worker = self.fleet.workers.get(key)
        return worker if worker and worker.generation == generation else None

    def exited(self, now: float, key: str, generation: int, cause: str, *, killed: bool) -> None:
        worker = self._current(key, generation)
        if worker and not worker.owner and worker.state in (State.STARTING, *SERVING):
            self.fleet.fail(now, worker, cause, killed=killed)
            self._advance(now, worker)

    def cleared(self, now: float, key: str, generation: int) -> None:
        worker = self._current(key, generation)
        if worker and worker.state is State.STOPPING:
            self.fleet.cleared(now, worker)
            self._advance(now, worker)

    def inspected(self, now: float, key: str, generation: int, vitals: Vitals) -> None:
        if worker := self._current(key, generation):
            self.fleet.inspected(now, worker, vitals)
            self._advance(now, worker)

    def tick(self, now: float) -> None:
        self.approvals.expire(now)
        self.calls.expire(now)
        self.fleet.next_start = math.inf
        if now >= self._next_beat:
            self._next_beat = now + self._policy.beat
            self._beats += 1
            for worker in list(self.fleet.workers.values()):
                self.fleet.beat(now, worker)
            # A failed send is the only sign of a vanished client. Idle ones are in no hurry.
            everyone = self._beats % self._policy.ping_at == 0
            asking = {peer for asked in self.approvals.waiting.values() for peer, _ in asked.waiters}
            peers = [
                peer
                for peer, calls in self.calls.by_peer.items()
                if everyone or peer in asking or _at_work(calls)
            ]
            self._out.extend(Send(peer, wire.Ping()) for peer in peers)
        self._advance(now)

    # Commands

    def admits(self, waiter: Waiter, request: Request, frames: Frames, *, answers: bool = False) -> bool:
        """For a request to the supervisor itself, which `answers` an approval or not. If False, it has its reply."""
        self.calls.name(request)
        ruling = admission.judge_answer(request.caller) if answers else admission.judge(request)
        if ruling.verdict != "allow":
            self.approvals.deny(waiter, request, frames, ruling)
        return ruling.verdict == "allow"

    def question(
        self, now: float, waiter: Waiter, request: Request, frames: Frames, question: Question
    ) -> None:
        """A worker asks whether its job's caller may use a target, or has a question of its own for the owner."""
        request.target = question.target = fit_target(question.target)
        asks = True
        if question.kind == "rule":
            ruling = admission.judge(request)
            if ruling.verdict == "deny":
                return self.approvals.deny(waiter, request, frames, ruling)
            asks = ruling.verdict == "ask" and not question.repeated
            question.reason, question.folder = ruling.reason, ruling.folder
        if asks and self.fleet.closed:
            self.calls.refuse(waiter, errors.CLOSING, "The supervisor is shutting down.")
        elif not (asks and self.approvals.holds(now, waiter, request, frames, question)):
            self.calls.reply(waiter, [codec.dumps(Consent())])
        return None

    def approve(self, now: float, wanted: Approve) -> Answered:
        """Raises Fault."""
        self.approvals.expire(now)
        asked, answered = self.approvals.approve(wanted)
        if asked.request.route:
            left = {waiter: deadline - now for waiter, deadline in asked.waiters.items()}
            asks = {waiter: structs.replace(asked.request, timeout=left[waiter]) for waiter in left}
            self._enqueue(now, asks, asked.frames, None)
        return answered

    def restart(self, now: float, watcher: Watcher, route: Route) -> None:
        worker = self._worker(now, route)
        if worker.owner or self.draining:
            why = "the supervisor is shutting down" if self.draining else "Pipeyard did not start it"
            refusal = Error(errors.DENIED, f"Cannot restart {worker.route.name}: {why}.", untouched=True)
            return self.calls.turn_away(*watcher, refusal)
        worker.route, worker.superseded = route, False
        self.fleet.restart(now, worker, watcher)
        return self._advance(now, worker)

    def release(self, now: float, key: str, grace: float, *, replaced: bool = False) -> None:
        """Empty a worker's place, whoever holds it."""
        if worker := self.fleet.workers.get(key):
            if worker.owner:
                self.fleet.disown(now, worker, "released on request")
            worker.superseded |= replaced
            self.fleet.retire(now, worker, grace)
            self.fleet.forgive(now, worker)
            self._advance(now, worker)

    def claim(self, now: float, waiter: Waiter, route: Route, owner: Holder) -> None:
        if self.draining:
            return self.calls.refuse(waiter, errors.CLOSING, "The supervisor is shutting down.")
        self.calls.by_peer.setdefault(waiter[0], {})
        worker = self._worker(now, route)
        self.fleet.claim(now, worker, waiter, owner)
        return self._advance(now, worker)

    def restore(self, now: float, route: Route, owner: Holder) -> None:
        """A claim from before this supervisor started."""
        self.fleet.adopt(now, self._worker(now, route), owner)

    def drain(self, now: float, grace: float) -> None:
        """Finish the work in hand, for at most `grace` seconds, then stop the workers and exit."""
        self._drain_by = min(now + grace, math.inf if self._drain_by is None else self._drain_by)
        self._advance(now)

    def _drain(self, now: float, until: float) -> None:
        ours = [worker for worker in self.fleet.workers.values() if not worker.owner]
        if not self.fleet.closed:
            working = any(call.holds_up_shutdown(now) for call in self.calls.by_id.values())
            if now < until and (working or self.holds_records or any(worker.busy for worker in ours)):
                return
            self.fleet.closed = True
            # CLOSING sends callers on to a new supervisor, which only an upgrade wants.
            code = errors.CLOSING if until == math.inf else errors.UNAVAILABLE
            self.approvals.close(code)
            for worker in self.fleet.workers.values():
                worker.claimant = None
                if worker.owner and worker.peer:
                    self.fleet.lose_owner(now, worker)
                elif worker.state in (State.STARTING, *SERVING):
                    self.fleet.stop(now, worker, "the supervisor is shutting down")
                self.calls.fail_queue(now, worker, code, "The supervisor was shut down.")
        if all(worker.state in AT_REST for worker in ours):
            self._out.append(Exit())


def _at_work(calls: dict[int, Call]) -> bool:
    return any(not call.request.standing for call in calls.values())
