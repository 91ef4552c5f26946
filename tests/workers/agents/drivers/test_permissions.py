"""Real agents that block on a question, which is answered from another terminal."""

import json

import pytest

from support import flaky, wait_for
from support.agents import every_kind, scripted
from support.approvals import waiting_one

pytestmark = [pytest.mark.xdist_group("permissions"), pytest.mark.timeout(400)]

GATE = """
pi.on("tool_call", async ({ input }, ctx) => {
  if (!input.command.startsWith("touch")) return;
  return { block: !(await ctx.ui.confirm("Run it?", input.command)), reason: "not allowed" };
});
pi.registerCommand("pick", { handler: async (_, ctx) => {
  await pi.exec("touch", [await ctx.ui.select("Which?", ["red", "blue"])]);
} });
"""


@pytest.fixture(scope="module")
def pi(module_pi):
    module_pi.extension("gate", GATE)
    module_pi.yard.configure(servers={"fx": flaky()}, profiles={"reviewer": {"deny": ["fx.append"]}})
    return module_pi


def bash(command):
    return f"call bash {json.dumps({'command': command})}"


def approve_one_and_deny_another(yard, prompt):
    """Returns what each of the two turns came to."""
    turns = []
    for answer in ("approve", "deny"):
        sending = yard.start("agent", "send", "asker", prompt(f"touch {answer}"), "--wait", "--json")
        shown = waiting_one(yard)
        assert shown["target"] == "agent:asker" and f"touch {answer}" in json.dumps(shown["arguments"])
        wait_for(lambda: yard.json("agent", "list")[0]["state"] == "waiting")
        assert not (yard.project / answer).exists()
        yard.ok(answer, shown["id"])
        turns.append(json.loads(yard.finish(sending).out))
    assert (yard.project / "approve").exists() and not (yard.project / "deny").exists()
    return turns


def test_pi_goes_on_once_its_dialog_is_answered(pi):
    pi.yard.ok("agent", "create", "asker")
    approved, denied = approve_one_and_deny_another(pi.yard, bash)
    assert (approved["state"], denied["answer"]) == ("done", "result: not allowed")

    picking = pi.yard.start("agent", "send", "asker", "/pick", "--command", "--wait")
    id = waiting_one(pi.yard)["id"]
    assert "red, blue" in pi.yard.fails(2, "approve", id)
    pi.yard.ok("approve", id, "blue")
    assert pi.yard.finish(picking).code == 0 and (pi.yard.project / "blue").exists()


def test_pis_model_has_the_reason_for_a_denial_within_the_same_turn(pi):
    pi.yard.ok("agent", "create", "told")
    sending = pi.yard.start("agent", "send", "told", bash("touch untouched"), "--wait", "--json")
    pi.yard.ok("deny", waiting_one(pi.yard)["id"], "not on a Friday")
    turn = json.loads(pi.yard.finish(sending).out)
    assert turn["state"] == "done" and "My reason: not on a Friday" in turn["answer"]
    assert turn["usage"]["input_tokens"] == 20  # the request before the denial, and the one after


def test_a_pi_that_is_set_to_allow_asks_nobody(pi):
    pi.yard.ok("agent", "create", "trusted", "--permissions", "allow")
    pi.yard.ok("agent", "send", "trusted", bash("touch unasked"), "--wait")
    assert (pi.yard.project / "unasked").exists()


def test_a_pi_without_a_name_inherits_its_creators_profile(pi):
    limited = {"PIPEYARD_AS": "reviewer"}
    session = pi.yard.ok("pi", "create", env=limited).strip()
    assert "deny list" in pi.yard.ok(
        "pi", "send", session, bash("pipeyard tool fx append -a path=x"), "--wait"
    )
    assert "owner alone" in pi.yard.fails(1, "pi", "bash", session, "touch x", env=limited)
    api = pi.api(env=limited)
    assert "bash" not in api.client.tools() and api("bash", session, command="touch x") == "DENIED"
    assert not (pi.yard.project / "x").exists()


def test_a_pi_that_is_deleted_and_restored_keeps_its_profile(pi):
    session = pi.yard.ok("agent", "create", "returning", "--as", "reviewer").strip()
    pi.yard.ok("agent", "delete", "returning")
    pi.yard.ok("pi", "restore", session)
    said = pi.yard.ok("pi", "send", session, bash("pipeyard tool fx append -a path=x"), "--wait")
    assert "deny list" in said


@every_kind
def test_a_real_acp_agent_goes_on_once_its_request_is_answered(node, yard, kind):
    with scripted(yard, kind):
        yard.ok("agent", "create", "asker", "--kind", kind)
        approved, denied = approve_one_and_deny_another(yard, lambda command: f"[[run: {command}]]")
    assert approved["state"] == "done" and "The owner denied" in " ".join(denied["notices"])
