"""Parts that are members of a host's JSON files."""

import os
import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ....bus.codec import Json, as_list, as_object, is_list, is_object
from ....bus.errors import INVALID_CONFIG, Fault
from ....bus.system import jsonc
from ....bus.system.jsonc import KeyPath
from . import jsonedit
from .files import Empties, File
from .parts import SERVER, Kept, Part, Setting

_BLANK = (-1,)  # in place of a container's keys, for a file that had no text at all


@dataclass(frozen=True)
class JsonFile:
    """Edits that can be taken back to the byte. Each raises Fault if the file has another shape."""

    file: File
    empties: Empties
    skeleton: Json = field(default_factory=Json)  # what a new file starts with

    def reach(self, keys: KeyPath, last: type[Any]) -> tuple[int, Any]:
        """How many of the keys are there, and the container to which they lead."""
        file = self.file
        value = jsonc.parse(file.text, file.path) if file.text and file.text.strip() else Json()
        for depth in range(len(keys) + 1):
            kind = last if depth == len(keys) else dict
            if not isinstance(value, kind):
                where, wanted = (
                    ".".join(map(str, keys[:depth])) or "the top",
                    "an object" if kind is dict else "a list",
                )
                raise Fault(INVALID_CONFIG, f"{file.path}: expected {wanted} at {where}.")
            if depth == len(keys) or keys[depth] not in value:
                return depth, value
            value = as_object(value)[str(keys[depth])]
        raise AssertionError

    def get(self, keys: KeyPath) -> Any:
        depth, container = self.reach(keys[:-1], dict)
        return container.get(keys[-1]) if depth == len(keys) - 1 else None

    def put(self, keys: KeyPath, value: object) -> None:
        if self.get(keys) is None:
            self.add(keys[:-1], str(keys[-1]), value)
        elif self.get(keys) != value:
            self.file.text = jsonedit.replace(self.file.text or "", keys, value)

    def add(self, keys: KeyPath, key: str | None, value: object) -> None:
        """Into the container at `keys`, which is made if need be. With no `key` that is a list."""
        file = self.file
        depth, container = self.reach(keys, list if key is None else dict)
        if file.text == "":
            self.empties.note(file, _BLANK)
        elif file.before is not None and container in ([], {}, self.skeleton):
            self.empties.note(file, keys[:depth])
        text = file.text or ""
        if not text.strip():
            text = "{}\n"
            for name, member in self.skeleton.items():
                text = jsonedit.add(text, (), name, member)
        for name in reversed(keys[depth:]):
            key, value = str(name), [value] if key is None else {key: value}
        file.text = jsonedit.add(text, keys[:depth], key, value)

    def delete(self, keys: KeyPath) -> None:
        """With the containers that this leaves empty, and in the end the file."""
        file = self.file
        text = jsonedit.delete(file.text or "", keys)
        while True:
            keys, value = keys[:-1], jsonc.parse(text, file.path)
            for key in keys:
                value = value[key]
            empty = not value or (not keys and value == self.skeleton)
            if not empty or self.empties.has(file, keys) or jsonedit.has_comments(text, keys):
                file.text = text
                return
            if not keys:
                file.text = "" if self.empties.has(file, _BLANK) else None
                return
            text = jsonedit.delete(text, keys)


@dataclass(frozen=True)
class _JsonPart(Part):
    keys: tuple[str, ...]
    value: Callable[[Setting], Json]
    skeleton: Json = field(default_factory=Json)

    def _open(self, file: File, setting: Setting) -> JsonFile:
        return JsonFile(file, setting.empties, self.skeleton)


def _is_gone(words: list[Any]) -> bool:
    """Whether a command line names a Pipeyard that has since been moved or uninstalled."""
    named = (word for word in words if isinstance(word, str) and os.path.basename(word) == "pipeyard")
    return any(os.path.isabs(word) and not os.path.exists(word) for word in named)


@dataclass(frozen=True)
class JsonServer(_JsonPart):
    """Our entry among a host's MCP servers. The user may have adjusted it, so only a dead command is renewed."""

    def install(self, file: File, setting: Setting) -> None:
        depth, servers = self._open(file, setting).reach(self.keys, dict)
        if depth < len(self.keys) or SERVER not in servers:
            self._open(file, setting).add(self.keys, SERVER, self.value(setting))
            return
        command = as_object(servers[SERVER]).get("command")
        if _is_gone(as_list(command) or [command]) and len(setting.program) == 1:
            keys = (*self.keys, SERVER, "command", *([0] if is_list(command) else []))
            file.text = jsonedit.replace(file.text or "", keys, setting.program[0])

    def remove(self, file: File, setting: Setting) -> None:
        depth, servers = self._open(file, setting).reach(self.keys, dict)
        if depth == len(self.keys) and SERVER in servers:
            self._open(file, setting).delete((*self.keys, SERVER))

    def by_hand(self, setting: Setting) -> str:
        return jsonedit.add("{}", (), SERVER, self.value(setting))[1:-2] + f"\nunder {'.'.join(self.keys)}."


@dataclass(frozen=True)
class JsonHook(_JsonPart):
    """Our command in a list of hooks, or in a list of groups of them."""

    def _ours(self, file: File, setting: Setting) -> tuple[KeyPath, list[str]] | None:
        """Where the hook is, with its group if it is alone there, and its command."""
        depth, items = self._open(file, setting).reach(self.keys, list)
        for index, item in enumerate(items if depth == len(self.keys) else []):
            grouped = as_list(as_object(item).get("hooks"))
            for inner, hook in enumerate(grouped or [item]):
                command = str(hook.get("command")) if is_object(hook) else ""
                if re.search(r"\bpipeyard['\"]? hook \S", command):
                    within = ("hooks", inner) if len(grouped) > 1 else ()
                    with suppress(ValueError):  # a command that no shell could run is not ours
                        return (*self.keys, index, *within), shlex.split(command)
        return None

    def install(self, file: File, setting: Setting) -> None:
        if (found := self._ours(file, setting)) and _is_gone(found[1]):
            file.text = jsonedit.delete(file.text or "", found[0])
        if not self._ours(file, setting):
            self._open(file, setting).add(self.keys, None, self.value(setting))

    def remove(self, file: File, setting: Setting) -> None:
        while found := self._ours(file, setting):
            self._open(file, setting).delete(found[0])


@dataclass(frozen=True)
class Manifest(_JsonPart):
    """A JSON file of ours, which has no room for a checksum."""

    def install(self, file: File, setting: Setting) -> None:
        for key, value in self.value(setting).items():
            if key not in self._open(file, setting).reach((), dict)[1]:
                self._open(file, setting).add(self.keys, key, value)

    def remove(self, file: File, setting: Setting) -> None:
        if self._open(file, setting).reach((), dict)[1] not in ({}, self.value(setting)):
            raise Kept
        file.text = None
