"""Read part of a stored original: a line range, the lines that hold a text, or a JSON value."""

import json
import re
from itertools import islice

from .formats.jsonindex import JsonIndex, Node

_RANGE = re.compile(r"([0-9]{1,18})(?:(-)([0-9]{1,18})?)?")
_POSITION = re.compile(r"0|[1-9][0-9]{0,17}")
_BAD_ESCAPE = re.compile(r"~(?![01])")
_CONTEXT = 2  # Lines on each side of a match.


def excerpt(original: bytes, *, lines: str = "", search: str = "", pointer: str | None = None) -> bytes:
    """The original, or the part of it that one of `lines`, `search` and `pointer` selects."""
    if bool(lines) + bool(search) + (pointer is not None) > 1:
        raise ValueError("Give only one of lines, search and pointer.")
    if lines:
        return _lines(original, lines)
    if search:
        return _search(original, search)
    if pointer is not None:
        return _value(original, pointer)
    return original


def _lines(original: bytes, wanted: str) -> bytes:
    found = _RANGE.fullmatch(wanted.strip())
    if found is None:
        raise ValueError(f'lines must look like "10-20", "10" or "10-", not {wanted!r}.')
    total = original.count(b"\n") + (original[-1:] not in (b"", b"\n"))
    first = int(found[1])
    last = int(found[3]) if found[3] else max(first, total) if found[2] else first
    if first < 1:
        raise ValueError("Lines are numbered from 1, so there is no line 0.")
    if last < first:
        raise ValueError(f"The line range {wanted} ends before it starts.")
    if first > total:
        raise ValueError(f"There is no line {first}: the original has {total}.")
    rows = original.split(b"\n", min(last, total))
    return b"\n".join(rows[first - 1 : min(last, total)]) + (b"\n" if len(rows) > min(last, total) else b"")


def _search(original: bytes, wanted: str) -> bytes:
    if "\n" in wanted:
        raise ValueError("search looks within one line at a time, so it cannot hold a line break.")
    matches = _rows_with(original.decode(errors="surrogateescape").casefold(), wanted.casefold())
    matching = set(matches)
    rows = original.removesuffix(b"\n").split(b"\n")
    output: list[bytes] = []
    shown = 0
    for match in matches:
        start, end = max(shown, match - _CONTEXT), min(len(rows), match + _CONTEXT + 1)
        if output and start > shown:
            output.append(b"--\n")
        for row in range(start, end):
            output.append(b"%d%b%b\n" % (row + 1, b":" if row in matching else b"-", rows[row]))
        shown = end
    return b"".join(output)


def _rows_with(text: str, word: str) -> list[int]:
    return [row for row, line in enumerate(text.split("\n")) if word in line]


def _value(original: bytes, pointer: str) -> bytes:
    if pointer[:1] not in ("", "/") or _BAD_ESCAPE.search(pointer):
        raise ValueError(
            f'{pointer!r} is not a JSON pointer: write it like "/items/0", with ~0 for "~" and ~1 for "/".'
        )
    try:
        index = JsonIndex(original.decode(errors="surrogateescape").removeprefix("\ufeff"))
    except ValueError as error:
        raise ValueError(f"The original cannot be read as JSON ({error}); use lines or search.") from None
    node, path = index.root, ""
    for token in pointer.split("/")[1:]:
        child = _child(index, node, token.replace("~1", "/").replace("~0", "~"))
        if child is None:
            raise ValueError(f"Nothing is at {pointer}: {path or 'the root'} has no {token!r}.")
        node, path = child, f"{path}/{token}"
    return index.text[node.start : node.end].encode(errors="surrogateescape")


def _child(index: JsonIndex, parent: Node, name: str) -> Node | None:
    children = index.children(parent)
    if index.text[parent.start] == "{":
        # Of two members with one name, the last wins, as in most JSON readers.
        return max((child for child in children if json.loads(child.key) == name), default=None)
    return next(islice(children, int(name), None), None) if _POSITION.fullmatch(name) else None
