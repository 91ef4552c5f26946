"""Reading the agents' own records, on files in the forms that the real ones write."""

import json
import sqlite3
import time
from contextlib import closing
from datetime import UTC, date, datetime

import pytest

from pipeyard.bus.contracts.transcript import Usage
from pipeyard.workers.agents.acp.own_records import Request, own_record
from pipeyard.workers.agents.acp.usage import Meter

ID = "01234567-89ab-cdef-0123-456789abcdef"
CLAUDE = f".claude/projects/-p/{ID}.jsonl"


@pytest.fixture
def append(tmp_path):
    def append(name, *entries):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            for entry in entries:
                now = {"timestamp": datetime.now(UTC).isoformat()}
                file.write(entry if isinstance(entry, str) else json.dumps(now | entry) + "\n")

    return append


@pytest.fixture
def record(tmp_path):
    return lambda kind: own_record(kind, ID, {"HOME": str(tmp_path)})


def reply(id, written=7):
    usage = {"input_tokens": 70, "cache_read_input_tokens": 30, "output_tokens": written}
    return {"message": {"id": id, "usage": usage}}


def test_a_reply_in_several_lines_counts_once_and_a_subagent_counts_too(record, append):
    claude = record("claude")
    append(CLAUDE, reply("a", 1), reply("a", 9))
    append(f".claude/projects/-p/{ID}/subagents/agent-1.jsonl", reply("b"))
    assert claude.requests() == [Request("a", 100, 9), Request("b", 100, 7, own=False)]


def test_the_past_of_a_conversation_is_not_counted_even_if_it_is_written_again(record, append):
    append(CLAUDE, reply("old"))
    claude = record("claude")
    append(CLAUDE, reply("older") | {"timestamp": "2020-01-01T00:00:00Z"}, reply("new"))
    assert [request.id for request in claude.requests()] == ["new"]


def test_a_line_is_read_once_it_is_whole_and_junk_is_passed_over(record, append):
    claude = record("claude")
    line = json.dumps(reply("a") | {"timestamp": datetime.now(UTC).isoformat()})
    append(CLAUDE, "junk\n", "[]\n", {"message": None}, reply("b", "many"), line[:20])
    assert claude.requests() == []
    append(CLAUDE, line[20:] + "\n")
    assert claude.requests() == [Request("a", 100, 7)]


@pytest.mark.parametrize("kind", ["claude", "codex", "gemini", "opencode", "qwen"])
def test_a_missing_record_is_empty_and_is_not_made(record, tmp_path, kind):
    assert (record(kind).requests(), record(kind).prompted_at(), list(tmp_path.iterdir())) == ([], None, [])


def said(text, **more):
    return {"type": "user", "message": {"content": text}} | more


@pytest.mark.parametrize(
    ("kind", "path", "prompt", "others"),
    [
        (
            "claude",
            CLAUDE,
            said([{"text": "<b>bold</b>"}], origin={"kind": "human"}),
            [
                said([{"type": "tool_result"}]),
                said("done", origin={"kind": "task-notification"}),
                said("<command-name>/exit</command-name>"),
                said("Caveat", isMeta=True),
            ],
        ),
        ("claude", CLAUDE, said("from a release that records no origin"), []),
        (
            "codex",
            f".codex/sessions/2020/01/01/rollout-x-{ID}.jsonl",
            {"payload": {"type": "item_completed", "item": {"type": "UserMessage"}}},
            [
                {"payload": {"type": "task_started"}},
                {"payload": {"type": "item_completed", "item": {"type": "Plan"}}},
            ],
        ),
        (
            "gemini",
            f".gemini/tmp/p/chats/session-x-{ID[:8]}.jsonl",
            {"type": "user", "content": [{"text": "hello"}]},
            [
                {"type": "user", "content": [part]}
                for part in ({"functionResponse": {}}, {"text": "<session_context>"})
            ],
        ),
        (
            "qwen",
            f".qwen/projects/p/chats/{ID}.jsonl",
            {"type": "user", "provenance": "real_user"},
            [{"type": "user", "provenance": "system"}, {"type": "tool_result"}],
        ),
    ],
)
def test_the_last_prompt_is_found_behind_all_else_that_an_agent_adds(
    record, append, kind, path, prompt, others
):
    earlier, last = (prompt | {"timestamp": f"1970-01-01T00:00:0{second}Z"} for second in (1, 2))
    append(path, earlier, last | {"padding": "x" * 200_000}, *others, {"large": "x" * 200_000}, '{"torn')
    assert record(kind).prompted_at() == 2


def test_codex_counts_its_subagents_and_no_other_conversation(record, append):
    codex = record("codex")
    for name, session in ((ID, ID), ("child", ID), ("stranger", "stranger")):
        used = {"response_id": name, "usage": {"input_tokens": 100, "output_tokens": 7}}
        append(
            f".codex/sessions/{date.today():%Y/%m/%d}/rollout-1-{name}.jsonl",
            {"type": "session_meta", "payload": {"session_id": session}},
            {"type": "token_usage_record", "payload": used},
        )
    assert [request.id for request in codex.requests()] == [ID, "child"]


@pytest.mark.parametrize(("thoughts", "cut"), [(5000, False), (65_529, True)])
def test_gemini_counts_thoughts_towards_its_limit(record, append, thoughts, cut):
    gemini = record("gemini")
    tokens = {"input": 100, "output": 7, "cached": 30, "thoughts": thoughts}
    append(f".gemini/tmp/p/chats/session-1-{ID[:8]}.jsonl", {"id": "a", "tokens": tokens})
    assert gemini.requests() == [Request("a", 100, 7 + thoughts, cut=cut)]


@pytest.mark.parametrize(("lengths", "cut"), [([9] * 4, True), ([9, 9, 9, 4], False), ([9, 9], False)])
def test_qwen_is_cut_when_its_last_try_for_the_rest_is_full_too(record, append, lengths, cut):
    qwen = record("qwen")
    for number, length in enumerate(lengths):
        event = {"event.name": "qwen-code.api_response", "output_token_count": length}
        entry = {"uuid": str(number), "type": "system", "systemPayload": {"uiEvent": event}}
        append(f".qwen/projects/-p/chats/{ID}.jsonl", entry)
        append(
            f".qwen/projects/-p/chats/{ID}.jsonl",
            {"type": "assistant", "message": {"parts": [{"text": "a"}]}},
        )
    assert qwen.requests()[-1].cut == cut


def test_opencode_has_its_subagents_and_what_the_provider_answered(record, tmp_path):
    opencode, now = record("opencode"), int(time.time() * 1000)
    tokens = {"input": 70, "output": 5, "reasoning": 2, "cache": {"read": 30, "write": 0}}
    error = {"data": {"statusCode": 429, "responseHeaders": {"retry-after": "60"}}}
    (folder := tmp_path / ".local/share/opencode").mkdir(parents=True)
    with closing(sqlite3.connect(folder / "opencode.db")) as database, database:
        database.execute("CREATE TABLE session (id, parent_id)")
        database.execute("CREATE TABLE message (id, session_id, time_created, time_updated, data)")
        database.execute("CREATE TABLE part (message_id, data)")
        database.execute("INSERT INTO session VALUES ('child', ?), ('stranger', NULL)", (ID,))
        rows = [("child", {"finish": "length"}), ("stranger", {}), (ID, {"error": error})]
        for later, (session, more) in enumerate(rows, now):
            data = json.dumps({"tokens": tokens, "cost": 0.5, "time": {"created": later}} | more)
            database.execute("INSERT INTO message VALUES (?1, ?1, ?2, ?2, ?3)", (session, later, data))
    assert opencode.requests() == [
        Request("child", 100, 7, 0.5, cut=True, own=False),
        Request(ID, 100, 7, 0.5, "status 429, retry after 60s"),
    ]


def totals(requests):
    return {"modelUsage": {"m": {"inputTokens": 100 * requests, "outputTokens": 7 * requests}}}


def test_claudes_totals_count_what_its_record_lacks_and_nothing_twice():
    meter = Meter(0.0)
    assert meter.end_turn([Request("stopped", 100, 7)], None, {}) == Usage(100, 7)
    meter.read_totals(totals(3))
    assert meter.end_turn([Request("next", 100, 7)], None, {}) == Usage(200, 14)


def test_the_totals_of_a_resumed_conversation_are_at_first_only_a_baseline():
    meter = Meter(None, resumed=True)
    for requests in (50, 51):
        meter.read_totals(totals(requests))
        assert meter.end_turn([Request("a", 100, 7)], None, {}) == Usage(100, 7)
