"""MCP servers, their tools, and the config that names them."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from ...bus import codec
from ...bus.codec import Json
from ...bus.contracts import directory, flows, pipe
from ...bus.contracts.directory import Lookup, Toggle, Toggled
from ...bus.contracts.mcp import Catalog, Verdict
from ...bus.contracts.tool_output import output_of
from ...bus.operation import Response
from .requester import Requester, RequestId, Timeout


class ToolResult(Struct, kw_only=True):
    text: str  # of all blocks that have any; failing that, the structured content as JSON
    content: list[Json]  # the blocks, as MCP defines them
    structured: Any = None
    replayed: bool = False


async def call(
    asker: Requester,
    server: str,
    tool: str,
    arguments: Json | None = None,
    *,
    request_id: RequestId = None,
    timeout: Timeout = None,
) -> ToolResult:
    """Call a tool of an MCP server. If the tool reports an error, that is TOOL_FAILED."""
    bus, context = asker.bus, asker.context
    plan = directory.Plan(context, server, tool, [], arguments or {})
    answer = await flows.call_tool(bus, plan, request_id=request_id, timeout=timeout)
    # A mapping may redact what models get, so it holds here as it does for an MCP client.
    may_be_shaped = context.served and not answer.value.error
    if may_be_shaped and (await bus.ask(directory.DIRECTORY(Lookup(context)))).value.has_mappings:
        shaped = await bus.ask(pipe.SHAPE(pipe.Shape(context, f"{server}__{tool}"), answer.blob))
        answer = Response([answer.frames[0], shaped.value], answer.replayed, Verdict)
    result = codec.as_object(codec.loads(answer.blob))
    return ToolResult(
        text=output_of(answer, f"{server}.{tool}"),
        content=[codec.as_object(block) for block in codec.as_list(result.get("content"))],
        structured=result.get("structuredContent"),
        replayed=answer.replayed,
    )


async def listing(asker: Requester) -> directory.ServerListing:
    """The servers, each with its origin, state and known tools. This starts none of them."""
    return await flows.list_servers(asker.bus, Lookup(asker.context))


async def catalog(asker: Requester, server: str, *, fresh: bool = False, timeout: Timeout = None) -> Catalog:
    """A server's tools, prompts and resources. `fresh` asks the server, not the cache."""
    return (
        await asker.bus.ask(directory.CATALOG(Lookup(asker.context, server, fresh), timeout=timeout))
    ).value


async def toggle(asker: Requester, server: str, tool: str | None = None, *, enabled: bool) -> Toggled:
    """Switch a server, or one of its tools, on or off."""
    wish = Toggle(asker.context, "enable" if enabled else "disable", server, tool)
    return (await asker.bus.ask(directory.TOGGLE(wish))).value


async def allow_commands(asker: Requester, server: str) -> Toggled:
    """Let a server from Pi's config run the `!command` values that it has now."""
    return (await asker.bus.ask(directory.TOGGLE(Toggle(asker.context, "allow-commands", server)))).value


async def login(
    asker: Requester, server: str, open_url: Callable[[str], object], *, timeout: Timeout = None
) -> None:
    """Log in to a remote server. `open_url`, such as `webbrowser.open`, gets the address for the user."""

    def show(url: str) -> None:
        open_url(url)

    await flows.change_login(asker.bus, Lookup(asker.context, server), show, timeout=timeout)


async def logout(asker: Requester, server: str) -> None:
    """Revoke and delete a remote server's stored tokens."""
    await flows.change_login(asker.bus, Lookup(asker.context, server), asker.say, logout=True)


async def trust(asker: Requester, *, revoke: bool = False) -> directory.Trusted:
    """Let hosts and models use this project's own config, or take that back."""
    return (await asker.bus.ask(directory.TRUST(directory.Trust(asker.context, revoke)))).value


async def verify(asker: Requester, *, timeout: Timeout = None) -> directory.Verification:
    """Check the config, and start each server to see that it works."""
    return (await asker.bus.ask(directory.VERIFY(Lookup(asker.context), timeout=timeout))).value
