"""Agents trust a project by its path, and drop its guards elsewhere. These give a worktree its project's standing."""

import os

from ....bus import codec, errors
from ....bus.codec import Json
from ....bus.context import Context
from ....bus.errors import Fault
from ....bus.system import jsonc, paths, repositories
from ..kinds import AgentKind
from ..pi.extension.install import agent_dir
from ..store import SessionRecord


def pi_arguments(session: SessionRecord, context: Context) -> list[str]:
    if (project := repositories.in_project(session.folder)) == session.folder:
        return []
    rules = _rules_in(os.path.join(agent_dir(context), "trust.json"))
    decided = {folder: trusted for folder, trusted in rules.items() if trusted is not None}
    trusted = _inherited(decided, session.folder, project)
    return [] if trusted is None else ["--approve" if trusted else "--no-approve"]


def variables(session: SessionRecord, kind: AgentKind, context: Context) -> dict[str, str]:
    """For Gemini and Qwen: a copy of the user's trusted folders, with one more rule."""
    if not (trust := kind.trust):
        return {}
    named, copy = context.env.get(trust.variable, ""), file_of(session.id)
    if not named or os.path.dirname(named) == os.path.dirname(copy):  # the copy of a session that calls
        named = os.path.join(context.env.get(trust.home_variable) or trust.home, trust.file)
    named = context.path(named)
    if (project := repositories.in_project(session.folder)) == session.folder:
        return {trust.variable: named}
    rules = _rules_in(named)
    levels = {
        os.path.realpath(os.path.dirname(path) if level == "TRUST_PARENT" else path): level
        for path, level in sorted(rules.items(), key=lambda rule: len(rule[0]))
    }
    if level := _inherited(levels, session.folder, project):
        rules[session.folder] = "TRUST_FOLDER" if level == "TRUST_PARENT" else level
    try:
        paths.write_atomically(copy, codec.dumps(rules), durable=False)
    except OSError as error:
        raise Fault(errors.STORE_FAILED, f"Cannot write {copy}: {error.strerror}.") from None
    return {trust.variable: copy}


def file_of(session_id: str) -> str:
    return os.path.join(paths.state_dir("transcripts"), f"{session_id}.trust")


def _rules_in(path: str) -> Json:
    return codec.as_object(jsonc.load(path)) if os.path.exists(path) else {}


def _inherited(rules: Json, folder: str, project: str) -> object:
    """The nearest rule for the project. None if there is none, or the user has made one for the worktree itself."""

    def above(place: str) -> set[str]:
        return {path for path in rules if repositories.is_within(place, path)}

    if above(folder) - above(project) or not above(project):
        return None
    return rules[max(above(project), key=len)]
