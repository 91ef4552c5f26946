"""The service of this install and this home: its name, what it runs, and whether a file is one that we wrote."""

import hashlib
import os
import re

from ...bus import errors
from ...bus.errors import Refused
from ...bus.system import launch, paths
from ...bus.system.files import read_text
from ...bus.system.limits import DEFAULTS, limit
from .managers import Manager

# A file outlasts this terminal, so it gets nothing of this login, and nothing that may be a key.
_LASTING = re.compile(r"PATH|HOME|LANG|LC_\w+|TZ|LD_LIBRARY_PATH|PYTHON(PATH|USERBASE)|OTEL_(?!.*HEADERS)\w+")
_FOLDERS = ("PIPEYARD_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME")


def name() -> str:
    """Each home has a supervisor, and so a service, of its own."""
    state = os.path.realpath(paths.state_dir())
    usual = ("~/.local/state/pipeyard", "~/Library/Application Support/pipeyard")
    if state in (os.path.realpath(os.path.expanduser(folder)) for folder in usual):
        return "pipeyard"
    return f"pipeyard-{_digest(state)}"


def wanted(manager: Manager) -> str:
    given = launch.daemon_environment()
    env = {variable: value for variable, value in sorted(given.items()) if _LASTING.fullmatch(variable)}
    env |= {variable: given.get(variable, "") for variable in _FOLDERS}  # the manager may have others
    env |= {f"PIPEYARD_{key}": str(limit(key)) for key in DEFAULTS if f"PIPEYARD_{key}" in given}
    command = [*launch.python_command(), "up", "--foreground"]
    for text in (*command, *env.values()):
        if re.search(r"[\x00-\x1f\x7f\ud800-\udfff]", text):
            cause = f"{text!a} has a control character or is not UTF-8, which a service's file cannot hold."
            raise Refused(errors.INVALID_CONFIG, f"{cause} Rename or unset it.")
    return _signed(manager, manager.definition(command, env))


def installed(manager: Manager) -> str | None:
    """The definition that we wrote, if any. Raises Fault if one of the user's own has its name."""
    loaded, text = manager.loaded_from(), None
    if loaded and os.path.realpath(loaded) != os.path.realpath(manager.path):
        raise _not_ours(loaded)
    if os.path.lexists(manager.path):
        text = read_text(manager.path) if os.path.isfile(manager.path) else ""  # masked, it is a device
        if text != _signed(manager, "".join(text.splitlines(keepends=True)[:-1])):
            raise _not_ours(manager.path)
    return text


def _not_ours(path: str) -> Refused:
    cause = f"{path} was written or edited by someone else, so it was left alone."
    return Refused(
        errors.NAME_TAKEN, f"{cause} Disable and delete it, if Pipeyard is to manage this service."
    )


def _signed(manager: Manager, text: str) -> str:
    signature = (
        f"From `pipeyard service install`, which leaves this file alone once it is edited. {_digest(text)}"
    )
    return f"{text}{manager.comment.format(signature)}\n"


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:8]
