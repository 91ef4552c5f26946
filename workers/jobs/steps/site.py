"""Where a job works, in whose name, and what it calls the things that it makes."""

import hashlib
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from msgspec import Struct

from ....bus.aclient import AsyncClient
from ....bus.context import Context
from ....bus.contracts import job_sessions
from ....bus.system import paths
from ....bus.wire import Caller
from ...agents.sandbox import repository
from ...runtime.git import NO_HOOKS, UNSPLIT_INDEX, Git
from ..rules.plan import Commands
from .into import Into

_LONGEST_SLUG = 24  # with the job's name and `.review`, it must fit a session's name


def slug(name: str) -> str:
    """Any name, made fit for a branch, a file and a session. No two give the same, even if case is ignored."""
    plain = re.sub(r"[^a-z0-9_-]+", "-", name.lower()).strip("-_")
    if plain == name and len(name) <= _LONGEST_SLUG:
        return name
    digest = hashlib.sha256(name.encode()).hexdigest()[:8]
    return f"{plain[: _LONGEST_SLUG - 9] or 'task'}-{digest}"


def git_of(folder: str, env: dict[str, str]) -> Git:
    """In the user's repository, whose hooks are not for a job's own commits and refs."""
    return Git(folder, env, settings=NO_HOOKS | UNSPLIT_INDEX)


class Site(Struct, frozen=True, kw_only=True):
    """It is settled when the job starts."""

    id: str
    name: str
    scope: str  # the repository within which the name holds
    project: str  # the repository's first checkout
    common: str  # its git folder
    into: str
    base: str
    into_was: str  # its tip before the job, if it existed
    prefix: str  # of its sessions' names
    can_confine: bool
    context: Context  # with only the variables that no later caller changes
    is_owners: bool  # so it may do what no other caller could have asked for
    caller: Caller
    principal: str | None  # of an owner file; None for the machine's owner
    cause: str  # the request that started it, under which the history has all the rest
    key: str  # of that request
    started_at: float
    notices: tuple[str, ...]
    # For a job on many machines
    temporal: str | None = None
    must_confine: bool = False  # whatever the plan says
    moves: int = 0  # of the task in hand. What it left here before a move is no part of its work

    @property
    def folder(self) -> str:
        """In Pipeyard's state."""
        return os.path.join(
            os.path.realpath(paths.state_dir()), "machines" if self.temporal else "jobs", self.id
        )

    @property
    def _unique(self) -> str:
        return f"{slug(self.name)}-{self.id[-6:]}"

    def request_id(self, order: str) -> str:
        return f"{self.name}-{self.id[-8:]}/{order}"

    def slug_of(self, task: str) -> str:
        return slug(f"{task}\n{self.moves}" if self.moves else task)

    def session(self, task: str, *, reviewer: bool = False) -> job_sessions.Session:
        return job_sessions.Session(self.id, f"{self.prefix}.{self.slug_of(task)}{'.review' * reviewer}")

    def branch(self, task: str, *, reviewer: bool = False) -> str:
        return f"pipeyard/{self._unique}/{self.slug_of(task)}{'.review' * reviewer}"

    def scratch(self, purpose: str) -> str:
        """Beside the tasks' worktrees, so that a relative path leads to the same place."""
        return os.path.join(os.path.realpath(f"{self.scope}.worktrees"), f"pipeyard-{self._unique}.{purpose}")

    def confines(self, commands: Commands) -> bool:
        is_wanted = commands.sandbox == "workspace" or (commands.sandbox == "auto" and self.can_confine)
        return is_wanted or self.must_confine


@dataclass(frozen=True)
class Stage:
    """What every step is given."""

    site: Site
    context: Context  # with the job's environment
    bus: AsyncClient
    keep_env: bool
    now: Callable[[], float]  # in seconds, without those for which the machine has slept
    remote_into: Into | None = None

    @property
    def into(self) -> Into:
        return self.remote_into or Into(self.git, self.site.common, self.site.into)

    @property
    def git(self) -> Git:
        return git_of(self.site.project, self.context.env)

    @property
    def git_alone(self) -> Git:
        """Outside any checkout, for merges. No checkout's merge drivers run, which may be an agent's scripts."""
        return self.git.at(self.site.common)

    async def git_for(self, root: str, records: str, *, confined: bool) -> Git:
        """For a checkout that holds an agent's work. Its git folder is named, so nothing there leads elsewhere."""
        git = self.git
        if confined:  # a filter that is required still fails, or a file might be committed unencrypted
            git = await repository.inert(git, root)
            off = {name: value for name, value in git.settings.items() if not name.endswith(".required")}
            git = replace(git, settings=off | UNSPLIT_INDEX)
        return git.at(root).with_variables(GIT_DIR=records, GIT_WORK_TREE=root)
