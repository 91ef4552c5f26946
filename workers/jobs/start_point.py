"""What a plan's `base` and `into` mean in a repository. This changes nothing."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from ...bus import errors
from ...bus.errors import Refused
from ..runtime.git import Git
from .plan_file import PlanFile
from .steps import branches

_OF_TASKS = "pipeyard"  # the folder of their branches
TipOf = Callable[[str], Awaitable[str | None]]


class StartPoint(NamedTuple):
    into: str
    base: str  # the commit at which the work starts
    was: str  # the tip of `into` before that, if it exists
    notices: list[str]


async def resolve(
    git: Git, common: str, file: PlanFile, name: str, *, is_owners: bool, on_origin: TipOf | None = None
) -> StartPoint:
    """With `on_origin`, the branch is that remote's. Raises Fault."""
    plan, into = file.plan, (file.plan.into or f"job/{name}").removeprefix("refs/heads/")
    remotes = (await git.run("remote")).split()
    if problem := await _problem_with(git, common, into, remotes):
        raise file.refuse("into", problem)
    own = await branches.tip_of(git, into) or ""
    tip = (await on_origin(into) or "") if on_origin else own
    if not is_owners and (tip or not into.startswith("job/")):
        raise Refused(errors.DENIED, f"Only the owner merges into {into}. Name a new branch under job/.")
    goes_on = f"The branch {into} exists, so the job goes on from its tip."
    notices: list[str] = []
    if tip and plan.into and not plan.base:
        if own and not await branches.holds(git, tip, own):
            notices.append(f"Your own {into} has commits that origin's lacks, which are no part of the job.")
        return StartPoint(into, tip, tip, [goes_on, *notices])
    namesakes = await _namesakes(git, into, remotes) if plan.into else []
    start = plan.base or next(iter(namesakes), "HEAD")
    if not (base := await git.commit_of(start)):
        if plan.base:
            raise file.refuse(
                "base", f"There is no commit {plan.base!r}. Check the name, or run `git fetch`."
            )
        raise Refused(errors.INVALID_ARGUMENT, f"{git.folder} has no commit yet. Make one first.")
    if start in namesakes:
        notices.append(f"The new branch {into} starts from {start}.")
    if start == "HEAD" and await git.ask("status", "--porcelain", "--untracked-files=no"):
        notices.append("Your uncommitted changes are not part of the job, which starts from HEAD.")
    if tip and tip != base and await branches.holds(git, tip, base):
        return StartPoint(into, tip, tip, [*notices, goes_on])
    # An earlier job's branch that has been merged is only moved up. One that a plan names may be anybody's.
    if tip and tip != base and (plan.into or not await branches.holds(git, base, tip)):
        fix = f'Delete it, or name another. To go on from its tip, give into = "{into}" and no base.'
        raise file.refuse("into", f"The branch {into} exists, and lacks commits of {start}. {fix}")
    return StartPoint(into, base, tip, notices)


async def _namesakes(git: Git, into: str, remotes: list[str]) -> list[str]:
    """The branches of that name that this clone knows: its own first, and then its remotes'."""
    found = [into] if await branches.tip_of(git, into) else []
    for remote in remotes:
        if await git.commit_of(f"refs/remotes/{remote}/{into}"):
            found.append(f"{remote}/{into}")
    return found


async def _problem_with(git: Git, common: str, into: str, remotes: list[str]) -> str:
    if not await git.is_branch_name(into):
        return f"{into!r} cannot be the name of a branch."
    if folder := branches.checkout_of(common, into):
        return f"{into} is checked out in {folder}, and a job never touches a checkout. Name another branch."
    if any(into.startswith(f"{remote}/") for remote in remotes):
        return f"{into} is a remote's branch. Name a local one, and give this as `base`."
    if into.partition("/")[0] == _OF_TASKS:
        return f"The tasks' own branches are under {_OF_TASKS}/. Name another."
    for other in (await git.run("for-each-ref", "--format=%(refname:strip=2)", "refs/heads")).split("\n"):
        if other == _OF_TASKS:
            return f"The branch {other} is in the way of the tasks' own, which are under {other}/. Rename it."
        if into.startswith(f"{other}/") or other.startswith(f"{into}/"):
            return f"The branch {other} is in the way of {into}. Name another."
        if other != into and other.casefold() == into.casefold():
            return f"Some file systems take {into} for the branch {other}. Name another."
    if await git.ask("symbolic-ref", "-q", f"refs/heads/{into}"):
        return f"{into} only stands for another branch. Name that, or a new one."
    return ""
