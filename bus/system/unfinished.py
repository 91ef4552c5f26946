"""The workers that have work on disk which no request waits for. Every supervisor keeps those running."""

import os
from contextlib import suppress

import msgspec

from ..wire import Route
from . import paths


def _file_of(route: Route) -> str:
    return os.path.join(paths.state_dir("unfinished"), route.kind)


def mark(route: Route) -> None:
    """Raises OSError."""
    if not os.path.exists(_file_of(route)):
        paths.write_atomically(_file_of(route), msgspec.msgpack.encode(route))


def unmark(route: Route) -> None:
    with suppress(OSError):
        os.unlink(_file_of(route))


def marked() -> list[Route]:
    folder, routes = paths.state_file("unfinished"), list[Route]()
    with suppress(OSError):
        for name in os.listdir(folder):
            with suppress(OSError, ValueError), open(os.path.join(folder, name), "rb") as file:
                routes.append(msgspec.msgpack.decode(file.read(), type=Route))
    return routes
