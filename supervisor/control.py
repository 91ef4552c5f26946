"""Requests to the supervisor itself: status, events, receipts, restarts, claims and shutdown."""

import asyncio
import math
import os
import time
from collections import deque
from collections.abc import Callable, Coroutine, Iterable
from dataclasses import asdict
from typing import Any

from msgspec import UNSET, structs

from ..bus import VERSION, codec, errors, wire
from ..bus.contracts import approvals, history, supervisor
from ..bus.contracts.supervisor import Event, Status, WorkerStatus
from ..bus.errors import Fault
from ..bus.operation import Empty, Operation, RequestT
from ..bus.outcomes import outcome_of
from ..bus.rules import fit_target, ruling
from ..bus.system import processes
from ..bus.system.logs import Log
from ..bus.wire import Caller, Frames, Message, Request
from . import approval_views
from .core.instructions import Announce, Ended, Ruled
from .core.machine import Core
from .core.state import AT_REST, Holder, State, Waiter, Watcher, Worker
from .history_feed import Feed
from .resumption import Resumption
from .spawner import Spawner, WorkerProcess
from .store_writer import Recorder
from .visibility import shown_event, shown_worker, viewer_of

_TROUBLE_SECONDS = 60  # how long a store error stays in the status


Rest = Coroutine[Any, Any, None] | None  # of the work of an op that takes a while


class Control:
    def __init__(
        self,
        core: Core,
        store: Recorder,
        feed: Feed,
        spawner: Spawner,
        resumption: Resumption,
        children: dict[str, WorkerProcess],
        send: Callable[[bytes, Message, Frames], bool],
        now: Callable[[], float],
        obstacle: Callable[[], str | None],
    ) -> None:
        """`now` is the core's clock. `obstacle` says why a new call could not be served, if that is so."""
        self._now, self._obstacle, self._feed, self._spawner = now, obstacle, feed, spawner
        self._core, self._store, self._children, self._send = core, store, children, send
        self._resumption, self._started = resumption, self._now()
        self._events: deque[tuple[Event, str]] = deque(maxlen=200)  # each with its worker's title
        self._subscribers: dict[Waiter, Caller] = {}
        self._session_watchers: dict[Waiter, str] = {}  # with the ID of the session
        self._awaiting_exit: list[Waiter] = []
        self._releases: dict[Waiter, str] = {}  # with the key of the worker that has yet to end
        self.trouble: tuple[float, str] = (-math.inf, "")
        self._ops: dict[str, Callable[[Waiter, Frames], Rest]] = {}
        self._bind(supervisor.RESUME, self._resume)
        self._bind(supervisor.RELEASE, self._release)
        self._bind(supervisor.CLAIM, self._claim)
        self._bind(supervisor.DOWN, lambda waiter, shutdown: self._drain(waiter, shutdown.grace))
        self._bind(supervisor.UPGRADE, lambda waiter, _: self._drain(waiter, math.inf))
        self._bind(approvals.LIST, self._list_approvals)
        self._bind(approvals.WATCH_SESSION, self._watch_session)
        self._bind(approvals.FORGET_SESSION, self._forget_session)
        self._bind(approvals.STANDING, lambda waiter, _: self._reply(waiter, core.approvals.standing))
        self._bind(approvals.APPROVE, lambda waiter, wanted: self._reply(waiter, core.approve(now(), wanted)))
        self._bind(approvals.DENY, lambda waiter, wanted: self._reply(waiter, core.approvals.refuse(wanted)))

    def _bind(self, op: Operation[RequestT, Any, Any], handler: Callable[[Waiter, RequestT], Rest]) -> None:
        self._ops[op.name] = lambda waiter, frames: handler(waiter, _body(op, frames))

    def handle(self, waiter: Waiter, request: Request, frames: Frames) -> Rest:
        """Raises Fault."""
        answers = request.op in (approvals.APPROVE.name, approvals.DENY.name)
        if not self._core.admits(waiter, request, frames, answers=answers):
            return None
        # These need to know who is asking.
        if request.op == supervisor.STATUS.name:
            return self._status(waiter, _body(supervisor.STATUS, frames), viewer_of(request))
        if request.op == supervisor.WORKER.name:
            return self._reply(
                waiter, self._shown([_body(supervisor.WORKER, frames).key], viewer_of(request))
            )
        if request.op == supervisor.EVENTS.name:
            return self._subscribe(waiter, _body(supervisor.EVENTS, frames), viewer_of(request))
        if request.op == approvals.ADMIT.name:
            question = _body(approvals.ADMIT, frames, any_text=True)
            return self._core.question(self._now(), waiter, request, frames, question)
        if request.op == supervisor.RECEIPT.name:
            query = _body(supervisor.RECEIPT, frames)
            query.caller = request.caller.own(query.caller)
            return self._receipt(waiter, query)
        if request.op == supervisor.RESTART.name:
            return self._restart(Watcher(waiter, request, frames), _body(supervisor.RESTART, frames))
        if request.op == history.ADD.name and request.nested:  # only workers add records
            self._feed.added(_body(history.ADD, frames, any_text=True), frames)
            return self._reply(waiter, Empty())
        if request.op == history.TRIED.name:
            tried = _body(history.TRIED, frames, any_text=True)
            request.target = fit_target(tried.target)
            if ruling(request.caller.profiles, request.target).verdict != "deny":  # a denial has its record
                self._feed.ended(
                    Ended(request, frames, waiter[0], error=wire.Error(tried.code, tried.reason))
                )
            return self._reply(waiter, Empty())
        if request.op not in self._ops:
            raise Fault(errors.BAD_MESSAGE, f"The supervisor has no op {request.op!r}.")
        rest = self._ops[request.op](waiter, frames)
        self._feed.ended(Ended(request, frames, waiter[0]))
        return rest

    def _list_approvals(self, waiter: Waiter, query: approvals.ApprovalsQuery) -> Rest:
        held = self._core.approvals
        shown = approval_views.show(
            self._now(),
            [held.find(query.id)] if query.id else list(held.waiting.values()),
            whole=bool(query.id),
        )

        async def reply() -> None:
            self._reply(waiter, await shown)

        return reply()

    def _forget_session(self, waiter: Waiter, wanted: approvals.InSession) -> None:
        self._core.approvals.forget_session(wanted.session)
        self._reply(waiter, None)

    def _watch_session(self, waiter: Waiter, wanted: approvals.InSession) -> None:
        self._session_watchers[waiter] = wanted.session
        self._core.calls.by_peer.setdefault(waiter[0], {})
        self._tell_watchers_of(wanted.session)

    def ruled(self, ruling: Ruled) -> None:
        if session := ruling.request.caller.session:
            self._tell_watchers_of(session)

    def _tell_watchers_of(self, session: str) -> None:
        target = codec.dumps(self._core.approvals.target_awaited_in(session))
        for (peer, id), watched in list(self._session_watchers.items()):
            if watched == session:
                self._send(peer, wire.Note(id), [target])

    def _claim(self, waiter: Waiter, claim: supervisor.Claim) -> None:
        started, birth = processes.start_time(claim.pid), processes.birth(claim.pid)
        if not claim.route or started is None or birth is None:
            raise Fault(errors.INVALID_ARGUMENT, "A claim needs a route and the pid of a live process.")
        self._core.claim(self._now(), waiter, claim.route, Holder(claim.pid, started, birth))

    def _drain(self, waiter: Waiter, grace: float) -> None:
        self._awaiting_exit.append(waiter)
        self._core.drain(self._now(), grace)

    def _reply(self, waiter: Waiter, body: object, *blobs: bytes) -> None:
        """Behind what the core has ordered so far, since the caller may act on the reply at once."""
        self._core.calls.reply(waiter, [codec.dumps(body), *blobs])

    def _restart(self, watcher: Watcher, wanted: supervisor.Restart) -> None:
        worker = self._core.fleet.workers.get(wanted.key)
        if not (route := wanted.route or (worker and worker.route)):
            raise Fault(errors.NOT_FOUND, "There is no such worker. `pipeyard status` lists them.")
        self._core.restart(self._now(), watcher, route)

    async def _resume(self, waiter: Waiter, _: Empty) -> None:
        await self._resumption.resume()
        self._reply(waiter, Empty())

    def farewell(self) -> None:
        """Sent directly, since the core's orders are no longer performed."""
        for peer, id in self._awaiting_exit:
            self._send(peer, wire.Reply(id), [codec.dumps(supervisor.Exited(os.getpid()))])

    def _release(self, waiter: Waiter, body: supervisor.WorkerKey) -> None:
        """Answers once the last holder's processes are gone."""
        self._core.release(self._now(), body.key, body.grace, replaced=body.replaced)
        if body.key in self._children:
            self._releases[waiter] = body.key
        else:
            self._reply(waiter, Empty())

    def _receipt(self, waiter: Waiter, body: supervisor.ReceiptQuery) -> None:
        running = self._core.calls.in_flight(body.caller, body.id)
        receipt = self._store.find(body.caller, body.id)
        if not receipt:
            if not running:
                message = (
                    f"There is no receipt for {body.id!r}: it never ran, it has expired, "
                    "or the ID is another caller's. For that, give its profile with --as, or its principal with --caller."
                )
                raise Fault(errors.RECEIPT_NOT_FOUND, message)
            return self._reply(waiter, supervisor.ReceiptReport(body.id, "queued"))
        error, memo = receipt.error, receipt.memo or wire.Memo()
        code = error.code if error else memo.code
        summary = supervisor.ReceiptReport(
            body.id,
            "running" if running else "unknown" if receipt.frames is None else outcome_of(code),
            target=receipt.target,
            op=receipt.op,
            created=receipt.created,
            digest=receipt.digest,
            error=supervisor.Failure(code, error.message if error else memo.reason) if code else None,
            kind=receipt.kind,
            key=wire.Ticket(body.caller, body.id, receipt.digest).key,
            handle=memo.handle or UNSET,
        )
        return self._reply(waiter, summary, *(receipt.frames or ()))

    def _subscribe(self, waiter: Waiter, query: supervisor.EventsQuery, viewer: Caller) -> None:
        self._subscribers[waiter] = viewer
        self._core.calls.by_peer.setdefault(waiter[0], {})
        for event, title in self._events if query.backlog else ():
            self._tell(waiter, shown_event(viewer, event, title))

    def _tell(self, waiter: Waiter, event: Event | None) -> None:
        if event:
            self._send(waiter[0], wire.Note(waiter[1]), [codec.dumps(event)])

    def unsubscribe(self, waiter: Waiter) -> None:
        self._subscribers.pop(waiter, None)
        self._session_watchers.pop(waiter, None)

    def forget(self, peer: bytes) -> None:
        self._subscribers = {waiter: who for waiter, who in self._subscribers.items() if waiter[0] != peer}
        for waiter in [waiter for waiter in self._session_watchers if waiter[0] == peer]:
            del self._session_watchers[waiter]

    def announce(self, change: Announce) -> None:
        event = Event(time.time(), self._store.epoch, **asdict(change))
        named = (w for w in self._core.fleet.workers.values() if w.route.name == change.name)
        title = next(((w.about and w.about.name) or w.route.title for w in named), "") or change.name
        self._events.append((event, title))
        reason = f": {change.reason}" if change.reason else ""
        Log(change.name).say(f"generation {change.generation} is {change.state}{reason}")
        for waiter, viewer in list(self._subscribers.items()):
            self._tell(waiter, shown_event(viewer, event, title))
        for waiter, key in list(self._releases.items()):
            if key not in self._children:
                del self._releases[waiter]
                self._reply(waiter, Empty())

    async def _status(self, waiter: Waiter, query: supervisor.StatusQuery, viewer: Caller) -> None:
        now, workers = self._now(), self._shown(self._core.fleet.workers, viewer)
        pids = [worker.pid for worker in workers if worker.pid]
        usage = await asyncio.to_thread(processes.usage_of, pids) if query.usage else {}
        for worker in workers:
            use = usage.get(worker.pid or 0, processes.Usage())
            worker.rss_bytes, worker.cpu_s = use.rss, round(use.cpu, 2)
        own = supervisor.SupervisorStatus(
            pid=os.getpid(),
            epoch=self._store.epoch,
            uptime_s=round(now - self._started, 1),
            version=VERSION,
            draining=self._core.draining,
            clients=len(self._core.calls.by_peer),
            last_error=self.trouble[1] if now - self.trouble[0] < _TROUBLE_SECONDS else self._obstacle(),
            denials=self._core.approvals.denials,
            waiting_approvals=len(self._core.approvals.waiting),
            turns=dict(self._feed.turns),
            image_pid=self._spawner.image_pid,
            resumed=self._resumption.resumed,
        )
        events = (shown_event(viewer, event, title) for event, title in self._events)
        failures = [event for event in events if event and event.failure][-20:]
        is_owner = viewer.role == "owner" and not viewer.profiles  # a daemon's row names a session
        left = self._spawner.tracker.last_seen().daemons() if is_owner else []
        self._reply(waiter, Status(own, workers, failures, left_running=left))

    def _shown(self, keys: Iterable[str], viewer: Caller) -> list[WorkerStatus]:
        now, known = self._now(), filter(None, map(self._core.fleet.workers.get, keys))
        described = (self._describe(now, worker) for worker in known if _notable(worker))
        return [shown for worker in described if (shown := shown_worker(viewer, worker))]

    def _describe(self, now: float, worker: Worker) -> WorkerStatus:
        route, tally = worker.route, worker.tally
        process = worker.owner or self._children.get(route.key)
        recent = sorted(tally.recent)
        about = worker.about or (wire.About(route.title, route.scope) if route.title else None)
        return WorkerStatus(
            name=route.name,
            kind="host" if worker.owner else route.kind,
            key=route.key,
            scope=route.scope or None,
            state=worker.state.value,
            generation=worker.generation,
            pid=process and process.pid,
            started=process and process.started,
            child_pid=worker.child_pid or None,
            restarts=worker.restarts,
            failures=worker.failures,
            inflight=len(worker.running),
            queued=sum(not call.request.standing for call in worker.queue.values()),
            busy=worker.busy,
            claimed_by=worker.claimant and worker.claimant[1].pid,
            calls=tally.calls,
            errors=tally.errors,
            call_seconds=round(tally.seconds, 4),
            p50_ms=round(recent[len(recent) // 2] * 1000, 2) if recent else None,
            p95_ms=round(recent[len(recent) * 19 // 20] * 1000, 2) if recent else None,
            next_try_s=round(max(0, worker.next_try - now), 1) if worker.state in AT_REST[1:] else None,
            last_error=worker.last_error,
            session=about if worker.peer else about and structs.replace(about, doing=""),
            stuck=list(worker.stuck),
            jobs=worker.jobs,
            entry=route.entry,
        )


def _body(op: Operation[RequestT, Any, Any], frames: Frames, *, any_text: bool = False) -> RequestT:
    try:
        request = codec.decode(frames[0] if frames and frames[0] != b"null" else b"{}", op.request)
        if not any_text:
            codec.require_unicode(request, f"An argument of {op.name}")  # or SQLite could not take it
    except (ValueError, Fault) as error:
        raise Fault(errors.BAD_MESSAGE, f"Bad arguments for {op.name}: {error}.") from None
    return request


def _notable(worker: Worker) -> bool:
    """Not a place that has only been watched or asked about, nor one that another has taken over from."""
    return worker.state is not State.STOPPED or (worker.ever_ran and not worker.superseded)
