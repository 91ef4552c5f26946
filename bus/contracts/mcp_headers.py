"""The HTTP headers that mirror a request's body in MCP 2026-07-28.

The SDK has the same rules, behind an import that costs a second and 45 MiB.
"""

import base64
import re
from collections.abc import Iterator

from ..codec import Json, as_object

_WRAPPED = re.compile(r"=\?base64\?(.*)\?=")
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
        value, token = given.get(key), as_object(member).get("x-mcp-header")
        if isinstance(token, str) and re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", token, re.ASCII):
            text = str(value).lower() if isinstance(value, bool) else str(value)
            yield f"mcp-param-{token.lower()}", text if isinstance(value, str | int | float) else None
        yield from mirrored(member, value)
