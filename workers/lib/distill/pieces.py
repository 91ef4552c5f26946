"""Cut text into pieces that are small enough to keep or omit whole."""

import re
from bisect import bisect_right
from collections.abc import Callable
from itertools import filterfalse

# Some tools print the escape character as "^[".
_COLOURS = (re.compile(r"\x1b\[[0-9;:?]{0,40}+[A-Za-z]"), re.compile(r"\^\[\[[0-9;]{0,40}+m"))


def without_colours(text: str) -> str:
    for pattern in _COLOURS:
        text = pattern.sub("", text)
    return text


def split_lines(text: str) -> list[str]:
    """Split on LF only. CRLF counts as one ending, and the last ending starts no line."""
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n")


class Pieces:
    """A row of `texts` is a whole line, a part of a long one, or one frame of a progress bar.

    `source` maps a line's index to its first and last line in the original, for text that was
    extracted from markup.
    """

    def __init__(
        self, lines: list[str], budget: int, source: Callable[[int], tuple[int, int]] | None = None
    ) -> None:
        self.source = source
        self.texts: list[str] = []
        self._continuations: list[int] = []

        width = min(240, budget // 8)
        longest = width * 5 // 4
        # Cut after a CR, else after a sentence, else after a word, else anywhere.
        cut = re.compile(
            rf"[^\r]{{0,{longest}}}+(?:\r|\Z)|.{{{width // 4},{width}}}(?:[.!?] |\u3002)"
            rf"|.{{{width // 2},{width}}} |.{{{width}}}"
        )
        done = 0
        for index in [index for index, line in enumerate(lines) if len(line) > longest or "\r" in line]:
            self.texts += lines[done:index]
            first = len(self.texts)
            self.texts += filter(None, cut.findall(lines[index]))
            self._continuations += range(first + 1, len(self.texts))
            done = index + 1
        self.texts += lines[done:]

    def line(self, row: int) -> int:
        """The index of the line that a row belongs to."""
        return row - bisect_right(self._continuations, row)

    def continues(self, row: int) -> bool:
        """Whether a row is a later part of the line before it."""
        return row > 0 and self.line(row) == self.line(row - 1)

    def first_rows(self) -> list[int]:
        """The row at which each line starts."""
        return list(filterfalse(set(self._continuations).__contains__, range(len(self.texts))))

    def span(self, first: int, last: int) -> tuple[int, int]:
        """The 1-based range in the original of the lines with these indexes."""
        if self.source is None:
            return first + 1, last + 1
        return self.source(first)[0], self.source(last)[1]
