"""The sandbox's filters as the nodes of a pipe."""

import json


def dynamic(text, *nodes):
    return "pipe_run_dynamic", {"nodes_json": json.dumps(nodes), "input_text": text}


def test_a_model_needs_no_allow_commands(run):
    nodes = [
        {"cmd": "jq", "args": ["-r", ".[].t"]},
        {"cmd": "grep", "args": ["-i", "crash"]},
        {"cmd": "shout"},
    ]
    assert run.client.text(*dynamic('[{"t": "A Crash"}, {"t": "fine"}]', *nodes)) == "A CRASH\n"
    assert run.client.text(*dynamic("a\nb\n", {"cmd": "head", "args": ["-n", 1]})) == "a\n"
    assert run.client.failure(*dynamic("a", {"cmd": "sh", "args": ["-c", "id"]})).startswith("DENIED")


def test_arguments_are_data(run):
    odd = """$(echo x) `echo y`; "q" 'r' * ${HOST_SECRET} \\ é\nnext"""
    node = {"cmd": "jq", "args": ["-nj", "--arg", "v", odd, "--arg", "empty", "", "$v + $empty"]}
    assert run.client.text(*dynamic("", node)) == odd
    assert "without NUL" in run.client.failure(*dynamic("a", {"cmd": "grep", "args": ["\0"]}))


def test_a_filter_sees_nothing_of_the_host(run, shared):
    assert "No such file" in run.client.failure(
        *dynamic("", {"cmd": "cat", "args": [f"{shared.project}/pipes.json"]})
    )
    assert "hunter2" not in run.client.text(*dynamic("", {"cmd": "jq", "args": ["-n", "env"]}))


def test_exit_codes_and_limits(run):
    count = {"cmd": "grep", "args": ["-c", "b"]}
    assert "exited with status 1" in run.client.failure(*dynamic("a\n", count))
    assert run.client.text(*dynamic("a\n", count | {"ok_exit_codes": [0, 1]})) == "0\n"
    endless = {"cmd": "jq", "args": ["-n", "last(repeat(1))"], "timeout": 0.2}
    assert run.client.failure(*dynamic("", endless)).startswith("DEADLINE")
    assert "loop limit" in run.client.failure(*dynamic("a\n", {"cmd": "sed", "args": [":a;ba"]}))


def test_an_allowed_program_stays_the_real_one(yard):
    pipes = {"fine": [{"type": "builtin", "cmd": "sort", "args": ["-r"]}]}
    config = yard.configure(allow_commands=["cat"], pipes=pipes)
    assert yard.mcp().text(*dynamic("", {"cmd": "cat", "args": [str(config)]})) == config.read_text()
    assert yard.ok("run", "fine", stdin="a\nb\n") == "b\na\n"
    yard.ok("verify")
    yard.configure(
        pipes={
            "a": [{"type": "builtin", "cmd": "gerp"}],
            "b": [{"type": "builtin", "cmd": "jq", "args": {"a": 1}}],
        }
    )
    report = yard.run("verify").out
    assert "Did you mean 'grep'" in report and "Expected a list" in report
