"""Where Pipeyard keeps its files. Every command imports this, so it needs only light modules."""

import fcntl
import os
import stat
import sys
from functools import lru_cache

from ..errors import INVALID_CONFIG, UNAVAILABLE, Fault, Refused

_SOCKET_PATH_BYTES = 100  # macOS stops at 103, Linux at 107
SOCKET_VARIABLE = "PIPEYARD_SOCKET"
MOUNTED_SOCKET = "/run/pipeyard-session/bus.sock"  # on Linux, so that it is found without the variable too


def _folder(xdg_variable: str, default: str) -> str:
    """The folder that platformdirs would name, without the 18 ms of importing it."""
    if base := os.environ.get(xdg_variable, "").strip():
        return os.path.join(base, "pipeyard")
    base = "~/Library/Application Support" if sys.platform == "darwin" else default
    return os.path.join(os.path.expanduser(base), "pipeyard")


def home() -> str | None:
    if not (chosen := os.environ.get("PIPEYARD_HOME")):
        return None
    chosen = os.path.expanduser(chosen)
    return _resolved_once(chosen) if os.path.isabs(chosen) else os.path.realpath(chosen)


@lru_cache(maxsize=4)
def _resolved_once(path: str) -> str:
    """One request asks for the home a dozen times. And a process must not change homes with a link."""
    return os.path.realpath(path)


def config_dir() -> str:
    return home() or _folder("XDG_CONFIG_HOME", "~/.config")


def state_dir(*parts: str) -> str:
    """An owner-only folder in the state, which is made if need be."""
    chosen = home()
    folder = private(os.path.join(chosen, "state") if chosen else _folder("XDG_STATE_HOME", "~/.local/state"))
    return private(os.path.join(folder, *parts)) if parts else folder


def state_file(name: str) -> str:
    return os.path.join(state_dir(), name)


def state_id() -> str:
    """A short name for this very state folder. One at the same path in a container, or a copy, has another."""
    status = os.stat(state_dir())
    return _short(f"{os.uname().nodename} {status.st_dev} {status.st_ino}")


def _short(text: str) -> str:
    from hashlib import sha256

    return sha256(os.fsencode(text)).hexdigest()[:16]


def session_socket_path(session_id: str) -> str:
    """Outside its sandbox. It is alone in its folder, which is mounted inside."""
    name = _short(f"{os.path.realpath(state_dir())} {session_id}")
    path = os.path.join(os.path.realpath(state_dir()), "sockets", name, "bus.sock")
    if len(os.fsencode(path)) > _SOCKET_PATH_BYTES or not path.isascii():
        path = os.path.join(private(f"/tmp/pipeyard-{os.getuid()}", links=False), name, "bus.sock")
    private(os.path.dirname(path))
    return path


def confined_socket() -> str | None:
    """In a sandbox of ours, the session's own socket."""
    return os.environ.get(SOCKET_VARIABLE) or (MOUNTED_SOCKET if os.path.exists(MOUNTED_SOCKET) else None)


def in_agents_sandbox() -> bool:
    """Codex and Claude Code tell their commands so."""
    return any(map(os.environ.get, ("CODEX_SANDBOX", "CODEX_SANDBOX_NETWORK_DISABLED", "SANDBOX_RUNTIME")))


def blocked(what: str) -> Refused:
    fix = "Use Pipeyard's MCP tools, which run outside it, or run this command without the sandbox."
    return Refused(UNAVAILABLE, f"This runs in a sandbox that blocks Pipeyard's socket: {what}. {fix}")


def socket_path() -> str:
    if confined := confined_socket():
        return confined
    path = os.path.join(os.path.realpath(state_dir()), "bus.sock")
    if len(os.fsencode(path)) <= _SOCKET_PATH_BYTES and path.isascii():
        return path
    # Not TMPDIR: every caller must arrive at the same place, whatever its environment.
    return os.path.join(
        private(f"/tmp/pipeyard-{os.getuid()}", links=False), f"{_short(os.path.dirname(path))}.sock"
    )


def private(folder: str, *, links: bool = True) -> str:
    try:
        if not os.path.isdir(folder):
            os.makedirs(os.path.dirname(folder), 0o700, exist_ok=True)
            os.makedirs(folder, 0o700, exist_ok=True)
        status = os.stat(folder, follow_symlinks=links)
        if status.st_uid != os.getuid() or not stat.S_ISDIR(status.st_mode):
            raise Fault(INVALID_CONFIG, f"{folder} is not a folder of yours. Point PIPEYARD_HOME at one.")
        if status.st_mode & 0o077:
            os.chmod(folder, 0o700)
    except OSError as error:
        if in_agents_sandbox():
            raise blocked(f"{folder} cannot be used") from None
        cause = f"Cannot use the folder {folder}: {error.strerror}."
        raise Fault(INVALID_CONFIG, f"{cause} Point PIPEYARD_HOME at one that you can write.") from None
    return folder


def flush_to_disk(fd: int) -> None:
    """Make what was written outlast a power cut. On macOS, `fsync` leaves it in the drive's cache."""
    if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
        try:
            fcntl.fcntl(fd, full_sync)
            return
        except OSError:
            pass  # network and some other file systems do not offer it
    os.fsync(fd)


def write_atomically(path: str, data: bytes, mode: int = 0o600, *, durable: bool = True) -> None:
    """Replace a file, so that readers see all of the old one or all of the new."""
    path = os.path.realpath(path)
    draft = f"{path}.{os.urandom(6).hex()}.tmp"
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(data)
            file.flush()
            if durable:
                flush_to_disk(file.fileno())
        os.replace(draft, path)
    except BaseException:
        if os.path.exists(draft):
            os.unlink(draft)
        raise
