"""Regular expressions that mean the same on every Python that Pipeyard supports.

Before 3.11.5, and so on Debian 12, a possessive repeat of a group keeps what its last, failed round
consumed: `(?:ab?c)*+` matches all of "aca". With an atomic group, `(?>ab?c)*+`, it is right everywhere.
"""

import re
from importlib import import_module
from re import _constants as codes
from re import _parser as parser

import pytest

from support import ROOT

POSSESSIVE = re.compile(r"[*+?}]\+")
SAFE_TO_REPEAT = (codes.ATOMIC_GROUP, codes.ANY, codes.IN, codes.LITERAL, codes.NOT_LITERAL, codes.CATEGORY)


def has_unsafe_repeat(node):
    if not isinstance(node, (parser.SubPattern, list, tuple)):
        return False
    if isinstance(node, tuple) and node[0] is codes.POSSESSIVE_REPEAT:
        _least, _most, body = node[1]
        if len(body) > 1 or body[0][0] not in SAFE_TO_REPEAT:
            return True
    return any(map(has_unsafe_repeat, node))


def patterns_in(value):
    if isinstance(value, re.Pattern):
        yield value
    elif isinstance(value, (dict, list, tuple)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from patterns_in(item)


def patterns_of_the_source():
    for folder in ("adapters", "bus", "supervisor", "workers"):
        for path in (ROOT / folder).rglob("*.py"):
            if POSSESSIVE.search(path.read_text()):
                name = ".".join(path.relative_to(ROOT).with_suffix("").parts)
                yield from patterns_in(list(vars(import_module(f"pipeyard.{name}")).values()))


def test_only_characters_and_atomic_groups_are_repeated_possessively():
    found = list(patterns_of_the_source())
    assert any(POSSESSIVE.search(str(each.pattern)) for each in found)
    assert [each for each in found if has_unsafe_repeat(parser.parse(each.pattern, each.flags))] == []


@pytest.mark.parametrize(
    ("pattern", "unsafe"),
    [("(?:ab?c)*+", True), ("x(y|(?:ab|c)?+)", True), ("(?>ab?c)*+", False), (r"[ab]*+\d++", False)],
)
def test_the_check_tells_the_two_apart(pattern, unsafe):
    assert has_unsafe_repeat(parser.parse(pattern)) == unsafe
