"""Distil a table: its header, how many rows it has, the rows that differ, and a sample of the others."""

import csv
import re
from array import array
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

from ..page import Page, Request, counted
from ..rows import Rows
from ..scan import in_turns, scattered, spread
from .logs import fit_log
from .rarity import Column, rare_places

ALIGNED = " "
_RULE = re.compile(r"[-=+|: ]*-{3}[-=+|: ]*$")
_GUTTER = re.compile(r"\s{2,}")
_CAPITALS = re.compile(r"\s*(?:[A-Z%][A-Z\d%()/_.:-]*\s+){2,}[A-Z%][A-Z\d%()/_.:-]*\s*$")
_NAME = re.compile(r"\s*[^\d\s\[{<][^\n;=]{0,60}$|\s*\d{0,4}\s*$")
_BATCH_CELLS = 16_000
_MAX_COLUMNS = 100


def delimiter_of(head: str) -> str | None:
    """What separates the cells, if a text starts with a header and rows of the same width."""
    lines = head.splitlines(keepends=True)[:-1][:200]
    if len(lines) < 4:
        return None
    for delimiter in ",\t;|":
        with suppress(csv.Error):
            header, *records = csv.reader(lines, delimiter=delimiter)
            alike = sum(len(record) == len(header) for record in records)
            named = len(header) > 1 and all(map(_NAME.match, header)) and not header[0].strip().isdigit()
            if named and alike >= max(3, 0.9 * len(records) - 1) and records[0] != header:
                return delimiter
    if sum(not line.strip() for line in lines) > len(lines) / 20:  # Paragraphs, under a title in capitals.
        return None
    is_ruled = _RULE.match(lines[1].rstrip()) and len(lines[1].split()) > 1
    return ALIGNED if is_ruled or _CAPITALS.match(lines[0]) else None


def _lines(rows: Rows) -> Iterator[str]:
    parts: list[str] = []
    for text in chain.from_iterable(rows.batches()):
        parts.append(text)
        if text[-1] == "\n":
            yield "".join(parts).replace("\r", " ")
            parts.clear()


def _records(rows: Rows, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each record with the line after its last. A quoted cell may hold line breaks."""
    if delimiter == ALIGNED:
        splits_anywhere = len(_GUTTER.split(rows[0].strip())) < len(rows[0].split()) - 1
        split = str.split if splits_anywhere else _GUTTER.split
        return enumerate((split(line.strip()) for line in _lines(rows)), 1)
    reader = csv.reader(
        _lines(rows), delimiter=delimiter, quoting=csv.QUOTE_MINIMAL if delimiter in ",;" else csv.QUOTE_NONE
    )
    return ((reader.line_num, cells) for cells in reader)


class _Survey:
    """Reads every record once. Records are known by their index, which is 0 for the header."""

    def __init__(self, rows: Rows, delimiter: str) -> None:
        records = _records(rows, delimiter)
        end, header = next(records)
        self.starts = array("I", [0, end])  # The first line of each record, and the end.
        self.count = 0
        self.ragged: list[int] = []
        self.columns = [Column() for _ in header[:_MAX_COLUMNS]]
        self._extremes: dict[int, list[tuple[float, int]]] = {}
        while batch := list(islice(records, max(10, _BATCH_CELLS // (len(header) + 8)))):
            alike: dict[int, list[str]] = {}
            for index, (_, cells) in enumerate(batch, len(self.starts) - 1):
                # Blank lines, the rule under the header and a closing "(12 rows)" are no rows.
                if len(cells) < min(2, len(header)) or (index == 1 and _RULE.match("".join(cells))):
                    continue
                self.count += 1
                if len(cells) == len(header) or delimiter == ALIGNED:
                    alike[index] = cells
                elif len(self.ragged) < 5:
                    self.ragged.append(index)
            self.starts.extend(end for end, _ in batch)
            for number, values in enumerate(islice(zip(*alike.values(), strict=False), len(self.columns))):
                self._add(number, values, list(alike))

    def _add(self, number: int, values: tuple[str, ...], places: list[int]) -> None:
        column = self.columns[number]
        for value, count in () if column.is_varied else Counter(values).items():
            column.add(value, count, (at for at, other in zip(places, values, strict=True) if other == value))
        with suppress(ValueError):  # Not a column of numbers.
            numbers = [(float(value), at) for value, at in zip(values, places, strict=True) if value]
            numbers += self._extremes.get(number, [])
            self._extremes[number] = [max(numbers), min(numbers)]

    def extremes(self) -> list[int]:
        """The records with the greatest and the least number of each column."""
        return [at for pair in self._extremes.values() for _, at in pair]


class _Table(Page):
    def __init__(self, rows: Rows, request: Request, survey: _Survey) -> None:
        super().__init__(
            rows, request, remark=f"The table has {counted(survey.count, 'row')} under its header."
        )
        self._starts = survey.starts

    def record(self, index: int) -> range:
        """The rows of a record. Only the start of one that would crowd out the others."""
        rows = range(self.rows.first_row(self._starts[index]), self.rows.first_row(self._starts[index + 1]))
        return rows if self.rows.length(rows) < self.budget // 4 else rows[:2]

    def record_at(self, row: int) -> int:
        return bisect_right(self._starts, self.rows.line(row)) - 1

    def needs(self, row: int) -> Iterable[int]:
        return [self.rows.line_start(row), self.rows.first_row(self._starts[self.record_at(row)])]


def fit_table(text: str, request: Request) -> str:
    rows = Rows(text, request.budget)
    try:
        survey = _Survey(rows, delimiter_of(text[:16_000]) or ",")
    except csv.Error:  # A cell is larger than the reader allows.
        return fit_log(text, request)
    table = _Table(rows, request, survey)
    records = range(len(survey.starts) - 1)

    table.take(map(table.record, [*records[:2], records[-1]]))
    asked = request.focus.rows(rows, over=0.5)
    table.take(([row, *table.record(table.record_at(row))] for row in asked), 0.8)
    table.take(map(table.record, [*survey.ragged, *rare_places(survey.columns)]), 0.5)
    table.take(map(table.record, survey.extremes()), 0.15)
    table.take(map(table.record, in_turns(column.examples() for column in survey.columns)), 0.2)
    table.take(map(table.record, records[:10]), 0.15)
    table.take(map(table.record, scattered(spread(records, request.budget // 10))))
    return table.render()
