"""The files in a workspace that unconfined programs obey: Pipeyard's, git's, the agents' and their hosts'.

Those that exist are mounted read-only. Nothing can be mounted on a name that does not, short of leaving a
placeholder there. So a new one is passed over while a `Watch` lasts, and the watch then renames it.
"""

import itertools
import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct

from ....bus import codec
from ....bus.contracts.confinement import Policy
from ....bus.errors import Fault
from ....bus.system import paths, processes, repositories
from ....bus.system.files import read_text
from .folders import Folder

NAMES = (
    *("pipes.json", ".env", ".envrc", ".mcp.json", ".gitmodules", ".lfsconfig", ".worktreeinclude"),
    *(".husky", ".githooks", ".pre-commit-config.yaml", "lefthook.yml"),
    *(".claude", ".codex", ".gemini", ".geminiignore", ".qwen", ".qwenignore", ".pi", ".agents"),
    *(".opencode", "opencode.json", "opencode.jsonc", ".kilo", "kilo.json", "kilo.jsonc", ".openclaw"),
    *(".cursor", ".vscode", ".zed", ".windsurf", ".devin", ".kiro", ".roo"),
    *(".github/mcp.json", ".github/copilot", ".github/hooks"),
)
_TOPS = {name.split("/")[0] for name in (*NAMES, ".git")}
_OF_A_REPOSITORY = r"\.git(/(.+/)?(config|config\.worktree|commondir|alternates|hooks(/.+(?<!\.sample))?))?"
# Some file systems take .CLAUDE for .claude.
_GUARDED = re.compile(rf"(?is)(.*/)?(({'|'.join(map(re.escape, NAMES))})(/.*)?|{_OF_A_REPOSITORY})")
_DEPENDENCIES = ("node_modules", "site-packages")  # packages come with such files, and nobody works there
SUFFIX = ".from-sandbox"


def is_guarded(name: str) -> bool:
    """For a file's path inside a workspace."""
    name = re.sub(r"(?<![^/])\.env/", "", name)  # a folder of that name is a virtual environment
    return bool(_GUARDED.fullmatch(name)) and not name.endswith(SUFFIX)


def present(workspace: str) -> list[str]:
    """The real paths of those at its top, and of its submodules."""
    names = [name for name in (*NAMES, ".git") if name != ".env" or not os.path.isdir(f"{workspace}/.env")]
    with suppress(Fault):
        names += re.findall(r'(?m)^\s*path\s*=\s*"?(.+?)"?\s*$', read_text(f"{workspace}/.gitmodules"))
    found = (os.path.realpath(path) for name in names if os.path.exists(path := f"{workspace}/{name}"))
    return [path for path in found if path != workspace and repositories.is_within(path, workspace)]


class _Record(Struct):
    workspace: str
    protected: dict[str, int]  # the inode of each
    absent: list[str]  # further names that would be protected if they were there
    pid: int
    birth: str | None
    since: int = 0  # by the clock of file times

    def is_new(self, path: str) -> bool:
        if any(repositories.is_within(path, kept) for kept in self.protected):
            return False
        # Renaming a folder changes its own time, and not that of the files in it.
        is_at_top = any(repositories.is_within(path, f"{self.workspace}/{name}") for name in NAMES)
        with suppress(OSError):
            return os.lstat(path).st_ctime_ns >= self.since or (is_at_top and os.path.realpath(path) == path)
        return False


def watch(policy: Policy) -> "Watch":
    """Begin it before the confined program starts, and end it after. It and its methods raise OSError."""
    return _WorkspaceWatch(policy) if policy.workspace else Watch(policy)


class Watch:
    """Where nothing may be written, there is only what is hidden to look after."""

    def __init__(self, policy: Policy) -> None:
        self._hidden = {path: inode for path in policy.hidden if (inode := _inode(path))}

    def replaced(self) -> str | None:
        """A protected file that was replaced from outside, which takes its protection away."""
        return next((path for path, was in self._hidden.items() if _inode(path) not in (None, was)), None)

    def sweep(self) -> list[str]:
        """Only the top of the workspace, which is quick. Gives notices."""
        return []

    def end(self) -> list[str]:
        return []


def _inode(path: str) -> int | None:
    with suppress(OSError):
        return os.stat(path).st_ino
    return None


class _WorkspaceWatch(Watch):
    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        workspace, also_protected = policy.workspace, (*policy.read, *policy.hidden)
        self.notices = [notice for _, other in _records_around(workspace) for notice in _sweep(other)]
        self.notices += finish_abandoned(workspace)
        inner = [path for path in also_protected if path.startswith(workspace + os.sep)]
        absent = [os.path.relpath(path, workspace) for path in inner if not os.path.lexists(path)]
        protected = {
            path: os.stat(path).st_ino for path in (*present(workspace), *filter(os.path.exists, inner))
        }
        self._record = _Record(workspace, protected, absent, os.getpid(), processes.birth(os.getpid()))
        self._file = os.path.join(paths.state_dir("watched"), f"{os.urandom(8).hex()}.json")
        paths.write_atomically(self._file, codec.dumps(self._record), durable=False)
        self._record.since = os.stat(self._file).st_mtime_ns

    def replaced(self) -> str | None:
        changed = (path for path, was in self._record.protected.items() if _inode(path) != was)
        return next(changed, None) or super().replaced()

    def sweep(self) -> list[str]:
        notices, self.notices = self.notices, []
        return notices + _sweep(self._record)

    def end(self) -> list[str]:
        notices = self.notices + _sweep(self._record, everywhere=True)
        os.unlink(self._file)
        return notices


def finish_abandoned(folder: str) -> list[str]:
    """End the watches there whose processes have died. Gives notices."""
    notices: list[str] = []
    for file, record in _records_around(folder):
        if processes.birth(record.pid) != record.birth:
            notices += _sweep(record, everywhere=True)
            with suppress(FileNotFoundError):
                os.unlink(file)
    return notices


def is_planted(path: str) -> bool:
    """Whether a confined program may have written this file, or a link on the way to it."""
    for _, record in _records_around(os.path.realpath(os.path.dirname(path))) or _records_around(path):
        steps = (path, os.path.realpath(path), os.path.dirname(path))
        inner = [step for step in steps if step.startswith(record.workspace + os.sep)]
        if any(record.is_new(step) for step in inner if os.path.islink(step) or not os.path.isdir(step)):
            return True
    return False


def _records_around(path: str) -> list[tuple[str, _Record]]:
    found: list[tuple[str, _Record]] = []
    with suppress(OSError, Fault):
        for entry in list(os.scandir(os.path.join(paths.state_dir(), "watched"))):
            with suppress(OSError, ValueError), open(entry.path, "rb") as file:
                record = codec.decode(file.read(), _Record)
                record.since = entry.stat().st_mtime_ns
                if repositories.is_within(path, record.workspace) or repositories.is_within(
                    record.workspace, path
                ):
                    found.append((entry.path, record))
    return found


def _sweep(record: _Record, *, everywhere: bool = False) -> list[str]:
    workspace, notices = Folder(record.workspace), list[str]()
    with suppress(FileNotFoundError):
        tops = [top for top in os.listdir(record.workspace) if everywhere or top.lower() in _TOPS]
        found = (name for top in tops for name in _files(record, top))
        obeyed = (name for name in found if is_guarded(name) or _leads_to_guarded(record.workspace, name))
        for name in itertools.chain(record.absent, obeyed):
            if record.is_new(path := f"{record.workspace}/{name}"):
                aside = path + SUFFIX
                while os.path.lexists(aside):
                    aside += SUFFIX
                try:
                    workspace.rename(name, os.path.basename(aside))
                    notices.append(
                        f"{name} was written while a sandbox was open there, and programs outside would obey it. "
                        f"It is now {aside}. Read it before you rename it."
                    )
                except OSError as error:
                    notices.append(
                        f"Read {path} before you work there, as it could not be set aside: {error}."
                    )
    return notices


def _leads_to_guarded(workspace: str, name: str) -> bool:
    is_on_the_way = re.fullmatch(r"(?is)(.*/)?(\.github|\.git/.+)", name) and not name.endswith(SUFFIX)
    return bool(is_on_the_way) and os.path.islink(f"{workspace}/{name}")


def _files(record: _Record, top: str) -> Iterator[str]:
    pending = [top]
    while pending:
        path = f"{record.workspace}/{(name := pending.pop())}"
        if path in record.protected or (os.path.basename(name) in _DEPENDENCIES and not is_guarded(name)):
            continue
        with suppress(OSError):
            if not stat.S_ISDIR(mode := os.lstat(path).st_mode):
                yield name
                continue
            if not mode & stat.S_IRUSR:  # its files could still be opened by name
                os.chmod(path, mode | stat.S_IRUSR)
            pending += [f"{name}/{inner}" for inner in os.listdir(path)]
