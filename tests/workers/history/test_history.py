"""What is recorded of real calls. The tests share a supervisor, and each looks at its own stretch of time."""

import json
import time

import pytest
from msgspec import to_builtins

from pipeyard.bus.contracts import history as journal
from support import flaky, wait_for
from support.history import ask, fields, history, stored_bytes
from support.servers import lines_of

pytestmark = pytest.mark.xdist_group("history")
ECHO = {"type": "mcp", "server": "f", "tool": "echo", "input_key": "text"}


@pytest.fixture(scope="module")
def yard(module_yard):
    module_yard.configure(
        servers={"f": flaky(), "other": flaky(env={"API_KEY": "of-another-server"})},
        pipes={"twice": [ECHO, ECHO], "broken": [ECHO | {"tool": "fail"}]},
        profiles={"careful": {"deny": ["f.crash"], "ask": ["f.big"]}},
        history=False,  # which a project cannot say
    )
    module_yard.env["MY_TOKEN"] = "of-the-environment"
    return module_yard


@pytest.fixture(scope="module")
def client(yard):
    return yard.mcp("--server", "f")


@pytest.fixture
def new(yard):
    """Gives the records since the test began."""
    began = time.time()
    return lambda **wanted: to_builtins(
        ask(yard, journal.QUERY(journal.Query(since=began, **wanted))).records
    )


def test_looking_starts_no_journal_and_leaves_no_record(yard):
    yard.ok("tool", "f", "echo", "--arg", "text=first")
    yard.ok("metrics")
    yard.ok("tool", "f")
    assert yard.workers("history") == []
    assert fields(history(yard), "caller", "kind", "target", "outcome", "arguments") == [
        ("owner", "tool", "f.echo", "done", {"text": "first"})
    ]


def test_a_query_sees_the_call_that_has_just_ended_under_its_clients_name(client, new):
    for n in range(20):
        client.text("echo", {"text": str(n)})
        assert fields(new(limit=1), "caller", "arguments") == [("test", {"text": str(n)})]


def test_outcomes_stay_apart_and_each_failure_has_its_reason(yard, client, new):
    log = yard.folder / "ran"
    client.text("echo", {"text": '"isError": true'})
    client.failure("fail", {"text": "no disk"}, "once")
    client.failure("fail", {"text": "no disk"}, "once")
    client.failure("echo", {}, "once")
    client.request("tools/call", {"name": "absent"})
    client.call("append", {"path": str(log), "seconds": 60}, **{"pipeyard/timeout_ms": 300})
    before = len(lines_of(log))
    id = client.begin("append", {"path": str(log), "seconds": 60})
    wait_for(lambda: len(lines_of(log)) > before)
    assert new()[-1]["outcome"] == "running"
    client.notify("notifications/cancelled", {"requestId": id})
    wait_for(lambda: new()[-1]["outcome"] != "running")
    client.failure("crash")

    records = new()
    assert fields(records, "target", "outcome", "code") == [
        ("f.echo", "done", None),
        ("f.fail", "failed", "TOOL_FAILED"),
        ("f.fail", "replayed", "TOOL_FAILED"),
        ("f.echo", "failed", "REQUEST_ID_CONFLICT"),
        ("f.absent", "failed", "TOOL_FAILED"),
        ("f.append", "deadline", "DEADLINE"),
        ("f.append", "cancelled", "CANCELLED"),
        ("f.crash", "unknown", "OUTCOME_UNKNOWN"),
        ("f", "failed", "WORKER_FAILED"),
    ]
    reasons = [
        "no disk",
        "no disk",
        "already used",
        "-32602",
        "time was up",
        "cancelled",
        "status 7",
        "status 7",
    ]
    assert all(reason in failed["reason"] for reason, failed in zip(reasons, new(failed=True), strict=True))


def test_the_tree_of_a_script_has_its_pipe_and_the_calls_of_that(yard, new):
    yard.ok("sh", "echo hello | twice | fifo put box")
    (script,) = new(kinds=["script"])
    tree = history(yard, script["id"])
    assert fields(tree, "target", "parent") == [
        ("script", None),
        ("pipe:twice", script["id"]),
        ("f.echo", tree[1]["id"]),
        ("f.echo", tree[1]["id"]),
        ("fifo:box", script["id"]),
    ]
    assert (tree[1]["bytes_in"], tree[1]["bytes_out"]) == (6, 6)


def test_a_pipe_that_fell_back_on_its_input_is_not_ok_and_that_input_is_not_kept(yard, new):
    yard.mcp().text("pipe_agent_handoff", {"output": "raw", "pipe_name": "broken", "from_agent": "al"})
    (handoff,) = new(kinds=["handoff"])
    assert fields([handoff], "outcome", "sender", "arguments") == [("failed", "al", {"pipe_name": "broken"})]
    assert "returned as it was" in handoff["reason"]


def test_denials_and_approvals_are_recorded(yard, new):
    yard.fails(1, "tool", "f", "crash", "--as", "careful")
    for answer in (["approve"], ["deny", "too big"]):
        call = yard.start("tool", "f", "big", "--arg", "size=3", "--no-input", "--as", "careful")
        asked = wait_for(lambda: [r for r in new(kinds=["approval"]) if r["outcome"] == "waiting"])[0]
        yard.ok(answer[0], asked["parent"], *answer[1:])
        yard.finish(call)
    records = new(caller="careful")
    assert fields(records, "kind", "target", "outcome") == [
        ("tool", "f.crash", "denied"),
        ("approval", "f.big", "approved"),
        ("tool", "f.big", "done"),
        ("tool", "f.big", "denied"),
        ("approval", "f.big", "refused"),
    ]
    assert "deny list" in records[0]["reason"] and "too big" in records[3]["reason"]
    assert records[1]["arguments"] == {"size": 3}


def test_a_profile_cannot_read_the_history(yard, new):
    assert "owner alone" in yard.fails(1, "history", "--as", "careful")
    assert fields(new(), "caller", "kind", "outcome") == [("careful", "command", "denied")]


def test_no_secret_of_any_server_or_of_the_environment_reaches_the_disk(yard, client, new):
    text = "of-another-server and of-the-environment"
    client.failure("fail", {"text": text})
    yard.fails(1, "run", "broken", stdin=text)
    yard.ok("sh", f"echo {text}")
    records = new()
    assert len(records) == 4 and all("[secret] and [secret]" in json.dumps(each) for each in records)
    assert b"of-another-server" not in stored_bytes(yard) and b"of-the-environment" not in stored_bytes(yard)


def test_the_table_shows_a_tools_words_as_text(yard, client):
    client.failure("fail", {"text": "\x1b]0;title\x07one\ntwo"})
    _, line = yard.ok("history", "-n", 1, "--target", "f.f*", "--caller", "test", "--failed").splitlines()
    assert line.split(maxsplit=9)[3:7] == ["test", "tool", "f.fail", "failed"]
    assert line.endswith(r"\x1b]0;title\x07one two")


def test_savings_in_buckets_agree_with_the_balance_sheet(yard):
    yard.ok("run", "standard-distill", stdin="a line\n" * 5000)
    buckets = ask(yard, journal.SAVINGS(journal.SavingsQuery(bucket=1)))
    assert (
        sum(bucket.totals.chars_saved for bucket in buckets) == yard.json("stats")["total"]["chars_saved"] > 0
    )


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [(["--since", "yesterday"], 2, "12h"), (["x", "--failed"], 2, "no filter"), (["x"], 1, "no record")],
)
def test_bad_words(yard, words, code, message):
    assert message in yard.fails(code, "history", *words)
