"""Puts an agent's pieces of text together as messages, and tells which of them is its answer."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from ....bus.codec import Json, as_list, as_object
from ....bus.contracts.transcript import Activity, Notice, Text
from ..habits import Habits
from .tools import text_of

CLAUDE_MESSAGES = [{"type": "user"}]  # for `read_claude`
_TAKEN_BACK = Notice("That reply broke off, so it is no part of the answer.", passing=True)
_QWEN_MODELS_WORDS = ("background_notification_response", "slash_command")


@dataclass
class Message:
    id: object
    pieces: list[str] = field(default_factory=list[str])
    is_over: bool = False
    led_to_call: bool = False

    @property
    def text(self) -> str:
        return "".join(self.pieces)


def is_subagents(update: Json) -> bool:
    meta = as_object(update.get("_meta"))
    return bool(meta.get("parentToolCallId") or as_object(meta.get("claudeCode")).get("parentToolUseId"))


class Messages:
    def __init__(self, habits: Habits, record: Callable[[Activity], None]) -> None:
        self._habits, self._record = habits, record
        self.all: list[Message] = []
        self._is_counting = self._is_retrying = self._goes_on = False
        self._remark = ""

    def read(self, update: Json) -> bool:
        """Whether the model has said something with it."""
        kind, meta = update.get("sessionUpdate"), as_object(update.get("_meta"))
        text = (
            text_of(update.get("content")) if kind in ("agent_message_chunk", "agent_thought_chunk") else ""
        )
        if meta.get("retry"):  # Gemini asks its model again
            self._take_back()
        if kind == "agent_thought_chunk" or is_subagents(update):
            if text:
                self._record(Text(text, thought=True))
        elif text and self._is_agents_own(text, meta):
            if text != self._remark:
                self._remark = text
                self._record(Notice(text.strip()))
        elif text:
            self._add(text, update.get("messageId"))
            return True
        elif self._habits.counts_each_reply and (kind == "usage_update" or "usage" in meta):
            self._is_counting = True
            if last := self._last:
                last.is_over, self._is_retrying = True, False
        return False

    def _is_agents_own(self, text: str, meta: Json) -> bool:
        if meta.get("qwenDiscreteMessage"):
            return meta.get("source") not in _QWEN_MODELS_WORDS
        return bool(self._habits.own_words and re.match(self._habits.own_words, text))

    @property
    def _last(self) -> Message | None:
        """Unless a tool has been called since."""
        return self.all[-1] if self.all and not self.all[-1].led_to_call else None

    def _add(self, text: str, id: object) -> None:
        if (last := self._last) and (self._goes_on or (id == last.id and not last.is_over)):
            last.id, gap = id, ""
        else:
            gap = "\n\n" if last else ""
            self.all.append(last := Message(id))
        self._goes_on = False
        last.pieces.append(text)
        self._record(Text(gap + text))

    def _take_back(self) -> None:
        if (last := self._last) and not (self._is_retrying and last.is_over):
            self.all.pop()
            self._record(_TAKEN_BACK)
        self._is_retrying = True

    def read_claude(self, message: Json) -> None:
        """Claude asks its model for the rest of a reply that was cut off, which then comes as a new message."""
        if (
            message.get("type") == "user"
            and message.get("isSynthetic")
            and not message.get("parent_tool_use_id")
        ):
            blocks = as_list(as_object(message.get("message")).get("content"))
            self._goes_on = any("Resume directly" in text_of(block) for block in blocks)

    def called_tool(self) -> None:
        self._is_retrying = False
        if self.all:
            self.all[-1].led_to_call = True

    @property
    def last_words(self) -> str:
        return self.all[-1].text if self.all else ""

    @property
    def final(self) -> str | None:
        """Empty if the model has not spoken since its last tool call. None if its reply is known not to be whole."""
        if self._is_retrying:
            return None
        since_call = [message for message in self.all[-2:] if not message.led_to_call]
        if not (last := self._last) or last.is_over or not self._is_counting:
            return last.text if last else ""
        # What follows a whole reply without a count of its own is the agent's, such as a hook's remark.
        return since_call[0].text if since_call[0].is_over else None
