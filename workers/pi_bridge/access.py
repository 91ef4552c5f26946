"""One session's own rule in the owner file."""

import fcntl
import os

from ...bus.codec import Json
from ...bus.errors import INVALID_CONFIG, Fault
from ...bus.system import jsonc
from ..config.grants import SESSION_PERMISSIONS
from ..config.hosts import jsonedit
from ..config.hosts.files import File
from ..config.owner_file import OwnerFile

CHOICES: dict[str, Json] = {
    "Allow: read, send and stop": {"read": True, "send": True, "command": True},
    "Block: nothing": dict.fromkeys(SESSION_PERMISSIONS, False),
    "Inherit: as its folder allows": {},
}


def set_rule(path: str, session_id: str, values: Json) -> None:
    """Lay `values` over the session's rules, or with none remove them. The rest of the file stays as written."""
    try:
        folder = os.open(os.path.dirname(os.path.realpath(path)), os.O_RDONLY)
    except OSError as error:
        raise Fault(INVALID_CONFIG, f"Cannot open the folder of {path}: {error.strerror}.") from None
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)  # the file itself is replaced, so it cannot carry the lock
        OwnerFile(path)
        file = File.read(path)
        text = file.text or ""
        grants: list[Json] | None = jsonc.parse(text, path).get("grants")
        rule: Json = {}
        for at, grant in reversed(list(enumerate(grants or ()))):
            if grant.get("session_id") == session_id:
                rule, text = grant | rule, jsonedit.delete(text, ("grants", at))
        rule = {"session_id": session_id} | rule | values
        if values and grants is None:
            text = jsonedit.add(text, (), "grants", [rule])
        elif values:
            text = jsonedit.add(text, ("grants",), None, rule)
        file.text = text
        if file.changed:
            file.save(os.path.dirname(file.path))
    finally:
        os.close(folder)
