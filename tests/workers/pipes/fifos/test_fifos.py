import json
import os
import re
import signal
import sys

from support import FIXTURES, flaky, wait_for
from support.servers import lines_of


def test_messages_are_ordered_exact_durable_and_the_projects_own(yard):
    messages = [b"one", b"two\n", b"\xff\0three"]
    for message in messages:
        yard.ok("fifo", "put", "inbox", stdin=message)
    yard.ok("down")
    assert [(row["name"], row["messages"]) for row in yard.json("fifo", "ls")] == [("inbox", 3)]
    assert "EMPTY" in yard.fails(1, "fifo", "get", "inbox", cwd=yard.home)
    below = yard.write("sub/file", "").parent
    assert [yard.run("fifo", "get", "inbox", cwd=below).stdout for _ in messages] == messages
    assert "EMPTY" in yard.fails(1, "fifo", "get", "inbox", "--wait", 0.1)
    assert "empty" in yard.fails(2, "fifo", "put", "inbox")


def test_request_ids_put_once_and_replay_a_get(yard):
    client = yard.mcp()
    for _ in range(2):
        yard.ok("fifo", "put", "q", "--request-id", "p1", stdin="first")
        client.text("fifo_put", {"name": "q", "text": "second", "request_id": "p2"})
    assert "REQUEST_ID_CONFLICT" in yard.fails(1, "fifo", "put", "q", "--request-id", "p1", stdin="other")
    for _ in range(2):
        assert yard.ok("fifo", "get", "q", "--request-id", "g1") == "first"
        assert client.text("fifo_get", {"name": "q", "request_id": "g2"}) == "second"
    assert "EMPTY" in client.failure("fifo_get", {"name": "q"})


def test_a_message_returns_when_its_reader_dies_before_it_is_handed_over(yard):
    large = "x" * 500_000  # more than a pipe holds, so a reader whose output is unread cannot finish
    yard.ok("fifo", "put", "q", stdin=large)
    yard.ok("fifo", "put", "q", stdin="next")
    reader = yard.start("fifo", "get", "q")
    wait_for(lambda: yard.json("fifo", "ls")[0]["leased"])
    reader.kill()
    wait_for(lambda: not yard.json("fifo", "ls")[0]["leased"])
    assert [yard.ok("fifo", "get", "q") for _ in range(2)] == [large, "next"]

    client = yard.mcp()
    client.begin("fifo_get", {"name": "q", "wait": 100})
    yard.worker("fifo", inflight=1)
    client.process.kill()
    yard.ok("fifo", "put", "q", stdin="not for the dead")
    assert yard.ok("fifo", "get", "q", "--wait", 30) == "not for the dead"


def test_a_full_fifo_refuses_and_so_does_a_delivery_to_it(yard):
    yard.env["PIPEYARD_FIFO_MAX_MESSAGES"] = "1"
    yard.ok("fifo", "put", "q", stdin="kept")
    assert "PIPEYARD_FIFO_MAX_MESSAGES" in yard.fails(1, "fifo", "put", "q", stdin="refused")
    client, call = yard.mcp(), {"output": "text", "to_agent": "q", "deliver": True, "request_id": "h"}
    assert "is full" in client.failure("pipe_agent_handoff", call)
    assert yard.ok("fifo", "get", "q") == "kept"
    assert json.loads(client.text("pipe_agent_handoff", call))["status"] == "delivered"


def test_bound_fifos_feed_their_targets_and_keep_what_fails(yard):
    pipes = {"picky": [{"cmd": "grep", "args": ["good"]}]}
    fifos = {
        "sieve": {"pipe": "picky", "reply_to": "echo"},
        "echo": {"server": "flaky", "tool": "echo"},
        "stuck": {"pipe": "absent"},
    }
    yard.configure(servers={"flaky": flaky()}, pipes=pipes, fifos=fifos)
    for name, message in (("sieve", "good 1"), ("sieve", "bad"), ("sieve", "good 2"), ("stuck", "waits")):
        yard.ok("fifo", "put", name, stdin=message)
    assert [yard.ok("fifo", "get", "echo.out", "--wait", 30) for _ in range(2)] == ["good 1\n", "good 2\n"]
    failed = yard.run("fifo", "get", "sieve.failed")
    assert failed.out == "bad" and "status 1" in failed.err
    wait_for(lambda: "no pipe named 'absent'" in yard.ok("fifo", "ls"))
    yard.configure(pipes={"absent": [{"cmd": "cat"}]}, fifos=fifos)
    assert yard.ok("fifo", "get", "stuck.out", "--wait", 30) == "waits"


def test_a_delivered_handoff_arrives_once_with_its_sender_and_original(yard):
    long = "".join(f"finding {n}\n" for n in range(3000))
    command = ("handoff", "--from", "researcher", "--to", "writer", "--deliver", "--request-id", "h1")
    receipt = json.loads(yard.ok(*command, stdin=long))
    assert json.loads(yard.ok(*command, stdin=long)) == receipt
    message = yard.ok("fifo", "get", "writer")
    assert "from researcher" in message and receipt["ref"] in message and len(message) < 8200
    assert yard.ok("expand", receipt["ref"]) == long
    yard.fails(1, "fifo", "get", "writer")
    assert "receiver" in yard.fails(2, "handoff", "--deliver", stdin="text")
    assert "failed" in yard.fails(1, "handoff", "--deliver", "--to", "ps_" + "0" * 32, stdin="text")


def test_a_redacting_pipes_handoff_does_not_refer_to_the_secret(yard):
    yard.configure(
        pipes=[{"name": "redact", "on_error": "fail", "nodes": [{"cmd": "sed", "args": ["s/hunter2/***/"]}]}]
    )
    yard.ok("handoff", "--pipe-name", "redact", "--to", "writer", "--deliver", stdin="password hunter2\n")
    ref = re.search(r"pipeyard expand (\w+)", yard.ok("fifo", "get", "writer"))[1]
    assert yard.ok("expand", ref) == "password ***\n"


def test_5000_messages_survive_ten_kills_of_the_supervisor(yard):
    each, program = 1250, (sys.executable, str(FIXTURES / "fifo_party.py"))
    files = [yard.folder / f"reader-{n}" for n in range(4)]
    parties = [yard.start("put", n, each, program=program) for n in range(4)]
    parties += [yard.start("get", n, each, file, program=program) for n, file in enumerate(files)]
    for kill in range(1, 11):
        wait_for(lambda: sum(len(lines_of(file)) for file in files) >= kill * 400, 120)  # noqa: B023
        os.kill(wait_for(lambda: yard.status()["supervisor"])["pid"], signal.SIGKILL)
        wait_for(lambda: (yard.status()["supervisor"] or {}).get("epoch", 0) > kill)  # noqa: B023
    assert [yard.finish(party).code for party in parties] == [0] * 8
    taken = [[tuple(map(int, line.split())) for line in lines_of(file)] for file in files]
    assert sorted(message for share in taken for message in share) == [
        (w, n) for w in range(4) for n in range(each)
    ]
    for share in taken:
        for writer in range(4):
            numbers = [n for w, n in share if w == writer]
            assert numbers == sorted(numbers)
    assert yard.json("fifo", "ls") == []


def test_a_ring_of_fifos_is_a_problem_and_runs_nothing(yard):
    fifos = {
        "a": {"pipe": "standard-distill", "reply_to": "b"},
        "b": {"pipe": "standard-distill", "reply_to": "a"},
    }
    yard.configure(fifos=fifos | {"c": {"server": "absent", "tool": "t"}})
    assert [problem["key"] for problem in json.loads(yard.run("verify", "--json").out)["problems"]] == [
        "fifos.a",
        "fifos.b",
        "fifos.c",
    ]
    yard.ok("fifo", "put", "a", stdin="round")
    wait_for(lambda: "a to b to a" in yard.ok("fifo", "ls"))
    assert yard.json("stats")["total"]["runs"] == 0


def test_down_does_not_wait_for_a_long_poll_and_bytes_survive_mcp(yard):
    yard.starts_warm = False  # so that the caller is a client of its own
    reader = yard.start("fifo", "get", "q", "--wait", 1000)
    yard.worker("fifo", inflight=1)
    yard.ok("down", "--timeout", 1000)
    assert "shut down" in yard.finish(reader).err
    yard.ok("fifo", "put", "q", stdin=b"\xe9")
    assert yard.mcp().call("fifo_get", {"name": "q"})["content"][1]["resource"]["blob"] == "6Q=="
