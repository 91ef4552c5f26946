"""Pipeyard's own MCP tools. One is derived from an operation, or declared as a type whose fields are its schema."""

from functools import cache
from typing import Any, ClassVar, TypeVar

import msgspec
from msgspec import Struct, field

from .. import errors
from ..arguments import declared
from ..codec import Json, as_list, as_object
from ..context import Context, service
from ..errors import Refused
from ..operation import (
    OWNERS,
    PER_INSTANCE,
    RESUMPTIONS,
    Change,
    Operation,
    Order,
    digest_of,
    new_key,
    target_from,
    ticket_for,
)
from ..system import logs
from ..wire import ALWAYS

T = TypeVar("T")
OWN_SERVER = "pipeyard"  # under this name a search finds those of our tools that are not listed


class Tool(Struct, omit_defaults=True):
    """One entry of an endpoint's tool list: either ours, run by a worker of some kind, or a server's."""

    definition: Json
    name: str  # as the worker or the server knows it
    kind: str = ""
    server: str = ""
    operation: str = ""  # the one from which it is derived
    changes: str = "tool"  # the history's kind for it
    leased: bool = False  # its result comes as a note, to be answered once the client has it
    repeat: int = 0
    resumable_if: str = ""  # an argument that, if true, makes it one that `Operation.resumes`
    timeout: float = 600
    permission: str = ""  # as an operation's
    searches: tuple[str, ...] = ()  # servers, of which its description names those that a client may use
    listed: bool = True  # if not, it can still be called by its name


class ToolCall(Struct):
    """A call of a tool that has a shape of its own, such as one of Context-Pipe's."""

    name: str
    arguments: Json


# Every service with such tools has this op. Its reply is an MCP tool result, and so is the note of a leased one.
CALL = Operation(PER_INSTANCE, "tool", ToolCall, bytes, bytes, changes="tool")


def call_own_tool(
    tool: Tool, context: Context, arguments: Json, request_id: str | None = None, timeout: float = 1e8
) -> Order[bytes, bytes]:
    order = CALL(
        ToolCall(tool.name, arguments), context, to=service(tool.kind), timeout=min(tool.timeout, timeout)
    )
    resumes = request_id is not None and arguments.get(tool.resumable_if) is True
    asked = [context.cwd, tool.name, {key: value for key, value in arguments.items() if key != "request_id"}]
    order.options |= {
        "ticket": ticket_for(request_id, *([digest_of(*asked)] if resumes else asked)),  # as receipts have it
        "repeat": RESUMPTIONS if resumes else tool.repeat,
        "key": new_key() if tool.repeat == ALWAYS else "",
        "changes": tool.changes,
        "target": target_from(tool.permission, arguments),
        "owners_only": tool.permission == OWNERS,
        "trace": logs.trace_name(request_id),
    }
    return order


class Arguments(Struct, kw_only=True, forbid_unknown_fields=True):
    tool: ClassVar[str]
    kind: ClassVar[str]  # of the worker that runs it
    read_only: ClassVar[bool] = False
    permission: ClassVar[str] = ""  # see `Tool`
    repeat: ClassVar[int] = 0  # see `wire.Request.repeat`; read-only tools get 1
    leased: ClassVar[bool] = False  # see `Tool`
    timeout: ClassVar[float] = 600
    resumable_if: ClassVar[str] = ""  # see `Tool`
    changes: ClassVar[Change] = "tool"


@cache
def arguments_of_tool(op: Operation[Any, Any, Any]) -> type[Struct]:
    """The arguments of an operation that a model may choose."""
    fields: list[Any] = [
        (a.name, a.type, field(default=a.default, name=a.traits.tool_name or a.key))
        for a in declared(op.request)
        if a.traits.offered != "owner"
    ]
    fields += [("request_id", str | None, None)] if op.takes_id else []
    return msgspec.defstruct(op.tool, fields, kw_only=True, forbid_unknown_fields=True)


def parsed(tool: str, kind: type[T], arguments: Json) -> T:
    # Models often send null for an argument that they mean to leave out.
    given = {key: value for key, value in arguments.items() if value is not None}
    try:
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        raise Refused(errors.INVALID_ARGUMENT, f"{tool}: {error}.") from None


def _definition(name: str, description: str, arguments: type[Struct], *, read_only: bool) -> Json:
    _, components = msgspec.json.schema_components([arguments], ref_template="{name}")
    schema = _inline(components[arguments.__name__], components)
    schema.pop("description", None)
    definition = {"name": name, "description": " ".join(description.split()), "inputSchema": schema}
    return definition | ({"annotations": {"readOnlyHint": True}} if read_only else {})


def derive(op: Operation[Any, Any, Any]) -> Tool:
    definition = _definition(op.tool, op.description, arguments_of_tool(op), read_only=not op.changes)
    kind = op.service.kind if op.service else "supervisor"
    return Tool(definition, op.tool, kind, operation=op.name, permission=op.permission)


def describe(arguments: type[Arguments]) -> Tool:
    definition = _definition(
        arguments.tool, arguments.__doc__ or "", arguments, read_only=arguments.read_only
    )
    repeat = arguments.repeat or int(arguments.read_only)
    return Tool(
        definition,
        arguments.tool,
        arguments.kind,
        changes=arguments.changes,
        leased=arguments.leased,
        permission=arguments.permission,
        repeat=repeat,
        resumable_if=arguments.resumable_if,
        timeout=arguments.timeout,
    )


def _inline(schema: Json, components: dict[str, Any]) -> Json:
    """The plainest form of a schema: every provider accepts it, and it costs the fewest tokens."""
    schema = dict(schema)
    choices = [choice for choice in as_list(schema.pop("anyOf", None)) if choice != {"type": "null"}]
    schema |= choices[0] if len(choices) == 1 else {"anyOf": choices} if choices else {}
    if "$ref" in schema:
        schema = components[schema.pop("$ref")] | schema
    if "enum" in schema:
        schema.setdefault("type", "string")
    if "properties" in schema:
        schema["properties"] = {
            key: _inline(value, components) for key, value in schema["properties"].items()
        }
    if as_object(schema.get("items")):
        schema["items"] = _inline(schema["items"], components)
    return {key: value for key, value in schema.items() if _tells_something(key, value)}


def _tells_something(keyword: str, value: Any) -> bool:
    """Every client's context pays for these. What is left out is still checked, with an error that explains."""
    match keyword:
        case "title" | "pattern" | "additionalProperties":
            return False
        case "minimum" | "exclusiveMinimum" | "minLength" | "maxLength" | "minItems":
            return False
        case "default" | "required":
            return bool(value)
        case "maximum":
            return value < 10**9
        case _:
            return True
