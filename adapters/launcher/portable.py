"""The launcher of an install that had no C compiler. It does what `main.c` does, except that it leaves
MCP sessions to Python. It is on every command's path, so it imports next to nothing."""

import _socket
import errno
import os
import select
import stat
import sys

from . import protocol
from .protocol import HEADER, Handover

_FIRST_WAITS, _WAITS = (0.25, 0.75), (2.0, 8.0)  # seconds of silence before a ping, and after it


def _connect() -> _socket.socket | None:
    chosen, xdg = os.environ.get("PIPEYARD_HOME"), os.environ.get("XDG_STATE_HOME")
    default = "~/Library/Application Support" if sys.platform == "darwin" else "~/.local/state"
    state = f"{chosen}/state" if chosen else f"{xdg or default}/pipeyard"
    front = _socket.socket(_socket.AF_UNIX)
    try:
        path = os.readlink(os.path.expanduser(f"{state}/front"))
        if os.lstat(path).st_uid == os.geteuid():
            front.settimeout(sum(_FIRST_WAITS))
            front.connect(path)
            return front
    except OSError:
        front.close()
    return None


class _Conversation:
    def __init__(self, front: _socket.socket) -> None:
        self._front, self._waits = front, _FIRST_WAITS
        self.left = Handover(protocol.DECLINED)

    def say(self, kind: int, number: int = 0, data: bytes = b"") -> None:
        self._front.sendall(protocol.frame(kind, number, b"", data))

    def greet(self) -> None:
        terminals = sum(os.isatty(fd) << fd for fd in range(3))
        numbers = f"{os.getpid()} {terminals} 0 0 {len(sys.argv) - 1}"
        fields = [os.path.realpath(sys.argv[0]), os.getcwd(), numbers, *sys.argv[1:]]
        os.umask(umask := os.umask(0o077))
        fields.append(f"PIPEYARD_UMASK={umask:03o}")  # the first of a name counts
        fields += map("=".join, os.environ.items())
        self.say(protocol.HELLO, protocol.VERSION, os.fsencode("\0".join(fields) + "\0"))

    def _take(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            if not select.select([self._front], [], [], self._waits[0])[0]:
                self.say(protocol.PING)
            if not (piece := self._front.recv(size - len(data))):
                raise ConnectionResetError
            data += piece
        return bytes(data)

    def obey(self) -> int | None:
        """The exit status, or None if Python is to carry on. Raises OSError if the front is lost."""
        while True:
            kind, number, memo_size, data_size = HEADER.unpack(self._take(HEADER.size))
            self._waits = _WAITS
            self._front.settimeout(_WAITS[1])
            memo, data = self._take(memo_size), self._take(data_size)
            self.left.memo = memo or self.left.memo
            if kind in (protocol.EXIT, protocol.DIRECT):
                return number if kind == protocol.EXIT else None
            if kind != protocol.PONG:
                try:
                    number, data = self._perform(kind, number, data)
                except OSError as error:
                    number, data = error.errno or errno.EIO, b""
                self.say(protocol.RESULT, number, data)

    def _perform(self, kind: int, number: int, data: bytes) -> tuple[int, bytes]:
        if kind == protocol.WRITE:
            rest = memoryview(data)
            while rest:
                select.select([], [number], [])
                rest = rest[os.write(number, rest) :]
            return 0, b""
        if kind == protocol.READ:
            select.select([0], [], [])
            self.left.kept += (data := os.read(0, number))
            return 0, data
        if kind == protocol.FILE:
            if not stat.S_ISREG((status := os.stat(data)).st_mode) or status.st_size > number:
                return errno.EINVAL, b""
            with open(data, "rb") as file:
                return 0, file.read()
        from ...bus.system.spool import unread

        return unread(0), b""


def main() -> int:
    left = Handover(protocol.DECLINED)
    if os.environ.get("PIPEYARD_DIRECT", "") in ("", "0") and sys.stdin and sys.stdout and sys.stderr:
        left = Handover(protocol.ABSENT)
        if front := _connect():
            conversation = _Conversation(front)
            left = conversation.left
            try:
                try:
                    conversation.greet()
                    if (status := conversation.obey()) is not None:
                        return status
                except KeyboardInterrupt:
                    conversation.say(protocol.INTERRUPT)
                    select.select([front], [], [], _WAITS[0])
                    return 130
            except OSError:
                pass
            finally:
                front.close()
    from ..cli import main as cli

    return cli.main(left)
