"""A server's result, put through the mappings and made short enough for a model."""

from collections.abc import Awaitable, Callable

from ...bus import codec
from ...bus.aclient import AsyncClient
from ...bus.codec import Json, as_list, as_object, to_json
from ...bus.context import Context
from ...bus.contracts import mcp, procedures
from ...bus.contracts.pipe import PREVIEW_OVER, Run, Shape
from ...bus.system.spool import Spool
from ..runtime.worker import for_model

# Runs a pipe. It gives the output, and what else a model should be told.
RunText = Callable[[Run, Spool], Awaitable[tuple[bytes, list[str]]]]


async def shaped_result(shape: Shape, blob: bytes, run: RunText) -> bytes:
    """Put the text of a server's result through the mappings, and make a preview of what is still long."""
    result = as_object(codec.loads(blob))
    blocks = [as_object(block) for block in as_list(result.get("content"))]
    embedded = [as_object(block.get("resource")) for block in blocks if block.get("type") == "resource"]
    request = Run(tool=shape.tool, preview_over=PREVIEW_OVER, lenient=True)
    remarks: list[str] = []

    async def shaped(text: str) -> str | None:
        original = codec.to_bytes(text)
        output, said = await run(request, Spool(original))
        remarks.extend(said)
        return None if output == original else for_model(output)

    changed = False
    for resource in embedded:
        if isinstance(resource.get("text"), str) and (new := await shaped(resource["text"])) is not None:
            resource["text"], changed = new, True
    text, structured = mcp.text_of(result), result.get("structuredContent")
    whole = "" if structured is None else to_json(structured)
    new = await shaped(whole if text is None else text)
    if new is None and text is not None and len(whole) > PREVIEW_OVER:
        new = f"{text}\n{await shaped(whole) or whole}"
    if new is not None:
        others = [block for block in blocks if block.get("type") != "text"]
        blocks = [{"type": "text", "text": new}, *others]
    if new is None and not changed and not remarks:
        return blob
    if new is not None or changed:
        result.pop("structuredContent", None)  # hosts would show it instead of the text that was shaped
    return codec.dumps(result | {"content": blocks + remark_blocks(remarks)})


async def shaped_apart(
    bus: AsyncClient, shape: Shape, context: Context, blob: bytes, timeout: float
) -> bytes:
    """The same in another process, for a result so large that parsing it would hold up the worker."""

    async def run(request: Run, data: Spool) -> tuple[bytes, list[str]]:
        remarks: list[str] = []
        ran, output = await procedures.run_pipe(
            bus, request, context, data, timeout=timeout, say=remarks.append
        )
        with output:
            return output.read("the reply"), remarks + fallback_remarks(ran.value.fallback)

    return await shaped_result(shape, blob, run)


def fallback_remarks(fallback: str | None) -> list[str]:
    return [f"The pipe failed, so this is the original text. {fallback}"] if fallback else []


def remark_blocks(remarks: list[str]) -> list[Json]:
    """Apart from the output, so that the first block stays exactly what the pipe gave."""
    return [{"type": "text", "text": "[pipeyard] " + "\n".join(dict.fromkeys(remarks))}] if remarks else []
