"""Text as numbered rows that are small enough to keep or omit whole."""

import re
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, chain

from .scan import blocks, fold

# Some tools print the escape character as "^[".
_COLOURS = (re.compile(r"\x1b\[[0-9;:?]{0,40}+[A-Za-z]"), re.compile(r"\^\[\[[0-9;]{0,40}+m"))
# Who speaks in a transcript, or what a line of a form is about.
LABEL = re.compile(r"(?:\[[\d:.]{4,12}\] )?(?:\*\*)?[A-Z][\w.'()-]*+(?> [\w.'()-]++){0,4}+:(?:\*\*)? (?=\S)")
_SENTENCE_END = (
    r"[.!?](?<![\s.][A-Za-z]\.)(?<!\n\d\.)(?<!\n\d\d\.)(?<!\s\s\d\.)(?<!\b(?:Mr|Ms|Dr|al|vs)\.)"
    r"[\"')\]*”]{0,3}+ ++(?=[^\sa-z])|[\u3002\uff01\uff1f\u0964][”\u300d]?+\n?"
)


def without_colours(text: str) -> str:
    for pattern in _COLOURS:
        text = pattern.sub("", text)
    return text


def _cutter(budget: int, sentences: bool) -> re.Pattern[str]:
    """Matches one row after another."""
    width = min(240, budget // 8)
    longest = width * 5 // 4
    if sentences:
        openings = rf"(?<=\n)(?:#{{1,6}} [^\r\n]{{0,{longest}}}+\n|(?=.{{0,50}}: ){LABEL.pattern})"
        whole = rf"{openings}|[^\r\n]{{0,{longest}}}?(?:[\r\n]|{_SENTENCE_END})"
    else:
        whole = rf"[^\r\n]{{0,{longest}}}+[\r\n]|.{{{width // 4},{width}}}(?:[.!?] |\u3002)"
    return re.compile(rf"{whole}|.{{{width // 2},{width}}} |.{{1,{width}}}")


class Rows:
    """A row is a line, a part of a long one, a frame of a progress bar or, on request, a sentence.

    Lines end at LF or CRLF. Rows are sliced from blocks on demand, because a string for each would
    take many times the size of the text. Each block has one more character in front: an LF if it
    starts a line. So a search for an LF and some text finds the lines that start with that text.
    """

    def __init__(
        self, text: str, budget: int, *, sentences: bool = False, strip: Callable[[str], str] | None = None
    ) -> None:
        self.had_colours = False
        self._blocks: list[str] = []
        self._bases = [0]  # The offset of each block, and of the end.
        self._lines = [0]  # How many lines end before each block.
        self._starts = array("I")
        self._cut = _cutter(budget, sentences)
        lead = "\n"
        for offset, block in blocks(text):
            if offset + len(block) == len(text) and not block.endswith("\n"):
                block += "\n"
            plain = without_colours(block)
            self.had_colours |= len(plain) < len(block)
            plain = (lead + plain).replace("\r\n", "\n")
            self._append(strip(plain) if strip else plain)
            lead = "\n" if block.endswith("\n") else " "

    def _append(self, block: str) -> None:
        self._starts.extend(accumulate(map(len, self._cut.findall(block, 1)), initial=self._bases[-1] + 1))
        self._starts.pop()
        self._blocks.append(block)
        self._bases.append(self._bases[-1] + len(block))
        self._lines.append(self._lines[-1] + block.count("\n", 1))

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, row: int) -> str:
        """The text of a row, without its LF."""
        return self.raw(row).removesuffix("\n")

    @property
    def size(self) -> int:
        return self._bases[-1]

    def offset(self, row: int) -> int:
        return self._starts[row] if row < len(self._starts) else self.size

    def row_at(self, offset: int) -> int:
        return max(0, bisect_right(self._starts, offset) - 1)

    def raw(self, row: int) -> str:
        """The text of a row, with the LF if it ends a line."""
        start = self._starts[row]
        block = bisect_right(self._bases, start) - 1
        base = self._bases[block]
        return self._blocks[block][start - base : self.offset(row + 1) - base]

    def text(self, rows: range) -> str:
        return "".join(map(self.raw, rows))

    def length(self, rows: range) -> int:
        """About how many characters these rows hold."""
        return self.offset(rows.stop) - self.offset(rows.start)

    def continues(self, row: int) -> bool:
        """Whether a row is a later part of the line before it."""
        if row >= len(self._starts):
            return False
        block = bisect_right(self._bases, self._starts[row]) - 1
        return self._blocks[block][self._starts[row] - self._bases[block] - 1] != "\n"

    def are_whole_lines(self, rows: range) -> bool:
        return not self.continues(rows.start) and not self.continues(rows.stop)

    def line(self, row: int) -> int:
        """The index of the line that a row belongs to."""
        block = bisect_right(self._bases, self._starts[row]) - 1
        return self._lines[block] + self._blocks[block].count("\n", 1, self._starts[row] - self._bases[block])

    def first_row(self, line: int) -> int:
        """The row at which a line starts."""
        if line < len(self) and self.line(line) == line and not self.continues(line):
            return line
        return bisect_right(range(len(self)), line - 1, lo=min(line, len(self)), key=self.line)

    def line_start(self, row: int) -> int:
        """The first row of the line that a row belongs to."""
        for above in range(row, max(-1, row - 12), -1):
            if not self.continues(above):
                return above
        return self.first_row(self.line(row))

    def whole_line(self, row: int, most: int = 8) -> range:
        """A row, and up to `most` in all of those that finish its line."""
        end = row + 1
        while end < row + most and self.continues(end):
            end += 1
        return range(row, end)

    def blocks(self) -> Iterator[tuple[int, str]]:
        return zip(self._bases, self._blocks, strict=False)

    def batches(self) -> Iterator[list[str]]:
        """Every row as `raw` gives it, a block at a time."""
        return (self._cut.findall(block, 1) for block in self._blocks)

    def lines(self) -> Iterator[tuple[int, str]]:
        """The first row of each line, and its text as `raw` gives it."""
        starts_line = True
        for row, text in enumerate(chain.from_iterable(self.batches())):
            if starts_line:
                yield row, text
            starts_line = text[-1] == "\n"

    def count(self, word: str, rows: range) -> int:
        """How often a text occurs in these rows, counting the LF before the first."""
        start, end = self.offset(rows.start) - 1, self.offset(rows.stop)
        among = range(
            bisect_right(self._bases, start) - 1, min(bisect_right(self._bases, end), len(self._blocks))
        )
        return sum(
            self._blocks[n].count(word, max(0, start - self._bases[n]), end - self._bases[n]) for n in among
        )

    def holding(self, word: str, *, any_case: bool = False) -> Sequence[int]:
        """The rows in which `word` ends. With `any_case`, give it in lower case."""
        rows = array("I")
        for base, block in zip(self._bases, self._folded if any_case else self._blocks, strict=False):
            found = block.find(word)
            while found >= 0:
                rows.append(self.row_at(base + found + len(word) - 1))
                found = block.find(word, max(found + 1, self.offset(rows[-1] + 1) - base - len(word) + 1))
        return rows

    def matching(self, pattern: re.Pattern[str]) -> Sequence[int]:
        """The row in which each match starts, not counting an LF that it starts with."""
        return array("I", self._rows_of(pattern))

    def _rows_of(self, pattern: re.Pattern[str]) -> Iterable[int]:
        for base, block in self.blocks():
            for found in pattern.finditer(block):
                yield self.row_at(base + found.start() + 1)

    @cached_property
    def _folded(self) -> list[str]:
        return list(map(fold, self._blocks))
