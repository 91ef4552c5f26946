"""The MCP tools that the config worker runs, and the one that the adapter turns into a server's call."""

from typing import Annotated, Any, ClassVar

from msgspec import Meta, field

from ...bus.contracts.toolspec import Arguments


class _Tool(Arguments, kw_only=True):
    kind: ClassVar[str] = "config"
    config_path: str | None = None


class ListPipes(_Tool, kw_only=True):
    """List the pipes, mappings and MCP servers that are configured."""

    tool = "list_pipes"
    read_only = True


class PipeListShadowTools(_Tool, kw_only=True):
    """Search the tools of the user's MCP servers, and pipes and programs. A query gives the best matches
    with their schemas, ready for pipe_call_tool; no query gives an overview."""

    tool = "pipe_list_shadow_tools"
    read_only = True
    query: str = ""
    server: str = ""
    limit: Annotated[int, Meta(ge=1, le=100)] = 8


class PipeVerify(_Tool, kw_only=True):
    """Check the config, and start each server to see that it works."""

    tool = "pipe_verify"


class PipeCallTool(Arguments, kw_only=True):
    """Call a tool found with pipe_list_shadow_tools. With a request_id it runs at most once."""

    tool = "pipe_call_tool"
    kind = ""
    server: str
    tool_: str = field(name="tool")
    arguments: dict[str, Any] | None = None
    request_id: str | None = None


TOOLS = [ListPipes, PipeListShadowTools, PipeCallTool, PipeVerify]
