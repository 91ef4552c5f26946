"""Catalogs on disk, so that listing tools starts no server that has run before."""

import os
from contextlib import suppress

from ...bus import codec
from ...bus.contracts.mcp import Catalog
from ...bus.system import paths


def path(key: str) -> str:
    return os.path.join(paths.state_dir("catalogs"), f"{key}.json")


def load(key: str) -> Catalog | None:
    try:
        with open(path(key), "rb") as file:
            return codec.decode(file.read(), Catalog)
    except (OSError, ValueError):
        return None


def save(key: str, data: bytes) -> None:
    with suppress(OSError):  # it is only a cache
        paths.write_atomically(path(key), data)
