"""Find the records that differ: those with a rare value in a column whose values mostly repeat."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice

from ..scan import occurrences

# A short field, as JSON or YAML writes it.
_FIELD = re.compile(
    r"""((?<![\w-])([A-Za-z_][\w-]{0,40}+)"?+:\s{0,40}+\[?+\s{0,40}+"""
    r"""(?:"[^"\\\n]{0,40}+"|[\w.-]{1,40}+(?=[,}\]\r\n])))"""
)
_MAX_VALUES = 40  # A column with more holds names or measurements, of which each is rare.
_MAX_COLUMNS = 5000
_PLACES = 20  # For each value.
_RARE_SHARE = 0.15


class Column:
    """How often each value occurs, and the first places at which it does."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._places: defaultdict[str, list[int]] = defaultdict(list)

    @property
    def is_varied(self) -> bool:
        return len(self._counts) > _MAX_VALUES

    def add(self, value: str, count: int, places: Iterable[int]) -> None:
        if not self.is_varied:
            self._counts[value] += count
            self._places[value] += islice(places, _PLACES - len(self._places[value]))

    def examples(self) -> list[int]:
        """A place for each value."""
        return [] if self.is_varied else [places[0] for places in self._places.values()]

    def surprises(self) -> Iterator[tuple[float, int]]:
        """The places of rare values, each with how much it stands out. Each repeat does so less."""
        total = self._counts.total()
        if not total or self.is_varied or len(self._counts) > total / 4:
            return
        usual = sum(count * math.log(total / count) for count in self._counts.values()) / total
        for value, count in self._counts.items():
            surprise = math.log(total / count) - usual
            if count <= total * _RARE_SHARE and surprise > 1:
                yield from (
                    (surprise / (1 + n / 4) / (1 + usual), at) for n, at in enumerate(self._places[value])
                )


def rare_places(columns: Iterable[Column]) -> list[int]:
    """The most surprising first."""
    found = sorted((pair for column in columns for pair in column.surprises()), key=lambda pair: -pair[0])
    return list(dict.fromkeys(place for _, place in found))


def rare_fields(blocks: Iterable[tuple[int, str]]) -> list[int]:
    """The offsets of rare values in a text with named fields. Fields of one name make a column."""
    columns: defaultdict[str, Column] = defaultdict(Column)
    for base, block in blocks:
        for (field, name), count in Counter[tuple[str, str]](_FIELD.findall(block)).items():
            if (name in columns or len(columns) < _MAX_COLUMNS) and not columns[name].is_varied:
                columns[name].add("".join(field.split()), count, _places(block, base, field))
    return rare_places(columns.values())


def _places(block: str, base: int, field: str) -> Iterator[int]:
    """Where a field ends. Its text may also be the start, or the end, of another field."""
    for at in occurrences(block, field):
        if (found := _FIELD.match(block, at)) and found[1] == field:
            yield base + found.end() - 1
