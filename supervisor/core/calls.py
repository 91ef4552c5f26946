"""The life of a request that was admitted: its queue, dispatch, and its one answer."""

import math
from collections.abc import Container

from ...bus import errors, wire
from ...bus.wire import Error, Frames, Memo, Request, Ticket
from .instructions import Dispatch, Ended, Instruction, Send, Settle, Withdraw
from .state import Call, Receipt, Waiter, Worker

_CHECK_FIRST = "It may or may not have run, and was not sent again: check its effect before you repeat it."


class Calls:
    def __init__(self, out: list[Instruction], serial_prefix: str) -> None:
        self._out, self._serial_prefix = out, serial_prefix
        self._last_id = self._last_serial = 0
        self._by_ticket: dict[tuple[str, str], Call] = {}
        self.by_id: dict[int, Call] = {}
        self.by_peer: dict[bytes, dict[int, Call]] = {}
        self.next_deadline = math.inf

    def reply(
        self,
        waiter: Waiter,
        frames: Frames = (),
        error: Error | None = None,
        replayed: bool = False,
        after: Ticket | str | None = None,
    ) -> None:
        self._out.append(Send(waiter[0], wire.Reply(waiter[1], error, replayed), frames, after))

    def refuse(self, waiter: Waiter, code: str, message: str) -> None:
        self.reply(waiter, error=Error(code, message, untouched=True))

    def turn_away(self, waiter: Waiter, request: Request, frames: Frames, error: Error) -> None:
        self._out.append(Ended(request, frames, waiter[0], error=error))
        self.reply(waiter, error=error)

    def name(self, request: Request) -> None:
        self._last_serial += 1
        request.serial = f"{self._serial_prefix}-{self._last_serial}"

    def in_flight(self, caller: str, request_id: str) -> bool:
        return (caller, request_id) in self._by_ticket

    def recognise(
        self, now: float, waiter: Waiter, request: Request, frames: Frames, receipt: Receipt | None
    ) -> bool:
        """Deal with a request whose ID has been seen before. False if it has to run."""
        ticket = request.ticket
        if not ticket:
            return False
        twin = self._by_ticket.get((ticket.caller, ticket.id))
        known = twin.ticket if twin else receipt
        if not known:
            return False
        if known.digest != ticket.digest:
            self.turn_away(waiter, request, frames, Error.of(errors.conflict(ticket.id)))
        elif twin:
            self._add_waiter(now, twin, waiter, request)
            if request.serial != twin.request.serial:
                memo = Memo(
                    reason=f"It joined {twin.request.serial}, which had its request ID and was under way."
                )
                self._out.append(Ended(request, frames, waiter[0], memo=memo, replayed=True))
        elif receipt and (receipt.frames is not None or receipt.error):
            self.reply(waiter, receipt.frames or (), receipt.error, replayed=True, after=ticket)
            self._out.append(
                Ended(
                    request,
                    frames,
                    waiter[0],
                    receipt.frames or (),
                    receipt.error,
                    memo=receipt.memo,
                    replayed=True,
                )
            )
        elif receipt and receipt.dispatches > request.repeat:
            message = f"The supervisor stopped before it had stored this request's outcome. {_CHECK_FIRST}"
            self.reply(waiter, error=(error := Error(errors.OUTCOME_UNKNOWN, message)), replayed=True)
            self._out.append(Ended(request, frames, waiter[0], error=error, replayed=True))
        else:
            return False
        return True

    def enqueue(self, now: float, waiter: Waiter, request: Request, frames: Frames, worker: Worker) -> Call:
        self._last_id += 1
        call = Call(self._last_id, worker, request, frames, request.ticket, now, 0, {}, peer=waiter[0])
        self.by_id[call.id] = worker.queue[call.id] = call
        if call.ticket:
            self._by_ticket[call.ticket.caller, call.ticket.id] = call
        self._add_waiter(now, call, waiter, request)
        return call

    def _add_waiter(self, now: float, call: Call, waiter: Waiter, request: Request) -> None:
        deadline = math.inf if call.request.standing else now + request.timeout
        call.waiters[waiter] = deadline
        call.deadline = max(call.deadline, deadline)
        self.next_deadline = min(self.next_deadline, deadline)
        self.by_peer.setdefault(waiter[0], {})[waiter[1]] = call

    def hold(self, call: Call) -> None:
        """Give a waiting call a ticket, so that its caller can tell later whether it was ever dispatched."""
        if call.ticket or call.request.standing or call.request.repeat:
            return
        for waiter in call.waiters:
            call.ticket = self.give_ticket(waiter)
            self._by_ticket[call.ticket.caller, call.ticket.id] = call

    def give_ticket(self, waiter: Waiter) -> Ticket:
        """By this its client can tell the next supervisor that the request never ran."""
        peer, id = waiter
        ticket = Ticket("held", f"{peer.hex()}:{id}", "", keep=False)
        self._out.append(Send(peer, wire.Held(id, ticket)))
        return ticket

    def dispatch(self, now: float, call: Call, peer: bytes) -> None:
        worker, request = call.worker, call.request
        del worker.queue[call.id]
        (worker.standing if request.standing else worker.running)[call.id] = call
        call.dispatches += 1
        if worker.repeatable:
            for client, _ in call.waiters:
                if client not in worker.told:
                    worker.told.add(client)
                    self._out.append(Send(client, wire.Offer(worker.route.key, worker.repeatable)))
        timeout = 0 if request.standing else max(0, call.deadline - now)
        onward = Request(call.id, request.op, timeout=timeout, standing=request.standing, trace=request.trace)
        onward.caller, onward.cause, onward.serial = request.caller, request.cause, request.serial
        onward.again = call.dispatches > 1
        onward.target, onward.changes, onward.context = request.target, request.changes, request.context
        onward.ticket = call.ticket if call.ticket and call.ticket.keep else None
        onward.key = onward.ticket.key if onward.ticket else request.key
        self._out.append(Dispatch(peer, onward, call.frames, call.ticket, call.dispatches, worker.route.name))

    def finish(
        self,
        now: float,
        call: Call,
        frames: Frames = (),
        error: Error | None = None,
        memo: Memo | None = None,
    ) -> None:
        worker, ticket = call.worker, call.ticket
        del self.by_id[call.id]
        out_there = worker.queue.pop(call.id, None) is None
        worker.running.pop(call.id, None)
        worker.standing.pop(call.id, None)
        if ticket:
            del self._by_ticket[ticket.caller, ticket.id]
            if error and error.untouched:
                if out_there:
                    self._out.append(Withdraw(ticket))
            elif ticket.keep and call.dispatches and not _left_open(call, error):
                self._out.append(Settle(ticket, frames, error, memo))
        for position, waiter in enumerate(list(call.waiters)):
            self._remove_waiter(call, waiter)
            self.reply(
                waiter, frames, error, replayed=position > 0, after=ticket if ticket and ticket.keep else None
            )
        if call.request.standing:
            return
        if call.request.start or call.dispatches:  # to find a worker at rest is no call of it, nor an error
            worker.last_used = now
            tally = worker.tally
            tally.calls += 1
            tally.errors += error is not None
            tally.seconds += now - call.arrived
            tally.recent.append(now - call.arrived)
        self._out.append(Ended(call.request, call.frames, call.peer, frames, error, now - call.arrived, memo))

    def fail_unrecorded(self, now: float, call: Call, error: Error) -> None:
        """The store refused the receipt, so there is none to settle or take back."""
        if call.ticket:
            del self._by_ticket[call.ticket.caller, call.ticket.id]
        call.ticket = None
        self.finish(now, call, error=error)

    def _remove_waiter(self, call: Call, waiter: Waiter) -> None:
        del call.waiters[waiter]
        del self.by_peer[waiter[0]][waiter[1]]

    def take_back(self, call: Call, *, ran: bool) -> None:
        """Return a dispatched call to its place in the queue."""
        worker = call.worker
        worker.running.pop(call.id, None)
        worker.standing.pop(call.id, None)
        worker.queue = dict(sorted({**worker.queue, call.id: call}.items()))
        if not ran:
            call.dispatches -= 1
            if call.ticket:
                self._out.append(Withdraw(call.ticket))
            self.hold(call)

    def lose(self, now: float, worker: Worker, cause: str, started: Container[int] | None = None) -> None:
        """The worker is gone. `started` holds the calls that it began, if it could tell us."""
        for call in [*worker.standing.values(), *worker.running.values()]:
            repeat = max(call.request.repeat, call.request.op in worker.repeatable)
            if started is not None and call.id not in started:
                self.take_back(call, ran=False)
            elif call.request.standing or call.dispatches <= repeat:
                self.take_back(call, ran=True)
            else:
                self.finish(now, call, error=Error(errors.OUTCOME_UNKNOWN, f"{_CHECK_FIRST} {cause}"))

    def fail_queue(
        self, now: float, worker: Worker, code: str, message: str, *, only_passive: bool = False
    ) -> None:
        for call in list(worker.queue.values()):
            if not call.request.standing and not (only_passive and call.request.start):
                self.finish(now, call, error=Error(code, message, untouched=not call.dispatches))

    def withdraw(self, now: float, call: Call, waiter: Waiter | None, code: str, cause: str) -> None:
        """One caller stops waiting. The work stops when the last one does."""
        effect = "It had begun, so it may have had an effect." if call.dispatches else "Nothing ran."
        error = Error(code, f"{cause} {effect}", untouched=not call.dispatches)
        if waiter and len(call.waiters) > 1:
            self._remove_waiter(call, waiter)
            self.reply(waiter, error=Error(code, f"{cause} It goes on for another caller."))
            return
        if call.id not in call.worker.queue and call.worker.peer:
            self._out.append(Send(call.worker.peer, wire.Cancel(call.id)))
        self.finish(now, call, error=error)

    def forget(self, now: float, peer: bytes) -> None:
        """A client is gone. Work under a request ID goes on, so that asking again finds its outcome.

        That is not needed for work that can always be dispatched again, such as a wait for a message.
        """
        for id, call in list(self.by_peer.get(peer, {}).items()):
            self._remove_waiter(call, (peer, id))
            has_receipt = call.ticket and call.ticket.keep and call.id in call.worker.running
            if not call.waiters and not (has_receipt and call.request.repeat < wire.ALWAYS):
                self.withdraw(now, call, None, errors.CANCELLED, "Its caller went away.")
        self.by_peer.pop(peer, None)

    def expire(self, now: float) -> None:
        for call in list(self.by_id.values()):
            late = [waiter for waiter, deadline in call.waiters.items() if deadline <= now]
            for waiter in late if call.waiters or call.deadline > now else [None]:
                worker = call.worker
                doing = f"was {worker.state}" if call.id in worker.queue else "had not answered"
                cause = f"After {now - call.arrived:.1f} s the time was up, and {worker.route.name} {doing}."
                self.withdraw(now, call, waiter, errors.DEADLINE, cause)
        deadlines = (min(call.waiters.values(), default=call.deadline) for call in self.by_id.values())
        self.next_deadline = min(deadlines, default=math.inf)


def _left_open(call: Call, error: Error | None) -> bool:
    """Work that recognises its own repeats knows the outcome better than we do, so it is asked again."""
    return error is not None and call.request.repeat >= wire.ALWAYS
