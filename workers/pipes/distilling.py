"""The distiller, joined to the store of originals. All of it runs off the worker's loop."""

from msgspec.structs import asdict

from ...bus import codec, errors
from ...bus.contracts.pipe import Expand
from ...bus.errors import Fault
from ...bus.system.spool import Spool
from ..distill import distill, excerpt
from ..distill.options import Fitting
from ..runtime.offload import Offload
from . import originals


async def shorten(offload: Offload, data: Spool, options: Fitting) -> tuple[bytes, str] | None:
    """The text within its budget, and the reference to its original. None if it fits as it is."""
    data.check_size("distill")
    return None if data.size <= options.budget else await offload.run(data.size, _shorten, data, options)


async def expand(offload: Offload, wanted: Expand) -> tuple[bytes, int]:
    """The original or a part of it, and the number of its characters."""
    found, characters = await offload.run(originals.size(wanted.ref.strip()), _expand, wanted)
    if wanted.search and not found:
        raise Fault(errors.NOT_FOUND, f"No line of {wanted.ref} holds {wanted.search!r}.")
    return found, characters


def _readable(data: bytes) -> bytes:
    return data.decode("utf-16", errors="replace").encode() if codec.is_utf16(data) else data


def _shorten(data: bytes, options: Fitting) -> tuple[bytes, str] | None:
    text = codec.to_text(_readable(data))
    if len(text) <= options.budget:
        return None
    ref = originals.save(data)
    short = distill(text, ref=ref, **asdict(options))
    return None if short is text else (codec.to_bytes(short), ref)


def _expand(wanted: Expand) -> tuple[bytes, int]:
    found = originals.load(wanted.ref.strip())
    if wanted.lines or wanted.search or wanted.pointer is not None:
        try:
            found = excerpt(
                _readable(found), lines=wanted.lines, search=wanted.search, pointer=wanted.pointer
            )
        except ValueError as error:
            raise Fault(errors.INVALID_ARGUMENT, str(error)) from None
    return found, Spool(found).characters()
