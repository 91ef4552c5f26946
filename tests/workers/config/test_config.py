"""Reading pipes.json, and deciding who shares a server."""

import json
import os

import jsonschema
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pipeyard.bus.context import Context
from pipeyard.bus.errors import Fault
from pipeyard.workers.config import model, servers
from pipeyard.workers.config.loader import Config
from support import FIXTURES, flaky, gone, wait_for
from support.processes import command_line
from support.servers import journal, odd

BROKEN = """{
  // every line below has a fault
  "pipes": [
    {"name": "p", "nodes": [
      {"cmd": "cat", "timout": 5},
      {"cmd": "cat", "timeout": "soon"},
      {"cmd": "no-such-program"},
      {"type": "mcp", "server": "flakey", "tool": "echo"},
      {"type": "mcp", "server": "flaky", "tool": "ecko"},
    ]},
    {"name": "q", "nodes": [{"cmd": "cat", "next": "nowhere"}]},
    {"name": "fine", "nodes": [{"cmd": "rev"}]},
  ],
  "mappings": [{"trigger": "default", "pipe": "r"}],
  "servers": {
    "keyless": {"command": "cat", "env": {"K": "${UNSET_KEY}"}},
    "dying": %s,
    "flaky": %s,
  },
}"""


def test_verify_names_file_line_and_key_of_every_problem(yard):
    path = yard.write("pipes.json", BROKEN % (json.dumps(flaky("--die-at-boot")), json.dumps(flaky())))
    done = yard.run("verify", "--json")
    report = json.loads(done.out)
    assert done.code == 2
    assert [(problem["file"], problem["line"], problem["key"]) for problem in report["problems"]] == [
        (str(path), 5, "pipes[0].nodes[0].timout"),
        (str(path), 6, "pipes[0].nodes[1].timeout"),
        (str(path), 7, "pipes[0].nodes[2].cmd"),
        (str(path), 8, "pipes[0].nodes[3].server"),
        (str(path), 9, "pipes[0].nodes[4].tool"),
        (str(path), 11, "pipes[1].nodes[0].next"),
        (str(path), 14, "mappings[0].pipe"),
        (str(path), 16, "servers.keyless.env.K"),
    ]
    (failed,) = (server["detail"] for server in report["servers"] if server["failed"])
    assert f"{path}:17: servers.dying" in failed and "FLAKY_API_KEY" in failed
    assert f"{path}:6: pipes[0].nodes[1].timeout" in yard.fails(2, "run", "p", stdin="x")
    assert yard.ok("run", "fine", stdin="ab\n") == "ba\n"


def test_the_schema_judges_configs(yard):
    schema = json.loads(yard.ok("verify", "--schema"))
    for case in json.loads((FIXTURES / "pipe_cases.json").read_text()):
        jsonschema.validate(case["config"], schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"pipes": [{"name": "p", "nodes": [{"cmd": "cat", "timout": 1}]}]}, schema)


KEYS = sorted(
    {
        key
        for kind in (model.File, model.Pipe, model.Node, model.ServerEntry)
        for key in kind.__struct_encode_fields__
    }
)
LEAVES = st.sampled_from(
    [None, True, 0, -1, 1e300, "", "cat", "${X}", "'", "\0", "\ud800", "tool:(", "http://[", "mcp"]
)
VALUES = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=2),
    max_leaves=4,
)
OBJECTS = st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=2)


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(OBJECTS, OBJECTS, OBJECTS, VALUES)
def test_no_config_crashes_the_reader(tmp_path, pipe, node, server, anything):
    entries = {"s": {"command": "cat"} | server, "t": {"url": "http://127.0.0.1"} | server, "u": anything}
    config = {"pipes": [{"name": "p", "nodes": [{"cmd": "cat"} | node, anything]} | pipe], "servers": entries}
    path = tmp_path / f"{os.urandom(4).hex()}.json"
    path.write_text(
        json.dumps(config | {"mcpServers": {f"host-{name}": entry for name, entry in entries.items()}})
    )
    loaded = Config(Context(str(tmp_path), dict(os.environ), str(path)))
    assert all(bool(server.route) != bool(server.problem) for server in servers.resolve_all(loaded).values())
    try:
        assert loaded.pipe("p").name == "p"
    except Fault as fault:
        assert fault.code in ("INVALID_CONFIG", "NOT_FOUND")


def where(yard, server, **options):
    return json.loads(yard.ok("tool", server, "where", **options))


def test_who_shares_a_server(yard):
    entries = {
        "local": odd("--probe=refuse"),
        "everyone": odd(share="global"),
        "own": odd(share="client"),
        "keyed": odd(env={"K": "${K}"}),
    }
    yard.write(yard.home / ".mcp-pipe.json", {"servers": entries})
    other = yard.write(yard.folder / "other/sub/file", "").parent
    (other.parent / ".git").mkdir()
    here, there = where(yard, "local"), where(yard, "local", cwd=other)
    assert (here["cwd"], there["cwd"]) == (str(yard.project), str(other.parent))
    assert where(yard, "local", env={"UNRELATED": "1"}) == here
    assert where(yard, "everyone") == where(yard, "everyone", cwd=other)
    assert (
        where(yard, "keyed", env={"K": "1"})
        == where(yard, "keyed", env={"K": "1"})
        != where(yard, "keyed", env={"K": "2"})
    )
    first, second = yard.mcp("--server", "own"), yard.mcp("--server", "own")
    assert first.text("where") == first.text("where") != second.text("where")
    pid = json.loads(first.text("where"))["pid"]
    first.process.kill()
    wait_for(lambda: gone(pid))


def test_a_server_gets_the_base_environment_and_its_secrets_stay_out_of_our_files(yard):
    yard.configure(
        servers={
            "odd": odd(env={"API_TOKEN": "${VAULT}"}, inherit_env=["NAMED"]),
            "all": odd(inherit_env=True),
        }
    )
    env = {"VAULT": "s3cr3t-value", "NAMED": "yes", "OTHER": "no", "HTTPS_PROXY": "http://127.0.0.1:9"}
    seen = json.loads(yard.ok("tool", "odd", "environment", env=env))
    assert (seen["API_TOKEN"], seen["NAMED"], seen["HTTPS_PROXY"]) == (
        "s3cr3t-value",
        "yes",
        env["HTTPS_PROXY"],
    )
    assert not {"OTHER", "VAULT"} & set(seen)
    assert json.loads(yard.ok("tool", "all", "environment", env=env))["OTHER"] == "no"
    yard.ok("tool", "odd", "shout", "-a", "words=bad token s3cr3t-value", env=env)
    wait_for(lambda: "bad token [secret]" in yard.ok("logs", "odd"))
    files = [path.read_bytes() for path in yard.state.rglob("*") if path.is_file()]
    command_lines = [" ".join(command_line(process)).encode() for process in yard.processes()]
    assert not any(
        b"s3cr3t" in text for text in (*files, *command_lines, yard.ok("status", "--json").encode())
    )


def test_an_edit_restarts_only_what_changed(yard):
    yard.configure(servers={"kept": odd(), "edited": odd(env={"V": "1"})})
    client = yard.mcp()

    def pid(server):
        return json.loads(client.text("pipe_call_tool", {"server": server, "tool": "where"}))["pid"]

    kept, edited = pid("kept"), pid("edited")
    yard.configure(servers={"kept": odd(), "edited": odd(env={"V": "2"}), "new": flaky(exposure="direct")})
    assert pid("kept") == kept and pid("edited") != edited
    wait_for(lambda: gone(edited))
    client.heard("notifications/tools/list_changed")
    assert client.text("new__echo", {"text": "hi"}) == "hi"


def test_opening_a_repository_runs_nothing_until_it_is_trusted(yard):
    spawns = yard.folder / "spawns"
    entry = flaky("--spawn-log", spawns, exposure="direct")
    config = yard.configure(trusted=False, pipes={"p": [{"cmd": "rev"}]})
    yard.write(".mcp.json", {"mcpServers": {"theirs": entry}})
    client = yard.mcp()
    assert "pipeyard trust" in client.hello["instructions"]
    assert "theirs__echo" not in client.tools()
    for call in (
        ("pipe_run", {"pipe_name": "p", "input_text": "ab"}),
        ("pipe_call_tool", {"server": "theirs", "tool": "where"}),
    ):
        assert "pipeyard trust" in client.failure(*call)
    assert "pipeyard trust" in yard.mcp("--server", "theirs").failure("where")
    assert yard.mcp("--config", config).text("pipe_run", {"pipe_name": "p", "input_text": "ab\n"}) == "ba\n"
    yard.ok("trust", cwd=yard.folder)
    assert "theirs__echo" not in client.tools(), "trusting a parent folder trusts no project in it"
    assert not spawns.exists()
    yard.ok("trust")
    assert client.text("theirs__echo", {"text": "hi"}) == "hi"
    yard.ok("trust", "--revoke")
    assert "theirs__echo" not in client.tools()
    assert yard.ok("tool", "theirs", "echo", stdin="typed") == "typed\n"


def test_toggles_persist_and_bind_every_way_in(yard):
    yard.configure(
        servers={"flaky": flaky()},
        pipes={"p": [{"type": "mcp", "server": "flaky", "tool": "echo", "input_key": "text"}]},
    )
    client = yard.mcp("--server", "flaky")
    yard.ok("servers", "disable", "flaky", "echo")
    yard.ok("down")
    assert "echo" not in client.tools() and "where" in client.tools()
    assert "disabled" in client.failure("echo", {"text": "x"})
    assert "disabled" in yard.fails(1, "run", "p", stdin="x")
    assert "Did you mean 'where'" in yard.fails(1, "servers", "disable", "flaky", "wher")
    yard.ok("servers", "enable", "flaky", "echo")
    assert client.text("echo", {"text": "x"}) == "x"
    yard.ok("servers", "disable", "flaky")
    assert yard.json("servers")["servers"][0]["state"] == "disabled"
    assert "disabled" in yard.fails(1, "tool", "flaky", "where")
    yard.worker("flaky", state="stopped")


def test_a_subscription_follows_its_server_through_an_edit(yard):
    logs = [yard.folder / name for name in ("old", "new")]
    yard.configure(servers={"odd": odd("--journal", logs[0])})
    client = yard.mcp("--server", "odd")
    client.result("resources/subscribe", {"uri": "odd://note"})
    old = json.loads(client.text("where"))["pid"]
    yard.configure(servers={"odd": odd("--journal", logs[1])})
    assert json.loads(client.text("where"))["pid"] != old
    wait_for(lambda: journal(logs[1], "resources/subscribe") and gone(old))
    wait_for(
        lambda: [worker["generation"] for worker in yard.workers("odd")] == [1]
    )  # the old one's row goes


def test_masking_a_secret_leaves_the_cached_names_true(yard):
    tool = {
        "name": "postgres_query",
        "description": "Logs in with postgres.",
        "inputSchema": {"type": "object"},
    }
    yard.configure(servers={"odd": odd("--tools", json.dumps([tool]), env={"PGPASSWORD": "postgres"})})
    yard.ok("verify")
    yard.ok("down")
    assert yard.mcp("--server", "odd").tools()["postgres_query"]["description"] == "Logs in with [secret]."
