"""Changes to the user's files: planned in memory, shown as a diff, and written whole."""

import codecs
import difflib
import json
import os
import stat
from contextlib import suppress
from dataclasses import dataclass

from ....bus.codec import as_list
from ....bus.context import Stamp, stamp
from ....bus.errors import INVALID_CONFIG, Fault
from ....bus.system import jsonc, paths
from ....bus.system.files import read_text
from ....bus.system.repositories import is_within
from ..discovery import stores

_BOMS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


@dataclass
class File:
    path: str  # with its links resolved
    before: str | None = None  # None if there is no file
    text: str | None = None
    bom: bytes = b""
    mode: int = 0o644
    linked: bool = False
    read_as: Stamp = None

    @classmethod
    def read(cls, path: str) -> "File":
        file = cls(os.path.realpath(path), linked=os.path.islink(path), read_as=stamp(path))
        if os.path.exists(path):
            # For its checks; the text that it gives has lost its line ends.
            (stores.read if stores.is_large_state(path) else read_text)(path)
            with open(path, "rb") as source:
                data, file.mode = source.read(), stat.S_IMODE(os.fstat(source.fileno()).st_mode)
            file.bom = next(filter(data.startswith, _BOMS), b"")
            file.before = file.text = data.removeprefix(file.bom).decode(_BOMS.get(file.bom, "utf-8"))
        return file

    @property
    def changed(self) -> bool:
        return self.text != self.before

    def diff(self, name: str) -> str:
        old, new = ((text or "").splitlines(keepends=True) for text in (self.before, self.text))
        source, target = ("/dev/null" if text is None else name for text in (self.before, self.text))
        lines = difflib.unified_diff(old, new, source, target)
        return "".join(
            line if line[-1] == "\n" else f"{line}\n\\ No newline at end of file\n" for line in lines
        )

    def save(self, root: str) -> None:
        """Folders under `root` that a deletion leaves empty go too."""
        if stamp(self.path) != self.read_as:  # as a running host does to its own state
            raise Fault(INVALID_CONFIG, f"{self.path} changed meanwhile, so it was left alone. Try again.")
        try:
            if self.before is not None and not (os.access(self.path, os.W_OK) and self.mode & 0o222):
                raise Fault(INVALID_CONFIG, f"{self.path} is read-only, so it was left alone.")
            if self.text is None:
                os.unlink(self.path)
                _prune(os.path.dirname(self.path), root)
                return
            os.makedirs(os.path.dirname(self.path), 0o755, exist_ok=True)
            paths.write_atomically(
                self.path, self.bom + self.text.encode(_BOMS.get(self.bom, "utf-8")), self.mode
            )
            if self.before is not None:  # the umask is only for new files
                os.chmod(self.path, self.mode)
        except OSError as error:
            raise Fault(INVALID_CONFIG, f"Cannot write {self.path}: {error.strerror}.") from None


def _prune(folder: str, root: str) -> None:
    with suppress(OSError):
        while folder != root and is_within(folder, root):
            os.rmdir(folder)
            folder = os.path.dirname(folder)


class Empties:
    """The files and JSON containers that were there, but empty, before we added to them. Removal spares them."""

    def __init__(self) -> None:
        self._path = paths.state_file("onboarding.json")
        self._saved: list[object] = []
        with suppress(Fault):
            self._saved = as_list(jsonc.load(self._path))
        self._known = list(self._saved)

    def note(self, file: File, keys: jsonc.KeyPath = ()) -> None:
        if not self.has(file, keys):
            self._known.append([file.path, *keys])

    def has(self, file: File, keys: jsonc.KeyPath = ()) -> bool:
        return [file.path, *keys] in self._known or (file.linked and not keys)

    def save(self) -> None:
        if self._known != self._saved:
            with suppress(OSError):  # the price is an empty object too few
                paths.write_atomically(self._path, json.dumps(self._known).encode())
