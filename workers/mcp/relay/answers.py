"""What becomes of a server's answer before it is passed on."""

import asyncio

from ....bus import codec
from ....bus.codec import Json, as_object
from ....bus.contracts import mcp
from ....bus.contracts.mcp import RpcError, Verdict
from ...runtime.jsonrpc import Message, has_failed
from .message_routing import Party


def judge(party: Party, answer: Message, *, modern: bool, unlisted: bool) -> tuple[Verdict, bytes]:
    """The server's own answer, but for what is malformed, and two failures that the specification gives codes."""
    failed = has_failed(answer)
    data = bytes(answer["error"] if failed else answer.get("result", b"{}"))
    error = party.shortcoming if party.asker.retries else None
    if (error or unlisted) and not failed:
        result = as_object(codec.loads(data))
        message = f"Unknown tool {party.job.op.partition(':')[2]}: {mcp.text_of(result)}"
        error = (error or RpcError(mcp.INVALID_PARAMS, message)) if result.get("isError") else None
    if error:
        return Verdict(error=True, modern=True), codec.dumps(error.error)
    verdict = Verdict(failed, modern)
    if not data.isascii():
        text, exact = codec.to_unicode(data)
        if not exact:  # one such byte would make a client drop the whole message, and wait for ever
            data, verdict.mended = text.encode(), True
    if failed and (proper := mcp.proper_error(given := codec.loads(data))) is not given:
        data = codec.dumps(proper)
    return verdict, data


def is_unfinished(result: bytes) -> bool:
    """Whether a modern result only asks for input, or names a task."""
    if b'"input_required"' not in result and b'"taskId"' not in result:
        return False
    return as_object(codec.loads(result)).get("resultType", "complete") != "complete"


def is_header_mismatch(answer: Message) -> bool:
    return has_failed(answer) and as_object(mcp.member(answer, "error")).get("code") == mcp.HEADER_MISMATCH


async def with_input(party: Party, params: bytes, answer: Message) -> bytes | None:
    """For a client that does not retry by itself: the params that carry its input, if the server wants any."""
    raw = bytes(answer.get("result", b""))
    if (
        b"input_required" not in raw
        or (result := as_object(codec.loads(raw))).get("resultType") != "input_required"
    ):
        return None
    responses: Json = {}
    for key, request in as_object(result.get("inputRequests")).items():
        reply = await party.ask(str(as_object(request).get("method")), as_object(request).get("params", {}))
        if "result" not in reply:
            cause = as_object(reply.get("error")).get("message")
            raise RpcError(mcp.INTERNAL_ERROR, f"The client did not answer the server's question: {cause}")
        responses[key] = reply["result"]
    retry: Json = dict(codec.fields(params))
    if responses:
        retry["inputResponses"] = responses
    else:
        await asyncio.sleep(0.1)  # the server only wants to be asked again
    if result.get("requestState") is not None:
        retry["requestState"] = result["requestState"]
    return codec.dumps(retry)
