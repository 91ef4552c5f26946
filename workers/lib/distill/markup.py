"""Distil HTML: extract its readable blocks, remember where they were, and rank them as prose.

`html.parser` is several times too slow for this. Every repeat in the patterns here either is
possessive or runs to the end of the text when it finds no closing tag, so none scans twice.
"""

import html
import re
from array import array
from itertools import accumulate

from .focus import Focus
from .logs import fit_log
from .page import Page
from .pieces import Pieces
from .prose import select_prose
from .scan import LineNumbers

_UNREAD = "script|style|template|nav"
_BLOCKS = (
    "p|div|li|tr|br|h[1-6r]|[uod]l|d[dt]|pre|table|title|section|article|main|header|footer|aside"
    f"|blockquote|figcaption|option|body|{_UNREAD}"
)
_TAG = r"""<(?:!--[^\0]*?(?:-->|(?=\0)|\Z)|[a-z/!?](?:[^\0<>"]++|"[^\0<"]*+"|")*+>)"""
_UNREAD_ELEMENT = "|".join(rf"<{name}[\s>].*?(?:</{name}\s*+>|\Z)" for name in _UNREAD.split("|"))
_FLAGS = re.DOTALL | re.IGNORECASE | re.ASCII
# Splitting on this leaves, for each block: nothing, the tags before it, an unread element, its text.
_BLOCK = re.compile(
    rf"((?:\s++|(?!<(?:{_UNREAD})[\s>]){_TAG})*+)"
    rf"(?:({_UNREAD_ELEMENT})|(.(?:[^<]++|(?!</?(?:{_BLOCKS})[\s/>])(?:{_TAG}|<))*+)|\Z)",
    _FLAGS,
)
_CELL = re.compile(r"</t[dh]>\s*+(?=<t[dh])", _FLAGS)
_INLINE = re.compile(_TAG, _FLAGS)
_HEADING = re.compile(r"<(?:h([1-6])|title)[\s>]", _FLAGS)
_LONG_REFERENCE = re.compile(r"&#(?=\d{10})")  # `html.unescape` raises on thousands of digits.


def fit_html(text: str, ref: str, budget: int, focus: Focus) -> str:
    # NUL is free to separate blocks once it is replaced, as a browser replaces it.
    parts = [part or "" for part in _BLOCK.split(text.replace("\0", "\ufffd"))]
    offsets = array("q", accumulate(map(len, parts)))
    leads, bodies = parts[1::4], parts[3::4]
    while bodies and not bodies[-1] and not parts[len(bodies) * 4 - 2]:
        bodies.pop()
    lines = _readable(bodies)
    if not any(lines):
        return fit_log(text, ref, budget, focus)

    levels: dict[int, int] = {}
    for index, found in enumerate(map(_HEADING.search, leads[: len(lines)])):
        if found and lines[index]:
            levels[index] = int(found[1] or 1)
            lines[index] = f"{'#' * levels[index]} {lines[index]}"

    numbers = LineNumbers(text)

    def source(index: int) -> tuple[int, int]:
        return numbers.at(offsets[index * 4 + 1]), numbers.at(offsets[index * 4 + 3] - 1)

    pieces = Pieces(lines, budget, source)
    page = Page(pieces, ref, budget, "markup")
    rows = pieces.first_rows()
    select_prose(pieces, page, {rows[index]: level for index, level in levels.items()}, budget, focus)
    return page.render()


def _readable(bodies: list[str]) -> list[str]:
    """The text of each block. They are converted as one string, which is much faster."""
    text = _INLINE.sub("", _CELL.sub(" | ", "\0".join(bodies)))
    text = html.unescape(_LONG_REFERENCE.sub("&amp;#", text))
    return list(map(str.strip, " ".join(text.split()).split("\0")))
