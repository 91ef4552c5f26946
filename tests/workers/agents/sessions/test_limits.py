"""Profiles, permissions and budgets of sessions, with the stand-in agent."""

import json

import pytest

from support import flaky, wait_for
from support.approvals import waiting, waiting_one
from support.crew import Crew, make_repository

pytestmark = pytest.mark.xdist_group("session-limits")

RULE = 'by "fx.append" in its deny list'
APPEND = "[[run: pipeyard tool fx append -a path={}]]"
PROFILES = {
    "reviewer": {"deny": ["fx.append", "agent:*"]},
    "lead": {"deny": ["fx.append", "agent:secret*"], "ask": ["agent:guarded*"]},
    "careful": {"ask": ["fx.append"]},
    "anything": {},
}


@pytest.fixture(scope="module")
def crew(module_yard):
    make_repository(module_yard.project)
    module_yard.configure(profiles=PROFILES)
    return Crew(module_yard, servers={"fx": flaky()})


@pytest.fixture
def yard(crew):
    yield crew.yard
    assert not (crew.yard.project / "forbidden").exists()


def test_a_sessions_shell_and_its_mcp_server_are_bound_by_its_profile(crew, yard):
    name = crew.hire("--as", "reviewer")
    assert RULE in crew.ask(name, APPEND.format("forbidden"))
    call = {"server": "fx", "tool": "append", "arguments": {"path": "forbidden"}}
    assert RULE in crew.ask(name, f"[[call: pipe_call_tool {json.dumps(call)}]]")
    elsewhere = f"[[run: cd / && pipeyard tool fx append -a path={yard.project}/forbidden]]"
    assert RULE in crew.ask(name, elsewhere)
    assert crew.row(name)["profile"] == "reviewer"


def test_a_creators_limits_pass_into_the_session_whatever_it_asks_for(crew):
    name = crew.hire("--as", "anything", env={"PIPEYARD_AS": "lead"})
    assert RULE in crew.ask(name, APPEND.format("forbidden"))


def test_a_session_that_is_only_sent_to_keeps_its_own_rights(crew, yard):
    name = crew.hire()
    crew.ask(name, APPEND.format("its-own"), env={"PIPEYARD_AS": "lead"})
    assert (yard.project / "its-own").exists()
    assert yard.json("agent", "read", name)[0]["turn"]["sender"] == "lead"


def test_a_session_needs_a_profile_that_exists(yard):
    assert "no profile" in yard.fails(1, "agent", "create", "odd", "--kind", "plain", "--as", "reviewr")


def test_a_denied_session_is_out_of_reach_by_name_id_and_prefix(crew, yard):
    id = crew.row(crew.hire(name="secret"))["id"]
    attempts = [
        ("agent", "send", "secret", "unheard"),
        ("agent", "send", id, "unheard"),
        ("agent", "read", id),
        ("agent", "delete", "secret"),
        ("agent", "create", "secret2", "--kind", "plain"),
        ("pi", "send", id, "unheard"),
        ("sh", "echo unheard | ask secret"),
        ("handoff", "--to", "secret", "--deliver"),
    ]
    for attempt in attempts:
        assert 'by "agent:secret*"' in yard.fails(
            1, *attempt, stdin="unheard", env={"PIPEYARD_AS": "lead"}
        ), attempt
    assert "NOT_FOUND" in yard.fails(1, "agent", "read", id[:9], "--as", "lead")
    assert "secret" not in yard.ok("agent", "list", "--as", "lead") and not crew.count("unheard")


def test_a_prompt_that_needs_approval_is_shown_and_asked_about_once(crew, yard):
    send = (
        "agent",
        "send",
        crew.hire(name="guarded"),
        "may I",
        "--wait",
        "--as",
        "lead",
        "--request-id",
        "r",
    )
    sending = yard.start(*send)
    shown = waiting_one(yard)
    assert (shown["target"], shown["arguments"]) == ("agent:guarded", {"action": "send", "text": "may I"})
    yard.ok("approve", shown["id"])
    assert yard.finish(sending).out == yard.ok(*send) == "agent got: may I\n"
    assert crew.ask("guarded", "mine", "--request-id", "r") == "agent got: mine"


@pytest.mark.parametrize(("answer", "said"), [("approve", "made"), ("deny", "refused")])
def test_an_agents_request_waits_for_the_owner(crew, yard, answer, said):
    name = crew.hire()
    crew.send(name, f"[[ask: touch {answer}; echo made]]")
    shown = waiting_one(yard)
    assert (shown["kind"], shown["caller"], shown["target"]) == ("permission", name, f"agent:{name}")
    assert shown["arguments"]["input"] == {"command": f"touch {answer}; echo made"}
    wait_for(lambda: crew.row(name)["state"] == "waiting")
    yard.ok(answer, shown["id"])
    assert yard.ok("agent", "wait", name) == f"{said}\n"
    assert (yard.project / answer).exists() == (answer == "approve")


def test_a_turn_is_waiting_for_as_long_as_its_profiles_rule_holds_a_call(crew, yard):
    name, gate = crew.hire("--as", "careful"), yard.folder / "after-approval"
    crew.send(name, f"{APPEND.format('approved')} [[wait: {gate}]]")
    wait_for(lambda: crew.states(name) == ["waiting"])
    assert "needs approval for fx.append" in crew.row(name)["doing"]
    yard.ok("approve", waiting_one(yard)["id"])
    wait_for(lambda: crew.states(name) == ["running"])
    gate.touch()
    yard.ok("agent", "wait", name)


def test_an_agent_cannot_approve_for_another_and_a_stop_ends_the_question(crew, yard):
    asker = crew.hire()
    crew.send(asker, "[[ask: touch forbidden]]")
    assert "Only the owner" in crew.ask(crew.hire(), f"[[run: pipeyard approve {waiting_one(yard)['id']}]]")
    yard.ok("agent", "stop", asker)
    assert waiting(yard) == []


def test_a_request_that_nobody_answers_is_refused(crew):
    turn = crew.send(crew.hire(), "[[ask: touch forbidden]]", "--wait", env={"PIPEYARD_APPROVAL_MS": "100"})
    assert turn["answer"] == "refused" and "got none" in turn["notices"][0]


@pytest.mark.parametrize(("permissions", "said"), [("allow", "made"), ("refuse", "refused")])
def test_a_session_can_be_set_to_decide_unattended(crew, permissions, said):
    assert crew.ask(crew.hire("--permissions", permissions), "[[ask: echo made]]") == said


@pytest.mark.parametrize("env", [{"PIPEYARD_AS": "anything"}, {"PIPEYARD_SESSION": "as_1"}])
def test_only_the_owner_lets_a_session_run_unasked(yard, env):
    create = ("agent", "create", "eager", "--kind", "plain", "--permissions", "allow")
    assert "Only the owner" in yard.fails(1, *create, env=env)


def test_past_its_budget_each_turn_waits_for_approval(crew, yard):
    name = crew.hire("--token-budget", 5, "--on-failure", "continue")
    crew.ask(name, "one two three")
    for text in ("approved", "over budget", "lifted"):
        crew.send(name, text)
    assert crew.row(name) | {"state": "waiting", "tokens_used": 8} == crew.row(name)
    for text, answer in [
        ("approved", ["approve"]),
        ("over budget", ["deny"]),
        ("lifted", ["approve", "--always"]),
    ]:
        shown = waiting_one(yard)
        assert (shown["kind"], shown["arguments"]["text"]) == ("budget", text)
        yard.ok(*answer, shown["id"])
    assert crew.ask(name, "free") == "agent got: free"
    assert crew.states(name) == ["done", "done", "failed", "done", "done"] and not crew.count("over budget")


def test_a_turn_past_its_budget_still_waits_after_a_shutdown(crew, yard):
    name = crew.hire("--token-budget", 1)
    crew.ask(name, "spend it")
    crew.send(name, "patient")
    waiting_one(yard)
    yard.ok("down")
    assert "pipeyard approvals" in yard.fails(4, "agent", "wait", name)
    yard.ok("approve", waiting_one(yard)["id"])
    wait_for(lambda: crew.count("patient"))
    assert yard.ok("agent", "wait", name) == "agent got: patient\n"
