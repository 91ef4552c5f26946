"""Makes a transcript's activities of an agent's updates, and decides how its turn ended."""

import re
from collections.abc import Callable
from typing import Literal

from ....bus.codec import Json, as_object
from ....bus.contracts.mcp import RpcError
from ....bus.contracts.transcript import Activity, ToolUse, TurnResult
from ....bus.system.text import one_line
from ..habits import Habits
from .messages import Messages, is_subagents
from .tools import Tool, text_of

AT_TOKEN_LIMIT = "The answer reached the model's limit of tokens."
_LIMITS = {"max_tokens": AT_TOKEN_LIMIT, "max_turn_requests": "The turn reached the agent's limit of steps."}
_CODEX_AT_TOKEN_LIMIT = re.compile(r"reason: max_output_tokens\b")


def describe(error: RpcError) -> str:
    """Some agents say only "Internal error", with the cause in the data."""
    data = error.error.get("data")
    details = (
        data if isinstance(data, str) else as_object(data).get("details") or as_object(data).get("message")
    )
    return f"{error}: {details}" if details and str(details) not in str(error) else str(error)


class Turn:
    """What the agent does for one prompt, or between two."""

    def __init__(self, record: Callable[[Activity], None], habits: Habits) -> None:
        self._record, self._habits = record, habits
        self._tools: dict[str, Tool] = {}
        self.messages = Messages(habits, record)
        self._has_called = False
        self._ended_at_refusal_of: str | None = None
        self._error: list[str] | None = None  # Codex gives its error as the answer, after a status
        self.stopping = False

    def read(self, update: Json) -> None:
        kind = update.get("sessionUpdate")
        if kind == "agent_message_chunk" and self._error is not None:
            self._error.append(text_of(update.get("content")))
        elif kind in ("agent_message_chunk", "agent_thought_chunk", "usage_update"):
            if self.messages.read(update):
                self._ended_at_refusal_of = None
        elif kind in ("tool_call", "tool_call_update"):
            self._follow(update)
        elif status := as_object(as_object(as_object(update.get("_meta")).get("codex")).get("threadStatus")):
            if status.get("type") == "systemError":
                self._error = self._error or []
            elif status.get("type") == "active":
                self._error = None

    def _tool(self, update: Json) -> Tool:
        id = str(update.get("toolCallId"))
        if id not in self._tools:
            self._tools[id] = Tool(id)
            if not is_subagents(update):  # one in the background may work on after the answer
                self._has_called = True
                self.messages.called_tool()
        self._tools[id].merge(update)
        return self._tools[id]

    def _follow(self, update: Json) -> None:
        if "title" not in update and str(update.get("toolCallId")) not in self._tools:
            return  # late news of a call that an earlier turn has recorded as ended
        tool, status = self._tool(update), update.get("status")
        # A first, pending report comes while the model is still writing the arguments.
        if update["sessionUpdate"] != "tool_call" or status != "pending":
            self._announce(tool)
        if status in ("completed", "failed") and tool.state == "running":
            # After a stop, some agents call the command that they killed completed.
            self._end(tool, "stopped" if self.stopping else "done" if status == "completed" else "failed")
        if tool.state == "ended":
            tool.drop_output()

    def _announce(self, tool: Tool) -> None:
        if tool.state == "unannounced":
            tool.state = "running"
            self._record(ToolUse(tool.id, tool.title, "running", tool.input or None))

    def _end(self, tool: Tool, status: Literal["done", "failed", "stopped", "refused"]) -> None:
        self._announce(tool)
        tool.state = "ended"
        output = tool.output if tool.fields.get("status") in ("completed", "failed") else tool.terminal_output
        self._record(ToolUse(tool.id, tool.title, status, tool.input or None, output))

    def asked_about(self, tool_call: Json) -> Tool:
        tool = self._tool(tool_call)
        tool.held = True
        self._announce(tool)
        return tool

    def refused(self, tool: Tool) -> None:
        self._ended_at_refusal_of = tool.title
        self._end(tool, "refused")

    @property
    def running_commands(self) -> dict[str, str]:
        """Their titles, by ID."""
        commands = (tool for tool in self._tools.values() if tool.name == "execute" and not tool.held)
        return {tool.id: tool.title for tool in commands if tool.state == "running"}

    def end_tools(self) -> None:
        """For a turn after which nothing of it runs."""
        for tool in self._tools.values():
            if tool.state != "ended":
                self._end(tool, "stopped")

    def unfinished(self, *, same_prompt: bool = False) -> "Turn":
        """A turn that goes on with this one's open tool calls, such as a command in the background."""
        after = Turn(self._record, self._habits)
        after.messages.all = self.messages.all[-1:] * same_prompt  # which late text may join
        after._tools = {id: tool for id, tool in self._tools.items() if tool.state == "running"}
        return after

    @property
    def answer(self) -> str:
        """As far as it got."""
        return self.messages.last_words

    def result(self, stop_reason: object, *, may_be_silent: bool = False) -> TurnResult:
        if self._error is not None:
            error = "".join(self._error).strip()
            if _CODEX_AT_TOKEN_LIMIT.search(error):
                return TurnResult("cut", self.answer, AT_TOKEN_LIMIT)
            return TurnResult("failed", self.answer, error or "The agent reported an error.")
        if limit := _LIMITS.get(str(stop_reason)):
            return TurnResult("cut", self.answer, limit)
        if self._ended_at_refusal_of is not None:
            title = one_line(self._ended_at_refusal_of, 200)
            reason = f"The agent gave up when it was refused permission for: {title}"
        elif stop_reason == "end_turn":
            final, has_worked = self.messages.final, self._has_called or bool(self.messages.all)
            if final is None:
                reason = "The model's reply broke off or was blocked, and the agent gave up on it."
            elif has_worked or may_be_silent:
                return TurnResult("done", final if final.strip() else "")
            else:  # as when a hook blocks the prompt
                reason = "No final answer: the agent ended the turn without saying or doing anything."
        elif stop_reason == "refusal":
            reason = "The model refused to go on."
        elif stop_reason == "cancelled":
            reason = "The agent cancelled the turn by itself."
        else:
            reason = f"The agent ended the turn for a reason that Pipeyard does not know: {stop_reason!r}."
        return TurnResult("failed", self.answer, reason)

    def result_of_error(self, error: RpcError) -> TurnResult:
        if self.answer and str(error) in (self.answer, f"Internal error: {self.answer}"):
            self.messages.all.pop()  # Claude also says its error as a message
        if as_object(error.error.get("data")).get("errorKind") == "max_output_tokens":
            return TurnResult("cut", self.answer, AT_TOKEN_LIMIT)
        return TurnResult("failed", self.answer, describe(error))
