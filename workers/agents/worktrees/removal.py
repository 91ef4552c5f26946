"""Removes a worktree that we made, unless that would lose something that we did not put there."""

import asyncio
import os
import shlex
from collections.abc import Callable
from contextlib import suppress

from ....bus.errors import Fault
from ....bus.system import repositories
from ....bus.system.text import listed
from ...runtime.git import Git
from ..sandbox import repository
from ..store import SessionRecord, Worktree
from . import marks, moves

_SECONDS = 240  # within the time of a delete
_NAMED = 3  # of the files that keep a worktree


async def give_up(
    session: SessionRecord, env: dict[str, str], user: Callable[[list[str]], str | None], *, force: bool
) -> str:
    """Says what became of it. Its branch always stays. `user` names another session in any of some folders."""
    worktree = session.worktree
    assert worktree
    try:
        git = Git(worktree.project if os.path.isdir(worktree.project) else worktree.root, env)
        git = await repository.wary(git, session)
        async with asyncio.timeout(_SECONDS), git.locked() as common:
            outcome = await _remove(git, common, worktree, user, force)
    except (Fault, OSError) as error:  # its session is gone by now, so this is no failure of the delete
        outcome = f"could not be removed: {str(error) or 'Git took too long.'}"
    return f"The worktree {worktree.root} {outcome}"


async def _remove(
    git: Git, common: str, worktree: Worktree, user: Callable[[list[str]], str | None], force: bool
) -> str:
    root, tree = worktree.root, git.at(worktree.root)
    records, is_there = repositories.worktrees_of(common).get(root), os.path.exists(root)
    if not (records and (mark := marks.read(records))):
        return "is kept, as Pipeyard has no record of making it." if is_there else "was gone already."
    if (reason := marks.lock_of(records)) is not None:
        return f"is kept, as it is locked. {reason}".strip()
    if is_there and not repositories.records_of(root):
        return "is kept, as that folder no longer belongs to the repository."
    if not is_there and marks.still_exists(records):
        return f"is kept, as it was moved without git. To use it, {moves.REPAIR}."
    if nested := await asyncio.to_thread(_worktree_inside, root):
        return f"is kept, as another worktree lies inside it: {nested}. `git worktree move` takes that out."
    fix = f"`git worktree remove --force {shlex.quote(root)}` removes it."
    if is_there and not force and (loss := await _loss(tree, root, mark)):
        return f"is kept, as it holds {loss}. {fix}"
    if not (is_there or force) and (loss := await _shelved_loss(git.at(f"{records}/modules"), "", mark)):
        return (
            f"is gone, but {records}/modules holds {loss}. Fetch them before `git worktree prune` drops them."
        )
    head = git.at(records)
    is_detached = await head.ask("--git-dir=.", "symbolic-ref", "-q", "HEAD") is None
    if is_detached and not force:
        return f"is kept, as its commits may be on no branch. {fix}"
    if other := user([root, *mark.roots]):
        return f"is kept, as {other} works there."
    if is_there:
        await git.run("worktree", "remove", "--force", root)  # git refuses any that has a submodule otherwise
    else:
        await moves.vacate(git, root, records)
    if (parent := os.path.dirname(root)).endswith(".worktrees"):
        with suppress(OSError):  # unless it is empty
            os.rmdir(parent)
    return "was removed. Its branch stays." if is_there else f"was gone already. {moves.SET_ASIDE}"


def _worktree_inside(root: str) -> str | None:
    """Of this repository or any other."""
    checkouts = (folder for folder, _, files in os.walk(root) if ".git" in files and folder != root)
    return next(filter(repositories.records_of, checkouts), None)


async def _loss(git: Git, root: str, mark: marks.Mark) -> str | None:
    """What would go with this checkout, which is the worktree or a submodule in it."""
    prefix = f"{git.folder}/".removeprefix(f"{root}/")
    everything = ("--no-renames", "--untracked-files=all", "--ignored", "--ignore-submodules=dirty")
    entries = [(entry[:2], prefix + entry[3:]) for entry in await git.names("status", *everything)]
    work = [name for state, name in entries if state != "!!" and not mark.is_copy(root, name)]
    ignored = [name for state, name in entries if state == "!!" and not mark.is_copy(root, name)]
    # Status passes over edits to a file that is marked assume-unchanged or skip-worktree.
    unwatched = [prefix + entry[2:] for entry in await git.names("ls-files", "-v") if entry[0] in "hsS"]
    work += [name for name in unwatched if os.path.lexists(os.path.join(root, name))]
    for what, names in (("uncommitted work", work), ("files that git ignores", ignored)):
        if names:
            return f"{what}: {listed(names, _NAMED)}"

    for path in await git.submodules():
        submodule, name = git.at(path), prefix + path
        if not os.path.exists(f"{submodule.folder}/.git"):
            if os.path.isdir(submodule.folder) and os.listdir(submodule.folder):
                return f"uncommitted work in {name}"
            continue
        if loss := await _loss(submodule, root, mark) or await _unpushed(submodule, name, mark):
            return loss
    return await _shelved_loss(git.at(await git.path("--git-path", "modules")), prefix, mark)


async def _shelved_loss(modules: Git, prefix: str, mark: marks.Mark) -> str | None:
    """Git keeps a submodule's repository in this folder, even once that is no longer checked out."""
    for folder, inner, files in os.walk(modules.folder):
        if "HEAD" in files and "objects" in inner:
            inner[:] = {"modules"}.intersection(inner)
            own = modules.at(folder).with_variables(GIT_DIR=".", GIT_WORK_TREE=".")
            if loss := await _unpushed(own, prefix + os.path.relpath(folder, modules.folder), mark):
                return loss
    return None


async def _unpushed(submodule: Git, name: str, mark: marks.Mark) -> str | None:
    """The reflog counts, as a branch of the superproject may point at a commit that nothing else names."""
    elsewhere = ("--not", "--remotes", *mark.submodules.values(), *mark.cloned)
    if commit := await submodule.run("rev-list", "-1", "--ignore-missing", "--all", "--reflog", *elsewhere):
        return f"commits of the submodule {name} that were not pushed, such as {commit[:9]}"
    return None
