"""What is on its way to each peer, counted in bytes, and what gives way when a peer stops reading.

ZeroMQ bounds its queues in messages, whatever their size, so the bounds are kept here instead.
"""

from collections import Counter, deque
from collections.abc import Callable, Container
from dataclasses import dataclass, field

import zmq

from ..bus import errors, wire
from ..bus.sockets import Backlog, Reader, weight
from ..bus.system.limits import limit
from ..bus.wire import Error, Frames, Message, Note, Reply
from .core.state import Waiter

_NOTES_WAIT_OVER = 8 << 20  # with this much unread, a peer's notes wait here
_WAITING_BYTES = 8 << 20  # and beyond this much of them, the oldest of its noisiest request are dropped
_SMALL_REPLY = 64 << 10


@dataclass(slots=True)
class _Peer:
    backlog: Backlog = field(default_factory=Backlog)
    notes: dict[int, deque[Frames]] = field(default_factory=dict[int, deque[Frames]])  # by request
    note_bytes: Counter[int] = field(default_factory=Counter[int])
    waiting_bytes: int = 0
    dismissed: bool = False


class Outbox:
    def __init__(self, socket: Reader, lost_notes: Callable[[Waiter], None]) -> None:
        """`lost_notes` hears of the request of each note that is dropped."""
        self._socket, self._lost_notes = socket, lost_notes
        self._peers: dict[bytes, _Peer] = {}
        self._full = max(limit("MAX_MESSAGE_BYTES"), 4 * _NOTES_WAIT_OVER)
        self.behind: set[bytes] = set()  # the peers whose notes wait

    def is_full(self, peer: bytes) -> bool:
        return peer in self._peers and self._peers[peer].backlog.exceeds(self._full)

    def send(self, peer: bytes, message: Message, frames: Frames = ()) -> bool:
        """False if the peer is gone, or has been dismissed for reading nothing."""
        state = self._peers.get(peer) or self._peers.setdefault(peer, _Peer())
        if isinstance(message, Note) and (state.notes or state.backlog.exceeds(_NOTES_WAIT_OVER)):
            self._hold(peer, state, message.id, frames)
            return True
        try:
            if state.backlog.exceeds(self._full):
                if state.backlog.exceeds(3 * self._full):
                    if not state.dismissed:
                        state.dismissed = True
                        self._socket.send([peer, wire.pack(wire.Dismiss())])
                    return False
                if isinstance(message, Reply) and weight(frames) > _SMALL_REPLY:
                    message, frames = Reply(message.id, self._result_dropped()), ()
            if isinstance(message, Reply) and message.id in state.notes:
                self._release(peer, state, message.id)
            self._socket.send([peer, wire.pack(message), *frames], state.backlog)
        except zmq.ZMQError:
            return False
        return True

    def _result_dropped(self) -> Error:
        cause = f"This client has left over {self._full >> 20} MiB of results unread"
        return Error(errors.LIMIT_EXCEEDED, f"The request ran, but its result was dropped. {cause}.")

    def _hold(self, peer: bytes, state: _Peer, id: int, frames: Frames) -> None:
        self.behind.add(peer)
        state.notes.setdefault(id, deque()).append(frames)
        state.note_bytes[id] += weight(frames)
        state.waiting_bytes += weight(frames)
        while state.waiting_bytes > _WAITING_BYTES:
            # A request's last note stays: it may be a question, and it is the freshest progress.
            noisy = [id for id, notes in state.notes.items() if len(notes) > 1]
            if not noisy:
                return
            noisiest = max(noisy, key=state.note_bytes.__getitem__)
            freed = weight(state.notes[noisiest].popleft())
            state.note_bytes[noisiest] -= freed
            state.waiting_bytes -= freed
            self._lost_notes((peer, noisiest))

    def _release(self, peer: bytes, state: _Peer, id: int) -> None:
        """Send a request's waiting notes, all of them to a peer that reads and else only the last."""
        notes = state.notes.pop(id)
        state.waiting_bytes -= state.note_bytes.pop(id)
        if state.backlog.exceeds(_NOTES_WAIT_OVER + _WAITING_BYTES):
            notes = [notes[-1]]
        for frames in notes:
            self._socket.send([peer, wire.pack(Note(id)), *frames], state.backlog)

    def catch_up(self) -> list[bytes]:
        """Send the waiting notes of the peers that read again. Returns those peers."""
        caught_up = [
            peer for peer in self.behind if not self._peers[peer].backlog.exceeds(_NOTES_WAIT_OVER // 2)
        ]
        for peer in caught_up:
            self.behind.remove(peer)
            state = self._peers[peer]
            try:
                for id in list(state.notes):
                    self._release(peer, state, id)
            except zmq.ZMQError:
                self.forget(peer)  # the next ping tells the core
        return caught_up

    def forget(self, peer: bytes) -> None:
        """Its backlog stays counted, since a dismissed peer may still be connected."""
        if state := self._peers.get(peer):
            self._peers[peer] = _Peer(state.backlog, dismissed=state.dismissed)
        self.behind.discard(peer)

    def tidy(self, *known: Container[bytes]) -> None:
        """Drop what is kept about peers that the core does not know, and that have nothing coming."""
        for peer, state in list(self._peers.items()):
            if not any(peer in peers for peers in known) and not state.backlog.exceeds(Backlog.STEP):
                del self._peers[peer]
                self.behind.discard(peer)
