"""How a pipe runs one of the sandbox's filters as a node."""

from msgspec import Struct

from ...bus import codec, errors
from ...bus.aclient import AsyncClient
from ...bus.context import service
from ...bus.errors import Fault


class Filter(Struct):
    """For the op `filter`. The blob is the input, and the reply's blob the output."""

    argv: list[str]
    ok_exit_codes: list[int]


async def run(bus: AsyncClient, request: Filter, data: bytes, timeout: float, trace: str) -> bytes:
    for word in request.argv:
        check_text(word, "An argument")
    # A filter has no effect, so it is safe to repeat.
    return (
        await bus.call(service("script"), "filter", request, data, timeout=timeout, repeat=1, trace=trace)
    ).blob


def check_text(text: str, what: str) -> None:
    if "\0" in text or codec.to_bytes(text).decode(errors="replace") != text:
        raise Fault(errors.INVALID_ARGUMENT, f"{what} must be UTF-8 text without NUL.", untouched=True)
