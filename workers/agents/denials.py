"""What an agent is told when the owner denies something with a reason."""

from ...bus.system.text import one_line

OPENING = "I denied your request"


def explanation(denied: str, reason: str) -> str:
    return f"{OPENING} ({one_line(denied, 200)}), and it did not run. My reason: {reason}"
