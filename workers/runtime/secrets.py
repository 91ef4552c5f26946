"""What counts as a secret, and keeping secrets out of logs, errors, caches and records.

A secret is known by its name, as a variable, flag or header, or else by its shape in a text.
"""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise

from ...bus import codec
from ...bus.contracts.mcp import Catalog
from ...bus.system.lines import Tail

MASK = "[secret]"
SHORTEST = 6  # masking less than this would riddle ordinary text
_LONGEST_LINE = 1 << 16  # that a stream holds back
_PROSE = ("description", "title", "instructions", "default", "examples", "_meta")

# These are compiled on first use, which a worker's start need not wait for.
_SECRET_NAME = (
    r"key|token|secret|passw|passphrase|credential|auth|cookie|dsn|webhook|hook_url"
    r"|_pwd|_pw_|pw\b|(?:\b|_)pa(?:t|ss)(?:\b|_)"
)
_INNOCENT = r"author(?!i[sz])|keyword|keyboard|input_key|(?<!api_)(?<!access_)tokens$|^.*(?:error|exception)$"
_IN_ADDRESS = (
    # A password. It may hold a slash, unless it then reads as a port and a path, as in `host:3000/@vite`.
    r'://[^/:@\s\[]*:([^/\s"]+|(?!\d+[/,;?])[^@\s"]{1,256}+)@',
    r'://([^/:@?\s"]{16,}+)(?::|:x-oauth-basic)?@',  # a token in the place of the user's name
)
_SHAPES = (
    *_IN_ADDRESS,
    r"(?:Bearer|Basic) ([\w.~+/=-]{16,})",
    r"((?:gh[pousr]_|github_pat_|glpat-|sk-(?<!\wsk-)|xox[abprs]-)[\w-]{20,})",
)
# The end of a name that may be a secret's, and its sign. Looking at every word would cost a loud server dearly.
_ASSIGNED = (
    r"(?:key|token|secret|pass|pat|pw|credential|auth|cookie|dsn|hook)[\w-]{0,64}+"
    r"""(\\?["']?\s?[=:]\s?\\?["']?)"""
)
_VALUE = r"""[^\s"'&,;\\]{6,4096}"""
_VARIABLE_OR_PLACE = r"[A-Z][A-Z\d]*_[A-Z\d_]+\b|https?://|~?/"


def is_secret_name(name: str) -> bool:
    return bool(re.search(_SECRET_NAME, re.sub(_INNOCENT, "", name.lower())))


def secrets_among(named: Iterable[tuple[str, object]]) -> list[str]:
    """The values whose names speak of a secret, and the password or token of any address in a value."""
    found: list[str] = []
    for name, value in named:
        if isinstance(value, str):
            # As in SSH_AUTH_SOCK, the path of a file is no secret, and an error about it needs it.
            if is_secret_name(name) and not (value.startswith("/") and os.path.exists(value)):
                found.append(value)
            found += (secret for shape in _IN_ADDRESS for secret in re.findall(shape, value))
    return [value for value in found if len(value) >= SHORTEST]


def flags_in(argv: Sequence[str]) -> list[tuple[str, str]]:
    joined = [(flag, value) for flag, equals, value in (word.partition("=") for word in argv) if equals]
    return joined + [(flag, word) for flag, word in pairwise(argv) if flag[:1] == "-" and "=" not in flag]


def secrets_in(text: str) -> list[str]:
    """What has the shape of a secret."""
    return [text[start:end] for start, end in _shaped(text) if end - start >= SHORTEST]


def _shaped(text: str) -> Iterator[tuple[int, int]]:
    for shape in _SHAPES:
        yield from (match.span(1) for match in re.finditer(shape, text))
    lowered, end = text.encode("ascii", "replace").decode().lower(), 0  # with each character in its place
    for match in re.finditer(_ASSIGNED, lowered):
        if match.start() < end:
            continue
        name = re.split(r"[^\w-]", lowered[max(0, match.start() - 16) : match.start(1)])[-1]
        if is_secret_name(name) and (found := re.compile(_VALUE).match(text, match.end())):
            value = found[0]
            # A colon also begins an error's words, as in `Unauthorized: expired` and `No token: GH_TOKEN is unset`.
            is_random = len(value) >= 20 or any(map(str.isdigit, value))
            if match[1][0] != ":" or (is_random and not re.match(_VARIABLE_OR_PLACE, value)):
                end = found.end()
                yield found.span()


class Redactor:
    def __init__(self, secrets: Iterable[str]) -> None:
        spellings = {text for secret in secrets for text in (secret, json.dumps(secret)[1:-1])}
        # Output comes by lines, so each line of a key counts by itself.
        lines = {line.strip() for text in spellings for line in text.splitlines()}
        spellings |= {line for line in lines if len(line) >= SHORTEST}
        self._secrets = sorted(map(codec.to_bytes, spellings), key=len, reverse=True)

    @classmethod
    def of(cls, env: Mapping[str, str], argv: Sequence[str] = ()) -> "Redactor":
        """For what a program says that was started with these."""
        return cls(secrets_among([*env.items(), *flags_in(argv)]))

    def known(self, data: bytes) -> bytes:
        """Without the secrets that it was given. This is for names and schemas, where a guess would do harm."""
        for secret in self._secrets:
            data = data.replace(secret, MASK.encode())
        return data

    def text(self, text: str) -> str:
        """Also without what has the shape of one, since a program may fetch secrets of its own."""
        text = codec.to_text(self.known(codec.to_bytes(text)))
        kept, position = list[str](), 0
        for start, end in sorted(_shaped(text)):
            if start >= position:
                kept.append(text[position:start])
            position = max(position, end)
        return MASK.join([*kept, text[position:]])

    def catalog(self, catalog: Catalog) -> bytes:
        """For the cache. Names must stay true, so only prose is masked; resources that show a secret are left out."""
        data = codec.dumps(catalog)
        if self.known(data) == data:
            return data
        masked = codec.as_object(self._mask_prose(codec.loads(data), prose=False))
        for method in ("resources/list", "resources/templates/list"):
            if self.known(listed := codec.dumps(masked["lists"].get(method))) != listed:
                del masked["lists"][method]
                masked["failed"][method] = ""  # so that the server is asked
        return codec.dumps(masked)

    def _mask_prose(self, value: object, *, prose: bool) -> object:
        if codec.is_object(value):
            # A property may itself be named `description`, and then what follows is a schema.
            marks = {
                key: prose or (key in _PROSE and "type" not in codec.as_object(value[key])) for key in value
            }
            return {key: self._mask_prose(value[key], prose=mark) for key, mark in marks.items()}
        if codec.is_list(value):
            return [self._mask_prose(item, prose=prose) for item in value]
        if prose and isinstance(value, str):
            return codec.to_text(self.known(codec.to_bytes(value)))
        return value


class MaskedTail:
    """What a child says beside its work: masked as it comes, passed on to a log, and its end kept for errors."""

    def __init__(
        self, redactor: Redactor, log: Callable[[bytes], None] | None = None, size: int = 2000
    ) -> None:
        self._redactor, self._log, self._tail = redactor, log, Tail(size)
        self._held = b""

    def feed(self, chunk: bytes) -> None:
        """An unfinished line waits for the next chunk, as it may end in the start of a secret."""
        data = self._held + chunk
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        if len(data) - end > _LONGEST_LINE:
            data = self._redactor.known(data)
            end = max(0, len(data) - _LONGEST_LINE // 2)
        self._held = data[end:]
        self.add(data[:end])

    def add(self, lines: bytes) -> None:
        if lines:
            masked = self._redactor.text(lines.decode(errors="replace")).encode()
            self._tail.feed(masked)
            if self._log:
                self._log(masked)

    def flush(self) -> None:
        held, self._held = self._held, b""
        self.add(held)

    def __str__(self) -> str:
        self.flush()
        return str(self._tail)
