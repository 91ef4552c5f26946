"""What an agent does in a turn, in the same words for every kind of agent."""

from typing import Literal

from msgspec import Struct, structs

from ..codec import Json
from ..outcomes import Ending

# Why a turn failed, or waits. A rate limit is a usage limit that passes sooner.
Trouble = Literal["usage_limit", "overload", "login", "full_context", "other"]
Bound = Literal["max_time", "max_silence", "token_budget"]  # which of ours cut it
Cause = Literal[Trouble, Bound]


OUTPUT_KEPT = 2000  # characters of a tool's output
NO_FINAL_ANSWER = "The agent gave no final answer."  # the reason of such a turn that is done


class Usage(Struct, omit_defaults=True):
    """What one turn used, as the agent reports it. None means that it reported nothing."""

    input_tokens: int | None = None  # those read from or written to a cache too
    output_tokens: int | None = None
    cost: float | None = None
    currency: str | None = None
    model: str | None = None

    @property
    def tokens(self) -> int:
        return (self.input_tokens or 0) + (self.output_tokens or 0)

    @property
    def costs(self) -> dict[str, float]:
        """By currency, as sums of costs are kept."""
        return {} if self.cost is None else {self.currency or "": self.cost}

    def plus(self, earlier: "Usage | None") -> "Usage":
        if not earlier:
            return self
        counts = {
            name: (getattr(self, name) or 0) + getattr(earlier, name)
            for name in ("input_tokens", "output_tokens", "cost")
            if getattr(earlier, name) is not None
        }
        return structs.replace(self, currency=self.currency or earlier.currency, **counts)


class TurnResult(Struct, omit_defaults=True):
    ending: Ending
    answer: str = ""  # the agent's last message, or as much as there was of it
    reason: str = ""  # a sentence on why it is not done, or has no answer
    usage: Usage | None = None
    cause: Cause | None = None
    resets_at: float | None = None  # when a limit passes, if the agent tells. Seconds since 1970


class Text(Struct, tag="text", omit_defaults=True):
    """A piece of what the agent says."""

    text: str
    thought: bool = False


class ToolUse(Struct, tag="tool", omit_defaults=True):
    """One of the agent's own tool calls. It is recorded when it starts, and again when it ends."""

    id: str
    title: str
    status: Literal["running", "done", "failed", "stopped", "refused", "unknown"]
    input: Json | None = None
    output: str = ""  # of a long one, its beginning and its end


class Notice(Struct, tag="notice", omit_defaults=True):
    """Something that the sender should know, and that is no part of the answer."""

    text: str
    passing: bool = False  # such as a retry: it is shown as it happens, and is no warning afterwards
    visit: bool = False  # a person has opened the agent's own terminal, or left it


WENT_ON = Notice("After the turn had ended, the agent went on by itself.", passing=True)


class Prompted(Struct, tag="prompt"):
    """The agent has taken a turn's prompt."""

    sender: str
    text: str  # its beginning


class Ended(Struct, tag="end", omit_defaults=True):
    result: TurnResult
    unread: bool = False  # the agent died before it had read the prompt, which may therefore be sent again
    # The agent's word. The turn may go on, or end otherwise, so readers are not shown it.
    provisional: bool = False


class UsedSoFar(Struct, tag="spent"):
    """What the agent has used so far for one prompt, in case it dies. Readers are not shown it."""

    usage: Usage


Activity = Text | ToolUse | Notice
Event = Prompted | Activity | UsedSoFar | Ended


class Entry(Struct):
    """A line of a session's transcript."""

    time: float
    turn: str
    event: Event
