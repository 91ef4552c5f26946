"""Adds to and deletes from a JSON text, and leaves every other character where it was, comments included."""

import json
import re
from dataclasses import dataclass

from ....bus.system import jsonc
from ....bus.system.jsonc import KeyPath

_SPACE = re.compile(r"[\s,:]*")
_COMMA = re.compile(r"(?>\s|//[^\r\n]*+|(?>/\*.*?\*/))*+,", re.DOTALL)
_decode = json.JSONDecoder().raw_decode


@dataclass
class _Span:
    start: int  # of the key, if there is one
    value: int
    end: int


def newline_of(text: str) -> str:
    return found[0] if (found := re.search(r"\r\n?|\n", text)) else "\n"


def _skip(plain: str, position: int) -> int:
    found = _SPACE.match(plain, position)
    return found.end() if found else position


def _members(plain: str, container: _Span) -> list[tuple[str | int, _Span]]:
    members: list[tuple[str | int, _Span]] = []
    position = container.value + 1
    while (start := _skip(plain, position)) < container.end - 1:
        key, position = _decode(plain, start) if plain[container.value] == "{" else (len(members), start)
        value = _skip(plain, position)
        position = _decode(plain, value)[1]
        members.append((key, _Span(start, value, position)))
    return members


def _find(plain: str, keys: KeyPath) -> _Span:
    start = _skip(plain, 0)
    span = _Span(start, start, _decode(plain, start)[1])
    for key in keys:
        span = dict(_members(plain, span))[key]  # of two equal keys the last counts, as in any parser
    return span


def _indent_at(text: str, position: int) -> str:
    line = text[max(text.rfind("\n", 0, position), text.rfind("\r", 0, position)) + 1 : position]
    return line[: len(line) - len(line.lstrip())]


def _has_break(text: str) -> bool:
    return "\n" in text or "\r" in text


def add(text: str, keys: KeyPath, key: str | None, value: object) -> str:
    """With a last member in the object at `keys` or, with no `key`, a last item in that array."""
    plain, newline = jsonc.strip(text), newline_of(text)
    container = _find(plain, keys)
    members, closer = _members(plain, container), container.end - 1
    last = members[-1][1] if members else None
    label = "" if key is None else f"{json.dumps(key)}: "
    place = len(text[:closer].rstrip())  # after any comment on the last member
    if last and not _has_break(text[container.value : closer]):
        new = f" {label}{json.dumps(value)}"
    else:
        unit = found[1] if (found := re.search(r'[\r\n]([ \t]+)"', plain)) else "  "
        outer = _indent_at(text, container.start)
        on_its_own_line = last and _has_break(text[container.value : last.start])
        indent = _indent_at(text, last.start) if last and on_its_own_line else outer + unit
        new = f"\n{label}{json.dumps(value, indent=unit)}".replace("\n", newline + indent)
        if not last and not _has_break(text[place:closer]):
            new += newline + outer
    if last and not _COMMA.match(text, last.end):
        return f"{text[: last.end]},{text[last.end : place]}{new}{text[place:]}"
    return f"{text[:place]}{new}{',' if last else ''}{text[place:]}"


def delete(text: str, keys: KeyPath) -> str:
    plain = jsonc.strip(text)
    container, gone = _find(plain, keys[:-1]), _find(plain, keys)
    spans = [span for _, span in _members(plain, container)]
    index, start = spans.index(gone), len(text[: gone.start].rstrip())
    own_comma = _COMMA.match(text, gone.end)
    rest = text[gone.end : own_comma.end() - 1] + text[own_comma.end() :] if own_comma else text[gone.end :]
    if (
        "//" in text[spans[index - 1].end if index else container.value : start]
        and rest.lstrip(" \t")[0] not in "\r\n"
    ):
        start = gone.start  # or what follows would end up in the comment above
    head = text[:start]
    if index and not own_comma and (comma := _COMMA.match(text, spans[index - 1].end)):
        head = head[: comma.end() - 1] + head[comma.end() :]
    if start == container.value + 1 and rest.lstrip()[0] in "]}":
        rest = rest.lstrip()
    return head + rest


def replace(text: str, keys: KeyPath, value: object) -> str:
    span = _find(jsonc.strip(text), keys)
    return text[: span.value] + json.dumps(value) + text[span.end :]


def has_comments(text: str, keys: KeyPath) -> bool:
    plain = jsonc.strip(text)
    span = _find(plain, keys) if keys else _Span(0, 0, len(text))
    return text.count("/", span.start, span.end) != plain.count("/", span.start, span.end)
