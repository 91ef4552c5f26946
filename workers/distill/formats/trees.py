"""Distil indented data, such as YAML, XML or a tree of files or packages: level by level, names first."""

import re

from ..page import Request
from ..rows import Rows
from ..scan import in_turns, spread
from . import evidence
from .nesting import LOOSE, NestedPage, Nesting
from .rarity import rare_fields

_INDENT = re.compile(r"((?>[ \t\xa0│├└─┬]|[|`+\\](?=[-\s])|--)*+)(?:(- |</)|(\s*$))?")
_TELLING = re.compile(
    r"\W*(?:name|title|id|kind|message|summary|state|status|severity|phase)\"?:\s+\S", re.IGNORECASE
)
_NAME = re.compile(r"\W*(?:name|title|id)\"?:\s+\S", re.IGNORECASE)
_RECORD_ROWS = 200
_NOTHING = re.compile(r"\W*$|\s*</")


def _depth(line: str) -> int | None:
    """YAML may put a list's items at the indentation of its key. A closing tag is inside what it closes."""
    found = _INDENT.match(line)
    if found is None or found[3] is not None:
        return None
    return len(found[1]) * 2 + bool(found[2])


def fit_tree(text: str, request: Request) -> str:
    rows = Rows(text, request.budget)
    page = NestedPage(rows, request)
    nesting = page.nesting = Nesting(rows, _depth)

    def identified(row: int) -> list[int]:
        """A row, and the first name in the nearest record around it that has one."""
        around = nesting.parent(row)
        while around is not None and row - around < _RECORD_ROWS:
            inside = nesting.subtree(around)[:_RECORD_ROWS]
            if names := [near for near in inside if _NAME.match(rows[near])]:
                return [row, min(names, key=nesting.depths.__getitem__)]
            around = nesting.parent(around)
        return [row]

    asked = list(request.focus.rows(rows, over=0.4))
    page.take(map(identified, asked), 0.4)
    page.take_rows(in_turns(nesting.subtree(row) for row in asked[:5]), 0.35)
    page.take((identified(rows.row_at(offset)) for offset in rare_fields(rows.blocks())[:20]), 0.15)
    suspects = sorted(
        {
            row
            for stem in ("fail", "error", "unmet", "invalid")
            for row in spread(rows.holding(stem, any_case=True), 200)
        }
    )
    page.take((identified(row) for row in suspects if evidence.reports_failure(rows[row])), 0.15)
    page.take_rows(_by_level(rows, nesting, limit=2 * request.budget))
    page.take_rows(range(len(rows)))
    return page.render()


def _by_level(rows: Rows, nesting: Nesting, limit: int) -> list[int]:
    """Shallow rows first, and among them the first children of every parent. Names count as shallower."""
    depths = nesting.depths
    chosen: list[int] = []
    for depth in sorted(set(depths) - {LOOSE}):
        row = depths.find(depth)
        while row >= 0 and len(chosen) < limit:
            chosen.append(row)
            row = depths.find(depth, row + 1)
    levels: dict[int | None, int] = {None: 0}
    children: dict[int | None, int] = {}
    order: dict[int, tuple[float, int]] = {}
    for row in chosen:
        parent = nesting.parent(row)
        levels[row] = levels.get(parent, 0) + 1
        children[parent] = children.get(parent, 0) + 1
        if not _NOTHING.match(rows[row]):
            # It comes with the first of its values.
            is_bare_key = rows[row].endswith(":") and levels[row] > 2
            order[row] = (levels[row] + is_bare_key - 1.5 * bool(_TELLING.match(rows[row])), children[parent])
    return sorted(order, key=order.__getitem__)
