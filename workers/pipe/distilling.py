"""The distiller, joined to the store of originals."""

import asyncio

from ...bus import codec, errors
from ...bus.contracts.pipe import Expand
from ...bus.errors import Fault
from ..lib.distill import distill, excerpt
from ..lib.distill.options import Options
from . import originals


def _readable(data: bytes) -> bytes:
    return data.decode("utf-16", errors="replace").encode() if codec.is_utf16(data) else data


async def shorten(data: bytes, options: Options) -> tuple[bytes, str | None]:
    """The text within its budget, and the reference to its original if anything was left out."""

    def work() -> tuple[bytes, str | None]:
        text = codec.to_text(_readable(data))
        if len(text) <= options.budget:
            return data, None
        ref = originals.save(data)
        short = distill(text, ref=ref, budget=options.budget, focus=options.focus, kind=options.kind)
        return codec.to_bytes(short), ref

    return (data, None) if len(data) <= options.budget else await asyncio.to_thread(work)


async def expand(wanted: Expand) -> bytes:
    def work() -> bytes:
        original = originals.load(wanted.ref.strip())
        if not (wanted.lines or wanted.search) and wanted.pointer is None:
            return original
        try:
            return excerpt(
                _readable(original), lines=wanted.lines, search=wanted.search, pointer=wanted.pointer
            )
        except ValueError as error:
            raise Fault(errors.INVALID_ARGUMENT, str(error)) from None

    found = await asyncio.to_thread(work)
    if wanted.search and not found:
        raise Fault(errors.NOT_FOUND, f"No line of {wanted.ref} holds {wanted.search!r}.")
    return found
