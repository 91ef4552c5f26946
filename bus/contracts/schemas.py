"""What a tool's JSON Schema says of a value."""

import re
from urllib.parse import unquote

from ..codec import Json, as_list, as_object, is_list, is_object

_LONGEST_MATCHED = 24
_LONGEST_KEY = 64
_DEEPEST = 50  # of references and combinations, one in another
_TYPES: dict[type, str] = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}
# Keywords that give away the type of a schema that names none.
_IMPLIED = {
    "properties": "object",
    "items": "array",
    "prefixItems": "array",
    "minimum": "number",
    "maximum": "number",
}


def resolve_ref(root: Json, ref: str) -> Json | None:
    """What a `$ref` points at. None if that is in another document, or is not there."""
    if ref != "#" and not ref.startswith("#/"):
        return None
    target: object = root
    for part in unquote(ref).split("/")[1:]:
        key = part.replace("~1", "/").replace("~0", "~")
        if is_list(target) and key.isdecimal() and int(key[:18]) < len(target):
            target = target[int(key[:18])]
        elif is_object(target) and key in target:
            target = target[key]
        else:
            return None
    return as_object(target)


def alternatives(schema: object, root: Json) -> list[Json]:
    """The schema, and every schema that it refers to or combines, each once."""
    found: dict[int, Json] = {}
    waiting = [schema]
    while waiting:
        if is_object(choice := waiting.pop(0)) and id(choice) not in found:
            found[id(choice)] = choice
            waiting += (branch for key in ("anyOf", "oneOf", "allOf") for branch in as_list(choice.get(key)))
            waiting += (choice.get("then"), choice.get("else"), _target(choice, root))
    return list(found.values())


def _target(schema: Json, root: Json) -> Json | None:
    ref = schema.get("$ref")
    return resolve_ref(root, ref) if isinstance(ref, str) else None


def named_in(choices: list[Json]) -> Json:
    """The members that any of these alternatives names, each with its schema."""
    return {key: member for choice in choices for key, member in as_object(choice.get("properties")).items()}


def arguments_of(tool: Json) -> Json:
    root = as_object(tool.get("inputSchema"))
    return named_in(alternatives(root, root))


def required_in(schema: object, root: Json) -> set[str]:
    """The keys that an object must have. Of a union, only those that each branch requires."""
    known: dict[int, set[str]] = {}

    def required(schema: object, depth: int) -> set[str]:
        if not is_object(schema) or depth > _DEEPEST:
            return set()
        if id(schema) not in known:
            known[id(schema)] = set()  # for where it refers to itself
            keys = set(map(str, as_list(schema.get("required"))))
            for part in (*as_list(schema.get("allOf")), _target(schema, root)):
                keys |= required(part, depth + 1)
            for union in (as_list(schema.get("anyOf")), as_list(schema.get("oneOf"))):
                if branches := [required(branch, depth + 1) for branch in union if may_be_object(branch)]:
                    keys |= branches[0].intersection(*branches)
            known[id(schema)] = keys
        return known[id(schema)]

    def may_be_object(branch: object) -> bool:
        return is_object(branch) and "object" in (own_types(branch) or {"object"})

    return required(schema, 0)


def type_of(value: object) -> str:
    return _TYPES.get(type(value), "integer")  # one with thousands of digits is kept as text


def constants_of(schema: Json) -> list[object]:
    """The only values that the schema itself allows, if it lists any."""
    return [schema["const"]] if "const" in schema else as_list(schema.get("enum"))


def own_types(schema: Json) -> set[str]:
    """Those that the schema itself names or implies. With none, it allows any."""
    named = {str(kind) for kind in as_list(schema.get("type")) or [schema.get("type")] if kind}
    listed = constants_of(schema)
    found = named or set(map(type_of, listed)) or {kind for key, kind in _IMPLIED.items() if key in schema}
    return found | {"null"} if found and schema.get("nullable") is True else found


def types_of(schema: object, root: Json) -> set[str]:
    return {kind for choice in alternatives(schema, root) for kind in own_types(choice)}


def accepts(
    schema: object, value: object, root: Json, *, exactly: bool, within: tuple[int, ...] = ()
) -> bool:
    """Whether the value is of a type that the schema allows; `exactly`, also among its constants and items.

    This only chooses between readings of a word. Validating is left to the server.
    """
    if not is_object(schema):
        return schema is not False
    if id(schema) in within:  # it refers to itself, which adds nothing
        return False
    if value is None and schema.get("nullable") is True:
        return True
    kind, allowed = type_of(value), own_types(schema)
    if allowed and kind not in allowed and not (kind == "integer" and "number" in allowed):
        return False
    if exactly and not _fits(schema, value):
        return False

    def takes(other: object) -> bool:
        return accepts(other, value, root, exactly=exactly, within=(*within, id(schema)))

    for position, item in enumerate(as_list(value)[:100] if exactly else ()):
        if not accepts(item_of(schema, position), item, root, exactly=True):
            return False
    unions = (as_list(schema.get(key)) for key in ("anyOf", "oneOf"))
    return all(map(takes, [*as_list(schema.get("allOf")), _target(schema, root)])) and all(
        any(map(takes, union)) for union in unions if union
    )


def _fits(schema: Json, value: object) -> bool:
    if listed := constants_of(schema):
        return any(value == one and isinstance(value, bool) == isinstance(one, bool) for one in listed)
    return not (isinstance(value, str) and "pattern" in schema) or _matches(schema["pattern"], value)


def _matches(pattern: object, text: str, longest: int = _LONGEST_MATCHED) -> bool:
    """A long text is not tried, since a server's pattern may take exponential time."""
    try:
        return len(text) > longest or bool(re.search(str(pattern), text))
    except re.error:  # JavaScript's syntax is not all Python's
        return True


def item_of(schema: Json, position: int) -> object:
    """The schema of an array's item, in any draft. None if it says nothing."""
    items = schema.get("items")
    first = items if is_list(items) else as_list(schema.get("prefixItems"))
    if position < len(first):
        return first[position]
    return schema.get("additionalItems") if is_list(items) else items


def member_of(schema: Json, key: str) -> object:
    """The schema that an object's schema has for this key by name or pattern. None if there is none."""
    if key in (properties := as_object(schema.get("properties"))):
        return properties[key]
    patterns = as_object(schema.get("patternProperties")).items()
    return next((member for pattern, member in patterns if _matches(pattern, key, _LONGEST_KEY)), None)
