"""What Codex's own configuration says of its sandbox, which its adapter mostly passes over."""

import os
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ...bus import codec
from ...bus.codec import Json, as_object
from ..config.discovery.reading import lookup
from .read_only import file_with
from .sandbox import homes

VARIABLE = "CODEX_CONFIG"  # JSON, which the adapter lays over the files
PREFER_GIVEN_SERVERS = {"DISABLE_MCP_CONFIG_FILTERING": "true"}  # to those of the same name in the files
_PROFILE = "pipeyard-read-only"
_BUILT_IN_PROFILES = {
    ":read-only": "read-only",
    ":workspace": "workspace-write",
    ":danger-full-access": "danger-full-access",
}


def folder_of_user(env: Mapping[str, str]) -> Path:
    return Path(homes.CODEX.folder(env))


def of_user(env: Mapping[str, str]) -> Json:
    return _read(folder_of_user(env))


def mode(cwd: str, env: Mapping[str, str]) -> str | None:
    """The adapter's name for the configured sandbox. None leaves it to the adapter, which knows a user's own profiles."""
    users, projects = _layers(cwd, env)
    own, effective = _sandbox(users), _sandbox([*users, *projects])
    if "read-only" in (own, effective):  # a project may tighten what its user chose, and not loosen it
        return "read-only"
    if effective == "workspace-write" or (own, effective) == ("workspace-write", "danger-full-access"):
        return "workspace-write"
    policy = next((layer["approval_policy"] for layer in reversed(users) if "approval_policy" in layer), None)
    return "agent-full-access" if effective == own == "danger-full-access" and policy == "never" else None


def read_only(cwd: str, env: Mapping[str, str]) -> Json:
    """Settings under which nothing leaves the sandbox, and none of the user's MCP servers runs.

    A command that a rule allows runs outside the sandbox, unless that would drop a ban on reading. So one file is banned.
    """
    users, projects = _layers(cwd, env)
    own = _sandbox([*users, *projects])
    # A profile of the user's may ban the reading of other files.
    base = own if own and own not in _BUILT_IN_PROFILES.values() else ":read-only"
    # An entry must say how its server is reached, in case Codex passes over the file that has the rest.
    servers = {
        name: {key: value for key, value in as_object(entry).items() if key in ("command", "url")}
        for layer in (*users, *projects)
        for name, entry in as_object(layer.get("mcp_servers")).items()
    }
    return {
        "default_permissions": _PROFILE,
        "permissions": {_PROFILE: {"extends": base, "filesystem": {file_with("banned", ""): "deny"}}},
        "mcp_servers": {name: reach | {"enabled": False} for name, reach in servers.items()},
    }


def is_remote(server: str, cwd: str, env: Mapping[str, str]) -> bool:
    users, projects = _layers(cwd, env)
    return any(lookup(layer, ("mcp_servers", server, "url")) for layer in (*users, *projects))


def _sandbox(layers: list[Json]) -> str | None:
    for layer in reversed(layers):
        if isinstance(chosen := layer.get("default_permissions") or layer.get("sandbox_mode"), str):
            return _BUILT_IN_PROFILES.get(chosen, chosen)
    return None


def _layers(cwd: str, env: Mapping[str, str]) -> tuple[list[Json], list[Json]]:
    """The user's and the project's, weakest first."""
    users = [_read(Path("/etc/codex")), of_user(env)]
    with suppress(ValueError):  # the adapter reports it
        users.append(as_object(codec.loads(codec.to_bytes(env.get(VARIABLE) or "{}"))))
    folders = [Path(cwd), *Path(cwd).parents]
    root = next((depth for depth, folder in enumerate(folders) if os.path.exists(folder / ".git")), 0)
    return users, [_read(folder / ".codex") for folder in reversed(folders[: root + 1])]


def _read(folder: Path) -> Json:
    try:
        return tomllib.loads((folder / "config.toml").read_text("utf-8-sig"))
    except (OSError, ValueError):
        return {}  # Codex itself reports a file that it cannot read
