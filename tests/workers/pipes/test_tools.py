"""Pipes, as a model uses them over MCP."""

import json
import re

import pytest

from support import flaky
from support.servers import lines_of

UPPER = {"cmd": "tr", "args": ["a-z", "A-Z"]}
LONG = "".join(f"line {n} of a long and even text\n" for n in range(1, 2001))
CONTEXT_PIPE = {
    "list_pipes": "config_path",
    "pipe_list_shadow_tools": "config_path",
    "pipe_verify": "config_path",
    "pipe_run": "pipe_name! input_text! vars manifest_path config_path",
    "pipe_run_dynamic": "nodes_json! input_text! allow_shell config_path",
    "pipe_read_file": "path! pipe_name start_line end_line config_path",
    "pipe_analyze_file": "path! config_path",
    "pipe_agent_handoff": "output pipe_name from_agent to_agent",
    "get_pipe_stats": "session_id last_hours config_path",
    "pipe_audit_last": "limit",
    "pipe_onboard": "environment target_dir",
    "pipe_install_aliases": "shells",
    "pipe_remove_aliases": "",
}


@pytest.fixture(scope="module")
def client(module_yard):
    module_yard.configure(pipes={"upper": [UPPER]})
    return module_yard.mcp()


@pytest.mark.xdist_group("pipe tools")
class TestContextPipesTools:
    def test_an_optional_argument_may_be_null(self, client):
        assert client.text("pipe_run", {"pipe_name": "upper", "input_text": "a", "vars": None}) == "A"

    @pytest.mark.parametrize(("name", "arguments"), CONTEXT_PIPE.items(), ids=list(CONTEXT_PIPE))
    def test_each_keeps_its_name_and_arguments(self, client, name, arguments):
        found = json.loads(client.text("pipe_list_shadow_tools", {"query": name}))["matches"]
        schema = (client.tools().get(name) or next(t for t in found if t["name"] == name))["inputSchema"]
        assert set(arguments.replace("!", "").split()) <= set(schema["properties"])
        assert set(schema.get("required", [])) == set(re.findall(r"(\w+)!", arguments))

    def test_the_pipes_are_offered_as_choices(self, client):
        pipe_name = client.tools()["pipe_run"]["inputSchema"]["properties"]["pipe_name"]
        assert pipe_name["enum"] == ["upper", "standard-distill", "semantic-refinery"]

    def test_the_config_is_listed_and_verified(self, client):
        assert "upper" in client.text("list_pipes")
        assert "no problems" in client.text("pipe_verify")

    def test_a_run_shows_in_the_stats_the_audit_and_the_dashboard(self, client):
        client.text("pipe_run", {"pipe_name": "upper", "input_text": "a"})
        assert "pipe upper" in client.text("get_pipe_stats", {"last_hours": 1})
        assert json.loads(client.text("pipe_audit_last"))["pipe"] == "upper"
        dashboard = client.result("prompts/get", {"name": "pipe_dashboard"})
        assert "upper" in dashboard["messages"][0]["content"]["text"]

    def test_a_missing_argument_is_named(self, client):
        assert "input_text" in client.failure("pipe_run", {"pipe_name": "upper"})

    def test_a_misspelt_pipe_gets_a_suggestion(self, client):
        assert "Did you mean 'upper'" in client.failure("pipe_run", {"pipe_name": "uper", "input_text": "a"})

    def test_an_unknown_tool_is_a_protocol_error(self, client):
        assert client.request("tools/call", {"name": "pipe_rnu"})["error"]["code"] == -32602


def test_a_request_id_in_meta_runs_a_pipe_once(yard):
    yard.configure(pipes={"count": [{"cmd": "sh", "args": ["-c", "echo ran >> runs; cat"]}]})
    call = ("pipe_run", {"pipe_name": "count", "input_text": "a"}, "id-1")
    assert yard.mcp().text(*call) == yard.mcp().text(*call) == "a"
    assert lines_of(yard.project / "runs") == ["ran"]


def test_a_failed_handoff_returns_the_original_unless_the_pipe_forbids_it(yard):
    broken = [{"cmd": "false"}]
    pipes = [{"name": "soft", "nodes": broken}, {"name": "redact", "nodes": broken, "on_error": "fail"}]
    yard.configure(pipes=[*pipes, {"name": "outer", "nodes": [{"type": "pipe", "cmd": "redact"}]}])
    client = yard.mcp()
    text, remark = client.call("pipe_agent_handoff", {"output": "secret", "pipe_name": "soft"})["content"]
    assert text["text"] == "secret" and "status 1" in remark["text"]
    for name in ("redact", "outer"):
        assert "secret" not in client.failure("pipe_agent_handoff", {"output": "secret", "pipe_name": name})
    yard.write("pipes.json", '{"pipes": [{"name": "redact", "on_error": "fail" "nodes": []}]}')
    assert "pipes.json:1" in client.failure("pipe_agent_handoff", {"output": "secret"})


def test_reading_stays_inside_the_roots_and_expanding_is_never_distilled(yard):
    yard.configure(authorized_roots=["app"], mappings=[{"trigger": "default", "pipe": "standard-distill"}])
    yard.write("app/long.txt", LONG)
    (yard.project / "app/link").symlink_to(yard.write("app-other/secret", "s"))
    client = yard.mcp()
    for path in ("app-other/secret", "app/../app-other/secret", "app/link"):
        assert "outside the allowed folders" in client.failure("pipe_read_file", {"path": path})
        assert "outside the allowed folders" in client.failure("pipe_analyze_file", {"path": path})
    assert "semantic-refinery" in client.text("pipe_analyze_file", {"path": "app/long.txt"})
    assert (
        client.text("pipe_read_file", {"path": "app/long.txt", "start_line": 2000})
        == LONG.splitlines(True)[-1]
    )
    ref = re.search(r"pipeyard expand (\w+)", client.text("pipe_read_file", {"path": "app/long.txt"}))[1]
    assert client.text("pipe_expand", {"ref": ref}) == LONG


def test_a_clients_roots_are_readable(yard):
    note = yard.write(yard.folder / "else where/note", "from afar")
    client = yard.serve().initialize(roots={})
    call = client.begin("pipe_read_file", {"path": str(note)})
    client.write(
        {
            "jsonrpc": "2.0",
            "id": client.heard("roots/list")["id"],
            "result": {"roots": [{"uri": note.parent.as_uri()}]},
        }
    )
    assert client.answer_to(call)["result"]["content"][0]["text"] == "from afar"


@pytest.fixture
def model(yard):
    chosen = {"name": "chosen", "vars": {"PROGRAM": "cat", "WORD": "w"}, "nodes": [{"cmd": "${PROGRAM}"}]}
    yard.configure(
        pipes=[{"name": "upper", "nodes": [UPPER]}, chosen],
        servers={"flaky": flaky()},
        allow_commands=["echo"],
    )
    return yard.mcp(env={"SECRET": "hush"})


def test_a_models_dynamic_pipe_may_use_only_what_the_config_allows(model):
    def run(*nodes):
        result = model.call(
            "pipe_run_dynamic", {"nodes_json": json.dumps(nodes), "input_text": "a", "allow_shell": True}
        )
        return result["content"][0]["text"]

    assert (
        run({"cmd": "upper"}, {"cmd": "distill"}, {"server": "flaky", "tool": "echo", "input_key": "text"})
        == "A"
    )
    assert run({"cmd": "echo", "args": ["${SECRET}"]}) == "${SECRET}\n"
    refused = [
        {"cmd": "/bin/sh"},
        {"cmd": "./echo"},
        {"cmd": "touch", "type": "validator"},
        {"cmd": "rules", "type": "script"},
        {"cmd": "echo", "tee": {"path": "written"}},
        {"cmd": "echo", "condition": "artifact:exists:/etc/passwd"},
    ]
    for node in refused:
        assert run(node).startswith("DENIED"), node


def test_a_models_arguments_widen_nothing(yard, model):
    other = yard.write(
        yard.folder / "other/pipes.json", {"pipes": [{"name": "chosen", "nodes": [{"cmd": "id"}]}]}
    )
    call = {"pipe_name": "chosen", "input_text": "a"}
    widening = [
        {"vars": {"PROGRAM": "id"}},
        {"vars": {"LD_PRELOAD": "x"}},
        {"vars": {"UNDECLARED": "x"}},
        {"config_path": str(other)},
        {"manifest_path": "pipes.json"},
        {"manifest_path": str(yard.folder / "out.json")},
    ]
    for extra in widening:
        assert model.failure("pipe_run", call | extra).startswith("DENIED"), extra
    assert (
        model.text(
            "pipe_run",
            call | {"vars": {"WORD": "x"}, "config_path": "pipes.json", "manifest_path": "run.json"},
        )
        == "a"
    )


def test_a_models_config_path_neither_trusts_the_project_nor_drops_its_roots(yard):
    user = yard.write(yard.home / ".mcp-pipe.json", {"pipes": [{"name": "env", "nodes": [{"cmd": "env"}]}]})
    clone = yard.write(yard.home / "clone/.env", "PLANTED=1\n").parent
    call = {"pipe_name": "env", "input_text": "a", "config_path": str(user)}
    assert "PLANTED" not in yard.mcp(cwd=clone).text("pipe_run", call)
    (clone / ".git").mkdir()
    assert "PLANTED" not in yard.mcp("--config", user, cwd=clone).text("pipe_run", call)
    yard.configure(authorized_roots=["docs"])
    assert "DENIED" in yard.mcp().failure("pipe_read_file", {"path": "pipes.json", "config_path": str(user)})


def test_a_variable_cannot_choose_the_program_of_an_inner_pipe(yard):
    outer = {"name": "outer", "vars": {"TOOL": "cat"}, "nodes": [{"type": "pipe", "cmd": "inner"}]}
    yard.configure(pipes=[outer, {"name": "inner", "nodes": [{"cmd": "${TOOL}"}]}])
    call = {"pipe_name": "outer", "input_text": "id", "vars": {"TOOL": "sh"}}
    assert "decides what runs" in yard.mcp().failure("pipe_run", call)


def test_an_untrusted_projects_redaction_is_not_passed_over(yard):
    pipes = [{"name": "redact", "on_error": "fail", "nodes": [UPPER]}]
    yard.configure(trusted=False, pipes=pipes, mappings=[{"trigger": "default", "pipe": "redact"}])
    assert "pipeyard trust" in yard.mcp().failure("pipe_agent_handoff", {"output": "secret"})


def test_a_host_that_starts_us_in_the_root_folder_gets_the_configs_folder(yard):
    config = yard.configure(trusted=False, servers={"flaky": flaky()})
    yard.write("wide.txt", "é".encode("utf-16"))
    client = yard.mcp("--config", config, cwd="/")
    assert json.loads(client.text("pipe_call_tool", {"server": "flaky", "tool": "where"}))["cwd"] == str(
        yard.project
    )
    assert "DENIED" in client.failure("pipe_read_file", {"path": "/etc/passwd"})
    assert client.text("pipe_read_file", {"path": str(yard.project / "wide.txt")}) == "é"
