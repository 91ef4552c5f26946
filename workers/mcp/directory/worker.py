"""Answers questions about a caller's config: its servers, pipes and tools."""

import asyncio
import copy
import json
import os
import time
from contextlib import suppress

import msgspec

from ....bus import errors, rules
from ....bus.codec import Json, to_json
from ....bus.context import stamps_of
from ....bus.contracts import directory, mcp, supervisor
from ....bus.contracts.directory import Directory, Lookup, Menu, Plan, Planned, Toggle, Trust
from ....bus.contracts.mcp import Catalog
from ....bus.contracts.servers import Server, permitted_items
from ....bus.contracts.toolspec import OWN_SERVER
from ....bus.errors import Fault, Refused
from ....bus.operation import Empty
from ....bus.system.repositories import in_project, is_within
from ....bus.wire import Route
from ...config import choices, guard, model, servers
from ...config.loader import Config
from ...runtime.worker import Job, Worker
from .. import calling, catalog_cache
from ..tool_arguments import form_of, input_key_of, takes_input, typed_arguments
from . import checkup, inventory, meaning, menu, search
from .callers import serve_callers
from .catalogs import Catalogs


class DirectoryWorker(Worker):
    def __init__(self, route: Route) -> None:
        super().__init__(route)
        self._catalogs = Catalogs(self)
        self.bind(directory.DIRECTORY, self._directory)
        self.bind(directory.MENU, self._menu)
        self.bind(directory.OFFERS, self._offers)
        self.bind(directory.CATALOG, self._catalog)
        self.bind(directory.PLAN, self._plan)
        self.bind(directory.FORM, self._form)
        self.bind(directory.INVENTORY, self._inventory)
        self.bind(directory.SERVERS, self._servers)
        self.bind(directory.CHECKUP, self._checkup)
        self.bind(directory.TOGGLE, self._toggle)
        self.bind(directory.TRUST, self._trust)
        self.bind(directory.VERIFY, self._verify)
        self.bind(directory.SCHEMA, self._schema)
        serve_callers(self)
        self.tools = {
            directory.ListPipes: self._list_pipes,
            directory.PipeListShadowTools: self._search,
            directory.PipeVerify: self._pipe_verify,
        }

    async def _directory(self, lookup: Lookup, job: Job) -> Directory:
        config = Config(job.context)
        # All of them, since clients with other profiles share this answer.
        name = lookup.server
        found = {name: servers.find(config, name)} if name else servers.resolve_all(config)
        return Directory(found, config.stamps, config.notices, bool(config.mappings))

    async def _menu(self, lookup: Lookup, job: Job) -> Menu:
        config = Config(job.context, tolerant=True)
        known = _chosen(config, "") if job.context.confined else servers.resolve_all(config)
        notices = [*(fault.message for fault in config.failures), *config.notices]
        direct = [
            s for s in known.values() if s.enabled and "direct" in (s.exposure, *s.tool_exposure.values())
        ]
        troubles: list[str] = []
        catalogs = await self._catalogs.of(direct, troubles)
        listed = menu.own_tools(config, known)
        stamps = stamps_of(catalog_cache.path(server.catalog_key) for server in direct if server.route)
        for name, catalog in catalogs.items():
            listed += menu.direct_tools(known[name], catalog, notices)
            stamps |= stamps_of(catalog.program)
        ends = (catalog.fetched + catalog.lifetime for catalog in catalogs.values())
        expires = time.time() if troubles else min(ends, default=None)
        return Menu(listed, config.stamps | stamps, notices + troubles, expires)

    async def _offers(self, lookup: Lookup, job: Job) -> directory.Offers:
        """Every server's prompts and resources. Each prompt gains the name that it has on the combined endpoint."""
        config = Config(job.context)
        enabled = [server for server in _chosen(config, "").values() if server.enabled]
        methods, notices = [method for method in mcp.LISTS if method != "tools/list"], list[str]()
        catalogs = await self._catalogs.of(enabled, notices, methods, start=lookup.start)
        for notice in notices:
            job.note(notice)
        for name, catalog in catalogs.items():
            for prompt in catalog.lists.get("prompts/list", []):
                prompt["alias"] = menu.alias(name, str(prompt.get("name")))
        return {
            name: {m: items for m, items in _permitted(name, catalog).lists.items() if m in methods}
            for name, catalog in catalogs.items()
        }

    async def _catalog(self, lookup: Lookup, job: Job) -> Catalog:
        server = _permitted_server(Config(job.context), lookup.server)
        fresh = lookup.fresh and not server.offline
        catalog = _permitted(
            server.name, await calling.catalog_of(self.bus, server, job.remaining, fresh=fresh)
        )
        return calling.require_tools(server, catalog) if lookup.fresh else catalog

    async def _plan(self, plan: Plan, job: Job) -> Planned:
        server = servers.find(Config(job.context), plan.server)
        server.reach()
        server.tool_op(plan.tool)
        tool = await calling.find_tool(
            self.bus, server, plan.tool, job.remaining, plan.arguments | dict(plan.pairs)
        )
        arguments = plan.arguments | typed_arguments(tool, plan.pairs)
        return Planned(
            server, arguments, input_key_of(tool, arguments) if takes_input(tool, arguments) else None
        )

    async def _form(self, query: directory.FormQuery, job: Job) -> directory.Form:
        server = _permitted_server(Config(job.context), query.server)
        return form_of(await calling.find_tool(self.bus, server, query.tool, job.remaining))

    async def _inventory(self, _: Empty, job: Job) -> directory.Inventory:
        return inventory.listing(Config(job.context))

    async def _servers(self, lookup: Lookup, job: Job) -> directory.ServerListing:
        config = Config(job.context)
        rows = [inventory.server_row(config, server) for server in _chosen(config, lookup.server).values()]
        return directory.ServerListing(rows, config.notices, config.passed_over)

    async def _checkup(self, instances: list[supervisor.WorkerStatus], job: Job) -> directory.Checkup:
        return checkup.check(job.context, instances)

    async def _toggle(self, toggle: Toggle, job: Job) -> directory.Toggled:
        config = Config(job.context)
        server = servers.find(config, toggle.server)
        choice = copy.deepcopy(config.choices.of(server.origin, server.name))
        config.choices.servers.setdefault(server.origin, {})[server.name] = choice
        commands = (
            servers.commands_in(config.servers[server.name]) if toggle.action == "allow-commands" else []
        )
        if toggle.action == "allow-commands":
            choice.commands = list(map(servers.digest, commands))
        elif toggle.tool:
            catalog = catalog_cache.current(server.catalog_key) if server.route else None
            if catalog and not catalog.tool(toggle.tool) and toggle.tool not in choice.tools:
                raise errors.unknown("tool", toggle.tool, (str(tool.get("name")) for tool in catalog.tools))
            if toggle.action == "enable" and (ban := server.ban_of(toggle.tool)) and ban.locked:
                server.tool_op(toggle.tool)  # which says why not
            choice.tools[toggle.tool] = toggle.action == "enable"
        elif toggle.action == "enable":
            if server.locked:
                server.reach()  # which says why not
            marks = [off.mark for off in config.servers[server.name].reading.off if off.mark]
            choice.enabled, choice.despite = True, sorted({*choice.despite, *marks})
        else:
            choice.enabled, choice.despite = False, []
        choices.save(config.choices)
        if choice.enabled is False and server.route:
            with suppress(Fault):
                await self.bus.ask(
                    supervisor.RELEASE(supervisor.WorkerKey(server.route.key, grace=5), timeout=10)
                )
        return directory.Toggled(server.origin, commands)

    async def _trust(self, trust: Trust, job: Job) -> directory.Trusted:
        # As `serve` would see it if nothing were trusted: this finds the files that need trust.
        config = Config(
            msgspec.structs.replace(job.context, served=True, config=None), tolerant=True, trusting=False
        )
        _ = config.servers
        files = {path: os.path.realpath(folder) for path, folder in config.untrusted.items()}
        inside = [folder for folder in files.values() if is_within(folder, config.project)]
        folders = sorted({config.project, *inside})
        saved = choices.load()
        saved.trusted = sorted(
            set(saved.trusted) - set(folders) if trust.revoke else {*saved.trusted, *folders}
        )
        if trust.revoke and (lender := next(filter(None, map(saved.lender_of, folders)), None)):
            cause = f"{config.project} stays trusted, as Pipeyard made this worktree for {lender}."
            fix = f"Run `pipeyard trust --revoke` in {lender}, and then here."
            raise Refused(errors.INVALID_ARGUMENT, f"{cause} {fix}")
        choices.save(saved)
        done = directory.Trusted(folders, [path for path, folder in files.items() if folder in folders])
        if trust.revoke:
            await self._stop_servers(done, job)
        return done

    async def _stop_servers(self, revoked: directory.Trusted, job: Job) -> None:
        """Found by place and name, as a worker's key depends on the environment of whoever called it."""
        config = Config(msgspec.structs.replace(job.context, served=False, config=None), tolerant=True)
        theirs = {name: d.source for name, d in config.servers.items() if d.source.path in revoked.files}
        places = {*revoked.folders, *(source.folder for source in theirs.values())}
        status = (await self.bus.ask(supervisor.STATUS(supervisor.StatusQuery(usage=False)))).value
        releases = (
            self.bus.ask(supervisor.RELEASE(supervisor.WorkerKey(worker.key, grace=5)))
            for worker in status.workers
            if worker.kind == "mcp"
            and (places & {worker.scope, in_project(worker.scope)} if worker.scope else worker.name in theirs)
        )
        await asyncio.gather(*releases)

    async def _verify(self, _: Empty, job: Job) -> directory.Verification:
        from .verify import verify

        return await verify(self.bus, job.context, job.remaining * 0.9)

    async def _schema(self, _request: None, _job: Job) -> bytes:
        return json.dumps(model.json_schema(), indent=2).encode()

    async def _list_pipes(self, given: directory.ListPipes, job: Job) -> str:
        listing = inventory.listing(Config(guard.with_config(job.context, given.config_path)))
        return "\n\n".join([listing.text(), *listing.notices])

    async def _pipe_verify(self, given: directory.PipeVerify, job: Job) -> Json:
        from .verify import verify

        report = await verify(
            self.bus, guard.with_config(job.context, given.config_path), job.remaining * 0.9
        )
        return mcp.text_result(report.text())

    async def _search(self, given: directory.PipeListShadowTools, job: Job) -> str:
        config = Config(guard.with_config(job.context, given.config_path))
        known = {} if given.server == OWN_SERVER else _chosen(config, given.server)
        notices = config.notices
        catalogs = await self._catalogs.of([s for s in known.values() if s.enabled], notices, patient=True)
        entries = [
            entry for name in catalogs for entry in inventory.tool_entries(known[name], catalogs[name])
        ]
        entries += menu.administration() if given.server in ("", OWN_SERVER) else []
        entries += [] if given.server else inventory.other_entries(config)
        if given.query.strip():
            near = await meaning.similarities(
                self.bus, job.context, given.query, entries, job.remaining, notices
            )
            matches = search.rank(given.query, entries, near)
            answer: Json = {"matches": matches[: given.limit], "total": len(matches)}
            shown = {match.get("server") for match in answer["matches"]}
        else:
            answer, shown = inventory.overview(entries), {entry.get("server") for entry in entries}
        if instructions := {n: c.instructions for n, c in catalogs.items() if n in shown and c.instructions}:
            answer["instructions"] = instructions
        return to_json(answer | ({"notices": notices} if notices else {}))


def _permitted(server: str, catalog: Catalog) -> Catalog:
    if not rules.current_profiles():
        return catalog
    lists = {method: permitted_items(server, method, items) for method, items in catalog.lists.items()}
    return msgspec.structs.replace(catalog, lists=lists)


def _permitted_server(config: Config, name: str) -> Server:
    """One that is denied as a whole is neither shown nor started."""
    if rules.denies_server(profiles := rules.current_profiles(), name):
        raise Refused(errors.DENIED, rules.ruling(profiles, rules.tool_target(name, "*")).reason)
    return servers.find(config, name)


def _chosen(config: Config, name: str) -> dict[str, Server]:
    """That server, or all that the caller may use."""
    if name:
        return {name: _permitted_server(config, name)}
    return rules.permitted_servers(servers.resolve_all(config))
