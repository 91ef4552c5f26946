"""The record of the servers that `onboard` has switched off in a host, for Pipeyard to run in its place.

It is a variable in Pipeyard's own entry, in the file that holds the switches. So it is written in one step
with them, reaches whoever gets that file, and cancels nothing that another file says.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Literal
from urllib.parse import parse_qsl

from ....bus.codec import Json, as_object, is_list, is_object
from ....bus.contracts.toolspec import OWN_SERVER
from ....bus.errors import Fault
from . import stores
from .reading import lookup

VARIABLE = "PIPEYARD_MOVED"  # holds NAME=HOW&NAME=HOW
# The name was put in a list; or a key was added to its entry, or flipped; or the entry itself is ours.
How = Literal["listed", "added", "flipped", "stub"]
_OFF = (("enabled", False), ("disabled", True))


def recorded(table: object) -> dict[str, str]:
    """How each server was switched off, from a file's table of servers."""
    ours = as_object(as_object(table).get(OWN_SERVER))
    record = as_object(ours.get("env") or ours.get("environment")).get(VARIABLE)
    return dict(parse_qsl(record)) if isinstance(record, str) else {}


def forwarded(paths: Iterable[str]) -> list[str]:
    """The variables that our entry in these files names as `"NAME": "$NAME"`, lest its host withhold them."""
    pairs: Json = {}
    for path in paths:
        with suppress(Fault):
            pairs |= as_object(lookup(stores.read(path).value, ("mcpServers", OWN_SERVER, "env")))
    return [name for name, value in pairs.items() if value == f"${name}"]


def entry_before(raw: object, how: str | None) -> object:
    """An entry as it was before the move. None if there was none."""
    if how in (None, "listed") or not is_object(raw):
        return raw
    stubbed = ("command", "url") if how == "stub" else ()
    kept: Json = {key: value for key, value in raw.items() if (key, value) not in _OFF and key not in stubbed}
    return kept or None


def list_before(names: object, table: object) -> object:
    """A host's list of the servers that are off, as it was before the move."""
    moved = [name for name, how in recorded(table).items() if how == "listed"]
    return [name for name in names if name not in moved] if is_list(names) else names
