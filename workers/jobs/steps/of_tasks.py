"""The orders that concern one task."""

import asyncio
import os
import re
from collections.abc import Sequence

from msgspec import structs

from ....bus import errors
from ....bus.contracts import job_sessions
from ....bus.contracts.agents import Changes
from ....bus.errors import Fault
from ....bus.system import repositories
from ....bus.system.text import listed, one_line, printable
from ...agents.worktrees import changes, marks
from ...runtime.git import Git
from ..rules import prompts
from ..rules.plan import Task
from ..rules.progress import Order, Outcome
from . import branches, checkouts, shell, turns
from .site import Stage
from .turns import Tell, ask
from .worktree import UnfitError, Worktree, conflicts_of

_DIFF_CHARACTERS = 100_000  # that a reviewer's prompt holds
_MESSAGE_CHARACTERS = 4000
_NAMED_FILES = 40


async def start_of(stage: Stage, commit: str) -> str:
    """Where a task's own work begins: what it has taken in from `into` is not its change."""
    found = await stage.git.ask("merge-base", stage.into.revision, commit)
    return found or (await stage.git.run("merge-base", await stage.into.known_tip(), commit)).strip()


async def difference(git: Git, base: str, commit: str, *, with_patch: bool) -> Changes:
    found = Changes(base)
    await changes.compare(git, "", (base, commit, "--"), found, with_patch)
    return found


async def protected_among(git: Git, patterns: Sequence[str], before: str, after: str) -> list[str]:
    """The changed paths that match. As in .gitignore, a pattern with no slash before its end holds in every folder."""
    if not patterns:
        return []
    anchored = (
        pattern.removeprefix("./").strip("/") if "/" in pattern.rstrip("/") else f"**/{pattern.rstrip('/')}"
        for pattern in patterns
    )
    # Some file systems take Tests for tests.
    specs = [f":(top,glob,icase){pattern}{below}" for pattern in anchored for below in ("", "/**")]
    options = ("-r", "--name-only", "--no-renames", "--ignore-submodules=none")
    return await git.names("diff-tree", *options, before, after, "--", *specs)


class TaskSteps:
    def __init__(self, stage: Stage, order: Order, task: Task, tell: Tell) -> None:
        self._stage, self._site, self._order, self._task, self._tell = stage, stage.site, order, task, tell
        self._session, self._branch = stage.site.session(task.name), stage.site.branch(task.name)
        self._is_confined = stage.site.confines(task.commands)

    async def perform(self) -> Outcome:
        steps = {
            "prepare": self._prepare,
            "setup": self._run_commands,
            "work": self._work,
            "commit": self._commit,
            "check": self._run_commands,
            "review": self._review,
            "update": self._update,
            "park": self._park,
            "release": self._release,
            "dismiss": self._dismiss,
            "tidy": self._tidy,
        }
        return await steps[self._order.step]()

    def _failed(self, reason: str, commit: str = "") -> Outcome:
        return Outcome(order=self._order.id, result="failed", reason=reason, commit=commit)

    async def _visit(self) -> Worktree:
        place = await ask(self._stage, job_sessions.VISIT, self._session)
        return await Worktree.at(
            self._stage, place.root, self._branch, confined=self._is_confined, private=place.private
        )

    def _message(self) -> str:
        name, prompt = one_line(self._task.name), printable(self._task.prompt).strip()
        subject = one_line(f"{name}: {prompt.partition(chr(10))[0]}", 72)
        quoted = "\n".join(f"  {line}".rstrip() for line in prompt[:_MESSAGE_CHARACTERS].split("\n"))
        return f"{subject}\n\nAttempt {self._order.attempt} at this task of the job {self._site.name}:\n\n{quoted}"

    async def _prepare(self) -> Outcome:
        base = self._order.commit or await self._stage.into.known_tip()
        await turns.create(self._stage, self._order, self._task, base)
        return Outcome(
            order=self._order.id, output=(await ask(self._stage, job_sessions.VISIT, self._session)).root
        )

    async def _run_commands(self) -> Outcome:
        stage, order = self._stage, self._order
        tree = await self._visit()
        own: set[str] = set()  # a formatter's changes to these are part of the work
        if order.step == "check":
            changed = await difference(
                stage.git, await start_of(stage, order.commit), order.commit, with_patch=False
            )
            own = {file.path for file in changed.files}
        async with tree.ignoring_what_is_written(but=own) as written:
            where = shell.place(stage, tree.root, self._task.name, tree.private)
            ran = await shell.judge(stage, where, order.commands, order.seconds)
        outcome = await outcome_of(stage, order, ran, order.commit)
        if not (written and order.step == "check"):
            return outcome
        # Nothing tells the check's files from those that a person saved just then.
        copies = f"{self._site.folder}/left-out/{self._site.slug_of(self._task.name)}"
        await asyncio.to_thread(tree.keep_copies, written, copies)
        note = f"[Written during the check, and so left out of commits: {listed(written)}. Copies are in {copies}.]"
        return structs.replace(outcome, output=f"{outcome.output}\n\n{note}".strip())

    async def _work(self) -> Outcome:
        return await turns.take_turn(self._stage, self._order, self._session, self._order.text, self._tell)

    async def _commit(self) -> Outcome:
        git, tree = self._stage.git, await self._visit()
        try:
            commit = await tree.commit(self._message())
        except UnfitError as unfit:
            return self._failed(str(unfit))
        base = await start_of(self._stage, commit)
        if not (files := (await difference(git, base, commit, with_patch=False)).files):
            return self._failed("There is no change to commit.")
        if protected := await protected_among(git, self._task.protect, base, commit):
            fix = f"`git checkout {base[:12]} -- PATH` restores one."
            return self._failed(f"It changes protected paths: {listed(protected)}. {fix}", commit)
        if unsettled := await self._with_markers(commit):
            return self._failed(f"Conflict markers are left in {listed(unsettled)}.", commit)
        said = f"It changes {listed([file.path for file in files], _NAMED_FILES)}."
        return Outcome(order=self._order.id, commit=commit, output=said)

    async def _with_markers(self, commit: str) -> list[str]:
        if not self._order.conflicts:
            return []
        files = (f":(top,literal){name}" for name in self._order.conflicts)
        marker = "^(<{7}|>{7}) [0-9a-f]{40}"  # as our merge labels its sides
        found = await self._stage.git.attempt("grep", "-lzE", "--no-color", marker, commit, "--", *files)
        if found.status not in (0, 1):
            raise Fault(errors.GIT_FAILED, f"`git grep` failed: {found.complaint}")
        marked = [name.partition(":")[2] for name in found.output.split("\0")[:-1]]
        # A file that was in the way of a folder has its side in its name.
        aside = [name for name in self._order.conflicts if re.search("~[0-9a-f]{40,}$", name)]
        return marked + [
            name for name in aside if await self._stage.git.ask("cat-file", "-t", f"{commit}:{name}")
        ]

    async def _review(self) -> Outcome:
        stage, order, text = self._stage, self._order, self._order.text
        await turns.create(stage, order, self._task, order.commit, reviewer=True)
        if text != prompts.ASK_AGAIN:
            base = await start_of(stage, order.commit)
            rest = f"\n[The diff is too long to give whole. See `git diff {base[:12]} HEAD`.]"
            patch = rest
            with errors.unless(errors.LIMIT_EXCEEDED):
                patch = (await difference(stage.git, base, order.commit, with_patch=True)).readable_patch()
            text = prompts.with_diff(
                text, patch[:_DIFF_CHARACTERS] + rest * (len(patch) > _DIFF_CHARACTERS), self._task
            )
        session = self._site.session(self._task.name, reviewer=True)
        return await turns.take_turn(stage, order, session, text, self._tell)

    async def _update(self) -> Outcome:
        tree = await self._visit()
        try:
            commit, conflicts = await tree.take_in(self._order.onto, self._message())
        except UnfitError as unfit:  # a person's doing, since it was fit when it was committed
            raise Fault(errors.WORKTREE_FAILED, str(unfit)) from None
        said = (
            (await conflicts_of(self._stage.git_alone, commit) or listed(conflicts, _NAMED_FILES))
            if conflicts
            else ""
        )
        return Outcome(order=self._order.id, commit=commit, conflicts=tuple(conflicts), output=said)

    async def _park(self) -> Outcome:
        used = (*await self._end_agent(reviewer=False), *await self._end_agent(reviewer=True))
        return Outcome(order=self._order.id, turns=used)

    async def _end_agent(self, *, reviewer: bool) -> tuple[job_sessions.Use, ...]:
        session = self._site.session(self._task.name, reviewer=reviewer)
        return tuple(await ask(self._stage, job_sessions.PARK, session))

    async def _release(self) -> Outcome:
        for reviewer in (False, True):
            await ask(
                self._stage, job_sessions.RELEASE, self._site.session(self._task.name, reviewer=reviewer)
            )
        return Outcome(order=self._order.id)

    async def _dismiss(self) -> Outcome:
        used = await self._end_agent(reviewer=True)
        return structs.replace(await self._clear_away(reviewer=True), turns=used)

    async def _tidy(self) -> Outcome:
        used = await self._end_agent(reviewer=False)
        return structs.replace(await self._clear_away(reviewer=False), turns=used)

    async def _clear_away(self, *, reviewer: bool) -> Outcome:
        """An author's work that is not merged stays on its branch. A reviewer's goes nowhere."""
        stage, common, name = self._stage, self._site.common, self._task.name
        session, branch = (
            self._site.session(name, reviewer=reviewer),
            self._site.branch(name, reviewer=reviewer),
        )
        place = job_sessions.Workplace(checkouts.worktree_on(common, branch), "")
        with errors.unless(errors.NOT_FOUND):
            place = await ask(stage, job_sessions.VISIT, session)
        root = place.root
        try:
            await self._save(place, branch, reviewer=reviewer)
            await turns.keep_stories(stage, name)
            await ask(stage, job_sessions.DELETE, job_sessions.Removal(session.job, session.name, root))
        except UnfitError as unfit:
            return self._failed(f"Its worktree {root} is kept. {unfit}")
        except Fault as fault:
            if fault.code != errors.SESSION_BUSY:
                raise
            return self._failed(f"Its worktree {root} is kept. {fault.message}")
        if root:
            await checkouts.remove(stage, root)
        await branches.unlock(common, branch)
        if tip := await branches.tip_of(stage.git, branch):
            into = await stage.git.commit_of(stage.into.revision)
            if not (reviewer or (into and await branches.holds(stage.git, into, tip))):
                return Outcome(
                    order=self._order.id, commit=tip, reason=f"What is not merged is on the branch {branch}."
                )
            await branches.delete(stage.git, common, branch, was=tip)
        return Outcome(order=self._order.id)

    async def _save(self, place: job_sessions.Workplace, branch: str, *, reviewer: bool) -> None:
        """Afterwards the worktree holds nothing that its branch lacks. Raises UnfitError."""
        root, worktrees = place.root, repositories.worktrees_of(self._site.common)
        if not (records := worktrees.get(root)) or marks.lock_of(records) == marks.UNFINISHED:
            return
        if marks.lock_of(records) is not None:
            raise UnfitError("It is locked.")
        if inner := [other for other in worktrees if other != root and repositories.is_within(other, root)]:
            raise UnfitError(f"Another worktree lies inside it: {listed(inner)}.")
        if os.path.exists(root):
            tree = await Worktree.at(
                self._stage, root, branch, confined=self._is_confined, private=place.private
            )
            tree.point_at_branch() if reviewer else await tree.commit(self._message())


async def outcome_of(stage: Stage, order: Order, ran: shell.Ran, commit: str) -> Outcome:
    """What a command says when it passes goes to no agent, so only its end is kept."""
    output = (
        await turns.shortened(stage, ran.output, with_ref=True) if ran.problem else ran.output[-2000:].strip()
    )
    result = "failed" if ran.problem else "done"
    return Outcome(
        order=order.id, result=result, reason=ran.problem, output=output, seconds=ran.seconds, commit=commit
    )
