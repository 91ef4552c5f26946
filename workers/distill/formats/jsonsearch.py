"""Searches of JSON as plain text, for the offsets at which it is worth reading closely."""

import json
import re
from collections import defaultdict
from itertools import chain, islice

from ..focus import Focus
from ..scan import blocks, fold, occurrences, spread

_EMPTY_FIELD = r'\w{0,12}+"\s{0,4}+:\s{0,4}+(?:null|false|0|\[\]|\{\}|"")'
# Not when it is part of a path, or names a field that reports nothing, such as `"errors": []`.
_TROUBLE = [
    re.compile(rf"{stem}(?<![-/]{stem})(?!{_EMPTY_FIELD})")
    for stem in ("error", "fail", "fatal", "exception", "panic")
]
_HITS = 300


def asked_offsets(text: str, focus: Focus) -> list[int]:
    """Offsets of the words of the focus, which the text may spell with escapes."""
    found: dict[str, list[int]] = {
        form: [] for probe in focus.probes for form in (probe, json.dumps(probe)[1:-1])
    }
    for base, block in blocks(text) if found else ():
        folded = fold(block)
        for probe, offsets in found.items():
            offsets += (base + at for at in islice(occurrences(folded, probe), max(1, _HITS - len(offsets))))
    return [at for offsets in found.values() for at in spread(offsets, _HITS // (1 + len(found) // 8))]


def trouble_offsets(text: str) -> list[int]:
    """Offsets of failure words, those in the rarest setting first."""
    settings: defaultdict[str, list[int]] = defaultdict(list)
    for base, block in blocks(text):
        folded = fold(block)
        for found in chain.from_iterable(islice(pattern.finditer(folded), 40) for pattern in _TROUBLE):
            setting = "".join(filter(str.isalpha, folded[max(0, found.start() - 8) : found.end() + 12]))
            if setting in settings or len(settings) < 5000:
                settings[setting].append(base + found.start())
    return [offset for offsets in sorted(settings.values(), key=len)[:100] for offset in offsets[:3]]
