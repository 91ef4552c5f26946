"""Writes the owner file with which agents may create and drive sessions in a project."""

import json
import os

from ...bus import errors
from ...bus.context import Context
from ...bus.contracts import agents, pi_api
from ...bus.errors import Fault, Refused
from ...bus.system import jsonc, paths
from ...bus.system.repositories import scope_of
from ..config.hosts import jsonedit
from ..config.hosts.files import File
from ..config.owner_file import OwnerFile, machine_owner

_GRANTED = {"new_session": True, "read": True, "send": True, "command": True}


def grant(wanted: agents.Grant, context: Context) -> agents.Granted:
    """A file that exists gains one rule, and otherwise stays as it was written."""
    folder = scope_of(context.cwd)
    if context.served:
        raise Refused(errors.DENIED, "Only the owner, at a terminal, writes the owner file.")
    path = context.path(wanted.owner_file or pi_api.named_owner_file(context) or pi_api.default_owner_file())
    rule = {"folder": folder, **_GRANTED}
    if os.path.exists(path):
        if set(_GRANTED) <= OwnerFile(path).current().grants.in_folder(folder):
            return agents.Granted(path, folder, changed=False)
        file = File.read(path)
        text = file.text or ""
        has_grants = "grants" in jsonc.parse(text, path)
        file.text = (
            jsonedit.add(text, ("grants",), None, rule)
            if has_grants
            else jsonedit.add(text, (), "grants", [rule])
        )
        file.save(os.path.dirname(file.path))
        return agents.Granted(path, folder, changed=True)
    document = {
        "principal": "orchestrator",
        "stateDir": paths.state_dir("owner"),
        "sessionRoots": machine_owner(context.env, context.cwd).settings.session_roots,
        "folders": [{"id": "project", "path": folder}],
        "grants": [rule],
    }
    try:
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        paths.write_atomically(path, json.dumps(document, indent=2).encode() + b"\n")
    except OSError as error:
        raise Fault(errors.STORE_FAILED, f"Cannot write {path}: {error.strerror}.") from None
    return agents.Granted(path, folder, changed=True)
