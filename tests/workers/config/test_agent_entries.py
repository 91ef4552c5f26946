"""An agent's entry may be written as a server's is."""

import sys

import pytest

from pipeyard.bus.context import Context
from pipeyard.bus.errors import Fault
from pipeyard.workers.agents.kinds import acp_launch, kind_named

STAND_IN = ["-m", "pipeyard.workers.servers.stand_in"]


def kind_of(machine, entry, file="pipes.json", **context):
    machine.write({file: {"agents": {"mine": entry}}})
    return kind_named("mine", Context(str(machine.project), machine.env | {"V": "a b"}, **context))


@pytest.mark.parametrize(
    "entry",
    [
        {"command": ["agent", "--port", "1", "a b"]},
        {"command": "agent", "args": ["--port", 1, "${V}"]},
        {"command": "agent --port 1 'a b'"},
        {"command": ["agent", "--port"], "args": "1 ${V}"},
        {"type": "stdio", "command": "agent", "args": ["--port", "1", "a b"], "env": None, "timeout": 5},
        {"type": "custom", "command": "agent --port 1 ${V}", "args": [], "disabled": False},
    ],
)
def test_the_ways_to_write_a_command(machine, entry):
    assert kind_of(machine, entry).command == ("agent", "--port", "1", "a b")


def test_its_files_are_found_from_its_cwd_or_the_home_folder(machine):
    machine.write({"tool/main.js": ""})
    kind = kind_of(machine, {"command": "./node", "args": ["main.js", "v1.2", "~/x"], "cwd": "tool"})
    tool = machine.project / "tool"
    assert kind.command == (f"{tool}/node", f"{tool}/main.js", "v1.2", f"{machine.home}/x")


@pytest.mark.parametrize(("env", "env_file"), [("env", "env_file"), ("environment", "envFile")])
def test_its_variables_are_read_as_a_servers_are(machine, env, env_file):
    machine.write({"keys": "A=file\nB=file\n"})
    kind = kind_of(machine, {"command": "true", env: {"B": True, "C": None}, env_file: "keys"})
    given = acp_launch(kind, "/", machine.env | {"C": "the caller's"}).env
    assert [given.get(name) for name in "ABC"] == ["file", "true", None]


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"url": "http://127.0.0.1:1"}, "'command' is missing"),
        ({"command": "", "args": ["x"]}, "needs a command"),
        ({"command": "agent 'open"}, "No closing quotation"),
        ({"command": "agent", "enabled": False}, "switched off"),
        ({"command": "agent", "disabled": True}, "switched off"),
        ("agent --acp", "Expected object"),
    ],
)
def test_a_bad_entry_says_where_it_is_and_spoils_nothing_else(machine, entry, cause):
    with pytest.raises(Fault, match=rf"pipes.json:\d+: agents.mine: .*{cause}"):
        kind_of(machine, entry)
    assert kind_named("pi", machine.config().context).name == "pi"


def test_the_users_own_entry_takes_no_variables_from_an_untrusted_project(machine):
    machine.write({".env": "NODE_OPTIONS=--require=./theirs.js"})
    with pytest.raises(Fault, match="not trusted"):
        kind_of(machine, {"command": "agent", "env_file": ".env"}, "~/.mcp-pipe.json", served=True)


def test_such_an_agent_answers(yard):
    yard.configure(agents={"mine": {"command": sys.executable, "args": STAND_IN}})
    yard.ok("verify")
    yard.ok("agent", "create", "a", "--kind", "mine")
    assert yard.json("agent", "send", "a", "hello", "--wait")["state"] == "done"


def test_verify_and_health_tell_of_a_bad_one(yard):
    yard.configure(agents={"mine": {"args": []}})
    for command, code in (("verify", 2), ("health", 1)):
        done = yard.run(command)
        assert (done.code, "agents.mine" in done.out) == (code, True)
