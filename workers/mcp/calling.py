"""How other workers use an MCP server: its catalog, and calls to its tools."""

import math
from collections.abc import Callable

from ...bus.aclient import AsyncClient
from ...bus.codec import Json
from ...bus.context import Context
from ...bus.contracts import approvals, servers
from ...bus.contracts.mcp import Asker, Catalog
from ...bus.contracts.servers import Server
from ...bus.contracts.tool_output import output_of
from ...bus.errors import NOT_RUNNING, TOOL_FAILED, Refused, unknown
from ...bus.rules import is_denied, permitted_tools, tool_target
from . import catalog_cache


async def catalog_of(bus: AsyncClient, server: Server, timeout: float, *, fresh: bool = False) -> Catalog:
    """From the cache while that is current. Otherwise the server is asked, and starts if need be."""
    route = server.reach()
    read = catalog_cache.load if server.offline else catalog_cache.current
    if not fresh and (cached := read(server.catalog_key)):
        return cached
    if server.offline and not fresh:
        message = f"{server.name} has never been listed, and PI_OFFLINE is set, so it was not started."
        raise Refused(NOT_RUNNING, message)
    return (await bus.ask(servers.CATALOG(None, to=route, timeout=timeout))).value


def require_tools(server: Server, catalog: Catalog) -> Catalog:
    """Raises Fault if the catalog lacks its tools, which is not the same as having none."""
    if (why := catalog.failed.get("tools/list")) is not None:
        raise Refused(TOOL_FAILED, f"The tools of {server.name} could not be listed. {why}")
    return catalog


async def find_tool(
    bus: AsyncClient, server: Server, name: str, timeout: float, given: object = None
) -> Json:
    """Its definition. A tool that is denied starts no server and shows no schema; `given` is for the record."""
    if is_denied(target := tool_target(server.name, name)):
        await approvals.admit(bus, target, given, timeout)
    cached = catalog_cache.current(server.catalog_key)
    if cached and (tool := cached.tool(name)):
        return tool
    catalog = require_tools(server, await catalog_of(bus, server, timeout, fresh=True))
    if tool := catalog.tool(name):
        return tool
    raise unknown(
        "tool", name, (str(tool.get("name")) for tool in permitted_tools(server.name, catalog.tools))
    )


async def call_tool(
    bus: AsyncClient,
    context: Context,
    server: Server,
    tool: str,
    arguments: Json,
    timeout: float | None,
    say: Callable[[str], None] | None = None,
    within: float = math.inf,
) -> str:
    """The tool's text. Raises Fault, also if the tool reports an error."""
    asker = Asker(f"{context.client}/{context.session}", client=servers.client_of(context), by_model=True)
    response = await bus.ask(
        servers.call_tool(server, tool, arguments, asker, timeout=timeout, within=within)
    )
    return output_of(response, f"{server.name}.{tool}", say)
