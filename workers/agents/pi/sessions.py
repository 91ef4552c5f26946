"""Pi's sessions, as the sessions worker needs them. Their record is Pi's own file, which is read only here."""

import asyncio
import os
import time
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager, suppress

from msgspec import UNSET, structs

from ....bus import codec, errors
from ....bus.aclient import AsyncClient
from ....bus.context import Context
from ....bus.contracts import driver
from ....bus.contracts.agents import Terminal, Turn, TurnState
from ....bus.contracts.transcript import NO_FINAL_ANSWER, Ended, TurnResult
from ....bus.errors import Fault, Refused
from ....bus.system.launch import UMASK
from ....bus.wire import Route
from ...config.owner_file import PiRuntime, Principal, Settings
from ...config.servers import BASE_ENV, milliseconds
from ...runtime.child import find_program
from ...runtime.secrets import Redactor
from .. import kinds, read_only
from ..drivers import Driver, Report, approval_seconds, environment_of, require_folder
from ..failures import cause_of
from ..request import Owners, Request
from ..resets import reset_of
from ..sandbox import confinement
from ..store import SessionRecord, TurnRecord
from ..worktrees import trust
from .files import files
from .files.catalog import identify
from .live import holders, version
from .session_files import SessionFiles
from .tool_events import LIMITING

_PI_ENV = ("PI_CODING_AGENT_DIR", "PI_PACKAGE_DIR", "PI_OFFLINE", "PI_SKIP_VERSION_CHECK")
_VACATE_SECONDS = 60
_STATES: dict[str | None, TurnState] = {  # by Pi's stop reason
    None: "interrupted",
    "toolUse": "interrupted",
    "aborted": "stopped",
    "length": "cut",
    "stop": "done",
}


class PiSessions(Driver):
    def __init__(self, bus: AsyncClient, owners: Owners, library: SessionFiles) -> None:
        self._bus, self._owners, self._library = bus, owners, library
        self._claiming = asyncio.Lock()  # all our claims are in one process's name

    def require_usable(self, owner: Principal, context: Context, session: SessionRecord) -> None:
        if session.mode:
            raise Refused(errors.INVALID_ARGUMENT, "Pi has no permission modes. Leave out --mode.")
        _tools(owner.settings, session)
        _program(context)

    async def begin(self, request: Request, session: SessionRecord) -> None:
        file = await request.as_owner(
            lambda owner: files.create(
                owner.settings.session_roots[0], session.folder, flat=owner.settings.flat_root
            )
        )
        session.id, session.path = file.id, file.path

    async def route(self, context: Context, session: SessionRecord) -> Route:
        require_folder(session)
        if holders.bar_stamp(session.id):
            message = f"The owner released this session. `pipeyard pi reset {session.id}` lets it be resumed."
            raise Refused(errors.COLD_REACQUIRE_BLOCKED, message)
        settings = await self._owners.settings_for(context)
        runtime = settings.pi_runtime or PiRuntime()
        inherited = structs.replace(context, env=_inherited(context, runtime))
        env, own = environment_of(session, inherited.env), {holders.WORKER_VARIABLE: session.path}
        argv = [_program(context), "--mode", "rpc", "--session", session.path]
        argv += [*trust.pi_arguments(session, structs.replace(context, env=env)), *settings.pi_args]
        if session.model:
            argv += ["--model", session.model]
        argv += _tools(settings, session)
        dialogs = milliseconds(
            context.env, "PIPEYARD_PI_DIALOG_MS", approval_seconds(context) if session.name else 60
        )
        name, profile = session.name or "", await self.profile(context)
        confined = await confinement.at_start(session, inherited, kinds.KINDS["pi"], {})
        env = (confined.env if confined else env) | own
        launched = driver.Launch(
            argv, session.folder, env, session.path, profile, dialogs, name, session.permissions, confined
        )
        idle = milliseconds(context.env, "PIPEYARD_PI_IDLE_MS", 300)
        return driver.route_to(session.id, launched, idle, session.folder, name)

    def terminal(self, context: Context, session: SessionRecord) -> Terminal:
        require_folder(session)
        env = environment_of(session, _inherited(context, PiRuntime()))
        trusting = trust.pi_arguments(session, structs.replace(context, env=env))
        opening = kinds.KINDS["pi"].opening
        assert opening
        arguments = opening.arguments(trusting, session.path, session.model, None)
        return Terminal([_program(context), *arguments], session.folder, env)

    def conversation(self, session: SessionRecord) -> str | None:
        return (file := identify(session.path)) and file.header.id

    async def profile(self, context: Context) -> str:
        settings = await self._owners.settings_for(context)
        limits = (settings.pi_runtime, settings.pi_args)
        return holders.digest(codec.to_json(limits)) if any(limits) else ""

    async def ending(self, session: SessionRecord, record: TurnRecord, *, seen: bool) -> Report | None:
        admitted, is_told = record.life.admitted, record.life.stop_key is not None
        assert admitted and admitted.mark
        # A Pi that died may never have written the prompt, and then the next one in the file is another's.
        mark = structs.replace(admitted.mark, first=admitted.mark.first and seen)
        answer, usage = await self._owners.run(lambda: self._library.exchange(session.path, mark))
        if not answer:
            stopped = TurnResult("stopped", reason="Pi was stopped before it had answered.")
            return (
                Report(Ended(TurnResult("done") if admitted.disposition == "handled" else stopped))
                if seen
                else None
            )

        result = TurnResult("done", answer.text, usage=usage)
        report = Report(Ended(result), None, answer.entry_id, answer.stop_reason)
        if answer.stop_reason == "aborted" or (is_told and answer.stop_reason in ("toolUse", "error")):
            result.ending, result.reason = "stopped", "It was told to stop."
            if not (seen or is_told):  # Pi also aborts its run when its worker goes, which nobody asked for
                result.ending, result.reason = "interrupted", "Pi was shut down meanwhile."
        elif answer.stop_reason == "toolUse":
            if not seen:
                return None
            result.ending, result.reason = "cut", "Pi ended its run after a tool call, with no answer."
        elif answer.stop_reason == "length":
            result.ending, result.reason = "cut", "The model reached its token limit."
        elif answer.error:
            result.ending, report.code = "failed", errors.PROVIDER_ERROR
            result.reason = Redactor(()).text(answer.error)  # a provider may quote the key that it refuses
            result.cause = cause_of(kinds.KINDS["pi"].signs, answer.error)
            if result.cause == "login":
                result.reason += f"\n{kinds.KINDS['pi'].login}"
            elif result.cause in ("usage_limit", "overload"):
                result.resets_at = reset_of(answer.error, time.time() if seen else answer.time, {})
        elif answer.stop_reason != "stop":
            result.ending = "failed"
            result.reason = f"The model's reply is not whole: it is {answer.stop_reason}."
        elif not answer.text.strip():
            result.answer, result.reason = "", NO_FINAL_ANSWER
        return report

    async def later_answer(
        self, request: Request, session: SessionRecord, last: TurnRecord | None, env: dict[str, str]
    ) -> Turn | None:
        route, leaf = driver.route_to(session.id), UNSET
        try:
            await self._bus.ask(driver.SETTLE(driver.Settle(), to=route, timeout=request.remaining))
            leaf = (await self._bus.ask(driver.STATE(None, to=route))).value.leaf_id
        except Fault as fault:
            if fault.code == errors.DEADLINE:
                raise Refused(fault.code, f"{session.title} is still at work.") from None
        answer = await self._owners.run(lambda: self._library.last_answer(session.path, leaf))
        if not answer or (last and answer.entry_id == last.entry_id):
            return None
        if last and last.life.ending != "done" and answer.time <= (last.life.ended_at or 0):
            return None  # our last turn left no answer of its own in the file
        turn = Turn(
            id="", session_id=session.id, session=session.title, sender="", text="", queued_at=answer.time
        )
        turn.state = _STATES.get(answer.stop_reason, "failed")
        turn.answer = answer.text
        turn.reason = answer.error or ""
        return turn

    async def require_ours(self, session: SessionRecord) -> None:
        holder = (await holders.by_session(self._bus)).get(session.id)
        if holder and holder.kind == "host" and holder.pid != os.getpid():
            raise Refused(
                errors.OWNER_STILL_ALIVE, f"A person's Pi, process {holder.pid}, has this session open."
            )

    async def move(self, session: SessionRecord, folder: str) -> None:
        await self.require_ours(session)
        async with self._holding(session.id, vacate=False):
            await self._owners.run(lambda: (file := identify(session.path)) and files.set_cwd(file, folder))

    async def remove(self, request: Request, session: SessionRecord) -> str | None:
        async with self._holding(session.id, vacate=True):
            return await self._owners.run(lambda: (file := identify(session.path)) and files.trash(file))

    @asynccontextmanager
    async def _holding(self, session_id: str, *, vacate: bool) -> AsyncGenerator[None]:
        """We hold the session's place while its file changes, so that no Pi has it or can open it."""
        async with self._claiming:
            vacating = asyncio.create_task(self._vacate(session_id) if vacate else asyncio.sleep(0))
            try:
                async with asyncio.timeout(_VACATE_SECONDS):
                    await holders.claim(self._bus, session_id, os.getpid())
                vacating.cancel()
                yield
            except TimeoutError:
                raise Fault(errors.OWNER_STILL_ALIVE, "The session's Pi did not exit. Try again.") from None
            finally:
                vacating.cancel()
                await asyncio.shield(holders.give_back(self._bus, session_id, os.getpid()))

    async def _vacate(self, session_id: str) -> None:
        with suppress(Fault):  # a person's Pi has no such op
            await self._bus.ask(driver.VACATE(None, to=driver.route_to(session_id)))


def _tools(settings: Settings, session: SessionRecord) -> list[str]:
    """The arguments that limit Pi's tools. Raises Refused."""
    tools, more = (settings.pi_runtime or PiRuntime()).tools, list[str]()
    if session.permissions == "refuse":
        if LIMITING & set(settings.pi_args):
            problem = "`--permissions refuse` chooses Pi's tools, and so do the owner file's piArgs."
            raise Refused(errors.INVALID_ARGUMENT, f"{problem} Name them in piRuntime instead.")
        tools, more = read_only.pi_tools(tools), ["--exclude-tools", "mcp__*"]
    if tools is None:
        return []
    return ["--tools", ",".join(tools), *more] if tools else ["--no-tools"]


def _program(context: Context) -> str:
    name = context.env.get("PIPEYARD_PI") or "pi"
    if not (program := find_program(name, context.cwd, context.env)):
        fix = f"Install it with `{kinds.KINDS['pi'].install}`, or set PIPEYARD_PI to its path."
        raise Refused(errors.RUNTIME_START_FAILED, f"Pi was not found as {name!r}. {fix}")
    version.check(version.of_program(program))
    return program


def _inherited(context: Context, runtime: PiRuntime) -> dict[str, str]:
    env = dict(context.env)
    if runtime.inherit_env is not None and runtime.inherit_env is not True:
        named = (*_PI_ENV, UMASK, *(runtime.inherit_env or ()))
        env = {name: value for name, value in env.items() if name in named or BASE_ENV.fullmatch(name)}
    if agent_dir := runtime.agent_dir or env.get("PI_CODING_AGENT_DIR"):
        env["PI_CODING_AGENT_DIR"] = context.path(agent_dir)  # Pi starts in another folder than the caller
    return env
