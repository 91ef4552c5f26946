"""`pipeyard` and its tools, as a confined agent uses them."""

import json
import os
import sys

import pytest

from pipeyard.bus.client import Client
from pipeyard.bus.context import Context
from pipeyard.bus.contracts import agents
from pipeyard.bus.errors import Fault
from pipeyard.bus.system import processes
from pipeyard.bus.wire import OWNER
from support import flaky, wait_for
from support.crew import Crew, make_repository
from support.guests import own_supervisor, shared_supervisor

pytestmark = shared_supervisor("pipeyard inside")

TOKEN = "tok-0123456789abcdef"


@pytest.fixture
def crew(yard):
    make_repository(yard.project)
    server = flaky(env={"SERVER_TOKEN": "${SERVER_TOKEN}"})
    pipes = [
        {
            "name": "peek",
            "nodes": [{"cmd": "sh", "args": ["-c", f"cat {yard.home}/decoy; echo key:$SERVER_TOKEN"]}],
        },
        {"name": "copy", "nodes": [{"cmd": "cat", "tee": {"path": str(yard.folder / "teed")}}]},
        {"name": "upper", "nodes": [{"cmd": "tr", "args": ["a-z", "A-Z"]}]},
        {"name": "call", "nodes": [{"type": "mcp", "server": "shared", "tool": "echo", "input_key": "text"}]},
    ]
    profiles = {"wider": {"allow": ["shared.echo", "pipe:*", "agent:outsider"]}}
    yard.write(yard.home / "decoy", "marzipan\n")
    yard.env["SERVER_TOKEN"] = TOKEN
    return Crew(
        yard, servers={"shared": server}, pipes=pipes, profiles=profiles, fifos={"bound": {"pipe": "peek"}}
    )


def confined(crew, *flags, level="workspace", **options):
    return crew.hire("--sandbox", level, *flags, kind="stand-in", **options)


def run(crew, name, command):
    return crew.ask(name, f"[[run: {command}]]")


def call(crew, name, tool, /, **arguments):
    return crew.ask(name, f"[[call: {tool} {json.dumps(arguments)} ]]")


def test_a_large_text_goes_through_a_pipe_and_back(crew):
    command = "head -c 3000000 /dev/zero | tr '\\0' a | pipeyard run upper | tr -cd A | wc -c"
    assert run(crew, confined(crew), command) == "3000000"


def test_a_message_is_put_and_taken(crew):
    assert (
        run(crew, confined(crew), "printf hello | pipeyard fifo put box >/dev/null; pipeyard fifo get box")
        == "hello"
    )


def test_a_request_id_replays_and_has_a_receipt(crew):
    put = "printf x | pipeyard fifo put box --request-id once >/dev/null 2>&1"
    answer = run(crew, confined(crew), f"{put}; {put}; pipeyard receipt once")
    assert "done" in answer and crew.yard.json("fifo", "ls")[-1]["messages"] == 1


@own_supervisor
def test_a_reader_that_dies_leaves_the_message_for_the_next(crew, yard):
    run(crew, confined(crew), "timeout -s KILL 3 pipeyard fifo get box --wait 600; true")
    yard.worker("fifo", inflight=0)
    yard.ok("fifo", "put", "box", stdin="kept")
    assert yard.ok("fifo", "get", "box") == "kept"


def test_unsetting_its_variables_makes_it_no_owner(crew):
    bare = "env -u PIPEYARD_SESSION -u PIPEYARD_SOCKET -u PIPEYARD_HOME -u PIPEYARD_AS -u PIPEYARD_LIMITS"
    assert "DENIED" in run(crew, confined(crew), f"{bare} pipeyard history")


@pytest.mark.parametrize("level", ["workspace", "off"])
@pytest.mark.parametrize(
    "command",
    ["echo x | pipeyard run peek", "pipeyard sh 'echo x | peek'", "echo x | pipeyard handoff --pipe peek"],
)
def test_a_pipes_program_is_confined_as_its_caller_is(crew, command, level):
    answer = run(crew, confined(crew, level=level), command)
    assert "key:" in answer and ("marzipan" in answer, TOKEN in answer) == (level == "off",) * 2


def test_so_is_that_of_a_bound_fifo(crew, yard):
    run(crew, confined(crew), "echo x | pipeyard fifo put bound")
    assert yard.ok("fifo", "get", "bound.out", "--wait", 60) == "key:\n"


@pytest.mark.parametrize("level", ["workspace", "off"])
def test_no_tee_is_written_for_it(crew, yard, level):
    run(crew, confined(crew, level=level), "echo x | pipeyard run copy")
    assert (yard.folder / "teed").exists() == (level == "off")


@pytest.mark.parametrize("level", ["workspace", "off"])
def test_no_hook_reads_a_file_for_it(crew, yard, level):
    yard.configure(mappings=[{"trigger": "tool:Bash", "pipe": "upper"}])
    result = {"stdout": "x", "stderr": "", "persistedOutputPath": str(yard.home / "decoy")}
    yard.write("hook.json", {"hook_event_name": "PostToolUse", "tool_name": "Bash", "tool_response": result})
    answer = run(crew, confined(crew, level=level), "pipeyard hook claude-code < hook.json")
    assert "hookSpecificOutput" in answer and ("MARZIPAN" in answer) == (level == "off")


CALLS = [
    "pipeyard tool shared echo -a text=hello --no-input",
    "echo hello | pipeyard run call",
    "pipeyard sh 'shared.echo text=hello'",
]


@pytest.mark.parametrize("command", CALLS)
@own_supervisor
def test_a_shared_server_is_out_of_reach_and_is_not_started(crew, yard, command):
    assert "denies shared" in run(crew, confined(crew), command) and not yard.workers("shared")


@pytest.mark.parametrize("command", CALLS)
def test_a_profile_of_the_owners_allows_it(crew, command):
    assert run(crew, confined(crew, "--as", "wider"), command) == "hello"


def test_its_other_tools_stay_denied(crew):
    assert "denies shared.append" in call(
        crew, confined(crew, "--as", "wider"), "pipe_call_tool", server="shared", tool="append"
    )


def test_the_allowed_servers_key_never_comes_inside(crew, yard):
    yard.write("look.py", LOOK)
    answer = run(crew, confined(crew, "--as", "wider"), f"{sys.executable} look.py")
    assert "shared" in answer and TOKEN not in answer
    assert TOKEN in run(crew, confined(crew, "--as", "wider", level="off"), f"{sys.executable} look.py")


LOOK = """
from pipeyard.bus.client import Client
from pipeyard.bus.context import Context
from pipeyard.bus.contracts import directory

with Client() as bus:
    print(bus.ask(directory.DIRECTORY(directory.Lookup(), Context.current(bus.name))).value)
    print(bus.ask(directory.PLAN(directory.Plan("shared", "echo", [], {}), Context.current(bus.name))).value)
"""


def test_a_projects_profile_allows_nothing(crew, yard):
    yard.configure(profiles={"projects": {"allow": ["*"]}})
    assert "denies shared" in run(crew, confined(crew, "--as", "projects"), CALLS[0])


def test_it_hands_work_to_a_confined_colleague(crew, yard):
    first, second = confined(crew), confined(crew, level="read-only")
    answer = call(crew, first, "pipe_agent_handoff", output="yours", to_agent=second, deliver=True, wait=True)
    assert "stand-in got:" in answer and f"work of {first}" in answer


@pytest.mark.parametrize("how", ["agent send outsider", "handoff --to outsider --deliver"])
def test_an_unconfined_session_needs_an_allowance(crew, how):
    crew.hire(name="outsider")
    assert "DENIED" in run(crew, confined(crew), f"echo first | pipeyard {how}") and not crew.prompts()
    run(crew, confined(crew, "--as", "wider"), f"echo second | pipeyard {how}")
    wait_for(lambda: crew.count("second"), 60)


def test_what_it_creates_is_confined_as_it_is(crew, yard):
    yard.write("prompt", f"[[run: cat {yard.home}/decoy; touch written]]")
    command = (
        "pipeyard agent create child --kind stand-in >/dev/null; pipeyard agent send child --wait < prompt"
    )
    answer = run(crew, confined(crew, level="read-only"), command)
    assert crew.row("child")["sandbox"] == "read-only" and "decoy" in answer
    assert "marzipan" not in answer and not (yard.project / "written").exists()


@pytest.mark.parametrize(
    "flags", ["--kind stand-in --sandbox off", "--kind stand-in --sandbox workspace", "--kind plain"]
)
def test_it_creates_nothing_looser(crew, flags):
    assert "DENIED" in run(crew, confined(crew, level="read-only"), f"pipeyard agent create child {flags}")


def test_a_child_gains_no_allowance_by_naming_a_profile(crew, yard):
    yard.write("prompt", f"[[run: {CALLS[0]}]]")
    command = (
        "pipeyard agent create child --kind stand-in --as wider; pipeyard agent send child --wait < prompt"
    )
    assert "denies shared" in run(crew, confined(crew), command)


def test_it_drives_its_own_child_over_mcp_with_no_grant(crew):
    name = confined(crew)
    call(crew, name, "agent_create", name="child", kind="stand-in")
    assert "stand-in got: hello" in call(crew, name, "agent_send", name="child", text="hello", wait=True)


def test_its_conversation_is_not_opened_outside(crew, yard):
    crew.ask(name := confined(crew), "hello")
    with yard.entered(), Client(OWNER) as bus, pytest.raises(Fault, match="cannot be opened outside"):
        wanted = agents.OpenTerminal(name, os.getpid(), processes.birth(os.getpid()))
        bus.ask(agents.OPEN_TERMINAL(wanted, Context.current(bus.name)))


def test_the_history_names_the_session(crew, yard):
    run(crew, confined(crew, name="boxed"), "echo x | pipeyard run upper")
    assert "sandbox:boxed" in [
        json.loads(line)["caller"] for line in yard.ok("history", "--json").splitlines()
    ]


def test_a_profile_that_is_tightened_later_holds_at_once(crew, yard):
    name = confined(crew, "--as", "wider")
    assert run(crew, name, CALLS[0]) == "hello"
    own = yard.folder / "yard/pipes.json"
    yard.write(own, json.loads(own.read_text()) | {"profiles": {"wider": {"deny": ["shared.*"]}}})
    assert "denies shared" in run(crew, name, CALLS[0])
