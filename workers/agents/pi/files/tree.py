"""The shape of a session without its text, and which entries make up the context at a leaf."""

from collections.abc import Iterator
from sys import intern

from msgspec import Struct

from .....bus import errors
from .....bus.codec import Json, is_object
from .....bus.errors import Fault
from .messages import messages_of, role_of
from .records import as_string

_KEPT_CONTEXTS = 4  # The moving leaf, and a few that open cursors are pinned to.


class Node(Struct, frozen=True, gc=False):
    id: str
    parent: str | None
    type: str
    role: str | None
    position: int  # Among the entries, in file order.
    offset: int
    length: int
    messages: int  # How many it projects to, unless hidden.
    target: str | None  # A compaction's first kept entry, or the entry that an edit changes.
    hides: bool


class Context:
    """The projected messages at one leaf, as references: oldest first."""

    def __init__(self) -> None:
        self.slots: list[tuple[Node, int]] = []  # An entry, and the index of one of its messages.
        self.edits: dict[str, Node] = {}
        self.missing_parent: str | None = None

    def add(self, node: Node) -> None:
        edit = self.edits.get(node.id)
        if edit is None or not edit.hides:
            for index in range(node.messages):
                self.slots.append((node, index))

    def edit(self, target: str, node: Node) -> bool:
        """Apply a later edit. False if it brings back a hidden entry, whose place is no longer known."""
        earlier = self.edits.get(target)
        if earlier is not None and earlier.hides and not node.hides:
            return False
        self.edits[target] = node
        if node.hides:
            # From the end, because an edit mostly hides something recent.
            for at in reversed(range(len(self.slots))):
                entry, index = self.slots[at]
                if entry.id == target:
                    del self.slots[at - index : at + 1]
                    break
        return True


class Tree:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.by_id: dict[str, Node] = {}
        self._contexts: dict[str, Context] = {}

    def add(self, entry: Json, offset: int, length: int) -> None:
        kind, role = intern(as_string(entry.get("type")) or ""), role_of(entry)
        target, hides = None, False
        if kind == "compaction":
            target = as_string(entry.get("firstKeptEntryId"))
        elif kind == "context_edit":
            hides = entry.get("replacement", False) is None
            if hides or is_object(entry.get("replacement")):
                target = as_string(entry.get("targetId"))
        node = Node(
            id=entry["id"],
            parent=as_string(entry.get("parentId")) or None,
            type=kind,
            role=role and intern(role),
            position=len(self.nodes),
            offset=offset,
            length=length,
            messages=len(messages_of(entry)),
            target=target,
            hides=hides,
        )
        if node.id in self.by_id:  # Pi lets the later one win, which can reroute any path.
            self._contexts.clear()
        self.nodes.append(node)
        self.by_id[node.id] = node

    def entry(self, entry_id: str) -> Node:
        if (node := self.by_id.get(entry_id)) is None:
            raise Fault(
                errors.ENTRY_NOT_FOUND, f"The session has no entry {entry_id!r}; the raw view lists them."
            )
        return node

    def ancestry(self, leaf: Node | None) -> Iterator[Node]:
        """From the leaf up to the root."""
        node = leaf
        for _ in range(len(self.nodes) + 1):
            if node is None:
                return
            yield node
            node = self.by_id.get(node.parent) if node.parent else None
        raise Fault(
            errors.INVALID_SESSION_TREE,
            "The session's parentId links form a loop; read the raw view, or choose another leaf_id.",
        )

    def context(self, leaf: Node | None) -> Context:
        """Valid until the next call: the context of an ancestor is extended in place."""
        if leaf is None:
            return Context()
        context = self._extend(leaf) or self._build(leaf)
        self._contexts[leaf.id] = context
        if len(self._contexts) > _KEPT_CONTEXTS:
            del self._contexts[next(iter(self._contexts))]
        return context

    def _extend(self, leaf: Node) -> Context | None:
        """The usual case, at a cost that does not grow with the session: the branch grew."""
        added: list[Node] = []
        for node in self.ancestry(leaf) if self._contexts else ():
            if (context := self._contexts.pop(node.id, None)) is not None:
                if context.missing_parent in self.by_id:
                    return None
                for later in reversed(added):
                    if later.target and not context.edit(later.target, later):
                        return None
                    context.add(later)
                return context
            if node.type == "compaction":
                break
            added.append(node)
        return None

    def _build(self, leaf: Node) -> Context:
        context = Context()
        path: list[Node] = []  # Newest first.
        compaction: Node | None = None
        kept: list[Node] = []
        top = leaf
        for top in self.ancestry(leaf):
            if compaction is None:
                if top.type == "compaction":
                    compaction = top
                    if top.target == top.id:  # How Pi writes that it kept nothing.
                        break
                else:
                    path.append(top)
                continue
            if top.type != "compaction" and top.role != "system":
                kept.append(top)
            if top.id == compaction.target:
                path += kept
                break
        else:
            context.missing_parent = top.parent
        if compaction is not None:
            path.append(compaction)
        path.reverse()
        context.edits = {node.target: node for node in path if node.type == "context_edit" and node.target}
        for node in path:
            context.add(node)
        return context
