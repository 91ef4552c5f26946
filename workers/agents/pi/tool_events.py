"""Gives a session its own tools back, after a run under an owner file that limited them.

Pi writes the active tools into the session, and a later run without `--tools` keeps what it finds there.
"""

import os
from contextlib import suppress

from ....bus import codec
from ....bus.codec import as_list, as_object
from ....bus.contracts.driver import Launch
from ....bus.errors import Fault
from ....bus.system import jsonc, paths
from .files.records import open_session, parse_entry

LIMITING = {"--tools", "-t", "--no-tools", "-nt", "--no-builtin-tools", "-nbt", "--exclude-tools", "-xt"}
_PI_DEFAULTS = ["read", "bash", "edit", "write"]


class OwnTools:
    def __init__(self, session_id: str, launch: Launch) -> None:
        self._path, self._launch = os.path.join(paths.state_dir("pi-tools"), session_id), launch
        self._restoring = False

    def arguments(self) -> list[str]:
        """What to add to Pi's command line. Raises OSError."""
        noted = os.path.exists(self._path)
        if LIMITING & set(self._launch.argv):
            if not noted:
                paths.write_atomically(self._path, codec.dumps(self._active()))
            return []
        if not noted:
            return []
        with open(self._path, "rb") as file:
            names = codec.decode(file.read(), list[str])
        self._restoring = True
        return ["--tools", ",".join(f"+{name}" for name in names)] if names else []

    def ran(self) -> None:
        """The session now holds the tools of this run."""
        if self._restoring:
            self._restoring = False
            with suppress(OSError):
                os.unlink(self._path)

    def _active(self) -> list[str]:
        with open_session(self._launch.path) as file:
            entries = [
                parse_entry(line) for line in file if b'"toolsAdded"' in line or b'"toolsRemoved"' in line
            ]
        messages = [as_object(entry.get("message")) for entry in entries if entry]
        changes = [message for message in messages if message.get("role") == "system"]
        names: set[str] = set()
        for change in changes:
            names -= {str(as_object(tool).get("name")) for tool in as_list(change.get("toolsRemoved"))}
            names |= {str(as_object(tool).get("name")) for tool in as_list(change.get("toolsAdded"))}
        return sorted(names) if changes else self._defaults()

    def _defaults(self) -> list[str]:
        """The `defaultTools` of Pi's settings: a list of names, or of changes to Pi's own choice."""
        env, chosen = self._launch.env, None
        folder = env.get("PI_CODING_AGENT_DIR") or os.path.join(env.get("HOME", "/"), ".pi/agent")
        with suppress(Fault):
            chosen = as_object(jsonc.load(os.path.join(folder, "settings.json"))).get("defaultTools")
        entries = [str(entry) for entry in as_list(chosen)]
        plain = [entry for entry in entries if entry[:1] not in "+-"]
        names = [
            *(plain if plain or chosen == [] else _PI_DEFAULTS),
            *(e[1:] for e in entries if e[:1] == "+"),
        ]
        return [name for name in names if f"-{name}" not in entries]
