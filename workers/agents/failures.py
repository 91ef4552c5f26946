"""How to tell, from an agent's error, why its turn failed. Give it errors only, and never a model's words."""

import re

from msgspec import Struct

from ...bus.contracts.transcript import Trouble

Causes = tuple[tuple[Trouble, str], ...]  # patterns, of which the first that is found holds


class Signs(Struct, frozen=True, omit_defaults=True):
    """What only one kind of agent sends. What it passes on from a provider is read alike for all."""

    causes: Causes = ()  # in its error, as JSON
    overflow_stop: str = ""  # its stop reason when the prompt does not fit, so that the model is not asked
    retry_thought: str = ""  # a pattern for the thought by which it reports a retry


CLAUDE = Signs(
    (
        ("usage_limit", r'"errorKind":"(rate_limit|billing_error)"'),
        ("overload", r'"errorKind":"(overloaded|server_error)"'),
        ("login", r'"errorKind":"(authentication_failed|oauth_org_not_allowed|cloud_credential_error)"'),
    )
)
CODEX = Signs(
    (
        ("usage_limit", r'"codexErrorInfo":"(usage|rate)LimitExceeded"'),
        ("full_context", "ran out of room"),
    )
)
GEMINI = Signs(overflow_stop="max_tokens", retry_thought=r"\[Retry \d+/\d+\] ")
OPENCODE = Signs(
    (
        ("full_context", r'"errorName":"ContextOverflowError"'),
        ("login", r'"errorName":"ProviderAuthError"'),
    )
)
QWEN = Signs(overflow_stop="max_tokens")
PI = Signs((("login", r"^(Pi refused: )?(No API key|No model selected|Authentication failed for)"),))
STAND_IN = Signs(
    tuple((cause, f'"cause":"{cause}"') for cause in ("usage_limit", "overload", "full_context"))
)


def _status(codes: str) -> str:
    """As a field of an error, after a word such as `status`, or at the beginning of a message."""
    return rf'(^|"(message|details)":"|(code|status|error|http)"?:? ?\(?)({codes})\b'


_PROVIDERS: Causes = (
    (
        "login",
        _status("-32000|401") + r"|(invalid|incorrect)[ _](x-)?api[ _-]key|api key (not valid|expired)",
    ),
    ("usage_limit", _status("402|429")),
    (
        "full_context",
        r"(prompt|input) (is )?too long|context[ _](length|window|size)|maximum prompt length"
        r"|input token count.*exceeds|range of input length",
    ),
    ("other", _status("400|404|422")),  # such a refusal may quote the request, whose words mean nothing here
    ("overload", _status("502|503|504|529")),
    (
        "usage_limit",
        r"(rate|usage)[ _-]?limit|too many requests|insufficient_quota|resource_exhausted"
        r"|(exceeded|exhausted).{0,20} quota|quota.{0,20} (exceeded|exhausted)",
    ),
    ("overload", r"overloaded|at capacity|high demand|service (temporarily )?unavailable"),
    ("login", r"unauthori[sz]ed|unauthenticated|authentication (required|failed)|token (has |is )?expired"),
)


def cause_of(signs: Signs, said: str) -> Trouble:
    said = said.replace('\\"', '"')  # a provider's JSON often comes as a string within the agent's
    for cause, pattern in (*signs.causes, *_PROVIDERS):
        if re.search(pattern, said, re.IGNORECASE):
            return cause
    return "other"
