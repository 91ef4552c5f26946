"""Find what a `focus` query asks about."""

import math
import re
from collections.abc import Iterator
from itertools import islice

from .scan import fold, rows_with, spread

_WORD = re.compile(r"\w+(?:[-.:/]\w+)*")
_ENDING = re.compile(r"(?<=[a-z]{4})(?:ing|ed|es|s)$")
_FILLER = re.compile(
    "a|an|and|are|did|do|does|for|how|in|is|it|of|on|or|the|to|was|what|when|where|which|why|with"
)
_MAX_TERMS = 12  # Each term costs a pass over the text.
_MAX_HITS = 400


class Focus:
    """The words of a query. A rare word counts for more than a common one."""

    def __init__(self, query: str) -> None:
        phrase = " ".join(fold(query).split())
        words = [_ENDING.sub("", word) for word in _WORD.findall(phrase) if not _FILLER.fullmatch(word)]
        self.terms = list(dict.fromkeys([phrase, *words]))[:_MAX_TERMS] if phrase else []

    def rows(self, texts: list[str]) -> dict[int, float]:
        """The matching rows, best first, each with a score of at most 1."""
        if not self.terms:
            return {}
        folded = fold("\n".join(texts))
        weights = self._weights(folded)
        rows = {row for term in weights for row in spread(rows_with(folded, term), _MAX_HITS)}
        scores = {row: _score(fold(texts[row]), weights) for row in sorted(rows)}
        best = max(scores.values(), default=0) or 1
        return {row: scores[row] / best for row in sorted(scores, key=lambda row: -scores[row])}

    def offsets(self, folded: str) -> list[int]:
        """Where the terms occur, best first: a place is as good as the terms around it."""
        weights = self._weights(folded)
        found = [offset for term in weights for offset in islice(_occurrences(folded, term), _MAX_HITS)]
        return sorted(found, key=lambda at: -_score(folded[max(0, at - 60) : at + 100], weights))

    def _weights(self, folded: str) -> dict[str, float]:
        counts = sorted((folded.count(term), term) for term in self.terms)
        return {term: 1 / math.log(2 + count) for count, term in counts if count}


def _score(folded: str, weights: dict[str, float]) -> float:
    return sum(weight for term, weight in weights.items() if term in folded)


def _occurrences(text: str, word: str) -> Iterator[int]:
    offset = text.find(word)
    while offset >= 0:
        yield offset
        offset = text.find(word, offset + len(word))
