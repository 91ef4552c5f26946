"""The originals of distilled text, on disk under short references."""

import hashlib
import os
import re

from ...bus import errors
from ...bus.errors import Fault
from ...bus.system import paths
from ...bus.system.limits import limit
from ...bus.system.spool import Spool


def _path(ref: str) -> str:
    return os.path.join(paths.state_dir("originals"), ref)


def save(data: bytes) -> str:
    """The reference, which is the same for the same bytes."""
    ref = hashlib.sha256(data).hexdigest()[:12]
    try:
        if os.path.exists(_path(ref)):
            os.utime(_path(ref))
        else:
            paths.write_atomically(_path(ref), data)
    except OSError as error:
        raise Fault(
            errors.STORE_FAILED, f"Cannot store the original in {_path('')}: {error.strerror}."
        ) from None
    return ref


def adopt(spool: Spool) -> str:
    """Keep a large output for as long as the receipt that refers to it. Returns its path."""
    path, kept = spool.give_away(), _path(os.urandom(6).hex())
    assert path
    os.rename(path, kept)
    return kept


def size(ref: str) -> int:
    """0 if there is no such original, which `load` explains."""
    try:
        return os.path.getsize(_path(ref))
    except (OSError, ValueError):
        return 0


def load(ref: str) -> bytes:
    if not re.fullmatch(r"[0-9a-f]{12}", ref):
        raise Fault(errors.INVALID_ARGUMENT, f"{ref[:40]!r} is not a reference, which is 12 hex digits.")
    try:
        with Spool.of_file(_path(ref)) as original:
            return original.read("expand")
    except FileNotFoundError:
        kept = f"{limit('KEEP_SECONDS') / 86400:g} days, up to {limit('KEEP_BYTES') >> 20} MiB"
        message = (
            f"There is no original {ref}, and asking again will not help. Originals are kept for {kept}."
        )
        raise Fault(errors.NOT_FOUND, message) from None
