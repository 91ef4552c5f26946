"""What adapters and workers both need to know of the Model Context Protocol."""

import re
from collections.abc import Callable
from itertools import count
from typing import Any

from msgspec import Raw, Struct, field, structs

from .. import codec
from ..codec import Json
from ..context import Stamp

MODERN = "2026-07-28"
LEGACY = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")

_PREFIX = "io.modelcontextprotocol/"
VERSION_KEY = f"{_PREFIX}protocolVersion"
CAPABILITIES_KEY = f"{_PREFIX}clientCapabilities"
CLIENT_INFO_KEY = f"{_PREFIX}clientInfo"
SERVER_INFO_KEY = f"{_PREFIX}serverInfo"
LOG_LEVEL_KEY = f"{_PREFIX}logLevel"
SUBSCRIPTION_KEY = f"{_PREFIX}subscriptionId"
APPS = f"{_PREFIX}ui"  # the names of two extensions
TASKS = f"{_PREFIX}tasks"
REQUEST_ID_KEY = "pipeyard/request_id"
TIMEOUT_KEY = "pipeyard/timeout_ms"

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022

# Each list method, the key of its items, and the capability that announces it.
LISTS = {
    "tools/list": ("tools", "tools"),
    "prompts/list": ("prompts", "prompts"),
    "resources/list": ("resources", "resources"),
    "resources/templates/list": ("resourceTemplates", "resources"),
}
QUESTIONS = {"elicitation/create": "elicitation", "sampling/createMessage": "sampling", "roots/list": "roots"}
WATCHING = "pipeyard/watching"  # the first note of a watch: its subscriptions are in place
CHECKPOINT = "pipeyard/checkpoint"  # a note that a paced caller sends back, to show how far it has read
UPSTREAM_VARIABLE = "PIPEYARD_UPSTREAM"  # with VIA_HEADER, this stops Pipeyard from serving itself
VIA_HEADER = "pipeyard-via"
_MENDED = "The server sent bytes that are not UTF-8. They show as U+FFFD."
_RESTARTED = (
    "The server has restarted since your last call, so any state that it held in memory, such as an open page "
    "or a transaction, was lost before this call ran."
)


class RpcError(Exception):
    def __init__(self, code: int, message: str, data: object = None) -> None:
        super().__init__(message)
        self.code = code
        self.error: Json = {"code": code, "message": message} | ({} if data is None else {"data": data})


class Asker(Struct, omit_defaults=True):
    """The client behind a request."""

    session: str = ""
    capabilities: Json = field(default_factory=dict[str, Any])
    info: Json | None = None
    meta: Json = field(default_factory=dict[str, Any])  # the part of `_meta` that is not ours to rewrite
    progress: bool = False
    log_level: str | None = None
    retries: bool = False  # it handles `input_required` results itself
    patience: float | None = None  # seconds that the call may take without reporting progress
    client: str = ""  # the same for all calls that count on each other's state; empty for a lone call
    by_model: bool = False  # known not to come from an app's own interface
    paced: bool = False  # it returns checkpoints, so notes can be held back while it is behind

    def under(self, request_id: str) -> "Asker":
        """A receipt must hold the final answer, so under a request ID the worker gathers any input."""
        return structs.replace(self, meta=self.meta | {REQUEST_ID_KEY: request_id}, retries=False)


class Verdict(Struct, omit_defaults=True):
    error: bool = False
    modern: bool = False
    restarted: bool = False  # since this client's last call
    mended: bool = False  # bytes that were not UTF-8 have been replaced

    def remarks(self) -> tuple[str, ...]:
        """What the caller must hear along with the result."""
        return ((_RESTARTED,) if self.restarted else ()) + ((_MENDED,) if self.mended else ())


class Watch(Struct):
    """A standing request for list changes and, if it names any, for updates of those resources."""

    asker: Asker
    uris: tuple[str, ...] = ()
    since: float = 0  # when it was first sent, on the monotonic clock


class Catalog(Struct):
    """What a server offers. It holds no secret, so it is cached on disk."""

    version: str
    info: Json
    capabilities: Json
    instructions: str | None
    lists: dict[str, list[Json]]  # by list method; one that could not be fetched is absent
    failed: dict[str, str] = field(default_factory=dict[str, str])  # why, by list method
    fetched: float = 0  # on the wall clock
    lifetime: float = 24 * 3600
    program: dict[str, Stamp] = field(default_factory=dict[str, Stamp])  # its files, when it started

    @property
    def tools(self) -> list[Json]:
        return self.lists.get("tools/list", [])

    def tool(self, name: str) -> Json | None:
        return next((tool for tool in self.tools if tool.get("name") == name), None)


def is_for_models(tool: Json) -> bool:
    """False for a tool that only an app's own interface may call."""
    visibility = codec.as_list(
        codec.as_object(codec.as_object(tool.get("_meta")).get("ui")).get("visibility")
    )
    return not visibility or "model" in visibility


def shows_apps(capabilities: Json) -> bool:
    return APPS in codec.as_object(capabilities.get("extensions"))


def proper_error(error: object) -> Json:
    """A JSON-RPC error, from whatever a server put in the place of one. A proper one is returned itself."""
    members = codec.as_object(error)
    code, message = members.get("code"), members.get("message")
    if type(code) is int and isinstance(message, str):
        return members
    if not isinstance(message, str):
        message = error if isinstance(error, str) else codec.to_json(error)
    elif code is not None:
        message = f"{code}: {message}"
    return members | {"code": code if type(code) is int else INTERNAL_ERROR, "message": message}


def error_text(error: object) -> str:
    proper = proper_error(error)
    data = "" if proper.get("data") in (None, "", {}) else f" {codec.to_json(proper['data'])[:2000]}"
    return f"error {proper['code']}: {proper['message']}{data}"


def remark_blocks(remarks: tuple[str, ...]) -> list[Json]:
    return [{"type": "text", "text": f"[pipeyard] {remark}"} for remark in remarks]


def text_result(text: str, *, error: bool = False) -> Json:
    return {"content": [{"type": "text", "text": text}], "isError": error}


def text_of(result: Json) -> str | None:
    """A tool result's text blocks, joined. None if it has none."""
    blocks = map(codec.as_object, codec.as_list(result.get("content")))
    texts = [str(block.get("text", "")) for block in blocks if block.get("type") == "text"]
    return "\n".join(texts) if texts else None


def bytes_result(data: bytes, uri: str) -> Json:
    """A result that loses nothing: bytes that are not UTF-8 come as a blob too."""
    from base64 import b64encode

    result = text_result(text := codec.to_unicode(data)[0])
    if text.encode() != data:
        result["content"].append(
            {"type": "resource", "resource": {"uri": uri, "blob": b64encode(data).decode()}}
        )
    return result


def notification(method: str, params: object = None) -> Json:
    return {"jsonrpc": "2.0", "method": method} | ({} if params is None else {"params": params})


def member(message: dict[str, Raw], key: str) -> Any:
    return codec.loads(message[key]) if key in message else None


def unsupported_version(requested: object) -> RpcError:
    data = {"supported": [MODERN], "requested": str(requested)}
    return RpcError(UNSUPPORTED_VERSION, "Unsupported protocol version", data)


def id_at_an_end(message: bytes) -> bytes | None:
    """The id of a message that is too large or too deep to parse, where it stands first or last."""
    id = rb'"id"\s*:\s*(-?\d{1,18}|"[\w .:-]{1,100}")\s*'
    simple = rb'"(?:jsonrpc|method)"\s*:\s*"[^"]*"\s*'
    match = re.match(rb"\s*\{\s*(?:%s,\s*)*%s," % (simple, id), message[:256])
    match = match or re.search(rb",\s*%s(?:,\s*%s)*\}\s*\Z" % (id, simple), message[-256:])
    return match and match[1]


def progress_through(send: Callable[[Json], None]) -> Callable[[str], None]:
    """Turns each sentence into the next progress notification of a call."""
    steps = count(1)
    return lambda news: send(
        notification("notifications/progress", {"progress": next(steps), "message": news})
    )
