"""Distil diffs and commit logs: every commit's subject, every file with its counts, then the telling changes."""

import math
import re
from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from heapq import merge
from itertools import chain, groupby, zip_longest

from ..page import Page, Request, first_after, last_before
from ..rows import Rows
from ..scan import in_turns
from .code import COMMENT, DEFINITION, IMPORT

COMMIT = re.compile(
    r"\n(?:[*|\\/ ]*\*[| ]*)?(?:commit [0-9a-f]{7,}+|changeset: +\d+:|From [0-9a-f]{40} |r\d+ \| )"
)
ONE_LINE_COMMIT = re.compile(r"\n[0-9a-f]{7,40} \S")
_GIT_FILE = re.compile(r"\n(?:diff |Only in )")
_GENERATED = re.compile(r"[.-]lock\b|\.(?:sum|snap|map|svg|min\.\w+)\b|\b(?:vendor|dist|node_modules)/")
_SECONDARY = re.compile(r"\b(?:tests?|specs?|docs?|fixtures)\b|\btest_|_test\.|\.(?:md|rst|txt)\b")
_DETAILS = ("new file", "deleted file", "Binary ", "old mode", "new mode")
_GRAPH = " |\\/"
_READ_ROWS = 30_000
_LONGEST_QUIET_GAP = 30
_TURN = 2  # Lines of each side of a change that are kept together.


class _Diff(Page):
    """A line stands under its hunk, a hunk under its file, and a file under its commit and its subject."""

    def __init__(self, rows: Rows, request: Request) -> None:
        self.files = rows.matching(_GIT_FILE) or _plain_files(rows)
        remark = (
            "[+A -R] counts a file's added and removed lines."
            if self.files and request.budget >= 1000
            else ""
        )
        dropped = ["most unchanged lines", "index and ---/+++ lines"] if self.files else []
        super().__init__(rows, request, dropped, remark)
        self._is_one_line = ONE_LINE_COMMIT.match("\n" + rows[0]) is not None
        self.commits = rows.matching(ONE_LINE_COMMIT if self._is_one_line else COMMIT)
        self.hunks = rows.holding("\n@@")
        self._counts: dict[int, str] = {}

    @cached_property
    def _sections(self) -> Sequence[int]:
        return array("I", merge(self.commits, self.files))

    def section(self, start: int) -> range:
        """The rows of a file, or those of a commit before its first file."""
        return range(start, first_after(self._sections, start, len(self.rows)))

    def needs(self, row: int) -> Iterable[int]:
        if self.rows.continues(row):
            return [self.rows.line_start(row)]
        commit, file = last_before(self.commits, row + 1), last_before(self.files, row + 1)
        if row == commit:
            return self.subject(commit)
        if row == file:
            paired = [self.rows.whole_line(row).stop] if self.rows[row].startswith("--- ") else []
            return [*self.rows.whole_line(row), *paired, *([commit] if commit >= 0 else [])]
        hunk = last_before(self.hunks, row + 1)
        above = max(commit, file, -1 if row == hunk else hunk)
        return [above] if above >= 0 else []

    def show(self, row: int) -> str:
        text = super().show(row)
        file = last_before(self.files, row + 1)
        if file < 0 or not text.endswith("\n") or self.rows.whole_line(file)[-1] != row:
            return text
        if file not in self._counts:
            self._counts[file] = self._count(file)
        return text[:-1] + self._counts[file] + "\n"

    def gap(self, rows: range) -> str:
        """A marker for each run of context would take more room than the changes."""
        is_whole = len(rows) <= _LONGEST_QUIET_GAP and self.rows.are_whole_lines(rows)
        return "" if is_whole and all(map(self._is_quiet, rows)) else super().gap(rows)

    def _is_quiet(self, row: int) -> bool:
        file = last_before(self.files, row + 1)
        if file < 0 or file == row or last_before(self.commits, row + 1) > file:
            return False
        text = self.rows[self.rows.line_start(row)]
        if last_before(self.hunks, row + 1) > file:
            return text[:1] in ("", " ")
        return text.startswith(("index ", "--- ", "+++ "))

    def _count(self, file: int) -> str:
        body = self.body(file)
        if not body:
            return ""
        added, removed = self.rows.count("\n+", body), self.rows.count("\n-", body)
        return f" [+{added} -{removed}]"

    def body(self, file: int) -> range:
        """The hunks of a file, less the signature that ends a mailed patch."""
        rows = self.section(file)
        signature = (row for row in rows[:-5:-1] if self.rows[row] == "-- " and row + 1 < rows.stop)
        end = next((row for row in signature if self.rows[row + 1][:1].isdigit()), rows.stop)
        return range(first_after(self.hunks, file, end), end)

    def subject(self, commit: int) -> list[int]:
        rows = self.section(commit)[:14]
        if self._is_one_line:
            return []
        named = [row for row in rows if self.rows[row].startswith(("Subject: ", "summary: "))]
        # A mail folds its subject.
        if named and named[0] + 1 in rows and self.rows[named[0] + 1].startswith(" "):
            return [named[0], named[0] + 1]
        blank = next((row for row in rows if not self.rows[row].strip(_GRAPH)), rows.stop)
        return named[:1] or [row for row in range(blank, rows.stop) if self.rows[row].strip(_GRAPH)][:1]

    def authorship(self, commit: int) -> range:
        return range(commit, max(self.subject(commit), default=commit))

    def message(self, commit: int) -> Iterator[range]:
        """The paragraphs of a commit's message, and of its table of files."""
        rows = self.section(commit)[:200]
        for _, group in groupby(rows, key=lambda row: not self.rows[row].strip(_GRAPH)):
            paragraph = list(group)
            if self.rows[paragraph[0]].strip(_GRAPH):
                yield from (range(row, min(row + 6, paragraph[-1] + 1)) for row in paragraph[::6])

    def details(self, file: int) -> list[int]:
        return [row for row in self.section(file)[:5] if self.rows[row].startswith(_DETAILS)]

    def changes(self, files: Sequence[int]) -> Iterator[list[int]]:
        """Groups of changed lines, best first. Each that a file gives makes its next one wait longer."""
        ranked: list[tuple[float, list[int]]] = []
        seen: Counter[str] = Counter()
        for file in files:
            name = self.rows[file]
            weight = 0.02 if _GENERATED.search(name) else 0.6 if _SECONDARY.search(name) else 1.0
            groups = self._groups(self.body(file)[: _READ_ROWS // len(files)])
            for place, (worth, rows) in enumerate(sorted(groups, key=lambda group: -group[0])):
                seen[self.rows[rows[-1]]] += 1  # An edit that is made all over is told by a few examples.
                ranked.append((weight * worth / math.sqrt((1 + place) * seen[self.rows[rows[-1]]]), rows))
        return (rows for _, rows in sorted(ranked, key=lambda group: -group[0]))

    def _groups(self, body: range) -> Iterator[tuple[float, list[int]]]:
        """Removed and added lines together, so that a rewrite shows both of its sides."""
        lines = [(row, self.rows[row]) for row in body if not self.rows.continues(row)]
        removed, added = ({text[1:].strip() for _, text in lines if text[:1] == sign} for sign in "-+")
        moved = removed & added
        for is_change, group in groupby(lines, key=lambda line: line[1][:1] in ("-", "+")):
            run = list(group) if is_change else []
            worths = {row: _worth(text[1:]) * (0.3 if text[1:].strip() in moved else 1) for row, text in run}
            sides = [_in_groups([row for row, text in run if text[0] == sign], worths) for sign in "-+"]
            for place, (old, new) in enumerate(zip_longest(*sides, fillvalue=list[int]())):
                is_small_edit = old and new and len(run) <= 4 * _TURN
                yield (
                    max(worths[row] for row in old + new) * (1.5 if is_small_edit else 1) / (1 + place / 20),
                    old + new,
                )


def _in_groups(rows: list[int], worths: dict[int, float]) -> list[list[int]]:
    """The telling lines of one side in small groups, and then the others."""
    kinds = ([row for row in rows if worths[row] >= 0.5], [row for row in rows if 0 < worths[row] < 0.5])
    return [kind[at : at + _TURN] for kind in kinds for at in range(0, len(kind), _TURN)]


def _worth(line: str) -> float:
    if not any(map(str.isalnum, line)):
        return 0.0
    if COMMENT.match(line) or IMPORT.match(line):
        return 0.2
    return 1.6 if DEFINITION.match(line) else 1.0


def _plain_files(rows: Rows) -> Sequence[int]:
    """Where `---`, `+++` and `@@` follow each other."""
    found = array("I")
    for row in rows.holding("\n+++ "):
        above, below = rows.line_start(max(0, row - 1)), rows.whole_line(row).stop
        if rows[above].startswith("--- ") and below < len(rows) and rows[below].startswith("@@"):
            found.append(above)
    return found


def fit_diff(text: str, request: Request) -> str:
    diff = _Diff(Rows(text, request.budget), request)
    rows, limit = diff.rows, request.budget // 20
    commits, files = diff.commits[:limit], diff.files[:limit]
    asked = list(request.focus.rows(rows, over=0.3))[:limit]

    diff.take_rows(asked, 0.4)
    diff.take(in_turns(_about(diff, row) for row in asked[:5]), 0.3)
    diff.take_rows(commits)
    diff.take_rows(files, 0.45 if len(commits) > 1 else 1)
    diff.take(map(diff.details, files), 0.05)
    diff.take_rows(range(min([*commits[:1], *files[:1]], default=0)), 0.1)
    diff.take(map(diff.authorship, commits), 0.15 if files else 1)
    diff.take(in_turns(map(diff.message, commits)), 0.15 if files else 1)
    diff.take_rows(files, 0.2)
    diff.take(diff.changes([file for file in files if file in diff]))
    diff.take_rows(row for row in range(min(len(rows), request.budget)) if rows[row].strip(_GRAPH))
    return diff.render()


def _about(diff: _Diff, row: int) -> Iterator[Iterable[int]]:
    """What a reader who asked for a row wants next: its commit's message, its file's changes or its neighbours."""
    commit, file = last_before(diff.commits, row + 1), last_before(diff.files, row + 1)
    if commit > file:
        end = first_after(diff.commits, commit, len(diff.rows))
        own = diff.files[bisect_left(diff.files, commit) : bisect_left(diff.files, end)][:50]
        return chain(diff.message(commit), ([file] for file in own), diff.changes(own))
    if file >= 0 and row not in diff.body(file):
        return diff.changes([file])
    nearby = (near for distance in range(1, 15) for near in (row + distance, row - distance))
    return ([near] for near in nearby if max(file, 0) <= near < diff.section(file).stop)
