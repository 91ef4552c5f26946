"""Decides which of a host's servers move behind Pipeyard. One stays if anything would be loosened or lost."""

import asyncio
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from ...bus import codec
from ...bus.aclient import AsyncClient
from ...bus.codec import Json, as_list, as_object
from ...bus.contracts.mcp import Catalog, is_for_models
from ...bus.contracts.servers import Server
from ...bus.contracts.tool_bans import plain_name
from ...bus.errors import Fault
from ...bus.system import repositories
from ...bus.system.repositories import is_within
from ..config import servers
from ..config.discovery import moves, stores
from ..config.discovery.places import REPOSITORY, Locator, Place, Source
from ..config.discovery.reading import lookup
from ..config.discovery.search import Declared, Search
from ..config.hosts.guards import Guard
from ..config.hosts.parts import SERVER
from ..config.hosts.switches import SWITCHES
from ..config.hosts.table import Host
from ..config.launch import Launch
from ..config.loader import Config
from ..config.logins import Login
from ..mcp import calling, catalog_cache
from ..runtime.git import Git
from .plan import Plan
from .switching import NO_ADDRESS, Move, Switches

_TRIAL_SECONDS = 90
_WAY_IN = ("pipe_list_shadow_tools", "pipe_call_tool")
# An entry's own choice of tools, which Pipeyard applies exactly. A rule that asks, it can only make a denial.
_FILTERS = ("includeTools", "excludeTools", "enabled_tools", "disabled_tools", "disabledTools")
_ASKING_MARKS = {"anthropic/requiresUserInteraction", "anthropic/asksAfterCheck"}
_PLACEHOLDER = re.compile(r"(?:\$\{?(?:env:)?|\{env:)([A-Z_][A-Z0-9_]*)\b")
_NETWORK_VARIABLES = re.compile(r"(?i:(https?|all|no)_proxy)|SSL_CERT_(FILE|DIR)")
_COMMON_WORDS = {"mcp", "server", "pipeyard", "node", "npm", "python", "claude", "codex", "git"}


class _StaysError(Exception):
    """Its text says why."""


class Mover:
    """For one host in one project."""

    def __init__(self, host: Host, config: Config, plan: Plan, project: str) -> None:
        self._host, self._config, self._plan, self._project = host, config, plan, os.path.realpath(project)
        self._switch = switch = SWITCHES[host.name]
        self._skipped: dict[str, str] = {}  # why, by file
        self._search = Search(config.context, config.watch, lambda _path, _project: True, self._skipped)
        self._locator = Locator(config.context, config.watch)
        within = tuple(self._project if key == REPOSITORY else key for key in switch.within)
        places = switch.own_places or host.entry.places
        entry, first_new = host.entry.value(plan.setting), -1 if switch.own_places else 0
        self.part = Switches("moved servers", places, switch, within, entry, first_new=first_new)
        self._untried: list[str] = []

    @property
    def has_moved(self) -> bool:
        keys = (*self.part.within, self._switch.table)
        return any(moves.recorded(_value_in(path, keys)) for path in self._plan.places(self.part))

    async def decide(self, bus: AsyncClient, *, dry_run: bool) -> None:
        """This starts each server that nothing else keeps in its host, but not in a dry run."""
        found = self._search.servers_of(self._switch.dialect)
        if not found:
            return
        obstacle, is_committed = self._obstacle(), await self._is_committed()

        async def examine(declared: Declared) -> Move | str:
            try:
                self._check_place(declared, obstacle, is_committed=is_committed)
                own, used = self._check_entry(declared)
                if dry_run:
                    catalog = catalog_cache.load(used.catalog_key)
                    self._untried += [] if catalog else [declared.name]
                else:
                    catalog = await calling.catalog_of(bus, used, _TRIAL_SECONDS, fresh=True)
                if catalog:
                    self._check_tools(own, used, calling.require_tools(used, catalog))
            except _StaysError as reason:
                return str(reason)
            except Fault as fault:
                return f"It does not work in Pipeyard. {fault.message}"
            return self._move_of(declared)

        for declared, verdict in zip(found, await asyncio.gather(*map(examine, found)), strict=True):
            if isinstance(verdict, Move):
                self.part.wanted[declared.name] = verdict
            else:
                self.part.stayed[declared.name] = verdict

    def lines(self, *, dry_run: bool) -> Iterator[str]:
        """For after the plan was carried out."""
        part, title, plan = self.part, self._host.title, self._plan
        path = plan.place_of(part)
        done = plan.is_done(part)
        moved = [name for name in part.wanted if name not in part.stayed]
        if done and part.returned:
            yield f"{'Would give' if dry_run else 'Gave'} {', '.join(part.returned)} back to {title}."
        if done and moved:
            yield (
                f"{'Would move' if dry_run else 'Moved'} {', '.join(moved)} behind Pipeyard: off for {title} "
                f"in {plan.name_of(path)}, and called through pipe_call_tool."
            )
            if self._untried:
                yield f"A dry run starts no server, so {', '.join(self._untried)} may yet stay."
        reported = "".join(plan.report.problems)
        yield from (why for file, why in self._skipped.items() if file not in reported)
        failed = {} if done else dict.fromkeys(moved, f"{plan.name_of(path)} could not be changed.")
        by_reason: dict[str, list[str]] = {}
        for name, reason in (part.stayed | failed).items():
            by_reason.setdefault(reason, []).append(name)
        yield from (f"Left {', '.join(names)} to {title}: {reason}" for reason, names in by_reason.items())

    # The host and its files

    def _obstacle(self) -> str:
        """Why none of its servers can move."""
        switch, checkout = self._switch, repositories.checkout_around(self._project)
        if switch.lacking:
            return switch.lacking
        if switch.within and checkout and (main := repositories.main_folder(checkout)) != self._project:
            return f"Its switch holds for all of {main}, so onboard that folder."
        path = self._plan.place_of(self._host.entry)
        entry = as_object(_value_in(path, (switch.table, SERVER))) or self.part.entry
        source = Source(path, "project", self._project)
        reading = self._search.as_read_by(switch.dialect, SERVER, entry, source)
        if reading.off:
            return f"Pipeyard's own entry is off, or confined: {reading.off[0].reason}"
        if ban := next(
            (ban for ban in reading.bans if ban.covers(_WAY_IN[0]) or ban.covers(_WAY_IN[1])), None
        ):
            return f"Pipeyard's own tools are restricted by {ban.where}."
        if [*as_list(entry.get("command")), *as_list(entry.get("args"))][-1:] != ["serve"]:
            return f"You have adjusted Pipeyard's entry in {path}, so it may not reach the server."
        key = ".".join(switch.names)
        listed = {str(name) for names in self._values(key, switch.replaces) for name in as_list(names)}
        if hidden := ", ".join(sorted(listed.difference(map(str, as_list(_value_in(path, switch.names)))))):
            fix = f"List {hidden} there too, and run `pipeyard onboard` again."
            return f"{key} in {self._plan.name_of(path)} would replace your own list. {fix}"
        return ""

    async def _is_committed(self) -> bool:
        if self._switch.own_places or self._switch.lacking:
            return False
        with suppress(Fault):
            git = Git(self._project, self._config.context.env)
            return bool(await git.ask("ls-files", "--", self._plan.place_of(self.part)))
        return False

    def _check_place(self, declared: Declared, obstacle: str, *, is_committed: bool) -> None:
        source, path = declared.source, self._plan.place_of(self.part)
        if obstacle:
            raise _StaysError(obstacle.replace("{name}", declared.name))
        if source.scope == "managed":
            raise _StaysError("It is an administrator's.")
        if source.path != path and not self._switch.reaches_other_files:
            raise _StaysError(f"Its switch in {source.path} would hold beyond this project.")
        if is_committed and source.scope != "project":
            shared = self._plan.name_of(path)
            raise _StaysError(f"It is your own, and its switch would be in {shared}, which is committed.")
        if declared.keys[-2:-1] not in ((self._switch.table,), ()):
            raise _StaysError(f"Pipeyard knows no switch for an entry under {declared.keys[-2]}.")
        if source.scope in ("project", "home") and not self._switch.approves(declared.reading, self._values):
            raise _StaysError("You have not approved it there. Do so, and run `pipeyard onboard` again.")

    def _values(self, key: str, places: tuple[Place, ...]) -> list[Any]:
        keys = key.split(".") if key else ()
        found = (_value_in(source.path, (*source.within, *keys)) for source in self._locator.find(*places))
        return [value for value in found if value is not None]

    # The entry

    def _check_entry(self, declared: Declared) -> tuple[Server, Server]:
        """The server as the host has it, and the one of that name that Pipeyard would run."""
        config = self._config
        if not (winner := config.servers.get(declared.name)):
            raise _StaysError(f"Pipeyard does not read {declared.source.path} here.")
        folder = winner.source.project
        if folder and not (is_within(folder, config.project) or config.choices.trusts(folder)):
            raise _StaysError(f"It comes from {folder}, which is not trusted.")
        own, used = (servers.resolve(config, entry, []) for entry in (declared, winner))
        for server in (own, used):
            if why := server.problem if server.enabled else server.reason:
                raise _StaysError(why)
        launch = _launch_of(used)
        if _essence(_launch_of(own)) != _essence(launch):
            raise _StaysError(f"In Pipeyard that name is another server's, from {used.origin}.")
        if declared.reading.notes:
            raise _StaysError(declared.reading.notes[0])
        if "timeout" in declared.reading.ours and own.timeout > min(self._switch.patience, used.timeout):
            raise _StaysError(f"A call through Pipeyard would get less than its {own.timeout:g} seconds.")
        if _may_need_login(declared.name, launch):
            fix = f"`pipeyard login {declared.name}` gives Pipeyard one; then run `pipeyard onboard` again."
            raise _StaysError(f"It may rest on a login that only the host has. {fix}")
        if variable := self._withheld_variable(declared, launch):
            fix = "Name that in its entry's variables, and run `pipeyard onboard` again."
            raise _StaysError(f"It may count on {variable}, which Pipeyard would not pass on. {fix}")
        return own, used

    def _withheld_variable(self, declared: Declared, launch: Launch) -> str | None:
        """One that is named after the server, as GITHUB_TOKEN or AWS_PROFILE is."""
        if launch.url or not declared.dialect.passes_environment:
            return None
        named = " ".join(
            [declared.name, *(os.path.basename(word) for word in launch.argv if word[:1] != "-")]
        )
        words = re.findall(r"[a-z]+", named.lower())
        for variable in sorted(self._config.context.env.keys() - launch.env.keys()):
            first, joint, _ = variable.lower().partition("_")
            if (
                joint
                and first not in _COMMON_WORDS
                and len(first) > 2
                and any(w.startswith(first) for w in words)
            ):
                return variable
        return None

    def _move_of(self, declared: Declared) -> Move:
        winner = self._config.servers[declared.name]
        raw, ours = as_object(winner.raw), winner.reading.ours
        names = [
            *as_list(ours.get("inherit_env")),
            raw.get("bearer_token_env_var"),
            *as_object(raw.get("env_http_headers")).values(),
            *(word for word in as_list(ours.get("args")) if word in list(self._config.context.env)),
            *_PLACEHOLDER.findall(codec.to_json(raw)),
        ]
        variables = [str(name) for name in names if name and not servers.BASE_ENV.fullmatch(str(name))]
        if winner.reading.is_remote:
            variables += filter(_NETWORK_VARIABLES.fullmatch, sorted(self._config.context.env))
        stub: Json = {"command": as_object(declared.raw).get("command")}
        return Move({"url": NO_ADDRESS} if winner.reading.is_remote else stub, variables)

    # Its tools

    def _check_tools(self, own: Server, used: Server, catalog: Catalog) -> None:
        if features := [*as_object(catalog.capabilities.get("experimental")), *catalog.failed]:
            raise _StaysError(f"Pipeyard cannot pass on its {features[0]}.")
        guards = list(self._guards())
        for tool in filter(is_for_models, catalog.tools):
            name, meta = str(tool.get("name")), as_object(tool.get("_meta"))
            if (ban := own.ban_of(name)) and not (ban.where.startswith(_FILTERS) and used.ban_of(name)):
                raise _StaysError(f"Its tool {name} is under {ban.where}.")
            if (own.exposure_of(name) == "hidden") != (used.exposure_of(name) == "hidden"):
                raise _StaysError(f"Its tool {name} is not on alike here and in {used.origin}.")
            if any(map(meta.get, _ASKING_MARKS)):
                raise _StaysError(f"Its tool {name} has the host ask you first.")
            in_host, ours = (self._tool_name(*pair) for pair in ((own.name, name), (SERVER, _WAY_IN[1])))
            for where, guard in guards:
                if guard.covers(in_host) and not guard.covers(ours):
                    raise _StaysError(f"{guard.text} in {where} would no longer match its tool {name}.")
            pipes = {self._config.mapped_pipe(known, 1 << 30) for known in (in_host, f"{own.name}__{name}")}
            if len(pipes) > 1:
                raise _StaysError(f"A mapping tells {in_host} from {own.name}__{name}, its name in Pipeyard.")

    def _tool_name(self, server: str, tool: str) -> str:
        return self._switch.tool_name.format(server=plain_name(server), tool=plain_name(tool))

    def _guards(self) -> Iterator[tuple[str, Guard]]:
        """Each with its file."""
        for read, places in self._switch.guards:
            for source in self._locator.find(*places):
                with suppress(Fault):
                    yield from ((source.path, guard) for guard in dict.fromkeys(read(source.path)))


def _value_in(path: str, keys: tuple[str | int, ...]) -> Any:
    try:
        return lookup(stores.read(path).value, keys)
    except Fault:
        return None


def _launch_of(server: Server) -> Launch:
    return codec.decode(server.reach().config, Launch)


def _essence(launch: Launch) -> object:
    env = {name: value for name, value in launch.env.items() if not name.endswith("_PROJECT_DIR")}
    return launch.argv, launch.cwd, env, launch.url, launch.headers


def _may_need_login(name: str, launch: Launch) -> bool:
    """A server may list its tools for anyone, and run them only for a user."""
    if launch.oauth is None:
        return False
    is_local = urlsplit(launch.url).hostname in ("localhost", "127.0.0.1", "::1")
    login = Login(name, launch)
    is_open = (launch.headers or is_local) and not launch.oauth
    return not (is_open or login.settings.needs_no_user or login.record().logged_in)
