"""Long tool results, distilled before Pi's model reads them."""

from ...bus import codec
from ...bus.aclient import AsyncClient
from ...bus.codec import Json, as_list, as_object
from ...bus.context import Context
from ...bus.contracts import mcp, procedures
from ...bus.contracts.pipe import PREVIEW_OVER, PipeExpand, Run
from ...bus.contracts.toolspec import call_own_tool, describe
from ...bus.system.spool import Spool
from ..config.hosts.results import Care, care_for, is_mapped
from ..config.loader import Config


def expand_tool() -> Json:
    definition = describe(PipeExpand).definition
    fields = {"label": "expand", "parameters": definition.pop("inputSchema"), "exposure": "direct"}
    return definition | fields


async def expand(bus: AsyncClient, context: Context, arguments: Json) -> Json:
    return (await bus.ask(call_own_tool(describe(PipeExpand), context, arguments))).json()


async def shaped(bus: AsyncClient, config: Config, result: Json) -> Json:
    """The new content, or nothing if the result stays as it is. Raises Fault."""
    tool, text = result["name"], mcp.text_of(result) or ""
    care = care_for(tool, result.get("input"), (PipeExpand.tool,))
    # With no tool to fetch the original, a preview would lose text.
    limit = PREVIEW_OVER if care is Care.FREE and result.get("canExpand") else None
    if not (is_mapped(config, tool, len(text), care) or (limit and len(codec.to_bytes(text)) > limit)):
        return {}
    run = Run(tool=tool, agent="pi", preview_over=limit, lenient=True)
    ran, output = await procedures.run_pipe(bus, run, config.context, Spool(codec.to_bytes(text)), timeout=55)
    if not ran.value.changed:
        return {}
    with output:
        new = {"type": "text", "text": output.read("a tool's result").decode(errors="replace")}
    others = [block for block in as_list(result["content"]) if as_object(block).get("type") != "text"]
    return {"content": [new, *others]}
