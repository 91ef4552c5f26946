"""Which Pipeyard this is. A version number is not enough: an install can be changed, moved or deleted."""

import os
import sys
import time
import zlib
from functools import cache, lru_cache
from typing import NamedTuple

from .. import VERSION

_SOURCE_FOLDERS = ("adapters", "bus", "supervisor", "workers")
_SOURCE_SUFFIXES = (".py", ".ts")


class Build(NamedTuple):
    version: str
    python: str
    folder: str  # holds the source folders
    content: str  # a checksum of the names, sizes and times of the files; empty if they are gone
    written: int  # the time of the newest file, in nanoseconds

    def as_now(self) -> "Build":
        """What its place holds now. This reads no file, only their listings."""
        return _read(self.version, self.python, self.folder)

    def is_intact(self) -> bool:
        """Whether a process that it starts now would run the same code."""
        return self.as_now() == self

    def gives_way_to(self, other: "Build") -> bool:
        """Between two intact installs this holds in one direction at most, so they never take turns."""
        if not os.path.exists(other.python) or not other.content:
            return False  # it could not start a successor
        if not self.is_intact():
            return True
        if (self.version, os.path.dirname(self.python)) == (other.version, os.path.dirname(other.python)):
            return False  # its successor would be the same code again
        return (version_number(self.version), self.written) < (version_number(other.version), other.written)


def version_number(version: str) -> list[int]:
    return [int(part) for part in version.split(".") if part.isdecimal()]


@cache
def ours() -> Build:
    """This process's build, as it was when first asked for."""
    folder = os.path.dirname(os.path.dirname(os.path.dirname(os.path.realpath(__file__))))
    return _read(VERSION, sys.executable, folder)


def ours_is_intact() -> bool:
    return _is_intact_during(int(time.monotonic()))


@lru_cache(maxsize=1)
def _is_intact_during(_second: int) -> bool:
    return ours().is_intact()


def _read(version: str, python: str, folder: str) -> Build:
    checksum, written, pending = 0, 0, [os.path.join(folder, name) for name in _SOURCE_FOLDERS]
    try:
        os.stat(python)
        for current in pending:
            with os.scandir(current) as entries:
                for entry in entries:
                    if entry.name.endswith(_SOURCE_SUFFIXES) and entry.is_file():
                        status = entry.stat()
                        checksum += zlib.crc32(
                            ascii((entry.name, status.st_size, status.st_mtime_ns)).encode()
                        )
                        written = max(written, status.st_mtime_ns)
                    elif entry.name not in ("__pycache__", "node_modules") and entry.is_dir(
                        follow_symlinks=False
                    ):
                        pending.append(entry.path)
    except OSError:
        return Build(version, python, folder, "", 0)
    return Build(version, python, folder, f"{checksum:x}", written)
