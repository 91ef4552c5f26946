"""Pi writes a new session's file with its first prompt. Until then, an attached Pi leaves a header here."""

import os
from collections.abc import Iterator
from contextlib import suppress

from .....bus import codec
from .....bus.errors import Fault
from .....bus.system import paths
from .....bus.system.processes import start_time
from .catalog import Session, identify, is_discoverable, session_id


def announce(path: str, header_id: str, cwd: str, pid: int) -> None:
    if not os.path.exists(path):
        header = {"type": "session", "version": 3, "id": header_id, "cwd": cwd, "path": path, "pid": pid}
        with suppress(OSError, Fault):  # the session then shows with its first prompt
            paths.write_atomically(
                os.path.join(_folder(), session_id(path, header_id)), codec.dumps(header) + b"\n"
            )


def withdraw(id: str) -> None:
    with suppress(OSError, Fault):
        os.unlink(os.path.join(_folder(), id))


def sessions(roots: tuple[str, ...]) -> Iterator[Session]:
    for id in os.listdir(folder := _folder()):
        with suppress(OSError, ValueError), open(stand_in := os.path.join(folder, id), "rb") as file:
            header = codec.loads(file.read())
            if os.path.exists(path := header["path"]) or start_time(header["pid"]) is None:
                withdraw(id)
            elif any(is_discoverable(root, path) for root in roots):
                session = identify(stand_in, known_as=path)
                if session and session.id == id:
                    session.stand_in = stand_in
                    yield session


def _folder() -> str:
    return paths.state_dir("pi-unsaved")
