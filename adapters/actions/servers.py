"""MCP servers, their tools, and the config that names them."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from ...bus import codec
from ...bus.arguments import RequestId, Timeout
from ...bus.codec import Json
from ...bus.contracts import directory, pipe, procedures
from ...bus.contracts.directory import Lookup, Toggle, Toggled
from ...bus.contracts.mcp import Catalog, Verdict
from ...bus.contracts.tool_output import output_of
from ...bus.operation import Response
from .requester import Requester, offered


class ToolResult(Struct, kw_only=True):
    text: str  # of all blocks that have any; failing that, the structured content as JSON
    content: list[Json]  # the blocks, as MCP defines them
    structured: Any = None
    replayed: bool = False


@offered("call")
async def call(
    requester: Requester,
    server: str,
    tool: str,
    arguments: Json | None = None,
    *,
    pairs: list[tuple[str, str]] | None = None,
    request_id: RequestId = None,
    timeout: Timeout = None,
) -> ToolResult:
    """Call a tool of an MCP server. `pairs` are typed by its schema, as `--arg` is. Its error is TOOL_FAILED."""
    bus, context = requester.bus, requester.context
    plan = directory.Plan(server, tool, pairs or [], arguments or {})
    answer = await procedures.call_tool(bus, plan, context, request_id=request_id, timeout=timeout)
    # A mapping may redact what models get, so it holds here as it does for an MCP client.
    may_be_shaped = context.served and not answer.value.error
    if may_be_shaped and (await requester.ask(directory.DIRECTORY, Lookup())).has_mappings:
        shaped = await bus.ask(pipe.SHAPE(pipe.Shape(f"{server}__{tool}"), context, answer.blob))
        answer = Response([answer.frames[0], shaped.value], answer.replayed, Verdict)
    result = codec.as_object(codec.loads(answer.blob))
    return ToolResult(
        text=output_of(answer, f"{server}.{tool}"),
        content=[codec.as_object(block) for block in codec.as_list(result.get("content"))],
        structured=result.get("structuredContent"),
        replayed=answer.replayed,
    )


@offered("servers.list")
async def listing(requester: Requester) -> directory.ServerListing:
    """The servers, each with its origin, state and known tools. This starts none of them."""
    return await procedures.list_servers(requester.bus, requester.context)


@offered("servers.catalog")
async def catalog(
    requester: Requester, server: str, *, fresh: bool = False, timeout: Timeout = None
) -> Catalog:
    """A server's tools, prompts and resources. `fresh` asks the server, not the cache."""
    return await requester.ask(directory.CATALOG, Lookup(server, fresh), timeout=timeout)


@offered("servers.toggle", "owner's api")
async def toggle(
    requester: Requester, server: str, tool: str | None = None, *, enabled: bool, request_id: RequestId = None
) -> Toggled:
    """Switch a server, or one of its tools, on or off."""
    return await requester.ask(
        directory.TOGGLE, Toggle("enable" if enabled else "disable", server, tool), request_id
    )


@offered("servers.allow_commands", "python")
async def allow_commands(requester: Requester, server: str, *, request_id: RequestId = None) -> Toggled:
    """Let a server from Pi's config run the `!command` values that it has now."""
    return await requester.ask(directory.TOGGLE, Toggle("allow-commands", server), request_id)


@offered("servers.login", "python")
async def login(
    requester: Requester, server: str, open_url: Callable[[str], object], *, timeout: Timeout = None
) -> None:
    """Log in to a remote server. `open_url`, such as `webbrowser.open`, gets the address for the user."""

    def show(url: str) -> None:
        open_url(url)

    await procedures.change_login(requester.bus, requester.context, server, show, timeout=timeout)


@offered("servers.logout", "python")
async def logout(requester: Requester, server: str) -> None:
    """Revoke and delete a remote server's stored tokens."""
    await procedures.change_login(requester.bus, requester.context, server, requester.say, logout=True)
