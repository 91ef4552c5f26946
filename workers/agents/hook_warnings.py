"""Tells a sender when a project's PreToolUse hooks will not guard the session that it sends to."""

import os

from msgspec import structs

from ...bus.context import Context
from ...bus.errors import Fault
from ...bus.system import repositories
from ..config.loader import Config
from .pi.extension.install import agent_dir
from .store import SessionRecord


def skipped(context: Context, session: SessionRecord) -> list[str]:
    """A sentence for each config file whose guards do not apply."""
    there = Context(session.folder, context.env)
    wanted = _guarding_files(there)
    if (main := repositories.in_project(session.folder)) != session.folder:
        # A file that is checked out in both guards each of them.
        twins = set(map(repositories.in_project, wanted))
        wanted += [
            path for path in _guarding_files(Context(main, context.env)) if path not in {*twins, *wanted}
        ]
    if not wanted:
        return []
    in_force: list[str] = []
    if not session.path:
        why = f"Pipeyard runs them only in Pi, and this is {session.kind}, which has its own."
    elif not os.path.exists(os.path.join(agent_dir(context), "extensions/pipeyard/index.ts")):
        why = "They need the bridge: run `pipeyard pi install`."
    else:
        in_force = _guarding_files(structs.replace(there, served=True))
        why = f"The file must be in {session.folder} too, and trusted: run `pipeyard trust` there."
    return [
        f"The PreToolUse hooks of {path} do not guard {session.title}. {why}"
        for path in wanted
        if path not in in_force
    ]


def _guarding_files(context: Context) -> list[str]:
    try:
        files = Config(context, tolerant=True).files
    except Fault:  # the bridge blocks every tool then
        return []
    return [
        file.document.path
        for file in files
        if any(event.lower() == "pretooluse" and groups for event, groups in file.settings.hooks.items())
    ]
