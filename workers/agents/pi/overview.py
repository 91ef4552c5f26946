"""The overview: how a session began and where it stands, in one page."""

from collections import Counter

from ....bus.codec import Json
from ....bus.contracts.pi_text import Utf16
from .files.index import Snapshot
from .files.messages import blocks_of, text_of
from .files.tree import Context

_EXCERPTS = 19
_TEXT_UNITS = 8_000  # With their fields, the excerpts then fit the default page.
_KINDS = {
    "compactionSummary": "checkpoint",
    "branchSummary": "branch_summary",
    "toolResult": "tool_observation",
    "bashExecution": "tool_observation",
}


def overview(snapshot: Snapshot, context: Context) -> list[Json]:
    # A compaction's last message is its summary; one before that is a system prompt.
    slots = [slot for slot in context.slots if slot[0].role != "system" and slot[1] == slot[0].messages - 1]
    first_prompt = next((at for at, (node, _) in enumerate(slots) if node.role == "user"), None)
    chosen: set[int] = set() if first_prompt is None else {first_prompt}
    if slots and slots[0][0].type == "compaction":
        chosen.add(0)
    for at in reversed(range(len(slots))):
        if len(chosen) == _EXCERPTS:
            break
        chosen.add(at)

    picked = [slots[at] for at in sorted(chosen)]
    messages = [snapshot.message(context, node, index) for node, index in picked]
    texts = [Utf16(text_of(message)) for message in messages]
    share = _share([text.length for text in texts])
    excerpts: list[Json] = []
    for (node, index), message, text in zip(picked, messages, texts, strict=True):
        excerpt: Json = {
            "kind": _KINDS.get(str(message.get("role")), "message"),
            "entry_id": node.id,
            "message_index": index,
            "role": message.get("role"),
            "text": text.cut(0, share),
            "truncated": text.length > share,
        }
        tools = [block.get("name") for block in blocks_of(message) if block.get("type") == "toolCall"]
        if tools or "toolName" in message:
            excerpt["tools"] = tools or [message["toolName"]]
        if message.get("isError") or message.get("stopReason") == "error":
            excerpt["is_error"] = True
        excerpts.append(excerpt)
    manifest = {
        "kind": "overview_manifest",
        "total_entries": len(snapshot.tree.nodes),
        "total_messages": len(context.slots),
        "messages_by_type": dict(Counter(node.role or node.type for node, _ in context.slots)),
        "excerpts": len(excerpts),
        "omitted_messages": len(context.slots) - len(excerpts),
    }
    return [manifest, *excerpts]


def _share(lengths: list[int]) -> int:
    """The cap on each excerpt. What short ones leave unused goes to the long ones."""
    room = _TEXT_UNITS
    for done, length in enumerate(sorted(lengths)):
        if length > (share := room // (len(lengths) - done)):
            return share
        room -= length
    return _TEXT_UNITS
