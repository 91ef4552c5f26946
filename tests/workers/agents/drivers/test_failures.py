"""Causes and reset times, from errors that the real agents sent or that their sources hold."""

from datetime import datetime

import pytest

from pipeyard.bus.contracts.mcp import RpcError
from pipeyard.bus.contracts.transcript import Notice, TurnResult
from pipeyard.workers.agents.acp.reports import Reports
from pipeyard.workers.agents.failures import cause_of
from pipeyard.workers.agents.kinds import KINDS, AcpLaunch, configured_kind
from pipeyard.workers.agents.resets import reset_of
from support.driving import Recorder


def reporting(kind):
    seen, row = Recorder(), KINDS.get(kind) or configured_kind(kind, ["other-agent"])
    reports = Reports(AcpLaunch(kind=row, argv=[], cwd="/", env={}), seen, resumed=False)
    reports.begin_turn("none")
    return reports, seen


def internal(message="", **data):
    return RpcError(-32603, f"Internal error: {message}".rstrip(": "), data or None)


def codex(**news):
    return {"sessionUpdate": "session_info_update", "_meta": {"codex": news}}


def thought(text):
    return {"sessionUpdate": "agent_thought_chunk", "content": {"type": "text", "text": text}}


TOO_LONG = "This model's maximum context length is 128000 tokens."
ERRORS = [
    ("claude", "usage_limit", internal("API Error: Request rejected (429)", errorKind="rate_limit")),
    ("claude", "usage_limit", internal("You've hit your 5-hour limit", errorKind="rate_limit")),
    ("claude", "overload", internal("Repeated 529 Overloaded errors", errorKind="server_error")),
    ("claude", "login", RpcError(-32000, "Authentication required")),
    ("claude", "full_context", internal("Prompt is too long")),
    ("claude", "other", internal("API Error: 400 Bad tool input: 'rate limit 503'", errorKind="unknown")),
    ("codex", "usage_limit", RpcError(-32603, "Internal error", {"codexErrorInfo": "usageLimitExceeded"})),
    ("codex", "login", RpcError(-32000, "Authentication required")),
    ("gemini", "usage_limit", RpcError(429, "Resource has been exhausted. Suggested retry after 2s.")),
    ("gemini", "usage_limit", RpcError(429, "You have exhausted your daily quota on this model.")),
    ("gemini", "overload", RpcError(503, "Try later.")),
    ("gemini", "login", RpcError(401, "Request had invalid authentication credentials.")),
    ("gemini", "login", RpcError(400, '{"error":{"code":400,"message":"API key not valid."}}')),
    ("gemini", "full_context", RpcError(400, "The input token count (1200000) exceeds the maximum number")),
    ("gemini", "other", RpcError(500, "Unknown stream execution error.")),
    ("opencode", "usage_limit", internal("Rate limit reached for requests.", errorName="APIError")),
    ("opencode", "usage_limit", internal("You exceeded your current quota.", errorName="APIError")),
    ("opencode", "overload", internal("The engine is currently overloaded.", errorName="APIError")),
    ("opencode", "login", internal("Incorrect API key provided.", errorName="APIError")),
    ("opencode", "full_context", internal("Too large to compact", errorName="ContextOverflowError")),
    ("qwen", "usage_limit", RpcError(429, "Rate limit exceeded. Try again later.")),
    ("qwen", "overload", internal(details="503 Try later.")),
    ("qwen", "login", internal(details="401 Who are you?")),
    ("qwen", "full_context", internal(details=f"400 {TOO_LONG}")),
    ("qwen", "other", internal(details="400 No such tool: overloaded")),
    ("unknown", "usage_limit", internal("HTTP 429")),
    ("unknown", "overload", internal("Service Unavailable")),
    ("unknown", "login", RpcError(-32000, "Please sign in")),
    ("unknown", "other", internal("Line 429 of the file is 401 characters long")),
]


@pytest.mark.parametrize(("kind", "cause", "error"), ERRORS)
async def test_an_error_has_its_cause(kind, cause, error):
    assert reporting(kind)[0].complete(TurnResult("failed"), {}, error, None).cause == cause


@pytest.mark.parametrize(
    ("cause", "text"),
    [
        ("usage_limit", "exceeded retry limit, last status: 429 Too Many Requests"),
        ("overload", "Selected model is at capacity. Please try a different model."),
        ("full_context", "Codex ran out of room in the model's context window."),
    ],
)
async def test_the_error_that_codex_gives_as_its_answer_has_its_cause(cause, text):
    reports, _ = reporting("codex")
    reports.read(codex(threadStatus={"type": "systemError"}))
    assert (
        reports.complete(TurnResult("failed", "", text), {"stopReason": "end_turn"}, None, None).cause
        == cause
    )


@pytest.mark.parametrize(
    ("cause", "text"),
    [
        ("usage_limit", '429: {"type":"rate_limit_exceeded"}'),
        ("usage_limit", "You have hit your ChatGPT usage limit (plus plan). Try again in ~120 min."),
        ("overload", '503: {"message":"Try later."}'),
        ("login", '401: {"message":"Who are you?"}'),
        ("login", "No API key found for openai."),
        ("full_context", f'400: {{"message":"{TOO_LONG}"}}'),
    ],
)
def test_an_error_of_pi_has_its_cause(cause, text):
    assert cause_of(KINDS["pi"].signs, text) == cause


@pytest.mark.parametrize(("ending", "cause"), [("done", None), ("failed", "other")])
async def test_what_a_model_says_of_limits_is_no_cause(ending, cause):
    words = "HTTP 429: you hit your usage limit. Try again in 5 min."
    said = TurnResult(ending, words, f"The agent gave up when it was refused permission for: echo {words}")
    result = reporting("codex")[0].complete(said, {"stopReason": "end_turn"}, None, None)
    assert (result.cause, result.resets_at) == (cause, None)


@pytest.mark.parametrize(
    ("kind", "ending", "cause"),
    [("gemini", "failed", "full_context"), ("qwen", "failed", "full_context"), ("claude", "cut", None)],
)
async def test_max_tokens_from_some_agents_means_that_the_prompt_did_not_fit(kind, ending, cause):
    result = reporting(kind)[0].complete(TurnResult("cut"), {"stopReason": "max_tokens"}, None, None)
    assert (result.ending, result.cause) == (ending, cause)


@pytest.mark.parametrize(
    ("kind", "update", "text"),
    [
        ("codex", codex(error={"willRetry": True, "message": "Reconnecting... 1/5"}), "Reconnecting... 1/5"),
        ("gemini", thought("[Retry 1/10] 429. Retrying in 5s..."), "[Retry 1/10] 429. Retrying in 5s..."),
    ],
)
async def test_a_retry_is_a_passing_notice(kind, update, text):
    reports, seen = reporting(kind)
    assert reports.read(update)
    assert seen.activities == [Notice(f"The agent tries again: {text}", passing=True)]


async def test_another_agent_may_think_of_retries():
    reports, seen = reporting("claude")
    assert not reports.read(thought("[Retry 1/10] is what the log says")) and not seen.activities


def at(text):
    return datetime.fromisoformat(text).timestamp()


NOW = at("2026-12-29T22:59:30Z")


@pytest.mark.parametrize(
    ("said", "zone", "reset"),
    [
        ("limit · resets 12:59am (UTC)", "Asia/Tokyo", at("2026-12-30T01:00Z")),
        ("resets 3pm (America/New_York)", "UTC", at("2026-12-30T20:01Z")),
        ("resets Jan 2, 3pm (Europe/Paris)", "UTC", at("2027-01-02T14:01Z")),
        ("resets Jan 2, 2027 at 3:30pm (UTC)", "UTC", at("2027-01-02T15:31Z")),
        ("or try again at Dec 30th, 2026 12:59 AM.", "UTC", at("2026-12-30T01:00Z")),
        ("or try again at Dec 30th, 2026 12:59 AM.", "America/Los_Angeles", at("2026-12-30T09:00Z")),
        ("or try again at 9:15 AM.", ":Asia/Tokyo", at("2026-12-30T00:16Z")),
        ("or try again at 10:59 PM.", "UTC", at("2026-12-29T23:00Z")),
        ("try again at Nov 7th, 2027 1:30 AM", "America/New_York", at("2027-11-07T06:31Z")),  # it comes twice
        (f'resets 11pm (UTC) {{"resetsAt":{NOW + 45:.0f}}}', "UTC", NOW + 45),
        (f'try again at 11:30 PM. "resets_at":{NOW + 45:.0f}', "UTC", at("2026-12-29T23:31Z")),
        (f'429: {{\\"resets_at\\":{NOW + 7200:.0f}}}', "UTC", NOW + 7200),
        ("Suggested retry after 2s.", "UTC", NOW + 3),
        ("Try again in ~120 min.", "UTC", NOW + 121 * 60),
        ("Your quota will reset after 2h3m4s.", "UTC", NOW + 7385),
        ("try again in 1 day, 2 hours 3 minutes", "UTC", NOW + 86400 + 7200 + 240),
        ("Please try again in 2s. status 429, retry after 60s", "UTC", NOW + 61),
        ("You have exhausted your daily quota.", "UTC", None),
        ("resets 10:55pm (UTC)", "UTC", None),  # it lingers, and will not last until tomorrow
        ("try again at Feb 31st, 2027 1:00 AM", "UTC", None),
        ("try again at 9:15 AM", "No/Such_Zone", None),
    ],
)
def test_a_reset_is_read_in_the_agents_zone_and_is_never_early(said, zone, reset):
    assert reset_of(said, NOW, {"TZ": zone}) == reset
