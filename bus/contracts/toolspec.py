"""Pipeyard's own MCP tools are declared as types: the fields are the schema, the docstring the description."""

from typing import Any, ClassVar

import msgspec
from msgspec import Struct

from ..codec import Json, as_list, as_object
from .mcp import Tool


class Arguments(Struct, kw_only=True, forbid_unknown_fields=True):
    tool: ClassVar[str]
    kind: ClassVar[str]  # of the worker that runs it
    read_only: ClassVar[bool] = False
    repeat: ClassVar[int] = 0  # see `wire.Request.repeat`; read-only tools get 1
    leased: ClassVar[bool] = False  # see `mcp.Tool`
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
        repeat=repeat,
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
    noise = ("title", "default", "required", "additionalProperties")
    return {key: value for key, value in schema.items() if key not in noise or (value and key != "title")}
