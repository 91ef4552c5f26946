"""Other people's text, made fit for a terminal."""

import re
from collections.abc import Iterable, Sequence

_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_GAP = "\n[…]\n"


def printable(text: str) -> str:
    """Other people's text, with nothing left in it that a terminal would obey."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], _COLOUR.sub("", text.replace("\r\n", "\n")))


def one_line(value: object, width: int = 0) -> str:
    text = " ".join(printable("-" if value is None else str(value)).split())
    return f"{text[: width - 1]}…" if 0 < width < len(text) else text


def both_ends(text: str, most: int) -> str:
    """A text that is too long loses its middle, since an error often has its cause in the last line."""
    if len(text) <= most:
        return text
    head = most // 3
    return f"{text[:head]}{_GAP}{text[head + len(_GAP) - most :]}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def listed(names: Sequence[str], most: int = 10) -> str:
    """The first few, and how many more there are."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(one_line(name) for name in names[:most]) + more


def table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [list(heads), *([one_line(cell) for cell in row] for row in rows)]
    widths = [max(len(row[column]) for row in cells) for column in range(len(heads))]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
