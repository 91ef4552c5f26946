"""Pipeyard's own MCP tools are declared as types: the fields are the schema, the docstring the description."""

import os
from typing import Any, ClassVar

import msgspec
from msgspec import Struct

from ..codec import Json, as_list, as_object
from ..context import Context, service
from ..operation import OWNERS, PER_INSTANCE, Operation, Order
from ..rules import fit_target


class Tool(Struct, omit_defaults=True):
    """One entry of an endpoint's tool list: either ours, run by a worker of some kind, or a server's."""

    definition: Json
    name: str  # as the worker or the server knows it
    kind: str = ""
    server: str = ""
    ticketed: bool = True  # False if its worker keeps the receipts
    leased: bool = False  # its result comes as a note, to be answered once the client has it
    repeat: int = 0
    resumable_if: str = ""  # an argument that, if true, makes it `Order.resumable`
    timeout: float = 600
    permission: str = ""  # OWNERS, or a target, which may end in the {name} of an argument

    def target(self, arguments: Json) -> str:
        """Empty if the arguments do not say. Its worker then asks for admission once it knows."""
        kind, brace, argument = self.permission.partition("{")
        name = arguments.get(argument[:-1]) if brace else ""
        if self.permission == OWNERS or not isinstance(name, str) or (brace and not name):
            return ""
        return fit_target(kind + name)


class ToolCall(Struct):
    """A call of one of our own tools."""

    context: Context
    name: str
    arguments: Json
    request_id: str | None = None
    nonce: str = ""  # the same when this request is sent again


def _call_digest(call: ToolCall, _: bytes) -> tuple[object, ...]:
    return (
        call.context.cwd,
        call.name,
        {key: value for key, value in call.arguments.items() if key != "request_id"},
    )


# Every service with tools has this op. Its reply is an MCP tool result, and so is the note of a leased one.
CALL = Operation(PER_INSTANCE, "tool", ToolCall, bytes, bytes, digest=_call_digest)


def call_own_tool(
    tool: Tool, context: Context, arguments: Json, request_id: str | None = None, timeout: float = 1e8
) -> Order[bytes, bytes]:
    order = CALL(
        ToolCall(context, tool.name, arguments, request_id, os.urandom(12).hex()),
        to=service(tool.kind),
        request_id=request_id if tool.ticketed else None,
        timeout=min(tool.timeout, timeout),
    )
    order.options["repeat"] = tool.repeat
    order.options["target"], order.options["owners_only"] = tool.target(arguments), tool.permission == OWNERS
    return order.resumable() if tool.resumable_if and arguments.get(tool.resumable_if) is True else order


class Arguments(Struct, kw_only=True, forbid_unknown_fields=True):
    tool: ClassVar[str]
    kind: ClassVar[str]  # of the worker that runs it
    read_only: ClassVar[bool] = False
    permission: ClassVar[str] = ""  # see `Tool`
    repeat: ClassVar[int] = 0  # see `wire.Request.repeat`; read-only tools get 1
    leased: ClassVar[bool] = False  # see `Tool`
    timeout: ClassVar[float] = 600
    resumable_if: ClassVar[str] = ""  # see `Tool`
    ticketed: ClassVar[bool] = True  # False if the worker makes its own tickets from the request ID


def describe(arguments: type[Arguments]) -> Tool:
    _, components = msgspec.json.schema_components([arguments], ref_template="{name}")
    schema = _inline(components[arguments.__name__], components)
    description = " ".join(schema.pop("description").split())
    definition = {"name": arguments.tool, "description": description, "inputSchema": schema}
    if arguments.read_only:
        definition["annotations"] = {"readOnlyHint": True}
    repeat = arguments.repeat or int(arguments.read_only)
    return Tool(
        definition,
        arguments.tool,
        arguments.kind,
        ticketed=arguments.ticketed,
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
        case "minimum" | "exclusiveMinimum" | "minLength" | "minItems":
            return False
        case "default" | "required":
            return bool(value)
        case "maximum":
            return value < 2**53
        case _:
            return True
