"""Ranks tools for a query, by their words and, where a model gives it, by their meaning."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, lru_cache
from statistics import fmean

from ....bus.codec import Json, as_object
from ....bus.contracts.schemas import arguments_of
from ...distill.ranking import Field, Query, stem, words
from . import thesaurus

# What a match counts for in each of the parts that `_parts` gives.
_WEIGHTS = (1.4, 0.9, 0.45, 0.45, 0.25, 0.15)
_SENTENCE_END = re.compile(r"\.\s|\u3002|\n\s*\n")
_NAME_JOINT = re.compile(r"[-_]+|(?<=[a-z])(?=[A-Z])")
_SYNONYM = 0.5
_TRANSLATION = 1.0
_SERVER_SHARE = 0.4  # A tool is likelier to be the one if the others on its server match too.
_MEANING_SHARE = 0.45
_LEAST_SIMILARITY = 0.25  # For a tool that shares no word with the query.

_words = lru_cache(maxsize=20_000)(words)


def rank(query: str, entries: list[Json], similarities: Sequence[float] = ()) -> list[Json]:
    """Those that match at all, best first. `similarities` are those of each entry's `gist` to the query."""
    if not entries:
        return []
    columns = zip(*map(_parts, entries), strict=True)
    fields = [
        Field(list(map(_words, texts)), weight) for texts, weight in zip(columns, _WEIGHTS, strict=True)
    ]
    scores = Query(query, _kin).scores(*fields)
    found = [bool(score) for score in scores]
    scores = _with_servers(scores, entries)
    if similarities:
        found = [hit or near >= _LEAST_SIMILARITY for hit, near in zip(found, similarities, strict=True)]
        best, nearest = max(scores) or 1, max(*similarities, _LEAST_SIMILARITY)
        scores = [
            (1 - _MEANING_SHARE) * score / best + _MEANING_SHARE * near / nearest
            for score, near in zip(scores, similarities, strict=True)
        ]
    named = [str(entry["name"]).lower() == query.strip().lower() for entry in entries]
    order = sorted(range(len(entries)), key=lambda index: (not named[index], -scores[index]))
    return [entries[index] for index in order if found[index] or named[index]]


def gist(entry: Json) -> str:
    """What a model reads of a tool."""
    name = _NAME_JOINT.sub(" ", f"{entry.get('server', '')}: {entry['name']}")
    return f"{name}. {' '.join(str(entry.get('description') or '').split())[:300]}"


def _parts(entry: Json) -> tuple[str, ...]:
    description = str(entry.get("description") or "").strip()[:5000]
    arguments = arguments_of(entry)
    return (
        str(entry["name"]),
        str(entry.get("server", "")),
        f"{entry.get('title') or ''} {_SENTENCE_END.split(description[:200])[0]}",
        description,
        " ".join(arguments),
        " ".join(str(as_object(argument).get("description", "")) for argument in arguments.values())[:5000],
    )


def _with_servers(scores: list[float], entries: list[Json]) -> list[float]:
    servers = [str(entry.get("server") or f"/{entry['name']}") for entry in entries]
    own: defaultdict[str, list[float]] = defaultdict(list)
    for server, score in zip(servers, scores, strict=True):
        own[server].append(score)
    means = {server: fmean(scores) for server, scores in own.items()}
    return [score + _SERVER_SHARE * means[server] for server, score in zip(servers, scores, strict=True)]


def _kin(term: str) -> dict[str, float]:
    groups = (group for group in _stemmed_groups() if term in group)
    return {
        other: _SYNONYM if other.isascii() == term.isascii() else _TRANSLATION
        for group in groups
        for other in group
    }


@cache
def _stemmed_groups() -> list[list[str]]:
    return [list(map(stem, group)) for group in thesaurus.GROUPS]
