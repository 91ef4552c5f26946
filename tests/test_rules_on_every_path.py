"""Rules that hold alike on every path: request IDs, environments, secrets, schemas and text."""

import json

import pytest

from pipeyard.workers.mcp.directory.menu import portable_schema
from pipeyard.workers.mcp.tool_arguments import typed_arguments
from support import flaky

APPEND = ("tool", "fx", "append", "-a", "path=out", "--request-id", "w1")


def test_one_request_id_in_two_projects_is_a_conflict(yard):
    yard.write(yard.folder / "yard/pipes.json", {"servers": {"fx": flaky()}})
    other = yard.folder / "other"
    (other / ".git").mkdir(parents=True)
    yard.ok(*APPEND)
    assert "REQUEST_ID_CONFLICT" in yard.fails(1, *APPEND, cwd=other)


def test_one_request_id_replays_anywhere_in_its_project(yard):
    yard.write(yard.folder / "yard/pipes.json", {"servers": {"fx": flaky()}})
    (yard.project / "sub").mkdir()
    yard.ok(*APPEND)
    assert "replayed" in yard.run(*APPEND, cwd=yard.project / "sub").err


def test_each_message_of_a_bound_fifo_runs_in_its_senders_environment(yard):
    who = {"cmd": "sh", "args": ["-c", "while [ ! -e go ]; do sleep 0.05; done; echo $WHO"]}
    yard.configure(pipes={"who": [who]}, fifos={"jobs": {"pipe": "who"}})
    for sender in ("first", "second"):
        yard.ok("fifo", "put", "jobs", stdin="x", env={"WHO": sender})
    yard.ok("fifo", "ls", env={"WHO": "reader"})
    yard.write("go", "")
    got = [yard.ok("fifo", "get", "jobs.out", "--wait", 30, env={"WHO": "reader"}) for _ in range(2)]
    assert got == ["first\n", "second\n"]


def test_a_manifest_masks_secrets_wherever_they_stand(yard):
    secrets = {
        name: f"hunter2-{n}" for n, name in enumerate(("GITHUB_PAT", "AUTH_HEADER", "DB_DSN", "COOKIE"))
    }
    given = secrets | {"DB": "postgres://me:hunter2-url@db/x", "OUT_PATH": "plain-path"}
    yard.configure(pipes={"show": [{"cmd": "sh", "args": ["-c", "echo $GITHUB_PAT $DB"]}]})
    yard.ok("run", "show", "--manifest", "m.json", *(f"--var={k}={v}" for k, v in given.items()), stdin="x")
    manifest = (yard.project / "m.json").read_text()
    assert "hunter2" not in manifest
    assert json.loads(manifest)["vars"]["OUT_PATH"] == "plain-path"


@pytest.mark.parametrize("ref", ["#/$defs/a~1b~0c", "#/$defs/with%20space", "#/$defs/list/anyOf/0"])
def test_listing_and_typing_follow_a_reference_to_the_same_place(ref):
    number = {"type": "integer"}
    definitions = {"a/b~c": number, "with space": number, "list": {"anyOf": [number]}}
    schema = {"type": "object", "properties": {"n": {"$ref": ref}}, "$defs": definitions}
    assert portable_schema(schema)["properties"]["n"] == number
    assert typed_arguments({"inputSchema": schema}, [("n", "7")]) == {"n": 7}


@pytest.mark.parametrize(
    "command",
    [
        ("tool", "fx", "append"),
        ("tool", "fx", "append", "-a", "path=caf\udce9", "--no-input"),
        ("run", "write"),
        ("sh", "fx.append"),
    ],
    ids=["input", "argument", "pipe", "script"],
)
def test_bytes_that_are_not_utf8_never_reach_a_tool(yard, command):
    node = {"type": "mcp", "server": "fx", "tool": "append", "input_key": "path"}
    yard.configure(servers={"fx": flaky()}, pipes={"write": [node]})
    done = yard.run(*command, stdin=b"caf\xe9")
    assert done.code and "not UTF-8" in done.err
    assert not list(yard.project.glob("caf*"))
