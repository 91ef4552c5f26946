"""Ranks texts for a query, by BM25. It serves both the distiller's focus and the search for tools."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from importlib import import_module
from itertools import chain, takewhile
from typing import Any, NamedTuple

# Scripts that put no space between words, or none before an ending: Thai, Lao, Burmese, Khmer, kana, Han, Hangul.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff"
_LETTERS = rf"(?>[^\W_{UNSPACED}]++|[\u0300-\u036f\u0900-\u0963]++)++"  # `\w` lacks combining marks.
_TOKEN = re.compile(rf"{_LETTERS}(?>(?:_++|[-.:/]){_LETTERS})*+|[{UNSPACED}]++")
_JOINT = re.compile(r"[-_.:/]+")
_HUMP = re.compile(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_IS_UNSPACED = re.compile(f"[{UNSPACED}]").match
_FUNCTION_WORDS = """
    a about after also am an and any are as at be because been before being both but by can could did do does
    doing for from had has have having he her here him his how i if in into is it its just me might much must
    my of on or our please s shall she should so some such t than that the their them then there these they
    this those to too us very was we were what when where whether which while who whom whose why will with
    would you your
"""
STOP_WORDS = frozenset(_FUNCTION_WORDS.split())
# Words that frame a question or pad a request. One that happens to be rare in a text must not decide its ranking.
_FRAMING_WORDS = """
    access all api capability data discuss discussion give help information let like mention need opinion
    platform provide related said say server service something specific summarize system talk tell thing think
    thought tool use want
"""

_MAX_TERMS = 200
_LONGEST_WORD = 60  # What is longer is data, and slow to stem.
_PREFIX_MATCH = 0.4  # What "authentication" counts for when the query says "auth".
_FRAMING = 0.3
_LATENESS = 0.02  # A long query leads with its point, so each word counts for a little less than the last.
_SATURATION = 1.2
_LENGTH_EFFECT = 0.6


def words(text: str) -> list[str]:
    """The words of a text in lower case. `readFile` gives itself, `read` and `file`."""
    return list(chain.from_iterable(map(_split, _TOKEN.findall(text))))


@lru_cache(maxsize=20_000)
def _split(token: str) -> tuple[str, ...]:
    token = unicodedata.normalize("NFKC", token)
    if _IS_UNSPACED(token):
        # Most words of these scripts are about two characters long, so pairs do the work of a dictionary.
        return tuple(token[at : at + 2] for at in range(max(1, len(token) - 1)))
    joined = _JOINT.split(token)
    humps = (hump for part in joined for hump in _HUMP.split(part))
    return tuple(dict.fromkeys(word.lower() for word in (token, *joined, *humps) if word))


@lru_cache(maxsize=20_000)
def stem(word: str) -> str:
    if not word.isalpha() or len(word) > _LONGEST_WORD:
        return word
    # It loads every language, and most distilling needs none.
    snowball: Any = import_module("snowballstemmer")
    return snowball.stemmer("english").stemWord(word)  # A stemmer has state, so threads cannot share one.


def rarity(holders: float, population: int) -> float:
    """The weight of a term that `holders` of `population` texts hold."""
    return math.log(1 + (max(0, population - holders) + 0.5) / (holders + 0.5))


def saturated(count: float) -> float:
    """What so many matches are worth. Each adds less than the last."""
    return count * (_SATURATION + 1) / (count + _SATURATION)


class Field(NamedTuple):
    """The words in one part of each text, such as its title, and what a match there counts for."""

    texts: Sequence[Sequence[str]]
    weight: float = 1.0


class Query:
    """The terms of a query: the stems of its words, less those that any text holds.

    `kin` gives the terms that may stand in for a term, each with how well it does.
    """

    def __init__(self, text: str, kin: Callable[[str], dict[str, float]] = lambda _: {}) -> None:
        found = words(text)
        telling = ([word for word in found if word not in STOP_WORDS] or found)[:_MAX_TERMS]
        framing = set(map(stem, _FRAMING_WORDS.split() if telling else ()))
        self.emphasis = {
            term: saturated(count) * (_FRAMING if term in framing else 1) / (1 + _LATENESS * place)
            for place, (term, count) in enumerate(Counter(map(stem, telling)).items())
        }
        # What to search raw text for, to find the places that are worth scoring.
        self.probes = list(dict.fromkeys(map(_probe, telling)))
        self._kin = {term: kin(term) for term in self.emphasis}
        self._sought = {*self.emphasis, *chain.from_iterable(self._kin.values())}
        self._openings = {term[:2] for term in self._sought}
        self._extensible = tuple(term for term in self.emphasis if len(term) >= 4 and term.isalpha())
        self._characters = [term for term in self.emphasis if len(term) == 1 and _IS_UNSPACED(term)]
        self._known: dict[str, tuple[str, float] | None] = {}

    def matches(self, texts: Iterable[Sequence[str]]) -> dict[str, dict[int, float]]:
        """For each term, how often it occurs in each of the lists of words that hold it."""
        found: defaultdict[str, dict[int, float]] = defaultdict(dict)
        for index, text in enumerate(texts):
            for word in text:
                if word not in self._known:
                    self._known[word] = self._match(word)
                if match := self._known[word]:
                    term, strength = match
                    found[term][index] = found[term].get(index, 0) + strength
        return found

    def scores(self, *fields: Field, population: int = 0) -> list[float]:
        """A score for each text, which is 0 without a match. The texts may be a sample of a larger `population`."""
        scores = [0.0] * len(fields[0].texts)
        population = max(population, len(scores))
        counts = self._counts(fields)
        for term, emphasis in self.emphasis.items():
            best: dict[int, float] = {}
            own = rarity(len(counts[term]), population)
            for form, strength in (self._kin[term] | {term: 1.0}).items():
                # A rare synonym of a common word says no more than that word.
                weight = emphasis * strength * min(own, rarity(len(counts[form]), population))
                for index, count in counts[form].items():
                    best[index] = max(best.get(index, 0), weight * saturated(count))
            for index, score in best.items():
                scores[index] += score
        return scores

    def _counts(self, fields: Iterable[Field]) -> defaultdict[str, dict[int, float]]:
        """Matches over all fields. One in a long text counts for less."""
        counts: defaultdict[str, dict[int, float]] = defaultdict(dict)
        for texts, weight in fields:
            usual = sum(map(len, texts)) / max(1, len(texts))
            for term, found in self.matches(texts).items():
                for index, count in found.items():
                    length = 1 - _LENGTH_EFFECT + _LENGTH_EFFECT * len(texts[index]) / usual
                    counts[term][index] = counts[term].get(index, 0) + weight * count / length
        return counts

    def _match(self, word: str) -> tuple[str, float] | None:
        if word[:2] not in self._openings:  # Stemming is slow, and leaves the start of a word alone.
            return next(((term, 1.0) for term in self._characters if term in word), None)
        if (term := stem(word)) in self._sought:
            return term, 1.0
        if word.isalpha() and word.startswith(self._extensible):
            return next(filter(word.startswith, self._extensible)), _PREFIX_MATCH
        return None


def _probe(word: str) -> str:
    """The start that a word shares with its stem, and so with its other forms: `quer` of `queries`."""
    shared = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(word, stem(word), strict=False)))
    return word[:shared].removesuffix("i") if shared > 3 and stem(word) != word else word[: max(3, shared)]
