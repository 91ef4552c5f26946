"""The session API alone, with its tools under their own names."""

from ...bus import errors, rules
from ...bus.aclient import AsyncClient
from ...bus.context import Context
from ...bus.contracts import mcp, pi_tools
from ...bus.contracts.mcp import Catalog, RpcError
from ...bus.contracts.toolspec import describe
from ...bus.operation import OWNERS
from .exchange import Exchange, Outcome
from .view import View

_INSTRUCTIONS = (
    "Drives the user's Pi coding-agent sessions. Find one with list, look at it with read (view tail), "
    "and send with wait_ms to get its answer. After an unknown outcome, repeat the same request_id."
)


class PiView(View):
    def __init__(self, bus: AsyncClient, context: Context) -> None:
        super().__init__(bus, context)
        self._tools = {kind.operation(): describe(kind) for kind in pi_tools.TOOLS}
        for name, tool in self._tools.items():
            tool.definition["name"] = name
        self.has_client = False

    async def describe(self) -> Catalog:
        self.has_client = True
        return Catalog(mcp.MODERN, self.info, {"tools": {}}, _INSTRUCTIONS, {})

    async def handle(self, exchange: Exchange) -> Outcome:
        self.has_client = True
        if exchange.method == "tools/list":
            shown = (
                t for t in self._tools.values() if t.permission != OWNERS or not rules.current_profiles()
            )
            return Outcome.of({"tools": [tool.definition for tool in shown]})
        if exchange.method != "tools/call":
            raise RpcError(mcp.METHOD_NOT_FOUND, "Method not found")
        if (name := exchange.text("name")) not in self._tools:
            raise RpcError(mcp.INVALID_PARAMS, f"Unknown tool: {name}.{errors.suggestion(name, self._tools)}")
        return await self.call_own_tool(exchange, self._tools[name])
