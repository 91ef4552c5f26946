"""Pipes, tools, FIFOs and sessions as commands."""

import json
import re

import pytest
from mcp import Client

from support import BIN, flaky
from support.pi import pi_in


def test_the_tool_is_small(run):
    tool = run.client.tools()["run"]
    assert list(tool["inputSchema"]["properties"]) == ["script", "stdin", "request_id"]
    assert len(json.dumps(tool)) < 900


def test_a_pipe_by_its_name(run):
    assert run("shout | greet WORD='oh hi'", "you\n") == "oh hi YOU\n"
    assert run("sort; echo b | pipe sort", "b\na\n") == "a\nb\nB\n"
    assert run.failure("echo a | shout PATH=/tmp").startswith("DENIED")
    assert "Did you mean 'shout'" in run.failure("pipe shuot")
    assert "Pipes: shout, sort" in run.failure("shuot")


def test_a_tool_takes_typed_arguments_and_its_input(run):
    assert run("flaky.big size=3 | flaky.echo") == "xxx"
    assert run("""flaky.echo text='a "b" $(c)=d'""") == 'a "b" $(c)=d'
    assert run("t=echo; flaky.$t text=computed") == "computed"
    assert run("printf 'size=1\\nsize=2\\n' | xargs -n1 flaky.big") == "xxx"
    assert "must be of type integer" in run.failure("flaky.big size=many")
    assert "Expected KEY=VALUE" in run.failure("flaky.big 3")
    assert "Did you mean 'echo'" in run.failure("flaky.ehco")


def test_input_that_a_tool_cannot_take(run):
    assert "no one open text argument" in run.failure("echo lost | flaky.big size=1")
    assert run("flaky.big size=1; cat", "kept") == "xkept"
    loop = "while read n; do flaky.big size=$n; echo; done"
    assert run(loop, "1\n2\n3\n") == run(f"seq 3 | {loop}") == "x\nxx\nxxx\n"
    assert run(f"for n in 1 2 3; do flaky.echo text=$n; echo; done | {loop}") == "x\nxx\nxxx\n"


@pytest.mark.parametrize("script", ["flaky.crash | cat", "flaky.crash 2>/dev/null || exit 1"])
def test_an_unknown_outcome_keeps_its_code(yard, script):
    yard.configure(servers={"flaky": flaky()})
    assert "OUTCOME_UNKNOWN" in yard.fails(3, "sh", script)


def test_a_deadline_keeps_its_code(run):
    assert run.failure("slow | cat").startswith("DEADLINE")


def test_a_request_id_runs_it_once(run, tmp_path):
    script = f"flaky.append path={tmp_path}/ran; random"
    assert run(script, request_id="once") == run(script, request_id="once")
    assert (tmp_path / "ran").read_text() == "ran\n"
    assert run.failure("echo other", request_id="once").startswith("REQUEST_ID_CONFLICT")


def test_long_output_is_distilled_and_can_be_expanded(run):
    preview = run("seq -f 'line %g of the report' 5000")
    ref = re.search(r"pipeyard expand (\w+)", preview)[1]
    assert len(preview) <= 8000
    assert run(f"expand {ref} | wc -l") == "5000\n"
    assert "line 4321 of" in run(f"expand {ref} --lines 4321-4321")
    assert run.failure("expand 0123456789ab").startswith("NOT_FOUND")


def test_a_model_is_told_of_bytes_that_are_not_text(run):
    assert "base64" in run.client.call("run", {"script": "echo a | gzip"})["content"][1]["text"]


def test_fifos(run):
    assert run("fifo put jobs; echo two | fifo put jobs --request-id two", "one\n") == ""
    assert "jobs" in run("echo two | fifo put jobs --request-id two; fifo ls")
    assert run("while job=$(fifo get jobs 2>/dev/null); do echo got $job; done") == "got one\ngot two\n"
    assert run.failure("fifo get jobs --wait 0.05").startswith("EMPTY")
    assert run("printf hi | loud; printf ' there' | parrot") == "HI there"
    assert "Usage: fifo" in run.failure("fifo peek jobs")


def test_background_calls_run_side_by_side(run):
    script = "fifo get ping --wait 60 | fifo put pong & { echo ball | fifo put ping; fifo get pong --wait 60; } >got"
    assert run(f"{script} & wait; cat got") == "ball\n"


def test_toggles_and_trust_hold(yard, scripts_of):
    yard.configure(trusted=False, servers={"flaky": flaky()})
    run = scripts_of(yard)
    assert "pipeyard trust" in run.failure("flaky.echo text=a")
    yard.ok("trust")
    assert run("flaky.echo text=a") == "a"
    yard.ok("servers", "disable", "flaky", "echo")
    assert run.failure("flaky.echo text=a").startswith("DENIED")
    yard.ok("servers", "disable", "flaky")
    assert run.failure("flaky.big size=1").startswith("DENIED")


async def test_a_large_log_goes_through_two_real_servers_in_one_call(node, yard, anyio_backend):
    lines = [
        f"2024-03-01 10:{n % 60:02}:00 INFO request {n} was served in {n % 97} ms" for n in range(20_000)
    ]
    lines[777], lines[15_000] = "ERROR disk full on /var", "ERROR lost the database"
    log = yard.write("app.log", "\n".join(lines))
    assert log.stat().st_size > 1_000_000
    yard.configure(
        servers={
            "files": {"command": [str(BIN / "mcp-server-filesystem"), str(yard.project)]},
            "everything": {"command": [str(BIN / "mcp-server-everything")]},
        }
    )
    script = f"files.read_text_file path={log} | grep -n ERROR | paste -sd';' | everything.echo"
    async with Client(yard.stdio("serve")) as client:
        result = await client.call_tool("run", {"script": script})
    assert result.content[0].text == "Echo: 778:ERROR disk full on /var;15001:ERROR lost the database\n"
    assert len(result.model_dump_json()) < 1000


def test_ask_a_real_pi(node, yard, scripts_of):
    with pi_in(yard) as pi:
        session = pi.create()
        answer = yard.ok("sh", f"tr a-z A-Z | ask {session} | rev | rev", stdin="hello there")
        assert "HELLO THERE" in answer and answer.endswith("\n")
        assert "grep found no match" in yard.fails(1, "sh", f"echo a | grep b | ask {session}")
        assert "nothing to ask" in yard.fails(2, "sh", f"ask {session}")
        # A model needs a grant.
        reader = pi.owner({"folder": str(yard.project), "read": True}, name="reader.json")
        for argv in ((), ("--owner", reader)):
            assert "in ask." in scripts_of(yard, *argv).failure(f"echo refused | ask {session}")
        assert "granted" in scripts_of(yard, "--owner", pi.owner())(f"echo granted | ask {session}")
        assert [prompt.strip() for prompt in pi.prompts(session)] == ["HELLO THERE", "granted"]
