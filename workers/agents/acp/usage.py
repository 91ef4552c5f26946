"""What one turn used, from the figures that each agent reports in its own way."""

from ....bus.codec import Json, as_object
from ....bus.contracts.transcript import Usage


class Meter:
    def __init__(self, cost_so_far: float | None) -> None:
        """Agents report the whole conversation's cost. If that is not known, the first figure is only a baseline."""
        self.cost_so_far = cost_so_far
        self._cost_before = self.cost_so_far
        self._currency: str | None = None
        self._model: str | None = None
        self._requests: list[tuple[int, int]] = []

    def read(self, update: Json) -> None:
        meta = as_object(update.get("_meta"))
        if tokens := _tokens(as_object(meta.get("usage"))):  # Qwen, after each request to its model
            self._requests.append(tokens)
        if update.get("sessionUpdate") != "usage_update":
            return
        if isinstance(model := meta.get("_claude/model"), str):
            self._model = model
        cost = as_object(update.get("cost"))
        if isinstance(amount := cost.get("amount"), int | float):
            if self.cost_so_far is not None and amount < self.cost_so_far:
                self._cost_before = 0.0  # it has begun to count again
            self.cost_so_far, self._currency = amount, str(cost.get("currency") or "") or None

    @property
    def so_far(self) -> Usage | None:
        """Of the running turn."""
        if not self._requests:
            return None
        return Usage(sum(read for read, _ in self._requests), sum(written for _, written in self._requests))

    def begin_turn(self) -> None:
        if self._cost_before is None:
            self._cost_before = self.cost_so_far

    def end_turn(self, response: Json, model: str | None) -> Usage | None:
        """What was spent between two turns counts for the second."""
        usage = Usage(model=self._model or model)
        whole_turn = _tokens(as_object(response.get("usage")))
        if counts := [whole_turn] if whole_turn else self._requests:
            usage.input_tokens, usage.output_tokens = map(sum, zip(*counts, strict=True))
        if self._currency and self.cost_so_far is not None and self._cost_before is not None:
            usage.cost, usage.currency = round(self.cost_so_far - self._cost_before, 10), self._currency
        self._cost_before, self._currency, self._model, self._requests = self.cost_so_far, None, None, []
        return None if usage.input_tokens is None and usage.cost is None else usage


def _tokens(usage: Json) -> tuple[int, int] | None:
    """Input with what was cached, and output with thoughts. The total shows which of them were counted apart."""

    def count(name: str) -> int:
        value = usage.get(f"{name}Tokens")
        return value if isinstance(value, int) else 0

    if not isinstance(usage.get("inputTokens"), int):
        return None
    with_cache = count("input") + count("cachedRead") + count("cachedWrite")
    with_thoughts = count("output") + count("thought")
    for read in (with_cache, count("input")):
        for written in (with_thoughts, count("output")):
            if read + written == count("total"):
                return read, written
    return with_cache, count("output")
