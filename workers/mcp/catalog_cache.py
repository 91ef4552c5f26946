"""Catalogs on disk, so that listing tools starts no server that has run lately.

One is current until its lifetime is over, or a file of the server's program changes.
"""

import os
import time
from contextlib import suppress

from ...bus import codec
from ...bus.context import stamp
from ...bus.contracts.mcp import Catalog
from ...bus.system import paths


def path(key: str) -> str:
    return os.path.join(paths.state_dir("server-lists"), f"{key}.json")


def load(key: str) -> Catalog | None:
    """What was last known, however old it is."""
    try:
        with open(path(key), "rb") as file:
            catalog = codec.decode(file.read(), Catalog)
            catalog.fetched = os.fstat(file.fileno()).st_mtime
    except (OSError, ValueError):
        return None
    return catalog


def is_current(catalog: Catalog) -> bool:
    in_time = -1 < time.time() - catalog.fetched < catalog.lifetime  # the clock may have been set back
    return in_time and all(stamp(file) == known for file, known in catalog.program.items())


def current(key: str) -> Catalog | None:
    catalog = load(key)
    return catalog if catalog and is_current(catalog) else None


def save(key: str, data: bytes) -> None:
    with suppress(OSError):  # it is only a cache
        paths.write_atomically(path(key), data, durable=False)


def discard(key: str) -> None:
    with suppress(OSError):
        os.unlink(path(key))
