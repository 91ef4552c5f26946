"""The `read` tool, for every view that a file can answer."""

from bisect import bisect_left
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

from ....bus import errors
from ....bus.codec import Json, as_list, as_object
from ....bus.contracts import pi_cursors
from ....bus.contracts.driver import Mark
from ....bus.contracts.pi_text import Utf16
from ....bus.contracts.pi_tools import ReadArgs
from ....bus.contracts.transcript import Usage
from ....bus.errors import Fault
from .. import denials
from .files.index import LiveLeaf, Snapshot
from .files.messages import block_text, blocks_of, text_of
from .files.records import as_string
from .files.tree import Context, Node
from .live.events import usage_in
from .live.holders import digest
from .overview import overview
from .paging import Items, Place, fill


class _Cursor(NamedTuple):
    """Pins the leaf of the first page. Appends cannot change the context at that leaf."""

    entries: int
    revision: str
    leaf_id: str | None
    item: int
    char: int


@dataclass(frozen=True)
class Answer:
    entry_id: str
    text: str
    stop_reason: str | None
    error: str | None  # The provider's message, when the turn failed.
    time: float = field(default=0, compare=False)


def read(snapshot: Snapshot, args: ReadArgs, live_leaf: LiveLeaf) -> Json:
    tree = snapshot.tree
    scope = [snapshot.session.id, args.view, args.entry_id, args.since, args.query]
    scope += [args.message_index, args.block_index, args.section]
    if args.cursor is None:
        leaf = snapshot.leaf(live_leaf) if args.leaf_id is None else tree.entry(args.leaf_id)
        start = Place(0, args.text_offset or 0)
    else:
        leaf, start = _resume(snapshot, pi_cursors.decode(scope, args.cursor, _Cursor), args.leaf_id)
    only = None if args.entry_id is None else tree.entry(args.entry_id)

    revision = _revision(tree.nodes, len(tree.nodes))
    reply: Json = {"view": args.view, "leaf_id": leaf.id if leaf else None, "revision": revision}
    if only is not None and args.message_index is not None:
        item, rest = _exact_text(snapshot, tree.context(leaf), only, args, start.char)
        page, following = [item], None if rest is None else Place(0, rest)
        reply |= {"format": "projected_text", "offset_unit": "utf16_code_units", "total_items": 1}
    else:
        items = _items(snapshot, args, leaf, only)
        if args.query:
            items = _matching(items, args.query.casefold())
        page, following = fill(items, start, args.limit, args.max_chars)
        if args.view == "tail":
            page.reverse()
        reply["total_items"] = items.total
    cursor = following and pi_cursors.encode(scope, [len(tree.nodes), revision, reply["leaf_id"], *following])
    return reply | {"items": page, "next_cursor": cursor}


def last_answer(snapshot: Snapshot, live_leaf: LiveLeaf) -> Answer | None:
    """The last word on the last prompt. If the model has said nothing to that, it has no `stop_reason`."""
    # The path, not the context: a compaction straight after the answer may leave it out.
    path = snapshot.tree.ancestry(snapshot.leaf(live_leaf))
    last = next((node for node in path if node.role in ("user", "assistant")), None)
    return last and (
        _answer(snapshot, last)
        if last.role == "assistant"
        else Answer(last.id, "", None, None, _time_of(snapshot.load(last)["message"]))
    )


def answer_to(snapshot: Snapshot, mark: Mark) -> Answer | None:
    """The model's last word on one prompt, however many were queued before and after it."""
    answer = None
    for node in _after_prompt(snapshot, mark):
        if node.role == "assistant":
            answer = _answer(snapshot, node)
        elif node.role == "user" and answer and answer.stop_reason != "toolUse":
            break  # between tool calls, it would be steering that belongs to this work
    return answer


def usage_of(snapshot: Snapshot, mark: Mark) -> Usage | None:
    """Up to the next prompt of any kind, so that nothing counts for two turns."""

    def is_own(node: Node) -> bool:
        return node.role != "user" or text_of(snapshot.load(node)["message"]).startswith(denials.OPENING)

    own = takewhile(is_own, _after_prompt(snapshot, mark))
    # Compactions and tools that ask a model have figures too.
    entries = [snapshot.load(node) for node in own]
    return usage_in([as_object(entry.get("message")) or entry for entry in entries])


def _after_prompt(snapshot: Snapshot, mark: Mark) -> list[Node]:
    nodes, twins = snapshot.tree.nodes, mark.twins
    for node in nodes[bisect_left(nodes, mark.offset, key=lambda node: node.offset) :]:
        if node.role == "user" and (
            mark.first or digest(text_of(snapshot.load(node)["message"])) == mark.digest
        ):
            if not twins:
                return nodes[node.position + 1 :]
            twins -= 1
    return []


def _answer(snapshot: Snapshot, node: Node) -> Answer:
    message = snapshot.load(node)["message"]
    reason = as_string(message.get("stopReason")) or "stop"
    error = as_string(message.get("errorMessage")) or "The provider failed and gave no reason."
    return Answer(node.id, text_of(message), reason, error if reason == "error" else None, _time_of(message))


def _revision(nodes: list[Node], count: int) -> str:
    if not 0 < count <= len(nodes):
        return "0"
    last = nodes[count - 1]
    return f"{last.offset}-{last.id}"


def _resume(snapshot: Snapshot, cursor: _Cursor, leaf_id: str | None) -> tuple[Node | None, Place]:
    if leaf_id not in (None, cursor.leaf_id) or min(cursor.item, cursor.char) < 0:
        raise pi_cursors.invalid()
    leaf = None if cursor.leaf_id is None else snapshot.tree.by_id.get(cursor.leaf_id)
    lost = leaf is None and cursor.leaf_id is not None
    if lost or _revision(snapshot.tree.nodes, cursor.entries) != cursor.revision:
        raise Fault(
            errors.STALE_CURSOR, "The session file was rewritten since this cursor; read again without it."
        )
    return leaf, Place(cursor.item, cursor.char)


def _items(snapshot: Snapshot, args: ReadArgs, leaf: Node | None, only: Node | None) -> Items:
    tree = snapshot.tree
    if args.view == "raw":
        first = 0 if args.since is None else tree.entry(args.since).position + 1
        span = range(first, len(tree.nodes))
        if only is not None:
            span = range(max(first, only.position), only.position + 1)

        def raw(at: int) -> Json:
            node = tree.nodes[span[at]]
            return {"entry_id": node.id, "entry": snapshot.load(node)}

        return Items(len(span), raw)

    context = tree.context(leaf)
    if args.view == "overview":
        ready = [item for item in overview(snapshot, context) if not only or item.get("entry_id") == only.id]
        return Items(len(ready), ready.__getitem__)

    slots = context.slots if only is None else [slot for slot in context.slots if slot[0] is only]
    if args.view == "summary":
        nodes = [node for node, index in slots if not index and node.type in ("compaction", "branch_summary")]

        def summary(at: int) -> Json:
            node = nodes[at]
            return {"entry_id": node.id, "type": node.type, "summary": snapshot.load(node).get("summary")}

        return Items(len(nodes), summary)

    def message(at: int) -> Json:
        node, index = slots[-1 - at if args.view == "tail" else at]
        return {
            "entry_id": node.id,
            "message_index": index,
            "message": snapshot.message(context, node, index),
        }

    return Items(len(slots), message)


def _matching(items: Items, query: str) -> Items:
    hits = [at for at in range(items.total) if _mentions(items.get(at), query)]
    return Items(len(hits), lambda at: items.get(hits[at]))


def _mentions(item: Json, query: str) -> bool:
    """Searches values, not JSON text, so that keys never match and quotes need no escaping."""
    pending: list[object] = [item]
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            if query in value.casefold():
                return True
        else:
            pending += as_list(value) or as_object(value).values()
    return False


def _exact_text(
    snapshot: Snapshot, context: Context, node: Node, args: ReadArgs, start: int
) -> tuple[Json, int | None]:
    index = args.message_index or 0
    if not any(slot[0] is node and slot[1] == index for slot in reversed(context.slots)):
        raise Fault(
            errors.PROJECTED_MESSAGE_NOT_FOUND,
            f"Entry {node.id} has no message {index} in this context; see the context view, or read it raw.",
        )
    message = snapshot.message(context, node, index)
    fields: Json = {"entry_id": node.id, "message_index": index}
    if args.block_index is not None:
        blocks = blocks_of(message)
        if args.block_index >= len(blocks):
            raise Fault(
                errors.TEXT_BLOCK_NOT_FOUND,
                f"The message has {len(blocks)} blocks; give a lower block_index.",
            )
        text = block_text(blocks[args.block_index])
        fields["block_index"] = args.block_index
    else:
        sections = as_object(message.get("sections"))
        if args.section is None or args.section not in sections:
            raise Fault(
                errors.TEXT_SECTION_NOT_FOUND,
                f"The message has no section {args.section!r}; the context view shows its sections.",
            )
        text = as_string(sections[args.section])
        fields |= {"field": "sections", "section": args.section}
    if text is None:
        raise Fault(
            errors.NON_TEXT_CONTENT, "The selection is not text; read the entry without text selectors."
        )
    whole = Utf16(text)
    fields |= {"text_offset": start, "total_text_units": whole.length}
    return whole.fit(start, args.max_chars, lambda piece: fields | {"text": piece})


def _time_of(message: Json) -> float:
    milliseconds = message.get("timestamp")
    return milliseconds / 1000 if isinstance(milliseconds, int | float) else 0
