"""A git worktree for a session to work in alone."""

import asyncio
import os
import re
import subprocess

from ...bus import errors
from ...bus.errors import Refused
from ...bus.system import repositories
from ..runtime.child import find_program


async def _git(folder: str, env: dict[str, str], *arguments: str) -> subprocess.CompletedProcess[str]:
    if not (git := find_program("git", folder, env)):
        raise Refused(errors.WORKTREE_FAILED, "A worktree needs git, which is not on PATH.")
    # These would point git at the repository of a hook that called us.
    env = {
        name: value
        for name, value in env.items()
        if name not in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    }
    return await asyncio.to_thread(
        subprocess.run,
        [git, "-C", folder, *arguments],
        env=env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="surrogateescape",
    )


async def provide(folder: str, branch: str, env: dict[str, str]) -> tuple[str, str | None]:
    """The folder's place in the branch's worktree; and the worktree, if it is one of ours. Raises Fault.

    A new branch starts at the folder's HEAD. The worktree goes beside the repository, in NAME.worktrees.
    """
    if not (checkout := repositories.checkout_around(folder)):
        raise Refused(errors.WORKTREE_FAILED, f"{folder} is not in a git repository.")
    if (
        branch.startswith("-")
        or "\0" in branch
        or (await _git(folder, env, "check-ref-format", f"refs/heads/{branch}")).returncode
    ):
        raise Refused(errors.INVALID_ARGUMENT, f"{branch!r} cannot be the name of a branch.")
    main = repositories.main_folder(checkout)
    ours = os.path.join(f"{main}.worktrees", re.sub(r"[^\w.-]", "-", branch))
    if await _is_husk(ours, env):
        await _git(main, env, "worktree", "remove", "--force", "--force", ours)
    listing = (await _git(folder, env, "worktree", "list", "--porcelain")).stdout
    existing = re.search(
        rf"^worktree (.+)\nHEAD .+\nbranch refs/heads/{re.escape(branch)}$", listing, re.MULTILINE
    )
    root = os.path.realpath(existing[1]) if existing and os.path.isdir(existing[1]) else None
    if root == main:
        message = (
            f"The branch {branch} is checked out in {main} itself. Choose another, or leave out the worktree."
        )
        raise Refused(errors.WORKTREE_FAILED, message)
    if not root:
        if existing and existing[1] == ours:  # its folder was removed behind git's back
            await _git(main, env, "worktree", "remove", ours)
        known = not (await _git(folder, env, "show-ref", "--verify", f"refs/heads/{branch}")).returncode
        added = await _git(
            folder, env, "worktree", "add", *([ours, branch] if known else ["-b", branch, ours])
        )
        if added.returncode:
            message = f"git could not make a worktree for {branch}: {added.stderr.strip()}"
            raise Refused(errors.WORKTREE_FAILED, message)
        root = ours
    inside = os.path.normpath(os.path.join(root, os.path.relpath(folder, checkout)))
    return inside if os.path.isdir(inside) else root, root if root == ours else None


async def _is_husk(path: str, env: dict[str, str]) -> bool:
    """Whether git was killed while it made this worktree, so that files are missing and no session ever got it.

    Git locks a new worktree until it has written the files, and then the index.
    """
    if not os.path.isfile(os.path.join(path, ".git")):
        return False
    records = (await _git(path, env, "rev-parse", "--absolute-git-dir")).stdout.removesuffix("\n")
    return bool(records) and os.path.exists(f"{records}/locked") and not os.path.exists(f"{records}/index")


async def remove_if_clean(path: str, env: dict[str, str]) -> str:
    """Says what became of the worktree. Its branch always stays."""
    if not os.path.isdir(path):
        return f"The worktree {path} was gone already."
    status = await _git(
        path, env, "status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=none"
    )
    if status.returncode or status.stdout:
        return f"The worktree {path} is kept, as it holds uncommitted work. {status.stderr}".strip()
    if (await _git(path, env, "symbolic-ref", "-q", "HEAD")).returncode:
        return f"The worktree {path} is kept, as its commits may be on no branch."
    removed = await _git(repositories.main_folder(path), env, "worktree", "remove", path)
    if removed.returncode:
        return f"The worktree {path} is kept: {removed.stderr.strip()}"
    return f"The worktree {path} was removed. Its branch stays."
