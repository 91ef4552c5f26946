"""Finds or makes a branch's worktree, and makes it again if its folder was cleaned away."""

import asyncio
import itertools
import os
import re
import shutil
from collections.abc import AsyncGenerator, Generator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress

from ....bus import errors
from ....bus.errors import Fault, Refused
from ....bus.system import paths, repositories
from ...runtime.git import Git
from ..sandbox import repository
from ..store import SessionRecord, Worktree
from . import branches, contents, marks, moves

_HOOK_JOB_SECONDS = 600  # for what a post-checkout hook starts in the background


@contextmanager
def _as_worktree_failure() -> Generator[None]:
    try:
        yield
    except OSError as error:
        raise Fault(errors.WORKTREE_FAILED, f"The worktree cannot be made ready: {error}.") from None
    except Fault as fault:
        code = errors.WORKTREE_FAILED if fault.code == errors.GIT_FAILED else fault.code
        raise Fault(code, fault.message) from None


@asynccontextmanager
async def place(
    git: Git, session: SessionRecord, base: str | None, guards: Sequence[str]
) -> AsyncGenerator[list[str]]:
    """Move a new session into its branch's worktree, and give notices. Raises Fault.

    Store the session inside this, or a delete might take the worktree for unused.
    """
    with _as_worktree_failure():
        if session.creators or session.job:  # its base may be a session's work
            git = await repository.wary(git, session)
        async with git.locked() as common:
            yield await _place(git, common, session, base, guards)


async def _place(
    git: Git, common: str, session: SessionRecord, base: str | None, guards: Sequence[str]
) -> list[str]:
    assert session.branch is not None
    start = await branches.resolve(git, session.branch, base)
    is_checkout = await git.ask("rev-parse", "--is-inside-work-tree") == "true"
    checkout = await git.path("--show-toplevel") if is_checkout else repositories.scope_of(common)
    inside = os.path.relpath(session.folder, checkout) if is_checkout else "."
    project = git.at(repositories.project_of(checkout))
    if is_checkout and project.folder == common:  # a bare repository has no config of its own
        project = git.at(checkout)
    guards = sorted({os.path.normpath(f"{folder}/{guard}") for folder in (".", inside) for guard in guards})

    if root := await _existing(git, common, start.branch):
        notices = [str(start), "That has a worktree already, which is used as it is."]
    else:
        await contents.require_committed(project, guards)
        root = await _free_folder(git.at(repositories.main_folder(checkout)), common, start.branch)
        notices = [str(start), *await _make_with_branch(git, project, root, start, guards)]
    await contents.carry_guards(git.at(root), project, guards)
    notices += await asyncio.to_thread(contents.differing_guards, root, project.folder, guards)
    folder = os.path.normpath(os.path.join(root, inside))
    session.folder = folder if os.path.isdir(folder) else root
    session.branch, session.base = start.branch, start.commit
    session.worktree = Worktree(root, project.folder, bool(marks.of(root)), tuple(guards))
    return notices


def is_lost(session: SessionRecord) -> bool:
    """Whether its worktree is one of ours that must be made again."""
    if not (session.worktree and session.worktree.is_ours):
        return False
    root = session.worktree.root
    records = repositories.records_of(root)
    return marks.lock_of(records) == marks.UNFINISHED if records else not os.path.exists(f"{root}/.git")


async def prepare(session: SessionRecord, env: dict[str, str]) -> list[str]:
    """Before a turn. Gives notices if the worktree had to be made again. Raises Fault."""
    if not (worktree := session.worktree):
        return []
    project, notices = Git(worktree.project, env), list[str]()
    with _as_worktree_failure():
        if session.sandbox != "off":
            project = repository.users_git(worktree.project, env, worktree.root)
        if is_lost(session):
            project = await repository.wary(project, session)
            async with project.locked() as common:
                if is_lost(session):  # another session that works there may have come first
                    notices = await _make_again(project, common, worktree.root, session.branch or "")
        if os.path.isdir(worktree.root):
            await contents.carry_guards(project.at(worktree.root), project, worktree.guards)
    return notices


async def _make_again(project: Git, common: str, root: str, branch: str) -> list[str]:
    await clear_unfinished(project, common)
    records, notices = repositories.worktrees_of(common).get(root), list[str]()
    if records and marks.read(records) and marks.lock_of(records) is None:
        with open(f"{records}/HEAD", "rb") as file:  # the agent may have gone to another branch, or to none
            head = os.fsdecode(file.read()).strip().removeprefix("ref: refs/heads/")
        branch = head if await project.commit_of(head) else branch
        with suppress(FileNotFoundError):
            os.rmdir(root)
        await moves.vacate(project, root, records)
        notices.append(moves.SET_ASIDE)
    if not await project.commit_of(branch):
        fix = "Bring the branch back, or create another session."
        raise Refused(
            errors.WORKTREE_FAILED, f"The worktree {root} is gone, and so is its branch {branch}. {fix}"
        )
    notice = (
        f"The worktree {root} was gone, so it was made again from {branch}, without any uncommitted work."
    )
    return [notice, *notices, *await _make(project, project, root, branch)]


async def _existing(git: Git, common: str, branch: str) -> str | None:
    """The worktree in which the branch is checked out. Raises Refused if that is one that a session cannot use."""
    await clear_unfinished(git, common)
    listing = await git.run("worktree", "list", "--porcelain")
    if not (
        found := re.search(rf"(?m)^worktree (.+)\nHEAD .+\nbranch refs/heads/{re.escape(branch)}$", listing)
    ):
        return None
    root = os.path.realpath(found[1])
    if not (records := repositories.worktrees_of(common).get(root)):
        problem = "the repository's first checkout. Choose another, or leave out --worktree."
    elif repositories.records_of(root):
        if os.path.exists(f"{records}/index"):
            return root
        problem = (
            f"{root}, which git has not finished. If it was cut off, `git worktree remove -f -f` removes it."
        )
    elif marks.lock_of(records) is not None:
        problem = (
            f"{root}, which is locked and is not there. Mount its disk, or run `git worktree unlock` on it."
        )
    elif marks.read(records) and not os.path.exists(root):
        await moves.vacate(git, root, records)
        return None
    else:
        problem = (
            f"{root}, which is gone. Run `git worktree repair` where it is now, or `git worktree prune`."
        )
    raise Refused(errors.WORKTREE_FAILED, f"The branch {branch} is checked out in {problem}")


async def clear_unfinished(git: Git, common: str) -> None:
    """Nobody is at work on these, as we hold the repository's lock."""
    for root, records in repositories.worktrees_of(common).items():
        if marks.lock_of(records) == marks.UNFINISHED:
            await git.attempt("worktree", "remove", "--force", "--force", root)
        # Git does not know a worktree that it had hardly begun, whose folder holds nothing else yet.
        if marks.lock_of(records) == marks.UNFINISHED:
            with suppress(OSError):
                if os.listdir(root) == [".git"]:
                    os.unlink(f"{root}/.git")
                os.rmdir(root)
            if not os.path.exists(root):
                shutil.rmtree(records, ignore_errors=True)


async def _free_folder(main: Git, common: str, branch: str) -> str:
    """Beside the repository; for a submodule, beside its superproject, whose checkout must stay clean."""
    name = branch
    while outer := await main.ask("rev-parse", "--show-superproject-working-tree"):
        name, main = f"{os.path.basename(main.folder)}-{name}", main.at(outer)
    first = os.path.join(os.path.realpath(f"{main.folder}.worktrees"), re.sub(r"[^\w.-]", "-", name)[:80])
    known = repositories.worktrees_of(common)
    taken = {*known, *(root for mark in map(marks.read, known.values()) if mark for root in mark.roots)}
    folders = itertools.chain([first], (f"{first}-{number}" for number in itertools.count(2)))
    return next(folder for folder in folders if folder not in taken and not os.path.lexists(folder))


async def _make_with_branch(
    git: Git, project: Git, root: str, start: branches.Start, guards: Sequence[str]
) -> list[str]:
    if start.source is None:
        return await _make(git, project, root, start.branch, guards)
    await git.run(
        "branch", "--track" if start.upstream else "--no-track", start.branch, start.upstream or start.commit
    )
    try:
        return await _make(git, project, root, start.branch, guards)
    except BaseException:
        if await git.commit_of(f"refs/heads/{start.branch}") == start.commit:
            await git.attempt("branch", "-D", start.branch)
        raise


async def _make(git: Git, project: Git, root: str, branch: str, guards: Sequence[str] = ()) -> list[str]:
    """All of it, or nothing."""
    has_hook = os.path.exists(await git.path("--git-path", "hooks/post-checkout"))
    had_parent = os.path.exists(parent := os.path.dirname(root))
    try:
        adding = ("worktree", "add", "-q", "--lock", "--reason", marks.UNFINISHED, root, branch)
        added = await git.attempt(*adding, linger=_HOOK_JOB_SECONDS if has_hook else 0)
        records = repositories.records_of(root)
        # Git undoes a checkout that fails, but not one whose hook does.
        if not records or added.status < 0 or marks.lock_of(records) != marks.UNFINISHED:
            raise Fault(
                errors.WORKTREE_FAILED, f"Git could not make a worktree for {branch}: {added.complaint}"
            )
        notices = [f"The post-checkout hook failed. {added.complaint}".strip()] if added.status else []
        paths.write_atomically(f"{records}/{repositories.PROJECT_FILE}", os.fsencode(project.folder))
        tree, mark = git.at(root), marks.Mark(paths.state_dir(), [root])
        marks.tether(root, records)
        notices += await contents.clone_submodules(tree, project, mark)
        if await project.ask("rev-parse", "--is-inside-work-tree") == "true":
            notices += await contents.copy_included(tree, project, mark)
        await contents.guards_to_copy(tree, project, guards, mark)  # a refusal now leaves nothing behind
        marks.write(root, mark)
        await git.run("worktree", "unlock", root)
    except BaseException:
        await clear_unfinished(git, await git.path("--git-common-dir"))
        if not had_parent:
            with suppress(OSError):  # unless it is empty
                os.rmdir(parent)
        raise
    return notices
