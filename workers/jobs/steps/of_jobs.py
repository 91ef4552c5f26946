"""The orders that concern a whole job: its branch, its merges, and `after`."""

import os

from msgspec import structs

from ....bus.system import paths
from ....bus.system.text import listed, one_line
from ..rules.plan import Commands
from ..rules.progress import Merging, Order, Outcome
from . import branches, checkouts, shell
from .of_tasks import outcome_of, protected_among
from .site import Stage
from .worktree import merged_tree, new_commit


class JobSteps:
    def __init__(self, stage: Stage, order: Order) -> None:
        self._stage, self._site, self._git, self._order = stage, stage.site, stage.git, order
        self._into = stage.into

    async def perform(self) -> Outcome:
        steps = {
            "branch": self._branch,
            "baseline": self._baseline,
            "gather": self._gather,
            "merge": self._merge,
            "land": self._land,
            "after": self._after,
        }
        return await steps[self._order.step]()

    async def _tip(self) -> str:
        return self._into.existing(await self._into.tip())

    async def _branch(self) -> Outcome:
        site = self._site
        if (await self._into.tip() or "") == site.into_was != site.base:
            await self._into.move(site.base, was=site.into_was, why=f"the job {site.name} begins")
        return Outcome(order=self._order.id, commit=await self._tip())

    async def _baseline(self) -> Outcome:
        return await self._judge(self._order.commit, [self._order.commands])

    async def _gather(self) -> Outcome:
        """Its delay is all that there is to it."""
        return Outcome(order=self._order.id)

    async def _judge(self, commit: str, wanted: list[Commands]) -> Outcome:
        """Each different check runs once, in a checkout of its own."""
        stage, ran, seconds = self._stage, shell.Ran("", "", 0), 0.0
        for commands in dict.fromkeys(wanted):
            confined = self._site.confines(commands)
            async with checkouts.clean(stage, commit, confined=confined) as root:
                where = shell.place(stage, root, private=f"{self._site.folder}/sandbox" * confined)
                ran = await shell.judge(stage, where, commands, self._order.seconds)
            seconds += ran.seconds
            if ran.problem:
                break
        return await outcome_of(stage, self._order, ran._replace(seconds=seconds), commit)

    async def _merge(self) -> Outcome:
        """One commit holds the whole batch, so each first parent of `into` is one that was checked."""
        git, tip = self._git, await self._tip()
        if rewritten := await self._if_rewritten(tip):
            return rewritten
        so_far, tree, parents = tip, "", [tip]
        merged, conflicts = list[Merging](), list[str]()
        for each in self._order.batch:
            if await branches.holds(git, tip, each.commit):
                merged.append(each)
                continue
            if tree:  # only a commit can be merged with
                so_far = await new_commit(git, tree, parents, "A merge in the making")
            if with_it := await self._cleanly_merged(so_far, each):
                tree, parents, merged = with_it, [*parents, each.commit], [*merged, each]
            elif so_far == tip or not await self._cleanly_merged(tip, each):
                conflicts.append(each.task)
        commit = await new_commit(git, tree, parents, self._message(merged)) if tree else tip
        outcome = await self._judge(commit, [commands for each in merged for commands in each.checks])
        names = tuple(each.task for each in merged)
        return structs.replace(outcome, onto=tip, merged=names, conflicts=tuple(conflicts))

    async def _if_rewritten(self, tip: str) -> Outcome | None:
        site, last = self._site, self._order.onto
        if await branches.holds(self._git, tip, last):
            return None
        reason = f"{site.into} was rewritten, and no longer holds {last[:12]}, which has all that was merged before."
        return Outcome(order=self._order.id, result="stopped", reason=reason, onto=tip)

    async def _cleanly_merged(self, onto: str, each: Merging) -> str | None:
        """The tree. A merge follows renames, and so may carry a change to a protected path."""
        tree, clashes = await merged_tree(self._stage.git_alone, onto, each.commit)
        return None if clashes or await protected_among(self._git, each.protect, onto, tree) else tree

    def _message(self, merged: list[Merging]) -> str:
        checks = dict.fromkeys(one_line(commands.check, 200) for each in merged for commands in each.checks)
        trailers = [
            f"Pipeyard-Job: {self._site.name}",
            *(f"Pipeyard-Task: {one_line(each.task)}" for each in merged),
        ]
        trailers += [f"Pipeyard-Check: {check}" for check in checks or ["not checked"]]
        return "\n".join([f"Merge {listed([each.task for each in merged], 3)}", "", *trailers])

    async def _land(self) -> Outcome:
        site, order, git = self._site, self._order, self._git
        tip, is_there = await self._tip(), await git.commit_of(order.commit)
        if is_there and await branches.holds(git, tip, order.commit):
            return Outcome(order=order.id, commit=order.commit)
        if tip != order.onto or not is_there:
            return Outcome(order=order.id, result="failed", reason=f"{site.into} was moved meanwhile.")
        if folder := self._into.checked_out_in():
            reason = f"{site.into} is checked out in {folder}, so nothing is merged. Switch to another branch there."
            return Outcome(order=order.id, result="stopped", reason=reason)
        await self._into.move(order.commit, was=tip, why=f"merged by the job {site.name}")
        return Outcome(order=order.id, commit=order.commit)

    async def _after(self) -> Outcome:
        """It may publish, so it runs at most once. It is the owner's own command, and is never confined."""
        stage, order = self._stage, self._order
        if os.path.exists(begun := f"{paths.private(self._site.folder)}/after-has-begun"):
            await checkouts.remove(stage, self._site.scratch("after"))
            reason = (
                f"`{one_line(order.text, 200)}` was interrupted, and is not run again. See how far it got."
            )
            return Outcome(order=order.id, result="interrupted", reason=reason)
        if rewritten := await self._if_rewritten(await self._tip()):
            return rewritten
        async with checkouts.of_into(stage) as root:
            paths.write_atomically(begun, b"")
            ran = await shell.run(stage, shell.place(stage, root), "The command", order.text, order.seconds)
        return await outcome_of(stage, order, ran, "")
