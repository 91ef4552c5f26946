"""What an agent reports beside its answer: its retries, what a turn used, and why it failed."""

import asyncio
import re
import time
from collections.abc import Sequence

from ....bus import codec
from ....bus.codec import Json, as_object
from ....bus.contracts.mcp import RpcError
from ....bus.contracts.transcript import Notice, TurnResult, Usage
from ....bus.system.text import one_line
from ...runtime.secrets import Redactor
from ..failures import cause_of
from ..kinds import AcpLaunch
from ..resets import reset_of
from .interface import Observer
from .messages import Message
from .own_records import OwnRecord, Request, own_record
from .tools import text_of
from .turn import AT_TOKEN_LIMIT
from .usage import Meter

# Claude's adapter keeps these to itself, unless it is asked to pass them on.
CLAUDE_METHOD = "_claude/sdkMessage"
CLAUDE_MESSAGES = [
    {"type": "system", "subtype": "api_retry"},
    {"type": "rate_limit_event"},
    {"type": "result"},
]
_LOOK_SECONDS = 1.0
_TOO_LARGE = "The prompt and the conversation are too large for the model's context, so they were not sent."


class Reports:
    def __init__(self, launch: AcpLaunch, observer: Observer, *, resumed: bool) -> None:
        self._launch, self._signs, self._observer = launch, launch.kind.signs, observer
        self._meter = Meter(launch.cost_so_far if resumed else 0.0, resumed=resumed)
        self._redactor = Redactor.of(launch.env, launch.argv)
        self._record: OwnRecord | None = None
        self._next_look: asyncio.TimerHandle | None = None  # for as long as a turn runs
        self._told: Usage | None = None
        self._limit: Json = {}  # the one that Claude has met in this turn
        self._gave_error_as_answer = False
        self._refusals = 0  # those in its record that have been shown

    @property
    def cost_so_far(self) -> float | None:
        return self._meter.cost_so_far

    def begin_turn(self, conversation: str) -> None:
        self._record = self._record or own_record(self._launch.kind.record, conversation, self._launch.env)
        self._told, self._limit, self._gave_error_as_answer = None, {}, False
        self._refusals = 0
        self._meter.begin_turn()
        self._look_later()

    def stop_looking(self) -> None:
        if self._next_look:
            self._next_look.cancel()
            self._next_look = None

    def read(self, update: Json) -> bool:
        """Whether the update is only such a report, and so nothing that the agent says or does."""
        kind, meta = update.get("sessionUpdate"), as_object(update.get("_meta"))
        self._meter.read(update)
        if self._next_look and (kind in ("usage_update", "tool_call") or "usage" in meta):
            self._look()
        codex = as_object(meta.get("codex"))
        self._gave_error_as_answer |= as_object(codex.get("threadStatus")).get("type") == "systemError"
        if (error := as_object(codex.get("error"))).get("willRetry"):
            self._retries(f"{error.get('message')} {error.get('additionalDetails') or ''}")
            return True
        thought = text_of(update.get("content")) if kind == "agent_thought_chunk" else ""
        if self._signs.retry_thought and re.match(self._signs.retry_thought, thought):
            self._retries(thought)
            return True
        return False

    def read_claude(self, message: Json) -> None:
        if message.get("subtype") == "api_retry":
            problem = (
                f"{message.get('error')}, HTTP {status}"
                if (status := message.get("error_status"))
                else "no reply"
            )
            self._retries(f"{message.get('attempt')} of {message.get('max_retries')}, after {problem}.")
        elif limit := as_object(message.get("rate_limit_info")):
            self._limit = {"resetsAt": limit.get("resetsAt")} if limit.get("status") == "rejected" else {}
        elif message.get("type") == "result":
            self._meter.read_totals(message)

    def _retries(self, text: str) -> None:
        if self._next_look:
            text = one_line(self._redactor.text(text), 300)
            self._observer.record(Notice(f"The agent tries again: {text}", passing=True))

    def _recorded(self) -> list[Request]:
        return self._record.requests() if self._record else []

    def _look(self) -> None:
        self._look_later()
        recorded = self._recorded()
        refused = [request.error for request in recorded if request.retried]
        for error in refused[self._refusals :]:
            self._retries(f"after {error}")
        self._refusals = len(refused)
        if (usage := self._meter.so_far(recorded, None)) and usage != self._told:
            self._told = usage
            self._observer.spent(usage)

    def _look_later(self) -> None:
        """An agent may write its record after it has told us, and of a subagent it may tell nothing."""
        self.stop_looking()
        self._next_look = asyncio.get_running_loop().call_later(_LOOK_SECONDS, self._look)

    def complete(
        self,
        result: TurnResult,
        response: Json,
        error: RpcError | None,
        model: str | None,
        said: Sequence[Message] = (),
    ) -> TurnResult:
        """The result, with its usage and its cause. There is no `response` after an error or a death."""
        self.stop_looking()
        recorded = self._recorded()
        result.usage = self._meter.end_turn(recorded, model, response)
        if self._record:
            answer = self._record.answer(result.answer, {message.id: message.text for message in said})
            if answer != result.answer and result.ending == "done":
                self._observer.record(
                    Notice(f"Of all that, the answer is: {one_line(answer, 200)}", passing=True)
                )
            result.answer = answer
            self._record.forget()
        last = next((request for request in reversed(recorded) if request.own), Request())
        if result.ending == "cut" and response.get("stopReason") == self._signs.overflow_stop:
            result.ending, result.reason, result.cause = "failed", _TOO_LARGE, "full_context"
        elif last.cut and response.get("stopReason") == "end_turn" and result.ending in ("done", "failed"):
            result.ending, result.reason = "cut", AT_TOKEN_LIMIT
        elif result.ending == "failed" and (error or self._gave_error_as_answer):
            told = codec.to_json(error.error) if error else result.reason
            self._explain(result, f"{told} {last.error} {codec.to_json(self._limit)}")
        elif result.ending == "failed":
            result.cause = "other"  # the reason is ours, and may quote the model
        return result

    def _explain(self, result: TurnResult, said: str) -> None:
        result.cause = cause_of(self._signs, said)
        if result.cause in ("usage_limit", "overload"):
            result.resets_at = reset_of(said, time.time(), self._launch.env)
