"""The onboard worker: installing Pipeyard in hosts, shells and Pi."""

from typing import ClassVar

from msgspec import Struct, field

from ..context import Context, service
from ..operation import OWNERS, Operation
from .toolspec import Arguments

SERVICE = service("onboard")


class Onboard(Struct):
    context: Context
    hosts: list[str]
    folder: str | None = None
    remove: bool = False
    dry_run: bool = False


class Aliases(Struct):
    context: Context
    shells: list[str]
    remove: bool = False
    dry_run: bool = False


class PiExtension(Struct):
    context: Context
    remove: bool = False
    dry_run: bool = False


class Report(Struct):
    files: dict[str, str] = field(default_factory=dict[str, str])  # created, updated or deleted, by path
    diff: str = ""  # of a dry run
    lines: list[str] = field(default_factory=list[str])  # for the user
    problems: list[str] = field(default_factory=list[str])


def _onboard_digest(wish: Onboard, _: bytes) -> tuple[object, ...]:
    wishes = {"hosts": wish.hosts, "folder": wish.folder, "remove": wish.remove, "dry_run": wish.dry_run}
    return "onboard", wish.context.cwd, wishes


def _aliases_digest(wish: Aliases, _: bytes) -> tuple[object, ...]:
    wishes = {"shells": wish.shells, "dry_run": wish.dry_run} | ({"remove": True} if wish.remove else {})
    return "aliases", wish.context.cwd, wishes


ONBOARD = Operation(SERVICE, "onboard", Onboard, Report, digest=_onboard_digest, permission=OWNERS)
ALIASES = Operation(SERVICE, "aliases", Aliases, Report, digest=_aliases_digest, permission=OWNERS)
# The reply has a line for each change.
PI_EXTENSION = Operation(SERVICE, "pi_extension", PiExtension, list[str], repeat=1, permission=OWNERS)


class _Tool(Arguments, kw_only=True):
    kind: ClassVar[str] = "onboard"
    permission: ClassVar[str] = OWNERS


class PipeOnboard(_Tool, kw_only=True):
    """Set up a trusted project for a host, such as cursor."""

    tool = "pipe_onboard"
    environment: str | None = None
    target_dir: str | None = None


class PipeInstallAliases(_Tool, kw_only=True):
    """Add the aliases mcp-pipe and cpipe to the user's shells, such as `bash zsh`."""

    tool = "pipe_install_aliases"
    shells: str = ""


class PipeRemoveAliases(_Tool, kw_only=True):
    """Remove the aliases mcp-pipe and cpipe."""

    tool = "pipe_remove_aliases"


TOOLS = [PipeOnboard, PipeInstallAliases, PipeRemoveAliases]
