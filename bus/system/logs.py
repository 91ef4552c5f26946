"""One bounded log per worker name, and the timing lines of PI_MCP_LOG=1."""

import os
import re
import time
from contextlib import suppress

from ..errors import Fault
from . import paths
from .limits import limit

TRACING = os.environ.get("PI_MCP_LOG") == "1"


def log_path(name: str) -> str:
    safe = re.sub(r"[^\w.-]", lambda match: f"%{ord(match[0]):02X}", name, flags=re.ASCII)
    return os.path.join(paths.state_dir("logs"), f"{safe[:200]}.log")


class Log:
    """Several processes may write at once. A full log becomes NAME.log.1, replacing the one before."""

    def __init__(self, name: str) -> None:
        self._path = log_path(name)

    def write(self, data: bytes) -> None:
        with suppress(OSError):  # a full disk must not stop the work
            fd = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            try:
                os.write(fd, data)
                if os.fstat(fd).st_size > limit("MAX_LOG_BYTES"):
                    os.replace(self._path, f"{self._path}.1")
            finally:
                os.close(fd)

    def delete(self) -> None:
        for path in (self._path, f"{self._path}.1"):
            with suppress(OSError):
                os.unlink(path)

    def say(self, text: str) -> None:
        self.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} pipeyard: {text}\n".encode(errors="replace"))


def trace_name(request_id: str | None) -> str:
    """What to follow a request by, or nothing if timing lines are off."""
    return (request_id or os.urandom(4).hex())[:256] if TRACING else ""


def trace(name: str, step: str) -> None:
    """One step of a request's way through the processes, in the log `trace`. It holds no content."""
    with suppress(Fault):
        Log("trace").write(f"{time.time():.6f} request={name!r} pid={os.getpid()} {step}\n".encode())


class LogReader:
    """Reads what has been added to a log, following it through rotation."""

    def __init__(self, name: str) -> None:
        self._path = log_path(name)
        self._read: dict[tuple[int, bytes], int] = {}  # by inode and first bytes, as inodes are reused

    def read(self) -> str:
        data, read = b"", dict[tuple[int, bytes], int]()
        for path in (f"{self._path}.1", self._path):
            with suppress(OSError), open(path, "rb") as file:
                identity = (os.fstat(file.fileno()).st_ino, file.read(20))
                file.seek(read.get(identity) or self._read.get(identity, 0))
                data += file.read()
                read[identity] = file.tell()
        self._read = read
        return data.decode(errors="replace")
