"""A task's worktree, as Pipeyard commits in it. Git works on a copy of the index, so a kill leaves no lock."""

import os
import re
import shutil
from collections.abc import AsyncGenerator, Collection, Generator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ....bus import codec, errors
from ....bus.errors import Fault
from ....bus.system import paths, repositories
from ....bus.system.text import listed, one_line
from ...agents.sandbox.repository import Repository
from ...agents.worktrees import marks
from ...runtime.git import Git
from ...runtime.sandbox import guarded
from . import branches
from .site import Stage

_LEFTOVERS = "pipeyard-leftovers.json"  # among git's records of the worktree: the stamp of each
_UNSETTLED = "Take in what was merged meanwhile, with conflicts"
_EVERYTHING = ("--no-renames", "--untracked-files=all", "--ignore-submodules=dirty")


class UnfitError(Exception):
    """What is there cannot be committed. The message is for its agent."""


async def merged_tree(git: Git, ours: str, theirs: str) -> tuple[str, list[str]]:
    """Also the files that conflict. This touches no checkout."""
    result = await git.attempt(
        "merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", ours, theirs
    )
    tree, *conflicts = result.output.split("\0")
    if result.status not in (0, 1) or not tree:
        raise Fault(errors.GIT_FAILED, f"`git merge-tree` failed: {result.complaint}")
    return tree, (list(filter(None, conflicts)) or ["."]) if result.status else []


async def conflicts_of(git: Git, merge: str) -> str:
    """In git's words, which say of what kind each is."""
    plain = git.with_variables(LC_ALL="C")
    said = (
        await plain.attempt("merge-tree", "--write-tree", "--name-only", f"{merge}^1", f"{merge}^2")
    ).output
    lines = (line.replace(merge, "HEAD") for line in said.split("\n") if line.startswith("CONFLICT"))
    return "\n".join(one_line(line, 500) for line in lines)


async def new_commit(git: Git, tree: str, parents: list[str], message: str) -> str:
    words = (word for parent in dict.fromkeys(parents) for word in ("-p", parent))
    return (await git.run("commit-tree", "--no-gpg-sign", *words, "-m", message, tree)).strip()


@dataclass(frozen=True)
class Worktree:
    stage: Stage
    git: Git
    records: str
    branch: str
    is_confined: bool
    private: str  # the folder of its session's sandbox, in which its agent has a repository of its own

    @classmethod
    async def at(cls, stage: Stage, root: str, branch: str, *, confined: bool, private: str) -> "Worktree":
        if not (records := repositories.records_of(root)):
            raise Fault(errors.WORKTREE_FAILED, f"{root} is no longer a worktree of the repository.")
        return cls(
            stage, await stage.git_for(root, records, confined=confined), records, branch, confined, private
        )

    @property
    def root(self) -> str:
        return self.git.folder

    @asynccontextmanager
    async def ignoring_what_is_written(self, but: Collection[str]) -> AsyncGenerator[list[str]]:
        """What a set-up or a check leaves is not the agent's work, for as long as nobody changes it.

        Afterwards the list holds those files.
        """
        before, written = await self._stamps(), list[str]()
        try:
            yield written
        finally:
            after = await self._stamps()
            written += (name for name in after if before.get(name, "") != after[name] and name not in but)
            if written:
                leftovers = self._leftovers() | {name: after[name] for name in written}
                paths.write_atomically(f"{self.records}/{_LEFTOVERS}", codec.dumps(leftovers))

    def keep_copies(self, names: list[str], folder: str) -> None:
        """This blocks."""
        for name in filter(self._is_file, names):
            os.makedirs(os.path.dirname(f"{folder}/{name}"), 0o700, exist_ok=True)
            shutil.copyfile(f"{self.root}/{name}", f"{folder}/{name}")

    async def _stamps(self) -> dict[str, str | None]:
        """Of the files that differ from HEAD, those in submodules too."""
        names = [entry[3:] for entry in await self.git.names("status", *_EVERYTHING)]
        for path in self._submodules():
            inner = await self.stage.git.at(f"{self.root}/{path}").names("status", *_EVERYTHING)
            names += (f"{path}/{entry[3:]}" for entry in inner)
        return {name: marks.stamp(f"{self.root}/{name}") for name in names}

    def _submodules(self) -> list[str]:
        """Those that may have changed. A sandbox cannot write there."""
        mark = None if self.is_confined else marks.read(self.records)
        return [
            path for path in (mark.submodules if mark else ()) if os.path.exists(f"{self.root}/{path}/.git")
        ]

    def _leftovers(self) -> dict[str, str | None]:
        with suppress(FileNotFoundError):
            return codec.loads(Path(self.records, _LEFTOVERS).read_bytes())
        return {}

    @contextmanager
    def _new_index(self) -> Generator[Git]:
        """It takes the place of the real one at the end."""
        draft = f"{self.records}/pipeyard-draft"
        shutil.rmtree(draft, ignore_errors=True)
        os.mkdir(draft)
        shutil.copy2(f"{self.records}/index", draft)
        yield self.git.with_variables(GIT_INDEX_FILE=f"{draft}/index")
        os.replace(f"{draft}/index", f"{self.records}/index")

    async def commit(self, message: str) -> str:
        """Whatever is uncommitted. Gives the tip of its branch. Raises UnfitError."""
        await branches.unlock(self.stage.site.common, self.branch)
        head = await self._back_on_branch()
        mark = marks.read(self.records) or marks.Mark("")
        stamps, not_work = await self._stamps(), mark.files | self._leftovers()
        left_out = [name for name, stamp in stamps.items() if not_work.get(name, "") == stamp]
        work = sorted(stamps.keys() - set(left_out))
        added, removed = await self._staged_in_sandbox(head)
        self._require_committable([*work, *added, *removed])
        await self._require_untouched_submodules(work)
        self._require_settled(await self.git.names("ls-files", "--unmerged"))
        other_side = (
            await self.git.commit_of("MERGE_HEAD") if os.path.exists(f"{self.records}/MERGE_HEAD") else None
        )
        if not (work or added or removed or other_side):
            return head
        with self._new_index() as git:
            submodules = tuple(f"{path}/" for path in self._submodules())
            left_out = [name for name in left_out if not name.startswith(submodules)]
            await git.on_files(("update-index", "--force-remove"), removed)
            await git.on_files(("update-index", "--add", "--replace"), added)
            listing = Path(git.variables["GIT_INDEX_FILE"]).with_name("paths")
            listing.write_bytes(
                os.fsencode("\0".join([".", *(f":(exclude,literal){name}" for name in left_out)]))
            )
            await git.run(
                "add", "--all", "--sparse", f"--pathspec-from-file={listing}", "--pathspec-file-nul"
            )
            tree = (await git.run("write-tree")).strip()
            last = await git.run("log", "-1", "--no-show-signature", "--format=%T%n%P%n%s")
            old_tree, older, subject = last.split("\n")[:3]
            if tree != old_tree or other_side:
                # Our own commit of the conflict markers is replaced, so that the history holds none.
                parents = older.split() if subject == _UNSETTLED else [head]
                was = head
                head = await new_commit(git, tree, [*parents, *filter(None, [other_side])], message)
                await self._move(head, was)
        Path(self.records, "MERGE_HEAD").unlink(missing_ok=True)
        return head

    async def _staged_in_sandbox(self, tip: str) -> tuple[list[str], list[str]]:
        """The files that its agent has put in its own index, and those that it has taken out. Raises UnfitError."""
        if not (progress := self.private and Repository(self.private).progress()):
            return [], []
        head, index = progress
        if not (head and await branches.holds(self.git, head, tip)):  # so its files lack what the branch has
            raise self._astray()
        if not index or index == Path(self.records, "index").read_bytes():
            return [], []
        (copy := Path(self.records, "pipeyard-their-index")).write_bytes(index)
        theirs = self.git.with_variables(GIT_INDEX_FILE=str(copy))
        entries = await theirs.names("ls-files", "--stage")
        self._require_settled([entry for entry in entries if not entry.partition("\t")[0].endswith(" 0")])
        staged, known = {entry.partition("\t")[2] for entry in entries}, set(await self.git.names("ls-files"))
        return sorted(filter(self._is_file, staged - known)), sorted(known - staged)

    def _is_file(self, name: str) -> bool:
        """In the worktree, with no link on the way."""
        return os.path.isfile(path := f"{self.root}/{name}") and os.path.realpath(path) == path

    def _require_settled(self, unmerged: list[str]) -> None:
        """For the entries of a merge that its agent has begun."""
        names = filter(self._is_file, sorted({entry.partition("\t")[2] for entry in unmerged}))
        if marked := [
            name for name in names if re.search(rb"(?m)^<{7} ", Path(self.root, name).read_bytes())
        ]:
            raise UnfitError(f"Conflict markers are left in {listed(marked)}.")

    def _astray(self) -> UnfitError:
        return UnfitError(f"The worktree has left the branch {self.branch}, on which the work must be.")

    async def take_in(self, tip: str, message: str) -> tuple[str, list[str]]:
        """Merge this commit of `into`. Gives the branch's new tip, and the files in conflict. Raises UnfitError."""
        if await branches.holds(self.git, head := await self._back_on_branch(), tip):
            is_ours = await self.git.commit_of(f"{head}^2") == tip  # from a run that was cut off
            conflicts = (await merged_tree(self.stage.git_alone, f"{head}^1", tip))[1] if is_ours else []
            if not is_ours or await self.git.ask("diff-index", "--cached", "--quiet", head) is not None:
                return head, conflicts
        else:
            was = await self.commit(message)
            tree, conflicts = await merged_tree(self.stage.git_alone, was, tip)
            subject = _UNSETTLED if conflicts else "Take in what was merged meanwhile"
            await self._move(head := await new_commit(self.git, tree, [was, tip], subject), was)
        with self._new_index() as git:
            await git.run("read-tree", "--reset", "-u", "--no-recurse-submodules", head)
        return head, conflicts

    async def _move(self, to: str, was: str) -> None:
        await branches.move(
            self.stage.git, self.stage.site.common, self.branch, to, was=was, why="a job's commit"
        )

    @property
    def _head_on_branch(self) -> bytes:
        return os.fsencode(f"ref: refs/heads/{self.branch}\n")

    def point_at_branch(self) -> None:
        paths.write_atomically(f"{self.records}/HEAD", self._head_on_branch, 0o644)

    async def _back_on_branch(self) -> str:
        """Agents like to make a branch of their own. That one stays as it is."""
        head = await self.git.commit_of("HEAD")
        if head and Path(self.records, "HEAD").read_bytes() == self._head_on_branch:
            return head
        tip = await branches.tip_of(self.git, self.branch) or ""
        is_rebasing = any(os.path.exists(f"{self.records}/rebase-{kind}") for kind in ("merge", "apply"))
        if not head or is_rebasing or (tip and not await branches.holds(self.git, head, tip)):
            raise self._astray()
        await self._move(head, tip)
        self.point_at_branch()
        return head

    def _require_committable(self, names: list[str]) -> None:
        if nested := [name for name in names if name.endswith("/")]:
            raise UnfitError(f"A repository inside this one cannot be committed: {listed(nested)}.")
        if self.is_confined and (
            obeyed := [name for name in names if guarded.is_guarded(name.replace(guarded.SUFFIX, ""))]
        ):
            raise UnfitError(
                f"Programs outside the sandbox obey these, so a task may not write them: {listed(obeyed)}."
            )

    async def _require_untouched_submodules(self, work: list[str]) -> None:
        """Their files and commits would be in this worktree alone."""
        for path in self._submodules():
            head = await self.stage.git.at(f"{self.root}/{path}").commit_of("HEAD") or ""
            has_work = any(name.startswith(f"{path}/") for name in work)
            if has_work or not await self.stage.git.at(path).commit_of(head):
                raise UnfitError(f"A job cannot merge changes inside the submodule {one_line(path)}.")
