"""What a launcher and the front say to each other. `link.h` says the same in C.

A frame is a header, a memo and data. The front may put a memo on any frame. The launcher keeps the last one
without reading it, along with the input that it has read, and gives both to whoever carries on the command.
"""

import os
import struct

VERSION = 1
HEADER = struct.Struct("=4I")  # the kind, a number, and the sizes of the memo and the data

# From the launcher
HELLO = 1  # number: VERSION. data: NUL-separated fields, see `front/invocation.py`
RESULT = 2  # number: errno or a count. It answers WRITE, READ, FILE and UNREAD
INPUT = 3  # after STREAM, each piece of standard input; an empty one is its end
INTERRUPT = 4  # Ctrl-C
PING = 5

# From the front
PONG = 6
WRITE = 7  # number: the descriptor
READ = 8  # number: the most bytes of standard input
FILE = 9  # data: a path. number: its greatest size. The result is an error unless it is a regular file
UNREAD = 10  # how many bytes wait on standard input
EXIT = 11  # number: the status
DIRECT = 12  # carry on in Python. The front has not acted on any input that is still kept
STREAM = 13  # from now on, send input as it comes, and take SIGINT and SIGTERM for a normal end
PASS = 14  # data for standard output. number: how many bytes of the kept input the memo now covers
PASS_IDLE = 15  # the same, when nobody is waiting for an answer: a lost front is then no hurry
LOG = 16  # data for standard error
BYE = 17  # the front is ending. As with DIRECT, but another front may carry on

# A launcher that executes Python says why in this variable, as WHY:FD:LOCK:ITS_OWN_PATH. Unless FD is -1,
# that file holds one frame: the memo, and the kept input, of which `number` bytes may have been acted on.
# Unless LOCK is -1, other launchers wait for a front until that descriptor is closed.
# A running launcher outlives upgrades, so this much must never change.
HANDOVER = "PIPEYARD_HANDOVER"
ABSENT = "absent"  # there is no front, and one would be welcome
DECLINED = "declined"
BACK = "back"  # from Python to the launcher, once it has started a front


def frame(kind: int, number: int = 0, memo: bytes = b"", data: bytes = b"") -> bytes:
    return HEADER.pack(kind, number, len(memo), len(data)) + memo + data


class Handover:
    """What an earlier attempt at this command left behind."""

    def __init__(self, why: str = "", memo: bytes = b"", kept: bytes = b"", doubted: int = 0) -> None:
        self.why, self.memo, self.kept, self.doubted = why, memo, kept, doubted
        self.launcher = ""  # the program to return to, if it can carry a whole MCP session
        self._lock: int | None = None

    @classmethod
    def take(cls) -> "Handover":
        """Out of this process's environment, so that no program that it starts finds it."""
        why, _, rest = os.environ.pop(HANDOVER, "").partition(":")
        fd, _, rest = rest.partition(":")
        lock, _, launcher = rest.partition(":")
        handover = cls(why)
        handover.launcher = launcher
        if lock.isdecimal():
            handover._lock = int(lock)
            os.set_inheritable(handover._lock, False)
        if fd.isdecimal():
            with open(int(fd), "rb") as file:
                _, handover.doubted, memo_size, kept_size = HEADER.unpack(file.read(HEADER.size))
                handover.memo, handover.kept = file.read(memo_size), file.read(kept_size)
        return handover

    def let_others_on(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
        self._lock = None

    def give_back(self, words: list[str]) -> None:
        """Become the launcher again. Raises OSError."""
        import tempfile

        with tempfile.TemporaryFile() as file:
            file.write(frame(HELLO, self.doubted, self.memo, self.kept))
            file.seek(0)
            os.set_inheritable(file.fileno(), True)
            env = {**os.environ, HANDOVER: f"{BACK}:{file.fileno()}:-1:"}
            os.execve(self.launcher, [self.launcher, *words], env)
