"""Distil HTML: extract its readable blocks, remember where they were, and rank them as prose.

`html.parser` is several times too slow for this. Every repeat in the patterns here either is
possessive or runs to the end of the text when it finds no closing tag, so none scans twice.
"""

import html
import re
from array import array
from itertools import islice

from ..page import Request, line_range
from ..rows import Rows
from ..scan import LineNumbers
from .logs import fit_log
from .markdown import Document
from .prose import ProsePage, fill, windows

_UNREAD = "script|style|template|nav"
_BLOCKS = (
    "p|div|li|tr|br|h[1-6r]|[uod]l|d[dt]|pre|table|title|section|article|main|header|footer|aside"
    f"|blockquote|figcaption|option|body|{_UNREAD}"
)
_TAG = r"""<(?:!--[^\0]*?(?:-->|(?=\0)|\Z)|[a-z/!?](?>[^\0<>"]++|"[^\0<"]*+"|")*+>)"""
_UNREAD_ELEMENT = "|".join(rf"<{name}[\s>].*?(?:</{name}\s*+>|\Z)" for name in _UNREAD.split("|"))
_FLAGS = re.DOTALL | re.IGNORECASE | re.ASCII
# The groups of a block: the tags before it, then an unread element or its text.
_BLOCK = re.compile(
    rf"((?>\s++|(?!<(?:{_UNREAD})[\s>]){_TAG})*+)"
    rf"(?:({_UNREAD_ELEMENT})|(.(?>[^<]++|(?!</?(?:{_BLOCKS})[\s/>])(?:{_TAG}|<))*+)|\Z)",
    _FLAGS,
)
_CELL = re.compile(r"</t[dh]>\s*+(?=<t[dh])", _FLAGS)
_INLINE = re.compile(_TAG, _FLAGS)
_HEADING = re.compile(r"<(?:h([1-6])|title)[\s>]", _FLAGS)
_LONG_REFERENCE = re.compile(r"&#(?=\d{10})")  # `html.unescape` raises on thousands of digits.
_MARKED_HEADING = re.compile(r"\n#{1,6} ")
_BATCH = 500


class _HtmlPage(ProsePage):
    """Its lines are blocks of the page, and its markers give the lines that they had in the source."""

    def __init__(self, document: Document, request: Request, source: str, offsets: "array[int]") -> None:
        super().__init__(document, request, ["markup"])
        self._numbers = LineNumbers(source)
        self._offsets = offsets

    def marker(self, first: int, last: int) -> str:
        start, end = self._offsets[first * 2], self._offsets[last * 2 + 1]
        return f"[… {line_range(self._numbers.at(start), self._numbers.at(end - 1))}]\n"

    def gap(self, rows: range) -> str:
        return self.markers(rows)  # An empty line stands for an element that was not read.


def fit_html(text: str, request: Request) -> str:
    readable, offsets = _extract(text)
    if not readable.strip():
        return fit_log(text, request)
    rows = Rows(readable, request.budget, sentences=True)
    del readable
    document = Document(rows, request.budget)
    for row in rows.matching(_MARKED_HEADING):
        document.add_heading(row, rows[row].index(" "))
    for window in windows(document, request):
        document.read_lines(window)
    return fill(_HtmlPage(document, request, text, offsets), request)


def _extract(text: str) -> tuple[str, "array[int]"]:
    """A line for each block, and the offsets at which each starts and ends in the source."""
    # NUL is free to separate blocks once it is replaced.
    found = (block for block in _BLOCK.finditer(text.replace("\0", " ")) if block.lastindex != 1)
    offsets = array("I")
    parts: list[str] = []
    while batch := list(islice(found, _BATCH)):
        lines = _readable([block[3] or "" for block in batch])
        for index, block in enumerate(batch):
            offsets.extend((block.end(1), block.end()))
            if lines[index] and (heading := _HEADING.search(block[1])):
                lines[index] = f"{'#' * int(heading[1] or 1)} {lines[index]}"
        parts.append("\n".join(lines) + "\n")
    return "".join(parts), offsets


def _readable(bodies: list[str]) -> list[str]:
    """The text of each block. They are converted as one string, which is much faster."""
    text = _INLINE.sub("", _CELL.sub(" | ", "\0".join(bodies)))
    text = html.unescape(_LONG_REFERENCE.sub("&amp;#", text))
    return list(map(str.strip, " ".join(text.split()).split("\0")))
