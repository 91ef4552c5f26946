"""Ways through large inputs that cost little time and memory."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, islice
from typing import TypeVar

T = TypeVar("T")

_BLOCK = 1 << 15
_STRETCH = 4000
_LINE_INDEX_STEP = 4096


def fold(text: str) -> str:
    """Lower case with every offset unchanged. Only U+0130 would grow."""
    return text.replace("\u0130", "i").lower()


def blocks(text: str) -> Iterator[tuple[int, str]]:
    """The text in blocks, each with its offset. They end with a line if they can, or else with a word.

    Working a block at a time bounds every temporary copy, and one emoji widens only its own block.
    """
    start = 0
    while start < len(text):
        least, most = start + _BLOCK, start + 2 * _BLOCK
        ends = (text.find(separator, least, most) + 1 for separator in "\n, ")
        end = next(filter(None, ends), most) if most < len(text) else len(text)
        yield start, text[start:end]
        start = end


def sample(text: str) -> str:
    """Stretches from all over the text, to judge its kind by. Lines at their edges are left out if cut."""
    if len(text) <= 8 * _STRETCH:
        return text
    stretches = (text[start : start + _STRETCH] for start in spread(range(len(text) - _STRETCH), 8))
    return "\n".join(part.partition("\n")[2].rpartition("\n")[0] or part for part in stretches)


def occurrences(text: str, word: str) -> Iterator[int]:
    offset = text.find(word)
    while offset >= 0:
        yield offset
        offset = text.find(word, offset + len(word))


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


def in_turns(sources: Iterable[Iterable[T]]) -> Iterator[T]:
    """The first item of each source, then the second of each, so that no source crowds out another."""
    waiting = list(map(iter, sources))
    while turn := [(source, item) for source in waiting for item in islice(source, 1)]:
        yield from (item for _, item in turn)
        waiting = [source for source, _ in turn]


class LineNumbers:
    """The 1-based line of any offset, in constant time."""

    def __init__(self, text: str) -> None:
        self._text = text
        starts = range(0, len(text), _LINE_INDEX_STEP)
        counts = (text.count("\n", start, start + _LINE_INDEX_STEP) for start in starts)
        self._before = list(accumulate(counts, initial=1))

    def at(self, offset: int) -> int:
        step = offset // _LINE_INDEX_STEP
        return self._before[step] + self._text.count("\n", step * _LINE_INDEX_STEP, offset)
