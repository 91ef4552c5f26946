"""JSON that is fast on the usual path and loses nothing on the odd one.

msgspec refuses lone surrogates, which JavaScript servers send when they cut a string in two.
The standard library carries them, so it is the fallback.
"""

import codecs
import json
import math
from itertools import accumulate
from typing import Any, TypeGuard, TypeVar, cast

import msgspec
from msgspec import Raw

from .errors import INVALID_ARGUMENT, Refused
from .system.limits import exceeded, limit

T = TypeVar("T")
Json = dict[str, Any]

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))


def dumps(value: object) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:
        return json.dumps(value, default=plain, separators=(",", ":")).encode()


def plain(value: object) -> object:
    """For the standard library's encoder."""
    if isinstance(value, Raw):
        parsed = loads(bytes(value))
        return bytes(parsed).decode() if isinstance(parsed, Raw) else parsed
    if isinstance(value, msgspec.Struct):
        return {f.encode_name: getattr(value, f.name) for f in msgspec.structs.fields(value)}
    return msgspec.to_builtins(value)


def to_json(value: object) -> str:
    return dumps(value).decode()


def loads(data: bytes | Raw) -> Any:
    """Raises ValueError for anything that is not JSON."""
    try:
        try:
            return _decode(data)
        except ValueError:
            return json.loads(bytes(data).decode(errors="replace"), parse_int=_integer, parse_float=_fraction)
    except RecursionError:
        raise ValueError(exceeded("MAX_JSON_DEPTH", "The nesting").message) from None


def _integer(text: str) -> int | Raw:
    """A number that Python will not read stays text, which `dumps` writes as it came."""
    try:
        return int(text)
    except ValueError:
        return Raw(text.encode())


def _fraction(text: str) -> float | Raw:
    return number if math.isfinite(number := float(text)) else Raw(text.encode())


def decode(data: bytes | Raw, kind: type[T]) -> T:
    """Raises ValueError unless `data` is JSON of this type."""
    try:
        return msgspec.json.decode(data, type=kind)
    except (ValueError, RecursionError):
        return msgspec.convert(loads(data), kind)


def fields(data: bytes | Raw) -> dict[str, Raw]:
    """The members of a JSON object, left as text so that they pass on exactly."""
    try:
        return _decode_fields(data)
    except (ValueError, RecursionError):
        value = loads(data)
        if not isinstance(value, dict):
            raise ValueError("Expected a JSON object.") from None
        return {key: Raw(dumps(member)) for key, member in cast(Json, value).items()}


def is_object(value: object) -> TypeGuard[Json]:
    return isinstance(value, dict)


def is_list(value: object) -> TypeGuard[list[Any]]:
    return isinstance(value, list)


def as_object(value: object) -> Json:
    """The value if it is a JSON object, else an empty one: peers are sloppy."""
    return value if is_object(value) else {}


def as_list(value: object) -> list[Any]:
    return value if is_list(value) else []


def check_depth(data: bytes, what: str) -> None:
    most = limit("MAX_JSON_DEPTH")
    if data.count(b"[") + data.count(b"{") <= most:
        return
    skeleton = data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    brackets = b"".join(skeleton.replace(b'""', b"").split(b'"')[::2])
    if any(depth > most for depth in accumulate(1 if byte in b"[{" else -1 for byte in brackets)):
        raise exceeded("MAX_JSON_DEPTH", f"The nesting of {what}")


def to_text(data: bytes) -> str:
    """Text that `to_bytes` turns back into the same bytes."""
    return data.decode(errors="surrogateescape")


def is_utf16(data: bytes) -> bool:
    """PowerShell writes it, with a BOM."""
    return data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))


def to_unicode(data: bytes) -> tuple[str, bool]:
    """Text that any JSON parser takes, and whether nothing had to be replaced."""
    encoding = "utf-16" if is_utf16(data) else "utf-8"
    try:
        return data.decode(encoding), True
    except UnicodeDecodeError:
        return data.decode(errors="replace"), False


def on_one_line(data: bytes) -> bytes:
    """JSON holds a raw line break only as white space, which a peer behind HTTP may have used."""
    return data.replace(b"\n", b" ").replace(b"\r", b" ")


def to_bytes(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return text.encode(errors="surrogatepass")


# Text crosses to and from tools and agents by one rule. Going in, what is not Unicode is refused, since
# they would act on a changed text. Coming out, it is replaced, and the reader is told.


def input_text(data: bytes, receiver: str) -> str:
    """Bytes as text for a tool or an agent. Raises Fault."""
    text, exact = to_unicode(data)
    if not exact:
        message = f"The input is not UTF-8, so {receiver} cannot take it. Convert it, as with iconv."
        raise Refused(INVALID_ARGUMENT, message)
    return text


def require_unicode(value: object, what: str) -> None:
    """As `input_text`, for strings that came from a command line or the environment."""
    try:
        _encode(value)
    except UnicodeEncodeError:
        raise Refused(INVALID_ARGUMENT, f"{what} is not UTF-8. Convert it, as with iconv.") from None


def well_formed(text: str) -> tuple[str, bool]:
    """Text without lone surrogates, and whether it had none."""
    whole = text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return whole, whole == text
