"""Finding session files. Nothing here reads past a header."""

import hashlib
import os
import stat
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO

from .....bus import errors
from .....bus.errors import Fault
from ....config.grants import not_found
from .records import Header, open_session, read_header


@dataclass(slots=True)
class Session:
    id: str
    path: str
    header: Header
    modified_ns: int = 0
    stand_in: str | None = None  # where the header is, while Pi has yet to write the file

    @property
    def cwd(self) -> str | None:
        return self.header.cwd

    @contextmanager
    def open(self) -> Generator[BinaryIO]:
        """Open for reading, provided that the file still has the header that grants were checked on."""
        try:
            with open_session(self.stand_in or self.path) as file:
                if read_header(file) != self.header:
                    raise not_found()
                yield file
        except FileNotFoundError:
            raise not_found() from None
        except OSError as error:
            raise Fault(
                errors.INVALID_SESSION,
                f"Session {self.id} cannot be read ({error.strerror}); check its file.",
            ) from None


def session_id(path: str, header_id: str) -> str:
    digest = hashlib.sha256(os.fsencode(path) + b"\0" + header_id.encode(errors="replace"))
    return "ps_" + digest.hexdigest()[:32]


def identify(path: str, *, known_as: str | None = None) -> Session | None:
    """The session in a file. `known_as` is the path that names it, where that is another."""
    try:
        status = os.lstat(path)
        if not stat.S_ISREG(status.st_mode) or status.st_nlink != 1:
            return None
        with open_session(path) as file:
            header = read_header(file)
    except OSError:
        return None
    if header is None:
        return None
    path = known_as or path
    return Session(session_id(path, header.id), path, header, status.st_mtime_ns)


# By file name: change time, size, and the session if the file is one.
_Listing = dict[str, tuple[int, int, Session | None]]


class Catalog:
    """Caches headers, so that a scan costs one stat for each file that did not change."""

    def __init__(self) -> None:
        self._roots: dict[str, dict[str, _Listing]] = {}
        self._paths: dict[str, str] = {}

    def scan(self, roots: Sequence[str]) -> list[Session]:
        found: list[Session] = []
        for root in roots:
            before = self._roots.get(root, {})
            after: dict[str, _Listing] = {}
            pending = [root]
            while pending:
                folder = pending.pop()
                after[folder] = self._scan_folder(folder, before.get(folder, {}), pending, found)
            self._roots[root] = after
        if len(self._paths) > 2 * len(found) + 10_000:  # Mostly deleted sessions by now.
            self._paths = {session.id: session.path for session in found}
        return found

    def find(self, roots: Sequence[str], wanted: str) -> Session | None:
        """A known session is checked afresh, without a scan."""
        path = self._paths.get(wanted)
        if path and any(is_discoverable(root, path) for root in roots):
            session = identify(path)
            if session and session.id == wanted:
                return session
        session = next((session for session in self.scan(roots) if session.id == wanted), None)
        if session:
            self._paths[wanted] = session.path
        return session

    def _scan_folder(
        self, folder: str, before: _Listing, pending: list[str], found: list[Session]
    ) -> _Listing:
        after: _Listing = {}
        try:
            # Through a descriptor each stat resolves one name, not the whole path.
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        except OSError:
            return after
        try:
            for item in os.scandir(descriptor):
                name = item.name
                known = before.get(name)
                try:
                    if name[0] == ".":
                        continue
                    if item.is_dir(follow_symlinks=False):
                        pending.append(os.path.join(folder, name))
                        continue
                    if known is None and not name.endswith(".jsonl"):
                        continue
                    status = item.stat(follow_symlinks=False)
                except OSError:
                    continue
                # The change time also moves on a new hard link, a rename or a chmod.
                if known is None or known[0] != status.st_ctime_ns or known[1] != status.st_size:
                    session = identify(os.path.join(folder, name))
                    known = (status.st_ctime_ns, status.st_size, session)
                    if session:
                        self._paths[session.id] = session.path
                after[name] = known
                if known[2] is not None and status.st_nlink == 1:
                    found.append(known[2])
        except OSError:  # The folder went away during the scan.
            pass
        finally:
            os.close(descriptor)
        return after


def is_discoverable(root: str, path: str) -> bool:
    """Whether a scan of `root` would reach `path`, which may be known from another owner's roots."""
    prefix = os.path.join(root, "")
    return path.startswith(prefix) and "/." not in path[len(prefix) - 1 :] and os.path.realpath(path) == path
