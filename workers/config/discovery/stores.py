"""Settings that are neither JSON nor TOML: .env files, macOS's managed preferences, and the editors' state databases."""

import json
import os
from contextlib import closing, suppress
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ....bus.codec import Json, as_object
from ....bus.context import Stamp, stamp
from ....bus.errors import INVALID_CONFIG, Fault
from ....bus.system.limits import limit
from .. import document
from ..document import Document

_LARGEST_STATE = 128 << 20
WORKSPACE_STATE = "*/state.vscdb"
# Where VS Code and Cursor record the switches beside each server.
STATE_KEYS = ("mcp.enablement", "cursor/disabledMcpServers", "cursor/disabledGlobalMcpServers")


def read(path: str) -> Document:
    if path.endswith((".plist", ".vscdb")):
        return _read_binary(path, stamp(path), stamp(f"{path}-wal"))
    if is_large_state(path):
        return _read_large_state(path, stamp(path))
    if path.endswith(".env"):
        return Document(path, json.dumps(document.read_env_file(path)))
    return document.read(path)


def is_large_state(path: str) -> bool:
    """Claude Code keeps its history beside its servers, so the file outgrows any config."""
    is_state = path.endswith((".claude.json", "/.config.json"))
    return is_state and limit("MAX_CONFIG_BYTES") < (stamp(path) or (0, 0))[1] < _LARGEST_STATE


@lru_cache(maxsize=2)
def _read_large_state(path: str, _: Stamp) -> Document:

    def about_servers(table: object) -> Json:
        return {key: value for key, value in as_object(table).items() if key.endswith("Servers")}

    try:
        state = as_object(json.loads(Path(path).read_bytes()))
    except (OSError, ValueError, RecursionError) as error:
        raise Fault(INVALID_CONFIG, f"Cannot read {path}: {error}.") from None
    projects = {folder: about_servers(own) for folder, own in as_object(state.get("projects")).items()}
    return Document(path, json.dumps(about_servers(state) | {"projects": projects}))


@lru_cache(maxsize=32)
def _read_binary(path: str, *_: Stamp) -> Document:
    import plistlib
    import sqlite3
    from xml.parsers.expat import ExpatError

    try:
        if path.endswith(".plist"):
            value = plistlib.loads(Path(path).read_bytes())
        else:
            with closing(sqlite3.connect(f"{Path(path).as_uri()}?mode=ro", uri=True, timeout=1)) as state:
                query = f"SELECT key, value FROM ItemTable WHERE key IN ({', '.join('?' * len(STATE_KEYS))})"
                value: Json = {key: json.loads(text) for key, text in state.execute(query, STATE_KEYS)}
    except (OSError, ValueError, TypeError, ExpatError, sqlite3.Error) as error:
        raise Fault(INVALID_CONFIG, f"Cannot read {path}: {error}.") from None
    return Document(path, json.dumps(value, default=str))


def workspace_states(storage: str, folders: list[str]) -> list[str]:
    """An editor's databases for these folders, in their order."""
    known = _workspaces(storage, stamp(storage))
    return [path for folder in folders for path in known.get(folder, ())]


@lru_cache(maxsize=8)
def _workspaces(storage: str, _: Stamp) -> dict[str, list[str]]:
    known: dict[str, list[str]] = {}
    for label in Path(storage).glob("*/workspace.json"):
        with suppress(OSError, ValueError):
            address = urlsplit(str(as_object(json.loads(label.read_bytes())).get("folder")))
            if address.scheme == "file":
                folder = os.path.realpath(unquote(address.path))
                known.setdefault(folder, []).append(str(label.with_name("state.vscdb")))
    return known
