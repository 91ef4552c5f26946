"""What counts as a secret, and keeping secrets out of logs, errors, caches and records."""

import json
import re
from collections.abc import Iterable

from ...bus import codec
from ...bus.contracts.mcp import Catalog

_PROSE = ("description", "title", "instructions", "default", "examples", "_meta")
MASK = "[secret]"
_SECRET_NAME = re.compile(
    r"key|token|secret|passw|credential|auth|cookie|dsn|(?:\b|_)pat(?:\b|_)", re.IGNORECASE
)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")
_SHORTEST = 6  # masking less than this would riddle ordinary text


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def secrets_among(named: Iterable[tuple[str, str]]) -> list[str]:
    """The values whose names speak of a secret, and the passwords in any value that holds an address."""
    found: list[str] = []
    for name, value in named:
        found += [value] if is_secret_name(name) else []
        found += _URL_PASSWORD.findall(value)
    return [value for value in found if len(value) >= _SHORTEST]


class Redactor:
    def __init__(self, secrets: list[str]) -> None:
        spellings = {text for secret in secrets for text in (secret, json.dumps(secret)[1:-1])}
        self._secrets = sorted(map(codec.to_bytes, spellings), key=len, reverse=True)
        self._held = b""

    def clean(self, data: bytes) -> bytes:
        for secret in self._secrets:
            data = data.replace(secret, MASK.encode())
        return data

    def text(self, text: str) -> str:
        return codec.to_text(self.clean(codec.to_bytes(text)))

    def feed(self, chunk: bytes) -> bytes:
        """For a stream: an ending that may be the start of a secret waits for the next chunk."""
        data = self.clean(self._held + chunk)
        starts = (
            n for s in self._secrets for n in range(1, min(len(s), len(data) + 1)) if data.endswith(s[:n])
        )
        keep = len(data) - max(starts, default=0)
        self._held = data[keep:]
        return data[:keep]

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return held

    def catalog(self, catalog: Catalog) -> bytes:
        """For the cache. Names must stay true, so only prose is masked; resources that show a secret are left out."""
        data = codec.dumps(catalog)
        if self.clean(data) == data:
            return data
        masked = codec.as_object(self._mask_prose(codec.loads(data), prose=False))
        for method in ("resources/list", "resources/templates/list"):
            if self.clean(listed := codec.dumps(masked["lists"].get(method))) != listed:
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
        return self.text(value) if prose and isinstance(value, str) else value
