"""A config file that can say where each of its values stands, and turns them into types."""

import io
import json
import re
import tomllib
from collections import Counter, OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, TypeVar, get_args, get_origin

import msgspec
from msgspec import Struct

from ...bus.codec import Json, is_list, is_object
from ...bus.context import Stamp, stamp
from ...bus.errors import INVALID_CONFIG, Fault, Refused, suggestion
from ...bus.system import jsonc
from ...bus.system.files import read_text

S = TypeVar("S", bound=Struct)
Keys = tuple[str | int, ...]

_TOML_NAME = r"""[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*\'"""
_TOML_KEYS = rf"(?:{_TOML_NAME})(?:[ \t]*\.[ \t]*(?:{_TOML_NAME}))*"
# Strings and comments are matched too, so that nothing in them is taken for a key.
_TOML_TOKEN = re.compile(
    rf"^[ \t]*(?:\[\[?[ \t]*(?P<table>{_TOML_KEYS})[ \t]*\]|(?P<key>{_TOML_KEYS})[ \t]*=)"
    rf'|"{{3}}(?:[^\\]|\\[\s\S])*?"{{3,5}}'
    rf"|'{{3}}[\s\S]*?'{{3,5}}|#.*|{_TOML_NAME}",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Problem:
    file: str
    line: int
    key: str
    message: str
    fatal: bool = True  # otherwise the entry still works, and only `verify` speaks up

    def __str__(self) -> str:
        where = f"{self.file}:{self.line}" if self.line else self.file
        return f"{where}: {self.key}: {self.message}" if self.key else f"{where}: {self.message}"


def refusal(problems: list[Problem]) -> Fault:
    return Refused(INVALID_CONFIG, "\n".join(str(p) for p in problems if p.fatal))


class Document:
    def __init__(self, path: str, text: str, *, is_toml: bool = False) -> None:
        """Raises Fault if the text cannot be parsed."""
        self.path, self._text, self._is_toml = path, text, is_toml or path.endswith(".toml")
        try:
            self.value: Any = tomllib.loads(text) if self._is_toml else jsonc.parse(text, path)
        except (ValueError, RecursionError) as error:
            raise Fault(INVALID_CONFIG, f"{path}: not valid TOML. {error}.") from None

    @cached_property
    def _lines(self) -> dict[Keys, int]:
        return _toml_lines(self._text) if self._is_toml else jsonc.key_lines(self._text)

    @cached_property
    def repeated_keys(self) -> list[Keys]:
        """Those that stand twice in one object, of which only the last counts."""

        def repeated(value: Any, keys: Keys) -> Iterator[Keys]:
            members: Sequence[tuple[str | int, Any]] = list(enumerate(value)) if is_list(value) else value
            counts = Counter(key for key, _ in members)
            yield from ((*keys, key) for key, count in counts.items() if count > 1)
            for key, member in members:
                if isinstance(member, tuple | list):
                    yield from repeated(member, (*keys, key))

        if self._is_toml or not is_object(self.value):
            return []
        return list(repeated(json.loads(jsonc.strip(self._text), object_pairs_hook=tuple), ()))

    def problem(self, keys: Keys, message: str, *, fatal: bool = True) -> Problem:
        line = next((self._lines[keys[:n]] for n in range(len(keys), -1, -1) if keys[:n] in self._lines), 1)
        key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in keys).lstrip(".")
        return Problem(self.path, line, key, message, fatal)

    def build(self, kind: type[S], value: object, keys: Keys, problems: list[Problem]) -> S | None:
        """The value as this type, or None if it is unusable. Every problem is noted, not only the first."""
        before = len(problems)
        built = self._convert(kind, value, keys, problems)
        return None if any(problem.fatal for problem in problems[before:]) else built

    def _convert(self, kind: Any, value: object, keys: Keys, problems: list[Problem]) -> Any:
        inner = _struct_in(kind)
        if inner and is_object(value) and get_origin(kind) not in (list, dict):
            return self._convert_struct(inner, value, keys, problems)
        if inner and is_list(value) and get_origin(kind) is list:
            items = enumerate(value)
            return [self._convert(get_args(kind)[0], item, (*keys, n), problems) for n, item in items]
        if inner and is_object(value) and get_origin(kind) is dict:
            members = value.items()
            return {
                key: self._convert(get_args(kind)[1], item, (*keys, key), problems) for key, item in members
            }
        try:
            return msgspec.convert(value, kind, strict=False)
        except ValueError as error:
            choices = ", ".join(_words_of(kind))
            cause = f"Expected one of {choices}" if choices else str(error).replace("`", "")
            problems.append(self.problem(keys, f"{cause}."))
            return None

    def _convert_struct(self, kind: type[S], value: Json, keys: Keys, problems: list[Problem]) -> S | None:
        fields, given = _fields(kind), dict[str, Any]()
        for key, member in value.items():
            if field := fields.get(key):
                if member is not None or type(None) in get_args(field.type):
                    given[field.name] = self._convert(field.type, member, (*keys, key), problems)
            elif not is_comment(key):
                problems.append(self.unknown_key(keys, key, fields))
        missing = [field.name for field in fields.values() if field.required and field.name not in given]
        problems.extend(self.problem(keys, f"The key {name!r} is missing.") for name in missing)
        return None if missing else kind(**given)

    def unknown_key(self, keys: Keys, key: str, known: dict[str, Any]) -> Problem:
        from difflib import get_close_matches

        # To ignore a misspelt `on_error` would let through what the pipe is there to hold back.
        if "on_error" in known and re.sub(r"[\W_]", "", key.lower()) == "onerror":
            return self.problem((*keys, key), "Write this key as on_error.")
        # And what was meant to be confined would run with nothing around it.
        if get_close_matches(key[:200].lower(), ["sandbox"], cutoff=0.8) or "sandbox" in key.lower():
            fix = "Write this key as sandbox." if "sandbox" in known else "No sandbox can be asked for here."
            return self.problem((*keys, key), fix)
        return self.problem((*keys, key), f"Unknown key, ignored.{suggestion(key, known)}", fatal=False)


def _toml_lines(text: str) -> dict[Keys, int]:
    """The line of each table and key in valid TOML, which `tomllib` does not tell."""
    lines, table, line, seen = dict[Keys, int](), (), 1, 0
    for found in _TOML_TOKEN.finditer(text):
        line, seen = line + text.count("\n", seen, found.start()), found.start()
        if written := found["table"] or found["key"]:
            parts = tuple(part.strip("\"'") for part in re.findall(_TOML_NAME, written))
            table = parts if found["table"] else table
            keys = parts if found["table"] else (*table, *parts)
            for length in range(1, len(keys) + 1):
                lines.setdefault(keys[:length], line)
    return lines


def is_comment(key: str) -> bool:
    return key.startswith(("_", "//", "$")) or key == "comment"


@cache
def _fields(kind: type[Struct]) -> dict[str, msgspec.structs.FieldInfo]:
    return {field.encode_name: field for field in msgspec.structs.fields(kind)}


def _words_of(kind: Any) -> list[str]:
    """The strings that a Literal allows, wherever it stands in the type."""
    return [kind] if isinstance(kind, str) else [word for part in get_args(kind) for word in _words_of(part)]


def _struct_in(kind: Any) -> type[Struct] | None:
    if isinstance(kind, type) and issubclass(kind, Struct):
        return kind
    return next(filter(None, map(_struct_in, get_args(kind))), None)


_documents: OrderedDict[str, tuple[Stamp, Document]] = OrderedDict()


def read(path: str) -> Document:
    """Parsed again only when the file has changed."""
    current, cached = stamp(path), _documents.get(path)
    if not cached or cached[0] != current:
        _documents[path] = cached = (current, Document(path, read_text(path)))
        if len(_documents) > 128:
            _documents.popitem(last=False)
    return cached[1]


def read_env_file(path: str) -> dict[str, str]:
    from dotenv import dotenv_values

    values = dotenv_values(
        stream=io.StringIO(read_text(path)), interpolate=False
    )  # its ${X} would read the daemon's
    if any("\0" in f"{key}{value}" for key, value in values.items()):
        raise Fault(INVALID_CONFIG, f"{path} holds a NUL character, which no variable can.")
    return {key: value for key, value in values.items() if value is not None}
