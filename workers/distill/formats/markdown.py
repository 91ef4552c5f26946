"""Divide prose into units that make sense alone, and know what each stands under."""

import re
from array import array
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from ..page import first_after, last_before
from ..rows import LABEL, Rows
from .cues import Cue, cues

_LANDMARK = re.compile(r"\n(?:#{1,6} | {0,3}(?:```|~~~))")
_FENCE = re.compile(r" {0,3}(`{3,}(?!.*`)|~{3,})(.*)")
_SENTENCE_END = re.compile(r"[.!?\u3002\uff01\uff1f\u0964][\"')\]*”\u300d]*\s*$")
_LEAD_IN = re.compile(r"[:\uff1a][*_]*\s*$")
_TITLE = re.compile(r"(?:[A-Z\d][^\n]{2,70}(?<![.,;:!?\"])|\*\*[^*\n]{2,70}(?<!:)\*\* *)\n")
_RUN_IN_HEADING = re.compile(r"[\s\d.>+-]*+\*\*[^*]{1,80}+\*\* ")  # It belongs with the sentence after it.
_WRAPPED = range(45, 130)  # The lengths of lines that an editor has broken.
_LONGEST_SENTENCE = 8  # Rows.
TOOL_CALL = re.compile(r"\s*+(?:\[tool \w+\]|⎿|[⏺●] (?:\w+\(|Update Todos))")  # As transcripts show one.
_TITLE_LEVEL = 7
_SECTION_TAG = re.compile(r"<[a-z]++(?>_[a-z]++)++>(?= *\n)")  # As in `<work_remaining>`.
_LARGEST_WHOLE = 500  # Characters of code, of a table, or of the starts of a procedure's steps.
_ORNAMENT = re.compile(r"^[#\s]++|^.*<(?=\w+>$)|[*`]|>$|\]\([^)\s]*+\)|[\[\]]")


class Unit(NamedTuple):
    rows: range
    block: int  # The first row of its paragraph, its code or its row of a table.
    place: int = 0  # How many units of its block come before it.
    is_sentence: bool = True
    is_code: bool = False
    lead: range = range(0)  # What introduces the list, the table or the code that it is in.


class Document:
    """Headings and fences are found everywhere by a fast search. `read` parses the rest, a window at a time."""

    def __init__(self, rows: Rows, budget: int) -> None:
        self.rows = rows
        self.units: list[Unit] = []
        self.headings = array("I")
        self._levels = bytearray()
        self.turns: Sequence[int] = ()  # In a transcript, the rows at which another speaker starts.
        self._tags: list[int] = []
        self._largest_whole = min(_LARGEST_WHOLE, budget // 2)
        self._needs: dict[int, list[int]] = {}
        self._fences = array("I")  # Opening and closing rows in turn.
        self._lead_in: Unit | None = None
        self._lead = range(0)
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
        tags = self.rows.matching(_SECTION_TAG)[:200]
        self._tags = [row for row in tags if self.rows[row].startswith("<") and not self._fence_around(row)]
        for row in self._tags:
            self.add_heading(row, 0)

    def parent(self, heading: int) -> int:
        """The heading above a heading, or -1."""
        place = bisect_left(self.headings, heading)
        levels = range(self._levels[place] if heading >= 0 else 0)
        above = max((self._levels.rfind(level, 0, place) for level in levels), default=-1)
        return self.headings[above] if above >= 0 else -1

    def title(self, heading: int) -> str:
        return _ORNAMENT.sub("", self.rows.text(self.rows.whole_line(heading)).strip())

    def is_title(self, heading: int) -> bool:
        """Whether a heading is that of the whole text."""
        return heading == self.headings[0] and self._levels[0] == 1 and self._levels.find(1, 1) < 0

    def outermost(self, rows: range) -> Iterator[int]:
        """The headings in some rows, less those that stand under another of them."""
        place, end = bisect_left(self.headings, rows.start), bisect_left(self.headings, rows.stop)
        while place < end:
            yield self.headings[place]
            levels = range(
                _TITLE_LEVEL if self.is_title(self.headings[place]) else self._levels[place], -1, -1
            )
            following = end
            for level in levels:
                following = (
                    found if (found := self._levels.find(level, place + 1, following)) >= 0 else following
                )
            place = following

    def needs(self, row: int) -> list[int]:
        """The heading above a row, and whatever else frames it: a fence, a table's header, a speaker."""
        needed = list(self._needs.get(row, ()))
        heading = last_before(self.headings, row + 1)
        if heading == row:
            needed += self.rows.whole_line(row)
            heading = self.parent(row)
        turn = last_before(self.turns, row + 1)
        if max(heading, turn) >= 0:  # A heading in one turn is not that of the next.
            needed.append(max(heading, turn))
        start = self.rows.line_start(row)
        if self._is_label(start):
            needed.append(start)
        return needed

    def read(self, window: range) -> None:
        """Add the units in some rows, which come after those of any earlier window."""
        turns = self.turns[bisect_left(self.turns, window.start) : bisect_left(self.turns, window.stop)]
        breaks = {*turns, *(edge for row in self._tags for edge in (row, row + 1) if edge in window)}
        for start, stop in pairwise(sorted({window.start, *breaks, window.stop})):
            if start not in self._tags:
                self._read(range(start, stop), is_last=stop == window.stop < len(self.rows))
                self._flush_lead_in([])

    def _read(self, window: range, is_last: bool) -> None:
        if bisect_left(self._fences, window.start) % 2 and not self.turns:
            closing = first_after(self._fences, window.start - 1, len(self.rows))
            self._code(range(window.start, min(closing, window.stop)), self._fence_around(window.start))
            window = range(closing + 1, window.stop)
        starts = [row for row in window if row == window.start or not self.rows.continues(row)]
        starts.append(window.stop)
        source = self.rows.text(window).replace("\r", " ")
        for node in SyntaxTreeNode(self._parser.parse(source)).children:
            self._block(node, starts, [], is_last)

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
            self._flush_lead_in(frame)
            self.add_heading(rows.start, int(node.tag[1]) if node.type == "heading" else _TITLE_LEVEL)
            self._needs[rows.start] = list(rows)
        elif node.type in ("paragraph", "heading"):
            self._paragraph(rows, frame)
        elif is_small and node.type in ("fence", "code_block", "table"):
            self._unit(Unit(rows, rows.start, is_sentence=False, is_code=node.type != "table"), frame)
        else:
            outer, lead = self._lead, self._take_lead_in(rows)
            self._lead = lead or outer
            self._parts(node, starts, [*frame, *lead], is_last)
            self._lead = outer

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
            self._table(range(body, rows.stop), [*frame, *range(rows.start, body)])
        elif node.type == "code_block":
            self._code(rows, frame)
        else:
            openings = [next(self._sentences(self._span(item, starts)), range(0)) for item in node.children]
            # A procedure with steps missing is a wrong procedure, so each step needs the start of all.
            is_procedure = (
                node.type == "ordered_list" and sum(map(self.rows.length, openings)) <= self._largest_whole
            )
            for item, opening in zip(node.children, openings, strict=True):
                if item.type != "list_item":
                    self._block(item, starts, frame, is_last)
                    continue
                shared = [row for rows in openings for row in rows] if is_procedure else list(opening)
                for child in item.children:
                    self._block(child, starts, frame + shared, is_last)
                self._flush_lead_in(frame + shared)

    def _paragraph(self, rows: range, frame: list[int]) -> None:
        for place, sentence in enumerate(self._sentences(rows)):
            if sentence.stop == rows.stop and _LEAD_IN.search(self.rows[sentence[-1]]):
                start = self._lead_in.rows.start if self._lead_in else sentence.start
                self._lead_in = Unit(range(start, sentence.stop), rows.start, place)
            else:
                self._unit(Unit(sentence, rows.start, place), frame)

    def _code(self, rows: range, frame: list[int]) -> None:
        for place, lines in enumerate(self._lines(rows, 4)):
            self._unit(Unit(lines, rows.start, place, is_sentence=False, is_code=True), frame)

    def _table(self, rows: range, frame: list[int]) -> None:
        for place, line in enumerate(self._lines(rows, 1)):
            self._unit(Unit(line, line.start, place, is_sentence=False), frame)

    def _lines(self, rows: range, count: int) -> Iterator[range]:
        start = rows.start
        while start < rows.stop:
            end = start
            for _ in range(count):
                end = min(rows.stop, self.rows.whole_line(end).stop)
            yield range(start, end)
            start = end

    def _unit(self, unit: Unit, frame: list[int]) -> None:
        """A lead-in is shown only as a part of what it leads to."""
        if self._lead_in:
            unit = unit._replace(rows=range(self._lead_in.rows.start, unit.rows.stop))
            self._lead_in = None
        self.units.append(unit._replace(lead=self._lead))
        if frame:
            self._needs[unit.rows.start] = frame

    def _take_lead_in(self, block: range) -> range:
        """What introduces a block. "Never do any of these." needs no colon for that."""
        lead_in, self._lead_in = self._lead_in, None
        if not lead_in and self.units and (last := self.units[-1]).is_sentence:
            is_next = (
                block.start - last.rows.stop < 2 and last_before(self.headings, block.start) < last.rows.start
            )
            lead_in = last if is_next and cues(self.rows.text(last.rows)) & Cue.FORBIDDEN else None
        return lead_in.rows if lead_in else range(0)

    def _flush_lead_in(self, frame: list[int]) -> None:
        """An item may end in a colon and lead to nothing."""
        lead_in, self._lead_in = self._lead_in, None
        if lead_in:
            self._unit(lead_in, frame)

    def _sentences(self, rows: range) -> Iterator[range]:
        start = rows.start
        for row in rows:
            if (
                row + 1 == rows.stop
                or row + 1 - start >= _LONGEST_SENTENCE
                or self._ends_sentence(start, row)
            ):
                if self.rows.text(range(start, row + 1)).strip():
                    yield range(start, row + 1)
                start = row + 1

    def _ends_sentence(self, start: int, row: int) -> bool:
        text = self.rows.raw(row)
        if _SENTENCE_END.search(text[-12:]) or not text.strip():
            sentence = self.rows.text(range(start, row + 1))
            return text.endswith("\n") or not (_is_open(sentence) or _RUN_IN_HEADING.fullmatch(sentence))
        if not text.endswith("\n"):
            return False
        following = self.rows[row + 1]
        if TOOL_CALL.match(following) or TOOL_CALL.match(self.rows[self.rows.line_start(row)]):
            return True
        width = self.rows.length(range(self.rows.line_start(row), row + 1))
        is_wrapped = width in _WRAPPED or (first := following.lstrip()[:1]).islower() or first in ("`", "(")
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


def _is_open(text: str) -> bool:
    """Whether a text ends inside code, bold type or a strike, where a cut would lose the mark."""
    return any(text.count(mark) % 2 for mark in ("`", "**", "~~"))
