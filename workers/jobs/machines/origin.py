"""The remote `origin`, through which commits travel between machines. A job's own refs there are no branches."""

import asyncio
import hashlib
import os
from collections.abc import Iterable
from contextlib import nullcontext

from ....bus import errors
from ....bus.errors import Fault, Refused
from ....bus.system.text import one_line
from ...agents.worktrees import making
from ...runtime.git import FETCH_ONLY, Result, anonymous
from ..steps import branches
from ..steps.into import Into
from ..steps.site import Site, git_of
from ..steps.worktree import new_commit
from .engine import OfTrouble

_MARK = "refs/pipeyard/repository"
_PUSH = ("push", "-q", "--no-verify", "--no-follow-tags", "--no-signed", "--recurse-submodules=no")
_PROBE_SECONDS, _LOOK_SECONDS, _TRANSFER_SECONDS = 10, 30, 3600
_FOR_AFTER = "for a job's `after`"
_LONGEST_PAUSE = 10
_TRIES = 3  # of a transfer that fails while the remote answers
_REFS_AT_ONCE = 500


class Origin:
    """Its methods raise Fault."""

    def __init__(self, folder: str, common: str, env: dict[str, str], tell: OfTrouble | None = None) -> None:
        """With `tell`, it waits for a remote that cannot be reached."""
        self.git, self.common, self._tell = git_of(folder, env), common, tell

    async def require(self) -> str:
        """Its address."""
        if not (url := await self.git.ask("remote", "get-url", "origin")):
            problem = f"Commits travel between machines through the remote `origin`, and {self.git.folder} has none."
            raise Refused(errors.INVALID_ARGUMENT, f"{problem} Add one with `git remote add origin URL`.")
        return url

    async def identity(self, *, make: bool) -> str | None:
        """The same for all its clones, by whatever address they know it. The first to ask with `make` makes it.

        The clone keeps a copy, so that a look needs no remote, and so that a mark that was deleted can be put back.
        """
        copy = f"refs/pipeyard/marks/{hashlib.sha256(os.fsencode(await self.require())).hexdigest()[:16]}"
        if (mark := await self.git.commit_of(copy)) and not make:
            return mark[:16]
        if not (there := (await self.refs(_MARK)).get(_MARK)) and make:
            why = f"Tells this repository from others on one Temporal\n\n{os.urandom(16).hex()}"
            try:
                await self.swap(
                    _MARK, there := mark or await self.commit_for(await self.git.empty_tree(), why), was=""
                )
            except Fault:
                if not (there := (await self.refs(_MARK)).get(_MARK)):  # or another came first
                    raise
        if there and there != mark:
            await self.fetch([_MARK])
            await self.git.attempt("update-ref", copy, there)
        return there and there[:16]

    async def why_no_push(self) -> str:
        """Nothing, if the remote answers and would let this clone push."""
        tried = await self._attempt(_PROBE_SECONDS, *_PUSH, "--dry-run", "origin", ":refs/pipeyard/nothing")
        return f"It cannot push to the remote `origin`: {_cause_in(tried)}" if tried.status else ""

    async def commit_for(self, tree: str, message: str) -> str:
        return await new_commit(self.git.with_variables(**anonymous()), tree, [], message)

    async def refs(self, pattern: str) -> dict[str, str]:
        """The commit of each, by its name."""
        pause, branches_only = 0.5, ["--heads"] * pattern.startswith("refs/heads/")
        while (
            found := await self._attempt(_LOOK_SECONDS, "ls-remote", *branches_only, "origin", pattern)
        ).status:
            trouble = f"The remote `origin` cannot be reached: {_cause_in(found)}"
            if not self._tell:
                raise Refused(errors.UNAVAILABLE, trouble)
            if found.status > 0:
                self._tell(trouble)
            await asyncio.sleep(pause := min(2 * pause, _LONGEST_PAUSE))
        if self._tell:
            self._tell("")
        return {line.split()[1]: line.split()[0] for line in found.output.splitlines()}

    async def tip_of(self, branch: str) -> str | None:
        """Afterwards that commit is here."""
        ref = f"refs/heads/{branch}"
        if (tip := (await self.refs(ref)).get(ref)) and not await self.has(tip):
            await self.fetch([ref])
        return tip

    async def has(self, *commits: str) -> bool:
        """With all their files and history, which a fetch that is cut off leaves out."""
        options = ("--quiet", "--objects", "--missing=allow-promisor")
        return await self.git.ask("rev-list", *options, *commits, "--not", "--glob=refs/*") is not None

    async def fetch(self, refs: list[str]) -> None:
        for start in range(0, len(refs), _REFS_AT_ONCE):
            await self._transfer(*FETCH_ONLY, "--refmap=", "origin", *refs[start : start + _REFS_AT_ONCE])

    async def push(self, commit: str, ref: str) -> None:
        if os.path.isdir(f"{self.common}/lfs/objects"):  # its hook would do this, and no hook runs
            await self._transfer("lfs", "push", "origin", commit)
        await self._transfer(*_PUSH, "origin", f"{commit}:{ref}")

    async def swap(self, ref: str, to: str, *, was: str) -> None:
        """Only if the remote still has `was`; or if that is empty, has no such ref."""
        await self._transfer(*_PUSH, f"--force-with-lease={ref}:{was}", "origin", f"{to}:{ref}")

    async def delete(self, refs: list[str]) -> None:
        """As far as the remote allows. What stays only takes room."""
        for start in range(0, len(refs), _REFS_AT_ONCE):
            await self._attempt(
                _LOOK_SECONDS, *_PUSH, "--delete", "origin", *refs[start : start + _REFS_AT_ONCE]
            )

    async def _transfer(self, *arguments: str) -> None:
        complaint = ""
        for failures in range(_TRIES):
            # A fetch fails while a worktree is half made. The lock is not held at first, as a transfer may hang.
            async with self.git.locked() if failures and arguments[0] == "fetch" else nullcontext() as common:
                if common:
                    await making.clear_unfinished(self.git, common)
                result = await self._watched(*arguments)
            if not result.status:
                return
            complaint = result.complaint
            await self.refs("HEAD")  # which waits, if the fault is the network's
        raise Fault(
            errors.GIT_FAILED, f"`git {arguments[0]}` with `origin` failed: {one_line(complaint, 500)}"
        )

    async def _watched(self, *arguments: str) -> Result:
        """A transfer may take long, but is given up if the remote stops answering."""
        transfer = asyncio.ensure_future(self._attempt(_TRANSFER_SECONDS, *arguments))
        try:
            while not (await asyncio.wait([transfer], timeout=_LOOK_SECONDS))[0]:
                if (look := await self._attempt(_LOOK_SECONDS, "ls-remote", "origin", "HEAD")).status:
                    return look
            return transfer.result()
        finally:
            transfer.cancel()
            await asyncio.wait([transfer])

    async def _attempt(self, seconds: float, *arguments: str) -> Result:
        try:
            async with asyncio.timeout(seconds):
                return await self.git.attempt(*arguments)
        except TimeoutError:
            return Result(1, "", f"It did not answer within {seconds:g} s.")


def _cause_in(failure: Result) -> str:
    """Without the advice that git adds."""
    return one_line(failure.complaint.partition("\n\n")[0] or "git was ended", 300).rstrip(".") + "."


class JobRefs:
    """One job's commits on the remote. Each has a ref of its own name, so no push replaces another's."""

    def __init__(self, site: Site, env: dict[str, str], tell: OfTrouble | None = None) -> None:
        self.site, self.origin = site, Origin(site.project, site.common, env, tell)
        self._prefix = prefix_of(site.id)

    async def send(self, commit: str) -> None:
        await self.origin.push(commit, self._prefix + commit)

    async def receive(self, commits: Iterable[str]) -> None:
        wanted = list(dict.fromkeys(filter(None, commits)))
        if wanted and not await self.origin.has(*wanted):
            missing = (
                wanted if len(wanted) == 1 else [each for each in wanted if not await self.origin.has(each)]
            )
            await self.origin.fetch([self._prefix + commit for commit in missing])

    async def drop(self, commits: Iterable[str]) -> None:
        await self.origin.delete([self._prefix + commit for commit in commits])

    async def drop_all(self, but: list[str]) -> None:
        await self.drop(set((await self.origin.refs(f"{self._prefix}*")).values()) - set(but))

    async def into(self, tip: str) -> "IntoOnOrigin":
        """`tip` is where the job knows it to be. The remote is asked only if that commit is not here."""
        into = IntoOnOrigin(self, tip)
        if tip and not await self.origin.has(tip):
            if not (there := await into.tip()):  # it may have been merged, and deleted
                await self.origin.fetch(["HEAD"])
            into.revision = tip if await self.origin.has(tip) else into.existing(there)
        return into

    async def remember(self, tip: str | None) -> None:
        """A ref in this clone spares the next fetch all that it holds. With None, that ref goes."""
        ref = f"{self._prefix}into"
        await self.origin.git.attempt("update-ref", *([ref, tip] if tip else ["-d", ref]))


def prefix_of(job_id: str) -> str:
    return f"refs/pipeyard/{job_id}/"


class IntoOnOrigin(Into):
    def __init__(self, refs: JobRefs, known_tip: str) -> None:
        super().__init__(refs.origin.git, refs.site.common, refs.site.into)
        self._refs, self.revision = refs, known_tip

    async def tip(self) -> str | None:
        return await self._refs.origin.tip_of(self.name)

    def _way_back(self) -> str:
        return f"`git push origin COMMIT:refs/heads/{self.name}` brings it back, at the commit that `job show` names."

    def checked_out_in(self) -> None:
        return None

    async def move(self, to: str, *, was: str, why: str) -> None:
        # No job asks for that, but any workflow could.
        if was and not await branches.holds(self._git, to, was):
            raise Fault(errors.DENIED, f"A machine only moves {self.name} forward.")
        await self._refs.origin.swap(f"refs/heads/{self.name}", to, was=was)

    async def for_worktree(self) -> list[str]:
        """Commands such as `gh pr create` want a branch of that name. Only one that we left is moved."""
        tip, own = self.existing(await self.tip()), await branches.tip_of(self._git, self.name)
        last_move = own and await self._git.ask("reflog", "-1", "--format=%gs", f"refs/heads/{self.name}")
        if super().checked_out_in() or not (own in (None, tip) or (last_move or "").endswith(_FOR_AFTER)):
            return ["--detach", tip]
        if own != tip:
            await super().move(tip, was=own or "", why=_FOR_AFTER)
        return [self.name]
