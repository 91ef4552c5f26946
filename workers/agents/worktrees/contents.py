"""What a worktree needs that git does not check out: submodules, the agent's guards, and files that the user names."""

import asyncio
import filecmp
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ....bus import errors
from ....bus.errors import Fault, Refused
from ....bus.system.files import read_text
from ....bus.system.repositories import is_within
from ...runtime.git import Git
from . import marks
from .marks import Mark

_INCLUDE = ".worktreeinclude"
_READ_FROM_FIRST_CHECKOUT = ".claude/settings.local.json"  # by Claude itself, in any worktree


async def clone_submodules(tree: Git, project: Git, mark: Mark, prefix: str = "") -> list[str]:
    """Those that the project has checked out, from its copies, which also hold what was never pushed. Gives notices."""
    notices: list[str] = []
    for path, commit in (await tree.submodules()).items():
        source, clone = project.at(path), tree.at(path)
        # A sparse checkout may leave it out, and a hook may have fetched it.
        if not os.path.isdir(clone.folder) or os.listdir(clone.folder):
            continue
        if not (os.path.exists(f"{source.folder}/.git") and await source.commit_of(commit)):
            fix = "`git submodule update --init` fetches it."
            notices.append(f"The submodule {prefix}{path} is empty, as the project lacks its commit. {fix}")
            continue
        local = tree.with_settings({"protocol.file.allow": "always"})
        await local.run("clone", "-q", "--no-checkout", "--origin=origin", "--", source.folder, clone.folder)
        await clone.run("checkout", "-q", "--no-recurse-submodules", "--detach", commit)
        # Only now, so that LFS took its files from the project's copy.
        if url := await source.ask("config", "remote.origin.url"):
            await clone.run("config", "--", "remote.origin.url", url)
        if prefix:  # the top level shares the project's config, in which it is registered already
            await tree.attempt("submodule", "init", "--", path)
        mark.submodules[prefix + path] = commit
        mark.cloned += (
            await clone.run("rev-list", "--all", "--reflog", "--not", "--remotes", commit)
        ).split()
        notices += await clone_submodules(clone, source, mark, f"{prefix}{path}/")
    return notices


async def copy_included(tree: Git, project: Git, mark: Mark) -> list[str]:
    """The untracked files that the project's .worktreeinclude names. Gives notices."""
    if not os.path.exists(listing := os.path.join(project.folder, _INCLUDE)):
        return []
    with tempfile.NamedTemporaryFile() as patterns:  # git would silently misread UTF-16
        patterns.write(read_text(listing).encode())
        patterns.flush()
        names = await project.names("ls-files", "--others", "--ignored", f"--exclude-from={patterns.name}")
    for name in names:
        source = os.path.join(project.folder, name)
        if not (name.endswith("/") or os.path.lexists(os.path.join(tree.folder, name))):
            await asyncio.to_thread(_copy, source, tree.folder, name, mark)
    untracked = ("ls-files", "--others", "--exclude-standard")
    exposed = {*await tree.names(*untracked)} - {*await project.names(*untracked)}
    notices = [f"{name} was not copied, as it is a repository." for name in names if name.endswith("/")]
    for name in sorted(exposed & mark.files.keys()):
        os.unlink(os.path.join(tree.folder, name))
        del mark.files[name]
        notices.append(f"{name} was not copied, as this branch does not ignore it, so it might be committed.")
    return notices


def _copy(source: str, root: str, name: str, mark: Mark) -> None:
    target = os.path.join(root, name)
    if not is_within(os.path.realpath(target), root):
        raise Fault(
            errors.WORKTREE_FAILED, f"Cannot copy {name}, as a link in {root} leads out of that folder."
        )
    for folder, original in reversed(list(zip(Path(name).parents, Path(source).parents, strict=False))):
        Path(root, folder).mkdir(original.stat().st_mode & 0o777 | 0o700, exist_ok=True)
    with suppress(FileNotFoundError):  # an earlier copy, which may be read-only
        os.unlink(target)
    if os.path.islink(source):  # a relative link would lead elsewhere from here
        os.symlink(os.path.realpath(source), target)
    else:
        shutil.copy2(source, target)
    mark.files[name] = marks.stamp(target) or ""


async def require_committed(project: Git, guards: Sequence[str]) -> None:
    """A worktree has its branch's version of a tracked file, so an edit to a guard would not hold there."""
    if any(_files(project.folder, guards)):
        entries = await project.names("status", "--no-renames", "--untracked-files=no", "--", *guards)
        if edited := [entry[3:] for entry in entries if "M" in entry[:2] and entry[0] != "A"]:
            problem = (
                f"{edited[0]} guards this agent, and its uncommitted changes would not hold in a worktree."
            )
            raise Refused(errors.WORKTREE_FAILED, f"{problem} Commit them, or leave out --worktree.")


async def guards_to_copy(tree: Git, project: Git, guards: Sequence[str], mark: Mark) -> list[str]:
    """Raises Refused if one is needed that the project keeps out of git, and the worktree would not."""
    root, names = tree.folder, await asyncio.to_thread(lambda: list(_files(project.folder, guards)))
    missing = {name for name in names if not os.path.lexists(f"{root}/{name}") and mark.files.get(name) != ""}
    private = missing | {name for name in names if name in mark.files and mark.is_copy(root, name)}
    if private:
        listed = await project.attempt(
            "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *guards
        )
        private -= {*listed.output.split("\0")}
    if private:
        unquoted = tree.with_settings({"core.quotePath": "false"})
        private -= {
            *(await unquoted.attempt("check-ignore", "--no-index", "--", *private)).output.split("\n")
        }
    for name in private - missing:  # our copy, from before the agent went to this branch
        os.unlink(f"{root}/{name}")
    is_first_checkout = os.path.isdir(f"{project.folder}/.git")
    if needed := sorted(private - {_READ_FROM_FIRST_CHECKOUT} if is_first_checkout else private):
        problem = f"{needed[0]} guards this agent, but this branch does not ignore it, so a copy might be committed."
        fix = f"Add it to {await project.path('--git-path', 'info/exclude')}, which holds on every branch."
        raise Refused(errors.WORKTREE_FAILED, f"{problem} {fix}")
    return [name for name in names if name not in private]


async def carry_guards(tree: Git, project: Git, guards: Sequence[str]) -> None:
    """Give the worktree those that it has never had, and keep our copies up to date."""
    mark = marks.of(tree.folder)
    names = await guards_to_copy(tree, project, guards, mark) if mark else _files(project.folder, guards)
    await asyncio.to_thread(_carry, tree.folder, project.folder, names)


def _carry(root: str, project: str, names: Iterable[str]) -> None:
    if not (mark := marks.of(root)):
        needed = (name for name in names if name != _READ_FROM_FIRST_CHECKOUT)
        if missing := [name for name in needed if not os.path.exists(os.path.join(root, name))]:
            problem = f"{missing[0]} guards this agent in {project}, and your worktree {root} lacks it."
            raise Refused(errors.WORKTREE_FAILED, f"{problem} Copy it there, or choose another branch.")
        return
    before, is_moved = dict(mark.files), root not in mark.roots
    if is_moved:  # a session is about to know it by this folder
        mark.roots.append(root)
    for name in names:
        source, target = os.path.join(project, name), os.path.join(root, name)
        if os.path.exists(target):
            mark.files.setdefault(name, "")
            is_due = (
                mark.is_copy(root, name)
                and not os.path.islink(target)
                and marks.stamp(source) != mark.files[name]
            )
        else:  # `git clean` may have taken our copy. To delete one of the branch's own is the session's work.
            is_due = mark.files.get(name) != ""
        if is_due:
            _copy(source, root, name, mark)
    if is_moved or mark.files != before:
        marks.write(root, mark)


def differing_guards(root: str, project: str, guards: Sequence[str]) -> list[str]:
    _, names, _ = filecmp.cmpfiles(project, root, _files(project, guards))
    return [f"{name} differs from the project's, and the worktree's version holds." for name in names]


def _files(root: str, names: Sequence[str]) -> Iterator[str]:
    """Those of these names and below them. A link counts as a file, and is not followed."""
    for name in names:
        path = os.path.join(root, name)
        if os.path.isdir(path) and not os.path.islink(path):
            yield from _files(root, [os.path.join(name, inner) for inner in sorted(os.listdir(path))])
        elif os.path.isfile(path) or os.path.isdir(path):
            yield name
