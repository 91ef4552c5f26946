"""Walk JSON by offset without building it, so that values keep their spelling and their lines."""

import json
import re
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple, NoReturn, Self

MAX_DEPTH = 200

_SPACE = re.compile(r"[ \t\r\n]*")
_STEPS = bytes(1 if byte in b"[{" else 255 if byte in b"]}" else 0 for byte in range(256))
_COMMAS = bytes(255 if byte == ord(",") else 0 for byte in range(256))


class Node(NamedTuple):
    """A value, and the slot that it fills in its parent, from one separator to the next."""

    start: int
    end: int
    key: str  # As written, with its quotes. Empty outside an object.
    opens: int
    closes: int


def _reject(constant: str) -> NoReturn:
    raise ValueError(constant)


class JsonIndex:
    """Two bytes for each character: its depth, and that depth again if it is a separating comma.

    With these, finding the end of a value or counting its children is one `bytes` search.
    """

    def __init__(self, text: str) -> None:
        """Raises ValueError unless the text is one JSON value, nested at most `MAX_DEPTH` deep."""
        try:
            # The hooks discard every value: this only validates.
            json.loads(text, object_pairs_hook=len, parse_int=len, parse_float=len, parse_constant=_reject)
        except RecursionError:
            raise ValueError(f"it is nested over {MAX_DEPTH} deep") from None
        self.text = text
        parts = text.encode("ascii", "replace").replace(b"\\\\", b"__").replace(b'\\"', b"__").split(b'"')
        parts[1::2] = map(bytes, map(len, parts[1::2]))
        self._mask = b'"'.join(parts)  # The text with the inside of every string blanked.
        del parts
        try:
            self._depths = bytes(accumulate(memoryview(self._mask.translate(_STEPS)).cast("b")))
        except ValueError:
            self._depths = bytes([MAX_DEPTH + 1])
        if MAX_DEPTH + 1 in self._depths:
            raise ValueError(f"it is nested over {MAX_DEPTH} deep")
        commas = int.from_bytes(self._depths) & int.from_bytes(self._mask.translate(_COMMAS))
        self._commas = commas.to_bytes(len(text))
        self.root = self._node(-1, len(text), keyed=False)

    @classmethod
    def of(cls, text: str) -> Self | None:
        try:
            return cls(text)
        except ValueError:
            return None

    def children(self, parent: Node) -> Iterator[Node]:
        if self.text[parent.start] not in "[{" or self._skip(parent.start + 1) == parent.end - 1:
            return
        opens = parent.start
        while opens < parent.end - 1:
            child = self._child(parent, opens)
            yield child
            opens = child.closes

    def child_at(self, parent: Node, offset: int) -> Node:
        """The child whose slot holds an offset inside a container that is not empty."""
        comma = self._commas.rfind(self._depths[parent.start], parent.start, offset)
        return self._child(parent, max(comma, parent.start))

    def separators(self, parent: Node, start: int, end: int) -> int:
        """How many of the parent's own commas lie between two offsets."""
        return self._commas.count(self._depths[parent.start], start, end)

    def trim(self, start: int, end: int) -> tuple[int, int]:
        """The range without the white space around it."""
        start = self._skip(start)
        while len(tail := self._mask[max(start, end - 256) : end]) > len(tail.rstrip()):
            end -= len(tail) - len(tail.rstrip())
        return start, end

    def compact(self, node: Node, limit: int) -> str | None:
        """The value without white space, or None if that is longer than `limit`."""
        if node.end - node.start > limit * 40:
            return None
        mask = self._mask[node.start : node.end]
        if len(mask.translate(None, b" \t\r\n")) > limit:
            return None
        runs = re.finditer(rb"\S+", mask)
        return "".join(self.text[node.start + run.start() : node.start + run.end()] for run in runs)

    def _child(self, parent: Node, opens: int) -> Node:
        comma = self._commas.find(self._depths[parent.start], opens + 1, parent.end)
        return self._node(opens, comma if comma >= 0 else parent.end - 1, self.text[parent.start] == "{")

    def _node(self, opens: int, closes: int, keyed: bool) -> Node:
        start, end = self.trim(opens + 1, closes)
        key = ""
        if keyed:
            key = self.text[start : self._mask.index(b'"', start + 1) + 1]
            start = self._skip(self._mask.index(b":", start) + 1)
        return Node(start, end, key, opens, closes)

    def _skip(self, offset: int) -> int:
        space = _SPACE.match(self.text, offset)
        return space.end() if space else offset
