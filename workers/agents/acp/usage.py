"""What one turn used, from the figures that each agent reports in its own way.

Each source leaves something out: failed turns, subagents, thoughts, or requests on the side. So the largest holds.
"""

from ....bus.codec import Json, as_object
from ....bus.contracts.transcript import Usage
from .own_records import Request

Tokens = tuple[int, int]  # read and written


class Meter:
    def __init__(self, cost_so_far: float | None, *, resumed: bool = False) -> None:
        """Agents report the whole conversation's cost. If that is not known, the first figure is only a baseline."""
        self.cost_so_far = cost_so_far
        self._cost_before = self.cost_so_far
        self._currency: str | None = None
        self._model: str | None = None
        self._requests: list[Tokens] = []
        self._total: Tokens | None = None  # of the whole conversation
        self._counted: Tokens | None = None if resumed else (0, 0)  # the part of it that earlier turns have

    def read(self, update: Json) -> None:
        meta = as_object(update.get("_meta"))
        if tokens := _tokens(as_object(meta.get("usage"))):  # Qwen, after each request to its model
            self._requests.append(tokens)
        if update.get("sessionUpdate") != "usage_update":
            return
        if isinstance(model := meta.get("_claude/model"), str):
            self._model = model
        cost = as_object(update.get("cost"))
        self._read_cost(cost.get("amount"), cost.get("currency"))

    def _read_cost(self, amount: object, currency: object) -> None:
        if isinstance(amount, int | float):
            if self.cost_so_far is not None and amount < self.cost_so_far:
                self._cost_before = 0.0  # it has begun to count again
            self.cost_so_far, self._currency = amount, str(currency or "") or None

    def read_totals(self, result: Json) -> None:
        """Claude's, which alone have its compactions, and which also come after a failure."""
        if not (rows := list(map(as_object, as_object(result.get("modelUsage")).values()))):
            return
        read = sum(
            _count(row, name) for row in rows for name in ("input", "cacheReadInput", "cacheCreationInput")
        )
        self._total = read, sum(_count(row, "output") for row in rows)
        self._read_cost(result.get("total_cost_usd"), "USD")

    def begin_turn(self) -> None:
        if self._cost_before is None:
            self._cost_before = self.cost_so_far

    def so_far(
        self, recorded: list[Request], model: str | None, response: Json | None = None
    ) -> Usage | None:
        usage = Usage(model=self._model or model)
        sources = [_added(self._requests), _added([(request.read, request.written) for request in recorded])]
        if self._total and self._counted:
            sources.append(
                (max(self._total[0] - self._counted[0], 0), max(self._total[1] - self._counted[1], 0))
            )
        reported = _tokens(as_object(as_object(response).get("usage")))
        if any(tokens := max(reported or (0, 0), *sources, key=sum)) or reported:
            usage.input_tokens, usage.output_tokens = tokens
        if cost := sum(request.cost for request in recorded):
            usage.cost, usage.currency = round(cost, 10), "USD"
        elif self._currency and self.cost_so_far is not None and self._cost_before is not None:
            usage.cost, usage.currency = round(self.cost_so_far - self._cost_before, 10), self._currency
        return None if usage.input_tokens is None and usage.cost is None else usage

    def end_turn(self, recorded: list[Request], model: str | None, response: Json) -> Usage | None:
        """What was spent between two turns counts for the second."""
        usage = self.so_far(recorded, model, response)
        if not self._counted:
            self._counted = self._total
        elif usage:
            self._counted = _added([self._counted, (usage.input_tokens or 0, usage.output_tokens or 0)])
        self._cost_before, self._currency, self._model, self._requests = self.cost_so_far, None, None, []
        return usage


def _added(counts: list[Tokens]) -> Tokens:
    return sum(read for read, _ in counts), sum(written for _, written in counts)


def _count(usage: Json, name: str) -> int:
    value = usage.get(f"{name}Tokens")
    return value if isinstance(value, int) else 0


def _tokens(usage: Json) -> Tokens | None:
    """Input with what was cached, and output with thoughts. The total shows which of them were counted apart."""
    if not isinstance(usage.get("inputTokens"), int):
        return None
    plain, output = _count(usage, "input"), _count(usage, "output")
    with_cache = plain + _count(usage, "cachedRead") + _count(usage, "cachedWrite")
    for read in (with_cache, plain):
        for written in (output + _count(usage, "thought"), output):
            if read + written == _count(usage, "total"):
                return read, written
    return with_cache, output
