"""What a driver tells, and asks of, the worker that runs it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

from ....bus.codec import Json
from ....bus.contracts.transcript import Activity, Usage

Permission = Literal["allow", "always", "refuse"]


@dataclass(frozen=True)
class PermissionRequest:
    """An agent asks whether one of its own tools may run."""

    title: str
    tool: str  # a short name for the tool or its class, such as `execute`
    arguments: Json


class Observer(ABC):
    @abstractmethod
    def record(self, activity: Activity) -> None: ...

    @abstractmethod
    def spent(self, usage: Usage) -> None:
        """What the running turn has used so far, whenever that grows. A budget is checked against it."""

    @abstractmethod
    async def permit(self, request: PermissionRequest) -> Permission:
        """This may wait for a person. Cancel it if the agent withdraws the request, or the turn is stopped."""

    @abstractmethod
    def lost(self, cause: str) -> None:
        """The agent is gone, or must not be used again. This generation ends."""
