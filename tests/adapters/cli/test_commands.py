import json
import os
import pty
import signal

import pytest

from support import flaky, wait_for
from support.servers import journal, odd

TYPES = {"n": "integer", "x": "number", "flag": "boolean", "text": "string", "map": "object"}
PROPERTIES = {key: {"type": kind} for key, kind in TYPES.items()} | {
    "ids": {"type": "array", "items": {"type": "integer"}},
    "maybe": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
}
TYPED = {
    "name": "typed",
    "inputSchema": {"type": "object", "properties": PROPERTIES, "additionalProperties": False},
}


def test_tool_arguments_are_typed_by_the_schema(yard):
    yard.configure(servers={"odd": odd("--tools", json.dumps([TYPED]))})

    def call(*words, **options):
        return json.loads(yard.ok("tool", "odd", "typed", *words, **options))

    pairs = ["n=3", "x=1.5", "flag=True", "text=007", 'map={"a":1}', "ids=1", "ids=2", "maybe=null"]
    wanted = {"n": 3, "x": 1.5, "flag": True, "text": "007", "map": {"a": 1}, "ids": [1, 2], "maybe": None}
    assert call(*(word for pair in pairs for word in ("--arg", pair))) == wanted
    assert call("--args", '{"n": 1, "x": 1}', "--arg", "n=2", stdin="piped") == {
        "n": 2,
        "x": 1,
        "text": "piped",
    }
    assert call("--input-key", "other", stdin="piped") == {"other": "piped"}
    assert "must be of type integer" in yard.fails(2, "tool", "odd", "typed", "--arg", "n=many")
    assert "Did you mean 'text'" in yard.fails(2, "tool", "odd", "typed", "--arg", "txt=a")
    assert "JSON object" in yard.fails(2, "tool", "odd", "typed", "--args", "[]")
    assert "Did you mean 'typed'" in yard.fails(1, "tool", "odd", "typo")
    assert "Did you mean 'odd'" in yard.fails(1, "tool", "od")
    assert "[n] [x]" in yard.ok("tool", "odd")


def test_arguments_behind_a_reference_are_listed_and_take_a_scripts_input(yard):
    def tool(name, kind):
        arguments = {"properties": {"it": {"type": kind}, "n": {"type": "integer"}}, "required": ["it"]}
        return {
            "name": name,
            "inputSchema": {"type": "object", "$ref": "#/$defs/a", "$defs": {"a": arguments}},
        }

    yard.configure(
        servers={"odd": odd("--tools", json.dumps([tool("say", "string"), tool("add", "number")]))}
    )
    assert yard.ok("tool", "odd").count("it [n]") == 2
    assert json.loads(yard.ok("sh", "odd.say", stdin="piped")) == {"it": "piped"}
    assert "no one open text argument" in yard.fails(2, "sh", "echo lost | odd.add it=1")


def test_a_tools_error_is_no_data(yard):
    yard.configure(servers={"flaky": flaky()})
    assert "no good" in yard.fails(1, "tool", "flaky", "fail", stdin="no good")
    done = yard.run("tool", "flaky", "fail", "--json", stdin="no good")
    assert (done.code, json.loads(done.out)["isError"]) == (1, True)


def test_a_pipe_runs_when_stdin_is_a_terminal(yard):
    ours, theirs = pty.openpty()
    try:
        assert yard.ok("run-dynamic", '[{"cmd": "echo", "args": ["ran"]}]') == ""
        process = yard.start("run-dynamic", '[{"cmd": "echo", "args": ["ran"]}]', stdin=theirs)
        assert yard.finish(process, None).out == "ran\n"
    finally:
        os.close(ours)
        os.close(theirs)


def test_ctrl_c_cancels_the_call(yard):
    log = yard.folder / "journal"
    yard.configure(servers={"odd": odd("--journal", log)})
    call = yard.start("tool", "odd", "wait", "-a", "gate=/never", "--no-input", "--request-id", "r")
    wait_for(lambda: journal(log, "tools/call"))
    call.send_signal(signal.SIGINT)
    assert (done := yard.finish(call)).code == 130 and "Traceback" not in done.err
    wait_for(lambda: journal(log, "notifications/cancelled"))


def test_events_and_logs_follow_a_worker_through_a_restart_of_the_supervisor(yard):
    yard.configure(servers={"odd": odd()})
    events, log = yard.start("events", "--json", "--backlog"), yard.start("logs", "-f", "odd")
    for epoch in (1, 2):
        yard.ok("tool", "odd", "shout", "-a", f"words=\033]0;round {epoch}")
        wanted = {"name": "odd", "state": "ready", "epoch": epoch}
        assert (
            next(event for event in map(json.loads, events.stdout) if event | wanted == event)["generation"]
            == epoch
        )
        assert next(line for line in log.stdout if b"round" in line) == b"\\x1b]0;round %d\n" % epoch
        yard.ok("down")


def test_timing_lines_follow_a_request_across_processes_without_its_content(yard):
    yard.env["PI_MCP_LOG"] = "1"
    yard.configure(servers={"flaky": flaky()})
    yard.ok("tool", "flaky", "echo", "--request-id", "follow-me", stdin="private words")
    lines = yard.ok("logs", "trace").splitlines()
    assert [line.split()[3:5] for line in lines] == [
        ["client", "sent"],
        ["supervisor", "dispatched"],
        ["worker", "began"],
        ["worker", "finished"],
        ["client", "answered"],
    ]
    assert len({line.split()[2] for line in lines}) == 3
    assert all("follow-me" in line and "private" not in line for line in lines)


def test_up_in_the_foreground_takes_over_and_ends_on_sigterm(yard):
    yard.ok("up")
    service = yard.start("up", "--foreground")
    wait_for(lambda: (yard.status()["supervisor"] or {}).get("pid") == service.pid)
    assert yard.ok("health").startswith("OK")
    service.terminate()
    assert yard.finish(service).code == 0


@pytest.mark.parametrize(
    "words",
    [["rnu"], ["run"], ["run", "p", "--var", "x"], ["run", "p", "--timeout", "nan"], ["serve", "--no-auth"]],
)
def test_bad_usage_exits_with_2(yard, words):
    assert "Traceback" not in yard.fails(2, *words)


def test_a_bare_pair_is_pointed_to_its_flag(yard):
    assert "Put --arg before" in yard.fails(2, "tool", "flaky", "echo", "text=hello")


def test_input_that_a_tool_cannot_take_is_never_mangled_or_dropped_silently(yard):
    yard.configure(servers={"flaky": flaky()})
    assert "not UTF-8" in yard.fails(2, "tool", "flaky", "echo", stdin=b"caf\xe9")
    assert yard.ok("tool", "flaky", "echo", stdin="café".encode("utf-16")) == "café\n"
    assert "No argument is open" in yard.fails(
        2, "tool", "flaky", "echo", "-a", "text=a", "--input-key", "text", stdin="b"
    )
    loop = yard.run(
        "-c", "while read x; do pipeyard tool flaky echo -a text=$x; done", program=["sh"], stdin="a\nb\n"
    )
    assert loop.out == "a\nb\n" and "not read" in loop.err
