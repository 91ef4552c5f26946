"""All that has changed in a session's checkout since it began. This writes nothing there, and runs none of its code."""

import os
import re
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from ....bus import errors
from ....bus.context import Context
from ....bus.contracts.agents import ChangedFile, Changes
from ....bus.errors import Refused
from ....bus.system import repositories
from ....bus.system.limits import exceeded, limit
from ...runtime.git import NO_HOOKS, UNSPLIT_INDEX, Git
from ..sandbox import confinement, repository
from ..store import SessionRecord
from . import making, marks, moves

_OFFLINE = {"GIT_ALLOW_PROTOCOL": "", "GIT_LITERAL_PATHSPECS": "1"}  # a partial clone would fetch
_PLAIN = ("--no-ext-diff", "--no-textconv", "--no-color", "--no-relative", "--find-renames")
_SUBMODULES_APART = ("--ignore-submodules=dirty", "--submodule=short")  # or git runs itself there, unguarded
_PROGRAM = re.compile(r"(filter\..+)\.(?:clean|process)|lfs\.extension\..+\.clean")
_LFS = ("git-lfs clean -- %f", "git-lfs filter-process", "git-lfs filter-process --skip")
_NO_LFS = {"filter.lfs.clean": "", "filter.lfs.process": "", "filter.lfs.required": "false"}


async def inert_git(session: SessionRecord, folder: str, context: Context) -> Git:
    git = await repository.wary(Git(folder, context.env), session)
    return git.with_variables(**_OFFLINE).with_settings(NO_HOOKS | UNSPLIT_INDEX)


async def of(
    session: SessionRecord, context: Context, *, with_patch: bool, passed_on: bool = False
) -> Changes:
    """What is hidden in its sandbox is left out if it is `passed_on`, or the caller is confined. Raises Fault."""
    session = await moves.followed(session, context.env)
    worktree, is_lost = session.worktree, making.is_lost(session)
    folder = (
        (worktree.project if is_lost else worktree.root) if worktree else confinement.checkout_of(session)
    )
    if not folder:
        raise Refused(
            errors.GIT_FAILED, f"{session.title} began in {session.folder}, which was no git checkout."
        )
    git = await inert_git(session, folder, context)
    if not is_lost and await git.ask("rev-parse", "--is-inside-work-tree") != "true":
        raise Refused(errors.GIT_FAILED, f"{session.title} works in {folder}, which is no git checkout.")
    changes = Changes(session.base or await _likely_base(git, session))
    if is_lost:
        if not (tip := await git.commit_of(f"refs/heads/{session.branch}")):
            raise Refused(errors.NOT_FOUND, f"Its worktree is gone, and so is the branch {session.branch}.")
        changes.notices.append(f"Its worktree is gone, so this is what the branch {session.branch} holds.")
        changes.notices.append(f"If you moved it, {moves.REPAIR}.")
        await compare(git, "", (changes.base, tip, "--"), changes, with_patch)
        changes.commits = await count_commits(git, changes.base, tip)
    else:
        root = await git.path("--show-toplevel")
        # A grant covers a session's folder, and not the rest of a checkout that a person made.
        is_whole = (worktree and worktree.is_ours) or (session.branch and not context.served)
        part = "." if is_whole else os.path.relpath(session.folder, root)
        must_hide = context.confined or (passed_on and session.sandbox != "off")
        hidden = confinement.hidden_from(session, context.env) if must_hide else []
        await _add_checkout(git.at(root), root, part, changes.base, changes, with_patch, hidden)
        changes.commits = await count_commits(git, changes.base, "HEAD")
    if not session.branch:
        changes.notices.append(f"{session.title} has no worktree, so others' changes in its folder show too.")
    if len(changes.patch) > limit("MAX_ANSWER_BYTES"):
        changes.patch = changes.readable_patch()
        fix = "To take them, have the session commit, and merge its branch."
        changes.notices.append(f"Its binary files are too large to include, so this may not apply. {fix}")
    if len(changes.patch) > limit("MAX_ANSWER_BYTES"):
        too_large = exceeded("MAX_ANSWER_BYTES", "The size of the diff")
        raise Refused(too_large.code, f"{too_large.message} --stat lists its files.")
    return changes


async def count_commits(git: Git, base: str, tip: str) -> int:
    """A branch may have no commit yet."""
    return int(await git.ask("rev-list", "--count", "--no-merges", tip, "--not", base, "--") or 0)


async def _likely_base(git: Git, session: SessionRecord) -> str:
    """For a session whose start is not on record: where it parted from the project's HEAD."""
    head = await git.at(repositories.in_project(session.folder)).commit_of("HEAD")
    return (head and await git.ask("merge-base", "HEAD", head)) or await git.empty_tree()


async def start_of(git: Git) -> str | None:
    """What to record for a session that begins in this folder."""
    if repositories.checkout_around(git.folder):
        with suppress(errors.Fault):  # a session needs no git
            if head := await git.commit_of("HEAD"):
                return head
            if await git.ask("symbolic-ref", "HEAD"):  # a branch with no commit yet
                return await git.empty_tree()
    return None


async def _add_checkout(
    git: Git, root: str, part: str, base: str, changes: Changes, with_patch: bool, hidden: list[str]
) -> None:
    def is_hidden(name: str) -> bool:
        return any(repositories.is_within(f"{git.folder}/{name}", path) for path in hidden)

    prefix, mark = f"{git.folder}/".removeprefix(f"{root}/"), marks.of(root)
    new, left_out = list[str](), 0
    for name in await git.names("ls-files", "--others", "--exclude-standard", "--", part):
        if is_hidden(name):
            left_out += 1
        elif name.endswith("/"):
            changes.notices.append(f"{prefix}{name} is a new repository, whose files are not shown.")
        elif not (mark and mark.is_copy(root, prefix + name)):
            new.append(name)

    # Git compares only what its index lists, so the new files go into a copy of that.
    with tempfile.TemporaryDirectory() as scratch:
        with suppress(FileNotFoundError):  # with its time, by which git knows what to read again
            shutil.copy2(await git.path("--git-path", "index"), f"{scratch}/index")
        Path(scratch, "info").mkdir()
        Path(scratch, "info/alternates").write_bytes(os.fsencode(await git.path("--git-path", "objects")))
        Path(scratch, "new").write_bytes(os.fsencode("\0".join(new)))
        aside = git.with_variables(GIT_INDEX_FILE=f"{scratch}/index", GIT_OBJECT_DIRECTORY=scratch)
        aside = aside.with_settings({"lfs.storage": f"{scratch}/lfs", **await _without_own_filters(git)})
        if new:
            listed = (f"--pathspec-from-file={scratch}/new", "--pathspec-file-nul")
            await aside.run("add", "--intent-to-add", "--sparse", *listed)
        await _watch_everything(aside, part)
        unseen = list(filter(is_hidden, await aside.names("ls-files", "--", part) if hidden else ()))
        await aside.on_files(("update-index", "--assume-unchanged"), unseen)
        if left_out := left_out + len(unseen):
            changes.notices.append(
                f"Files that the config hides in a sandbox were not looked at: {left_out}."
            )
        if with_patch:  # a submodule's clone shares no LFS store with the project
            await _stage_lfs_contents(aside, (base, "--", part) if prefix else ("--", part))
        await compare(aside, prefix, (base, "--", part), changes, with_patch)

    for path in await git.submodules(part):
        if os.path.exists(f"{(submodule := git.at(path)).folder}/.git"):
            began = await git.ask("rev-parse", "-q", "--verify", f"{base}:{path}")
            if began := (began and await submodule.commit_of(began)) or await submodule.commit_of("HEAD"):
                await _add_checkout(submodule, root, ".", began, changes, with_patch, hidden)


async def _watch_everything(aside: Git, part: str) -> None:
    """Git passes over a file that is marked assume-unchanged or skip-worktree."""
    entries = await aside.names("ls-files", "-v", "--", part)
    assumed = [entry[2:] for entry in entries if entry[0] in "hs"]
    skipped = [e[2:] for e in entries if e[0] in "sS" and os.path.lexists(f"{aside.folder}/{e[2:]}")]
    await aside.on_files(("update-index", "--no-assume-unchanged"), assumed)
    await aside.on_files(("update-index", "--no-skip-worktree"), skipped)


async def _stage_lfs_contents(aside: Git, what: tuple[str, ...]) -> None:
    """Give the files that differ their contents, in place of pointers to objects that the project lacks."""
    by_attribute = aside.with_variables(GIT_LITERAL_PATHSPECS="0")
    if in_lfs := {*await by_attribute.names("ls-files", ":(attr:filter=lfs)")}:
        changed = await aside.names(
            "diff", "--name-only", "--diff-filter=d", *_PLAIN, *_SUBMODULES_APART, *what
        )
        names, raw = sorted(in_lfs.intersection(changed)), aside.with_settings(_NO_LFS)
        await raw.on_files(("add", "--renormalize", "--sparse"), names)
        await raw.on_files(("update-index", "--assume-unchanged"), names)  # or the diff would read them again


async def _without_own_filters(git: Git) -> dict[str, str]:
    """Settings that switch off the filters of the repository's own config. The user's, and LFS, still run."""
    words, settings = await git.names("config", "--list", "--show-scope"), dict[str, str]()
    for scope, setting in zip(words[::2], words[1::2], strict=True):
        name, _, command = setting.partition("\n")
        if scope in ("local", "worktree") and command not in _LFS and (program := _PROGRAM.fullmatch(name)):
            settings |= {name: ""} | ({f"{program[1]}.required": "false"} if program[1] else {})
    return settings


async def compare(git: Git, prefix: str, what: tuple[str, ...], changes: Changes, with_patch: bool) -> None:
    options = (*_PLAIN, *_SUBMODULES_APART)
    words = iter(await git.names("diff", "--numstat", *options, *what))
    for word in words:
        added, removed, path = word.split("\t", 2)
        old, path = (None, path) if path else (prefix + next(words), next(words))
        counts = (None, None) if added == "-" else (int(added), int(removed))
        changes.files.append(ChangedFile(prefix + path, *counts, renamed_from=old))
    if with_patch:
        changes.patch += await git.run(
            "diff", "--binary", *options, f"--src-prefix=a/{prefix}", f"--dst-prefix=b/{prefix}", *what
        )
