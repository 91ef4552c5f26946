"""The HTTP headers that mirror a request's body in MCP 2026-07-28.

The SDK has the same rules, behind an import that costs a second and 45 MiB.
"""

import base64
import re
from collections.abc import Iterator

from ..codec import Json, as_list, as_object

_WRAPPED = re.compile(r"=\?base64\?(.*)\?=")
_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_MARK = "x-mcp-header"
_MARKABLE = ("string", "integer", "boolean")
_EXAMPLE_KEYWORDS = ("const", "default", "enum", "examples")  # these hold data, not schemas
_NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"} | dict.fromkeys(
    ("tasks/get", "tasks/update", "tasks/cancel"), "taskId"
)


def encode(value: str) -> str:
    if value.isascii() and value.isprintable() and value == value.strip() and not _WRAPPED.fullmatch(value):
        return value
    return f"=?base64?{base64.b64encode(value.encode(errors='replace')).decode()}?="


def decode(value: str) -> str | None:
    """None if it is malformed."""
    if not (match := _WRAPPED.fullmatch(value)):
        return value
    try:
        return base64.b64decode(match[1], validate=True).decode()
    except ValueError:
        return None


def name_key(method: str) -> str | None:
    """The param that Mcp-Name repeats."""
    return _NAMED_BY.get(method)


def mirrored(schema: object, arguments: object) -> Iterator[tuple[str, str | None]]:
    """Each Mcp-Param header that a tool's schema asks for, with its text, or None if it must be absent."""
    given: Json = as_object(arguments)
    for key, member in as_object(as_object(schema).get("properties")).items():
        value, token = given.get(key), as_object(member).get(_MARK)
        if isinstance(token, str) and _TOKEN.fullmatch(token):
            text = str(value).lower() if isinstance(value, bool) else str(value)
            yield f"mcp-param-{token.lower()}", text if isinstance(value, str | int | float) else None
        yield from mirrored(member, value)


def flaw_in(schema: object) -> str | None:
    """Why a tool's marks for headers are invalid, if they are. An HTTP client must not offer such a tool."""
    seen: set[str] = set()
    for marked, is_property in _marked(schema, is_property=False, reachable=True):
        token, kind = marked[_MARK], marked.get("type", "string")
        kinds = [each for each in as_list(kind) if each != "null"] or [kind]
        if not (isinstance(token, str) and _TOKEN.fullmatch(token)):
            return f"its {_MARK} {token!a:.100} cannot name a header"
        if token.lower() in seen:
            return f"its {_MARK} {token} is used twice"
        if not is_property or any(each not in _MARKABLE for each in kinds):
            return f"its {_MARK} {token} is not on a plain string, integer or boolean property"
        seen.add(token.lower())
    return None


def _marked(schema: object, *, is_property: bool, reachable: bool) -> Iterator[tuple[Json, bool]]:
    """Each schema with a mark, and whether only `properties` lead to it."""
    for item in as_list(schema):
        yield from _marked(item, is_property=False, reachable=False)
    for keyword, value in as_object(schema).items():
        if keyword == _MARK:
            yield as_object(schema), is_property
        elif keyword == "properties":
            for member in as_object(value).values():
                yield from _marked(member, is_property=reachable, reachable=reachable)
        elif keyword not in _EXAMPLE_KEYWORDS:
            yield from _marked(value, is_property=False, reachable=False)
