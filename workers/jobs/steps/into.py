"""The branch that receives a job's work, where it is one of this repository's own."""

from ....bus import errors
from ....bus.errors import Fault
from ...runtime.git import Git
from . import branches


class Into:
    def __init__(self, git: Git, common: str, name: str) -> None:
        self._git, self._common, self.name = git, common, name
        self.revision = f"refs/heads/{name}"  # by which git knows its tip here

    async def tip(self) -> str | None:
        return await branches.tip_of(self._git, self.name)

    async def known_tip(self) -> str:
        """Without asking a remote. Raises Fault."""
        return self.existing(await self._git.commit_of(self.revision))

    def existing(self, tip: str | None) -> str:
        if not tip:
            raise Fault(errors.GIT_FAILED, f"The branch {self.name} is gone. {self._way_back()}")
        return tip

    def _way_back(self) -> str:
        return f"`git branch {self.name} COMMIT` brings it back, at the commit that `job show` names."

    def checked_out_in(self) -> str | None:
        """Where a move would harm somebody's checkout."""
        return branches.checkout_of(self._common, self.name)

    async def move(self, to: str, *, was: str, why: str) -> None:
        """By compare-and-swap. With an empty `was`, it must not exist. Raises Fault."""
        await branches.move(self._git, self._common, self.name, to, was=was, why=why)

    async def for_worktree(self) -> list[str]:
        """What `git worktree add` is told, to give its tip."""
        return [*["--detach"] * bool(self.checked_out_in()), self.name]
