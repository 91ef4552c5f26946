"""Pi's events, in the words of our transcript."""

from .....bus.codec import Json, as_object
from .....bus.contracts.mcp import text_of
from .....bus.contracts.transcript import Activity, Text, ToolUse

_OUTPUT_PREVIEW = 2000


def activity_of(event: Json, titles: dict[str, str]) -> Activity | None:
    """`titles` holds those of the tool calls that are running, since the end of one does not repeat its input."""
    id = str(event.get("toolCallId"))
    match event.get("type"):
        case "message_update":
            update = as_object(event.get("assistantMessageEvent"))
            if update.get("type") in ("text_delta", "thinking_delta"):
                return Text(str(update.get("delta", "")), thought=update["type"] == "thinking_delta")
            return None
        case "tool_execution_start":
            given = as_object(event.get("args"))
            subject = given.get("command") or given.get("path") or given.get("pattern") or ""
            titles[id] = f"{event.get('toolName')} {subject}".strip()[:_OUTPUT_PREVIEW]
            return ToolUse(id, titles[id], "running")
        case "tool_execution_end":
            output = (text_of(as_object(event.get("result"))) or "")[:_OUTPUT_PREVIEW]
            title = titles.pop(id, str(event.get("toolName")))
            return ToolUse(id, title, "failed" if event.get("isError") else "done", output=output)
        case _:
            return None
