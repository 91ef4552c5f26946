"""Text measured and cut in UTF-16 units, as JavaScript callers count it."""

from bisect import bisect_right
from collections.abc import Callable

from .. import errors
from ..codec import Json, to_json
from ..errors import Fault
from . import pi_cursors
from .pi_api import PagedOutcome
from .pi_tools import PagedArgs


def units(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode("utf-16-le", "surrogatepass")) // 2


class Utf16:
    def __init__(self, text: str) -> None:
        self._data = text.encode("utf-16-le", "surrogatepass")
        self.length = len(self._data) // 2

    def cut(self, start: int, most: int) -> str:
        """Up to `most` units, one fewer if that would split a surrogate pair."""
        if not 0 <= start <= self.length or self._inside_pair(start):
            raise Fault(
                errors.INVALID_TEXT_OFFSET,
                f"Offset {start} is outside the text or inside a surrogate pair; "
                f"give the start of a character, from 0 to {self.length}.",
            )
        end = min(start + most, self.length)
        end -= self._inside_pair(end)
        return self._data[2 * start : 2 * end].decode("utf-16-le", "surrogatepass")

    def fit(self, start: int, budget: int, wrap: Callable[[str], Json]) -> tuple[Json, int | None]:
        """The longest piece whose wrapped JSON fits the budget, and where the rest starts, if any."""
        most = self.cut(start, budget)
        tried = range(len(most) + 1)
        fitting = bisect_right(tried, budget, key=lambda size: units(to_json([wrap(most[:size])]))) - 1
        if fitting < min(1, len(most)):
            raise Fault(
                errors.TEXT_BUDGET_TOO_SMALL, "No text fits beside the item's own fields; raise max_chars."
            )
        end = start + units(most[:fitting])
        return wrap(most[:fitting]), end if end < self.length else None

    def _inside_pair(self, at: int) -> bool:
        if not 0 < at < self.length:
            return False
        return self._data[2 * at - 1] & 0xFC == 0xD8 and self._data[2 * at + 1] & 0xFC == 0xDC


def page_text(text: str, scope: str, args: PagedArgs, outcome: PagedOutcome) -> tuple[str, bool]:
    """One page of a fixed text, such as shell output, and whether that is all. `outcome` is told where it lies.

    `scope` ties cursors to the text: a request ID will do.
    """
    whole = Utf16(text)
    start = 0 if args.cursor is None else pi_cursors.decode([scope, whole.length], args.cursor, int)
    piece = whole.cut(start, max(args.max_chars, 2))
    end = start + units(piece)
    outcome.text_offset, outcome.total_text_units = start, whole.length
    outcome.next_cursor = pi_cursors.encode([scope, whole.length], end) if end < whole.length else None
    return piece, end - start == whole.length
