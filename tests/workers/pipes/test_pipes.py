"""Pipes, from the shell."""

import gzip
import hashlib
import json
import random
import re

import pytest

from support import FIXTURES, flaky, gone, wait_for
from support.guests import own_supervisor, shared_supervisor
from support.servers import lines_of, odd

pytestmark = shared_supervisor("pipes from the shell")

CASES = json.loads((FIXTURES / "pipe_cases.json").read_text())
UPPER = {"cmd": "tr", "args": ["a-z", "A-Z"]}
LOG = "".join(f"step {n}: {'ERROR: disk on fire' if n == 1234 else 'fine'}\r\n" for n in range(1, 4001))


def sh(script, **node):
    return {"cmd": "sh", "args": ["-c", script], **node}


def dynamic(*nodes):
    return "run-dynamic", json.dumps(nodes)


@pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])
def test_context_pipes_cases(yard, case):
    for name, content in {"pipes.json": case["config"], **case.get("files", {})}.items():
        yard.write(name, content)
    done = yard.run(*case["argv"], stdin=case["stdin"])
    assert (done.out, done.code) == (case["stdout"], case["exit"])


def test_a_failure_names_the_node_and_its_stderr_and_prints_no_data(yard):
    yard.configure(servers={"flaky": flaky()})
    error = yard.fails(1, *dynamic(UPPER, sh("cat; echo 'broke \033]0;x' >&2; exit 3"), UPPER), stdin="a")
    assert "node sh exited with status 3" in error and "broke" in error and "\033" not in error
    assert "install it" in yard.fails(
        1, *dynamic({"cmd": "no-such-program", "help_msg": "install it"}), stdin="a"
    )
    assert "Searched:" in yard.fails(1, *dynamic(UPPER, {"cmd": "no-such-program"}), stdin="a")
    assert "NOPE is not set" in yard.fails(1, *dynamic({"cmd": "echo", "args": ["${NOPE}"]}), stdin="a")
    mcp = {"type": "mcp", "server": "flaky", "input_key": "text"}
    assert "flaky.fail failed: no good" in yard.fails(
        1, *dynamic(mcp | {"tool": "fail"}, UPPER), stdin="no good"
    )
    assert "status 7" in yard.fails(3, *dynamic(mcp | {"tool": "crash", "input_key": None}), stdin="a")
    assert "steps" in yard.fails(1, *dynamic(UPPER | {"id": "again", "next": "again"}), stdin="a")
    assert "not valid JSON" in yard.fails(2, "run-dynamic", "[{", stdin="a")


def test_optional_nodes_and_accepted_exit_codes(yard):
    assert yard.ok(*dynamic(sh("echo junk; exit 1", optional=True), UPPER), stdin="a\n") == "A\n"
    nothing = {"cmd": "grep", "args": ["z"], "ok_exit_codes": [0, 1]}
    assert yard.ok(*dynamic(nothing, {"cmd": "wc", "args": ["-l"]}), stdin="a\n").strip() == "0"
    assert yard.ok(*dynamic({"cmd": "echo", "args": ["ran"]}), "--no-input") == "ran\n"


def test_a_timeout_ends_the_nodes_whole_family_and_blames_the_right_node(yard):
    stubborn = sh(
        "trap '' TERM; sleep 300 & echo $! $$ > pids; setsid sleep 300 & echo $! >> pids; wait", timeout=1
    )
    error = yard.fails(124, *dynamic({"cmd": "cat"}, stubborn, UPPER), stdin=b"x" * 500_000)
    assert "node sh did not finish within its timeout of 1 s" in error
    wait_for(lambda: gone(*map(int, (yard.project / "pids").read_text().split())))
    assert yard.ok(*dynamic(sh("sleep 1.5; cat"), UPPER | {"timeout": 1}), stdin="a") == "A\n"
    assert "0.2 s" in yard.fails(
        124, *dynamic(sh("sleep 300")), stdin="a", env={"PIPE_NODE_TIMEOUT_MS": "200"}
    )


@own_supervisor
def test_an_mcp_nodes_timeout_covers_its_servers_start(yard):
    yard.configure(servers={"slow": odd("--gate", "/never")})
    node = {"type": "mcp", "server": "slow", "tool": "reflect", "timeout": 0.5}
    assert "slow.reflect did not finish" in yard.fails(124, *dynamic(node), stdin="a")


@own_supervisor
def test_a_vanished_callers_nodes_are_ended(yard):
    yard.starts_warm = False  # so that the caller is a client of its own
    caller = yard.start(*dynamic(sh("echo $$ > pid; sleep 300")), "--no-input")
    (pid,) = wait_for(lambda: lines_of(yard.project / "pid"))
    caller.kill()
    wait_for(lambda: gone(int(pid)))


@own_supervisor
def test_nodes_stream_and_bytes_are_exact_also_on_replay(yard):
    assert yard.ok(*dynamic({"cmd": "yes"}, {"cmd": "head", "args": ["-n", 2]}), "--no-input") == "y\ny\n"
    data = random.Random(0).randbytes(3 << 20)
    nodes = dynamic(sh("echo ran >> runs; gzip"), {"cmd": "gunzip"}, {"cmd": "cat", "condition": "size:>5"})
    for _ in range(2):
        done = yard.run(*nodes, "--raw", "--request-id", "big", stdin=data)
        assert hashlib.sha256(done.stdout).digest() == hashlib.sha256(data).digest()
    assert lines_of(yard.project / "runs") == ["ran"]
    assert "REQUEST_ID_CONFLICT" in yard.fails(1, *nodes, "--request-id", "big", stdin=data + b"!")
    assert not list((yard.state / "spool").iterdir())


@own_supervisor
def test_nodes_run_in_the_callers_folder_and_environment_not_the_daemons(yard):
    yard.ok("up", env={"WHO": "daemon", "DAEMON_ONLY": "1"})
    yard.write(".env", "FROM_FILE=file\nWHO=file\n")
    yard.write(
        "sub/bin/greet", "#!/bin/sh\necho $PWD $WHO $FROM_FILE $DAEMON_ONLY $CPP_PIPE_NAME $1 $2\n"
    ).chmod(0o755)
    pipe = {
        "name": "p",
        "vars": {"A": "default", "B": "default"},
        "nodes": [{"cmd": "greet", "args": ["${A}", "${B}"]}],
    }
    yard.configure(pipes=[pipe])
    env = {"WHO": "caller", "A": "env", "B": "env", "PATH": f"bin:{yard.env['PATH']}"}
    said = yard.ok("run", "p", "--var", "B=$(touch pwned)", stdin="x", env=env, cwd=yard.project / "sub")
    assert said == f"{yard.project}/sub caller file p env $(touch pwned)\n"


def test_the_users_config_is_merged_under_the_projects(yard):
    def says(word):
        return [{"cmd": "echo", "args": [word]}]

    pipes = [{"name": name, "nodes": says(f"home {name}")} for name in ("both", "mine")]
    yard.write(
        yard.home / ".mcp-pipe.json", {"pipes": pipes, "mappings": [{"trigger": "default", "pipe": "mine"}]}
    )
    yard.configure(
        pipes={"both": says("project"), "standard-distill": says("redefined")},
        mappings=[{"trigger": "tool:^RES", "pipe": "both"}],
    )
    assert yard.ok("handoff", "--from_agent", "researcher", "--output", "x") == "project\n"
    assert yard.ok("handoff", stdin="x") == "home mine\n"
    assert yard.ok("run", "standard-distill", stdin="x") == "redefined\n"
    other = yard.write("other.json", {"pipes": [{"name": "both", "nodes": says("named")}]})
    assert yard.ok("run", "both", stdin="x", env={"PIPE_CONFIG_PATH": str(other)}) == "named\n"
    assert "No such file" in yard.fails(2, "run", "both", "--config", "absent.json", stdin="x")


@own_supervisor
def test_a_handoff_with_no_config_is_distilled_and_can_be_expanded_after_a_restart(yard):
    original = LOG.encode() + b"\xff\xfe not UTF-8"
    short = yard.run("handoff", "--from", "builder", stdin=original).stdout.decode(errors="replace")
    assert len(short) <= 8000 and "disk on fire" in short
    assert yard.ok("run", "standard-distill", stdin=short) == short
    ref = re.search(r"pipeyard expand (\w+)", short)[1]
    saved = yard.json("stats")["by_agent"]["builder"]["chars_saved"]
    yard.ok("down")
    assert yard.run("expand", ref, "--lines", "7-8").stdout == b"step 7: fine\r\nstep 8: fine\r\n"
    assert yard.json("stats")["by_agent"]["builder"]["chars_saved"] == saved - 28
    assert "1234" in yard.ok("expand", ref, "--search", "ON FIRE")
    assert yard.run("expand", ref).stdout == original
    assert "kept for 7 days" in yard.fails(1, "expand", "0" * 12)
    assert "not a reference" in yard.fails(2, "expand", "../supervisor.db")
    assert "Tokens are estimates" in yard.ok("stats")
    assert not any(b"disk on fire" in path.read_bytes() for path in yard.state.glob("ledger.db*"))


def test_the_distillers_options_and_json_pointers(yard):
    document = json.dumps({"items": [{"id": n, "note": f"note {n}"} for n in range(900)]})
    short = yard.ok(*dynamic({"cmd": "distill", "args": {"budget": 900}}), stdin=document)
    assert len(short) <= 900 and "items" in json.loads(short)
    ref = re.search(r"pipeyard expand (\w+)", short)[1]
    assert json.loads(yard.ok("expand", ref, "--pointer", "/items/700")) == {"id": 700, "note": "note 700"}
    assert "budjet" in yard.fails(1, *dynamic({"cmd": "distill", "args": {"budjet": 1}}), stdin="x")


def test_mistyped_keys_are_pointed_out_when_the_pipe_runs(yard):
    yard.configure(pipes=[{"name": "p", "node": [UPPER]}, {"name": "q", "nodes": [UPPER], "onError": "fail"}])
    yard.write(".env", b"\x00GITCRYPT\xe9")
    assert "Did you mean 'nodes'" in yard.run("run", "p", stdin="a").err
    assert "as on_error" in yard.fails(2, "run", "q", stdin="a")
    assert "Did you mean 'args'" in yard.run(*dynamic({"cmd": "cat", "arg": ["-n"]}), stdin="a").err


@own_supervisor
def test_an_mcp_node_types_its_variables_and_says_what_it_could_not_carry(yard):
    yard.configure(servers={"flaky": flaky(), "odd": odd()})
    big = {"type": "mcp", "server": "flaky", "tool": "big", "input_key": None, "args": {"size": "${N}"}}
    assert yard.ok(*dynamic(big), "--var", "N=3", stdin="a") == "xxx\n"
    echo = {"type": "mcp", "server": "flaky", "tool": "echo", "input_key": "text"}
    assert "not UTF-8" in yard.run(*dynamic(echo), stdin=b"caf\xe9").err
    blocks = [
        {"type": "resource", "resource": {"uri": "a://b", "text": "inside"}},
        {"type": "image", "data": "AA"},
    ]
    done = yard.run("tool", "odd", "give", "--args", json.dumps({"result": {"content": blocks}}))
    assert done.out == "inside\n" and "not text" in done.err


def test_binary_output_gains_no_newline(yard):
    packed = yard.run("run-dynamic", '[{"cmd": "gzip"}]', stdin="text").stdout
    assert gzip.decompress(packed) == b"text"


@pytest.mark.parametrize(("trigger", "is_distilled"), [("tool:^Bash$", True), ("size:>900000", False)])
def test_a_handoff_that_no_mapping_matches_is_distilled_unless_one_allows_its_size(
    yard, trigger, is_distilled
):
    yard.configure(mappings=[{"trigger": trigger, "pipe": "standard-distill"}])
    log = "".join(f"step {n} is done\n" for n in range(2000))
    assert (yard.ok("handoff", "--from", "builder", stdin=log) != log) == is_distilled
