"""The entries that one file holds."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ....bus.codec import as_list, as_object, is_object
from ....bus.context import Context
from ....bus.errors import Fault
from ..document import Document, Keys, is_comment
from . import moves, stores
from .dialect import Dialect
from .places import Source
from .reading import lookup

_TABLES = ("mcpServers", "servers", "mcp_servers", "context_servers", "mcp")
_LAUNCHERS_ELSEWHERE = ("ssh", "docker", "podman", "kubectl")


@dataclass
class Layer:
    """A server's entry, as it stands in one file."""

    name: str
    raw: object
    source: Source
    document: Document
    keys: Keys
    twin: int = 0  # how many entries before it in the file are the same

    @property
    def is_whole(self) -> bool:
        return _is_entry(self.raw) or not is_object(self.raw)


class Files:
    def __init__(
        self, context: Context, may_use: Callable[[str, str], bool], skipped: dict[str, str]
    ) -> None:
        self._context, self._may_use, self._skipped = context, may_use, skipped
        self._documents: dict[str, Document | Fault] = {}
        self.unreadable: dict[str, str] = {}  # the files whose servers are left out, and why

    def trusts(self, source: Source) -> bool:
        return not source.project or self._may_use(source.path, source.project)

    def document(self, source: Source) -> Document | Fault:
        if source.path not in self._documents:
            try:
                document = Document(source.path, source.text) if source.text else stores.read(source.path)
            except Fault as fault:
                document = fault
            self._documents[source.path] = document
        return self._documents[source.path]

    def layers(self, source: Source, dialect: Dialect, *, quiet: bool = False) -> Iterator[Layer]:
        if isinstance(document := self.document(source), Fault):
            if self.trusts(source):
                self._skipped[source.path] = f"{document.message} Its servers are left out."
                if os.path.isfile(source.path):  # a sandbox may have put /dev/null in its place
                    self.unreadable[source.path] = document.message
            return
        tables: list[Keys] = [(*source.within, *table) for table in dialect.tables]
        if source.table:
            tables, quiet = [(source.table,)], True
        is_flat = dialect.flat and not quiet and dialect.tables[0][0] not in as_object(document.value)
        is_flat = is_flat and os.path.basename(source.path).endswith(("mcp.json", "mcp-config.json"))
        if not quiet:
            self._check_layout(document, dialect, is_flat)
        earlier: list[object] = []
        for keys in [()] if is_flat else tables:
            table = lookup(document.value, keys)
            if keys and table is not None and not is_object(table):
                self._skipped[source.path] = str(
                    document.problem(keys, "Expected an object of servers by name.")
                )
            if keys and _is_entry(table) and keys[:-1] in tables:  # a server that is named "servers"
                continue
            moved = moves.recorded(table)
            for name, written in as_object(table).items():
                if (raw := moves.entry_before(written, moved.get(name))) is None and name in moved:
                    continue
                is_setting = not keys or (keys == ("mcp",) and name in ("servers", "timeout"))
                if (is_setting and not _is_entry(raw)) or (is_comment(name) and not is_object(raw)):
                    continue
                launch = [
                    as_object(raw).get(key) for key in ("command", "args", "cwd", "env", "url", "headers")
                ]
                if not self.is_ourselves(raw):
                    yield Layer(name, raw, source, document, (*keys, name), earlier.count(launch))
                earlier.append(launch)

    def _check_layout(self, document: Document, dialect: Dialect, is_flat: bool) -> None:
        """Servers that stand where the host does not look for them are not run here either."""
        own, top = dialect.tables[-1][0], as_object(document.value)
        # In a file of general settings, much else has a command or a type.
        suspects = top if "mcp" in os.path.basename(document.path) else {key: top.get(key) for key in _TABLES}
        others = {key: value for key, value in suspects.items() if key != own and not is_comment(key)}
        misplaced = [
            (key,)
            for key, value in others.items()
            if _holds_entry(value) and not (is_flat and _is_entry(value))
        ]
        if misplaced:
            message = f"Not read: {dialect.title} takes the servers of this file from the key {own}."
            self._skipped[document.path] = str(document.problem(misplaced[0], message))
        elif not is_object(document.value):
            self._skipped[document.path] = str(
                document.problem((), f"Expected an object with the key {own}.")
            )

    def is_ourselves(self, raw: object) -> bool:
        """An entry that starts this Pipeyard is how the host reaches us, not a server of ours."""
        entry = as_object(raw)
        entry = as_object(entry.get("transport") or entry.get("command")) or entry  # as Cline and Zed nest it
        values = [entry.get(key) for key in ("path", "command", "args")]
        parts = [part for value in values for part in as_list(value) or [value]]
        words = [os.path.basename(word) for part in parts if isinstance(part, str) for word in part.split()]
        home = as_object(entry.get("env") or entry.get("environment")).get("PIPEYARD_HOME")
        elsewhere = home not in (None, self._context.env.get("PIPEYARD_HOME"))
        if not words or words[0] in _LAUNCHERS_ELSEWHERE or elsewhere:
            return False
        return "pipeyard" in words and "serve" in words[words.index("pipeyard") + 1 :][:2]


def _holds_entry(value: object) -> bool:
    return _is_entry(value) or any(map(_holds_entry, as_object(value).values()))


def _is_entry(raw: object) -> bool:
    """Whether it says what to run."""
    values = (as_object(raw).get(key) for key in ("command", "url", "type", "httpUrl", "serverUrl"))
    return any(isinstance(value, str | list) for value in values)
