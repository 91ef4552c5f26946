"""Moves a job's own branches by compare-and-swap, also past the lock of a git that was killed."""

import asyncio
import os
import time
from contextlib import suppress
from pathlib import Path

from ....bus import errors
from ....bus.errors import Fault
from ....bus.system import repositories
from ...runtime.git import Git

_ABANDONED_SECONDS = 5  # git holds a ref's lock for a moment


async def tip_of(git: Git, branch: str) -> str | None:
    return await git.commit_of(f"refs/heads/{branch}")


async def holds(git: Git, tip: str, commit: str) -> bool:
    return tip == commit or await git.ask("merge-base", "--is-ancestor", commit, tip) is not None


def checkout_of(common: str, branch: str) -> str | None:
    """The folder in which it is checked out, or is being rebased or bisected."""
    ref, places = f"refs/heads/{branch}", repositories.worktrees_of(common)
    with suppress(OSError):
        if "bare=true" not in "".join(Path(common, "config").read_text(errors="replace").split()):
            places[os.path.dirname(common) if common.endswith("/.git") else common] = common
    for folder, records in places.items():
        for name in ("HEAD", "rebase-merge/head-name", "rebase-apply/head-name", "BISECT_START"):
            with suppress(OSError):
                if os.fsdecode(Path(records, name).read_bytes()).strip() in (f"ref: {ref}", ref, branch):
                    return folder
    return None


async def move(git: Git, common: str, branch: str, to: str, *, was: str, why: str) -> None:
    """With an empty `was`, it must not exist. Raises Fault."""
    await _clear_lock(f"{common}/refs/heads/{branch}.lock", to)
    await git.run("update-ref", "--create-reflog", "-m", f"pipeyard: {why}", f"refs/heads/{branch}", to, was)


async def unlock(common: str, branch: str) -> None:
    """For a task's branch, while its agent is at rest. Then only a git that was killed can have left a lock."""
    if await _clear_lock(f"{common}/refs/heads/{branch}.lock", None):
        await _clear_lock(f"{common}/packed-refs.lock", "")  # which a deletion takes next


async def delete(git: Git, common: str, branch: str, *, was: str) -> None:
    if checkout_of(common, branch):
        raise Fault(errors.GIT_FAILED, f"The branch {branch} is checked out.")
    await git.run("update-ref", "-d", f"refs/heads/{branch}", was)


async def _clear_lock(path: str, ours: str | None) -> bool:
    """It is removed once it has lain still, if it is empty or names the commit that we are writing."""
    with suppress(FileNotFoundError, NotADirectoryError):
        seen = os.stat(path)
        await asyncio.sleep(min(_ABANDONED_SECONDS, seen.st_mtime + _ABANDONED_SECONDS - time.time()))
        if os.stat(path).st_ctime_ns == seen.st_ctime_ns and (
            ours is None or os.fsdecode(Path(path).read_bytes()).strip() in ("", ours)
        ):
            os.unlink(path)
            return True
    return False
