"""Installs Pipeyard in a project's hosts."""

import asyncio
import itertools
import os

import msgspec

from ...bus import errors
from ...bus.aclient import AsyncClient
from ...bus.context import Context
from ...bus.contracts import directory
from ...bus.contracts.directory import Trust
from ...bus.contracts.onboard import Onboard, Report
from ...bus.contracts.pipe import PREVIEW_OVER
from ...bus.errors import Fault, Refused
from ..config.hosts import table
from ..config.hosts.hook_formats import After
from ..config.hosts.parts import Part, Setting
from ..config.hosts.table import Host
from ..config.loader import Config
from .moving import Mover
from .plan import Plan


async def onboard(bus: AsyncClient, wanted: Onboard, context: Context) -> Report:
    config, project = _project(wanted, context)
    context = config.context
    hosts = _hosts(wanted, config, project)
    plan = Plan(Setting(context), project, remove=wanted.remove, confined=context.model)
    # Which servers the host runs is for the user to change, and not for a model.
    movers = {} if context.model else {host.name: Mover(host, config, plan, project) for host in hosts}
    told: list[str] = []
    if not wanted.remove:
        told = await _trust(bus, wanted, config)  # first, or a crash would leave moved servers out of reach
        await asyncio.gather(*(mover.decide(bus, dry_run=wanted.dry_run) for mover in movers.values()))

    bridged = False
    for host in hosts:
        parts, mover = list(host.parts), movers.get(host.name)
        if wanted.remove and (other := _other_user(host, config, project)):
            parts = list(itertools.filterfalse(_is_per_user, parts))
            plan.report.lines.append(f"Kept what {host.title} has for all projects, since {other} uses it.")
        else:
            bridged |= host.bridged
        if mover and (mover.part.wanted or mover.has_moved):  # its record is in our entry
            parts.insert(0 if wanted.remove else len(parts), mover.part)
        plan.take(host.name, parts)
    plan.carry_out(dry_run=wanted.dry_run, besides=_bridge(wanted, context) if bridged else [])
    lines = plan.report.lines
    if hosts:
        lines.insert(0, f"{', '.join(host.title for host in hosts)} in {project}:")
    lines += (line for mover in movers.values() for line in mover.lines(dry_run=wanted.dry_run))
    if wanted.remove:
        if config.choices.trusts(config.project):
            lines.append("The project stays trusted until `pipeyard trust --revoke`.")
        return plan.report

    lines += told
    for host in hosts:
        lines += filter(
            None, ["" if isinstance(host.contract, After) else table.limitation(host), host.advice]
        )
    if not config.mappings and any(isinstance(host.contract, After) for host in hosts):
        lines.append(
            f"With no mappings in pipes.json, only results over {PREVIEW_OVER:,} bytes are distilled."
        )
    if plan.report.files and not wanted.dry_run:
        lines.append("Restart the host to load the changes.")
    return plan.report


async def _trust(bus: AsyncClient, wanted: Onboard, config: Config) -> list[str]:
    if config.context.model or wanted.dry_run:
        return [] if config.choices.trusts(config.project) else [f"Would trust {config.project}"]
    trusted = (await bus.ask(directory.TRUST(Trust(), config.context))).value
    if all(map(config.choices.trusts, trusted.folders)):
        return []
    named = (f"Agents may now run what {path} names." for path in trusted.files)
    return [f"Trusted {', '.join(trusted.folders)}", *named]


def _is_per_user(part: Part) -> bool:
    return part.places[0].startswith(("~", "$"))


def _other_user(host: Host, config: Config, project: str) -> str | None:
    """Another project that needs the host's per-user parts. Onboarding has trusted each one."""
    if not (host.bridged or any(map(_is_per_user, host.parts))):
        return None
    others = (folder for folder in config.choices.trusted if folder != os.path.realpath(project))
    return next((folder for folder in others if _is_installed(host, Setting(config.context), folder)), None)


def _is_installed(host: Host, setting: Setting, project: str) -> bool:
    trial = Plan(setting, project, remove=True, confined=True)
    trial.take(host.name, itertools.filterfalse(_is_per_user, host.parts))
    return bool(trial.changed)


def _bridge(wanted: Onboard, context: Context) -> list[str]:
    if context.model:
        return ["Left out the bridge, which is outside the project. The user can run `pipeyard pi install`."]
    from ..agents.pi.extension.install import install

    return install(context, remove=wanted.remove, dry_run=wanted.dry_run)


def _project(wanted: Onboard, context: Context) -> tuple[Config, str]:
    folder = context.path(wanted.folder or ".")
    if not os.path.isdir(folder):
        raise Refused(errors.INVALID_ARGUMENT, f"There is no folder {folder!r}.")
    config = Config(msgspec.structs.replace(context, cwd=os.path.realpath(folder)), tolerant=True)
    if context.model and not config.choices.trusts(config.project):
        fix = "The user can run `pipeyard onboard` there, in a terminal."
        raise Refused(errors.DENIED, f"{config.project} is not a trusted project. {fix}")
    return config, config.context.cwd if wanted.folder else config.project


def _hosts(wanted: Onboard, config: Config, project: str) -> list[Host]:
    setting = Setting(config.context)
    if wanted.hosts:
        try:
            names = {table.named(name).name for name in wanted.hosts}
            return [host for host in table.HOSTS if host.name in names]
        except Fault as fault:
            raise Refused(errors.INVALID_ARGUMENT, fault.message) from None
    if wanted.remove:
        plan = Plan(setting, project, remove=True)
        return [
            host
            for host in table.HOSTS
            if _is_installed(host, setting, project) or Mover(host, config, plan, project).has_moved
        ]
    if detected := table.detect(setting.context.env, project):
        return detected
    message = f"Cannot tell which host you use. Name one of {', '.join(table.NAMES)}."
    raise Refused(errors.INVALID_ARGUMENT, message)
