"""Beside a confined agent: gives it its settings and its login, takes renewed tokens back, and watches its folder."""

import os
import re
from contextlib import suppress

from ....bus import codec, errors
from ....bus.codec import as_object, is_object
from ....bus.contracts.confinement import Confinement
from ....bus.errors import Refused
from ....bus.system import paths
from ...runtime.sandbox import guarded
from ...runtime.sandbox.folders import Folder

_RENEWED = re.compile(r"(?i)(access|refresh|id)(_?token)?|expir\w+|last_refresh")
_TOKEN = re.compile(r"\w[\w.~+/=:;,@-]*")  # Pi runs a value that begins with "!"


class Keeper:
    def __init__(self, confinement: Confinement) -> None:
        """Before the agent starts. Raises Refused."""
        self._files, policy = confinement.files, confinement.policy
        self._own = Folder(self._files.folder)
        # Each login as it was when both sides had it.
        self._agreed = Folder(paths.private(f"{self._files.folder}-logins"))
        try:
            for original, name in self._files.settings:
                self._provide(original, name)
            self._share_logins()
            self._watch = guarded.watch(policy)
        except OSError as error:
            raise Refused(errors.START_FAILED, f"The sandbox cannot be made ready: {error}.") from None

    def _provide(self, original: str, name: str) -> None:
        if os.path.isdir(original):
            self._own.link(name, original)
        elif data := _contents(original):
            self._own.write(name, self._without_other_projects(data))
        else:
            self._own.remove(name)

    def _without_other_projects(self, data: bytes) -> bytes:
        if not is_object((settings := as_object(_parsed(data))).get("projects")):
            return data
        ours = {path: value for path, value in settings["projects"].items() if path in self._files.projects}
        return codec.dumps(settings | {"projects": ours})

    def share_logins(self) -> None:
        """A token can be renewed only once, so each side must soon have what the other got."""
        with suppress(OSError):  # the next time may work
            self._share_logins()

    def _share_logins(self) -> None:
        for original, name in self._files.logins:
            users, agreed, own = _contents(original), self._agreed.read(name), self._own.read(name)
            before, now = _parsed(agreed), _parsed(users)
            if own != agreed and (renewed := with_renewed_tokens(now, before, _parsed(own))) != now:
                paths.write_atomically(original, users := codec.dumps(renewed))
                if renewed == _parsed(own):
                    self._agreed.write(name, agreed := users)
            if users != agreed or (users and not os.path.lexists(f"{self._own.path}/{name}")):
                self._own.write(name, users) if users else self._own.remove(name)
                self._agreed.write(name, users)

    def unprotected(self) -> str | None:
        return self._watch.replaced()

    def sweep(self) -> list[str]:
        return self._watch.sweep()

    def end(self) -> list[str]:
        """Once the agent has gone. Gives notices."""
        self.share_logins()
        return self._watch.end()


def with_renewed_tokens(users: object, before: object, own: object, key: str = "") -> object:
    """The user's login, with those tokens and times that only the confined agent has changed.

    Nothing else is taken, as a login file can also name an address, or a command to run.
    """
    if is_object(users):
        return {
            name: with_renewed_tokens(value, as_object(before).get(name), as_object(own).get(name), name)
            for name, value in users.items()
        }
    is_alike = _TOKEN.fullmatch(own) if isinstance(own, str) else isinstance(own, int | float)
    is_alike = is_alike and isinstance(users, str) == isinstance(own, str)
    return own if _RENEWED.fullmatch(key) and users == before and is_alike else users


def _contents(path: str) -> bytes:
    with suppress(FileNotFoundError, NotADirectoryError), open(path, "rb") as file:
        return file.read()
    return b""


def _parsed(data: bytes) -> object:
    with suppress(ValueError, RecursionError):
        return codec.loads(data)
    return None
