"""The one interface behind which every kind of agent stands."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

from ...bus.codec import Json
from ...bus.contracts.transcript import Activity, TurnResult

Permission = Literal["allow", "always", "refuse"]


@dataclass(frozen=True)
class PermissionRequest:
    """An agent asks whether one of its own tools may run."""

    title: str
    tool: str  # a short name for the tool or its class, such as `execute`
    arguments: Json


class Observer(ABC):
    """What a driver tells the worker that runs it."""

    @abstractmethod
    def record(self, activity: Activity) -> None: ...

    @abstractmethod
    async def permit(self, request: PermissionRequest) -> Permission:
        """This may wait for a person. Cancel it if the agent withdraws the request, or the turn is stopped."""

    @abstractmethod
    def lost(self, cause: str) -> None:
        """The agent is gone, or must not be used again. This generation ends."""


class Driver(ABC):
    """One live session of one agent. It is given one turn at a time."""

    pid = 0
    conversation: str | None = None  # the agent's own name for the session, with which it can be resumed
    mode: str | None = None  # the permission mode that is in force, if the agent tells
    model: str | None = None

    @abstractmethod
    async def open(self) -> None:
        """Start the agent, and begin or resume its conversation. Raises Fault."""

    @abstractmethod
    async def run_turn(self, text: str) -> TurnResult:
        """Raises Fault, marked untouched, only if the prompt never reached the agent."""

    @abstractmethod
    async def steer(self, text: str) -> bool:
        """Add to the running turn. False, with nothing sent, if this agent cannot be steered or is idle."""

    @abstractmethod
    async def stop_turn(self) -> None:
        """End the running turn and any command of it, so that `run_turn` returns it as stopped."""

    @abstractmethod
    async def close(self) -> None:
        """End the agent and all that it started, even if `open` did not finish."""
