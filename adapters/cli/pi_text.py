"""Sessions, as text for a person."""

from ...bus import codec
from ...bus.codec import Json, as_list, as_object
from ...bus.contracts import pi_api
from ...bus.system.text import one_line, printable, table


def session_table(page: pi_api.SessionPage) -> str:
    def cells(row: pi_api.SessionRow) -> tuple[object, ...]:
        state = f"{row.live.state}{', attached' if row.live.attached else ''}" if row.live else None
        as_expected = ("done", "running", "queued") if row.live else ("done", "running")
        if row.last_turn and row.last_turn not in as_expected:
            state = f"{state or 'not running'}, last turn {row.last_turn}"
        when = (row.modified_at or "-")[:16].replace("T", " ")
        return row.session_id, state, when, row.cwd or None, one_line(row.title or None, 60)

    return table(("ID", "LIVE", "CHANGED (UTC)", "FOLDER", "TITLE"), map(cells, page.sessions))


def item_text(item: Json) -> str:
    if "message" not in item:
        return item.get("summary") or codec.to_json(item.get("entry", item))
    message = as_object(item["message"])
    content = message.get("content", message.get("summary", ""))
    if (role := message.get("role")) == "system":
        return ""
    if role == "bashExecution":
        content = f"$ {message.get('command')}\n{message.get('output')}"
    parts = [content] if isinstance(content, str) else map(_block_text, map(as_object, as_list(content)))
    if message.get("stopReason") in ("error", "aborted"):
        parts = [*parts, f"({message['stopReason']}: {message.get('errorMessage')})"]
    return f"[{role}] " + "\n".join(filter(None, parts)).rstrip()


def _block_text(block: Json) -> str:
    if block.get("type") == "toolCall":
        return f"{block.get('name')} {codec.to_json(block.get('arguments'))}"
    return "" if block.get("type") == "thinking" else str(block.get("text", f"({block.get('type')})"))


def status_text(status: Json) -> str:
    activity = status["activity"]
    if status["generation"] is None:
        return printable(status.get("notice", "not running"))
    doing = [
        name.replace("_", " ")
        for name in ("idle", "streaming", "compacting", "bash_running")
        if activity[name]
    ]
    if activity["pending_messages"]:
        doing.append(f"{activity['pending_message_count'] or 'some'} queued")
    doing += (f"asking {dialog['title']!r}" for dialog in activity["dialogs"])
    return printable(", ".join(doing) or "taking a prompt")
