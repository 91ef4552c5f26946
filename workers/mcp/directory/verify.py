"""Finds every problem in a caller's config, and tries each server."""

import asyncio
from collections.abc import Iterator
from dataclasses import asdict

from ....bus import rules
from ....bus.aclient import AsyncClient
from ....bus.context import Context
from ....bus.contracts.directory import Finding, Trial, Verification
from ....bus.contracts.mcp import Catalog
from ....bus.contracts.pipe_files import user_pipe_files
from ....bus.contracts.servers import Server
from ....bus.errors import Fault, suggestion
from ...config import agent_entries, bindings, pipefile, policies, profiles, programs, servers
from ...config.document import Keys, Problem
from ...config.loader import Config
from ...config.model import Node, targets
from ...config.pipefile import PipeEntry
from ...distill.options import options_from
from ...runtime.sandbox import commands, trial
from ...servers import clipboard
from .. import calling
from . import inventory

_STARTS_AT_ONCE = 4
_TASK_METHODS = ("tasks/get", "tasks/result", "tasks/update", "tasks/list", "tasks/cancel")
_METHODS = ("resources/read", "prompts/get", "completion/complete", *_TASK_METHODS)


async def verify(bus: AsyncClient, context: Context, timeout: float) -> Verification:
    config = Config(context, tolerant=True)
    problems = [problem for file in config.files for problem in file.problems]
    resolved: list[Server] = []
    for declared in rules.permitted_servers(config.servers).values():
        found: list[Problem] = []
        server = servers.resolve(config, declared, found)
        problems += found if server.enabled else []
        resolved += [server] if server.enabled or server.origin != clipboard.ORIGIN else []

    gate, catalogs = asyncio.Semaphore(_STARTS_AT_ONCE), dict[str, Catalog]()

    async def attempt(server: Server) -> Trial:
        if not server.enabled:
            return Trial(server.name, False, f"disabled. {server.reason}")
        try:
            async with gate:
                catalog = await calling.catalog_of(bus, server, timeout, fresh=True)
            catalogs[server.name] = calling.require_tools(server, catalog)
        except Fault as fault:
            declared = config.servers[server.name]
            return Trial(server.name, True, str(declared.document.problem(declared.keys, fault.message)))
        detail = ". ".join([f"{len(catalog.tools)} tools, MCP {catalog.version}", *catalog.failed.values()])
        return Trial(server.name, bool(catalog.failed), detail)

    tried = await asyncio.gather(
        *(attempt(server) for server in resolved if server.route or not server.enabled)
    )
    for file in config.files:
        problems += profiles.problems_in(file.document)
        if file.settings.history is not None and file.document.path not in user_pipe_files(config.context):
            message = f"Ignored: only your own config, {user_pipe_files(config.context)[0]}, can set this."
            problems.append(file.document.problem(("history",), message, fatal=False))
        for index, mapping in enumerate(file.settings.mappings):
            if mapping.pipe not in config.pipes:
                message = f"There is no pipe {mapping.pipe!r}.{suggestion(mapping.pipe, config.pipes)}"
                problems.append(file.document.problem(("mappings", index, "pipe"), message))
        flaws = (
            (name, bindings.flaw(config, name)) for name in file.settings.fifos if name in config.bindings
        )
        problems += (file.document.problem(("fifos", name), flaw) for name, flaw in flaws if flaw)
        for entry in file.pipes.values():
            problems += entry.problems + _check_pipe(config, entry, catalogs)
    problems += (problem for file in config.files for problem in policies.problems_in(file, context))
    for name, document in agent_entries.declared(config).items():
        agent_entries.entry_in(document, name, problems)
    notes = [*_notes(config, resolved), *await _try_sandbox(context)]
    idle = [] if rules.current_profiles() else list(_idle_rules(config, catalogs))
    problems += (problem for problem in idle if problem.fatal)
    notes += (str(problem) for problem in idle if not problem.fatal)
    listed = [
        Finding(str(problem), **asdict(problem))
        for problem in sorted(problems, key=lambda p: (p.file, p.line))
    ]
    notices = [notice for notice in config.notices if notice not in map(str, problems)]
    unread = [*(fault.message for fault in config.failures), *notices]
    files = [*(file.document.path for file in config.files), *(server.origin for server in resolved)]
    return Verification(list(dict.fromkeys(files)), [*map(Finding, unread), *listed], tried, notes)


async def _try_sandbox(context: Context) -> list[str]:
    """Whoever confines nothing needs none, so its lack is no problem."""
    try:
        await trial.require(tool := commands.find_tool(context.env), context.env, afresh=True)
    except Fault as fault:
        return [f"Nothing can be confined here. {fault.message}"]
    return [f"Sandboxes work here, by {tool}.", *trial.gaps(tool)]


def _notes(config: Config, resolved: list[Server]) -> list[str]:
    notes = [line for server in resolved for line in inventory.server_row(config, server).remarks()]
    stinted = [
        server.name
        for server in resolved
        if server.enabled
        and server.transport == "stdio"
        and config.servers[server.name].dialect.passes_environment
        and "inherit_env" not in config.servers[server.name].reading.ours
    ]
    if stinted:
        advice = "Here they get a fixed set. If one needs more, name the variables in its inherit_env."
        notes.append(f"{', '.join(stinted)}: In their hosts, these get all of your variables. {advice}")
    return [*notes, *config.passed_over]


def _idle_rules(config: Config, catalogs: dict[str, Catalog]) -> Iterator[Problem]:
    """Rules of a good form that name nothing here. One of the user's own may be meant for another project."""
    targets = [rules.named_target("pipe", name) for name in (*config.pipes, "dynamic")]
    for server, catalog in catalogs.items():
        names = (*(str(tool.get("name")) for tool in catalog.tools), *_METHODS)
        targets += (rules.tool_target(server, name) for name in names)
    for file in config.files:
        is_own = file.document.path in user_pipe_files(config.context)
        for keys, rule in profiles.rules_in(file.document):
            about = [server for server in config.servers if rules.is_about(rule, server)]
            # Sessions, jobs and FIFOs come and go, and a server that was not tried may have any tool.
            if rule.startswith(("agent:", "job:", "fifo:", "pipeyard.")) or not catalogs.keys() >= set(about):
                continue
            if not any(rules.names(rule, target, any_case=keys[2] != "allow") for target in targets):
                message = f"{rule!r} names no tool or pipe that is here.{suggestion(rule, targets)}"
                yield file.document.problem(keys, message, fatal=bool(about) or not is_own)


def _check_pipe(config: Config, entry: PipeEntry, catalogs: dict[str, Catalog]) -> list[Problem]:
    assert entry.document
    raw = entry.document.value["pipes"][entry.keys[1]]
    places = {"end", *targets(entry.pipe)} if entry.pipe else None
    found: list[tuple[Keys, str]] = []
    for keys, node in pipefile.raw_nodes(raw, entry.keys):
        jumps: dict[Keys, str | None] = {("branches", key): to for key, to in node.branches.items()}
        jumps["next",] = node.next
        for at, target in jumps.items():
            if places and target and target not in places:
                hint = suggestion(target, places) or ' To end the pipe, say "end".'
                found.append(((*keys, *at), f"There is no node or sequence {target!r}.{hint}"))
        if trouble := _check_node(config, node, catalogs):
            found.append(((*keys, trouble[0]), trouble[1]))
    return [entry.document.problem(keys, message) for keys, message in found]


def _check_node(config: Config, node: Node, catalogs: dict[str, Catalog]) -> tuple[str, str] | None:
    """The key at fault, and what is wrong with it."""
    if node.type == "mcp":
        if node.server and node.server not in config.servers:
            return "server", f"There is no server {node.server!r}.{suggestion(node.server, config.servers)}"
        if node.tool and (catalog := catalogs.get(node.server)) and not catalog.tool(node.tool):
            names = (str(tool.get("name")) for tool in catalog.tools)
            return "tool", f"{node.server} has no tool {node.tool!r}.{suggestion(node.tool, names)}"
        return None
    if not node.cmd or "${" in node.cmd:
        return None
    key = "cmd"
    try:
        if node.type == "pipe" and node.cmd not in config.pipes:
            config.pipe(node.cmd)
        elif node.type == "builtin":
            programs.check_builtin(node)
            key = "args"
            if node.cmd == "distill" and isinstance(node.args, dict) and "${" not in str(node.args):
                options_from(node.args)
        elif programs.is_process(node):
            programs.locate(config, node, node.cmd, config.env)
    except Fault as fault:
        return key, fault.message
    return None
