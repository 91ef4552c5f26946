"""Throws a host's switches for the servers that move behind Pipeyard, and throws them back."""

from dataclasses import dataclass, field
from urllib.parse import urlencode

from ...bus.codec import Json, as_list, as_object
from ...bus.errors import INVALID_CONFIG, Fault
from ..config.discovery import moves
from ..config.discovery.moves import How
from ..config.hosts.files import File
from ..config.hosts.jsonparts import JsonFile
from ..config.hosts.parts import SERVER, Part, Setting
from ..config.hosts.switches import Switch
from ..config.hosts.tomlparts import TomlFile

NO_ADDRESS = "https://pipeyard.invalid"  # in a stub, since the real one may hold a secret


@dataclass(frozen=True)
class Move:
    transport: Json  # for a stub: Codex refuses an entry that has none, as a teammate's would be
    variables: list[str]  # that Pipeyard needs from the host, to run the server


@dataclass(frozen=True)
class Switches(Part):
    """After `install`, exactly the `wanted` servers are moved, but for those that it has put in `stayed`."""

    switch: Switch
    within: tuple[str, ...]
    entry: Json  # Pipeyard's, for a file that lacks it
    wanted: dict[str, Move] = field(default_factory=dict[str, Move])
    stayed: dict[str, str] = field(default_factory=dict[str, str])  # why, by name
    returned: list[str] = field(default_factory=list[str])  # those that were moved, and no longer are

    def install(self, file: File, setting: Setting) -> None:
        if file.before is None and self.switch.own_places:
            file.mode = 0o600  # the host will keep secrets in it
        board = _Board(self.switch, self.within, file, setting)
        self._take_back(board, [name for name in board.moved if name not in self.wanted])
        for name, move in self.wanted.items():
            text, record = file.text, dict(board.record)
            try:
                board.add_entry(self.entry)
                if name not in record:
                    board.switch_off(name, move)
                elif not board.is_off(name):
                    self.stayed[name] = "You have switched it on again."
                board.forward(move.variables)
            except Fault as fault:
                file.text, board.record, self.stayed[name] = text, record, fault.message
        board.save_record()

    def remove(self, file: File, setting: Setting) -> None:
        board = _Board(self.switch, self.within, file, setting)
        self._take_back(board, board.moved)
        board.save_record()

    def _take_back(self, board: "_Board", names: list[str]) -> None:
        for name in reversed(names):
            board.switch_back(name)
        self.returned.extend(names)


class _Board:
    """One file's switches, and the record of those that we have thrown."""

    def __init__(self, switch: Switch, within: tuple[str, ...], file: File, setting: Setting) -> None:
        self._switch, self._path = switch, file.path
        self._json = JsonFile(file, setting.empties)
        self._editor = TomlFile(file, setting) if file.path.endswith(".toml") else self._json
        self._table, self._names = (*within, switch.table), (*within, *switch.names)
        self._ours = (*self._table, SERVER)
        self.record = moves.recorded(self._editor.get(self._table))

    @property
    def moved(self) -> list[str]:
        return [name for name in self.record if name != SERVER]

    def add_entry(self, entry: Json) -> None:
        """A switch never stands without the entry through which its server is reached."""
        if self._editor.get(self._ours) is None:
            if not self._switch.own_places:
                raise Fault(INVALID_CONFIG, f"Pipeyard's entry is not in {self._path}.")
            self._editor.put(self._ours, entry)
            self.record[SERVER] = "stub"
        elif SERVER in self.record:  # Pipeyard may be elsewhere by now
            for key in ("command", "args"):
                self._editor.put((*self._ours, key), entry[key])

    def is_off(self, name: str) -> bool:
        if self._switch.names:
            return name in as_list(self._editor.get(self._names))
        return self._editor.get((*self._table, name, self._switch.key)) is self._switch.off

    def switch_off(self, name: str, move: Move) -> None:
        editor, switch, entry = self._editor, self._switch, (*self._table, name)
        how: How
        if switch.names:
            how = "listed"
            self._json.add(self._names, None, name)
        elif isinstance(editor, TomlFile) and editor.get(entry) is None:
            how = "stub"
            editor.put(entry, move.transport | {switch.key: switch.off})
        else:
            how = "added" if editor.get((*entry, switch.key)) is None else "flipped"
            editor.put((*entry, switch.key), switch.off)
        self.record[name] = how
        self.save_record()

    def switch_back(self, name: str) -> None:
        """A switch that the user has changed since is theirs."""
        how, entry = self.record.pop(name), (*self._table, name)
        if how == "stub":
            self._take_stub_back(entry)
        elif not self.is_off(name):
            return
        elif self._switch.names:
            self._editor.delete((*self._names, self._editor.get(self._names).index(name)))
        elif how == "flipped":
            self._editor.put((*entry, self._switch.key), not self._switch.off)
        else:
            self._editor.delete((*entry, self._switch.key))

    def _take_stub_back(self, entry: tuple[str, ...]) -> None:
        """Keys that the user has added to it stay, since they may restrict the server."""
        stub = as_object(self._editor.get(entry))
        if stub.keys() <= {"command", "url", self._switch.key}:
            self._editor.delete(entry)
            return
        for key, value in (("url", NO_ADDRESS), (self._switch.key, self._switch.off)):
            if stub.get(key) == value:
                self._editor.delete((*entry, key))

    def forward(self, variables: list[str]) -> None:
        form, editor = self._switch.forwards, self._editor
        for name in variables if form else ():
            if "{}" not in form:
                if name not in (known := as_list(editor.get((*self._ours, form)))):
                    editor.put((*self._ours, form), [*known, name])
            elif editor.get(keys := (*self._ours, self._switch.variables, name)) is None:
                editor.put(keys, form.format(name))

    def save_record(self) -> None:
        keys = (*self._ours, self._switch.variables, moves.VARIABLE)
        if self.moved:
            self._editor.put(keys, urlencode(self.record))
        elif self.record:
            self._editor.delete(self._ours)
        elif self._editor.get(keys) is not None:
            self._editor.delete(keys)
