"""Bulk searches. They leave the per-character work to C, which is what keeps distilling fast."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import TypeVar

T = TypeVar("T")

_BLOCK = 4096


def fold(text: str) -> str:
    """Lower case with every offset unchanged. Only U+0130 would grow."""
    return text.replace("\u0130", "i").lower()


def rows_at(text: str, offsets: Iterable[int]) -> Iterator[int]:
    """The 0-based row of each of the ascending offsets."""
    row = previous = 0
    for offset in offsets:
        row += text.count("\n", previous, offset)
        previous = offset
        yield row


def rows_with(text: str, word: str) -> list[int]:
    """The rows that hold `word`. A leading LF ties it to the start of a row other than the first."""
    rows: list[int] = []
    row = start = 0
    while (found := text.find(word, start)) >= 0:
        row += text.count("\n", start, found + 1)
        rows.append(row)
        start = text.find("\n", found + 1)
        if start < 0:
            break
    return rows


def rows_matching(text: str, pattern: re.Pattern[str]) -> list[int]:
    """The row in which each match ends, so that a pattern may start with the preceding LF."""
    return list(rows_at(text, map(re.Match[str].end, pattern.finditer(text))))


def spread(items: Sequence[T], limit: int) -> list[T]:
    """At most `limit` items, evenly spaced, with the first and the last."""
    if len(items) <= limit:
        return list(items)
    return [items[step * (len(items) - 1) // max(1, limit - 1)] for step in range(limit)]


def scattered(items: Sequence[T]) -> Iterator[T]:
    """Every item, in an order of which any prefix covers the whole sequence evenly."""
    yield from items[:1]
    step = 1 << len(items).bit_length()
    while step > 1:
        yield from items[step // 2 :: step]
        step //= 2


class LineNumbers:
    """The 1-based line of any offset, in constant time."""

    def __init__(self, text: str) -> None:
        self._text = text
        counts = (text.count("\n", start, start + _BLOCK) for start in range(0, len(text), _BLOCK))
        self._before = list(accumulate(counts, initial=1))

    def at(self, offset: int) -> int:
        block = offset // _BLOCK
        return self._before[block] + self._text.count("\n", block * _BLOCK, offset)
