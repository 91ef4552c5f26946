"""Walk JSON by offset without building it, so that values keep their spelling and their lines."""

import re
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple, Self

import msgspec

from ..scan import blocks

MAX_DEPTH = 200

_SPACE = re.compile(r"[ \t\r\n]*+")
_KEY = re.compile(r'("(?>[^"\\]++|\\.)*+")\s*+:\s*+')
_STEPS = bytes(1 if byte in b"[{" else 255 if byte in b"]}" else 0 for byte in range(256))
_COMMAS = bytes(255 if byte == ord(",") else 0 for byte in range(256))


class Node(NamedTuple):
    """A value, and the slot that it fills in its parent, from one separator to the next."""

    start: int
    end: int
    key: str  # As written, with its quotes. Empty outside an object.
    opens: int
    closes: int
    depth: int  # Of its own commas: 1 for the root.


class JsonIndex:
    """A byte for each character, which is the depth of a separating comma and 0 elsewhere.

    With these, finding the end of a value or counting its children is one `bytes` search.
    """

    def __init__(self, text: str) -> None:
        """Raises ValueError unless the text is one JSON value, nested at most `MAX_DEPTH` deep."""
        _validate(text)
        self.text = text
        self._commas = bytearray(len(text))
        depth, unfinished = 0, b""
        for offset, block in blocks(text):
            mask, unfinished = _without_strings(unfinished, block)
            try:
                depths = bytes(accumulate(memoryview(mask.translate(_STEPS)).cast("b"), initial=depth))[1:]
            except ValueError:
                depths = bytes([MAX_DEPTH + 1])
            if MAX_DEPTH + 1 in depths:
                raise ValueError(f"it is nested over {MAX_DEPTH} deep")
            commas = int.from_bytes(depths) & int.from_bytes(mask.translate(_COMMAS))
            self._commas[offset : offset + len(block)] = commas.to_bytes(len(block))
            depth = depths[-1]
        self.root = self._node(-1, len(text), 1, keyed=False)

    @classmethod
    def of(cls, text: str) -> Self | None:
        if not re.match(r'\s*+[\[{"\dtfn-]', text):
            return None
        try:
            return cls(text)
        except ValueError:
            return None

    def size(self, parent: Node) -> int:
        """How many children a value has."""
        if self.text[parent.start] not in "[{" or self._skip(parent.start + 1) == parent.end - 1:
            return 0
        return self.separators(parent, parent.start, parent.end) + 1

    def children(self, parent: Node) -> Iterator[Node]:
        opens = parent.start if self.size(parent) else parent.end
        while opens < parent.end - 1:
            child = self._child(parent, opens)
            yield child
            opens = child.closes

    def child_at(self, parent: Node, offset: int) -> Node:
        """The child whose slot holds an offset inside a container that is not empty."""
        return self._child(parent, max(self._commas.rfind(parent.depth, parent.start, offset), parent.start))

    def separators(self, parent: Node, start: int, end: int) -> int:
        """How many of the parent's own commas lie between two offsets."""
        return self._commas.count(parent.depth, start, end)

    def trim(self, start: int, end: int) -> tuple[int, int]:
        """The range without the white space around it."""
        start = self._skip(start)
        while len(tail := self.text[max(start, end - 64) : end]) > len(tail.rstrip()):
            end -= len(tail) - len(tail.rstrip())
        return start, end

    def _child(self, parent: Node, opens: int) -> Node:
        comma = self._commas.find(parent.depth, opens + 1, parent.end)
        closes = comma if comma >= 0 else parent.end - 1
        return self._node(opens, closes, parent.depth + 1, keyed=self.text[parent.start] == "{")

    def _node(self, opens: int, closes: int, depth: int, keyed: bool) -> Node:
        start, end = self.trim(opens + 1, closes)
        if keyed and (key := _KEY.match(self.text, start)):
            return Node(key.end(), end, key[1], opens, closes, depth)
        return Node(start, end, "", opens, closes, depth)

    def _skip(self, offset: int) -> int:
        space = _SPACE.match(self.text, offset)
        return space.end() if space else offset


def _validate(text: str) -> None:
    # JSON allows an escaped lone surrogate and msgspec does not, so those escapes are disguised.
    data = text.encode("ascii", "replace").replace(b"\\ud", b"\\u0").replace(b"\\uD", b"\\u0")
    try:
        msgspec.json.decode(data, type=msgspec.Raw)  # This checks every value, and builds none.
    except RecursionError:
        raise ValueError(f"it is nested over {MAX_DEPTH} deep") from None
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from None


def _without_strings(unfinished: bytes, block: str) -> tuple[bytes, bytes]:
    """A block with the inside of every string blanked, and the quote and backslash that it leaves open."""
    data = (unfinished + block.encode("ascii", "replace")).replace(b"\\\\", b"__").replace(b'\\"', b"__")
    parts = data.split(b'"')
    parts[1::2] = map(bytes, map(len, parts[1::2]))
    return b'"'.join(parts)[len(unfinished) :], b'"' * (1 - len(parts) % 2) + b"\\" * data.endswith(b"\\")
