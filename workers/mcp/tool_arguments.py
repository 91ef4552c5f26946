"""A tool's arguments from words, as the shell and scripts give them."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import Any

from ...bus import codec
from ...bus.codec import Json, as_list, as_object, is_list, is_object
from ...bus.contracts.directory import Field, Form
from ...bus.contracts.schemas import (
    accepts,
    alternatives,
    constants_of,
    item_of,
    member_of,
    named_in,
    required_in,
    types_of,
)
from ...bus.errors import INVALID_ARGUMENT, Fault, Refused, suggestion

Pairs = list[tuple[str, str]]
_NOT_JSON = object()
_MOST_FIELDS = 200
_DEEPEST_FIELD = 3  # a schema may refer to itself


def typed_arguments(tool: Json, pairs: Pairs) -> Json:
    """`key=value` words as the types that the tool's schema asks for.

    A repeated key fills an array, `a.b=value` reaches into an object, and `key:=JSON` is taken as it is.
    """
    schema = as_object(tool.get("inputSchema"))
    return _Reader(schema, str(tool.get("name"))).members(schema, pairs, "")


def typed_variables(tool: Json, written: Json, filled: Json) -> Json:
    """A pipe's arguments, in which each string that a variable went into is read by the schema."""
    root = as_object(tool.get("inputSchema"))
    reader = _Reader(root, str(tool.get("name")))

    def typed(schema: object, before: object, after: Any, where: str) -> Any:
        if before == after:
            return after
        if is_object(before) and is_object(after):
            choices, prefix = alternatives(schema, root), where and f"{where}."
            changed = [key for key in after if before.get(key) != after[key]]
            return after | {
                key: typed(reader.member(choices, key, prefix), before.get(key), after[key], prefix + key)
                for key in changed
            }
        if is_list(before) and is_list(after):
            both = enumerate(zip(before, after, strict=True))
            return [typed(reader.item(schema, n), old, new, where) for n, (old, new) in both]
        return reader.value(schema, [after], where) if isinstance(after, str) else after

    return typed(root, written, filled, "")


def takes_input(tool: Json, given: Json) -> bool:
    """Whether piped input could go anywhere. A tool that declares no arguments might take any."""
    schema = as_object(tool.get("inputSchema"))
    choices = alternatives(schema, schema)
    open_types = (types_of(member, schema) for key, member in named_in(choices).items() if key not in given)
    declares = any("properties" in choice for choice in choices)
    return not declares or any(not types or "string" in types for types in open_types)


def input_key_of(tool: Json, given: Json) -> str:
    """Where piped input goes: `content`, or else the one text argument that is still open."""
    schema = as_object(tool.get("inputSchema"))
    choices = alternatives(schema, schema)
    texts = [
        k
        for k, member in named_in(choices).items()
        if k not in given and "string" in types_of(member, schema)
    ]
    required = [key for key in texts if any(key in as_list(choice.get("required")) for choice in choices)]
    for candidates in (["content"] if "content" in texts else [], required, texts):
        if len(candidates) == 1:
            return candidates[0]
    return "content"


def form_of(tool: Json) -> Form:
    """A field for each key that `typed_arguments` would know."""
    root = as_object(tool.get("inputSchema"))
    fields = islice(_fields(root, root, "", is_required=True), _MOST_FIELDS)
    return Form(str(tool.get("description") or ""), list(fields))


def _fields(schema: object, root: Json, prefix: str, *, is_required: bool) -> Iterator[Field]:
    branches, needed = alternatives(schema, root), required_in(schema, root)
    for key in named_in(branches):
        member = {"anyOf": [member_of(branch, key) for branch in branches]}
        choices, types = alternatives(member, root), types_of(member, root)
        required = is_required and key in needed
        has_members = types - {"null"} == {"object"} and named_in(choices) and "." not in key
        if has_members and prefix.count(".") + 1 < _DEEPEST_FIELD:
            yield from _fields(member, root, f"{prefix}{key}.", is_required=required)
            continue
        listed = (value for choice in choices for value in constants_of(choice))
        yield Field(
            key=prefix + key,
            types=sorted(types),
            required=required,
            description=next(
                (str(choice["description"]) for choice in choices if "description" in choice), ""
            ),
            choices=list(dict.fromkeys(map(_as_typed, listed))),
            default=next((_as_typed(choice["default"]) for choice in choices if "default" in choice), None),
        )


def _as_typed(value: object) -> str:
    return value if isinstance(value, str) else codec.to_json(value)


def _refusal(message: str) -> Fault:
    return Refused(INVALID_ARGUMENT, message)


def _json_in(text: str) -> Any:
    try:
        value = codec.loads(codec.to_bytes(text))
    except ValueError:
        return _NOT_JSON
    return _NOT_JSON if isinstance(value, float) and not math.isfinite(value) else value


class _Reader:
    def __init__(self, root: Json, tool: str) -> None:
        self._root, self._tool = root, tool

    def members(self, schema: object, pairs: Pairs, prefix: str) -> Json:
        choices = [choice for choice in alternatives(schema, self._root) if self._agrees(choice, pairs)]
        named = named_in(choices)
        words: dict[str, list[str]] = {}
        nested: dict[str, Pairs] = {}
        literal: Json = {}
        for key, text in pairs:
            head, dot, rest = key.partition(".")
            if key in named:
                words.setdefault(key, []).append(text)
            elif (
                dot
                and key.removesuffix(":") not in named
                and "object" in types_of(named.get(head), self._root)
            ):
                nested.setdefault(head, []).append((rest, text))
            elif key.endswith(":"):
                self.member(choices, key[:-1], prefix)
                literal[key[:-1]] = _json_in(text)
                if literal[key[:-1]] is _NOT_JSON:
                    raise _refusal(f"{prefix}{key}= must be followed by JSON, not {text!r}.")
            else:
                words.setdefault(key, []).append(text)
        found = {
            k: self.value(self.member(choices, k, prefix), texts, prefix + k) for k, texts in words.items()
        }
        found |= literal
        for key, inner in nested.items():
            more = self.members(self.member(choices, key, prefix), inner, f"{prefix}{key}.")
            found[key] = as_object(found.get(key)) | more
        return found

    def _agrees(self, choice: Json, pairs: Pairs) -> bool:
        """False for a branch of a union that a constant, such as `kind=circle`, rules out."""
        if choice is self._root:
            return True
        for key, text in pairs:
            member = as_object(as_object(choice.get("properties")).get(key))
            tags = constants_of(member)
            if len(tags) == 1 and tags[0] not in (text, _json_in(text)):
                return False
        return True

    def member(self, choices: list[Json], key: str, prefix: str) -> object:
        """Raises Fault for a key that is forbidden, or that looks like a slip."""
        if found := [member for choice in choices if (member := member_of(choice, key)) is not None]:
            return {"anyOf": found}
        rules = (c.get(rule) for c in choices for rule in ("additionalProperties", "unevaluatedProperties"))
        others = [rule for rule in rules if rule is not None]
        if allowed := [rule for rule in others if rule is not False]:
            return {"anyOf": allowed}
        named = named_in(choices)
        if (hint := suggestion(key, named)) or others:
            hint = hint or f" It takes: {', '.join(named) or 'nothing'}."
            raise _refusal(f"{self._tool} has no argument {prefix + key!r}.{hint}")
        return None

    def item(self, schema: object, position: int) -> object:
        found = (item_of(choice, position) for choice in alternatives(schema, self._root))
        return {"anyOf": [item for item in found if item is not None]}

    def value(self, schema: object, texts: list[str], where: str, depth: int = 0) -> Any:
        """The value of a key that was given these words. Unless it takes an array, the last one counts."""
        takes_array = "array" in types_of(schema, self._root) and depth < 4
        whole = self._reading(schema, texts[-1], exactly=True)
        if whole is not _NOT_JSON and (len(texts) == 1 or not takes_array):
            return whole
        if takes_array:
            return self._array(schema, texts, where, depth)
        if (whole := self._reading(schema, texts[-1], exactly=False)) is not _NOT_JSON:
            return whole  # of the right type, so the server can say what else is wrong with it
        wanted = " or ".join(sorted(types_of(schema, self._root)))
        if not wanted:
            raise _refusal(f"The argument {where} has no room for {texts[-1]!r}.")
        raise _refusal(f"The argument {where} must be of type {wanted}, not {texts[-1]!r}.")

    def _array(self, schema: object, texts: list[str], where: str, depth: int) -> list[Any]:
        items: list[Any] = []
        for text in texts:
            item, parsed = self.item(schema, len(items)), _json_in(text)
            if is_list(parsed) and "array" not in types_of(item, self._root):
                items += parsed
            elif parsed is _NOT_JSON and text.lstrip().startswith("["):
                raise _refusal(f"The argument {where} must be of type array, not {text!r}.")
            else:
                items.append(self.value(item, [text], where, depth + 1))
        return items

    def _reading(self, schema: object, text: str, *, exactly: bool) -> Any:
        """The word itself if the schema allows that, or else what it means as JSON."""
        parsed = _json_in(text.lower() if text.isalpha() else text)
        readings: list[Any] = [text] if parsed is _NOT_JSON or isinstance(parsed, str) else [text, parsed]
        if isinstance(parsed, float) and parsed.is_integer():
            readings.append(int(parsed))
        return next((r for r in readings if accepts(schema, r, self._root, exactly=exactly)), _NOT_JSON)
