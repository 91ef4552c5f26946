"""Who has used a server. When it starts afresh, each of them is told once that its state is gone."""

import hashlib
import os
from contextlib import suppress

from ....bus import codec
from ....bus.system import paths
from ....bus.wire import Route

_KEPT = 2000  # lines; the file is cut to this when it has grown by as many


class Visitors:
    """The file has a line for each client of each start of one entry in one project. It outlasts a crash."""

    def __init__(self, route: Route) -> None:
        self._path = os.path.join(paths.state_dir("visitors"), _short(route.family, route.scope))
        self._instance, self._revision = _short(route.key), _short(route.revision)
        self._present: dict[str, None] = {}  # oldest first
        self._added = 0
        # Another instance under the same revision runs beside this one, with other variables.
        # But a client has only one instance of its own.
        self._bereft = {
            line[0]
            for line in self._read()
            if route.client or line[1] == self._instance or line[2] != self._revision
        }

    def _read(self) -> list[list[str]]:
        try:
            with open(self._path, errors="replace") as file:
                lines = [words for line in file if len(words := line.split()) == 3]
            if len(lines) > 2 * _KEPT:
                kept = "".join(f"{' '.join(words)}\n" for words in lines[-_KEPT:])
                paths.write_atomically(self._path, kept.encode(), durable=False)
        except OSError:
            return []
        return lines

    def arrive(self, client: str) -> None:
        """Before its call is sent, since a call that dies with the server may have left state too."""
        if not client or client in self._present:
            return
        self._present[client] = None
        with suppress(OSError), open(self._path, "a") as file:
            file.write(f"{_short(client)} {self._instance} {self._revision}\n")
        self._added += 1
        if self._added % _KEPT == 0:
            self._present = dict.fromkeys(list(self._present)[-_KEPT:])
            self._read()

    def take_news(self, client: str) -> bool:
        """Whether the client has yet to hear of a restart. It is taken to hear of it now."""
        if not (self._bereft and client) or (name := _short(client)) not in self._bereft:
            return False
        self._bereft.remove(name)
        return True

    def start_afresh(self) -> None:
        self._bereft.update(map(_short, self._present))


def _short(*parts: str) -> str:
    return hashlib.sha256(codec.dumps(parts)).hexdigest()[:16]
