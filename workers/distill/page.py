"""The output under construction: kept rows, the markers between them, and the room that is left."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple, TypeVar

from .focus import Focus
from .rows import Rows

T = TypeVar("T")

_SHORT_GAP = 12  # Rows. A longer gap is never worth showing in place of its marker.
_FULL = 5  # Characters of room in which nothing more is worth trying.
_PATIENCE = 50  # Groups in a row that do not fit before we stop looking for one that does.


class Request(NamedTuple):
    ref: str
    budget: int
    focus: Focus
    is_task: bool = False  # The focus is only what the receiver's task is about.


def notice(ref: str, dropped: Sequence[str] = (), remark: str = "") -> str:
    also = f" Dropped throughout: {', '.join(dropped)}." if dropped else ""
    also += f" {remark}" if remark else ""
    return f"[Distilled; … marks omissions.{also} For the rest: `pipeyard expand {ref}` or pipe_expand.]"


def line_range(first: int, last: int) -> str:
    return f"line {first}" if first == last else f"lines {first}-{last}"


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count} {one if count == 1 else many or one + 's'}"


def longest_fit(picks: Sequence[T], render: Callable[[Sequence[T]], str], budget: int) -> str:
    """The rendering of as many leading picks as fit. That of none must fit."""
    best = render([])
    fitting, too_many = 0, len(picks) + 1
    while too_many - fitting > 1:
        middle = (fitting + too_many) // 2
        text = render(picks[:middle])
        if len(text) <= budget:
            best, fitting = text, middle
        else:
            too_many = middle
    return best


class Page:
    """Never grows past its budget, and never shows a row without the rows that it needs.

    Each kind of text says in a subclass what a row needs, and then offers rows, best first.
    """

    def __init__(self, rows: Rows, request: Request, dropped: Sequence[str] = (), remark: str = "") -> None:
        self.rows = rows
        self.budget = request.budget
        self._notice = notice(request.ref, ["colour codes"] * rows.had_colours + [*dropped], remark) + "\n"
        self._kept = [-1, len(rows)]  # Sentinels: every row has a kept neighbour on each side.
        self._gaps: dict[tuple[int, int], str] = {}

    def needs(self, row: int) -> Iterable[int]:
        """The rows without which this one would be misread, such as its heading."""
        return [self.rows.line_start(row)]

    def show(self, row: int) -> str:
        # On a terminal, a CR would overwrite the text before it.
        return self.rows.raw(row).replace("\r", "\n")

    def marker(self, first: int, last: int) -> str:
        """What stands for whole lines, given by their indexes."""
        return f"[… {line_range(first + 1, last + 1)}]\n"

    def part_marker(self, line: int) -> str:
        return f"[… part of line {line + 1}]"

    def gap(self, rows: range) -> str:
        """What stands between two kept rows: markers, or the text itself when that is shorter."""
        markers = self.markers(rows)
        if len(rows) <= _SHORT_GAP and self.rows.length(rows) <= len(markers):
            return "".join(map(self.show, rows))
        return markers

    def markers(self, rows: range) -> str:
        first, last = self.rows.line(rows[0]), self.rows.line(rows[-1])
        head = tail = ""
        if self.rows.continues(rows.start):
            head = self.part_marker(first)
            if first == last and self.rows.continues(rows.stop):
                return head
            head = head.rstrip() + "\n"
            first += 1
        if self.rows.continues(rows.stop):
            tail = self.part_marker(last)
            last -= 1
        return head + (self.marker(first, last) if first <= last else "") + tail

    @cached_property
    def room(self) -> int:
        return self.budget - len(self._notice) - len(self._between(-1, len(self.rows)))

    def __contains__(self, row: int) -> bool:
        return self._kept[bisect_left(self._kept, row)] == row

    def add(self, rows: Iterable[int]) -> bool:
        """Keep these rows and all that they need, or nothing if that does not fit."""
        room = self.room
        added: list[int] = []
        waiting = list(rows)[::-1]
        while waiting and room > -self.budget // 8:  # Closing a gap can give some room back.
            row = waiting.pop()
            place = bisect_left(self._kept, row)
            before, after = self._kept[place - 1], self._kept[place]
            if after != row:
                room -= len(self.show(row)) + len(self._between(before, row)) + len(self._between(row, after))
                room += len(self._between(before, after))
                self._kept.insert(place, row)
                added.append(place)
                waiting += self.needs(row)
        if room < 0:
            for place in reversed(added):
                del self._kept[place]
            return False
        self.room = room
        return True

    def take(self, groups: Iterable[Iterable[int]], share: float = 1.0) -> None:
        """Add groups of rows in order, until they have used `share` of the budget."""
        floor = self.room - share * self.budget
        misses = 0
        for group in groups:
            room = self.room
            if not self.add(group):
                misses += 1
            elif self.room < room:  # Rows that were there already say nothing about the room.
                misses = 0
            if self.room <= max(floor, _FULL) or misses > _PATIENCE:
                return

    def take_rows(self, rows: Iterable[int], share: float = 1.0) -> None:
        self.take(([row] for row in rows), share)

    def render(self) -> str:
        parts = [self._notice]
        for before, row in zip(self._kept, self._kept[1:], strict=False):
            parts.append(self._between(before, row))
            if row < len(self.rows):
                parts.append(self.show(row))
        return "".join(parts)

    def _between(self, before: int, after: int) -> str:
        if after - before == 1:
            return ""
        if (before, after) not in self._gaps:
            self._gaps[before, after] = self.gap(range(before + 1, after))
        return self._gaps[before, after]


def last_before(rows: Sequence[int], row: int) -> int:
    """The last of some ascending rows that comes before `row`, or -1."""
    place = bisect_left(rows, row)
    return rows[place - 1] if place else -1


def first_after(rows: Sequence[int], row: int, default: int) -> int:
    place = bisect_left(rows, row + 1)
    return rows[place] if place < len(rows) else default
