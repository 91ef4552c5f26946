"""An invocation in the front. Its launcher does the reading and writing."""

import io
import os
import socket
from typing import TYPE_CHECKING, BinaryIO

from ...bus.client import Client
from ...bus.pending import Pending, name_of
from ...bus.wire import ALWAYS, Caller
from ..cli.invocation import Invocation, MakeView, Stream, Trail
from ..launcher import protocol
from ..launcher.protocol import HEADER, Handover
from .eligibility import as_python_has_it

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

    from .sessions import Sessions

# Larger input is the caller's own work, and is not done in a process that everybody shares.
MOST_INPUT = 1 << 20
_CHUNK = 1 << 16


class Leave(BaseException):
    """The command begins again in the caller's own Python."""


class Gone(BaseException):
    """The launcher has been killed, or has given up on us."""


class Launcher:
    """The blocking side of a connection."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection

    def send(self, kind: int, number: int = 0, memo: bytes = b"", data: bytes = b"") -> None:
        try:
            self.socket.sendall(protocol.frame(kind, number, memo, data))
        except OSError:
            raise Gone from None

    def _take(self, size: int) -> bytes:
        try:
            data = self.socket.recv(size, socket.MSG_WAITALL) if size else b""
        except OSError:
            raise Gone from None
        if size and not data:
            raise Gone
        return data if len(data) == size else data + self._take(size - len(data))

    def receive(self) -> tuple[int, int, bytes, bytes]:
        kind, number, memo_size, data_size = HEADER.unpack(self._take(HEADER.size))
        rest = self._take(memo_size + data_size)
        if kind == protocol.PING:
            self.send(protocol.PONG)
        elif kind == protocol.INTERRUPT:
            raise KeyboardInterrupt
        return kind, number, rest[:memo_size], rest[memo_size:]

    def ask(self, kind: int, number: int = 0, memo: bytes = b"", data: bytes = b"") -> tuple[int, bytes]:
        self.send(kind, number, memo, data)
        while True:
            kind, number, _, data = self.receive()
            if kind == protocol.RESULT:
                return number, data


class InFront(Invocation):
    replaces_outdated = False

    def __init__(self, launcher: Launcher, memo: bytes, fields: bytes, spare: Client, sessions: "Sessions"):
        self.script, self._cwd, numbers, *rest = os.fsdecode(fields[:-1]).split("\0")
        pid, terminals, doubted, self._streams, count = map(int, numbers.split())
        entries = (entry.partition("=") for entry in reversed(rest[count:]))  # the first of a name counts
        env = {name: value for name, _, value in entries}
        super().__init__(
            rest[:count], as_python_has_it(env), pid, (fd for fd in range(3) if terminals >> fd & 1)
        )
        self._launcher, self._sessions = launcher, sessions
        self._spare: Client | None = spare
        self._handover = Handover(memo=memo, doubted=doubted)
        self._trail = Trail(self.nonce)
        self._read = 0
        self.fd = launcher.socket.fileno()

    @property
    def cwd(self) -> str:
        return self._cwd

    def need_own_process(self) -> None:
        raise Leave

    def _leave_if_harmless(self) -> None:
        if not (self._trail.sent or self._trail.wrote):
            raise Leave

    def read_some(self, most: int) -> bytes:
        if self._read > MOST_INPUT:
            self._leave_if_harmless()
        error, data = self._launcher.ask(protocol.READ, min(most, _CHUNK))
        if error:
            raise OSError(error, os.strerror(error))
        self._read += len(data)
        return data

    def open_input(self, path: str | None = None) -> BinaryIO:
        if path is None:
            return io.BufferedReader(_Stdin(self), _CHUNK)
        error, data = self._launcher.ask(protocol.FILE, MOST_INPUT, data=os.fsencode(path))
        if error:
            raise Leave  # it is large, or a stream, or Python will say what is wrong with it
        return io.BytesIO(data)

    def unread_input(self) -> int:
        return self._launcher.ask(protocol.UNREAD)[0]

    def send(self, stream: Stream, data: bytes) -> None:
        memo = b""
        if stream == 1 and not self._trail.wrote:
            self._trail.wrote = True
            memo = self._trail.packed()
        if error := self._launcher.ask(protocol.WRITE, stream, memo, data)[0]:
            raise OSError(error, os.strerror(error))

    def new_client(self, caller: Caller) -> Client:
        client, self._spare = self._spare or Client(), None
        client.caller, client.watcher = caller, self
        return client

    def serve_stdio(self, caller: Caller, make_view: MakeView) -> None:
        if not self._streams or 0 in self.terminals:
            raise Leave
        self._sessions.serve(self._launcher.socket, self._handover, self.new_client(caller), make_view)

    # The launcher learns of each request before it leaves, so that Python never sends one twice.

    def _remember(self, pending: Pending, *, in_doubt: bool) -> None:
        request, before = pending.request, dict(self._trail.sent)
        if in_doubt and not 0 < request.repeat < ALWAYS:
            self._trail.sent[name_of(request)] = request.ticket, pending.deadline
        else:
            self._trail.sent.pop(name_of(request), None)
        if self._trail.sent != before and not self._handover.memo:  # a resumed session keeps its own memo
            self._launcher.ask(protocol.WRITE, 1, self._trail.packed())

    def sending(self, pending: Pending) -> None:
        super().sending(pending)
        self._remember(pending, in_doubt=True)

    def learned(self, pending: Pending) -> None:
        self._remember(pending, in_doubt=pending.sent)
        if not pending.sent:
            raise Leave  # the supervisor is on its way out, and we go with it

    def finds_no_supervisor(self) -> None:
        raise Leave

    def wake(self) -> None:
        self._launcher.receive()


class _Stdin(io.RawIOBase):
    def __init__(self, remote: InFront) -> None:
        self._remote = remote

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        data = self._remote.read_some(len(view))
        view[: len(data)] = data
        return len(data)
