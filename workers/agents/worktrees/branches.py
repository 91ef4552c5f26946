"""What `--worktree` and `--base` mean in a repository."""

from typing import NamedTuple

from ....bus import errors
from ....bus.errors import Refused
from ...runtime.git import Git


class Start(NamedTuple):
    branch: str
    commit: str
    source: str | None = None  # what a new branch starts from, as the user knows it. None if it exists
    upstream: str | None = None

    def __str__(self) -> str:
        if self.source is None:
            return f"It goes on with the branch {self.branch}, at {self.commit[:9]}."
        tracks = ", which it tracks" if self.upstream else ""
        return f"The new branch {self.branch} starts from {self.source} ({self.commit[:9]}){tracks}."


async def resolve(git: Git, name: str, base: str | None) -> Start:
    """A branch of that name, else a remote's, else a new one. This changes nothing. Raises Fault."""
    branch = name.removeprefix("refs/heads/").removeprefix("refs/remotes/").removeprefix("remotes/")
    if not await git.is_branch_name(branch):
        raise Refused(errors.INVALID_ARGUMENT, f"{name!r} cannot be the name of a branch.")
    remotes, tip = (await git.run("remote")).split(), await git.commit_of(f"refs/heads/{branch}")
    if not tip and (remote := next((r for r in remotes if branch.startswith(f"{r}/")), None)):
        # A local branch called origin/fix would hide the remote's.
        if base is not None:
            raise Refused(
                errors.INVALID_ARGUMENT, f"{name} is a remote's branch. With --base, name a new one."
            )
        branch, base = branch.removeprefix(f"{remote}/"), branch
        tip = await git.commit_of(f"refs/heads/{branch}")
    if tip and base is None:
        return Start(branch, tip)
    if base is None:
        base = await _usual_base(git, branch, remotes)

    commit = None if "\0" in (base or "") else await git.commit_of("HEAD" if base is None else base)
    if not commit and base is None:
        raise Refused(errors.WORKTREE_FAILED, f"{git.folder} has no commit yet. Make one first.")
    if not commit:
        raise Refused(errors.NOT_FOUND, f"There is no commit {base!r}. Check the name, or run `git fetch`.")
    if tip and tip != commit:
        fix = f"Choose a new name with `--base {base}`, or go on with it by `--worktree {branch}` alone."
        raise Refused(errors.WORKTREE_FAILED, f"The branch {branch} exists, and is not at {base}. {fix}")
    if tip:
        return Start(branch, tip)
    # A branch that tracked one of another name would be pushed onto that.
    upstream = f"refs/remotes/{base}" if base in [f"{remote}/{branch}" for remote in remotes] else None
    return Start(branch, commit, base or await git.ask("symbolic-ref", "--short", "HEAD") or "HEAD", upstream)


async def _usual_base(git: Git, branch: str, remotes: list[str]) -> str | None:
    """The remote's branch of that name, chosen as `git worktree add` does. None stands for HEAD."""
    if await git.commit_of(f"refs/tags/{branch}"):
        raise Refused(
            errors.INVALID_ARGUMENT, f"{branch} is a tag. Name a new branch, and add `--base {branch}`."
        )
    having = [remote for remote in remotes if await git.commit_of(f"refs/remotes/{remote}/{branch}")]
    if len(having) > 1:
        if (preferred := await git.ask("config", "checkout.defaultRemote")) not in having:
            fix = f"Choose one, as in `--worktree {having[0]}/{branch}`."
            raise Refused(
                errors.WORKTREE_FAILED, f"{' and '.join(having)} each have a branch {branch}. {fix}"
            )
        having = [preferred]
    return f"{having[0]}/{branch}" if having else None
