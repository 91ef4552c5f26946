"""The JSON files that Pipeyard itself writes beside the user's config. People may edit them too."""

import json
import os
from typing import TypeVar

import msgspec

from ...bus.errors import INVALID_CONFIG, STORE_FAILED, Fault
from ...bus.system import paths
from . import document

T = TypeVar("T")


def load(path: str, kind: type[T]) -> T:
    """An empty one if there is no file."""
    if not os.path.exists(path):
        return kind()
    try:
        return msgspec.convert(document.read(path).value, kind)
    except ValueError as error:
        raise Fault(INVALID_CONFIG, f"{path}: {error}. Mend the file, or delete it.") from None


def save(path: str, value: object) -> None:
    """Only the directory worker writes, and there is one of it, so no lock is needed."""
    try:
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        paths.write_atomically(path, json.dumps(msgspec.to_builtins(value), indent=2).encode() + b"\n")
    except OSError as error:
        raise Fault(STORE_FAILED, f"Cannot write {path}: {error.strerror}.") from None
