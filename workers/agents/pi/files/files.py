"""The only writes: a new session file, a change of its working folder, a move to the trash, and the move back."""

import os
import re
import secrets
import stat
import uuid
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from .....bus import codec, errors
from .....bus.errors import Fault
from .....bus.system.paths import flush_to_disk, write_atomically
from .catalog import Session, identify, session_id
from .records import Header, parse, timestamp

TRASH = ".pi-mcp-trash"


@dataclass(frozen=True)
class Trashed:
    """Kept as `<trash>/<token>/<file name>`. The path says it all, so no index can fall out of step."""

    token: str
    path: str
    session: Session  # As it was, and will be again.
    deleted_ns: int


def create(root: str, cwd: str, *, flat: bool) -> Session:
    # Pi's own naming, so that `pi --resume` in that project offers the session.
    folder = root if flat else os.path.join(root, "--" + re.sub(r"[/\\:]", "-", cwd[1:]) + "--")
    header = Header(str(uuid.uuid4()), cwd)
    now = timestamp()
    path = os.path.join(folder, f"{re.sub('[:.]', '-', now)}_{header.id}.jsonl")
    line = codec.dumps({"type": "session", "version": 3, "id": header.id, "timestamp": now, "cwd": cwd})
    with _reporting(f"create a session in {folder}"):
        os.makedirs(root, 0o700, exist_ok=True)
        _private_folder(folder)
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(line + b"\n")
            file.flush()
            flush_to_disk(file.fileno())
        _sync(folder)
        return Session(session_id(path, header.id), path, header, os.stat(path).st_mtime_ns)


def set_cwd(session: Session, cwd: str) -> None:
    """Pi works in the folder that the header names, and will not start without it. Pi must have exited first."""
    with session.open() as file, _reporting(f"change the folder of session {session.id}"):
        file.seek(0)
        header = next(entry for entry in map(parse, file) if entry is not None)
        write_atomically(session.path, codec.dumps(header | {"cwd": cwd}) + b"\n" + file.read())


def trash(session: Session) -> str:
    """Returns the restore token. Pi must have exited first, or it recreates the file without a header."""
    folder, name = os.path.split(session.path)
    token = "rt_" + secrets.token_hex(16)
    holder = os.path.join(folder, TRASH, token)
    with session.open(), _reporting(f"move session {session.id} to the trash"):
        _private_folder(os.path.dirname(holder))
        _private_folder(holder)
        os.rename(session.path, os.path.join(holder, name))
        _sync(holder, os.path.dirname(holder), folder)
    return token


def trashed(roots: Sequence[str]) -> Iterator[Trashed]:
    for root in roots:
        for folder, children, _ in os.walk(root):
            if TRASH in children and not os.path.islink(bin_path := os.path.join(folder, TRASH)):
                yield from _contents(folder, bin_path)
            children[:] = [name for name in children if not name.startswith(".")]


def restore(item: Trashed) -> Session:
    target = item.session.path
    if os.path.lexists(target):
        raise Fault(
            errors.RESTORE_CONFLICT, f"Another file is now at {target}; move it away and restore again."
        )
    with _reporting(f"restore session {item.session.id}"):
        os.rename(item.path, target)
        _sync(os.path.dirname(target))
    with suppress(OSError):
        os.rmdir(os.path.dirname(item.path))
    return item.session


def _contents(folder: str, bin_path: str) -> Iterator[Trashed]:
    for holder, _, names in os.walk(bin_path):
        if os.path.dirname(holder) != bin_path:
            continue
        for name in names:
            path = os.path.join(holder, name)
            if session := identify(path, known_as=os.path.join(folder, name)):
                with suppress(FileNotFoundError):  # Restored in the meantime.
                    yield Trashed(os.path.basename(holder), path, session, os.stat(holder).st_mtime_ns)


def _private_folder(path: str) -> None:
    with suppress(FileExistsError):
        os.mkdir(path, 0o700)
    if not stat.S_ISDIR(os.lstat(path).st_mode):  # Discovery would never look behind a link.
        raise Fault(errors.OPERATION_FAILED, f"{path} is a link or a file; replace it with a real folder.")


def _sync(*folders: str) -> None:
    # A receipt will say that this happened, so it has to outlast a power cut.
    for folder in folders:
        with suppress(OSError):  # Some file systems cannot sync a folder.
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                flush_to_disk(descriptor)
            finally:
                os.close(descriptor)


@contextmanager
def _reporting(action: str) -> Generator[None]:
    try:
        yield
    except OSError as error:
        raise Fault(
            errors.OPERATION_FAILED,
            f"Could not {action} ({error.strerror}); check the folder's permissions and free space.",
        ) from None
