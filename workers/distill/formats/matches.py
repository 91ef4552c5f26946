"""Distil the output of a search for text or for files: every file or folder with its count, then lines from each."""

import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice

from ..page import Request, counted, longest_fit, notice
from ..rows import Rows, without_colours
from ..scan import in_turns, sample
from .code import COMMENT, DEFINITION, IMPORT
from .nesting import NestedPage, Nesting

_PATH = r"(?:[A-Za-z]:\\)?(?=[^\s:]*[A-Za-z_])[^\s:\"'(\[{<]++(?: [^\s:]++){0,3}?"
MATCH = re.compile(rf"(?![^\s:]+?\.\w+-\d+-)((?=[^:]*[/.\\]|\w++:\d+:){_PATH}):(?>\d++:)*+")
CONTEXT = re.compile(r"[^\s:]+?-\d+-|--$")
PATH_ALONE = re.compile(r"([^\s:\"<|]*[/\\]|)[^\s:\"<|/\\]+(?: [^\s:/]+){0,3}/?$")
NUMBERED = re.compile(r" *(?:Line )?\d+(?::(?!\d\d:|\d+ )|-(?!\d))")  # A match below the name of its file.
_CANDIDATES = 20  # Lines of each group, at least, that are considered.
_MAX_GROUPS = 20_000
_ROW_BUDGET = 1300  # Rows are cut as for this budget: what matters in a match is short.
_OVERFLOW = "…"


@dataclass(eq=False, slots=True)
class _Group:
    """The matches in a file, or the paths in a folder."""

    name: str
    count: int = 0
    rows: list[int] = field(default_factory=list[int])


class _Listing:
    """Markers here give counts and no line numbers, which a reader would take for lines of the files."""

    def __init__(self, rows: Rows, request: Request, of_paths: bool) -> None:
        self._rows = rows
        self._of_paths = of_paths
        self._groups: dict[str, _Group] = {}
        self._others = _Group("")  # Lines of context, and whatever else is no match.
        previous = self._others
        for row, line in rows.lines():
            name = self._name(line)
            if name is not None and name != previous.name:
                name = name if name in self._groups or len(self._groups) < _MAX_GROUPS else _OVERFLOW
                previous = self._groups.setdefault(name, _Group(name))
            group = self._others if name is None else previous
            group.count += 1
            if len(group.rows) < _CANDIDATES + request.budget // (
                25 if of_paths else 10 * len(self._groups) + 1
            ):
                group.rows.append(row)
        total = self._amount(sum(group.count for group in self._groups.values()))
        remark = f"In all: {total}. Search it for a path to get its lines." * (request.budget >= 800)
        self._notice = notice(request.ref, ["colour codes"] * rows.had_colours, remark)
        # The folder that stands for a group, where its name has no room.
        self._summed: dict[_Group, str] = {}

    def _name(self, line: str) -> str | None:
        if self._of_paths:
            return (_folder(line.rstrip("/\n")) or "./") if line.strip() else None
        found = MATCH.match(line)
        return found[1] if found else None

    def _group_of(self, row: int) -> _Group:
        name = self._name(self._rows.raw(self._rows.line_start(row)))
        return self._others if name is None else self._groups.get(name) or self._groups[_OVERFLOW]

    def plan(self, room: int) -> None:
        """Name every group if that fits. If not, leave some of the room for lines."""
        self._open_folders(room)
        if self._summed:
            self._open_folders(room * 2 // 3)

    def _open_folders(self, room: int) -> None:
        """Replace the sum of a folder by its contents while they fit, the shallow and the large first."""
        self._summed = dict.fromkeys(self._groups.values(), "")
        room -= len(self.render([]))
        waiting = [(0, 0, "", list(self._groups.values()))]
        while waiting:
            depth, _, folder, groups = heapq.heappop(waiting)
            below: defaultdict[str, list[_Group]] = defaultdict(list)
            for group in groups:
                below[group.name[: group.name.find("/", len(folder)) + 1] or folder].append(group)
            named = below.pop(folder, [])
            cost = len(self._names(named))
            if cost <= room:
                room -= cost
                for group in named:
                    del self._summed[group]
            cost = sum(len(self._sum(name, inside)) + 1 for name, inside in below.items())
            cost -= len(self._sum(folder, groups)) * (not named or named[0] not in self._summed)
            if cost <= room:
                room -= cost
                for name, inside in below.items():
                    self._summed.update(dict.fromkeys(inside, name))
                    heapq.heappush(waiting, (depth + 1, -len(inside), name, inside))

    def candidates(self) -> Iterator[int]:
        """A line of each named group in turn, and of each its most telling line first."""
        seen: Counter[str] = Counter()

        def rank(row: int) -> tuple[int, int]:
            text = self._matched_text(row)
            kind = 0 if DEFINITION.match(text) else 2 if IMPORT.match(text) or COMMENT.match(text) else 1
            return kind, seen[text]

        def telling(group: _Group) -> Iterator[int]:
            for row in group.rows if self._of_paths else sorted(group.rows, key=rank):
                seen[self._matched_text(row)] += 1
                yield row

        remarks = [
            row for row in self._others.rows if self._rows[row].strip() and not CONTEXT.match(self._rows[row])
        ]
        named = [group for group in self._groups.values() if group not in self._summed]
        summed = (group.rows[0] for group in self._summed if not self._of_paths)
        return chain(remarks[:3], in_turns(map(telling, named)), summed)

    def _matched_text(self, row: int) -> str:
        found = MATCH.match(self._rows[row])
        return self._rows[row][found.end() if found else 0 :].strip()

    def render(self, picks: Sequence[int]) -> str:
        kept: defaultdict[_Group, list[int]] = defaultdict(list)
        for row in sorted(picks):
            kept[self._group_of(row)].append(row)
        # A group with lines to show stands alone, and the others share a marker for each folder.
        entries: defaultdict[tuple[str, str], list[_Group]] = defaultdict(list)
        for group in self._groups.values():
            if group in kept:
                entries["lines", group.name].append(group)
            elif group in self._summed:
                entries["sum", self._summed[group]].append(group)
            else:
                entries["names", _folder(group.name)].append(group)
        lines = [self._notice]
        for (form, name), groups in entries.items():
            if form == "lines":
                lines += self._lines(
                    groups[0], kept[groups[0]], "more here" if self._of_paths else "more in this file"
                )
            else:
                lines.append(self._sum(name, groups) if form == "sum" else self._names(groups))
        return "\n".join(
            [*lines, *self._lines(self._others, kept[self._others], "lines of context or other text"), ""]
        )

    def _lines(self, group: _Group, rows: list[int], rest: str) -> list[str]:
        return [
            *map(self._show, rows),
            *([f"[… {group.count - len(rows)} {rest}]"] * (group.count > len(rows))),
        ]

    def _show(self, row: int) -> str:
        start = self._rows.line_start(row)
        text = self._rows[start] + ("" if row == start else "[…]" * (row > start + 1) + self._rows[row])
        return text.replace("\r", " ") + "[…]" * self._rows.continues(row + 1)

    def _names(self, groups: list[_Group]) -> str:
        if self._of_paths:
            return "".join(f"[… {self._amount(group.count)} in {group.name}]" for group in groups)
        return (
            "[… matches in " + ", ".join(f"{group.name} ({group.count})" for group in groups) + "]"
            if groups
            else ""
        )

    def _sum(self, folder: str, groups: list[_Group]) -> str:
        amount = self._amount(sum(group.count for group in groups))
        is_counted = not self._of_paths and all(group.name != _OVERFLOW for group in groups)
        files = f" in {counted(len(groups), 'other file')}" * is_counted
        return f"[… {amount}{files}{f' under {folder}' * bool(folder)}]"

    def _amount(self, count: int) -> str:
        return counted(count, "path") if self._of_paths else counted(count, "match", "matches")


def _folder(path: str) -> str:
    return path[: path.rfind("/") + 1]


class _Grouped(NestedPage):
    def marker(self, first: int, last: int) -> str:
        return f"[… {last - first + 1} more]\n"

    def part_marker(self, line: int) -> str:
        return "[…]"


def fit_matches(text: str, request: Request) -> str:
    lines = without_colours(sample(text)).split("\n")
    if sum(bool(NUMBERED.match(line)) for line in lines) <= len(lines) / 3:
        return _fit_listing(text, request, of_paths=False)
    rows = Rows(text, _ROW_BUDGET)
    page = _Grouped(rows, request)
    page.nesting = Nesting(rows, lambda line: bool(NUMBERED.match(line)) if line.strip("-\n") else None)
    files = [found.start() for found in islice(re.finditer(b"\0", page.nesting.depths), request.budget // 10)]
    page.take_rows(request.focus.rows(rows, over=0.5), 0.5)
    page.take_rows(files)
    page.take_rows(in_turns(map(page.nesting.subtree, files)))
    page.take_rows(range(len(rows)))
    return page.render()


def _fit_listing(text: str, request: Request, of_paths: bool) -> str:
    budget = request.budget
    rows = Rows(text, _ROW_BUDGET)
    listing = _Listing(rows, request, of_paths)
    asked: dict[int, int] = {}  # One part of each line, by the line's first row.
    spent = 0
    for row in request.focus.rows(rows, over=0.5):
        if spent < budget // 2:
            asked.setdefault(rows.line_start(row), row)
            spent += len(rows[row]) + 25
    listing.plan(max(budget - spent, budget // 2))
    picks = [*asked.values(), *(row for row in islice(listing.candidates(), budget // 8) if row not in asked)]
    return longest_fit(picks, listing.render, budget)


def fit_paths(text: str, request: Request) -> str:
    return _fit_listing(text, request, of_paths=True)
