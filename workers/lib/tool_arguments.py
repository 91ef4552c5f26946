"""A tool's arguments from words, as the shell and scripts give them."""

from typing import Any

from ...bus import codec
from ...bus.codec import Json, as_list, as_object, is_list
from ...bus.errors import INVALID_ARGUMENT, Fault, suggestion
from .schemas import resolve_ref


def typed_arguments(tool: Json, pairs: list[tuple[str, str]]) -> Json:
    """`key=value` words as the types that the tool's schema asks for. A repeated key fills an array."""
    schema = as_object(tool.get("inputSchema"))
    properties = as_object(schema.get("properties"))
    arguments: Json = {}
    for key, text in pairs:
        others = schema.get("additionalProperties")
        if key not in properties and (others is False or (others is None and suggestion(key, properties))):
            hint = suggestion(key, properties) or f" It takes: {', '.join(properties) or 'nothing'}."
            raise Fault(
                INVALID_ARGUMENT, f"{tool.get('name')} has no argument {key!r}.{hint}", untouched=True
            )
        value = _convert(key, text, as_object(properties.get(key)), schema)
        earlier = arguments.get(key)
        both_lists = is_list(earlier) and is_list(value)
        arguments[key] = as_list(earlier) + as_list(value) if both_lists else value
    return arguments


def takes_input(tool: Json, given: Json) -> bool:
    """Whether piped input could go anywhere. A tool that declares no arguments might take any."""
    schema = as_object(tool.get("inputSchema"))
    properties = as_object(schema.get("properties"))
    open_types = (_types(as_object(member), schema) for key, member in properties.items() if key not in given)
    return "properties" not in schema or any(not types or "string" in types for types in open_types)


def input_key_of(tool: Json, given: Json) -> str:
    """Where piped input goes: `content`, or else the one text argument that is still open."""
    schema = as_object(tool.get("inputSchema"))
    properties = as_object(schema.get("properties"))
    texts = [k for k, v in properties.items() if k not in given and "string" in _types(as_object(v), schema)]
    required = [key for key in texts if key in as_list(schema.get("required"))]
    for candidates in (["content"] if "content" in texts else [], required, texts):
        if len(candidates) == 1:
            return candidates[0]
    return "content"


def _choices(schema: Json, root: Json, depth: int = 0) -> list[Json]:
    """The schema and every alternative that it allows."""
    branches = [as_object(b) for key in ("anyOf", "oneOf", "allOf") for b in as_list(schema.get(key))]
    if isinstance(ref := schema.get("$ref"), str) and (target := resolve_ref(root, ref)):
        branches.append(target)
    return [schema, *(choice for b in branches if depth < 4 for choice in _choices(b, root, depth + 1))]


_JSON_TYPES: dict[type, str] = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}


def _type_of(value: object) -> str:
    return _JSON_TYPES[type(value)]


def _types(schema: Json, root: Json) -> set[str]:
    found: set[str] = set()
    for choice in _choices(schema, root):
        found.update(str(kind) for kind in as_list(choice.get("type")) or [choice.get("type")] if kind)
        found.update(map(_type_of, as_list(choice.get("enum"))))
    return found


def _convert(key: str, text: str, schema: Json, root: Json) -> Any:
    types = _types(schema, root)
    if not types or "string" in types:
        return text
    try:
        value = codec.loads(codec.to_bytes(text.lower() if "boolean" in types and text.isalpha() else text))
    except ValueError:
        value = text
    if isinstance(value, float) and value.is_integer() and "number" not in types:
        value = int(value)
    kind = _type_of(value)
    if (kind in types or (kind == "integer" and "number" in types)) and text.strip("-") not in (
        "NaN",
        "Infinity",
    ):
        return value
    if "array" in types and not text.lstrip().startswith("["):
        items = next(
            (c["items"] for c in _choices(schema, root) if "items" in c and c["items"] != schema), None
        )
        return [_convert(key, text, as_object(items), root)]
    wanted = " or ".join(sorted(types))
    raise Fault(
        INVALID_ARGUMENT, f"The argument {key} must be of type {wanted}, not {text!r}.", untouched=True
    )
