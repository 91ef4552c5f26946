"""Large values of a store, kept as files beside it. In the database, one would hold its only write lock."""

import mmap
import os
import time
from collections.abc import Container
from contextlib import suppress
from typing import cast

from ..errors import STORE_FAILED, Refused
from . import paths

LARGE = 1 << 20
_ORPHAN_SECONDS = 600  # a younger file may be waiting for its row


class Blobs:
    def __init__(self, folder: str) -> None:
        self._folder = folder

    def _path(self, name: str) -> str:
        return os.path.join(paths.state_dir(self._folder), name)

    def save(self, name: str, data: bytes) -> None:
        """This blocks until it is on the disk."""
        try:
            paths.write_atomically(self._path(name), data)
        except OSError as error:
            cause = f"Cannot write to {self._path('')}: {error.strerror}."
            raise Refused(STORE_FAILED, f"{cause} Check that the disk has room.") from None

    def load(self, name: str) -> bytes | None:
        """Mapped, so that whoever sends or uses it does the reading. None if it is gone."""
        try:
            with open(self._path(name), "rb") as file:
                return cast(bytes, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        except (FileNotFoundError, ValueError):  # an empty file cannot be mapped
            return None
        except OSError as error:
            raise Refused(STORE_FAILED, f"Cannot read {self._path(name)}: {error.strerror}.") from None

    def delete(self, name: str) -> None:
        with suppress(OSError):
            os.unlink(self._path(name))

    def prune(self, kept: Container[str]) -> None:
        with suppress(OSError):
            for entry in list(os.scandir(self._path(""))):
                if entry.name not in kept and entry.stat().st_mtime < time.time() - _ORPHAN_SECONDS:
                    self.delete(entry.name)
