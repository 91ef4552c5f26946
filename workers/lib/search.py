"""Ranks tools for a query, by BM25 over their names, descriptions and argument names."""

import math
import re
from collections import Counter

from ...bus.codec import Json, as_object

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W_]+")
_ENDING = re.compile(r"(?<=\w{3})(?:ies|ing|ed|es|[sey])$")
_NAME_WEIGHT = 3
_K, _B = 1.2, 0.5


def _words(text: str) -> list[str]:
    return [_ENDING.sub("", word.lower()) for word in _WORD.findall(text)]


def rank(query: str, entries: list[Json]) -> list[Json]:
    """Those that match at all, best first."""
    bags: list[Counter[str]] = []
    for entry in entries:
        arguments = " ".join(as_object(as_object(entry.get("inputSchema")).get("properties")))
        about = (
            f"{entry.get('server', '')} {entry.get('title', '')} {entry.get('description', '')} {arguments}"
        )
        bags.append(Counter(_words(str(entry["name"])) * _NAME_WEIGHT + _words(about)))
    mean = sum(bag.total() for bag in bags) / max(1, len(bags)) or 1
    scores = [100.0 * (str(entry["name"]).lower() == query.strip().lower()) for entry in entries]
    for word in set(_words(query)):
        holders = [index for index, bag in enumerate(bags) if word in bag]
        rarity = math.log(1 + (len(bags) - len(holders) + 0.5) / (len(holders) + 0.5))
        for index in holders:
            count, length = bags[index][word], bags[index].total() / mean
            scores[index] += rarity * count * (_K + 1) / (count + _K * (1 - _B + _B * length))
    order = sorted(range(len(entries)), key=lambda index: -scores[index])
    return [entries[index] for index in order if scores[index]]
