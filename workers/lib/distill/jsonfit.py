"""Distil JSON into smaller JSON. Each container shares its room among the children that matter."""

import json
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from .focus import Focus
from .jsonindex import JsonIndex, Node
from .page import line_range, notice
from .scan import LineNumbers, fold

_EMPTY_FIELD = r'\w{0,12}+"\s{0,4}+:\s{0,4}+(?:null|false|0|\[\]|\{\}|"")'
# Not when it is part of a path, or names a field that reports nothing, such as `"errors": []`.
_TROUBLE = [
    re.compile(rf"{stem}(?<![-/]{stem})(?!{_EMPTY_FIELD})")
    for stem in ("error", "fail", "fatal", "exception", "panic")
]
_SURROGATE = re.compile("[\ud800-\udfff]")
_GLIMPSE = 100  # The least of a large value that is worth showing beside its marker.


def fit_json(index: JsonIndex, ref: str, budget: int, focus: Focus) -> str:
    folded = fold(index.text)
    fitter = _Fitter(index, focus.offsets(folded) + _troubles(folded))
    note = _quote(notice(ref))
    member = f'"…":{note}'
    body = fitter.fit(index.root, "", budget - len(member) - 2)
    # The notice goes inside, so that the document keeps its type.
    if body[0] == "{":
        return "{" + member + ("," if body != "{}" else "") + body[1:] + "\n"
    if body[0] == "[":
        return body[:-1] + ("," if body != "[]" else "") + note + "]\n"
    if body[0] == '"':
        return body[:-1] + note[1:] + "\n"
    return body + "\n"


def _troubles(folded: str) -> list[int]:
    """Offsets of failure words, those in the rarest setting first."""
    settings: defaultdict[str, list[int]] = defaultdict(list)
    for pattern in _TROUBLE:
        for found in islice(pattern.finditer(folded), 2000):
            setting = folded[max(0, found.start() - 8) : found.end() + 12]
            settings["".join(filter(str.isalpha, setting))].append(found.start())
    return [offset for offsets in sorted(settings.values(), key=len)[:30] for offset in offsets[:3]]


def _quote(text: str) -> str:
    # An escaped lone surrogate in a key must stay escaped in a pointer, or it could not be encoded.
    return json.dumps(text, ensure_ascii=_SURROGATE.search(text) is not None)


class _Fitter:
    def __init__(self, index: JsonIndex, wanted: list[int]) -> None:
        self._index = index
        self._lines = LineNumbers(index.text)
        self._rank = {offset: rank for rank, offset in reversed(list(enumerate(wanted)))}
        self._wanted = sorted(self._rank)
        self._widest = int("9" * len(str(len(index.text))))  # No line or index has more digits.

    def fit(self, node: Node, pointer: str, room: int) -> str:
        """The value in at most `room` characters, provided that its marker is no longer."""
        whole = self._index.compact(node, room)
        if whole is not None:
            return whole
        opener = self._index.text[node.start]
        part = None
        if opener == '"':
            part = self._string(node, pointer, room)
        elif opener in "[{":
            part = self._container(node, pointer, room)
        return part or self._marker(pointer, node.start, node.end)

    def _marker(self, what: str, start: int, end: int) -> str:
        lines = line_range(self._lines.at(start), self._lines.at(end - 1))
        return _quote(f"[… {what or 'the root'}, {lines}]")

    def _marker_size(self, what: str) -> int:
        return len(_quote(f"[… {what or 'the root'}, lines {self._widest}-{self._widest}]"))

    def _hits(self, start: int, end: int) -> list[int]:
        inside = self._wanted[bisect_right(self._wanted, start) : bisect_left(self._wanted, end)]
        return sorted(inside, key=self._rank.__getitem__)

    def _string(self, node: Node, pointer: str, room: int) -> str | None:
        """The start, the best hit and the end of a long string."""
        marker = self._marker(f"part of {pointer or 'the root'}", node.start, node.end)[1:-1]
        start, end = node.start + 1, node.end - 1
        size = (room - 2 - 2 * len(marker)) // 3
        if size < 12:
            return None
        hit = next((hit for hit in self._hits(start, end) if start + size // 2 < hit < end - size), None)
        if hit is None or hit - size // 3 <= start + size:
            spans = [(start, start + 2 * size), (end - size, end)]
        else:
            spans = [(start, start + size), (hit - size // 3, hit - size // 3 + size), (end - size, end)]
        parts = (self._index.text[self._cut(node, a, 1) : self._cut(node, b, -1)] for a, b in spans)
        return f'"{marker.join(parts)}"'

    def _cut(self, node: Node, offset: int, direction: int) -> int:
        """The nearest offset in a direction that splits no escape and no surrogate pair."""
        text = self._index.text

        def escape_at(at: int) -> bool:
            if at <= node.start or text[at] != "\\":
                return False
            run = text[node.start : at + 1]
            return (len(run) - len(run.rstrip("\\"))) % 2 == 1

        while (
            escape_at(offset - 1)
            or any(
                text[offset - back + 1] == "u" and escape_at(offset - back)
                for back in range(2, min(6, offset))
            )
            or (
                escape_at(offset)
                and text[offset : offset + 4].lower() in ("\\udc", "\\udd", "\\ude", "\\udf")
            )
        ) and node.start + 1 < offset < node.end - 1:
            offset += direction
        return offset

    def _container(self, node: Node, pointer: str, room: int) -> str | None:
        if next(self._index.children(node), None) is None:
            return self._index.text[node.start] + self._index.text[node.end - 1]
        is_object = self._index.text[node.start] == "{"
        gap = 1 + self._marker_size(f"{pointer}/{self._widest} to {self._widest}")
        if is_object:
            gap = self._marker_size(f"in {pointer or 'the root'}") + len(
                f'"… members {self._widest}-{self._widest}":,'
            )
        free = room - 2 - gap
        if free < 0:
            return None

        shares: dict[Node, int] = {}
        edges = {node.start, node.end - 1}  # Separators that touch a kept child or a bracket.
        for child, urgent in self._candidates(node, room):
            if child in shares:
                continue
            # Keeping a child splits a gap in two, shortens one, or closes one.
            overhead = (1 - (child.opens in edges) - (child.closes in edges)) * gap + len(child.key) + 2
            if overhead > free:
                continue
            least = self._marker_size(_step(pointer, child, self._widest))
            share = max(least + _GLIMPSE, room // 3 if urgent or not is_object else 0)
            whole = self._index.compact(child, share)
            share = min(share, free - overhead) if whole is None else len(whole)
            if share + overhead > free or (whole is None and share < least + (_GLIMPSE if shares else 0)):
                continue
            shares[child] = share
            edges.update((child.opens, child.closes))
            free -= share + overhead
        return self._render(node, pointer, shares, free)

    def _candidates(self, node: Node, room: int) -> Iterator[tuple[Node, bool]]:
        """The children in order of merit, each with whether it holds a hit."""
        index = self._index
        hits = [index.child_at(node, hit) for hit in self._hits(node.start, node.end - 1)[: room // 20]]
        first = list(islice(index.children(node), room // 2))
        last = index.child_at(node, node.end - 1)
        yield from ((child, True) for child in hits[:1])
        if index.text[node.start] == "{":
            # Short fields say what an object is: its name, its status, its totals.
            short = [child for child in (*first[:20], last) if child.end - child.start <= _GLIMPSE]
            yield from ((child, False) for child in short)
        else:
            yield first[0], False
        yield from ((child, True) for child in hits)
        yield from ((child, False) for child in (first[0], last, *first))

    def _render(self, node: Node, pointer: str, shares: dict[Node, int], free: int) -> str:
        index = self._index
        parts: dict[int, str] = {}
        pointers: dict[Node, str] = {}
        edge, position = node.start, 0
        for child in [*sorted(shares), None]:
            opens = child.opens if child else node.end - 1
            if opens > edge:
                count = index.separators(node, edge + 1, opens) + 1
                parts[edge] = self._gap(node, pointer, range(position, position + count), edge, opens)
                position += count
            if child:
                pointers[child] = _step(pointer, child, position)
                edge, position = child.closes, position + 1

        # Smaller values first: what they do not use of the spare room passes on to the larger.
        for done, child in enumerate(sorted(shares, key=lambda child: child.end - child.start)):
            value = self.fit(child, pointers[child], shares[child] + free // (len(shares) - done))
            free -= len(value) - shares[child]
            parts[child.opens] = f"{child.key}:{value}" if child.key else value
        return index.text[node.start] + ",".join(parts[at] for at in sorted(parts)) + index.text[node.end - 1]

    def _gap(self, node: Node, pointer: str, positions: range, opens: int, closes: int) -> str:
        start, end = self._index.trim(opens + 1, closes)
        first, last = positions[0], positions[-1]
        if self._index.text[node.start] == "{":
            return f'"… members {first + 1}-{last + 1}":' + self._marker(
                f"in {pointer or 'the root'}", start, end
            )
        return self._marker(f"{pointer}/{first}" + (f" to {last}" if last > first else ""), start, end)


def _step(pointer: str, child: Node, position: int) -> str:
    if not child.key:
        return f"{pointer}/{position}"
    name: str = json.loads(child.key)
    return f"{pointer}/{name.replace('~', '~0').replace('/', '~1')}"
