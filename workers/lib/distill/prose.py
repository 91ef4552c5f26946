"""Distil prose: its outline, its conclusions, its opening, then the start of every section."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import islice

from .focus import Focus
from .page import Page
from .pieces import Pieces, split_lines
from .scan import fold, rows_matching, rows_with, scattered, spread

_HASHES = re.compile(r"\n#{1,6} ")
_UNDERLINE = re.compile(r"\n(?:={3,}+|-{3,}+|~{3,}+)(?=\n)")
_TITLE = re.compile(r"\n\n(?=[A-Z\d][^\n]{2,70}+(?<![.,;:!?\"])\n\n)")
_FENCE = re.compile(r"\n```")
_PARAGRAPH = re.compile(r"\n\n(?=[^\n])")
_CONCLUDING = re.compile(
    r"conclu|summary|recommend|decision|verdict|finding|result|abstract|takeaway|next steps|tl;dr",
    re.IGNORECASE,
)
_CUES = (
    *("in conclusion", "conclusion:", "in summary", "to sum up", "in short", "we conclude", "we recommend"),
    *("i recommend", "recommendation:", "root cause", "bottom line", "tl;dr", "decision:"),
)
_SENTENCE_ENDS = (".", "!", "?", ":", "\u3002")


def fit_prose(text: str, ref: str, budget: int, focus: Focus) -> str:
    pieces = Pieces(split_lines(text), budget)
    page = Page(pieces, ref, budget)
    select_prose(pieces, page, _headings(pieces.texts), budget, focus)
    return page.render()


def select_prose(pieces: Pieces, page: Page, headings: dict[int, int], budget: int, focus: Focus) -> None:
    """Fill the page. `headings` maps rows, in order, to their levels."""
    texts = pieces.texts
    joined = "\n".join(texts)
    limit = budget // 10
    starts = list(headings)
    outline = sorted(scattered(starts), key=headings.__getitem__)[:limit]

    def section(row: int) -> Iterator[list[int]]:
        place = bisect_right(starts, row)
        return _sentences(pieces, range(row, starts[place] if place < len(starts) else len(texts)))

    def headed(row: int) -> list[int]:
        place = bisect_right(starts, row)
        return [*starts[max(0, place - 1) : place], *_sentence_around(pieces, row)]

    ending = (row for row in reversed(range(len(texts))) if texts[row].strip())
    concluding = [row for row in reversed(starts[:limit] + starts[-limit:]) if _CONCLUDING.search(texts[row])]
    folded = fold(joined)
    cues = sorted({row for cue in _CUES for row in rows_with(folded, cue)[-20:]}, reverse=True)

    page.take(map(headed, focus.rows(texts)), 0.45)
    page.take(([row] for row in outline), 0.35)
    page.take(_in_turns(map(section, list(dict.fromkeys(concluding))[:4])), 0.2)
    page.take(map(headed, cues), 0.1)
    page.take((_sentence_around(pieces, row) for row in ending), 0.08)
    page.take(_sentences(pieces, range(len(texts))), 0.08)
    page.take(([row] for row in outline), 0.15)
    page.take(group for row in outline for group in islice(section(row), 2))
    paragraphs = spread(rows_matching(joined, _PARAGRAPH) or range(len(texts)), limit)
    page.take(headed(row) for row in scattered(paragraphs) if texts[row].strip())
    page.take(_sentences(pieces, range(len(texts))))


def _headings(texts: list[str]) -> dict[int, int]:
    joined = "\n" + "\n".join(texts) + "\n"
    levels = {row - 1: texts[row - 1].index(" ") for row in rows_matching(joined, _HASHES)}
    for row in rows_matching(joined, _UNDERLINE):
        if row > 1 and texts[row - 2].strip():
            levels.setdefault(row - 2, 1 if texts[row - 1][0] == "=" else 2)
    if not levels:
        levels = {row - 1: 1 for row in rows_matching(joined, _TITLE)}
    # A "#" between two fences is a comment in code.
    fences = [row - 1 for row in rows_matching(joined, _FENCE)]
    return {row: levels[row] for row in sorted(levels) if bisect_left(fences, row) % 2 == 0}


def _ends_sentence(pieces: Pieces, row: int) -> bool:
    text = pieces.texts[row].rstrip()
    if pieces.source is not None and not pieces.continues(row + 1):
        return True
    return not text or text.endswith(_SENTENCE_ENDS) or text.startswith("#")


def _sentence_around(pieces: Pieces, row: int) -> list[int]:
    """A row and those that finish its sentence, since wrapped text breaks anywhere."""
    first = last = row
    while first > max(0, row - 2) and not _ends_sentence(pieces, first - 1):
        first -= 1
    while last < min(len(pieces.texts) - 1, row + 2) and not _ends_sentence(pieces, last):
        last += 1
    return list(range(first, last + 1))


def _sentences(pieces: Pieces, rows: range) -> Iterator[list[int]]:
    group: list[int] = []
    for row in filter(pieces.texts.__getitem__, rows):
        group.append(row)
        if len(group) == 3 or _ends_sentence(pieces, row):
            yield group
            group = []
    if group:
        yield group


def _in_turns(sections: Iterable[Iterator[list[int]]]) -> Iterator[list[int]]:
    waiting = list(sections)
    while turn := [group for section in waiting for group in islice(section, 1)]:
        yield from turn
