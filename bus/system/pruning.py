"""The end of the files in the state folder that no store accounts for."""

import math
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress

from . import paths
from .limits import limit
from .wall_clock import trusted_time

_DAY = 24 * 3600
_DRAFT = re.compile(r"\.[0-9a-f]{12}\.tmp\Z")  # of `write_atomically`, whose process may be killed
_DRAFT_SECONDS = 600
# Days since the last write. A server or a session that is still in use writes its files anew.
_KEPT_DAYS = {
    "spool": 1,  # left by processes that were killed
    "logs": 30,
    "server-lists": 30,
    "catalogs": 30,  # the lists of 0.2
    "visitors": 30,
    "took-roots": 30,
    "first-copies": 30,
}


def prune() -> None:
    now, state = trusted_time(), paths.state_dir()
    for folder, inner, names in os.walk(state):
        if folder != state:
            inner.clear()  # whatever lies deeper is not ours to judge
        files: list[tuple[float, int, str]] = []
        for name in names:
            with suppress(OSError):
                status = os.stat(path := os.path.join(folder, name))
                files.append((status.st_mtime, status.st_size, path))
        for path in _ended(os.path.relpath(folder, state), files, now):
            with suppress(OSError):
                os.unlink(path)


def _ended(folder: str, files: list[tuple[float, int, str]], now: float) -> Iterator[str]:
    seconds, room = _KEPT_DAYS.get(folder, math.inf) * _DAY, math.inf
    if folder == "originals":
        seconds, room = limit("KEEP_SECONDS"), limit("KEEP_BYTES")
    for position, (written, size, path) in enumerate(sorted(files, reverse=True)):
        room -= size
        is_abandoned = _DRAFT.search(path) and written < time.time() - _DRAFT_SECONDS
        is_open = os.path.basename(path) == "supervisor.log"  # as the supervisor's stderr
        if is_abandoned or (written < now - seconds and not is_open) or (position and room < 0):
            yield path
