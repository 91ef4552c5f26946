"""The onboard worker: installing Pipeyard in hosts, shells and Pi."""

from typing import Annotated, ClassVar

from msgspec import Struct, field

from ..arguments import arg
from ..context import service
from ..operation import OWNERS, Operation
from .toolspec import Arguments

SERVICE = service("onboard")


Remove = Annotated[bool, arg("take out what was installed")]
DryRun = Annotated[bool, arg("show what would change, and change nothing")]


class Onboard(Struct):
    """Install Pipeyard in a host, for this project. That is the MCP server entry, the hook, four slash commands
    and a few lines of instructions. It also trusts the project, and moves the host's servers behind Pipeyard
    where nothing is loosened or lost by that. A file that cannot be parsed is left alone."""

    hosts: Annotated[
        list[str] | None, arg("such as claude-code, cursor or vscode; default: detect it", flag="HOSTS")
    ] = None
    folder: Annotated[str | None, arg("the project, if not the one around here", flag="--target-dir")] = None
    remove: Remove = False
    dry_run: DryRun = False


class Aliases(Struct):
    """Install the aliases mcp-pipe and cpipe in these shells, or in those in use."""

    shells: list[str] | None = None
    remove: Remove = False
    dry_run: DryRun = False


class PiExtension(Struct):
    """Install the bridge extension in Pi. It goes into PI_CODING_AGENT_DIR, or else ~/.pi/agent."""

    remove: Remove = False
    dry_run: DryRun = False


class Report(Struct):
    files: dict[str, str] = field(default_factory=dict[str, str])  # created, updated or deleted, by path
    diff: str = ""  # of a dry run
    lines: list[str] = field(default_factory=list[str])  # for the user
    problems: list[str] = field(default_factory=list[str])


ONBOARD = Operation(
    SERVICE,
    "hosts.install",
    Onboard,
    Report,
    changes="command",
    permission=OWNERS,
    offered="python",
    command="onboard",
    timeout=180,  # it tries the servers that it would move
)
ALIASES = Operation(
    SERVICE, "hosts.aliases", Aliases, Report, changes="command", permission=OWNERS, offered="python"
)
# The reply has a line for each change.
PI_EXTENSION = Operation(
    SERVICE,
    "hosts.pi_bridge",
    PiExtension,
    list[str],
    changes="command",
    repeat=1,
    permission=OWNERS,
    offered="python",
    command="pi install",
)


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
