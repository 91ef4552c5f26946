"""The folders that a job makes for itself, and the removal of its tasks' worktrees."""

import asyncio
import os
import shutil
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from ....bus.system import repositories
from ...agents.worktrees import contents, marks
from ...runtime.sandbox.folders import remove_tree
from . import branches
from .site import Stage

_SHA1_DIGITS = 40
_REMOVED = ".removed"  # a worktree is renamed first, so that a half of it is never taken for a change


@asynccontextmanager
async def clean(stage: Stage, commit: str, *, confined: bool) -> AsyncGenerator[str]:
    """A new checkout of a commit. Its repository is its own, and only borrows the user's objects and tags."""
    root, common = stage.site.scratch("merge"), stage.site.common
    await remove(stage, root)
    try:
        os.makedirs(root)
        own = stage.git.at(root)
        hashing = "sha1" if len(commit) == _SHA1_DIGITS else "sha256"
        files = own.with_variables(GIT_DEFAULT_REF_FORMAT="files")
        await files.run("init", "-q", "--template=", f"--object-format={hashing}")
        tags = await stage.git.run("for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")
        for name, text in (("objects/info/alternates", f"{common}/objects"), ("HEAD", commit)):
            Path(root, ".git", name).write_bytes(os.fsencode(f"{text}\n"))
        Path(root, ".git/packed-refs").write_bytes(os.fsencode(tags))
        with suppress(FileNotFoundError):
            shutil.copy(f"{common}/shallow", f"{root}/.git")
        # The user's git writes the files, since it has the filters and can fetch what a partial clone lacks.
        users = await stage.git_for(root, common, confined=confined)
        users = users.with_variables(GIT_INDEX_FILE=f"{root}/.git/index")
        await users.run(
            "read-tree", "--reset", "-u", "--no-recurse-submodules", "--no-sparse-checkout", commit
        )
        if os.path.exists(f"{root}/.gitmodules"):
            await contents.clone_submodules(own, stage.git, marks.Mark(""))
        await contents.copy_included(own, stage.git, marks.Mark(""))
        yield root
    finally:
        await remove(stage, root)


@asynccontextmanager
async def of_into(stage: Stage) -> AsyncGenerator[str]:
    """A worktree that is on `into`, and has the user's remotes."""
    root = stage.site.scratch("after")
    await remove(stage, root)
    try:
        start = await stage.into.for_worktree()
        async with stage.git.locked():
            await stage.git.run("worktree", "add", "-q", root, *start)
        yield root
    finally:
        await remove(stage, root)


def worktree_on(common: str, branch: str) -> str:
    """The folder of the one that is on this branch, if we made it."""
    root = branches.checkout_of(common, branch) or ""
    records = repositories.worktrees_of(common).get(root)
    return root if records and (marks.read(records) or marks.lock_of(records) == marks.UNFINISHED) else ""


async def remove(stage: Stage, root: str) -> None:
    """A checkout of the job's own making, whatever it holds and however much of it is left."""
    await asyncio.to_thread(remove_tree, root + _REMOVED)
    with suppress(FileNotFoundError):
        os.rename(root, root + _REMOVED)
        await asyncio.to_thread(remove_tree, root + _REMOVED)
    records = repositories.worktrees_of(stage.site.common).get(root)
    if records or _is_empty(os.path.dirname(root)):
        async with stage.git.locked():
            if records:
                os.unlink(f"{records}/gitdir")  # without which git passes over the rest
                await asyncio.to_thread(remove_tree, records)
            with suppress(OSError):  # unless it is empty
                os.rmdir(os.path.dirname(root))


def _is_empty(folder: str) -> bool:
    return os.path.isdir(folder) and not os.listdir(folder)
