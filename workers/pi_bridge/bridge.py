"""Answers the extension, for one session of one Pi."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

import msgspec

from ...bus import errors
from ...bus.aclient import AsyncClient
from ...bus.codec import Json, as_object
from ...bus.context import Context, unchanged
from ...bus.contracts import pi_api, procedures, profiles
from ...bus.contracts.pipe import PREVIEW_OVER
from ...bus.contracts.pipe_files import forbids_fallback
from ...bus.errors import Fault
from ...bus.origin import acting_for
from ...bus.system import launch
from ...bus.system.tasks import within
from ...bus.system.text import printable
from ...bus.wire import MODEL, OWNER, Caller
from ..agents.pi.live import holders, version
from ..agents.pi.live.rpc import Rpc
from ..config.loader import Config
from ..config.profiles import caller_for
from . import results, scripts
from .attachment import Attachment
from .consulting import Consulting
from .link import Hello, Screen
from .menus import Menus
from .toolbox import Toolbox, for_pi

_POLL_SECONDS = 2
_PATIENCE_SECONDS = 15
_EAGER_SECONDS = 120


class Bridge:
    def __init__(self, hello: Hello, rpc: Rpc) -> None:
        self._hello, self._rpc = hello, rpc
        # In a Pi that a worker of ours runs, that worker has the place, and there is no person.
        path = hello.file and os.path.realpath(hello.file)
        self._managed = path is not None and os.environ.get(holders.WORKER_VARIABLE) == path
        self._bus, self._screen = AsyncClient(MODEL, nested=self._managed), Screen(rpc)
        self._context = Context(
            hello.cwd, launch.own_environment(), served=True, model=True, client=self._bus.name
        )
        self._eager = os.environ.get("PI_MCP_EAGER", "").lower() in ("1", "true", "yes")
        self._toolbox = Toolbox(self._bus, hello, self._screen, self._changed)
        self._scripts = scripts.Scripts(
            hello, self._screen, Consulting(self._bus, hello, self._screen, self._managed)
        )
        self._menus = Menus(self._bus, self._context, self._screen, self._toolbox, self._changed)
        self._loaded: Config | None = None
        self._unidentified: Fault | None = None  # why its profile cannot be used
        self._tasks: dict[object, asyncio.Task[Any]] = {}
        self._joined: str | None = None
        self._farewell: Json = {"reason": "quit"}
        self._attachment = Attachment(hello, path, rpc, self._screen) if path and not self._managed else None
        self._methods: dict[str, Callable[[Json], Awaitable[Json | None]]] = {
            "greet": self._greet,
            "input": self._input,
            "prepare": self._prepare,
            "tool_call": self._tool_call,
            "tool_result": self._tool_result,
            "call": self._call,
        }
        if not self._managed:
            self._methods |= {
                "servers": self._servers,
                "access": self._access,
                "join": self._join,
            }
        self._spawn("attach", self._attach())
        self._spawn("poll", self._poll())
        self._opening = asyncio.create_task(self._open())

    def _spawn(self, key: object, work: Coroutine[Any, Any, Any]) -> None:
        self._tasks[key] = task = asyncio.create_task(work)
        task.add_done_callback(lambda _: self._tasks.pop(key, None))

    def on_event(self, event: Json) -> None:
        match event.get("type"):
            case "request":
                self._spawn(event.get("id"), self._answer(event))
            case "cancel" if task := self._tasks.get(event.get("id")):
                task.cancel()
            case "session_shutdown":
                self._farewell = event
            case "join_ended" if self._joined:  # and Pi is still here, so it did not switch
                self._spawn("unjoin", holders.give_back(self._bus, self._joined, self._hello.pid))
            case _ if self._attachment:
                self._attachment.on_event(event)
            case _:
                pass

    async def _answer(self, request: Json) -> None:
        try:
            if not (method := self._methods.get(str(request.get("method")))):
                raise Fault(errors.DENIED, "That is only for a Pi that a person is running.")
            self._rpc.tell("reply", id=request.get("id"), data=await method(as_object(request.get("params"))))
        except Exception as error:
            said = str(error) if isinstance(error, Fault) else f"{errors.INTERNAL}: {error!r}"
            self._rpc.tell("reply", id=request.get("id"), error=printable(said))

    async def close(self) -> None:
        tasks = [self._opening, *self._tasks.values()]
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks, timeout=0.5)
        if self._attachment:
            await within(0.8, self._attachment.end(self._farewell))

    async def _attach(self) -> None:
        if self._attachment:
            # Only this once: after `pipeyard down`, it waits for someone else to start a supervisor.
            with suppress(Fault):
                await procedures.start_supervisor(self._bus, timeout=5)
            await self._attachment.keep()

    # The config, which is read here so that guards and cached tools need no supervisor

    def _config(self) -> Config:
        """Raises Fault. A new config is passed on to Pi."""
        if self._loaded and unchanged(self._loaded.stamps):
            return self._loaded
        config = Config(self._context, tolerant=True)
        guarded = scripts.guards_tools(config)
        try:
            with acting_for(self._identify(config)):
                tools = self._toolbox.load(config, eager=self._eager)
        except Fault as fault:
            tools = []
            self._screen.warn_once(fault.message)
        self._rpc.tell(
            "configure",
            tools=[results.expand_tool(), *tools],
            toolCalls=guarded,
            resultsOver=0 if config.mappings or config.failures else PREVIEW_OVER,
            withhold=forbids_fallback(self._context),
            patienceMs=1000
            * (_PATIENCE_SECONDS + scripts.start_seconds(config) + _EAGER_SECONDS * self._eager),
        )
        for notice in (
            *(fault.message for fault in config.failures),
            *config.notices,
            *scripts.notices(config),
        ):
            self._screen.warn_once(notice)
        self._loaded = config
        return config

    def _identify(self, config: Config) -> Caller:
        """Raises Fault, and so does every call from then on, until the config is mended."""
        try:
            self._bus.caller = caller = caller_for(config, profiles.in_session(MODEL, self._context))
        except Fault as fault:
            self._unidentified = fault
            raise
        self._unidentified = None
        return caller

    def _identified_config(self) -> Config:
        config = self._config()
        if self._unidentified:
            raise self._unidentified
        return config

    def _require_owner(self) -> None:
        if profiles.names_a_profile(self._context):
            raise Fault(errors.DENIED, "That is for the owner alone, and this Pi runs under a profile.")

    def _changed(self) -> None:
        try:
            self._config()
        except Fault as fault:
            self._screen.warn_once(fault.message)
        self._screen.status("pipeyard-mcp", self._toolbox.footer())

    async def _poll(self) -> None:
        self._changed()
        while True:
            await self._toolbox.observe()
            self._changed()
            await asyncio.sleep(_POLL_SECONDS)

    async def _open(self) -> str:
        with suppress(Fault):
            return await self._scripts.session_start(self._config())
        return ""

    # Requests

    async def _greet(self, _: Json) -> None:
        try:
            version.check(self._hello.version)
        except Fault as fault:
            self._screen.warn_once(fault.message)
        self._changed()

    async def _input(self, _: Json) -> Json:
        return {"refusal": self._attachment and await self._attachment.refusal()}

    async def _prepare(self, _: Json) -> Json:
        if self._eager and self._toolbox.connecting:
            await asyncio.wait(self._toolbox.connecting.values(), timeout=_EAGER_SECONDS)
        return {"context": await asyncio.shield(self._opening)}

    async def _tool_call(self, call: Json) -> Json:
        return {
            "refusal": await self._scripts.refusal(self._config(), call["name"], call["id"], call["input"])
        }

    async def _tool_result(self, result: Json) -> Json:
        config = self._identified_config()
        if config.failures:
            raise config.failures[0]
        return await results.shaped(self._bus, config, result)

    async def _call(self, call: Json) -> Json:
        self._identified_config()
        if call["name"] == "pipe_expand":
            return for_pi(await results.expand(self._bus, self._context, call["input"]))
        return for_pi(await self._toolbox.call(call["name"], call["input"]))

    async def _servers(self, _: Json) -> None:
        self._identified_config()
        await self._menus.servers()

    async def _access(self, _: Json) -> None:
        self._require_owner()
        if not self._attachment:
            raise Fault(errors.NOT_FOUND, "This session is not saved, so no agent can reach it.")
        await self._menus.access(self._attachment.id, self._attachment.path)

    async def _join(self, join: Json) -> Json:
        """Claims the session in Pi's name. Pi then opens it, and the next bridge finds the place its own."""
        if not (id := join["session"]):
            raise Fault(errors.INVALID_ARGUMENT, "Give an ID from `pipeyard pi list`: /bridge-join ID")
        if self._attachment and id == self._attachment.id:
            return {"path": self._attachment.path}
        self._require_owner()
        locate = pi_api.LOCATE(pi_api.Target(id), msgspec.structs.replace(self._context, served=False))
        with acting_for(OWNER):  # a person typed this command
            found = (await self._bus.ask(locate)).value
        self._screen.status("pipeyard-join", f"joining {id[:11]} once it is idle; Ctrl+Alt+J cancels")
        self._joined = id
        try:
            await holders.claim(self._bus, id, self._hello.pid)
        finally:
            self._screen.status("pipeyard-join", "")
        return {"path": found.path}
