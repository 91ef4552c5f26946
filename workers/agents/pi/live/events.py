"""Pi's events, in the words of our transcript."""

from .....bus.codec import Json, as_list, as_object
from .....bus.contracts.mcp import text_of
from .....bus.contracts.transcript import OUTPUT_KEPT, Activity, Notice, Text, ToolUse, Usage
from .....bus.system.text import both_ends, one_line
from ....runtime.secrets import Redactor
from ..files.records import as_string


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
            titles[id] = f"{event.get('toolName')} {subject}".strip()[:OUTPUT_KEPT]
            return ToolUse(id, titles[id], "running")
        case "tool_execution_end":
            output = both_ends(text_of(as_object(event.get("result"))) or "", OUTPUT_KEPT)
            title = titles.pop(id, str(event.get("toolName")))
            return ToolUse(id, title, "failed" if event.get("isError") else "done", output=output)
        case "auto_retry_start":
            error = one_line(Redactor(()).text(str(event.get("errorMessage"))), 300)
            tries = f"{event.get('attempt')} of {event.get('maxAttempts')}"
            return Notice(f"The agent tries again: {tries}, after {error}", passing=True)
        case _:
            return None


def spending_in(event: Json) -> list[Json]:
    """What `usage_in` needs of the end of a step or of a compaction."""
    parts = [event.get("message"), event.get("result"), *as_list(event.get("toolResults"))]
    return [{key: as_object(part).get(key) for key in ("usage", "model")} for part in parts]


def usage_in(messages: list[Json]) -> Usage | None:
    if not (reports := [usage for message in messages if (usage := as_object(message.get("usage")))]):
        return None

    def total(reports: list[Json], *keys: str) -> float:
        values = (report.get(key) for report in reports for key in keys)
        return sum(value for value in values if isinstance(value, int | float))

    # Pi writes a cost of 0 for a model whose prices it does not know.
    cost = total([as_object(report.get("cost")) for report in reports], "total") or None
    return Usage(
        input_tokens=int(total(reports, "input", "cacheRead", "cacheWrite")),
        output_tokens=int(total(reports, "output")),
        cost=cost,
        currency="USD" if cost else None,
        model=next(filter(None, (as_string(message.get("model")) for message in reversed(messages))), None),
    )
