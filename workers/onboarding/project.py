"""Installs Pipeyard in a project's hosts."""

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
from .plan import Plan


async def onboard(bus: AsyncClient, wanted: Onboard, context: Context) -> Report:
    config, project = _project(wanted, context)
    context = config.context
    hosts = _hosts(wanted, Setting(context), project)
    plan = Plan(Setting(context), project, remove=wanted.remove, confined=context.model)
    bridged = False
    for host in hosts:
        if wanted.remove and (other := _other_user(host, config, project)):
            plan.take(host.name, itertools.filterfalse(_is_per_user, host.parts))
            plan.report.lines.append(f"Kept what {host.title} has for all projects, since {other} uses it.")
        else:
            plan.take(host.name, host.parts)
            bridged |= host.bridged
    plan.carry_out(dry_run=wanted.dry_run, besides=_bridge(wanted, context) if bridged else [])
    lines = plan.report.lines
    if hosts:
        lines.insert(0, f"{', '.join(host.title for host in hosts)} in {project}:")
    if wanted.remove:
        if config.choices.trusts(config.project):
            lines.append("The project stays trusted until `pipeyard trust --revoke`.")
        return plan.report

    if not context.model and not wanted.dry_run:
        trusted = (await bus.ask(directory.TRUST(Trust(), context))).value
        if not all(map(config.choices.trusts, trusted.folders)):
            lines.append(f"Trusted {', '.join(trusted.folders)}")
            lines += (f"Agents may now run what {path} names." for path in trusted.files)
    elif not config.choices.trusts(config.project):
        lines.append(f"Would trust {config.project}")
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


def _hosts(wanted: Onboard, setting: Setting, project: str) -> list[Host]:
    if wanted.hosts:
        try:
            names = {table.named(name).name for name in wanted.hosts}
            return [host for host in table.HOSTS if host.name in names]
        except Fault as fault:
            raise Refused(errors.INVALID_ARGUMENT, fault.message) from None
    if wanted.remove:
        return [host for host in table.HOSTS if _is_installed(host, setting, project)]
    if detected := table.detect(setting.context.env, project):
        return detected
    message = f"Cannot tell which host you use. Name one of {', '.join(table.NAMES)}."
    raise Refused(errors.INVALID_ARGUMENT, message)
