"""The tree that indentation gives to lines."""

import re
from collections.abc import Callable, Iterable
from functools import cache

from ..page import Page
from ..rows import Rows

LOOSE = 255  # The depth of a row that belongs to the one above and holds nothing, such as a blank one.


@cache
def _at_most(depth: int) -> re.Pattern[bytes]:
    return re.compile(rb"[\x00-\x%02x]" % depth)


class Nesting:
    def __init__(self, rows: Rows, depth_of: Callable[[str], int | None], loose: Iterable[int] = ()) -> None:
        self.depths = bytearray([LOOSE]) * len(rows)
        for row, text in rows.lines():
            if (depth := depth_of(text)) is not None:
                self.depths[row] = min(depth, LOOSE - 1)
        for row in loose:
            self.depths[row] = LOOSE
        self._backwards = self.depths[::-1]  # A pattern can only search forwards.
        self._parents: dict[int, int | None] = {}

    def parent(self, row: int) -> int | None:
        if row not in self._parents:
            # The root can be far above, so ask the sibling before this row first.
            depth = self.depths[row]
            above = self._above(row, depth) if depth else None
            if above is not None and self.depths[above] == depth:
                above = self._parents[above] if above in self._parents else self._above(above, depth - 1)
            self._parents[row] = above
        return self._parents[row]

    def _above(self, row: int, depth: int) -> int | None:
        found = _at_most(depth).search(self._backwards, len(self.depths) - row)
        return len(self.depths) - found.end() if found else None

    def subtree(self, row: int) -> range:
        """A row and all that is under it."""
        found = _at_most(self.depths[row]).search(self.depths, row + 1)
        return range(row, found.start() if found else len(self.depths))


class NestedPage(Page):
    """Shows no line without the lines that it is indented under."""

    nesting: Nesting

    def needs(self, row: int) -> Iterable[int]:
        above = self.rows.line_start(row) if self.rows.continues(row) else self.nesting.parent(row)
        return [] if above is None else [above]
