"""The parts of a JSON document that are worth a look, and any choice of them as smaller JSON."""

import json
import re
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from ..page import counted, line_range
from ..scan import LineNumbers
from .jsonindex import JsonIndex, Node

SEGMENT = 120  # A longer string is shown in segments of about this many characters.

_SURROGATE = re.compile("[\ud800-\udfff]")
# Places that split no escape and no surrogate pair.
_AFTER_WORD = re.compile(r"(?<= )|(?<=[^\\]\\n)")
_OUTSIDE_ESCAPE = re.compile(r"(?<!\\)(?=\\(?!u[dD][c-fC-F]))|(?<=[^\\]{6})")
_LEAST_MAP = 8  # An object with so many members, nearly all of them objects, is a collection of records.


@dataclass(eq=False, slots=True)
class Part:
    node: Node
    parent: "Part | None" = None
    position: int = 0  # Among its parent's children.
    column: str = ""  # Its path, with `*` for each step into a collection.
    record: "Part | None" = None  # The nearest item of a collection, which may be the part itself.
    size: int = 0  # How many children it has, of which `children` may be only some.
    children: list["Part"] = field(default_factory=list["Part"])

    @property
    def length(self) -> int:
        return self.node.end - self.node.start


class Pick(NamedTuple):
    """A value without children, or one segment of a long string."""

    part: Part
    segment: int = 0


def quote(text: str) -> str:
    # An escaped lone surrogate in a key must stay escaped in a pointer, or it could not be encoded.
    return json.dumps(text, ensure_ascii=_SURROGATE.search(text) is not None)


class Parts:
    """Reads a bounded number of values: the start and end of each container, and the way to each `wanted` offset."""

    def __init__(self, index: JsonIndex, wanted: list[int], budget: int) -> None:
        self.index = index
        self.root = Part(index.root, size=index.size(index.root))
        self.leaves: list[Part] = []
        self._lines = LineNumbers(index.text)
        self._wanted = sorted(wanted)
        self._budget = budget
        self._allowance = 12_000 + budget
        waiting = deque([self.root])
        while waiting:
            part = waiting.popleft()
            if not part.size:
                self.leaves.append(part)
            elif self._allowance > 0 or self._wanted_in(part.node):
                self._open(part, share=max(40, self._allowance // (len(waiting) + 1) // 2))
                waiting += part.children
        self.leaves.sort(key=lambda part: part.node.start)

    def _wanted_in(self, node: Node) -> list[int]:
        return self._wanted[bisect_left(self._wanted, node.start) : bisect_left(self._wanted, node.end)]

    def _open(self, part: Part, share: int) -> None:
        index, node = self.index, part.node
        nodes = list(islice(index.children(node), min(share, self._budget // 4)))
        if part.size > len(nodes) and index.text[nodes[0].start] in "[{":
            del nodes[max(20, self._budget // 16) :]  # No more records than these could be shown.
        positions = {child: position for position, child in enumerate(nodes)}
        last = nodes[-1]
        for offset in (*self._wanted_in(node), node.end - 1):
            if offset > last.closes:
                child = index.child_at(node, offset)
                positions[child] = positions[last] + index.separators(node, last.closes, child.opens + 1)
                last = child
        self._allowance -= len(positions)
        is_collection = self._is_collection(part, nodes)
        for child, position in positions.items():
            if len(child.key) < self._budget // 8:
                step = "*" if is_collection else child.key[1:-1] or str(position)
                made = Part(
                    child, part, position, f"{part.column[-300:]}/{step}", part.record, index.size(child)
                )
                made.record = made if is_collection else part.record
                part.children.append(made)

    def _is_collection(self, part: Part, nodes: list[Node]) -> bool:
        text = self.index.text
        if text[part.node.start] == "{":
            objects = sum(text[node.start] == "{" for node in nodes)
            return len(nodes) >= _LEAST_MAP and objects > 0.9 * len(nodes)
        # A short array in an array is a row of a table, whose positions are columns.
        return not (part.record is part and part.size <= 30 and text[nodes[0].start] not in "[{")

    def text(self, part: Part) -> str:
        """A value without children, as it was written. Only the start of a long one."""
        written = self.index.text[part.node.start : min(part.node.end, part.node.start + 4 * SEGMENT)]
        return {"[": "[]", "{": "{}"}.get(written[0], written)

    def segments(self, part: Part) -> int:
        is_long_string = part.length > SEGMENT * 3 // 2 and self.index.text[part.node.start] == '"'
        return part.length // SEGMENT if is_long_string else 1

    def segment(self, pick: Pick) -> str:
        """Some of the inside of a long string."""
        return self.index.text[self._cut(pick.part, pick.segment) : self._cut(pick.part, pick.segment + 1)]

    def _cut(self, part: Part, segment: int) -> int:
        text, start = self.index.text, part.node.start + 1
        if not 0 < segment < self.segments(part):
            return part.node.end - 1 if segment else start
        target = start + segment * SEGMENT
        for pattern in (_AFTER_WORD, _OUTSIDE_ESCAPE):
            found = pattern.search(text, target - 20, target + 20)
            if found and found.start() < target + 20:
                return found.start()
        run = text[start:target]  # Here are only escapes, so count from where they begin.
        return (
            target - (len(run) - len(run.rstrip("\\"))) % 2
            if run.endswith("\\")
            else start + run.rindex("\\")
        )

    def render(self, picks: Sequence[Pick], notice: str) -> str:
        """The picks, inside their containers. The notice goes inside too, so that the document keeps its type."""
        kept: defaultdict[Part, set[int]] = defaultdict(set)
        for part, segment in picks:
            kept[part].add(segment)
            while (part := part.parent) is not None and part not in kept:
                kept[part] = set()
        root, opener = self.root, self.index.text[self.root.node.start]
        if opener == "{":
            members, missing = self._members(root, "", kept)
            remark = f" {counted(missing, 'more member')} here." if missing else ""
            return "{" + ",".join([f'"…":{quote(notice + remark)}', *members]) + "}\n"
        if opener == "[":
            return "[" + ",".join([*self._items(root, "", kept), quote(notice)]) + "]\n"
        if opener == '"':
            return (self._value(root, "", kept) if picks else '""')[:-1] + quote(notice)[1:] + "\n"
        return (self.text(root) if picks else quote(notice)) + "\n"

    def _value(self, part: Part, pointer: str, kept: dict[Part, set[int]]) -> str:
        if not part.size:
            return self.text(part) if self.segments(part) == 1 else self._string(part, pointer, kept[part])
        if self.index.text[part.node.start] == "[":
            return "[" + ",".join(self._items(part, pointer, kept)) + "]"
        members, missing = self._members(part, pointer, kept)
        if missing:
            # Records are many, so their markers are short.
            where = f"+{missing}" if part.record else f"{counted(missing, 'more member')} of {pointer}"
            members.append(f'"…":{quote(where)}')
        return "{" + ",".join(members) + "}"

    def _members(self, part: Part, pointer: str, kept: dict[Part, set[int]]) -> tuple[list[str], int]:
        members: list[str] = []
        for child in filter(kept.__contains__, part.children):
            name: str = json.loads(child.node.key) if "\\" in child.node.key else child.node.key[1:-1]
            step = name.replace("~", "~0").replace("/", "~1")
            members.append(f"{child.node.key}:{self._value(child, f'{pointer}/{step}', kept)}")
        return members, part.size - len(members)

    def _items(self, part: Part, pointer: str, kept: dict[Part, set[int]]) -> list[str]:
        items: list[str] = []
        position, edge = 0, part.node.start
        for child in (*filter(kept.__contains__, part.children), None):
            following, opens = (child.position, child.node.opens) if child else (part.size, part.node.end - 1)
            if following > position:
                items.append(self._gap(part, pointer, range(position, following), edge + 1, opens))
            if child:
                items.append(self._value(child, f"{pointer}/{child.position}", kept))
                position, edge = child.position + 1, child.node.closes
        return items

    def _gap(self, array: Part, pointer: str, positions: range, start: int, end: int) -> str:
        if array.record:
            return f'"… +{len(positions)}"'
        start, end = self.index.trim(start, end)
        items = f"{pointer}/{positions[0]}" + (f" to {positions[-1]}" if len(positions) > 1 else "")
        return quote(f"[… {items}, {line_range(self._lines.at(start), self._lines.at(end - 1))}]")

    def _string(self, part: Part, pointer: str, segments: set[int]) -> str:
        marker = f"[… part of {pointer or 'the root'}, line {self._lines.at(part.node.start)}]"
        marker = "[…]" if part.record else quote(marker)[1:-1]
        shown, following = '"', 0
        for segment in sorted(segments):
            if segment > following:
                shown, marker = shown + marker, "[…]"
            shown += self.segment(Pick(part, segment))
            following = segment + 1
        return shown + (marker if following < self.segments(part) else "") + '"'
