"""All that is looked at before a job is made. Nothing here changes anything."""

import asyncio
import os
import re
import time
from typing import NamedTuple

from msgspec import structs

from ...bus import errors, rules
from ...bus.aclient import AsyncClient
from ...bus.context import Context
from ...bus.contracts import agents, driver, jobs
from ...bus.errors import Fault, Refused
from ...bus.system import repositories
from ...bus.system.text import one_line
from ..config import guard
from ..config.loader import Config
from ..runtime.git import Git, anonymous
from ..runtime.sandbox import commands, trial
from ..runtime.worker import Job
from . import environment, start_point
from .plan_file import PlanFile
from .rules.plan import Plan
from .steps import turns
from .steps.site import Site, slug

_NAME = re.compile(r"[^\W_][\w.-]{0,63}")
_OLDEST_GIT = (2, 38)  # whose merge-tree needs no checkout


def is_owners(request: Job) -> bool:
    """Anyone else may choose neither what runs nor whether it is confined."""
    return not (request.context.served or request.context.model or request.caller.session)


def name_of(start: jobs.Start) -> str:
    name = start.name
    if name is None and isinstance(start.plan, str):
        stem = os.path.splitext(os.path.basename(start.plan))[0]
        name = re.sub(r"[^\w.-]+|\.{2,}", "-", stem).strip("-_.")[:64] or "plan"
    name = "plan" if name is None else name
    if not _NAME.fullmatch(name):
        raise Refused(
            errors.INVALID_ARGUMENT,
            "A job's name must be 1 to 64 letters, digits, dots, dashes and underscores.",
        )
    return name


def new_id() -> str:
    return f"job_{os.urandom(8).hex()}"


def name_taken(name: str) -> Refused:
    fix = f"Give another with --name, or run `pipeyard job delete {name}`."
    return Refused(errors.NAME_TAKEN, f"There is a job named {name} already. {fix}")


async def read_plan(start: jobs.Start, request: Job, *, many_machines: bool = False) -> PlanFile:
    context, source = request.context, start.plan
    if isinstance(source, str):
        if "\0" in source:
            raise Refused(errors.INVALID_ARGUMENT, "A path cannot hold a NUL character.")
        source = guard.within_roots(Config(context), source) if context.model else context.path(source)
    file = await asyncio.to_thread(PlanFile, source, many_machines=many_machines)
    if not is_owners(request):
        _require_allowed(file, Config(structs.replace(context, served=True)))
    return file


def _require_allowed(file: PlanFile, config: Config) -> None:
    plan, allowed = file.plan, {command.strip() for command in config.job_commands}
    every = {plan.commands, *(task.commands for task in plan.tasks.values())}
    if any(each.sandbox == "off" for each in every):
        raise Refused(errors.DENIED, "Only the owner turns a job's sandbox off.")
    if plan.after:
        raise Refused(errors.DENIED, "Only the owner gives a job an `after`, which runs outside the sandbox.")
    named = {*(each.setup for each in every), *(each.check for each in every)}
    if refused := sorted(named - allowed - {""}):
        listed = ", ".join(map(repr, sorted(allowed))) or "none"
        problem = f"{refused[0]!r} is not in `job_commands` of a trusted pipes.json (allowed: {listed})."
        raise Refused(errors.DENIED, " ".join([problem, *config.notices]))


def of_unchecked(plan: Plan) -> list[str]:
    count = sum(task.expect == "commit" and not task.commands.check for task in plan.tasks.values())
    return [f"Tasks that are not checked, as they have no `check`: {count:,}."] if count else []


class Clone(NamedTuple):
    """The repository that a caller is in."""

    checkout: str
    project: str  # the first checkout outlasts a linked one, and has the config that holds in both
    common: str
    scope: str
    identity: dict[str, str]  # the variables that name an author, if git knows none

    @classmethod
    async def around(cls, context: Context) -> "Clone":
        """Raises Fault."""
        git = Git(repositories.checkout_around(context.cwd) or context.cwd, context.env)
        if not await git.ask("rev-parse", "--git-dir"):
            raise Refused(
                errors.INVALID_ARGUMENT, f"A job needs a git repository, and {context.cwd} is in none."
            )
        version = re.findall(r"\d+", await git.run("version"))
        if tuple(map(int, version[:2])) < _OLDEST_GIT:
            raise Refused(
                errors.GIT_FAILED, f"A job needs git 2.38 or later, and this is {'.'.join(version[:3])}."
            )
        common = await git.path("--git-common-dir")
        project = first if (first := repositories.project_of(git.folder)) != common else git.folder
        roles = [role for role in ("AUTHOR", "COMMITTER") if not await git.ask("var", f"GIT_{role}_IDENT")]
        return cls(git.folder, project, common, repositories.scope_of(context.cwd), anonymous(roles))


class Survey:
    """Its methods raise Fault."""

    def __init__(self, bus: AsyncClient, request: Job, file: PlanFile, name: str, *, dry_run: bool) -> None:
        self._bus = bus
        self._request = request
        self._context = request.context
        self._file = file
        self._plan = file.plan
        self._name, self._dry_run, self._notices = name, dry_run, list[str]()

    async def site(self, principal: str | None) -> Site:
        context, request, id = self._context, self._request, new_id()
        clone = await Clone.around(context)
        git = Git(clone.checkout, context.env)
        point = await start_point.resolve(
            git, clone.common, self._file, self._name, is_owners=is_owners(request)
        )
        self._notices += point.notices
        site = Site(
            id=id,
            name=self._name,
            scope=clone.scope,
            project=clone.project,
            common=clone.common,
            into=point.into,
            base=point.base,
            into_was=point.was,
            prefix=await self._prefix(id),
            can_confine=await self._can_confine(git.folder),
            context=environment.lasting(context, clone.identity),
            is_owners=is_owners(request),
            caller=request.caller,
            principal=principal,
            cause=request.serial,
            key=request.key,
            started_at=time.time(),
            notices=(),
        )
        await self._vet_agents(site)
        return structs.replace(site, notices=(*self._notices, *of_unchecked(self._plan)))

    async def _prefix(self, id: str) -> str:
        """The job's name, unless a session's name begins so already."""
        plain = slug(self._name)
        names = (await self._bus.ask(agents.RECEIVER(agents.Named(plain), self._context))).value.names
        is_free = not plain.startswith((driver.PI_IDS, driver.ACP_IDS)) and not any(
            name.startswith(f"{plain}.") for name in names
        )
        return plain if is_free else f"{id[-6:]}-{plain}"

    async def _can_confine(self, project: str) -> bool:
        tasks, env = self._plan.tasks.values(), self._context.env
        if all(task.commands.sandbox == "off" for task in tasks):
            self._notices.append("Nothing is confined, so the agents' questions wait for your approval.")
            return False
        try:
            await trial.require(tool := commands.find_tool(env, [project]), env, afresh=True)
        except Fault as fault:
            if task := next((task for task in tasks if task.commands.sandbox == "workspace"), None):
                raise self._file.refuse("sandbox", fault.message, task.name) from None
            problem = "Agents and commands are not confined, so the agents' questions wait for your approval."
            self._notices.append(f"{problem} {fault.message}")
            return False
        self._notices += trial.gaps(tool)
        return True

    async def _vet_agents(self, site: Site) -> None:
        """A mistyped kind, or an agent that is not installed, must not come to light at night."""
        seen: set[object] = set()
        for task in self._plan.tasks.values():
            for key in ("agent", "reviewer") if task.reviewer else ("agent",):
                wanted = turns.wanted_for(site, task, reviewer=key == "reviewer")
                ruling = rules.ruling(site.caller.profiles, rules.named_target("agent", wanted.name))
                if ruling.verdict == "deny":
                    raise Refused(errors.DENIED, ruling.reason)
                if (choice := (wanted.kind, wanted.model, wanted.profile)) not in seen:
                    seen.add(choice)
                    await self._vet(wanted, key, task.name)

    async def _vet(self, wanted: agents.Create, key: str, task: str) -> None:
        try:
            await turns.vet(self._bus, self._context, wanted)
        except Fault as fault:
            is_missing = fault.code in (errors.RUNTIME_START_FAILED, errors.START_FAILED)
            if is_missing and self._dry_run:
                self._notices.append(one_line(fault.message))
            elif is_missing or fault.code in (errors.NOT_FOUND, errors.INVALID_ARGUMENT):
                key = next((word for word in ("profile", "model") if word in fault.message[:60]), key)
                raise self._file.refuse(key, fault.message, task) from None
            else:
                raise
