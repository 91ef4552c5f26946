"""Drives one session of an agent that speaks version 1 of the Agent Client Protocol."""

import asyncio
import re
from collections.abc import Callable
from contextlib import suppress

from msgspec import structs

from ....bus import errors
from ....bus.codec import Json, as_list, as_object
from ....bus.contracts.mcp import METHOD_NOT_FOUND, RpcError, member
from ....bus.contracts.transcript import NO_FINAL_ANSWER, WENT_ON, Activity, Notice, ToolUse, TurnResult
from ....bus.errors import Fault, Refused
from ....bus.system.alarms import time_limit
from ....bus.system.text import one_line
from ...runtime.jsonrpc import Message, ServerLost, result_of
from ..kinds import AcpLaunch
from .background import Background
from .interface import Observer
from .keys import variables_for_key
from .permissions import Permissions
from .process import AgentProcess
from .reports import CLAUDE_METHOD, Reports
from .session import AUTH_REQUIRED, Session
from .tools import text_of
from .turn import Turn, describe

START_SECONDS = 120.0
STOP_SECONDS = 15.0  # after this, an agent that has not ended its turn is ended itself
_CANCEL_AGAIN_SECONDS = 1.0
_MOST_LATE_SECONDS = 2.0


class AcpDriver:
    """One live session of one agent, which is given one turn at a time.

    If the agent is lost during a turn, `observer.lost` is the last thing that `run_turn` does.
    """

    pid = 0
    mode: str | None = None  # the permission mode that is in force, if the agent tells
    model: str | None = None

    def __init__(self, launch: AcpLaunch, observer: Observer, log: Callable[[bytes], None]) -> None:
        self._launch, self._observer, self._log = launch, observer, log
        self.conversation = launch.conversation  # the agent's own name for the session, to resume it by
        self._process: AgentProcess
        self._session: Session
        self._started = self._opened = self._prompted = self._loss_is_known = False
        self._permissions = Permissions(observer, launch, self._cancel)
        self._reports = Reports(launch, observer, resumed=True)
        self._no_login = ""  # what it said, if it could not begin for want of one
        self._habits = launch.kind.habits
        self._turn = Turn(self._record, self._habits)
        self.background = Background(self._habits, observer.changed)
        self._commands: set[str] = set()  # those that the agent lists
        self._command = ""  # the one that the running turn is, if any
        self._updates = 0
        self._response: asyncio.Future[Message] | None = None  # to the running turn's prompt
        self._stop_asked = asyncio.Future[None]()
        self._idle = asyncio.Event()
        self._idle.set()
        self._notices: dict[str, bool] = {}  # whether each has been recorded
        self._unchecked_servers = launch.servers

    @property
    def cost_so_far(self) -> float | None:
        """The agent's figure for the whole conversation, to be kept for the launch that resumes it."""
        return self._reports.cost_so_far

    async def open(self) -> None:
        """Start the agent, and begin or resume its conversation. Raises Fault.

        One that only lacks a login counts as open, and its turns fail with that cause.
        """
        await self._start()
        if self._no_login and (variables := variables_for_key(self._launch)):
            await self._process.end("was started again, to use its key")
            self._launch, self._no_login = structs.replace(self._launch, env=self._launch.env | variables), ""
            await self._start()
        if not (self._session.resumed or self._no_login):
            self.conversation = None  # most agents keep nothing of it before its first prompt
            self._reports = Reports(self._launch, self._observer, resumed=False)
        self._show_settings()
        self._opened = True
        self._report_loss()

    async def _start(self) -> None:
        self._process = process = AgentProcess(self._launch, self._log)
        self._session = session = Session(process, self._launch, self._notice)
        self._started, self.pid = True, process.pid
        process.on_message, process.on_lost = self._on_message, lambda _: self._report_loss()
        try:
            async with time_limit(START_SECONDS):
                await session.begin()
        except (ServerLost, RpcError, TimeoutError) as error:
            if not (isinstance(error, RpcError) and error.code == AUTH_REQUIRED):
                raise Refused(errors.START_FAILED, self._why_not_started(error)) from None
            self._no_login = self._why_not_started(error)

    def _why_not_started(self, error: ServerLost | RpcError | TimeoutError) -> str:
        process = self._process
        if isinstance(error, ServerLost):
            return error.message
        if isinstance(error, TimeoutError):
            return (
                f"The agent {process.name} did not start within {START_SECONDS:.0f} s.{process.last_words()}"
            )
        return process.redactor.text(f"The agent {process.name} did not start. {describe(error)}")

    async def run_turn(self, text: str, *, is_command: bool = False) -> TurnResult:
        """Raises Refused only if the prompt never reached the agent."""
        if not self._idle.is_set():
            raise Refused(errors.BUSY, "The agent is in the middle of a turn.")
        if not self._opened:
            raise Refused(errors.UNAVAILABLE, "The agent has not been started.")
        if self._no_login:
            return TurnResult(
                "failed", reason=f"{self._no_login}\n{self._session.login_advice}", cause="login"
            )
        self._idle.clear()
        self._command = text.split()[0] if is_command else ""
        try:
            result = await self._permissions.explaining(
                self._run, text if is_command else self._habits.as_text(text)
            )
            self.background.turn_ended(self._turn.running_commands)
            if result.ending == "done" and (tasks := "; ".join(self.background.tasks)):
                self._record(
                    Notice(f"The agent has left this running in the background: {one_line(tasks, 200)}")
                )
            return result
        except asyncio.CancelledError:
            # A prompt sent now would cancel the unfinished one, fail it, or take its answer.
            self._process.dismiss("was ended, as nobody waited for its turn any more")
            raise
        finally:
            self._turn, self._response = self._turn.unfinished(same_prompt=True), None
            self._permissions.withdraw_all()
            self._reports.stop_looking()
            self._idle.set()
            self._report_loss()

    async def _run(self, text: str) -> TurnResult:
        process, session = self._process, self._session
        if not process.usable:
            await process.end("has ended")
            raise Refused(errors.UNAVAILABLE, str(process.cause))
        self._turn = turn = self._turn.unfinished()
        self._stop_asked = asyncio.Future[None]()
        self._reports.begin_turn(session.id)
        self._prompted = True
        self._record_notices()
        resumable_before, self.conversation = self.conversation, session.id
        sent_before = process.bytes_sent
        response: Json = {}
        refusal: RpcError | None = None
        try:
            with process.request(
                "session/prompt", {"sessionId": session.id, "prompt": _blocks(text)}
            ) as coming:
                self._response = coming
                response = result_of(await self._await_response(coming))
            if response.get("stopReason") == "cancelled" and not (turn.stopping or process.usable):
                # Its top process died, and this is what the rest said as we ended it.
                await process.end("has ended")
                raise ServerLost(errors.OUTCOME_UNKNOWN, str(process.cause))
            if response.get("stopReason") == "end_turn" and not turn.stopping:
                await self._check_servers()
                await self._await_last_words()
            # OpenCode passes over a command that it does not have without a word.
            result = turn.result(
                response.get("stopReason"), may_be_silent=self._command[1:] in self._commands
            )
        except RpcError as error:
            result, refusal = turn.result_of_error(error), error
        except Fault as fault:
            await process.end("was ended, as its answer could not be read")
            if process.bytes_read is not None and process.bytes_read <= sent_before and not turn.stopping:
                self.conversation = resumable_before
                raise Refused(errors.UNAVAILABLE, fault.message) from None
            result = TurnResult("interrupted", turn.answer, fault.message)
        if turn.stopping:
            await self._end_commands(turn)
            result = TurnResult("stopped", turn.answer, "It was told to stop.")
        if turn.stopping or process.cause:
            turn.end_tools()
        result = self._reports.complete(result, response, refusal, self.model, turn.messages.all)
        if result.ending == "done" and not (result.answer or self._command):
            result.reason = NO_FINAL_ANSWER
        if result.cause == "login":
            result.reason += f"\n{session.login_advice}"
        result.reason = process.redactor.text(result.reason)
        return result

    async def _await_response(self, response: asyncio.Future[Message]) -> Message:
        await asyncio.wait([response, self._stop_asked], return_when=asyncio.FIRST_COMPLETED)
        try:
            async with time_limit(STOP_SECONDS):
                # A cancel is lost on an agent that has not yet begun the turn, and nothing tells when it has.
                while not response.done():
                    self._cancel()
                    await asyncio.wait([response], timeout=_CANCEL_AGAIN_SECONDS)
        except TimeoutError:
            await self._process.end("was ended, as it did not stop its turn when told to")
        if self._process.dismissed:  # what it says as it goes, such as Qwen's error, is not how the work went
            await self._process.end("has ended")
            raise ServerLost(errors.OUTCOME_UNKNOWN, str(self._process.cause))
        return await response

    async def _await_last_words(self) -> None:
        heard = None if self._habits.late_seconds else self._updates
        with suppress(TimeoutError):
            async with asyncio.timeout(_MOST_LATE_SECONDS):
                while heard != self._updates:
                    heard = self._updates
                    await asyncio.sleep(self._habits.late_seconds)

    def _cancel(self) -> None:
        self._process.tell(method="session/cancel", params={"sessionId": self._session.id})

    async def _end_commands(self, turn: Turn) -> None:
        """Codex leaves a command running when its turn is cancelled."""
        if not turn.running_commands or self._process.cause:
            return
        if self._session.can_reopen:
            with suppress(RpcError, Fault, TimeoutError):
                async with time_limit(START_SECONDS):
                    await self._session.reopen()
                self.background.forget()
                self._unchecked_servers = []  # now it starts one only when it needs it
                return
        await self._process.end("was ended, as that was the only way to stop its command")

    async def _check_servers(self) -> None:
        """Some agents pass over a server without a word. By the end of a turn, each has started what it will."""
        servers, self._unchecked_servers = self._unchecked_servers, []
        missing = await asyncio.to_thread(self._process.not_running, servers) if servers else []
        for server in missing if self._process.usable else []:
            self._notice(
                f"The agent {self._process.name} is not running the MCP server {server.name} that it was given, "
                f"so it lacks those tools. {self._launch.kind.without_servers}".strip()
            )

    async def steer(self, text: str) -> bool:
        """Add to the running turn. False, with nothing sent, if this agent cannot be steered or is idle."""
        if not (self._is_prompting() and self._session.can_steer) or self._turn.stopping:
            return False
        # Without this, an agent whose turn has just ended begins another, which nobody would follow.
        only_if_busy = {"steering": {"idleBehavior": "promptRequired"}}
        try:
            answer = await self._session.ask(
                "_session/steering", {"prompt": _blocks(self._habits.as_text(text)), "_meta": only_if_busy}
            )
        except RpcError:
            return False
        return answer.get("outcome") in ("injected", "startedNewTurn")

    def _is_prompting(self) -> bool:
        return self._response is not None and not self._response.done()

    async def stop_turn(self) -> None:
        """End the running turn and any command of it, so that `run_turn` returns it as stopped."""
        self._permissions.withdraw_all()
        if self._is_prompting() and not self._turn.stopping:
            self._turn.stopping = True
            self._stop_asked.set_result(None)
        if self._response:
            await self._idle.wait()

    async def close(self) -> None:
        """End the agent and all that it started, even if `open` did not finish."""
        self._loss_is_known = True
        self._permissions.withdraw_all()
        self._give_up_background()  # first, as the agent may report that work as failed when it goes
        if self._started:
            await self._process.end("was shut down")

    def _give_up_background(self) -> None:
        in_hand = self.background.in_hand if self._idle.is_set() else self.background.tasks
        if what := one_line("; ".join(in_hand), 200):
            self._record(
                Notice(f"The agent has ended, and with it what it had in hand: {what}", passing=True)
            )
            self._turn.end_tools()
        self.background.forget()

    def _report_loss(self) -> None:
        if self._process.cause and self._opened and self._idle.is_set() and not self._loss_is_known:
            self._loss_is_known = True
            self._permissions.withdraw_all()
            self._give_up_background()
            self._observer.lost(self._process.cause)

    def _record(self, activity: Activity) -> None:
        self._observer.record(activity)
        if isinstance(activity, ToolUse):
            self.background.saw(activity, self.pid)

    def _on_message(self, method: str, message: Message, _related: int | None) -> None:
        params, id = as_object(member(message, "params")), member(message, "id")
        was_working = self.background.is_working
        if not self._loss_is_known:
            self.background.read(method, params)
        if self.background.is_working and not was_working and not self._is_prompting():
            self._turn = self._turn.unfinished()
            self._record(WENT_ON)
        if method == "session/request_permission":
            self._permissions.ask(
                id, params, self._turn, lambda result: self._process.tell(id=id, result=result)
            )
        elif "id" in message:
            self._process.tell(id=id, error={"code": METHOD_NOT_FOUND, "message": "Method not found"})
        elif method == "$/cancel_request":
            self._permissions.withdraw(params.get("requestId"))
        elif method == CLAUDE_METHOD:
            self._reports.read_claude(as_object(params.get("message")))
            self._turn.messages.read_claude(as_object(params.get("message")))
        elif method == "session/update" and self._session.id in ("", params.get("sessionId")):
            self._on_update(as_object(params.get("update")))

    def _on_update(self, update: Json) -> None:
        kind = update.get("sessionUpdate")
        self._updates += 1
        if self._reports.read(update):
            return
        pattern = self._habits.mode_change
        if (
            pattern
            and kind == "agent_message_chunk"
            and (mode := re.match(pattern, text_of(update.get("content"))))
        ):
            kind, update = "current_mode_update", {"currentModeId": mode[1]}
        if kind in ("current_mode_update", "config_option_update"):
            self._session.read_settings(update)
            self._show_settings()
        elif kind == "available_commands_update":
            self._commands = {str(as_object(c).get("name")) for c in as_list(update.get("availableCommands"))}
        elif kind == "notice":
            self._notice(" ".join(str(update[key]) for key in ("title", "description") if update.get(key)))
        elif str(update.get("toolCallId")).startswith("mcp_startup."):  # how Codex says that a server failed
            self._notice(
                " ".join(text_of(as_object(b).get("content")) for b in as_list(update.get("content")))
            )
        elif self._prompted:  # anything earlier is the replay of a resumed conversation
            self._turn.read(update)

    def _show_settings(self) -> None:
        self.mode, self.model = self._session.mode.shown, self._session.model.shown or self._launch.model

    def _notice(self, text: str) -> None:
        """Each is recorded once, and within a turn, where a sender will see it."""
        if text:
            self._notices.setdefault(text, False)
        if not self._idle.is_set():
            self._record_notices()

    def _record_notices(self) -> None:
        for text in [text for text, recorded in self._notices.items() if not recorded]:
            self._notices[text] = True
            self._observer.record(Notice(self._process.redactor.text(text)))


def _blocks(text: str) -> list[Json]:
    return [{"type": "text", "text": text}]
