"""A worktree of ours that is no longer where its session left it."""

import os
from contextlib import suppress

from msgspec import structs

from ....bus import errors
from ....bus.errors import Fault, Refused
from ....bus.system import paths, repositories
from ...runtime.git import Git
from ..store import SessionRecord
from . import marks

REPAIR = "run `git worktree repair` in its new folder"
SET_ASIDE = f"If you moved it, {REPAIR}: it keeps its index there, on no branch."


async def followed(session: SessionRecord, env: dict[str, str]) -> SessionRecord:
    """A copy of the session, in the folder that git now has for its worktree. Itself, if that has not moved."""
    worktree = session.worktree
    if worktree and worktree.is_ours and not marks.of(worktree.root):
        with suppress(Fault):  # the project may be gone too
            common = await Git(worktree.project, env).path("--git-common-dir")
            for root, records in repositories.worktrees_of(common).items():
                if root != worktree.root and (mark := marks.read(records)) and worktree.root in mark.roots:
                    folder = repositories.moved(session.folder, worktree.root, root)
                    return structs.replace(
                        session, folder=folder, worktree=structs.replace(worktree, root=root)
                    )
    return session


async def vacate(git: Git, root: str, records: str) -> None:
    """Free the branch and the path of a worktree whose folder is missing. Raises Refused if it was only moved.

    A move to another disk looks like a deletion. So git's record stays, with the index and the submodules,
    until git prunes it. That also keeps its name from a new worktree, which would share them.
    """
    if marks.still_exists(records):
        fix = f"To go on with it, {REPAIR}. To give it up, delete that folder."
        raise Refused(errors.WORKTREE_FAILED, f"The worktree {root} was moved without git. {fix}")
    own = git.at(records)
    if head := await own.ask("--git-dir=.", "rev-parse", "-q", "--verify", "HEAD"):
        await own.run("--git-dir=.", "update-ref", "--no-deref", "HEAD", head)
    nowhere = f"{root}.gone/{os.path.basename(records)}/.git\n"
    paths.write_atomically(f"{records}/gitdir", os.fsencode(nowhere))
    marks.erase(records)
