"""The output under construction: kept rows, the markers between them, and the room that is left."""

from bisect import bisect_left
from collections.abc import Iterable

from .pieces import Pieces

_SHORT_GAP = 12  # Rows. A longer gap is never worth showing in place of its marker.
_PATIENCE = 50  # Rows in a row that do not fit before we stop looking for one that does.


def notice(ref: str, dropped: str = "") -> str:
    also = f" Dropped throughout: {dropped}." if dropped else ""
    return f"[Distilled; … marks omissions.{also} For the rest: `pipeyard expand {ref}` or pipe_expand.]"


def line_range(first: int, last: int) -> str:
    return f"line {first}" if first == last else f"lines {first}-{last}"


class Page:
    """Never grows past its budget, whatever is added in whatever order."""

    def __init__(self, pieces: Pieces, ref: str, budget: int, dropped: str = "") -> None:
        self._pieces = pieces
        self._budget = budget
        self._notice = notice(ref, dropped) + "\n"
        self._end = len(pieces.texts)
        self._rows = [-1, self._end]  # Sentinels: every row has a kept neighbour on each side.
        self.room = budget - len(self._notice) - len(self._gap(-1, self._end))

    def __contains__(self, row: int) -> bool:
        return self._rows[bisect_left(self._rows, row)] == row

    def add(self, *rows: int) -> bool:
        """Keep all of these rows, or none if they do not fit."""
        room = self.room
        added: list[int] = []
        for row in rows:
            place = bisect_left(self._rows, row)
            before, after = self._rows[place - 1], self._rows[place]
            if after != row:
                room -= len(self._show(row)) + len(self._gap(before, row)) + len(self._gap(row, after))
                room += len(self._gap(before, after))
                self._rows.insert(place, row)
                added.append(place)
        if room < 0:
            for place in reversed(added):
                del self._rows[place]
            return False
        self.room = room
        return True

    def take(self, groups: Iterable[Iterable[int]], share: float = 1.0) -> None:
        """Add groups of rows in order, until they have used `share` of the budget."""
        floor = self.room - share * self._budget
        misses = 0
        for group in groups:
            misses = 0 if self.add(*group) else misses + 1
            if self.room <= floor or misses > _PATIENCE:
                return

    def render(self) -> str:
        parts = [self._notice]
        for before, row in zip(self._rows, self._rows[1:], strict=False):
            parts.append(self._gap(before, row))
            if row < self._end:
                parts.append(self._show(row))
        return "".join(parts)

    def _show(self, row: int) -> str:
        # On a terminal, a CR would overwrite the text before it.
        text = self._pieces.texts[row].replace("\r", "\n")
        return text if self._pieces.continues(row + 1) else text + "\n"

    def _gap(self, before: int, after: int) -> str:
        """What stands between two kept rows: markers, or the text itself when that is shorter."""
        if after - before == 1:
            return ""
        marker = self._marker(before + 1, after - 1)
        if after - before <= _SHORT_GAP and self._pieces.source is None:
            rows = range(before + 1, after)
            if sum(len(self._pieces.texts[row]) + 1 for row in rows) <= len(marker):
                return "".join(map(self._show, rows))
        return marker

    def _marker(self, first_row: int, last_row: int) -> str:
        pieces = self._pieces
        first, last = pieces.line(first_row), pieces.line(last_row)
        head = tail = ""
        if pieces.continues(first_row):
            head = f"[… part of {line_range(*pieces.span(first, first))}]"
            if first == last and pieces.continues(last_row + 1):
                return head
            head += "\n"
            first += 1
        if pieces.continues(last_row + 1):
            tail = f"[… part of {line_range(*pieces.span(last, last))}]"
            last -= 1
        whole = f"[… {line_range(*pieces.span(first, last))}]\n" if first <= last else ""
        return head + whole + tail
