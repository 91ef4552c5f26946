"""Starting the supervisor. Whoever holds the lock is the supervisor, or is about to start it."""

import errno
import fcntl
import json
import os
import sys
import threading
import time
from collections.abc import Generator, Mapping
from contextlib import contextmanager
from functools import lru_cache

from .. import VERSION
from ..errors import STORE_FAILED, UNAVAILABLE, Fault, Refused
from . import build, paths, restrictions

# The daemon outlives its first caller, so it keeps none of that caller's secrets.
_DESKTOP = ("DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "DBUS_SESSION_BUS_ADDRESS")  # for `notify`
_KEPT = ("PATH", "HOME", "LANG", "TMPDIR", "TZ", "PI_MCP_LOG", "LD_LIBRARY_PATH", *_DESKTOP)
_KEPT_PREFIXES = ("PIPEYARD_", "XDG_", "LC_", "PYTHON", "COVERAGE_", "OTEL_")
# As in workers/runtime/secrets.py, which is too dear to import here. A name is matched with a `_` after it.
_SECRET_WORDS = "KEY TOKEN SECRET PASS PW_ _PWD _PAT_ CREDENTIAL AUTH COOKIE DSN WEBHOOK HOOK_URL"
TAG = "PIPEYARD_TAG"  # tells which worker, and which of its programs, a process of ours comes from
INDEPENDENT = {TAG: "independent"}  # for a program that must outlive the worker that starts it
SESSION = "PIPEYARD_SESSION"  # the ID of the agent session in which a process runs
# A caller's umask travels with its environment, as far as the programs that run for it.
UMASK = "PIPEYARD_UMASK"
USUAL_UMASK = 0o022
_changing_umask = threading.Lock()
_DROPPED = (TAG, SESSION, UMASK, "PIPEYARD_INPUT_", "PIPEYARD_AS", "PIPEYARD_LIMITS")
# Of the operations and their envelope. In every release `status`, `down` and `upgrade` stay the same, and so
# does what starts and drives an agent, since a supervisor serves on through an upgrade while agents work.
REVISION = 2
PROCESS_RECORD = "processes.json"  # after a clean stop, it exists only if daemons were left running
TURNS_LOCK = "turns.lock"  # the sessions worker holds it while an agent is at work
JOBS_LOCK = "jobs.lock"  # and the jobs worker this one, while a job is


def take_lock(name: str = "supervisor.lock") -> int | None:
    """The locked descriptor, or None if another process holds it."""
    path = paths.state_file(name)
    try:
        lock = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        cause = f"Cannot open {path}: {error.strerror}."
        raise Fault(STORE_FAILED, f"{cause} Make it writable, or set PIPEYARD_HOME.") from None
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        return None
    return lock


def require_no_sandbox() -> None:
    """For a caller that could not connect. A supervisor that it started would be shut in with it."""
    import socket

    path = paths.socket_path()
    try:
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            probe.connect(path)
    except BlockingIOError:
        return  # it is crowded
    except OSError as error:
        if paths.confined_socket():
            raise Refused(
                UNAVAILABLE, f"This sandbox's own socket, {path}, is blocked or closed: {error.strerror}."
            ) from None
        if error.errno == errno.EPERM or paths.in_agents_sandbox():
            raise paths.blocked(f"{path} gives {error.strerror!r}") from None


def is_running() -> bool:
    return _is_held("supervisor.lock")


def should_replace() -> bool:
    """An outdated supervisor serves on while agents are at work. Their turns may last for hours, and one that is
    draining could not stop them, or take a person's approval."""
    return is_outdated() and not agents_are_at_work()


def agents_are_at_work() -> bool:
    return _is_held(TURNS_LOCK) or _is_held(JOBS_LOCK)


def _is_held(name: str) -> bool:
    lock = take_lock(name)
    if lock is not None:
        os.close(lock)
    return lock is None


def sign(lock: int, *, inherited: bool) -> None:
    """The first line is what every release reads. The second names the build, for that pid alone. The third has the
    restrictions that it `inherited` from whoever happened to start it. Those of a service are meant."""
    pid = os.getpid()
    lines = ([pid, *build.ours()[1:], REVISION], [pid, restrictions.of(pid) if inherited else {}])
    text = f"{VERSION} {pid}".ljust(63) + "\n" + "".join(f"{json.dumps(line)}\n" for line in lines)
    os.pwrite(lock, text.encode(), 0)  # in place, since a full disk may have no block for a new file


def is_outdated() -> bool:
    """Whether the supervisor that last signed the lock should give way to this build, or to this caller."""
    try:
        return _gives_way(_signature(), int(time.monotonic()))
    except (IndexError, ValueError, TypeError):
        return False


def is_foreign() -> bool:
    """Whether that supervisor and its workers would not understand our operations."""
    signature = _signature()
    return bool(signature) and f", {REVISION}]\n" not in signature


def require_our_revision() -> None:
    if is_foreign():
        cause = "The supervisor is of another release of Pipeyard, and stays while its agents are at work."
        raise Refused(UNAVAILABLE, f"{cause} Try again when they have finished, or run `pipeyard down`.")


def _signature() -> str:
    try:
        with open(paths.state_file("supervisor.lock")) as file:
            return file.read()
    except (OSError, ValueError):
        return ""


@lru_cache(maxsize=1)
def _gives_way(signature: str, _second: int) -> bool:
    """Clients ask before each request, so a verdict is kept for the rest of its second."""
    first, second, *_ = [*signature.split("\n"), ""]
    version, pid = first.split()
    if not second.startswith(f"[{pid},"):  # signed by a release that did not name its build
        return build.version_number(version) <= build.version_number(VERSION)
    theirs, ours = build.Build(version, *json.loads(second)[1:5]), build.ours()
    if (inherited := inherited_restrictions()) and restrictions.are_tighter(
        inherited, restrictions.of(os.getpid())
    ):
        return not ours.gives_way_to(theirs)  # or that would replace its successor again
    return theirs.gives_way_to(ours)


def inherited_restrictions() -> restrictions.Restrictions:
    """Those of the supervisor that last signed the lock."""
    first, _, third, *_ = [*_signature().split("\n"), "", ""]
    return json.loads(third)[1] if third.startswith(f"[{first.strip().rpartition(' ')[2]},") else {}


def own_environment() -> dict[str, str]:
    """This process's, as a caller sends it."""
    # It cannot be read without being set, and another thread may make a file meanwhile.
    with _changing_umask:
        os.umask(umask := os.umask(0o077))
    return {**os.environ, UMASK: f"{umask:03o}"}


def umask_of(env: Mapping[str, str]) -> int:
    given = env.get(UMASK, "")
    return int(given, 8) if len(given) == 3 and set(given) <= set("01234567") else USUAL_UMASK


@contextmanager
def callers_umask(env: Mapping[str, str]) -> Generator[None]:
    """Around the making of a caller's files. It holds for the whole process, so await nothing inside."""
    with _changing_umask:
        before = os.umask(umask_of(env))
        try:
            yield
        finally:
            os.umask(before)


def _is_kept(name: str) -> bool:
    if name.startswith("PIPEYARD_") and any(word in f"{name.upper()}_" for word in _SECRET_WORDS.split()):
        return False
    return (name in _KEPT or name.startswith(_KEPT_PREFIXES)) and not name.startswith(_DROPPED)


def daemon_environment() -> dict[str, str]:
    env = {name: value for name, value in os.environ.items() if _is_kept(name)}
    if home := paths.home():
        env["PIPEYARD_HOME"] = home
    if search := env.get("PYTHONPATH"):
        # An empty or relative entry means the first caller's folder, which may hold a stranger's code.
        env["PYTHONPATH"] = os.pathsep.join(filter(os.path.isabs, search.split(os.pathsep)))
    return env


def module_command(module: str, *arguments: str) -> list[str]:
    """Runs one of our modules. -P keeps the working directory off the import path."""
    return [sys.executable, "-P", "-m", f"pipeyard.{module}", *arguments]


def python_command() -> list[str]:
    """Runs `pipeyard` in this Python, without the launcher."""
    return [sys.executable, "-P", "-m", "pipeyard"]


def own_command() -> list[str]:
    """Runs this install's `pipeyard`. The launcher is preferred, since it needs no Python of its own."""
    launcher = os.path.join(os.path.dirname(sys.executable), "pipeyard")
    return [launcher] if os.path.exists(launcher) else python_command()


def start_supervisor() -> bool:
    """Start one and wait until it listens. False if another process has the lock."""
    import subprocess

    lock = take_lock()
    if lock is None:
        return False
    try:
        # It detaches, and closes these pipes once it is listening or has said why not.
        started = subprocess.run(
            module_command("supervisor", str(lock)),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            cwd="/",
            env=daemon_environment() | INDEPENDENT,
            pass_fds=[lock],
            start_new_session=True,
            timeout=60,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Refused(UNAVAILABLE, f"The supervisor did not start: {error}") from None
    finally:
        os.close(lock)
    code, _, message = started.stdout.decode(errors="replace").strip().partition(": ")
    if message:
        raise Refused(code, message)
    if code != "ready" and started.stderr:
        cause = started.stderr.decode(errors="replace").strip()[-2000:]
        raise Refused(UNAVAILABLE, f"The supervisor did not start: {cause}")
    return True
