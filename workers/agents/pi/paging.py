"""Filling one page of a view within a count and a size."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from ....bus.codec import Json, to_json
from ....bus.contracts.pi_text import Utf16, units


@dataclass(frozen=True)
class Items:
    """A view's items, loaded only when asked for."""

    total: int
    get: Callable[[int], Json]


class Place(NamedTuple):
    item: int
    char: int = 0  # Above zero inside an item that is sent in fragments.


def fill(items: Items, start: Place, limit: int, budget: int) -> tuple[list[Json], Place | None]:
    """A page whose JSON array is at most `budget` UTF-16 units, and where the next page starts."""
    page: list[Json] = []
    position, room = start.item, budget - 1
    while position < items.total and len(page) < limit:
        item = items.get(position)
        encoded = to_json(item)
        room -= units(encoded) + 1
        if room < 0 and page:
            break
        if room < 0 or start.char:
            fragment, rest = _fragment(item, encoded, start.char, budget)
            if rest is not None:
                return [fragment], Place(position, rest)
            page, position = [fragment], position + 1
            break
        page.append(item)
        position += 1
    return page, Place(position) if position < items.total else None


def _fragment(item: Json, encoded: str, start: int, budget: int) -> tuple[Json, int | None]:
    whole = Utf16(encoded)
    fields = {"entry_id": item.get("entry_id"), "char_offset": start, "total_chars": whole.length}
    return whole.fit(start, budget, lambda piece: fields | {"json_fragment": piece})
