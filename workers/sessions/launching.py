"""How a session's agent is started."""

import os
import shutil
import sys

from msgspec import structs

from ...bus import codec, errors
from ...bus.context import Context
from ...bus.contracts import agent
from ...bus.errors import Refused
from ...bus.system import launch
from ...bus.wire import Route
from ..lib import agent_kinds
from ..lib.child import find_program
from ..lib.config import placeholders
from ..lib.config.loader import Config
from ..lib.config.servers import BASE_ENV, milliseconds
from ..lib.owner_file import PiRuntime, Settings
from ..lib.pi_live import holders, version
from . import limits
from .store import SessionRecord

# Not `pipeyard`, since Codex passes over a server whose name is in its own config.
_SERVER_NAME = "pipeyard_session"
_WITHOUT_ASKING = ["pipe_expand", "pipe_agent_handoff"]
_PI_ENV = ("PI_CODING_AGENT_DIR", "PI_PACKAGE_DIR", "PI_OFFLINE", "PI_SKIP_VERSION_CHECK")


def profile_of(settings: Settings) -> str:
    chosen = (settings.pi_runtime, settings.pi_args)
    return holders.digest(codec.dumps(chosen).decode()) if any(chosen) else ""


def route_for(context: Context, settings: Settings, session: SessionRecord) -> Route:
    """Raises Fault if no agent may or can be started on the session."""
    if not (os.path.isabs(session.folder) and os.path.isdir(session.folder)):
        message = "The folder that this session works in does not exist. Bring it back, or create a session."
        raise Refused(errors.EXECUTION_CWD_UNAVAILABLE, message)
    if session.path:
        idle = milliseconds(context.env, "PIPEYARD_PI_IDLE_MS", 300)
        return agent.route_to(session.id, _pi_launch(context, settings, session), idle, session.folder)
    idle = milliseconds(context.env, "PIPEYARD_AGENT_IDLE_MS", 300)
    return agent.route_to(session.id, _acp_launch(context, session), idle, session.folder)


def kind_named(name: str, context: Context) -> agent_kinds.AgentKind:
    """A config's own kind comes before a built-in one. Raises Fault."""
    config = Config(context)
    entries = {key: entry for settings in reversed(config.settings) for key, entry in settings.agents.items()}
    if entry := entries.get(name):
        scope = placeholders.Scope(context, config.env, config.project)
        program, *arguments = [placeholders.shell(word, scope) for word in entry.command]
        env = {key: placeholders.shell(str(value), scope) for key, value in entry.env.items()}
        located = context.path(program, config.project) if os.sep in program else program
        return agent_kinds.configured_kind(name, [located, *arguments], env)
    if name not in agent_kinds.KINDS:
        raise errors.unknown("kind of agent", name, [*agent_kinds.KINDS, *entries], config.notices)
    return agent_kinds.KINDS[name]


def pi_program(context: Context) -> str:
    name = context.env.get("PIPEYARD_PI") or "pi"
    if not (program := find_program(name, context.cwd, context.env)):
        fix = f"Install it with `{agent_kinds.KINDS['pi'].install}`, or set PIPEYARD_PI to its path."
        raise Refused(errors.RUNTIME_START_FAILED, f"Pi was not found as {name!r}. {fix}")
    version.check(version.of_program(program))
    return program


def _pi_launch(context: Context, settings: Settings, session: SessionRecord) -> agent.Launch:
    if holders.bar_stamp(session.id):
        message = f"The owner released this session. `pipeyard pi reset {session.id}` lets it be resumed."
        raise Refused(errors.COLD_REACQUIRE_BLOCKED, message)
    runtime = settings.pi_runtime or PiRuntime()
    argv = [pi_program(context), "--mode", "rpc", "--session", session.path, *settings.pi_args]
    if session.model:
        argv += ["--model", session.model]
    if runtime.tools is not None:
        argv += ["--tools", ",".join(runtime.tools)] if runtime.tools else ["--no-tools"]
    return agent.Launch(
        argv,
        session.folder,
        _inside(session, _environment(context, runtime)) | {holders.WORKER_VARIABLE: session.path},
        session.path,
        profile_of(settings),
        milliseconds(
            context.env, "PIPEYARD_PI_DIALOG_MS", _approval_seconds(context) if session.name else 60
        ),
        session.name or "",
        session.permissions,
    )


def _acp_launch(context: Context, session: SessionRecord) -> agent_kinds.AcpLaunch:
    kind = kind_named(session.kind, structs.replace(session.origin or context, env=context.env))
    env = _inside(session, context.env)
    ours = {name: value for name, value in env.items() if name.startswith("PIPEYARD_") and name != launch.TAG}
    server = agent_kinds.StdioServer(
        _SERVER_NAME, [sys.executable, "-P", "-m", "pipeyard", "serve"], ours, allowed_tools=_WITHOUT_ASKING
    )
    launched = agent_kinds.acp_launch(
        kind, session.folder, env, model=session.model, mode=session.mode, servers=[server]
    )
    launched.name, launched.permissions = session.name or "", session.permissions
    launched.approval_seconds = _approval_seconds(context)
    return launched


def _approval_seconds(context: Context) -> float:
    return milliseconds(context.env, "PIPEYARD_APPROVAL_MS", 3600)


def _inside(session: SessionRecord, env: dict[str, str]) -> dict[str, str]:
    """The session's processes know which session they are, and find `pipeyard`."""
    path = env.get("PATH", os.defpath)
    if not shutil.which("pipeyard", path=path):
        path += os.pathsep + os.path.dirname(sys.executable)
    return limits.environment(session, env) | {launch.SESSION: session.id, "PATH": path}


def _environment(context: Context, runtime: PiRuntime) -> dict[str, str]:
    env = dict(context.env)
    if runtime.inherit_env is not None and runtime.inherit_env is not True:
        named = (*_PI_ENV, *(runtime.inherit_env or ()))
        env = {name: value for name, value in env.items() if name in named or BASE_ENV.fullmatch(name)}
    if agent_dir := runtime.agent_dir or env.get("PI_CODING_AGENT_DIR"):
        env["PI_CODING_AGENT_DIR"] = context.path(agent_dir)  # Pi starts in another folder than the caller
    return env
