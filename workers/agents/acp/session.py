"""Begins or resumes a conversation with an agent, in the mode and with the model that were asked for."""

import re
from collections.abc import Callable
from contextlib import suppress

from ....bus import VERSION, errors
from ....bus.codec import Json, as_list, as_object, is_list
from ....bus.contracts.mcp import INTERNAL_ERROR, RpcError
from ....bus.errors import Fault, Refused
from ....bus.system.alarms import time_limit
from ..kinds import AcpLaunch
from . import background, messages, reports
from .process import AgentProcess
from .settings import Setting
from .turn import describe

_PROTOCOL_VERSION = 1
AUTH_REQUIRED = -32000
_RESOURCE_NOT_FOUND = -32002
# The other agents have no code for it.
_NO_SUCH_CONVERSATION = re.compile(
    r"no rollout found|session not found|no previous sessions|invalid session identifier", re.IGNORECASE
)
_CODEX_SERVER_WAIT_MS = 20_000
_CLAUDE_MESSAGES = [*reports.CLAUDE_MESSAGES, *messages.CLAUDE_MESSAGES, *background.CLAUDE_MESSAGES]
_AUTHENTICATE_SECONDS = 20  # beyond this it is waiting for a person


class Session:
    def __init__(self, process: AgentProcess, launch: AcpLaunch, notice: Callable[[str], None]) -> None:
        self._process, self._launch, self._notice = process, launch, notice
        self._capabilities: Json = {}
        self._logins: list[Json] = []  # the ways to log in that the agent offers
        self.id = ""
        self.resumed = False
        self.can_steer = False
        self.mode, self.model = Setting("mode"), Setting("model")

    def read_settings(self, message: Json) -> None:
        self.mode.read(message)
        self.model.read(message)

    async def ask(self, method: str, params: Json) -> Json:
        return await self._process.ask(method, {"sessionId": self.id, **params})

    async def begin(self) -> None:
        """Raises Fault or RpcError."""
        await self._initialize()
        try:
            await self._enter()
        except RpcError as error:
            if error.code != AUTH_REQUIRED or not await self._authenticate():
                raise
            await self._enter()

    async def _authenticate(self) -> bool:
        """Some agents must be told to use the login that they have. Which of several is for a person to say.

        The kinds that we know need no telling, and would store a key or change their user's settings.
        """
        if (
            self._launch.kind.login
            or len(self._logins) != 1
            or self._logins[0].get("type", "agent") != "agent"
        ):
            return False
        with suppress(RpcError, TimeoutError):
            async with time_limit(_AUTHENTICATE_SECONDS):
                await self._process.ask("authenticate", {"methodId": self._logins[0].get("id")})
            return True
        return False

    @property
    def login_advice(self) -> str:
        ways = "; ".join(str(way.get("description") or way.get("name")).rstrip(".") for way in self._logins)
        offered = f" It offers: {ways}." if ways else ""
        return self._launch.kind.login or f"Log in with the agent's own program.{offered}"

    async def _enter(self) -> None:
        if self._launch.conversation:
            await self._resume_if_kept(self._launch.conversation)
        if not self.resumed:
            self.id = ""
            created = await self._process.ask("session/new", self._surroundings())
            if not isinstance(id := created.get("sessionId"), str) or not id:
                raise Fault(errors.START_FAILED, f"The agent {self._process.name} gave its session no ID.")
            self.id = id
            self.read_settings(created)
        kind = self._launch.kind
        await self._choose(self.model, None if kind.model_flag or kind.model_variable else self._launch.model)
        await self._choose(self.mode, self._launch.mode)  # last, as a change of model may change it

    @property
    def can_reopen(self) -> bool:
        return self._offers("close") and self._offers("resume")

    async def reopen(self) -> None:
        """Closing a session ends its commands."""
        mode, model = self.mode.current, self.model.current
        await self.ask("session/close", {})
        # Now Codex starts a server only when it needs it, so a wait for them would run its full time.
        self.read_settings(await self.ask("session/resume", self._surroundings(wait_ms=0)))
        await self._choose(self.model, model)
        await self._choose(self.mode, mode)

    async def _initialize(self) -> None:
        hello: Json = {
            "protocolVersion": _PROTOCOL_VERSION,
            # Without `notices`, Claude and Codex mix their warnings into the answer.
            "clientCapabilities": {"session": {"notices": {}}},
            "clientInfo": {"name": "pipeyard", "version": VERSION},
            "_meta": background.QWEN_REPORTS,
        }
        greeting = await self._process.ask("initialize", hello)
        if (version := greeting.get("protocolVersion")) != _PROTOCOL_VERSION:
            problem = f"does not speak version 1 of the Agent Client Protocol. It answered {version!r}."
            raise Fault(errors.START_FAILED, f"The agent {self._process.name} {problem}")
        self._capabilities = as_object(greeting.get("agentCapabilities"))
        self._logins = list(map(as_object, as_list(greeting.get("authMethods"))))
        self.can_steer = bool(as_object(as_object(greeting.get("_meta")).get("steering")).get("supported"))

    def _offers(self, method: str) -> bool:
        return as_object(self._capabilities.get("sessionCapabilities")).get(method) not in (None, False)

    def _surroundings(self, wait_ms: int = _CODEX_SERVER_WAIT_MS) -> Json:
        servers = [
            {
                "name": server.name,
                "command": server.argv[0],
                "args": server.argv[1:],
                "env": [{"name": name, "value": value} for name, value in server.env.items()],
            }
            for server in self._launch.servers
        ]
        # Unless Codex waits for the servers, its first turn may lack their tools.
        way = self._launch.kind.read_only
        options = way.claude_options if way and self._launch.permissions == "refuse" else {}
        meta = {
            "mcpStartupAwaitTimeoutMs": wait_ms,
            "claudeCode": {"emitRawSDKMessages": _CLAUDE_MESSAGES, "options": options},
        }
        return {"cwd": self._launch.cwd, "mcpServers": servers, "_meta": meta}

    async def _resume_if_kept(self, conversation: str) -> None:
        """Any other trouble is raised, since it may pass, and the conversation would be given up for nothing."""
        name = self._process.name
        afresh = "This is a new conversation, which knows nothing of the earlier turns."
        if not (self._offers("resume") or self._capabilities.get("loadSession")):
            self._notice(f"The agent {name} cannot resume a conversation. {afresh}")
            return
        self.id = conversation
        try:
            method = "session/resume" if self._offers("resume") else "session/load"
            self.read_settings(await self.ask(method, self._surroundings()))
            self.resumed = True
        except RpcError as error:
            if not await self._is_forgotten(conversation, error):
                raise RpcError(error.code, f"It could not resume {conversation}: {describe(error)}") from None
            self._notice(f"The agent {name} no longer has the conversation {conversation}. {afresh}")

    async def _is_forgotten(self, conversation: str, error: RpcError) -> bool:
        if error.code == _RESOURCE_NOT_FOUND or _NO_SUCH_CONVERSATION.search(describe(error)):
            return True
        if error.code != INTERNAL_ERROR or not self._offers("list"):
            return False
        # OpenCode's error names no cause.
        params: Json = {"cwd": self._launch.cwd}
        with suppress(RpcError):
            while is_list((page := await self._process.ask("session/list", params)).get("sessions")):
                if any(as_object(listed).get("sessionId") == conversation for listed in page["sessions"]):
                    return False
                if not page.get("nextCursor"):
                    return True
                params["cursor"] = page["nextCursor"]
        return False

    async def _choose(self, setting: Setting, wanted: str | None) -> None:
        if wanted and wanted != setting.current:
            response = await self.ask(*setting.request_for(wanted, self._process.name))
            setting.current = wanted
            self.read_settings(response)
            # Another mode may allow what the wanted one does not.
            if setting is self.mode and setting.current != wanted:
                problem = f"was asked for the mode {wanted!r}, and is in the mode {setting.current!r}."
                raise Refused(errors.INVALID_ARGUMENT, f"The agent {self._process.name} {problem}")
