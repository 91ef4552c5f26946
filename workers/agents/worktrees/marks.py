"""The proof that we made a worktree. It lies among git's own records of it, so it ends when the worktree does."""

import os
from contextlib import suppress

from msgspec import Struct, field

from ....bus import codec
from ....bus.system import paths, repositories

_FILE = "pipeyard.json"
_TWIN = "pipeyard-link"  # a hard link to the worktree's .git file
# Git writes this lock before anything else, and we lift it last. So it marks a worktree that no session has had.
UNFINISHED = "Pipeyard has not finished this worktree, and will remove it"


class Mark(Struct):
    home: str  # another Pipeyard's sessions are unknown here, so its worktrees are not ours
    roots: list[str] = field(default_factory=list[str])  # each folder in which a session has known it
    # The files that we copied, with their stamps. A guard that came with the checkout has an empty one.
    files: dict[str, str] = field(default_factory=dict[str, str])
    submodules: dict[str, str] = field(default_factory=dict[str, str])  # the commit at which each began
    cloned: list[str] = field(default_factory=list[str])  # other commits that came with them, on no branch

    def is_copy(self, root: str, name: str) -> bool:
        """Whether we put that file there, and nobody has changed it since."""
        return self.files.get(name) == stamp(os.path.join(root, name))


def stamp(path: str) -> str | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return f"{status.st_size} {status.st_mtime_ns}"


def lock_of(records: str) -> str | None:
    """The reason for which the worktree is locked, which may be empty."""
    with suppress(OSError), open(f"{records}/locked", errors="replace") as file:
        return file.read().strip()
    return None


def read(records: str | None) -> Mark | None:
    """None unless we made the worktree, and finished it."""
    if records and lock_of(records) != UNFINISHED:
        with suppress(OSError, ValueError), open(f"{records}/{_FILE}", "rb") as file:
            if (mark := codec.decode(file.read(), Mark)).home == paths.state_dir():
                return mark
    return None


def of(root: str) -> Mark | None:
    return read(repositories.records_of(root))


def write(root: str, mark: Mark) -> None:
    if not (records := repositories.records_of(root)):
        raise FileNotFoundError(f"{root} is no longer a worktree")
    paths.write_atomically(f"{records}/{_FILE}", codec.dumps(mark))


def erase(records: str) -> None:
    os.unlink(f"{records}/{_FILE}")


def tether(root: str, records: str) -> None:
    with suppress(OSError):  # not every file system can
        os.link(f"{root}/.git", f"{records}/{_TWIN}")


def still_exists(records: str) -> bool:
    """Whether its folder is somewhere on the disk where it was made. False does not prove that it was deleted."""
    with suppress(OSError):
        return os.stat(f"{records}/{_TWIN}").st_nlink > 1
    return False
