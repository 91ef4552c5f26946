"""The MCP tools that the hosts worker runs."""

from typing import ClassVar

from ...bus.contracts.toolspec import Arguments


class _Tool(Arguments, kw_only=True):
    kind: ClassVar[str] = "hosts"


class PipeOnboard(_Tool, kw_only=True):
    """Install Pipeyard's hook, commands and instructions in a trusted project, for a host such as cursor."""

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
