"""Divide prose into units that make sense alone, and know what each stands under."""

import re
from array import array
from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from ..page import first_after, last_before
from ..rows import LABEL, Rows

_LANDMARK = re.compile(r"\n(?:#{1,6} | {0,3}(?:```|~~~))")
_FENCE = re.compile(r" {0,3}(`{3,}(?!.*`)|~{3,})(.*)")
_SENTENCE_END = re.compile(r"[.!?\u3002\uff01\uff1f\u0964][\"')\]*”\u300d]*\s*$")
_LEAD_IN = re.compile(r"[:\uff1a][*_]*\s*$")
_TITLE = re.compile(r"(?:[A-Z\d][^\n]{2,70}(?<![.,;:!?\"])|\*\*[^*\n]{2,70}(?<!:)\*\*)\n")
_WRAPPED = range(45, 130)  # The lengths of lines that an editor has broken.
_LONGEST_SENTENCE = 8  # Rows.
_TITLE_LEVEL = 7


class Unit(NamedTuple):
    rows: range
    place: int = 0  # How many units of its block come before it.
    is_sentence: bool = True


class Document:
    """Headings and fences are found everywhere by a fast search. `read` parses the rest, a window at a time."""

    def __init__(self, rows: Rows, budget: int) -> None:
        self.rows = rows
        self.units: list[Unit] = []
        self.headings = array("I")
        self._levels = bytearray()
        self._largest_whole = budget // 4
        self._needs: dict[int, list[int]] = {}
        self._fences = array("I")  # Opening and closing rows in turn.
        self._lead_in: Unit | None = None
        self._parser = MarkdownIt("commonmark").enable("table").disable(["inline", "html_block", "reference"])

    def add_heading(self, row: int, level: int) -> None:
        place = bisect_left(self.headings, row)
        if row not in self.headings[place : place + 1]:
            self.headings.insert(place, row)
            self._levels.insert(place, level)

    def find_landmarks(self) -> None:
        opener = ""
        for row in self.rows.matching(_LANDMARK):
            text = self.rows[row]
            fence = _FENCE.match(text)
            if fence and not opener:
                opener = fence[1]
                self._fences.append(row)
            elif fence and fence[1].startswith(opener) and not fence[2].strip():
                opener = ""
                self._fences.append(row)
            elif not opener and text.startswith("#"):
                self.add_heading(row, text.index(" "))

    def needs(self, row: int) -> list[int]:
        """The heading above a row, and whatever else frames it: a fence, a table's header, a speaker."""
        place = bisect_left(self.headings, row)
        needed = list(self._needs.get(row, ()))
        if row in self.headings[place : place + 1]:
            needed += self.rows.whole_line(row)
            place = max(self._levels.rfind(level, 0, place) for level in range(self._levels[place])) + 1
        needed += self.headings[max(0, place - 1) : place]
        start = self.rows.line_start(row)
        if self._is_label(start):
            needed.append(start)
        return needed

    def read(self, window: range) -> None:
        """Add the units in some rows, which come after those of any earlier window."""
        self._lead_in = None
        if bisect_left(self._fences, window.start) % 2:
            closing = first_after(self._fences, window.start - 1, len(self.rows))
            self._code(range(window.start, min(closing, window.stop)), self._fence_around(window.start))
            window = range(closing + 1, window.stop)
        starts = [row for row in window if row == window.start or not self.rows.continues(row)]
        starts.append(window.stop)
        source = self.rows.text(window).replace("\r", " ")
        for node in SyntaxTreeNode(self._parser.parse(source)).children:
            self._block(node, starts, [], is_last=window.stop < len(self.rows))

    def read_lines(self, window: range) -> None:
        """As `read`, for text in which each line is a block."""
        starts = [row for row in window if row == window.start or not self.rows.continues(row)]
        for start, end in zip(starts, [*starts[1:], window.stop], strict=True):
            if last_before(self.headings, start + 1) != start:
                self._paragraph(range(start, end), [])

    def _block(self, node: SyntaxTreeNode, starts: list[int], frame: list[int], is_last: bool) -> None:
        """`frame` is the rows that everything in this block needs."""
        rows = self._span(node, starts)
        if not rows or node.type == "hr":
            return
        is_cut = is_last and node.map is not None and node.map[1] >= len(starts) - 1
        is_small = self.rows.length(rows) <= self._largest_whole and not is_cut
        if node.level == 0 and self._is_heading(node, rows):
            self._lead_in = None
            self.add_heading(rows.start, int(node.tag[1]) if node.type == "heading" else _TITLE_LEVEL)
            self._needs[rows.start] = list(rows)
        elif node.type in ("paragraph", "heading"):
            self._paragraph(rows, frame)
        elif is_small and (node.type != "bullet_list" or self.rows.length(rows) <= self._largest_whole // 3):
            self._unit(Unit(rows, is_sentence=False), frame)
        else:
            self._parts(node, starts, frame + self._take_lead_in(), is_last)

    def _parts(self, node: SyntaxTreeNode, starts: list[int], frame: list[int], is_last: bool) -> None:
        """Divide a block that is too large to be one unit."""
        rows = self._span(node, starts)
        if node.type == "fence":
            opening = self.rows.whole_line(rows.start)
            closing = [rows[-1]] if _FENCE.match(self.rows[rows[-1]].lstrip(" >")) else []
            fence = self._fence_around(rows.start + 1) or closing
            self._code(range(opening.stop, rows.stop - len(closing)), [*frame, *opening, *fence])
        elif node.type == "table":
            body = self.rows.whole_line(self.rows.whole_line(rows.start, 40).stop).stop
            self._code(range(body, rows.stop), [*frame, *range(rows.start, body)], lines=1)
        elif node.type == "code_block":
            self._code(rows, frame)
        else:
            openings = [next(self._sentences(self._span(item, starts)), range(0)) for item in node.children]
            # A procedure with steps missing is a wrong procedure, so each step needs the start of all.
            is_procedure = (
                node.type == "ordered_list"
                and sum(map(self.rows.length, openings)) <= 2 * self._largest_whole
            )
            first_unit = len(self.units)
            for item, opening in zip(node.children, openings, strict=True):
                if item.type != "list_item":
                    self._block(item, starts, frame, is_last)
                    continue
                shared = [row for rows in openings for row in rows] if is_procedure else list(opening)
                for child in item.children:
                    self._block(child, starts, frame + shared, is_last)
                self._flush_lead_in(frame + shared)
            for place, index in enumerate(range(first_unit, len(self.units))):
                self.units[index] = self.units[index]._replace(place=self.units[index].place + (place > 0))

    def _paragraph(self, rows: range, frame: list[int]) -> None:
        for place, sentence in enumerate(self._sentences(rows)):
            if sentence.stop == rows.stop and _LEAD_IN.search(self.rows[sentence[-1]]):
                self._lead_in = Unit(
                    range((self._lead_in or Unit(sentence)).rows.start, sentence.stop), place
                )
            else:
                self._unit(Unit(sentence, place), frame)

    def _code(self, rows: range, frame: list[int], lines: int = 4) -> None:
        start, place = rows.start, 0
        while start < rows.stop:
            end = start
            for _ in range(lines):
                end = min(rows.stop, self.rows.whole_line(end).stop)
            self._unit(Unit(range(start, end), place, is_sentence=False), frame)
            start, place = end, place + 1

    def _unit(self, unit: Unit, frame: list[int]) -> None:
        """A lead-in is shown only as a part of what it leads to."""
        if self._lead_in:
            unit = unit._replace(rows=range(self._lead_in.rows.start, unit.rows.stop))
            self._lead_in = None
        self.units.append(unit)
        if frame:
            self._needs[unit.rows.start] = frame

    def _take_lead_in(self) -> list[int]:
        lead_in, self._lead_in = self._lead_in, None
        return list(lead_in.rows) if lead_in else []

    def _flush_lead_in(self, frame: list[int]) -> None:
        """An item may end in a colon and lead to nothing."""
        lead_in, self._lead_in = self._lead_in, None
        if lead_in:
            self._unit(lead_in, frame)

    def _sentences(self, rows: range) -> Iterator[range]:
        start = rows.start
        for row in rows:
            if row + 1 == rows.stop or row + 1 - start >= _LONGEST_SENTENCE or self._ends_sentence(row):
                if self.rows.text(range(start, row + 1)).strip():
                    yield range(start, row + 1)
                start = row + 1

    def _ends_sentence(self, row: int) -> bool:
        text = self.rows.raw(row)
        if _SENTENCE_END.search(text[-12:]) or not text.strip():
            return True
        if not text.endswith("\n"):
            return False
        following = self.rows[row + 1]
        width = self.rows.length(range(self.rows.line_start(row), row + 1))
        is_wrapped = width in _WRAPPED or following.lstrip()[:1].islower()
        return not is_wrapped or self._is_label(row + 1) or following.lstrip().startswith(("- ", "* ", "```"))

    def _is_label(self, row: int) -> bool:
        text = self.rows.raw(row)
        return (
            text.endswith(" ") and (found := LABEL.match(text + "x")) is not None and found.end() == len(text)
        )

    def _is_heading(self, node: SyntaxTreeNode, rows: range) -> bool:
        """Plain text has titles too: a short line that stands alone and is no sentence."""
        if node.type == "heading":
            return self.rows.length(rows) < 400
        is_plain = (
            not self._levels or self._levels[0] == _TITLE_LEVEL or self.rows[rows.start].startswith("**")
        )
        return (
            node.type == "paragraph"
            and is_plain
            and _TITLE.fullmatch(self.rows.raw(rows.start)) is not None
            and len(rows) == 1
        )

    def _fence_around(self, row: int) -> list[int]:
        place = bisect_left(self._fences, row)
        return list(self._fences[place - 1 : place + 1]) if place % 2 else []

    def _span(self, node: SyntaxTreeNode, starts: list[int]) -> range:
        """The rows of a block, less the blank ones at its end."""
        first, end = (starts[min(line, len(starts) - 1)] for line in node.map or (0, 0))
        while end > first and not self.rows[end - 1].strip() and not self.rows.continues(end - 1):
            end -= 1
        return range(first, end)
