"""Restates a server's answer in the era of the client. Within one era, nothing is touched."""

from contextlib import suppress
from typing import Any

from ...bus import codec
from ...bus.codec import Json, as_list, as_object
from ...bus.contracts import mcp
from ...bus.contracts.mcp import Catalog
from .exchange import Outcome

EITHER = ""  # the version of an endpoint with servers of both eras behind it
_CACHEABLE = {*mcp.LISTS, "server/discover", "resources/read"}
_NO_SUCH_RESOURCE = -32002
_URL_ELICITATION_REQUIRED = -32042


def restate(outcome: Outcome, method: str, *, modern: bool, server_info: Json) -> bytes:
    if outcome.modern == modern:
        return outcome.data
    with suppress(ValueError):  # what is not even an object passes as it is
        if outcome.error:
            return codec.dumps(_error(as_object(codec.loads(outcome.data)), method, modern))
        result: dict[str, Any] = codec.fields(outcome.data)
        return codec.dumps(_to_modern(result, method, server_info) if modern else _to_legacy(result, method))
    return outcome.data


def _error(error: Json, method: str, modern: bool) -> Json:
    code = error.get("code")
    if modern and code in (_NO_SUCH_RESOURCE, _URL_ELICITATION_REQUIRED):
        return error | {"code": mcp.INVALID_PARAMS if code == _NO_SUCH_RESOURCE else mcp.INTERNAL_ERROR}
    if not modern and code == mcp.INVALID_PARAMS and method == "resources/read":
        return error | {"code": _NO_SUCH_RESOURCE}
    return error


def _to_modern(result: dict[str, Any], method: str, server_info: Json) -> Json:
    caching = {"ttlMs": 0, "cacheScope": "private"} if method in _CACHEABLE else {}
    meta = {mcp.SERVER_INFO_KEY: server_info} | as_object(mcp.member(result, "_meta"))
    return {"resultType": "complete", **caching, **result, "_meta": meta}


def _to_legacy(result: dict[str, Any], method: str) -> Json:
    meta = as_object(mcp.member(result, "_meta"))
    meta.pop(mcp.SERVER_INFO_KEY, None)
    for key in ("resultType", "_meta", *(("ttlMs", "cacheScope") if method in _CACHEABLE else ())):
        result.pop(key, None)
    # The older protocol allows only objects as structured output, so other values get a wrapper.
    if "structuredContent" in result and memoryview(result["structuredContent"])[0] != ord("{"):
        result["structuredContent"] = {"result": result["structuredContent"]}
    if method == "tools/list" and "tools" in result:
        result["tools"] = [_with_object_output(tool) for tool in as_list(mcp.member(result, "tools"))]
    return result | ({"_meta": meta} if meta else {})


def _with_object_output(tool: object) -> object:
    schema = as_object(as_object(tool).get("outputSchema"))
    if not schema or schema.get("type") == "object":
        return tool
    if "type" not in schema:  # it may or may not get the wrapper, so nothing can be promised
        return {key: value for key, value in as_object(tool).items() if key != "outputSchema"}
    definitions = {key: schema.pop(key) for key in ("$defs", "definitions") if key in schema}
    wrapper = {"type": "object", "properties": {"result": schema}, "required": ["result"], **definitions}
    return as_object(tool) | {"outputSchema": wrapper}


def capabilities(catalog: Catalog, *, modern: bool) -> Json:
    """The two eras' tasks do not fit each other, so across eras there are none."""
    offered = dict(catalog.capabilities)
    if catalog.version != EITHER and (catalog.version == mcp.MODERN) == modern:
        return offered
    if modern or catalog.version != EITHER:
        offered.pop("tasks", None)
    if "extensions" in offered and not (modern and catalog.version == EITHER):
        offered["extensions"] = {k: v for k, v in as_object(offered["extensions"]).items() if k != mcp.TASKS}
    return offered
