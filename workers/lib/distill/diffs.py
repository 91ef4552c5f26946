"""Distil a unified diff: which files and hunks changed, then as many changed lines as fit."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import islice

from .focus import Focus
from .page import Page
from .pieces import Pieces, split_lines, without_colours
from .scan import rows_matching, rows_with, spread

_GIT_FILE = re.compile(r"\ndiff ")
_PLAIN_FILE = re.compile(r"\n--- (?=[^\n]*+\n\+\+\+ )")
_GENERATED = re.compile(r"[.-]lock\b|\.(?:sum|snap|map|min\.\w+)\b|\b(?:vendor|dist|node_modules)/")
_DETAILS = ("--- ", "+++ ", "new file", "deleted file", "rename ", "Binary ", "old mode", "new mode")
_TURN = 6  # Changed lines that a hunk may add before the next has its turn.


def fit_diff(text: str, ref: str, budget: int, focus: Focus) -> str:
    plain = without_colours(text)
    pieces = Pieces(split_lines(plain), budget)
    page = Page(pieces, ref, budget, "colour codes" if len(plain) < len(text) else "")
    diff = _Diff(pieces)
    limit = budget // 10
    files = diff.files[:limit]
    hunks = sorted(spread(diff.hunks, limit), key=diff.is_generated)

    page.take((diff.with_headers(row) for row in focus.rows(pieces.texts)), 0.4)
    page.take((diff.header(row) for row in files), 0.5)
    page.take(([row] for row in range(diff.files[0] if diff.files else 0)), 0.1)
    page.take((diff.with_headers(row) for row in hunks if not diff.is_generated(row)), 0.25)
    page.take((diff.details(row) for row in files), 0.1)
    page.take(diff.changes([row for row in hunks if not diff.is_generated(row)]))
    page.take(diff.changes([row for row in hunks if diff.is_generated(row)]))
    page.take([row] for row in range(len(pieces.texts)))
    return page.render()


class _Diff:
    def __init__(self, pieces: Pieces) -> None:
        self._pieces = pieces
        self._texts = pieces.texts
        joined = "\n" + "\n".join(pieces.texts)
        files = rows_matching(joined, _GIT_FILE) or rows_matching(joined, _PLAIN_FILE)
        self.files = [row - 1 for row in files]
        self.hunks = [row - 1 for row in rows_with(joined, "\n@@")]
        self._starts = sorted([*self.files, *self.hunks, len(pieces.texts)])

    def header(self, row: int) -> list[int]:
        """A header line, which may be cut in two, and the `+++` that goes with a `---`."""
        paired = self._texts[row].startswith("--- ") or self._pieces.continues(row + 1)
        return [row, row + 1] if paired else [row]

    def details(self, file: int) -> list[int]:
        rows = range(file + 1, min(self._end(file), file + 8))
        return [row for row in rows if self._texts[row].startswith(_DETAILS)]

    def with_headers(self, row: int) -> list[int]:
        """A row with the headers that say where it belongs."""
        file, hunk = _last_before(self.files, row), _last_before(self.hunks, row)
        return [*(self.header(file) if file >= 0 else ()), *([hunk] if hunk > file else ()), row]

    def is_generated(self, row: int) -> bool:
        file = _last_before(self.files, row)
        return file >= 0 and _GENERATED.search(self._texts[file]) is not None

    def changes(self, hunks: list[int]) -> Iterator[list[int]]:
        """The changed lines, from each hunk in turn, so that one large hunk cannot use up the room."""
        waiting = [self._changed(hunk) for hunk in hunks]
        while waiting:
            turns = [(rows, list(islice(rows, _TURN))) for rows in waiting]
            yield from (self.with_headers(row) for _, turn in turns for row in turn)
            waiting = [rows for rows, turn in turns if turn]

    def _changed(self, hunk: int) -> Iterator[int]:
        """Removed and added lines alternately, so that a rewrite shows both of its sides."""
        rows = range(hunk + 1, self._end(hunk))
        sides = [self._marked(rows, "-"), self._marked(rows, "+")]
        while turn := [row for side in sides for row in islice(side, 1)]:
            yield from turn

    def _marked(self, rows: range, sign: str) -> Iterator[int]:
        return (row for row in rows if self._texts[row][:1] == sign and not self._pieces.continues(row))

    def _end(self, row: int) -> int:
        return self._starts[bisect_right(self._starts, row)]


def _last_before(rows: list[int], row: int) -> int:
    place = bisect_right(rows, row)
    return rows[place - 1] if place else -1
