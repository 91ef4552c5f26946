"""JSON files as people save them: with a BOM, CRLF, comments and trailing commas."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ..codec import check_depth
from ..errors import INVALID_CONFIG, Fault
from .files import read_text

KeyPath = Sequence[str | int]

_STRING = r'"(?>[^"\\\n]|\\.)*+"?'
_COMMENT = re.compile(rf"({_STRING})|//[^\r\n]*|/\*.*?(?:\*/|(\Z))", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"({_STRING})|,(?=\s*+[\]}}])")
_TOKEN = re.compile(rf'{_STRING}|[\[\]{{}},:]|[^\s\[\]{{}},:"]+')


def strip(text: str) -> str:
    """Plain JSON, with every character where it was."""

    def blank(match: re.Match[str]) -> str:
        # Strings stay. So does an unclosed comment, which the parser then reports.
        return match[0] if match.lastindex else re.sub(r"[^\r\n]", " ", match[0])

    with suppress(ValueError, RecursionError):
        json.loads(text)  # many times quicker than the search, which most files do not need
        return text
    return _TRAILING_COMMA.sub(blank, _COMMENT.sub(blank, text))


def parse(text: str, name: str) -> Any:
    try:
        plain = strip(text)
        check_depth(plain.encode(errors="replace"), name)
        return json.loads(plain)
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at") if text.strip() else "The file is empty"
        where = f"{name}:{error.lineno}:{error.colno}"
        raise Fault(INVALID_CONFIG, f"{where}: not valid JSON. {cause}.") from None
    except ValueError as error:
        raise Fault(INVALID_CONFIG, f"{name}: not valid JSON. {error}.") from None
    except Fault as fault:
        raise Fault(INVALID_CONFIG, fault.message) from None


def load(path: str) -> Any:
    return parse(read_text(path), path)


def key_lines(text: str) -> dict[tuple[str | int, ...], int]:
    """The line on which each value of a valid document starts, by its path."""
    plain = strip(text)
    lines: dict[tuple[str | int, ...], int] = {}
    path: list[str | int] = []
    line, seen, previous = 1, 0, ""
    for match in _TOKEN.finditer(plain):
        line += plain.count("\n", seen, match.start())
        seen, token = match.start(), match[0]
        if token in "]}":
            path.pop()
        elif token == ",":
            if isinstance(path[-1], int):
                path[-1] += 1
        elif path and isinstance(path[-1], str) and previous in "{,":
            path[-1] = json.loads(token)
        elif token != ":":
            lines[tuple(path)] = line
            if token in "[{":
                path.append(0 if token == "[" else "")
        previous = token
    return lines
