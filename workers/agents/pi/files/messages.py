"""From one entry to the messages that Pi makes of it, and from a message to its text."""

from datetime import UTC, datetime, timedelta
from typing import Any

from .....bus.codec import Json, as_list, as_object, is_object
from .records import as_string

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Roles that keep their text in a field of their own, not in `content`.
_TEXT_FIELD = {"compactionSummary": "summary", "branchSummary": "summary", "bashExecution": "output"}


def role_of(entry: Json) -> str | None:
    message = as_object(entry.get("message")) if entry.get("type") == "message" else None
    return as_string(message.get("role")) if message else None


def messages_of(entry: Json) -> list[Json]:
    match entry.get("type"):
        case "message" if is_object(message := entry.get("message")):
            role = message.get("role")
            if message.get("content") is None and role in ("system", "user", "assistant", "toolResult"):
                return [message | {"content": "" if role == "system" else []}]
            return [message]
        case "custom_message":
            custom = _synthesise(entry, "custom", "customType", "content", "display", "details")
            if custom.get("content") is None:
                custom["content"] = []
            return [custom]
        case "branch_summary" if entry.get("summary"):
            return [_synthesise(entry, "branchSummary", "summary", "fromId")]
        case "compaction":
            summary = _synthesise(entry, "compactionSummary", "summary", "tokensBefore")
            system = entry.get("systemMessage")
            return [system, summary] if is_object(system) else [summary]
        case _:
            return []


def edited(message: Json, replacement: Json) -> Json:
    role, content = message.get("role"), replacement.get("content")
    if role not in ("user", "assistant", "toolResult", "custom"):
        return message
    if "content" not in replacement:
        return {key: value for key, value in message.items() if key != "content"}
    if role in ("assistant", "toolResult") and isinstance(content, str):
        content = [{"type": "text", "text": content}]
    return message | {"content": content}


def blocks_of(message: Json) -> list[Json]:
    """Content blocks, where a bare string, a summary or shell output counts as one text block."""
    content = message.get(_TEXT_FIELD.get(str(message.get("role")), "content"))
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return list(map(as_object, as_list(content)))


def block_text(block: Json) -> str | None:
    return as_string(block.get("text")) if block.get("type") == "text" else None


def text_of(message: Json) -> str:
    return "\n".join(text for block in blocks_of(message) if (text := block_text(block)))


def _synthesise(entry: Json, role: str, *keys: str) -> Json:
    copied = {key: entry[key] for key in keys if key in entry}
    return {"role": role, **copied, "timestamp": _milliseconds(entry.get("timestamp"))}


def _milliseconds(timestamp: Any) -> int | None:
    try:
        if isinstance(timestamp, int | float):
            return int(timestamp)
        return (datetime.fromisoformat(timestamp).astimezone(UTC) - _EPOCH) // timedelta(milliseconds=1)
    except (TypeError, ValueError, OverflowError):
        return None  # JavaScript's NaN, as JSON writes it.
