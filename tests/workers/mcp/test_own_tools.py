"""Which of Pipeyard's own tools a model is offered."""

import json

import pytest

pytestmark = pytest.mark.xdist_group("own tools")

CONTEXT_PIPE = {
    *("pipe_run", "pipe_run_dynamic", "pipe_read_file", "pipe_analyze_file", "pipe_list_shadow_tools"),
    *("pipe_agent_handoff", "get_pipe_stats", "pipe_onboard", "list_pipes"),
}
ADMINISTRATION = {"pipe_verify", "pipe_audit_last", "pipe_install_aliases", "pipe_remove_aliases"}


@pytest.fixture(scope="module")
def yard(module_yard):
    module_yard.configure(profiles={"narrow": {"deny": ["fifo:*"]}})
    module_yard.ok("agent", "grant")
    module_yard.env["PIPEYARD_PI"] = "no-such-pi"
    return module_yard


@pytest.fixture(scope="module")
def client(yard):
    return yard.mcp()


def found(client):
    (names,) = json.loads(client.text("pipe_list_shadow_tools", {"server": "pipeyard"}))["names"].values()
    return set(names)


def pi_tools(client):
    return [name for name in client.tools() if name.startswith("pi_")]


def test_context_pipes_nine_are_listed_and_administration_is_not(client):
    assert set(client.tools()) & (CONTEXT_PIPE | ADMINISTRATION) == CONTEXT_PIPE


def test_a_model_finds_an_administrative_tool_and_calls_it(client):
    best = json.loads(client.text("pipe_list_shadow_tools", {"query": "check the config"}))["matches"][0]
    assert "no problems" in client.text("pipe_call_tool", {"server": best["server"], "tool": best["name"]})
    assert found(client) == ADMINISTRATION


def test_a_listed_tool_has_no_second_name_by_which_to_pass_a_hosts_rule(client):
    assert client.failure("pipe_call_tool", {"server": "pipeyard", "tool": "list_pipes"})


def test_a_limited_caller_neither_finds_nor_calls_the_owners_tools(yard):
    limited = yard.mcp("--as", "narrow")
    assert found(limited) == {"pipe_verify", "pipe_audit_last"}
    call = {"server": "pipeyard", "tool": "pipe_install_aliases"}
    assert limited.failure("pipe_call_tool", call).startswith("DENIED")


def test_without_pi_its_tools_are_not_listed_but_a_program_can_call_them(client):
    assert "agent_send" in client.tools() and not pi_tools(client)
    assert json.loads(client.text("pi_list"))["folders"] == [{"folder_id": "project"}]


def test_pis_tools_are_listed_where_pi_is_installed(yard):
    assert len(pi_tools(yard.mcp(env={"PIPEYARD_PI": "true"}))) == 8


def test_pis_tools_are_listed_under_a_named_owner_file(yard):
    assert len(pi_tools(yard.mcp("--owner", yard.folder / "yard/owner.json"))) == 8


def test_pis_tools_come_with_pis_settings_in_the_owner_file(yard, client):
    path = yard.folder / "yard/owner.json"
    starter = path.read_text()
    yard.write(path, json.loads(starter) | {"piArgs": ["--no-skills"]})
    try:
        assert len(pi_tools(client)) == 8
    finally:
        path.write_text(starter)
