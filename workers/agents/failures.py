"""How to tell, from what an agent says of a failure, why it failed and when that will pass."""

import re

from msgspec import Struct

from ...bus.contracts.transcript import Trouble


class Signs(Struct, frozen=True, omit_defaults=True):
    """Patterns for one kind of agent. They are searched for in its error, as JSON."""

    causes: tuple[tuple[Trouble, str], ...] = (("login", r'"code":(-32000|401)\b'),)  # the first match holds
    reset: str = ""  # its group is a time, in seconds since 1970


STAND_IN = Signs(
    causes=(
        ("usage_limit", '"cause":"usage_limit"'),
        ("overload", '"cause":"overload"'),
        ("full_context", '"cause":"full_context"'),
        ("login", '"code":-32000'),
    ),
    reset=r'"resets_at":([\d.]+)',
)


def cause_of(signs: Signs, said: str) -> Trouble:
    for cause, pattern in signs.causes:
        if re.search(pattern, said):
            return cause
    return "other"


def reset_of(signs: Signs, said: str) -> float | None:
    found = signs.reset and re.search(signs.reset, said)
    return float(found[1]) if found else None
