"""Sends requests on to workers, each only once its receipt is on disk."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from ..bus import errors, wire
from ..bus.system import logs
from ..bus.wire import Error, Frames, Message
from .core.instructions import Dispatch, Send
from .core.machine import Core
from .core.state import Receipt
from .store_writer import Recorder, Written

_Lane = tuple[bytes, bytes]  # a worker's peer, and a client's


@dataclass(slots=True)
class _Step:
    instruction: Dispatch | Send
    written: Written | None = None


class Dispatcher:
    """What one client sends to one worker keeps its order. Nobody else waits for that client's receipts."""

    def __init__(
        self,
        core: Core,
        recorder: Recorder,
        send: Callable[[bytes, Message, Frames], bool],
        is_full: Callable[[bytes], bool],
        event: Callable[..., None],
    ) -> None:
        """`event` calls a function with the time and its arguments, and then performs what the core asks."""
        self._core, self._recorder = core, recorder
        self._send, self._is_full, self._event = send, is_full, event
        self._lanes: dict[_Lane, deque[_Step]] = {}
        self._waiting: dict[tuple[bytes, int], _Lane] = {}  # by a worker's peer and a call's id

    def dispatch(self, now: float, dispatch: Dispatch) -> None:
        request, written = dispatch.request, None
        if self._is_full(dispatch.peer):
            message = f"{dispatch.target} is not reading its requests. Try later."
            return self._core.undelivered(now, request.id, Error(errors.BUSY, message, untouched=True))
        if not (dispatch.ticket or self._lanes):
            return self._deliver(now, dispatch)
        call = self._core.calls.by_id.get(request.id)
        lane = (dispatch.peer, next((peer for peer, _ in call.waiters), b"") if call else b"")
        if dispatch.ticket:
            receipt = Receipt(
                dispatch.ticket.digest,
                dispatch.dispatches,
                target=dispatch.target,
                op=request.op,
                kind=request.changes,
                created=time.time(),
            )
            written = self._recorder.record(dispatch.ticket, receipt, request.timeout)
            written.add_done_callback(lambda _: self._event(self._advance, lane))
        elif lane not in self._lanes:
            return self._deliver(now, dispatch)
        self._lanes.setdefault(lane, deque()).append(_Step(dispatch, written))
        self._waiting[dispatch.peer, request.id] = lane
        return None

    def holds_back(self, send: Send) -> bool:
        """Keeps a note or a cancellation from overtaking its request."""
        message = send.message
        lane = isinstance(message, wire.Note | wire.Cancel) and self._waiting.get((send.peer, message.id))
        if lane:
            self._lanes[lane].append(_Step(send))
        return bool(lane)

    def recall(self, now: float, peer: bytes | None) -> None:
        """A worker is gone. What had not been sent to it yet is known not to have run."""
        for steps in (steps for (worker, _), steps in self._lanes.items() if worker == peer):
            for step in steps:
                if isinstance(step.instruction, Dispatch) and self._is_wanted(step.instruction):
                    self._core.undelivered(now, step.instruction.request.id, None)

    def _advance(self, now: float, lane: _Lane) -> None:
        steps = self._lanes.get(lane, deque[_Step]())
        while steps and (not steps[0].written or steps[0].written.done()):
            step = steps.popleft()
            instruction, fault = step.instruction, step.written and step.written.result()
            if isinstance(instruction, Send):
                self._send(instruction.peer, instruction.message, instruction.frames)
                continue
            self._waiting.pop((instruction.peer, instruction.request.id), None)
            if not self._is_wanted(instruction):
                continue
            if fault:
                self._core.undelivered(now, instruction.request.id, Error.of(fault))
            else:
                self._deliver(now, instruction)
        if not steps:
            self._lanes.pop(lane, None)

    def _is_wanted(self, dispatch: Dispatch) -> bool:
        """Not if it was cancelled, or its worker was lost, while it waited."""
        call = self._core.calls.by_id.get(dispatch.request.id)
        return bool(call and call.worker.peer == dispatch.peer and call.id not in call.worker.queue)

    def _deliver(self, now: float, dispatch: Dispatch) -> None:
        if dispatch.request.trace:
            logs.trace(dispatch.request.trace, f"supervisor dispatched to={dispatch.target!r}")
        if not self._send(dispatch.peer, dispatch.request, dispatch.frames):
            self._core.undelivered(now, dispatch.request.id, None)
