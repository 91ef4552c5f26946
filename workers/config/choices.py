"""What the user has decided through commands: which folders to trust, which servers and tools are on."""

import os

from msgspec import Struct, field

from ...bus.system import paths
from ...bus.system.repositories import PROJECT_FILE, checkout_around, in_project, records_of
from . import own_files


class ServerChoice(Struct, omit_defaults=True):
    enabled: bool | None = None
    despite: list[str] = field(default_factory=list[str])  # the hosts' settings that `enabled` overrides
    tools: dict[str, bool] = field(default_factory=dict[str, bool])
    commands: list[str] = field(default_factory=list[str])  # digests of `!command` values that may run


class Choices(Struct):
    version: int = 1
    trusted: list[str] = field(default_factory=list[str])
    servers: dict[str, dict[str, ServerChoice]] = field(default_factory=dict[str, dict[str, ServerChoice]])

    def trusts(self, folder: str) -> bool:
        """Exactly that folder: trusting a home or a projects folder must not trust every clone in it."""
        return os.path.realpath(folder) in self.trusted or self.lender_of(folder) is not None

    def lender_of(self, folder: str) -> str | None:
        """The trusted project for which we made this worktree. Any other may hold a stranger's branch."""
        records = (checkout := checkout_around(folder)) and records_of(checkout)
        is_ours = records and os.path.exists(os.path.join(records, PROJECT_FILE))
        return project if is_ours and (project := in_project(folder)) in self.trusted else None

    def of(self, origin: str, server: str) -> ServerChoice:
        """What was switched off in a project is off in its worktrees too."""
        own = self.servers.get(origin, {}).get(server)
        return own or self.servers.get(in_project(origin), {}).get(server) or ServerChoice()


def path() -> str:
    return os.path.join(paths.config_dir(), "choices.json")


def load() -> Choices:
    return own_files.load(path(), Choices)


def save(choices: Choices) -> None:
    own_files.save(path(), choices)
