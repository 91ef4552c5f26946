"""Finds a caller's servers: each host's layers as that host would read them, and then one server a name."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from ....bus.codec import Json, as_object, is_object
from ....bus.context import Context
from ....bus.errors import Fault
from ....bus.system.files import read_text
from ..document import Document, Keys, is_comment
from . import agents, editors, gemini, moves, opencode, rules
from .dialect import BUILT_IN, OURS, Dialect, our_entry
from .layers import Files, Layer
from .places import Locator, Scope, Source
from .reading import Off, Reading, Setting, lookup, merged
from .rules import Rule

_OTHERS = (
    *(editors.DESKTOP, editors.CURSOR, editors.VSCODE, agents.COPILOT, agents.CODEX, gemini.GEMINI),
    *(opencode.OPENCODE, editors.WINDSURF, editors.ZED, editors.ROO, editors.KIRO, gemini.QWEN),
    *(opencode.KILO, editors.OLDER_KILO, editors.CLINE, editors.ANTIGRAVITY, agents.OPENCLAW),
)
HOSTS = (agents.PI, agents.CLAUDE, *_OTHERS)
# Between hosts, the first of a name wins. A host's files are read only when its turn comes.
_TURNS: tuple[tuple[tuple[Dialect, ...], tuple[Scope, ...]], ...] = (
    ((agents.PI, agents.CLAUDE), ("managed", "local", "project", "home")),
    ((agents.CLAUDE,), ("user",)),
    (_OTHERS, ("managed", "local", "project")),
    ((agents.PI, *_OTHERS), ("user",)),
)
_ADJUSTABLE = ("enabled", "disabled", "exposure", "toolExposure")  # by an entry that names nothing to run


@dataclass
class Declared(Layer):
    """A server as its host sees it. `raw` is merged from all its layers."""

    dialect: Dialect = OURS
    reading: Reading = field(kw_only=True)
    shadows: list[str] = field(default_factory=list[str])  # the files of entries that it stands in for


class Search:
    def __init__(
        self,
        context: Context,
        watch: Callable[[str], bool],
        may_use: Callable[[str, str], bool],
        skipped: dict[str, str],
    ) -> None:
        """`may_use` says whether a project's file is trusted. What is passed over goes into `skipped`."""
        self._context, self._watch, self._skipped = context, watch, skipped
        self._files = Files(context, may_use, skipped)
        self._locator, self.unreadable = Locator(context, watch), self._files.unreadable
        self._hosts: dict[Dialect, list[Declared]] = {}
        self._adjustments: dict[str, list[Layer]] = {}  # by `_loose` name; they bind any host's server

    def candidates(self, own: Iterable[Source]) -> Iterator[Declared]:
        """Every server, the strongest first: those of the given pipes.json files, and then the hosts'."""
        for source in own:
            for dialect in (OURS, agents.CLAUDE):
                for layer in self._files.layers(source, dialect, quiet=True):
                    yield self._declare(dialect, [layer], on_its_own=True)
        if named := self._context.env.get("PI_MCP_CONFIG"):
            if not self._watch(path := self._context.path(named)):
                self._skipped[path] = f"PI_MCP_CONFIG names {path}, which does not exist."
            else:
                yield from self._read_host(agents.PI, [Source(path)])
            return
        for dialects, scopes in _TURNS:
            found = [d for dialect in dialects for d in self.servers_of(dialect) if d.source.scope in scopes]
            found.sort(key=lambda d: (scopes.index(d.source.scope), -len(d.source.project or "")))
            yield from found

    def built_in(self, name: str, origin: str, entry: Json) -> Declared:
        layer = Layer(name, entry, Source(origin), Document(origin, "{}"), ())
        declared = self._declare(BUILT_IN, [layer], on_its_own=True)
        declared.reading.off = [Off("It is off until you enable it.")] if declared.reading.off else []
        return declared

    def passed_over(self) -> list[str]:
        """What hosts have and we do not read. Call it after `candidates`."""
        lines = [
            str(layer.document.problem(layer.keys, "It adjusts a server, but there is none of that name."))
            for name, layers in self._adjustments.items()
            for layer in layers
            if not any(_loose(declared.name) == name for found in self._hosts.values() for declared in found)
        ]
        for unread in (unread for dialect in self._hosts for unread in dialect.unread):
            for source in self._locator.find(*unread.places):
                document = self._files.document(source)
                value = None if isinstance(document, Fault) else lookup(document.value, _keys(unread.key))
                if any(not self._files.is_ourselves(item) for item in as_object(value).values() if item) or (
                    value and not is_object(value)
                ):
                    lines.append(f"{unread.key} in {source.path} is not read: {unread.why}.")
        return lines

    # One host

    def as_read_by(self, dialect: Dialect, name: str, entry: Json, source: Source) -> Reading:
        """What the host's settings would make of this entry in that file."""
        declared = self._settle(dialect, [Layer(name, entry, source, Document("", "{}"), ())])
        assert declared
        return declared.reading

    def servers_of(self, dialect: Dialect) -> list[Declared]:
        if dialect not in self._hosts:
            self._hosts[dialect] = self._read_host(dialect, self._locator.find(*dialect.places))
        return self._hosts[dialect]

    def _read_host(self, dialect: Dialect, sources: list[Source]) -> list[Declared]:
        by_name: dict[str, list[Layer]] = {}
        for layer in (layer for source in sources for layer in self._files.layers(source, dialect)):
            if dialect.layering == "adjust" and layer.source.project and not layer.is_whole:
                self._adjustments.setdefault(_loose(layer.name), []).append(layer)
            else:
                by_name.setdefault(layer.name, []).append(layer)
        found = [declared for layers in by_name.values() if (declared := self._settle(dialect, layers))]
        for declared in found:
            for source in sources[: sources.index(declared.source)]:
                self._heed_broken(declared.reading, source, declared.name)
        return found

    def _settle(self, dialect: Dialect, layers: list[Layer]) -> Declared | None:
        """The server that comes of all the entries of one name."""
        untrusted = [layer for layer in layers if not self._files.trusts(layer.source)]
        rejections = [(layer, self._rejection(dialect, layer)) for layer in layers if layer not in untrusted]
        usable = [layer for layer, off in rejections if not off]
        rejected = [(layer, off) for layer, off in rejections if off]
        if not usable and not rejected:
            return None
        used = _used(dialect, usable) if usable else [rejected[0][0]]
        declared = self._declare(dialect, used)
        declared.shadows = [layer.source.path for layer in usable[len(used) :]]
        for layer, off in rejected:
            if not usable:
                declared.reading.off += off
            elif layers.index(layer) < layers.index(usable[0]):
                declared.reading.notes.append(
                    f"The entry in {layer.source.path} is passed over: {off[0].reason}"
                )
        for layer in untrusted:
            self._restrict(declared, dialect, layer)
        return declared

    def _declare(self, dialect: Dialect, layers: list[Layer], *, on_its_own: bool = False) -> Declared:
        """`on_its_own` is for an entry that is not in the host's files, so that its settings do not apply."""
        main = next((layer for layer in layers if layer.is_whole), layers[0])
        adjusting = [] if on_its_own else self._adjustments.get(_loose(main.name), [])
        trusted = [layer for layer in adjusting if self._files.trusts(layer.source)]
        reading, parts = self._reading(main), list[tuple[Source, Json]]()
        for layer in (*trusted, *layers):
            entry = as_object(layer.raw)
            if layer in trusted:
                for key in (key for key in entry if key not in _ADJUSTABLE and not is_comment(key)):
                    reading.note(Setting(key, entry[key], layer.source), "Pi ignores it in an override")
                entry = {key: entry[key] for key in _ADJUSTABLE if key in entry}
            parts.append((layer.source, entry))
        for _, entry in reversed(parts):
            reading.raw = merged(reading.raw, entry) if dialect.layering == "merge" else reading.raw | entry
        if dialect is OURS:
            our_entry(reading)
        else:
            dialect.translate(reading, parts)
        if not on_its_own:
            for rule in dialect.rules:
                self._apply(rule, reading)
            for name, meaning in dialect.variables.items():
                if value := reading.variables.get(name) or self._context.env.get(name):
                    rules.default(meaning).apply(reading, [Setting(name, value, Source("the environment"))])
            reading.ours = dialect.implied | reading.ours
        dialect.add_redirect(reading)
        raw = reading.raw if is_object(main.raw) else main.raw
        declared = Declared(
            main.name, raw, main.source, main.document, main.keys, main.twin, dialect, reading=reading
        )
        for layer in (layer for layer in adjusting if layer not in trusted):
            self._restrict(declared, agents.PI, layer)
        return declared

    def _reading(self, layer: Layer) -> Reading:
        return Reading(layer.name, layer.source, self._context.cwd, self._context.env)

    def _rejection(self, dialect: Dialect, layer: Layer) -> list[Off]:
        reading = self._reading(layer)
        for gate in dialect.gates:
            self._apply(gate, reading)
        return reading.off

    def _restrict(self, declared: Declared, dialect: Dialect, layer: Layer) -> None:
        """An untrusted file adds nothing to a server, but what it takes away stays away."""
        reading = self._reading(layer)
        reading.raw = as_object(layer.raw)
        dialect.translate(reading, [(layer.source, reading.raw)])
        hidden = [
            tool for tool, how in as_object(reading.ours.get("toolExposure")).items() if how == "hidden"
        ]
        for pattern in ["*"] if reading.ours.get("exposure") == "hidden" else hidden:
            reading.ban(Setting("exposure", None, layer.source), pattern)
        declared.reading.off += reading.off
        declared.reading.bans += reading.bans

    def _apply(self, rule: Rule, reading: Reading) -> None:
        settings: list[Setting] = []
        for source in self._locator.find(*rule.places):
            if isinstance(document := self._files.document(source), Fault):
                if rule.effect.restricts:
                    self._heed_broken(reading, source, rule.keys[-1] if rule.keys else rule.label or None)
            elif (value := lookup(document.value, (*source.within, *rule.keys))) is not None:
                if rule.holds_moved:
                    value = moves.list_before(value, lookup(document.value, (*source.within, "mcpServers")))
                settings.append(
                    Setting(rule.key, value, source, lambda source=source: self._files.trusts(source))
                )
        if settings:
            rule.effect.apply(reading, settings)

    def _heed_broken(self, reading: Reading, source: Source, word: str | None) -> None:
        """A file that cannot be parsed may restrict or replace the server, if it holds that word."""
        if not isinstance(fault := self._files.document(source), Fault):
            return
        try:
            text = source.text or read_text(source.path)
            at_stake = word is None or re.search(rf"(?<![\w-]){re.escape(word)}(?![\w-])", text)
        except Fault:  # a sandbox may have put /dev/null in its place, which holds nothing
            is_ours_to_read = source.scope == "managed" or os.access(source.path, os.R_OK)
            at_stake = os.path.isfile(source.path) and is_ours_to_read
        reason = f"{fault.message} That file may restrict or replace it."
        off = Off(reason, f"{source.path}: unreadable", source.scope == "managed")
        if at_stake and off not in reading.off:
            reading.off.append(off)


def _keys(key: str) -> Keys:
    return tuple(key.split("."))


def _loose(name: str) -> str:
    """To Pi, a-b and a_b are one server."""
    return name.replace("-", "_")


def _used(dialect: Dialect, layers: list[Layer]) -> list[Layer]:
    """The strongest layers, down to the one that replaces all the others."""
    for index, layer in enumerate(layers):
        # OpenCode 2, whose entries stand under mcp.servers, no longer merges them.
        merges = (
            dialect.layering == "merge" and is_object(layer.raw) and layer.keys[:-1] != ("mcp", "servers")
        )
        if dialect.layering != "merge" or (layer.is_whole and not merges):
            return layers[: index + 1]
    return layers
