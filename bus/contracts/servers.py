"""The worker that each MCP server has, and the one path by which a tool is called.

A relayed request's payload is an `Asker`, then the params without `_meta`. Its reply's is a `Verdict`, then
the result or error exactly as the server wrote it. Notes are JSON-RPC messages.
"""

import math
from fnmatch import fnmatchcase
from types import NoneType

from msgspec import Struct, field, structs

from .. import codec
from ..codec import Json
from ..context import Context
from ..errors import DENIED, INVALID_CONFIG, Refused
from ..operation import PER_INSTANCE, Operation, Options, Order, payload, ticket_for
from ..rules import is_denied, permitted_tools, tool_target
from ..system import logs
from ..wire import Route
from .mcp import METHOD_NOT_FOUND, Asker, Catalog, RpcError, Verdict, Watch
from .tool_bans import ToolBan

_LONGEST_CALL = 12 * 3600  # of one that keeps reporting progress, for a caller with no deadline
CLIENT_VARIABLE = "PIPEYARD_CLIENT"  # names a client that lasts over several commands
_LOCKED = "Only an administrator can change that."


class Server(Struct, omit_defaults=True):
    """A configured server, resolved for one caller."""

    name: str
    origin: str
    route: Route | None = None
    problem: str | None = None  # why there is no route
    enabled: bool = True
    transport: str = "stdio"
    description: str = ""
    catalog_key: str = ""
    timeout: float = 300
    offline: bool = False  # listings use the cache alone
    distill: bool = False  # the single-server view shapes results too
    exposure: str = "deferred"
    tool_exposure: dict[str, str] = field(default_factory=dict[str, str])  # by name or pattern
    only_tools: list[str] | None = None
    reason: str = ""  # why it is disabled
    locked: bool = False  # by its host's administrator
    bans: list[ToolBan] = field(default_factory=list[ToolBan])
    progress_resets: bool = False  # `timeout` is the longest silence, not the longest call

    @property
    def is_private(self) -> bool:
        """Whether each client has an instance of its own."""
        return bool(self.route and self.route.client)

    def reach(self) -> Route:
        if not self.enabled:
            fix = _LOCKED if self.locked else f"`pipeyard servers enable {self.name}` turns it on."
            raise Refused(DENIED, f"The server {self.name} is disabled. {self.reason} {fix}")
        if not self.route:
            raise Refused(INVALID_CONFIG, f"The server {self.name} cannot be used. {self.problem}")
        return self.route

    def ban_of(self, tool: str) -> ToolBan | None:
        return max((ban for ban in self.bans if ban.covers(tool)), key=lambda ban: ban.locked, default=None)

    def exposure_of(self, tool: str) -> str:
        """`direct`, `deferred` or `hidden`."""
        if self.ban_of(tool):
            return "hidden"
        if chosen := self.tool_exposure.get(tool):
            return chosen
        if self.only_tools is not None and tool not in self.only_tools:
            return "hidden"
        matches = (chosen for pattern, chosen in self.tool_exposure.items() if fnmatchcase(tool, pattern))
        return next(matches, self.exposure)

    def tool_op(self, tool: str) -> str:
        """The bus op that calls a tool. It holds the name, so that a worker can offer it as repeatable."""
        if self.exposure_of(tool) == "hidden":
            ban = self.ban_of(tool)
            cause = f" by {ban.where}" if ban else ""
            fix = (
                _LOCKED
                if ban and ban.locked
                else f"`pipeyard servers enable {self.name} {tool}` turns it on."
            )
            raise Refused(DENIED, f"The tool {tool} of {self.name} is disabled{cause}. {fix}")
        return tool_op(tool)


def client_of(context: Context) -> str:
    """What all the calls of one client have in common."""
    return context.env.get(CLIENT_VARIABLE) or f"{context.client}/{context.session}"


def tool_op(tool: str) -> str:
    return f"tools/call:{tool[:512].encode(errors='backslashreplace').decode()}"


CATALOG = Operation(PER_INSTANCE, "catalog", NoneType, Catalog, repeat=1)
WATCH = Operation(PER_INSTANCE, "watch", Watch, Verdict, bytes, standing=True)
NOTIFY = Operation(PER_INSTANCE, "notify", Json, NoneType, starts=False)


def permitted_items(server: str, list_method: str, items: list[Json]) -> list[Json]:
    """What the current caller's profiles leave of one of a server's lists."""
    if list_method == "tools/list":
        return permitted_tools(server, items)
    use = "prompts/get" if list_method == "prompts/list" else "resources/read"
    return [] if is_denied(tool_target(server, use)) else items


def relay(
    server: Server, method: str, params: bytes, asker: Asker, timeout: float, *, start: bool = True
) -> Order[Verdict, bytes]:
    """Any MCP method but tools/call. Raises RpcError for a name that would mean something else on the bus."""
    ours = (CATALOG.name, WATCH.name, NOTIFY.name, "tools/call")
    if ":" in method or method in ours or len(method) > 256 or not method.isprintable():
        raise RpcError(METHOD_NOT_FOUND, "Method not found")
    options: Options = {"timeout": timeout, "start": start}
    if not (method.endswith("/list") or method in ("ping", "logging/setLevel")) or method == "tasks/list":
        options["target"] = tool_target(server.name, method)
        options["changes"] = "tool"  # it may do or give away as much as one
    return Order(server.reach(), method, payload(asker, params), options, Verdict, bytes)


def call_tool(
    server: Server,
    tool: str,
    arguments: Json,
    asker: Asker,
    *,
    request_id: str | None = None,
    timeout: float | None = None,
    within: float = math.inf,
) -> Order[Verdict, bytes]:
    """A call whose arguments Pipeyard put together, from words at the shell or the output of a node."""
    codec.require_unicode(arguments, f"An argument of {server.name}.{tool}")
    if request_id is not None:
        asker = asker.under(request_id)
    params = codec.dumps({"name": tool, "arguments": arguments})
    return relay_call(server, tool, params, asker, request_id=request_id, timeout=timeout, within=within)


def relay_call(
    server: Server,
    tool: str,
    params: bytes,
    asker: Asker,
    *,
    request_id: str | None,
    timeout: float | None = None,
    within: float = math.inf,
) -> Order[Verdict, bytes]:
    """Every call of a server's tool is made here. Raises Fault if the server or the tool is switched off.

    `timeout` replaces the server's own. `within` is the caller's deadline, which only shortens it.
    """
    route, op = server.reach(), server.tool_op(tool)
    if timeout is None and server.progress_resets:
        asker, timeout = structs.replace(asker, patience=server.timeout), max(server.timeout, _LONGEST_CALL)
    options: Options = {
        "timeout": min(server.timeout if timeout is None else timeout, within),
        "trace": logs.trace_name(request_id),
        "changes": "tool",
        "target": tool_target(server.name, tool),
    }
    if request_id is not None:
        arguments: object = codec.as_object(codec.loads(params)).get("arguments") or Json()
        # One entry of the user's runs once for each project, and a call there is another call.
        options["ticket"] = ticket_for(request_id, route.scope, server.origin, server.name, tool, arguments)
    return Order(route, op, payload(asker, params), options, Verdict, bytes)
