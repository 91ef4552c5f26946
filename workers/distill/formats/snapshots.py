"""Distil a browser's accessibility snapshot: the controls with their references, then the page's words."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import cache
from itertools import takewhile

from ..page import Request, last_before
from ..rows import Rows
from .nesting import NestedPage, Nesting

ELEMENT = re.compile(r" *+(?:- '?|(?=uid=))(?:uid=\S+ )?(/?[A-Za-z]+)\b")
REFERENCE = re.compile(r"\bref=\w+|\buid=\d[\d_]*")
_INPUTS = "button|textbox|searchbox|combobox|checkbox|radio|switch|slider|spinbutton|listbox|tab|menuitem\\w*"
# By role, best first. Whatever has no role here is the page's text.
_RANKS = [
    re.compile(roles)
    for roles in ("alert|alertdialog|dialog|status", _INPUTS, "heading", "link|treeitem", "option")
]
_CLICKABLE = " [cursor=pointer]"
_CONTAINERS = "generic|list|listitem|paragraph|rowgroup|group|cell|img|separator|none|ignored|emphasis|strong"
_UNNAMED = re.compile(rf" *+(?:- |uid=\S+ )(?:{_CONTAINERS})(?> \[(?:ref=\w+|active)\])*+:?$")
_HEADING = re.compile(r"\n *+(?:- '?|uid=\S+ )heading\b")
_NAVIGATION = re.compile(r" *+(?:- '?|uid=\S+ )(?:navigation|contentinfo)\b")
_READ = 10_000  # Rows.
_LONGEST_QUIET_GAP = 60


def _depth(line: str) -> int | None:
    return len(line) - len(line.lstrip(" ")) if line.strip() else None


class _Snapshot(NestedPage):
    """Unnamed containers say nothing, so each line is indented by one space for each other that holds it."""

    def __init__(self, rows: Rows, request: Request) -> None:
        self._shows_targets = re.search(r"\b(?:urls?|hrefs?|http)|/", request.focus.phrase) is not None
        dropped = ["unnamed containers", *(["link targets"] * (not self._shows_targets)), "pointer hints"]
        super().__init__(rows, request, dropped)
        self.nesting = Nesting(rows, _depth)
        self._fences = rows.holding("\n```")
        self._headings = rows.matching(_HEADING)
        self._holders = cache(self._find_holders)
        self.is_quiet = cache(self._is_quiet)

    def _is_quiet(self, row: int) -> bool:
        text = self.rows[row]
        line = self.rows[self.rows.line_start(row)]
        is_target = not self._shows_targets and line.lstrip().startswith("- /url:")
        return is_target or (
            _UNNAMED.match(text) is not None and self.rows.are_whole_lines(range(row, row + 1))
        )

    def _find_holders(self, row: int) -> list[int]:
        holders: list[int] = []
        above = self.nesting.parent(row)
        while above is not None:
            holders += [] if self.is_quiet(above) else [above]
            above = self.nesting.parent(above)
        return holders

    def needs(self, row: int) -> Iterable[int]:
        if self.rows.continues(row):
            return [self.rows.line_start(row)]
        # The reference comes after the name, however long that is.
        referring = [part for part in self.rows.whole_line(row, 50) if REFERENCE.search(self.rows[part])]
        fence = self._fences[:2] if last_before(self._fences, row + 1) >= 0 else ()
        return [*self._holders(row)[:1], *referring[:1], *fence, *self._heading(row), *self._label(row)]

    def _heading(self, row: int) -> list[int]:
        """A heading is a sibling of what it heads, and reaches to the end of the element that holds both."""
        heading = last_before(self._headings, row + 1)
        return [heading] if heading >= 0 and {*self._holders(heading)} <= {*self._holders(row)} else []

    def _label(self, row: int) -> list[int]:
        """A control or heading without a name has its words in its children."""
        if not _is_nameless(self.rows[row]) or _rank(self.rows[row]) == len(_RANKS):
            return []
        below = range(row + 1, min(len(self.rows), row + 6))
        inside = takewhile(lambda child: self.nesting.depths[child] > self.nesting.depths[row], below)
        named = [child for child in inside if not self.is_quiet(child) and not _is_nameless(self.rows[child])]
        return named[:1]

    def is_navigation(self, row: int) -> bool:
        return any(_NAVIGATION.match(self.rows[holder]) for holder in self._holders(row))

    def show(self, row: int) -> str:
        text = super().show(row)
        if self.rows.continues(row):
            return text
        # On a link or a button the hint adds nothing. On anything else it is what makes a control.
        text = text.replace(_CLICKABLE, "") if _rank(text.replace(_CLICKABLE, "")) < len(_RANKS) else text
        return " " * len(self._holders(row)) + text.lstrip(" ")

    def gap(self, rows: range) -> str:
        is_whole = self.rows.are_whole_lines(rows)
        if is_whole and len(rows) <= _LONGEST_QUIET_GAP and all(map(self.is_quiet, rows)):
            return ""
        return self.markers(rows)


def _is_nameless(line: str) -> bool:
    return line.endswith("]:") and '"' not in line


def _rank(line: str) -> int:
    element = ELEMENT.match(line)
    role = element[1] if element else ""
    ranks = (rank for rank, roles in enumerate(_RANKS) if roles.fullmatch(role))
    return next(ranks, len(_RANKS) - 1 if _CLICKABLE in line and role == "generic" else len(_RANKS))


def fit_snapshot(text: str, request: Request) -> str:
    page = _Snapshot(Rows(text, request.budget), request)
    rows = page.rows

    def take(candidates: Iterable[int], share: float = 1.0) -> None:
        page.take_rows((row for row in candidates if 0 <= row < len(rows) and not page.is_quiet(row)), share)

    read = range(min(len(rows), max(_READ, request.budget)))
    ranks = {row: _rank(rows[row]) for row in read if not rows.continues(row)}
    # The address and the title.
    take(takewhile(lambda row: not REFERENCE.search(rows[row]), read[:20]), 0.08)
    asked = list(request.focus.rows(rows, over=0.4))
    take(asked, 0.4)
    take((row + way * distance for distance in range(1, 12) for row in asked[:5] for way in (1, -1)), 0.2)
    take((row for alert in ranks if ranks[alert] == 0 for row in page.nesting.subtree(alert)[:30]), 0.15)
    take(_by_rank(page, ranks))
    take(read)
    return page.render()


def _by_rank(page: _Snapshot, ranks: dict[int, int]) -> list[int]:
    """A control that is on every row of a list must not crowd out those that are there once, nor menus the page's own."""
    seen: Counter[str] = Counter()
    order: dict[int, float] = {}
    for row, rank in ranks.items():
        name = REFERENCE.sub("", page.rows[row]).strip()
        seen[name] += 1
        order[row] = max(rank, len(_RANKS) - 1.5) if seen[name] > 3 and not _is_nameless(name) else rank
        order[row] += 0.4 * (rank < len(_RANKS) and page.is_navigation(row))
    return sorted(order, key=order.__getitem__)
