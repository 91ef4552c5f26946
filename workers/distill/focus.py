"""Find what a `focus` asks about."""

import math
from collections.abc import Sequence

from .ranking import Field, Query, rarity, saturated, words
from .rows import Rows
from .scan import fold, spread

_MAX_PROBES = 24  # Each costs a pass over the text.
_MAX_CANDIDATES = 4000
_PHRASE_BONUS = 1.5


class Focus:
    def __init__(self, text: str) -> None:
        self.phrase = " ".join(fold(text).split())
        self.query = Query(text)
        longest = sorted(self.query.probes, key=len, reverse=True)[:_MAX_PROBES]
        self.probes = list(dict.fromkeys([self.phrase, *longest])) if self.phrase else []

    def __bool__(self) -> bool:
        return bool(self.phrase)

    def scores(self, texts: Sequence[str], population: int = 0) -> list[float]:
        """How well each text matches, from 0 to 1. The very words of the focus count most."""
        if not self:
            return [0.0] * len(texts)
        scores = self.query.scores(Field(list(map(words, texts))), population=population)
        return _normalised(self._with_phrase(scores, texts))

    def rows(self, rows: Rows, over: float = 0) -> dict[int, float]:
        """The rows whose scores are over this, with those scores, best first."""
        found = sorted((rows.holding(probe, any_case=True) for probe in self.probes), key=len)
        candidates: set[int] = set()
        for done, holders in enumerate(found):  # Rare words keep all their rows, and common ones a sample.
            candidates.update(spread(holders, (_MAX_CANDIDATES - len(candidates)) // (len(found) - done)))
        chosen = sorted(candidates)
        scores = zip(chosen, self.scores([rows[row] for row in chosen], len(rows)), strict=True)
        return {row: score for row, score in sorted(scores, key=lambda pair: -pair[1]) if score > over}

    def passages(self, texts: Sequence[str], reaches: dict[int, float]) -> list[float]:
        """Scores for consecutive passages, in which each gains from the matches around it.

        An answer often stands beside the words of the question. `reaches` maps distances, in
        characters, to the weight of the matches within about that distance.
        """
        split = list(map(words, texts))
        matches = self.query.matches(split)
        scores = self._with_phrase(self.query.scores(Field(split)), texts)
        weights = {
            term: self.query.emphasis[term] * rarity(len(counts), len(texts))
            for term, counts in matches.items()
        }
        for reach, share in reaches.items():
            decays = [math.exp(-len(text) / 2 / reach) for text in texts]
            for term in sorted(weights, key=lambda term: -weights[term])[:_MAX_PROBES]:
                nearby = _smoothed([matches[term].get(index, 0.0) for index in range(len(texts))], decays)
                weight = share * weights[term]
                scores = [
                    score + weight * saturated(count) for score, count in zip(scores, nearby, strict=True)
                ]
        return _normalised(scores)

    def _with_phrase(self, scores: list[float], texts: Sequence[str]) -> list[float]:
        # The 0.1 is for a phrase that is no word, such as "=>" or the middle of a name.
        return [
            score * _PHRASE_BONUS + 0.1 if self.phrase in fold(text) else score
            for score, text in zip(scores, texts, strict=True)
        ]


def _normalised(scores: list[float]) -> list[float]:
    best = max(scores, default=0) or 1
    return [score / best for score in scores]


def _smoothed(counts: list[float], decays: list[float]) -> list[float]:
    """Each count plus the others, which fade by the decay of each half of a passage that lies between."""
    totals = counts.copy()
    for order in (range(len(counts)), range(len(counts) - 1, -1, -1)):
        carried = 0.0
        for index in order:
            carried *= decays[index]
            totals[index] += carried
            carried = (carried + counts[index]) * decays[index]
    return totals
