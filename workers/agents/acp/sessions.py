"""Sessions of agents that speak ACP, as the sessions worker needs them. Their record is our own transcript."""

import asyncio
import os
import secrets
from contextlib import suppress

from msgspec import structs

from ....bus import codec, errors
from ....bus.aclient import AsyncClient
from ....bus.context import ONLY_TOOLS_VARIABLE, Context
from ....bus.contracts import approvals, driver, supervisor
from ....bus.contracts.agents import Terminal, Turn
from ....bus.contracts.toolspec import OWN_SERVER
from ....bus.contracts.transcript import Ended
from ....bus.errors import Fault, Refused
from ....bus.system import launch
from ....bus.wire import Route
from ...config.discovery import moves
from ...config.owner_file import Principal, require_no_pi_limits
from ...config.servers import milliseconds
from .. import codex_config, kinds, read_only
from ..drivers import Driver, Report, approval_seconds, environment_of, outdated, require_folder
from ..request import Request
from ..sandbox import confinement
from ..store import SessionRecord, TurnRecord
from ..transcripts import Transcript, events_of
from ..worktrees import trust
from .keys import terminal_arguments_for_key
from .own_records import prompted_at

_WITHOUT_ASKING = ["pipe_expand", "pipe_agent_handoff"]


class AcpSessions(Driver):
    def __init__(self, bus: AsyncClient) -> None:
        self._bus = bus

    def require_usable(self, owner: Principal, context: Context, session: SessionRecord) -> None:
        require_no_pi_limits(owner)
        kind = kinds.kind_named(session.kind, context)
        kinds.program_of(kind, session.folder, context.env | kind.env)
        if session.permissions == "refuse":
            read_only.require(kind.read_only, kind.name, session.mode)

    async def begin(self, request: Request, session: SessionRecord) -> None:
        session.id = driver.ACP_IDS + os.urandom(16).hex()

    async def route(self, context: Context, session: SessionRecord) -> Route:
        kind, env, trusted = _surroundings(context, session)
        confined = await confinement.at_start(session, context, kind, trusted)
        # What a launch takes from the agent's settings is read where the user keeps them.
        homes = {home.variable: home.folder(env | kind.env) for home in kind.homes}
        env = confined.env | homes if confined else env | trusted
        ours = {
            name: value for name, value in env.items() if name.startswith("PIPEYARD_") and name != launch.TAG
        }
        name = OWN_SERVER  # so it takes the place of an onboarded project's entry, and no tool is there twice
        if session.permissions == "refuse":
            name, ours[ONLY_TOOLS_VARIABLE] = read_only.SERVER, ",".join(_WITHOUT_ASKING)
        elif not kind.mode_in_codex_config:
            needed = moves.forwarded(os.path.join(session.folder, file) for file in kind.guards)
            ours |= {variable: env[variable] for variable in needed if variable in env}
        elif codex_config.is_remote(name, session.folder, env):
            name = read_only.SERVER  # Codex would merge the two entries, and refuse the result
        else:
            env |= codex_config.PREFER_GIVEN_SERVERS
        server = kinds.StdioServer(
            name,
            [*launch.own_command(), "serve"],
            ours,
            allowed_tools=_WITHOUT_ASKING,
        )
        launched = kinds.acp_launch(
            kind,
            session.folder,
            env,
            model=session.model,
            mode=session.mode,
            servers=[server],
            permissions=session.permissions,
        )
        if confined:
            unasked = kind.when_confined if session.permissions == "allow" else {}
            launched.env = unasked | launched.env | {name: confined.env[name] for name in (*homes, *trusted)}
        launched.name = session.name or ""
        launched.approval_seconds, launched.confinement = approval_seconds(context), confined
        idle = milliseconds(context.env, "PIPEYARD_AGENT_IDLE_MS", 300)
        return driver.route_to(session.id, launched, idle, session.folder, launched.name)

    def terminal(self, context: Context, session: SessionRecord) -> Terminal:
        kind, env, trusted = _surroundings(context, session)
        env |= trusted
        if not kind.opening:
            problem = f"Pipeyard does not know how the agent {kind.name} opens a conversation at a terminal."
            raise Refused(
                errors.INVALID_ARGUMENT, f"{problem} Its own ID for this one is {self.conversation(session)}."
            )
        launched, mode = kinds.acp_launch(kind, session.folder, env, model=session.model), session.mode
        if session.permissions == "refuse" and kind.read_only:  # so that the person is asked
            mode = mode or kind.read_only.modes[0]
        if kind.password_variable and not launched.env.get(kind.password_variable):
            launched.env[kind.password_variable] = secrets.token_urlsafe()
        arguments = kind.opening.arguments(
            kind.command[1:], self.conversation(session) or "", session.model, mode
        )
        return Terminal(
            [launched.argv[0], *arguments, *terminal_arguments_for_key(launched)], launched.cwd, launched.env
        )

    async def later_answer(
        self, request: Request, session: SessionRecord, last: TurnRecord | None, env: dict[str, str]
    ) -> Turn | None:
        """Their records tell that there was a later prompt, but not how its turn ended."""
        if not (last and last.life.ending == "done" and (ended_at := last.life.ended_at)):
            return None
        latest = None
        with suppress(Fault):  # its kind may have left the config
            kind = kinds.kind_named(session.kind, structs.replace(session.origin or request.context, env=env))
            latest = await asyncio.to_thread(
                prompted_at, kind.record, self.conversation(session), env | kind.env
            )
        if (latest or session.visited_at) > ended_at:
            raise outdated(session)
        return None

    def conversation(self, session: SessionRecord) -> str | None:
        with suppress(OSError, ValueError), open(kinds.conversation_file(session.id), "rb") as file:
            return codec.loads(file.read())[0]
        return None

    async def ending(self, session: SessionRecord, record: TurnRecord, *, seen: bool) -> Report | None:
        mark = record.life.admitted and record.life.admitted.mark
        assert mark
        endings = await events_of(self._bus, session.id, mark.joined or record.id, mark.offset)
        if not (ended := next((event for event in endings if isinstance(event, Ended)), None)):
            return None
        return Report(Ended(structs.replace(ended.result, usage=None)) if mark.joined else ended)

    async def added_to(self, request: Request, record: TurnRecord) -> str:
        route = driver.route_to(record.session_id)
        with errors.unless(errors.NOT_RUNNING, errors.RUNTIME_DISCONNECTED, errors.OUTCOME_UNKNOWN):
            await self._bus.ask(driver.SETTLE(driver.Settle(), to=route, timeout=request.remaining))
        return await Transcript(record.session_id).said_after(record.id, record.run_position)

    async def remove(self, request: Request, session: SessionRecord) -> None:
        await self._bus.ask(
            supervisor.RELEASE(supervisor.WorkerKey(driver.route_to(session.id).key, grace=0))
        )
        await self._bus.ask(approvals.FORGET_SESSION(approvals.InSession(session.id)))
        for path in (kinds.conversation_file(session.id), trust.file_of(session.id)):
            with suppress(FileNotFoundError):
                os.unlink(path)


def _surroundings(
    context: Context, session: SessionRecord
) -> tuple[kinds.AgentKind, dict[str, str], dict[str, str]]:
    """Its kind, its environment without what that adds, and the variables that give it its project's trust."""
    require_folder(session)
    kind = kinds.kind_named(session.kind, structs.replace(session.origin or context, env=context.env))
    env = environment_of(session, context.env)
    return kind, env, trust.variables(session, kind, structs.replace(context, env=env | kind.env))
