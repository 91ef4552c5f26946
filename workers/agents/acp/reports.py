"""What an agent reports beside its answer: what a turn used, and why it failed."""

from ....bus import codec
from ....bus.codec import Json
from ....bus.contracts.mcp import RpcError
from ....bus.contracts.transcript import TurnResult
from .. import failures
from ..kinds import AcpLaunch
from .interface import Observer
from .usage import Meter


class Reports:
    def __init__(self, launch: AcpLaunch, observer: Observer, cost_so_far: float | None) -> None:
        self._kind, self._observer = launch.kind, observer
        self._meter = Meter(cost_so_far)

    @property
    def cost_so_far(self) -> float | None:
        return self._meter.cost_so_far

    def begin_turn(self, conversation: str) -> None:
        self._meter.begin_turn()

    def read(self, update: Json) -> bool:
        """Whether the update is only such a report, and so nothing that the agent says or does."""
        before = self._meter.so_far
        self._meter.read(update)
        if (usage := self._meter.so_far) and usage != before:
            self._observer.spent(usage)
        return False

    async def complete(
        self, result: TurnResult, response: Json, error: RpcError | None, model: str | None
    ) -> TurnResult:
        """The result, with its usage and its cause. There is no `response` after an error or a death."""
        result.usage = self._meter.end_turn(response, model)
        if result.ending == "failed":
            said = codec.dumps(error.error if error else result.reason).decode()
            result.cause = failures.cause_of(self._kind.signs, said)
            result.resets_at = failures.reset_of(self._kind.signs, said)
        return result
