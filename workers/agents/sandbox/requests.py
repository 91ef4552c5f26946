"""What a confined session may ask. Of a request, only its operation, its arguments and its ID are believed.

Each is made anew from its declaration, as the listener's caller and in the listener's context. So an operation that
is added to Pipeyard is refused here until someone lists it.
"""

import os
from collections.abc import Callable
from typing import Any, TypeVar

from msgspec import Raw, structs

from ....bus import codec, errors, rules
from ....bus.aclient import AsyncClient
from ....bus.arguments import declared
from ....bus.context import unchanged
from ....bus.contracts import (
    agents,
    catalog,
    directory,
    fifo,
    hooks,
    pi_api,
    pipe,
    profiles,
    script,
    servers,
    supervisor,
    toolspec,
)
from ....bus.contracts.confinement import Listener
from ....bus.contracts.mcp import Asker, RpcError
from ....bus.contracts.pipe_files import forbids_fallback
from ....bus.errors import Refused
from ....bus.operation import LOCAL_IDS, Note, Operation, Order, Response, payload
from ....bus.origin import acting_for
from ....bus.system.spool import Spool
from ....bus.wire import Caller, Frames, Request

T = TypeVar("T")
OnNote = Callable[[Note[Any]], None]

_OFFERED: list[Operation[Any, Any, Any]] = [
    *(pipe.RUN, pipe.SHORTEN, pipe.DELIVER, pipe.SHAPE, pipe.EXPAND, pipe.STATS, script.RUN, hooks.HOOK),
    *(fifo.PUT, fifo.GET, fifo.LIST),
    *(directory.DIRECTORY, directory.MENU, directory.OFFERS, directory.CATALOG, directory.PLAN),
    *(directory.INVENTORY, directory.SERVERS),
    *(agents.CREATE, agents.SEND, agents.STOP, agents.RESUME, agents.DELETE),
    *(agents.LIST, agents.READ, agents.DIFF, agents.FOLLOW, agents.WAIT, agents.TURN),
    *(supervisor.STATUS, supervisor.RECEIPT),
]
OPERATIONS = {(op.service and op.service.kind, op.name): op for op in _OFFERED}
# Beside those that are derived from the operations above, or that the client makes of them.
TOOLS = (
    *(
        "list_pipes",
        "pipe_list_shadow_tools",
        "pipe_run",
        "pipe_run_dynamic",
        "pipe_agent_handoff",
        "pipe_expand",
    ),
    *("get_pipe_stats", "fifo_put", "fifo_get", "run"),
)
# Workers are not confined, so they open no file for a session that is.
_PLACES = ("spooled", "manifest", "manifest_path", "config_path", "worktree", "base")


def _denied(what: str) -> Refused:
    return Refused(errors.DENIED, f"A session in a sandbox cannot {what}.")


def _decoded(frames: Frames, kind: type[T], at: int = 0) -> T:
    try:
        return Response([frames[at]]).body(kind)
    except (ValueError, IndexError) as error:
        raise Refused(errors.INVALID_ARGUMENT, f"The arguments are wrong: {error}.") from None


def _without_places(arguments: object) -> None:
    for argument in declared(type(arguments)):
        is_barred = argument.traits.offered != "anyone" or argument.name in _PLACES
        if is_barred and getattr(arguments, argument.name) != argument.default:
            raise _denied(f"give `{argument.name}`, since it names no folder, file or setting outside")


class Requests:
    def __init__(self, bus: AsyncClient, listener: Listener) -> None:
        self._bus, self._own = bus, listener.caller
        self._context = structs.replace(listener.context, client=bus.name)
        self._identity: profiles.Identity | None = None

    async def perform(self, request: Request, frames: Frames, on_note: OnNote) -> Response[Any]:
        """Raises Fault."""
        kind, caller = request.route and request.route.kind, await self._caller()
        with acting_for(caller):
            if kind == "mcp":
                return await self._to_server(request, frames, on_note)
            if request.op == profiles.IDENTIFY.name:
                return Response(payload(profiles.Identity(caller)))
            if request.op == pi_api.PRINCIPAL.name:
                return Response(payload(LOCAL_IDS))
            if request.op == toolspec.CALL.name:
                return await self._ask(self._tool_order(request, frames), request, on_note)
            if not (op := OPERATIONS.get((kind, request.op))):
                raise _denied(f"ask for `{request.op}`")
            arguments = self._own_arguments(_decoded(frames, op.request))
            blob, request_id = frames[1] if len(frames) > 1 else None, request.ticket and request.ticket.id
            order = op(arguments, self._context, blob, request_id=request_id, timeout=request.timeout)
            return self._for_inside(await self._ask(order, request, on_note))

    async def _caller(self) -> Caller:
        """With whatever its profiles have gained in the config since the session was made."""
        known = self._identity
        if not (known and unchanged(known.stamps)):
            with acting_for(self._own):
                known = self._identity = (
                    await self._bus.ask(profiles.IDENTIFY(profiles.Identify(), self._context))
                ).value
        return known.caller

    async def _ask(self, order: Order[Any, Any], request: Request, on_note: OnNote) -> Response[Any]:
        """Its request IDs and keys are the session's own, whatever it calls them."""
        session, ticket = self._own.session, request.ticket
        is_kept = ticket and ticket.keep and order.options.get("changes")
        order.options["ticket"] = structs.replace(ticket, caller=session) if ticket and is_kept else None
        if order.options.get("key") and request.key:
            order.options["key"] = f"{session}:{request.key[:200]}"
        return await self._bus.ask(order, on_note)

    def _own_arguments(self, arguments: T) -> T:
        _without_places(arguments)
        if isinstance(arguments, supervisor.ReceiptQuery):
            arguments.caller = self._own.session
        elif isinstance(arguments, fifo.FifoGet):
            arguments.pid = os.getpid()  # its own means nothing out here
        return arguments

    def _tool_order(self, request: Request, frames: Frames) -> Order[bytes, bytes]:
        call = _decoded(frames, toolspec.ToolCall)
        if call.name not in TOOLS:
            raise _denied(f"use {call.name}")
        _without_places(toolspec.parsed(call.name, catalog.TOOLS[call.name], call.arguments))
        tool, request_id = toolspec.describe(catalog.TOOLS[call.name]), request.ticket and request.ticket.id
        return toolspec.call_own_tool(tool, self._context, call.arguments, request_id, request.timeout)

    def _for_inside(self, response: Response[Any]) -> Response[Any]:
        """A route holds its server's secrets. And neither a stamp nor a path out here means anything in there."""
        reply: object = response.value
        blobs = response.frames[1:]
        if isinstance(reply, directory.Directory):
            permitted = rules.permitted_servers(reply.servers)
            reply.stamps, reply.servers = {}, {name: _bare(server) for name, server in permitted.items()}
        elif isinstance(reply, directory.Planned):
            reply.server = _bare(reply.server)
        elif isinstance(reply, directory.Menu):
            reply.stamps, reply.tools = {}, list(filter(_is_offered, reply.tools))
        elif isinstance(reply, pipe.Ran) and reply.path:
            with reply.output(b"", Spool()) as output:
                reply.path, blobs = None, [output.read("a session in a sandbox")]
        else:
            return response
        return Response(payload(reply, *blobs), response.replayed)

    async def _to_server(self, request: Request, frames: Frames, on_note: OnNote) -> Response[Any]:
        """The server is found by its name, and the tool by the params that the server will read."""
        assert request.route
        name, given = request.route.name, _decoded(frames, Asker)
        if rules.denies_server(rules.current_profiles(), name):
            raise Refused(
                errors.DENIED, rules.ruling(rules.current_profiles(), rules.tool_target(name, "*")).reason
            )
        if request.standing:
            raise _denied("subscribe to a server")
        found = (await self._bus.ask(directory.DIRECTORY(directory.Lookup(name), self._context))).value
        server, params = found.servers[name], _decoded(frames, dict[str, Raw], 1)
        asker = structs.replace(
            given, session=self._bus.name, client=self._own.session, by_model=True, paced=False
        )
        if not request.op.startswith("tools/call:"):
            try:
                order = servers.relay(server, request.op, codec.dumps(params), asker, request.timeout)
            except RpcError:
                raise _denied(f"ask a server for `{request.op}`") from None
            if "target" not in order.options:  # a list, which the directory gives without what is denied
                raise _denied(f"ask a server for `{request.op}`")
            return await self._ask(order, request, on_note)

        tool = _decoded([bytes(params.get("name", b"null"))], str)
        params = {key: value for key, value in params.items() if key == "name" or key.lower() != "name"}
        order = servers.relay_call(
            server, tool, codec.dumps(params), asker, request_id=None, within=request.timeout
        )
        answer = await self._ask(order, request, on_note)
        if answer.value.error or not (found.has_mappings and forbids_fallback(self._context)):
            return answer
        # A pipe that may not be skipped is not left to the client, which could skip it.
        shaped = await self._bus.ask(pipe.SHAPE(pipe.Shape(f"{name}__{tool}"), self._context, answer.blob))
        return Response([answer.frames[0], shaped.value], answer.replayed)


def _bare(server: servers.Server) -> servers.Server:
    route = server.route and structs.replace(server.route, config=b"", client="")
    return structs.replace(server, route=route)


def _is_offered(tool: toolspec.Tool) -> bool:
    if tool.server:
        return not rules.is_denied(rules.tool_target(tool.server, tool.name))
    if tool.operation:
        return (tool.kind, tool.operation) in OPERATIONS
    return tool.name in (*TOOLS, "pipe_call_tool") or tool.name.startswith("agent_")
