"""How an owner's Pi is started."""

import os

from ...bus import codec, errors
from ...bus.context import Context
from ...bus.contracts import agent
from ...bus.errors import Fault
from ...bus.wire import Route
from ..lib.child import find_program
from ..lib.config.servers import BASE_ENV, milliseconds
from ..lib.owner_file import PiRuntime, Settings
from ..lib.pi_files.catalog import Session
from ..lib.pi_live import holders

_PI_ENV = ("PI_CODING_AGENT_DIR", "PI_PACKAGE_DIR", "PI_OFFLINE", "PI_SKIP_VERSION_CHECK")


def profile_of(settings: Settings) -> str:
    chosen = (settings.pi_runtime, settings.pi_args)
    return holders.digest(codec.dumps(chosen).decode()) if any(chosen) else ""


def route_for(context: Context, settings: Settings, session: Session) -> Route:
    """Raises Fault if no Pi may or can be started on the session."""
    if holders.bar_stamp(session.id):
        message = f"The owner released this session. `pipeyard pi reset {session.id}` lets it be resumed."
        raise Fault(errors.COLD_REACQUIRE_BLOCKED, message, untouched=True)
    if not (session.cwd and os.path.isabs(session.cwd) and os.path.isdir(session.cwd)):
        message = "The folder that this session works in does not exist. Bring it back, or create a session."
        raise Fault(errors.EXECUTION_CWD_UNAVAILABLE, message, untouched=True)
    name = context.env.get("PIPEYARD_PI") or "pi"
    if not (program := find_program(name, context.cwd, context.env)):
        fix = "Install it with `npm install -g @earendil-works/pi-coding-agent`, or set PIPEYARD_PI to its path."
        raise Fault(errors.RUNTIME_START_FAILED, f"Pi was not found as {name!r}. {fix}", untouched=True)
    runtime = settings.pi_runtime or PiRuntime()
    argv = [program, "--mode", "rpc", "--session", session.path, *settings.pi_args]
    if runtime.tools is not None:
        argv += ["--tools", ",".join(runtime.tools)] if runtime.tools else ["--no-tools"]
    launch = agent.Launch(
        argv,
        session.cwd,
        _environment(context, runtime) | {holders.WORKER_VARIABLE: session.path},
        session.path,
        profile_of(settings),
        milliseconds(context.env, "PIPEYARD_PI_DIALOG_MS", 60),
    )
    return agent.route_to(session.id, launch, milliseconds(context.env, "PIPEYARD_PI_IDLE_MS", 300))


def _environment(context: Context, runtime: PiRuntime) -> dict[str, str]:
    env = dict(context.env)
    if runtime.inherit_env is not None and runtime.inherit_env is not True:
        named = (*_PI_ENV, *(runtime.inherit_env or ()))
        env = {name: value for name, value in env.items() if name in named or BASE_ENV.fullmatch(name)}
    if agent_dir := runtime.agent_dir or env.get("PI_CODING_AGENT_DIR"):
        env["PI_CODING_AGENT_DIR"] = context.path(agent_dir)  # Pi starts in another folder than the caller
    return env
