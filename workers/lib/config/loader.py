"""The one config lookup: everything that applies to a caller, merged."""

import io
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from ....bus.codec import Json, as_list, as_object, is_object
from ....bus.context import Context, Stamp, stamp
from ....bus.contracts.pipe_files import project_pipe_files, user_pipe_files
from ....bus.errors import INVALID_CONFIG, Fault, unknown
from ....bus.system.files import read_text
from .. import clipboard
from . import choices, dialects, document, pipefile
from .dialects import Source
from .document import Document, Keys, is_comment, refusal
from .model import File, Mapping, Node, Pipe
from .pipefile import TRIGGER, PipeEntry, PipeFile

DEFAULT_PIPE = "standard-distill"
_BUILT_IN = {
    DEFAULT_PIPE: "Fits logs, JSON, diffs, HTML or prose to 8,000 characters; the original can be expanded.",
    "semantic-refinery": "The same distiller, under Context-Pipe's name for long documents.",
}
_LAUNCHERS_ELSEWHERE = ("ssh", "docker", "podman", "kubectl")


@dataclass
class Declared:
    """A server's entry, as it stands in some file."""

    name: str
    raw: object
    source: Source
    document: Document
    keys: Keys
    twin: int = 0  # how many entries before it in the file are the same


class Config:
    def __init__(self, context: Context, *, tolerant: bool = False, trusting: bool = True) -> None:
        """Raises Fault if a pipes.json is broken; if `tolerant`, that goes into `failures` instead."""
        self.context = context
        self.stamps: dict[str, Stamp] = {}
        self.untrusted: dict[str, str] = {}  # the files that were passed over, and their projects
        self.failures: list[Fault] = []
        self._skipped: dict[str, str] = {}
        self.watch(choices.path())
        self.choices = choices.load() if trusting else choices.Choices()
        self.files: list[PipeFile] = []
        self._sources: list[Source] = []
        self.settings: list[File] = []
        for source in self._pipe_sources():
            try:
                file = pipefile.parse(document.read(source.path))
                self.files.append(file)
                self._sources.append(source)
                self.settings += [] if source.folder else [file.settings]
                if any(problem.fatal for problem in file.problems) and not tolerant:
                    raise refusal(file.problems)
            except Fault as fault:
                if not tolerant:
                    raise Fault(fault.code, fault.message, untouched=True) from None
                self.failures.append(fault)

    def watch(self, path: str) -> bool:
        """Whether the file exists. From now on, a change to it outdates this config."""
        self.stamps[path] = stamp(path)
        return self.stamps[path] is not None

    def _may_use(self, path: str, project: str) -> bool:
        """A file that another user left in a shared parent folder needs trust even at the terminal."""
        foreign = project != self.context.cwd and os.stat(path).st_uid not in (0, os.getuid())
        if (self.context.served or foreign) and not self.choices.trusts(project):
            self.untrusted[path] = project
        return path not in self.untrusted

    def _pipe_sources(self) -> Iterator[Source]:
        user_files = user_pipe_files(self.context)
        own, extra = self._project_file, self.context.extra_config
        if extra and extra not in [os.path.realpath(path) for path in (own, *user_files) if path]:
            yield Source(extra, dialects.OURS, folder=os.path.dirname(extra))
        if own and own not in user_files:
            folder = os.path.dirname(own)
            if self.context.named_config or self._may_use(own, folder):
                yield Source(own, dialects.OURS)
        yield from (Source(path, dialects.OURS) for path in user_files if self.watch(path) or path == own)

    @cached_property
    def _project_file(self) -> str | None:
        if named := self.context.named_config:
            self.watch(named)
            return named
        return next(filter(self.watch, project_pipe_files(self.context)), None)

    @cached_property
    def project(self) -> str:
        """The folder of the pipes.json that the caller is under; else the nearest that looks like a project."""
        context, home = self.context, os.path.realpath(self.context.home)
        if self._project_file:
            folder = os.path.realpath(os.path.dirname(self._project_file))
            # Desktop hosts and services start in one of these two, which says nothing of the project.
            if context.cwd in ("/", home) or folder in map(os.path.dirname, project_pipe_files(context)):
                return folder
        marks = (".git", ".mcp.json", ".pi/mcp.json")
        folders = (folder for folder in context.upward() if folder != home)
        return next(
            (f for f in folders if any(os.path.exists(os.path.join(f, m)) for m in marks)), context.cwd
        )

    @cached_property
    def trusted(self) -> bool:
        """Whether the project's other files, such as .env and scripts, may be used."""
        named = self.context.named_config
        vouched = named is not None and os.path.realpath(os.path.dirname(named)) == self.project
        return not self.context.served or vouched or self.choices.trusts(self.project)

    @property
    def notices(self) -> list[str]:
        untrusted = [
            f"{path} is not used, as its folder is not trusted. Run `pipeyard trust` in {project}."
            for path, project in self.untrusted.items()
        ]
        return [*untrusted, *self._skipped.values()]

    @cached_property
    def env(self) -> dict[str, str]:
        """The caller's environment, with the nearest .env filling what is unset."""
        for folder in self.context.upward() if self.trusted else ():
            path = os.path.join(folder, ".env")
            if self.watch(path) and os.path.isfile(path):
                ours = folder == self.context.cwd or os.stat(path).st_uid in (0, os.getuid())
                try:
                    return (read_env_file(path) if ours else {}) | self.context.env
                except Fault as fault:  # it may be some other program's, or encrypted
                    self._skipped[path] = f"{fault.message} It is not used."
                    break
        return self.context.env

    @cached_property
    def pipes(self) -> dict[str, PipeEntry]:
        merged: dict[str, PipeEntry] = {}
        for file in self.files:
            merged |= {name: entry for name, entry in file.pipes.items() if name not in merged}
        for name, description in _BUILT_IN.items():
            merged.setdefault(name, PipeEntry(name, distilling_pipe(name, description)))
        return merged

    def pipe(self, name: str) -> Pipe:
        if name not in self.pipes:
            raise unknown("pipe", name, self.pipes, self.notices)
        return self.pipes[name].usable()

    def reach_of(self, pipe: Pipe) -> list[Pipe]:
        """The pipe, and every usable one that it may call."""
        found = [pipe]
        for caller in found:
            for node in (node for node in caller.all_nodes if node.type == "pipe"):
                called = (e.pipe for name, e in self.pipes.items() if name == node.cmd or "${" in node.cmd)
                found += [other for other in called if other and other not in found]
        return found

    def is_strict(self, pipe: Pipe) -> bool:
        """Whether the pipe, or any that it calls, forbids returning its input on an error. A broken one might."""
        reach = self.reach_of(pipe)
        called = {node.cmd for part in reach for node in part.all_nodes if node.type == "pipe"}
        broken = any(not self.pipes[name].pipe for name in called if name in self.pipes)
        return broken or any(part.on_error == "fail" for part in reach)

    @property
    def mappings(self) -> list[Mapping]:
        return [mapping for settings in self.settings for mapping in settings.mappings]

    def mapped_pipe(self, tool: str, characters: int) -> str | None:
        for mapping in self.mappings:
            if not (trigger := TRIGGER.fullmatch(mapping.trigger)):
                continue
            if trigger["size"] and characters <= int(trigger["size"]):
                continue
            if not trigger["tool"] or re.search(trigger["tool"], tool, re.IGNORECASE):
                return mapping.pipe
        return None

    @property
    def allow_commands(self) -> set[str]:
        return {command for settings in self.settings for command in settings.allow_commands}

    @property
    def hooks(self) -> dict[str, list[object]]:
        merged: dict[str, list[object]] = {}
        for settings in self.settings:
            for event, groups in settings.hooks.items():
                merged.setdefault(event, []).extend(as_list(groups))
        return merged

    @cached_property
    def roots(self) -> list[str]:
        """The folders that a model may read, resolved."""
        listed = [root for settings in self.settings for root in settings.authorized_roots]
        listed += self.env.get("PIPE_AUTHORIZED_ROOT", "").split(os.pathsep)
        # Desktop hosts start servers in /, which must not open the whole disk.
        default = [folder for folder in (self.context.cwd, self.project) if folder != "/"][:1]
        roots = [*filter(None, listed), *self.context.roots] or default
        return [os.path.realpath(self.context.path(root)) for root in roots]

    @cached_property
    def servers(self) -> dict[str, Declared]:
        """Ours and then the hosts', the first of each name."""
        return {declared.name: declared for declared in self._winners()}

    def server(self, name: str) -> Declared:
        """Files after the one that has it are not read, so a change to them outdates nothing."""
        for declared in self._winners():
            if declared.name == name:
                return declared
        raise unknown("server", name, self.servers, self.notices)

    def _winners(self) -> Iterator[Declared]:
        found: set[str] = set()
        overrides: dict[str, Json] = {}
        for source in self._server_sources():
            for declared in self._declared_in(source):
                entry = as_object(declared.raw)
                if declared.name in found or self._is_ourselves(entry):
                    continue
                if (
                    source.dialect is dialects.PI
                    and source.project
                    and not {"command", "url", "type"} & set(entry)
                ):
                    overrides.setdefault(declared.name, entry)  # in Pi this only adjusts a later entry
                    continue
                if declared.name in overrides:
                    declared.raw = entry | overrides[declared.name]
                found.add(declared.name)
                yield declared
        if clipboard.NAME not in found:
            raw, source = (
                clipboard.entry(self.context.cwd, self.roots),
                Source(clipboard.ORIGIN, dialects.DESKTOP),
            )
            yield Declared(clipboard.NAME, raw, source, Document(source.path, "{}"), ())

    def _server_sources(self) -> Iterator[Source]:
        for source in self._sources:
            yield source
            yield Source(source.path, dialects.CLAUDE, folder=source.folder)
        for source in dialects.sources(self.context):
            if not self.watch(source.path):
                if self.context.env.get("PI_MCP_CONFIG"):
                    self._skipped[source.path] = f"PI_MCP_CONFIG names {source.path}, which does not exist."
            elif not source.project or self._may_use(source.path, source.project):
                yield source

    def _declared_in(self, source: Source) -> Iterator[Declared]:
        try:
            file = document.read(source.path)
        except Fault as fault:
            self._skipped[source.path] = f"{fault.message} Its servers are left out."
            return
        keys = (*source.within, source.dialect.key)
        table = file.value
        for key in keys:
            table = as_object(table).get(str(key))
        if table is not None and not is_object(table):
            self._skipped[source.path] = str(file.problem(keys, "Expected an object of servers by name."))
        if (
            table is None
            and source.dialect is dialects.CLAUDE
            and os.path.basename(source.path) == ".mcp.json"
        ):
            self._note_other_key(file)
        earlier: list[object] = []
        for name, raw in as_object(table).items():
            if is_object(raw) or not is_comment(name):
                launch = [
                    as_object(raw).get(key) for key in ("command", "args", "cwd", "env", "url", "headers")
                ]
                yield Declared(name, raw, source, file, (*keys, name), earlier.count(launch))
                earlier.append(launch)

    def _note_other_key(self, file: Document) -> None:
        if as_object(file.value).get("servers"):
            self._skipped[file.path] = str(file.problem(("servers",), "In this file the key is mcpServers."))

    def _is_ourselves(self, entry: Json) -> bool:
        """An entry that starts this Pipeyard is how the host reaches us, not a server of ours."""
        parts = [
            part for key in ("command", "args") for part in (as_list(entry.get(key)) or [entry.get(key)])
        ]
        words = [os.path.basename(word) for part in parts if isinstance(part, str) for word in part.split()]
        home = as_object(entry.get("env") or entry.get("environment")).get("PIPEYARD_HOME")
        if not words or words[0] in _LAUNCHERS_ELSEWHERE or home not in (None, self.env.get("PIPEYARD_HOME")):
            return False
        return "pipeyard" in words and "serve" in words[words.index("pipeyard") + 1 :][:2]


def distilling_pipe(name: str, description: str = "") -> Pipe:
    return Pipe(name=name, description=description, nodes=[Node(type="builtin", cmd="distill")])


def read_env_file(path: str) -> dict[str, str]:
    from dotenv import dotenv_values

    values = dotenv_values(
        stream=io.StringIO(read_text(path)), interpolate=False
    )  # its ${X} would read the daemon's
    if any("\0" in f"{key}{value}" for key, value in values.items()):
        raise Fault(INVALID_CONFIG, f"{path} holds a NUL character, which no variable can.")
    return {key: value for key, value in values.items() if value is not None}
