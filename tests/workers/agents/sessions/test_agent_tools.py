"""The agent_* tools, under a starter owner file."""

import json

import pytest

import pipeyard
from support import flaky

pytestmark = pytest.mark.xdist_group("agent tools")


@pytest.fixture
def yard(crew):
    return crew.yard


@pytest.fixture(scope="module")
def client(crew):
    crew.yard.ok("agent", "grant")
    return crew.yard.mcp()


def hired(client, name, **more):
    return client.call("agent_create", {"name": name, "kind": "plain", **more})["structuredContent"]


def test_the_default_tool_list_stays_small_with_many_servers(client, yard):
    servers = {f"server-number-{n}": flaky() for n in range(20)}
    crowded = yard.write(yard.folder / "crowded.json", {"servers": servers})
    tools = yard.mcp("--config", crowded).result("tools/list")["tools"]
    assert sum(tool["name"].startswith("agent_") for tool in tools) == 8
    assert len(json.dumps(tools, separators=(",", ":"))) < 12_000


def test_an_orchestrator_drives_a_session_in_a_worktree(client, yard):
    assert hired(client, "helper", worktree="help")["folder"] != str(yard.project)
    client.call("agent_send", {"name": "helper", "text": "hello"})
    (agent,) = client.call("agent_wait", {"names": ["helper"]})["structuredContent"]["agents"]
    assert agent["answer"] == "agent got: hello"
    assert "test to helper" in client.text("agent_read", {"name": "helper"})


def test_a_turn_that_is_not_done_is_an_error_and_has_no_answer(client):
    hired(client, "short")
    result = client.call("agent_send", {"name": "short", "text": "[[say: half]] [[cut]]", "wait": True})
    summary = result["structuredContent"]
    assert result["isError"] and (summary["partial_answer"], "answer" in summary) == ("half", False)


def test_a_client_deletes_a_session_that_it_made(client, crew):
    hired(client, "brief")
    assert not client.call("agent_delete", {"name": "brief"}).get("isError")
    assert "was deleted" in crew.yard.fails(1, "agent", "read", "brief")


def test_a_client_cannot_delete_the_owners_session(client, crew):
    name = crew.hire()
    assert client.call("agent_delete", {"name": name})["isError"] and crew.row(name)


def test_a_client_cannot_force_a_worktree_away(client, crew):
    hired(client, "forced", worktree="forced")
    assert client.call("agent_delete", {"name": "forced", "force": True})["isError"] and crew.row("forced")


def test_a_client_may_tighten_the_rules(client):
    rules = hired(client, "tight", max_wait=0, max_time="90m", max_silence=60)["rules"]
    assert (rules["max_wait"], rules["max_time"], rules["max_silence"]) == (0, 5400, 60)


@pytest.mark.parametrize(
    "looser", [{"max_wait": "13h"}, {"max_silence": "none"}, {"on_failure": "continue"}, {"keep_env": True}]
)
def test_a_client_may_not_loosen_the_rules(client, looser):
    result = client.call("agent_create", {"name": "loose", "kind": "plain", **looser})
    assert (
        result["isError"]
        and f"Only the owner can loosen {next(iter(looser))}" in result["content"][0]["text"]
    )


def test_a_client_hears_of_a_hold_and_releases_it(client, yard):
    hired(client, "held")
    gate = yard.folder / "held-gate"
    for text in (f"[[wait: {gate}]] [[fail: no]]", "next"):
        client.call("agent_send", {"name": "held", "text": text})
    gate.touch()
    waited = client.call("agent_wait", {"names": ["held"]})
    assert waited["isError"] and waited["structuredContent"]["agents"][0]["hold"] == "failure"
    assert client.call("agent_resume", {"name": "held"})["structuredContent"]["released"] == 1
    assert "agent got: next" in client.call("agent_wait", {"names": ["held"]})["content"][0]["text"]


def test_a_client_lends_no_environment_to_the_owners_session(crew, yard):
    name = crew.hire(env={"WHO": "owner"})
    yard.ok("agent", "grant")
    sent = yard.mcp(env={"WHO": "client"}).call(
        "agent_send", {"name": name, "text": "[[run: echo $WHO]]", "wait": True}
    )
    assert sent["structuredContent"]["answer"] == "owner"


def test_a_wait_reports_progress(client, crew):
    hired(client, "slow")
    gate = crew.occupy("slow")
    call = client.begin("agent_wait", {"names": ["slow"]}, progressToken="p")
    assert "slow is running" in client.heard("notifications/progress")["params"]["message"]
    gate.touch()
    assert not client.answer_to(call)["result"]["isError"]


def test_stop_returns_what_was_queued(client, crew):
    hired(client, "busy")
    crew.occupy("busy")
    client.call("agent_send", {"name": "busy", "text": "later"})
    assert client.call("agent_stop", {"name": "busy"})["structuredContent"]["withdrawn"] == ["later"]


def test_a_folder_without_a_grant_is_refused(client, yard):
    assert "NOT_FOUND_OR_DENIED" in client.failure(
        "agent_create", {"name": "out", "kind": "plain", "dir": str(yard.home)}
    )


def test_a_session_outside_the_grants_is_neither_listed_nor_reached(client, crew, yard):
    name = crew.hire("--dir", yard.home)
    assert name not in client.text("agent_list")
    assert "NOT_FOUND_OR_DENIED" in client.failure("agent_send", {"name": name, "text": "hello"})


def owner_file(yard, name, **more):
    starter = json.loads((yard.folder / "yard/owner.json").read_text())
    grants = [{"folder": str(yard.project), "new_session": True}]
    return yard.write(yard.folder / f"{name}.json", starter | {"principal": name, "grants": grants} | more)


def test_the_grant_to_create_covers_only_the_sessions_that_it_created(client, crew, yard):
    maker, others = yard.mcp("--owner", owner_file(yard, "maker")), crew.hire()
    hired(maker, "made", worktree="made")
    assert "agent got: hi" in maker.text("agent_send", {"name": "made", "text": "hi", "wait": True})
    assert "NOT_FOUND_OR_DENIED" in maker.failure("agent_send", {"name": others, "text": "hi"})


def test_limits_on_pi_are_not_escaped_through_another_kind(client, yard):
    limited = yard.mcp("--owner", owner_file(yard, "limited", piRuntime={"tools": ["read"]}))
    assert "DENIED" in limited.failure("agent_create", {"name": "free", "kind": "plain"})


def test_a_handoff_waits_for_the_receivers_answer(client):
    hired(client, "taker")
    given = {"output": "text", "to_agent": "taker", "deliver": True, "task": "[[say: taken]]", "wait": True}
    assert client.call("pipe_agent_handoff", given)["content"][-1]["text"] == "taken"


def test_a_budget_and_permissions_can_be_chosen_over_mcp_and_in_python(client, yard):
    chosen = {"token_budget": 5, "permissions": "refuse"}
    hired(client, "by-tool", **chosen)
    with yard.entered(), pipeyard.Yard() as python:
        python.agents.create("by-method", kind="plain", **chosen)
    rows = [row for row in yard.json("agent", "list") if row["name"].startswith("by-")]
    assert [chosen.items() <= row.items() for row in rows] == [True, True]
