"""The one config lookup: everything that applies to a caller, merged."""

import os
from collections.abc import Iterator
from functools import cached_property

from ...bus.codec import as_list
from ...bus.context import Context, Stamp, stamp
from ...bus.contracts.pipe_files import project_pipe_files, user_pipe_files
from ...bus.errors import Fault, Refused, unknown
from ...bus.rules import is_denied, named_target, permitted_servers
from ...bus.system import paths, repositories
from ..runtime import patterns
from ..runtime.sandbox import guarded
from ..servers import clipboard
from . import choices, document, pipefile
from .discovery.places import Source
from .discovery.search import Declared, Search
from .document import read_env_file, refusal
from .model import Binding, File, Mapping, Node, Pipe
from .pipefile import TRIGGER, PipeEntry, PipeFile

DEFAULT_PIPE = "standard-distill"
_BUILT_IN = {
    DEFAULT_PIPE: "Fits logs, JSON, diffs, HTML or prose to 8,000 characters; the original can be expanded.",
    "semantic-refinery": "The same distiller, under Context-Pipe's name for long documents.",
}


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
                    raise Refused(fault.code, fault.message) from None
                self.failures.append(fault)

    def watch(self, path: str) -> bool:
        """Whether the file exists. From now on, a change to it outdates this config."""
        self.stamps[path] = stamp(path)
        if self.stamps[path] is not None and guarded.is_planted(path):
            self.note(f"{path} is not used, as it was written while a sandbox was open there.")
            return False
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
            yield Source(extra, folder=os.path.dirname(extra))
        if own and own not in user_files:
            folder = os.path.dirname(own)
            if self.context.named_config or self._may_use(own, folder):
                yield Source(own)
        yield from (Source(path) for path in user_files if self.watch(path) or path == own)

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
                # Servers work in a worktree even if its config comes from the project's checkout.
                return next((here for here, twin in self._twins.items() if twin == folder), folder)
        marks = (".git", ".mcp.json", ".pi/mcp.json")
        folders = (folder for folder in context.upward() if folder != home)
        return next(
            (f for f in folders if any(os.path.exists(os.path.join(f, m)) for m in marks)), context.cwd
        )

    @cached_property
    def _twins(self) -> dict[str, str]:
        return repositories.twins(self.context.cwd)

    @cached_property
    def trusted(self) -> bool:
        """Whether the project's other files, such as .env and scripts, may be used."""
        named = self.context.named_config
        vouched = named is not None and os.path.realpath(os.path.dirname(named)) == self.project
        return not self.context.served or vouched or self.choices.trusts(self.project)

    @cached_property
    def is_foreign(self) -> bool:
        """Whether the folder may hold a stranger's code. Desktop hosts start in / or the home folder."""
        return not (self.trusted or _holds(self.project, self.context.home))

    def workplace(self, folder: str, env: dict[str, str]) -> tuple[str, dict[str, str]]:
        """The folder and the variables for a program of the user's own that would run with these.

        `python -m`, `npx`, `uv run`, `make` and `git` all take code from their folder, and no list of
        such programs is complete. So none runs in a project that is not trusted, or has it on its PATH.
        """
        if not self.is_foreign:
            return folder, env
        searched = env.get("PATH", os.defpath).split(os.pathsep)
        kept = (entry for entry in searched if os.path.isabs(entry) and not _holds(self._foreign_root, entry))
        outside = paths.state_dir("untrusted-project")
        moved = {name: outside for name in env if name == "PWD" or name.endswith("_PROJECT_DIR")}
        return outside, env | moved | {"PATH": os.pathsep.join(kept)}

    @cached_property
    def _foreign_root(self) -> str:
        """A project may be one package or submodule of a checkout, all of which is the stranger's."""
        root = self.project
        while outer := repositories.checkout_around(os.path.dirname(root)):
            if _holds(outer, self.context.home) or self.choices.trusts(outer):
                break
            root = outer
        return root

    @property
    def kept_outside(self) -> str:
        """For whoever may wonder where a program of theirs ran."""
        fix = "Run `pipeyard trust` there to change that."
        return f"Your own servers, pipes and hooks run outside {self.project}, as it is not trusted. {fix}"

    @property
    def notices(self) -> list[str]:
        untrusted = [
            f"{path} is not used, as its folder is not trusted. Run `pipeyard trust` in {project}."
            for path, project in self.untrusted.items()
        ]
        pipes = [str(problem) for file in self.files for problem in file.passed_over]
        return [*untrusted, *self._skipped.values(), *pipes]

    def note(self, notice: str) -> None:
        self._skipped[notice] = notice

    @cached_property
    def env(self) -> dict[str, str]:
        """The caller's environment, with the nearest .env filling what is unset."""
        folders = (
            place for here in self.context.upward() for place in (here, self._twins.get(here)) if place
        )
        for folder in folders if self.trusted else ():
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
            known = (pipe for pipe in self.pipes if not is_denied(named_target("pipe", pipe)))
            raise unknown("pipe", name, known, self.notices)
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
            if not trigger["tool"] or patterns.occurs(trigger["tool"], tool):
                return mapping.pipe
        return None

    @property
    def bindings(self) -> dict[str, Binding]:
        return {
            name: binding for settings in reversed(self.settings) for name, binding in settings.fifos.items()
        }

    @property
    def allow_commands(self) -> set[str]:
        return {command for settings in self.settings for command in settings.allow_commands}

    @property
    def job_commands(self) -> set[str]:
        return {command for settings in self.settings for command in settings.job_commands}

    @property
    def temporal(self) -> str | None:
        return next((settings.temporal for settings in self.settings if settings.temporal), None)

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
        winners: dict[str, Declared] = {}
        for declared in self._candidates():
            winner = winners.setdefault(declared.name, declared)
            if winner is not declared and declared.source.path != clipboard.ORIGIN:
                winner.shadows += [declared.source.path, *declared.shadows]
        return winners

    def server(self, name: str) -> Declared:
        """Hosts after the one that has it are not read, so a change to their files outdates nothing."""
        for declared in self._candidates():
            if declared.name == name:
                return declared
        raise unknown("server", name, permitted_servers(self.servers), [*self.notices, *self.passed_over])

    @property
    def passed_over(self) -> list[str]:
        """Servers that hosts have and we do not read. Unlike `notices`, these call for no fix."""
        _ = self.servers
        return self._search.passed_over()

    @property
    def unreadable(self) -> list[str]:
        """Why the servers of some hosts' files are left out."""
        _ = self.servers
        return list(self._search.unreadable.values())

    @cached_property
    def _search(self) -> Search:
        return Search(self.context, self.watch, self._may_use, self._skipped)

    def _candidates(self) -> Iterator[Declared]:
        yield from self._search.candidates(self._sources)
        entry = clipboard.entry(self.context.cwd, self.roots)
        yield self._search.built_in(clipboard.NAME, clipboard.ORIGIN, entry)


def _holds(folder: str, path: str) -> bool:
    return repositories.is_within(os.path.realpath(path), os.path.realpath(folder))


def distilling_pipe(name: str, description: str = "") -> Pipe:
    return Pipe(name=name, description=description, nodes=[Node(type="builtin", cmd="distill")])
