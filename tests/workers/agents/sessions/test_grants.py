"""Grants and batches, through the real endpoints."""

import os

import pytest

from pipeyard.bus.client import Client
from pipeyard.bus.context import Context
from pipeyard.bus.contracts import procedures
from pipeyard.bus.errors import Fault
from pipeyard.bus.wire import OWNER
from support import wait_for
from support.crew import make_repository
from support.pi import EVERYTHING, Api

DENIED = "NOT_FOUND_OR_DENIED"
MISSING = "ps_" + "0" * 32


def allowed(api, session):
    """The tools that get past their grant. Each is asked in a way that then does nothing."""
    outcomes = {
        "read": api("read", session),
        "send": api("send", session),
        "stop": api("stop", session),
        "bash": api("bash", session),
        "delete": api("delete", session, request_id="taken"),
        "batch": api("batch", operations=[{"op": "read", "args": {"session_id": session}}])["results"][0],
    }
    passed = {tool for tool, outcome in outcomes.items() if DENIED not in str(outcome)}
    listed = any(row["session_id"] == session for row in api("list")["sessions"])
    return passed - ({"stop"} if outcomes["stop"] == "STOP_REQUIRES_READ" else set()) | (
        {"list"} if listed else set()
    )


def test_the_table_of_grants(pi):
    top, outside = pi.yard.project, pi.yard.folder / "outside"
    inner, link, door = top / "inner", top / "link", pi.yard.folder / "door"
    for folder in (inner, link, outside):
        folder.mkdir()
    nested, escaped = pi.create(inner), pi.create(link)
    link.rmdir()
    link.symlink_to(outside)
    door.symlink_to(inner)
    api = pi.api()
    api("create", folder_id="project", request_id="taken")

    def at(folder, **values):
        return {"folder": str(folder), **values}

    reading, every = {"read", "batch", "list"}, {"read", "batch", "list", "send", "stop", "bash", "delete"}
    for session, grants, expected in [
        (nested, [at(outside, **EVERYTHING)], set()),
        (nested, [at(top, **EVERYTHING)], every),
        (nested, [at(top, read=True)], reading),
        (nested, [at(top, send=True)], {"send", "list"}),
        (nested, [at(top, bash=True)], {"bash", "list"}),
        (nested, [at(top, delete=True)], {"delete", "list"}),
        (nested, [at(top, command=True)], {"list"}),
        (nested, [at(top, command=True, read=True)], reading | {"stop"}),
        (nested, [at(top, new_session=True)], set()),
        (nested, [at(inner, bash=False), at(top, **EVERYTHING)], every - {"bash"}),
        (nested, [at(top, read=True), at(inner, read=False), at(inner, read=None)], reading),
        (nested, [at(top, read=True), at(top, read=None)], set()),
        (nested, [at(inner, read=False), {"session_id": nested, "read": True}], reading),
        (nested, [at(top, read=True), {"session_id": nested, "read": False}], set()),
        (nested, [at(door, read=True)], reading),
        (escaped, [at(top, **EVERYTHING)], set()),
        (escaped, [at(outside, read=True)], reading),
    ]:
        pi.owner(*grants)
        assert allowed(api, session) == expected, grants
    assert api("create", folder_id="project", request_id="taken")["reason"] == DENIED
    for tool in ("read", "send", "stop", "bash", "delete"):
        same = {} if tool == "read" else {"request_id": "x"}
        denied, missing = (api.client.call(tool, {"session_id": id} | same) for id in (nested, MISSING))
        assert denied == missing and denied["isError"] == (tool in ("read", "stop", "bash"))

    path = pi.owner(principal="other")
    assert api("list") == "CONFIG_RESTART_REQUIRED"
    path.write_text("{")
    assert api("send", nested, text="hi") == api("batch", operations=[]) == "INVALID_OWNER_CONFIG"
    assert f"{path}:1:" in pi.yard.fails(2, "pi", "serve", path)
    assert not pi.yard.workers(nested)


def test_revoking_ends_waits_and_replays(pi):
    api, session = pi.api(), pi.create()
    assert api("bash", session, request_id="b", command="echo secret")["output"] == "secret\n"
    answer = api.begin("send", session, request_id="s", text="sleep 600", wait_ms=600_000)
    shell = api.begin("bash", session, command="sleep 600")
    pi.await_model("sleep 600")
    wait_for(lambda: api.activity(session)["bash_running"])
    status = api.begin("read", session, view="status", wait_ms=10_000)
    api("list")
    pi.owner({"folder": "/", "read": False})
    assert api.end(answer)["wait"]["reason"] == api.end(status) == api.end(shell) == DENIED
    assert api("bash", session, request_id="b") == api("send", session, request_id="s")["reason"] == DENIED

    pi.owner({"folder": "/", "send": True, "delete": True})
    assert "answer" not in api("send", session, request_id="s", wait_ms=100)
    assert api("delete", session, request_id="d")["status"] == "deleted"
    pi.owner({"folder": "/", "read": True})
    assert api("delete", session, request_id="d")["reason"] == DENIED


def test_batches(pi):
    one, other = pi.create(), pi.create()
    api = Api(pi.yard.mcp("--owner", pi.owner()), "pi_")

    def step(op, session=None, **args):
        return {"op": op, "args": args | ({"session_id": session} if session else {})}

    create, delete = (
        step("create", folder_id="project", request_id="c"),
        step("delete", other, request_id="d"),
    )
    for operations, code, items in [
        ([], "INVALID_BATCH", []),
        ([create] * 11, "INVALID_BATCH", []),
        ([create, step("stop", one), step("send", one), 5], "INVALID_BATCH", [1, 2, 3]),
        (
            [step("send", one, request_id=f"{n}", text="x" * 99_000) for n in range(3)],
            "BATCH_INPUT_TOO_LARGE",
            [],
        ),
        ([create, step("send", other, request_id="s", text="x"), delete], "DELETE_CONFLICT", [1, 2]),
        ([delete, step("read", other)], "DELETE_CONFLICT", [0, 1]),
        ([create, step("delete", other, request_id="c")], "REQUEST_ID_CONFLICT", [0, 1]),
    ]:
        result = api("batch", operations=operations)
        assert (result["status"], result["error"]["code"], result["error"]["items"]) == (
            "rejected",
            code,
            items,
        )
    assert len(api("list")["sessions"]) == 2

    send = step("send", one, request_id="s", text="x" * 30_000, wait_ms=60_000, timeout_ms=30_000)
    big = step("read", one, view="tail", limit=1, max_chars=32_768)
    operations = [send, big, big, step("read", MISSING), step("read", other), delete, create]
    results = api("batch", operations=operations)["results"]
    errors = [result.get("error", {}).get("code") for result in results]
    assert errors == [None, None, "BATCH_RESULT_OMITTED", DENIED, None, None, None]
    assert results[1]["result"]["items"][0]["message"]["role"] == "assistant"
    assert [results[at]["result"]["status"] for at in (0, 5, 6)] == ["accepted", "deleted", "created"]


def test_a_script_asks_a_session_only_if_its_caller_may_read_the_answer(pi):
    session = pi.create()
    with pi.yard.entered(), Client(OWNER) as bus:
        served = Context.current(bus.name, served=True)
        served.owner = str(pi.owner({"folder": "/", "send": True}))
        with pytest.raises(Fault, match=DENIED):
            bus.run(procedures.ask_session, served, session, "hi", 60)
    assert pi.model.requests == []


def test_a_script_gets_a_long_answer_whole(pi):
    long = "y" * 150_000
    assert pi.yard.ok("sh", f"ask {pi.create()}", stdin=long) == f"echo: {long}\n"


@pytest.fixture
def in_a_worktree(pi):
    make_repository(pi.yard.project)
    return pi.yard.json("agent", "create", "fixer", "--worktree", "fix")


def test_a_grant_on_a_project_reaches_its_worktrees_through_either_set_of_tools(pi, in_a_worktree):
    client = pi.yard.mcp("--owner", pi.owner({"folder": str(pi.yard.project), "read": True}))
    assert client.text("agent_read", {"name": "fixer"})
    assert Api(client, "pi_")("read", in_a_worktree["id"])["items"] == []


def test_pi_delete_removes_a_sessions_worktree_as_agent_delete_does(pi, in_a_worktree):
    pi.yard.ok("pi", "delete", "fixer")
    assert not os.path.exists(in_a_worktree["folder"])
