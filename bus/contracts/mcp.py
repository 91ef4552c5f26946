"""MCP as it crosses the bus: what adapters and workers both need to know of it.

A request's payload is an `Asker`, then the params without `_meta`. A reply's is a `Verdict`, then
the result or error exactly as the server wrote it. Notes are JSON-RPC messages.
"""

import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any

from msgspec import Raw, Struct, field, structs

from .. import codec
from ..codec import Json
from ..context import Context, Stamp
from ..errors import DENIED, INVALID_CONFIG, TOOL_FAILED, Fault
from ..pending import Response, ticket_for
from ..wire import Route, Ticket

MODERN = "2026-07-28"
LEGACY = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")

_PREFIX = "io.modelcontextprotocol/"
VERSION_KEY = f"{_PREFIX}protocolVersion"
CAPABILITIES_KEY = f"{_PREFIX}clientCapabilities"
CLIENT_INFO_KEY = f"{_PREFIX}clientInfo"
SERVER_INFO_KEY = f"{_PREFIX}serverInfo"
LOG_LEVEL_KEY = f"{_PREFIX}logLevel"
SUBSCRIPTION_KEY = f"{_PREFIX}subscriptionId"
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
UPSTREAM_VARIABLE = "PIPEYARD_UPSTREAM"  # with VIA_HEADER, this stops Pipeyard from serving itself
VIA_HEADER = "pipeyard-via"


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

    def under(self, request_id: str) -> "Asker":
        """A receipt must hold the final answer, so under a request ID the worker gathers any input."""
        return structs.replace(self, meta=self.meta | {REQUEST_ID_KEY: request_id}, retries=False)


class Verdict(Struct, omit_defaults=True):
    error: bool = False
    modern: bool = False


class Watch(Struct):
    """A standing request for list changes and, if it names any, for updates of those resources."""

    asker: Asker
    uris: tuple[str, ...] = ()


class Catalog(Struct):
    """What a server offers. It holds no secret, so it is cached on disk."""

    version: str
    info: Json
    capabilities: Json
    instructions: str | None
    lists: dict[str, list[Json]]  # by list method; one that could not be fetched is absent

    @property
    def tools(self) -> list[Json]:
        return self.lists.get("tools/list", [])

    def tool(self, name: str) -> Json | None:
        return next((tool for tool in self.tools if tool.get("name") == name), None)


class Server(Struct, omit_defaults=True):
    """A configured server, resolved for one caller."""

    name: str
    origin: str
    route: Route | None = None
    problem: str | None = None  # why there is no route
    enabled: bool = True
    transport: str = "stdio"
    description: str = ""
    catalog_key: str = ""
    timeout: float = 300
    offline: bool = False  # listings use the cache alone
    distill: bool = False  # the single-server view shapes results too
    exposure: str = "deferred"
    tool_exposure: dict[str, str] = field(default_factory=dict[str, str])  # by name or pattern
    only_tools: list[str] | None = None

    def reach(self) -> Route:
        if not self.enabled:
            fix = f"`pipeyard servers enable {self.name}` turns it on."
            raise Fault(DENIED, f"The server {self.name} is disabled. {fix}", untouched=True)
        if not self.route:
            raise Fault(
                INVALID_CONFIG, f"The server {self.name} cannot be used. {self.problem}", untouched=True
            )
        return self.route

    def exposure_of(self, tool: str) -> str:
        """`direct`, `deferred` or `hidden`."""
        if chosen := self.tool_exposure.get(tool):
            return chosen
        if self.only_tools is not None and tool not in self.only_tools:
            return "hidden"
        matches = (chosen for pattern, chosen in self.tool_exposure.items() if fnmatchcase(tool, pattern))
        return next(matches, self.exposure)

    def tool_op(self, tool: str) -> str:
        """The bus op that calls a tool. It holds the name, so that a worker can offer it as repeatable."""
        if self.exposure_of(tool) == "hidden":
            fix = f"`pipeyard servers enable {self.name} {tool}` turns it on."
            raise Fault(DENIED, f"The tool {tool} of {self.name} is disabled. {fix}", untouched=True)
        return tool_op(tool)

    def ticket(self, request_id: str | None, tool: str, arguments: object) -> Ticket | None:
        return ticket_for(request_id, self.origin, self.name, tool, arguments or {})


def tool_op(tool: str) -> str:
    return f"tools/call:{tool[:512].encode(errors='backslashreplace').decode()}"


class Tool(Struct, omit_defaults=True):
    """One entry of an endpoint's tool list: either ours, run by a worker of some kind, or a server's."""

    definition: Json
    name: str  # as the worker or the server knows it
    kind: str = ""
    server: str = ""
    ticketed: bool = True  # False if its worker keeps the receipts
    leased: bool = False  # its result comes as a note, to be answered once the client has it
    repeat: int = 0
    timeout: float = 600


class ToolCall(Struct):
    """The body of the op `tool`. The reply's body is an MCP tool result."""

    context: Context
    name: str
    arguments: Json
    request_id: str | None = None
    nonce: str = ""  # the same when this request is sent again


class Directory(Struct):
    """What a caller's config comes to. It holds until one of the stamps changes."""

    servers: dict[str, Server]
    stamps: dict[str, Stamp]
    notices: list[str]
    has_mappings: bool


class Menu(Struct):
    """The tools of an endpoint. It holds until one of the stamps changes."""

    tools: list[Tool]
    stamps: dict[str, Stamp]
    notices: list[str]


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


def output_of(answer: Response, what: str, say: Callable[[str], None] | None = None) -> str:
    """A tool's answer as text for a program. Raises Fault if the tool failed; `say` hears what is left out."""
    result = codec.as_object(codec.loads(answer.blob))
    if answer.body(Verdict).error:
        raise Fault(TOOL_FAILED, f"{what} answered error {result.get('code')}: {result.get('message')}")
    blocks = [codec.as_object(block) for block in codec.as_list(result.get("content"))]
    texts = [b.get("text", codec.as_object(b.get("resource")).get("text", b.get("uri"))) for b in blocks]
    if kept := [str(text) for text in texts if text is not None]:
        text = "\n".join(kept)
        if say and len(kept) < len(blocks):
            say(f"warning: {what} also gave blocks that are not text. `pipeyard tool --json` shows them.")
    else:
        rest = result.get("structuredContent", blocks or None)
        text = "" if rest is None else codec.dumps(rest).decode()
    if result.get("isError"):
        raise Fault(TOOL_FAILED, f"{what} failed: {text}")
    return text


def call_payload(
    tool: str, arguments: Json, session: str, request_id: str | None = None
) -> tuple[Asker, bytes]:
    """The payload of a tool call by a caller that answers no questions."""
    meta = {REQUEST_ID_KEY: request_id} if request_id else {}
    return Asker(session, meta=meta), codec.dumps({"name": tool, "arguments": arguments})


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
