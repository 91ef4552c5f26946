"""Edits of Codex's config.toml. They are made in the text, since a TOML editor moves and deletes comments."""

import re
import tomllib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from ....bus.codec import Json, as_list, as_object
from ....bus.errors import INVALID_CONFIG, Fault
from ....bus.system.jsonc import KeyPath
from ..discovery import moves
from ..discovery.reading import lookup, merged
from .files import File
from .jsonedit import newline_of
from .parts import SERVER, Block, Kept, Part, Setting

_TABLE = "mcp_servers"
_REMARK = " # Pipeyard runs it; `pipeyard onboard --remove` takes this back"


def _parsed(file: File, text: str | None) -> Json:
    try:
        return tomllib.loads(text or "")
    except (ValueError, RecursionError) as error:
        raise Fault(INVALID_CONFIG, f"{file.path}: not valid TOML. {error}.") from None


def _tables(servers: Json) -> str:
    import tomlkit

    return tomlkit.dumps({_TABLE: servers})  # pyright: ignore[reportUnknownMemberType]


def _block(servers: Json) -> Block:
    return Block("", (), lambda _: _tables(servers), "# {}")


_BLOCK = _block({})  # to find and remove one


def _in_block(file: File) -> Json:
    found = _BLOCK.find(file)
    return as_object(_parsed(file, found and found[0]).get(_TABLE))


@dataclass(frozen=True)
class TomlServer(Part):
    """A block that holds our entry, and the stubs of servers that were moved."""

    value: Callable[[Setting], Json]

    def _others(self, file: File) -> Json:
        document, ours = _parsed(file, file.text), _in_block(file)
        stubs = [name for name, how in moves.recorded(ours).items() if how == "stub"]
        servers = as_object(document.get(_TABLE)).items()
        return document | {_TABLE: {name: entry for name, entry in servers if name not in (SERVER, *stubs)}}

    def _edit(self, change: Callable[[File, Setting], None], file: File, setting: Setting) -> None:
        others = self._others(file)
        if not _BLOCK.find(file) and SERVER in as_object(_parsed(file, file.text).get(_TABLE)):
            raise Kept
        change(file, setting)
        with suppress(Fault):
            left = self._others(file)[_TABLE]
            if inside := {name: entry for name, entry in others[_TABLE].items() if name not in left}:
                # The user's own servers stood in our block, and now follow it.
                text = file.text or ""
                file.text = text + ("\n" * bool(text) + _tables(inside)).replace("\n", newline_of(text))
            if self._others(file) == others:
                return
        raise Fault(INVALID_CONFIG, f"{file.path}: editing [{_TABLE}.{SERVER}] would harm other settings.")

    def install(self, file: File, setting: Setting) -> None:
        servers: Json = {SERVER: self.value(setting)}
        if moves.recorded(earlier := _in_block(file)):
            variables = (*as_list(lookup(earlier, (SERVER, "env_vars"))), *servers[SERVER]["env_vars"])
            servers[SERVER]["env_vars"] = list(dict.fromkeys(map(str, variables)))
            servers = merged(earlier, servers)
        self._edit(_block(servers).install, file, setting)

    def remove(self, file: File, setting: Setting) -> None:
        if moved := moves.recorded(_in_block(file)):
            raise Fault(INVALID_CONFIG, f"{file.path}: only this entry still leads to {', '.join(moved)}.")
        self._edit(_BLOCK.remove, file, setting)

    def by_hand(self, setting: Setting) -> str:
        return f"\n{_tables({SERVER: self.value(setting)})}".rstrip()


@dataclass(frozen=True)
class TomlFile:
    """Changes any key of a server in our block, and `enabled` of the others. Each edit raises Fault."""

    file: File
    setting: Setting

    def get(self, keys: KeyPath) -> Any:
        return lookup(_parsed(self.file, self.file.text), tuple(keys))

    def delete(self, keys: KeyPath) -> None:
        self.put(keys, None)

    def put(self, keys: KeyPath, value: object) -> None:
        """Of the edits that might do it, one is taken only if the file then says exactly what is wanted."""
        file, name = self.file, str(keys[1])
        wanted = _with(_parsed(file, file.text), keys, value)
        if name in (ours := _in_block(file)) or self.get(keys[:2]) is None:
            trial = replace(file)
            _block(_with(ours, keys[1:], value)).install(trial, self.setting)
            candidates = [trial.text]
        else:
            candidates = _with_enabled(file.text or "", name, value)
        for text in candidates:
            with suppress(Fault):
                if _parsed(file, text) == wanted:
                    file.text = text
                    return
        raise Fault(INVALID_CONFIG, f"{file.path}: editing [{_TABLE}.{name}] would harm other settings.")


def _with(table: Json, keys: KeyPath, value: object) -> Json:
    """A copy with that value. None takes the key away, and the tables that this leaves empty."""
    key = str(keys[0])
    member = (_with(as_object(table.get(key)), keys[1:], value) or None) if keys[1:] else value
    return {name: kept for name, kept in (table | {key: member}).items() if kept is not None}


def _with_enabled(text: str, name: str, value: object) -> Iterator[str]:
    """Texts in one of which the server's `enabled` may have that value, whichever way its table is written."""
    word, newline, key = str(value).lower(), newline_of(text), rf"""["']?{re.escape(name)}["']?[ \t]*"""
    if value is None:
        edits = [
            (r"\r?\n[ \t]*enabled[ \t]*=[ \t]*false[^\r\n]*", ""),
            (r"(?m)^.*\.enabled[ \t]*=[ \t]*false.*\n", ""),
            (r"enabled = false, ", ""),
        ]
    else:
        edits = [
            (r"""(enabled["']?[ \t]*=[ \t]*)(?:true|false)""", rf"\g<1>{word}"),
            (rf"(?m)^([ \t]*)\[.*{key}\][^\r\n]*", rf"\g<0>{newline}\g<1>enabled = {word}{_REMARK}"),
            (rf"{key}=[ \t]*\{{[ \t]*", rf"\g<0>enabled = {word}, "),
            (rf"(?m)^[^=\n]*?{key}(?=\.)", rf"\g<0>.enabled = {word}{_REMARK}{newline}\g<0>"),
        ]
    for pattern, template in edits:
        for found in re.finditer(pattern, text):
            yield text[: found.start()] + found.expand(template) + text[found.end() :]
