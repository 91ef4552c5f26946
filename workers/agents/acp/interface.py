"""What a driver tells, and asks of, the worker that runs it."""

from abc import ABC, abstractmethod

from ....bus.contracts.approvals import Consent, Question
from ....bus.contracts.transcript import Activity, Usage


class Observer(ABC):
    @abstractmethod
    def record(self, activity: Activity) -> None: ...

    @abstractmethod
    def spent(self, usage: Usage) -> None:
        """What the running turn has used so far, whenever that grows. A budget is checked against it."""

    @abstractmethod
    async def permit(self, title: str, question: Question) -> Consent:
        """Waits for a person, and raises Fault unless they approve. Cancel it if the question is withdrawn."""

    @abstractmethod
    def changed(self) -> None:
        """What the agent has in hand between turns may have changed."""

    @abstractmethod
    def lost(self, cause: str) -> None:
        """The agent is gone, or must not be used again. This generation ends."""
