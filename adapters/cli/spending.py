"""What agents report to have used, in words. What they did not report is said, and never shown as nothing."""

from ...bus.system.text import counted


def money(cost: dict[str, float]) -> str:
    """Empty if no cost is known."""
    return " + ".join(f"{_amount(amount)} {currency}".strip() for currency, amount in cost.items())


def _amount(amount: float) -> str:
    return f"{amount:,.4f}" if amount >= 0.01 or not amount else f"{amount:.6f}"


def sentence(tokens: int, cost: dict[str, float], without_tokens: int, without_cost: int) -> str:
    known = ", ".join(
        filter(None, [counted(tokens, "token") * bool(tokens or not without_tokens), money(cost)])
    )
    lacking = {"tokens": without_tokens, "cost": without_cost}
    gaps = ", ".join(f"no {what} for {counted(turns, 'turn')}" for what, turns in lacking.items() if turns)
    return "; ".join(filter(None, [known, gaps and f"agents reported {gaps}"]))
