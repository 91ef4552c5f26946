"""Cursors hold their own state, so they outlive the process that made them."""

import base64
import zlib
from typing import TypeVar

import msgspec

from .. import codec, errors
from ..errors import Fault

_T = TypeVar("_T")


def encode(scope: object, state: object) -> str:
    """`scope` is what the cursor belongs to. It grants nothing: a checksum only catches mix-ups."""
    body = codec.dumps(state)
    return base64.urlsafe_b64encode(_checksum(scope, body) + body).decode().rstrip("=")


def decode(scope: object, cursor: str, kind: type[_T]) -> _T:
    try:
        data = base64.urlsafe_b64decode(cursor + "==")
        if data[:4] == _checksum(scope, data[4:]):
            return msgspec.convert(codec.loads(data[4:]), kind)
    except (ValueError, msgspec.ValidationError):
        pass
    raise invalid()


def invalid() -> Fault:
    return Fault(
        errors.INVALID_CURSOR,
        "The cursor does not belong to this request; repeat the arguments that it came from, or drop it.",
    )


def _checksum(scope: object, body: bytes) -> bytes:
    return zlib.crc32(body, zlib.crc32(codec.dumps(scope))).to_bytes(4)
