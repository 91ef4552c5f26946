"""Every view shows a caller only what it may read."""

import json
import sys

import httpx2
import pytest

from support import Yard, flaky, wait_for
from support.crew import Crew
from support.json_api import Api

pytestmark = pytest.mark.xdist_group("views")

PROFILES = {
    "denied": {"deny": ["agent:hidden*", "vault.*", "pipe:vault*"]},
    "narrow": {"allow": ["open.echo", "agent:shown"]},
}
# The names of what is denied, the running prompt, and the failed server's last words.
PRIVATE = ("hidden", "vault", "the plan", "FLAKY_API_KEY")


@pytest.fixture(scope="module")
def yard(module_yard):
    """The session `hidden` is at work, the server `vault` has failed, and the pipe `vaulted` has run."""
    module_yard.env["PIPEYARD_COOL_DOWN_SECONDS"] = "600"
    module_yard.configure(
        servers={"open": flaky(), "vault": flaky("--die-at-boot")},
        pipes={"vaulted": [{"cmd": "cat"}]},
        mappings=[{"trigger": "tool:x", "pipe": "vaulted"}],
        profiles=PROFILES,
    )
    crew = Crew(module_yard)
    crew.ask(crew.hire(name="shown"), "hello")
    crew.send(crew.hire(name="hidden"), "the plan [[hang]]")
    module_yard.ok("tool", "open", "echo", "-a", "text=x")
    module_yard.ok("run", "vaulted", stdin="x")
    module_yard.fails(1, "tool", "vault")
    wait_for(lambda: all(word in module_yard.ok("status") for word in PRIVATE))
    module_yard.private = (*PRIVATE, crew.row("hidden")["id"])
    return module_yard


@pytest.fixture(scope="module")
def api(yard):
    """With the front's own token, which has neither a profile nor a grant."""
    return Api.of_front(yard)


@pytest.fixture(scope="module")
def denied(yard, api):
    return Api(api.url, yard.ok("tokens", "create", "denied").strip())


def leaked(yard, text):
    return [word for word in yard.private if word in str(text)]


def page(api, path):
    headers = {"authorization": f"Bearer {api.token}"}
    return httpx2.get(api.url + path, headers=headers, timeout=60, trust_env=False).raise_for_status().text


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize(
    "command", ["status --json", "health", "servers --json", "list --json", "verify", "stats", "agent list"]
)
def test_a_command_leaves_out_what_the_profile_denies(yard, command, profile):
    done = yard.run(*command.split(), "--as", profile)
    assert done.code == 0 and not leaked(yard, done.out + done.err)


@pytest.mark.parametrize("profile", PROFILES)
def test_status_keeps_what_the_profile_allows(yard, profile):
    names = [line.split()[0] for line in yard.ok("status", env={"PIPEYARD_AS": profile}).splitlines() if line]
    assert {"open", "shown"} <= set(names)


def test_metrics_leave_out_what_the_profile_denies(yard):
    metrics = yard.ok("metrics", "--as", "denied")
    assert 'worker="open"' in metrics and not leaked(yard, metrics)


def test_events_past_and_new_leave_out_what_the_profile_denies(yard):
    events, seen = yard.start("events", "--backlog", "--json", "--as", "denied"), []
    seen.append(json.loads(events.stdout.readline()))
    yard.run("restart", "vault")
    yard.ok("restart", "open")
    while (seen[-1]["name"], seen[-1]["generation"]) != ("open", 2):
        seen.append(json.loads(events.stdout.readline()))
    assert not leaked(yard, seen)


def test_a_token_sees_nothing_that_its_profile_denies(yard, denied):
    views = [denied("status"), denied("health"), denied("servers.list"), denied("pipes.list")]
    views += [page(denied, "/health"), page(denied, "/metrics")]
    assert "open" in str(views) and not leaked(yard, views)


def test_without_a_grant_a_session_has_figures_but_no_name_folder_or_words(yard, api):
    sessions = [worker for worker in api("status")["workers"] if worker["kind"] == "acp"]
    assert len(sessions) == 2 and any(worker["busy"] for worker in sessions)
    assert not any(word in str(sessions) for word in ("hidden", "shown", "the plan", str(yard.project)))


def test_an_mcp_client_hears_of_no_server_or_pipe_that_is_denied(yard):
    client = yard.mcp("--as", "denied")
    heard = [client.tools(), client.failure("pipe_call_tool", {"server": "none", "tool": "x"})]
    heard += map(client.text, ("pipe_list_shadow_tools", "list_pipes", "pipe_verify", "pipe_audit_last"))
    assert "Servers: open." in str(heard) and not leaked(yard, heard)


def test_a_denied_server_is_not_started_to_list_it(yard):
    assert 'by "vault.*"' in yard.fails(1, "tool", "vault", "--as", "denied")


def test_logs_are_for_the_owner_alone(yard):
    assert "for the owner alone" in yard.fails(1, "logs", "vault", env={"PIPEYARD_AS": "denied"})
    code = "import pipeyard; print(pipeyard.Yard(profile='denied').workers.log('vault'))"
    assert "for the owner alone" in yard.fails(1, "-c", code, program=[sys.executable])


def test_a_token_cannot_read_the_owners_error_in_a_receipt(yard, api):
    yard.fails(1, "tool", "open", "fail", "-a", "text=the plan", "--request-id", "mine")
    receipt = api("receipt", request_id="mine")
    assert receipt["state"] == "failed" and not leaked(yard, receipt)


def test_looking_under_a_profile_starts_no_supervisor(tmp_path):
    idle = Yard(tmp_path)
    try:
        idle.configure(profiles=PROFILES)
        assert idle.run("health", "--as", "denied").code == 2 and not idle.status()["supervisor"]
    finally:
        idle.close()
