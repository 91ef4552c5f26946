"""A profile binds its caller by every way in, and nothing that the caller can say lifts it."""

import json
import sys

import httpx2
import pytest

from support import flaky, wait_for

pytestmark = pytest.mark.xdist_group("profiles")

RULE = 'by "fx.append" in its deny list'
APPEND = {"type": "mcp", "server": "fx", "tool": "append", "input_key": "path"}
PROFILES = {
    "reviewer": {"deny": ["fx.append", "pipe:secret", "fifo:private*"]},
    "reader": {"allow": ["fx.echo"]},
    "anything": {},
}
CONFIG = {
    "servers": {"fx": flaky(exposure="direct")},
    "pipes": {
        "write": [APPEND],
        "outer": [{"type": "pipe", "cmd": "secret"}],
        "secret": [{"cmd": "touch", "args": ["forbidden"]}],
        "shell": [{"cmd": "sh", "args": ["-c", 'pipeyard tool fx append -a "path=$(cat)"']}],
    },
    "mappings": [{"trigger": "tool:^Write$", "pipe": "write"}, {"trigger": "tool:^spy$", "pipe": "secret"}],
    "fifos": {"jobs": {"server": "fx", "tool": "append", "input_key": "path"}, "private": {"pipe": "outer"}},
    "profiles": PROFILES,
}


@pytest.fixture
def yard(module_yard):
    module_yard.configure(**CONFIG)
    (module_yard.folder / "yard/pipes.json").unlink(missing_ok=True)
    yield module_yard
    assert not (module_yard.project / "forbidden").exists()


@pytest.fixture(scope="module")
def front(module_yard):
    module_yard.configure(**CONFIG)
    return module_yard.http()


@pytest.fixture(scope="module")
def served(module_yard):
    module_yard.configure(**CONFIG)
    return module_yard.mcp("--as", "reviewer")


def as_(profile):
    return {"PIPEYARD_AS": profile}


def said(done):
    return done.out + done.err


def post(url, token, method, params=None, session=None):
    headers = {"authorization": f"Bearer {token}", "accept": "application/json"}
    headers |= {"mcp-session-id": session} if session else {}
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params or {}}
    return httpx2.post(f"{url}/mcp", json=message, headers=headers, timeout=60, trust_env=False)


def open_session(url, token):
    return post(url, token, "initialize", {"protocolVersion": "2025-11-25"}).headers["mcp-session-id"]


def by_flag(yard, profile, path, _):
    return said(yard.run("tool", "fx", "append", "-a", f"path={path}", "--as", profile))


def by_variable(yard, profile, path, _):
    return said(yard.run("tool", "fx", "append", "-a", f"path={path}", env=as_(profile)))


def by_combined_view(yard, profile, path, _):
    client = yard.mcp("--as", profile)
    calls = [
        ("fx__append", {"path": path}),
        ("pipe_call_tool", {"server": "fx", "tool": "append", "arguments": {"path": path}}),
        ("pipe_run", {"pipe_name": "write", "input_text": path}),
        ("pipe_run_dynamic", {"nodes_json": json.dumps([APPEND]), "input_text": path}),
        ("run", {"script": f"fx.append path={path}"}),
    ]
    texts = [client.call(*call)["content"][0]["text"] for call in calls]
    return next((text for text in texts if RULE not in text), RULE)


def by_single_view(yard, profile, path, _):
    return yard.mcp("--server", "fx", env=as_(profile)).call("append", {"path": path})["content"][0]["text"]


def by_http(yard, profile, path, fixture):
    url, token = fixture("front"), yard.ok("tokens", "create", profile).strip()
    call = {"name": "fx__append", "arguments": {"path": path}}
    return post(url, token, "tools/call", call, open_session(url, token)).json()["result"]["content"][0][
        "text"
    ]


def by_python(yard, profile, path, _):
    code = f"import pipeyard; pipeyard.pipe({path!r}, 'write')"
    return said(yard.run("-c", code, program=[sys.executable], env=as_(profile)))


def by_pipe(yard, profile, path, _):
    return said(yard.run("run", "write", "--as", profile, stdin=path))


def by_a_pipes_program(yard, profile, path, _):
    return said(yard.run("run", "shell", "--as", profile, stdin=path))


def by_dynamic_pipe(yard, profile, path, _):
    return said(yard.run("run-dynamic", json.dumps([APPEND]), "--as", profile, stdin=path))


def by_handoff(yard, profile, path, _):
    return said(yard.run("handoff", "--from", "Write", "--as", profile, stdin=path))


def by_script(yard, profile, path, _):
    return said(yard.run("sh", f"fx.append path={path}", "--as", profile))


def by_bound_fifo(yard, profile, path, _):
    yard.ok("fifo", "put", "jobs", "--as", profile, stdin=path)
    return said(yard.run("fifo", "get", "jobs.failed" if profile == "reviewer" else "jobs.out", "--wait", 60))


def by_hook(yard, profile, path, _):
    payload = {"tool_name": "mcp__other__tool", "tool_response": path, "cwd": str(yard.project)}
    yard.configure(**CONFIG | {"mappings": [{"trigger": "default", "pipe": "write"}]})
    return said(yard.run("hook", "claude-code", stdin=json.dumps(payload), env=as_(profile)))


WAYS_IN = [way for name, way in list(globals().items()) if name.startswith("by_")]


@pytest.mark.parametrize("way", WAYS_IN)
def test_a_denied_tool_does_not_run_and_the_error_names_the_rule(yard, way, request):
    assert RULE in way(yard, "reviewer", "forbidden", request.getfixturevalue)


@pytest.mark.parametrize("way", WAYS_IN)
def test_the_same_way_reaches_the_tool_under_a_profile_that_allows_it(yard, way, request):
    heard = way(yard, "anything", way.__name__, request.getfixturevalue)
    assert (yard.project / way.__name__).exists(), heard


@pytest.mark.parametrize(
    "command",
    [
        ("run", "secret"),
        ("run", "outer"),
        ("handoff", "--from", "spy"),
        ("run-dynamic", '[{"cmd": "secret"}]'),
        ("sh", "secret"),
    ],
    ids=" ".join,
)
def test_a_denied_pipe_does_not_run_however_it_is_chosen(yard, command):
    assert 'by "pipe:secret"' in yard.run(*command, "--as", "reviewer", stdin="x").err


@pytest.mark.parametrize(
    "command",
    [("fifo", "put", "private"), ("fifo", "get", "private.out", "--request-id", "g"), ("sh", "private")],
    ids=" ".join,
)
def test_a_denied_fifo_can_be_neither_written_nor_read(yard, command):
    assert 'by "fifo:private*"' in yard.fails(1, *command, "--as", "reviewer", stdin="x")


def test_what_is_denied_is_absent_from_the_combined_list_and_from_search(yard, served):
    tools = served.tools()
    assert "fx__echo" in tools and not {"fx__append", "pipe_onboard"} & set(tools)
    assert "secret" not in tools["pipe_run"]["inputSchema"]["properties"]["pipe_name"]["enum"]
    found = served.text("pipe_list_shadow_tools") + served.text("pipe_list_shadow_tools", {"query": "append"})
    assert "echo" in found and '"append"' not in found and '"secret"' not in found


def test_with_an_allow_list_the_other_lists_show_only_what_it_names(yard):
    assert list(yard.mcp("--server", "fx", "--as", "reader").tools()) == ["echo"]
    assert [tool["name"] for tool in yard.json("tool", "fx", "--as", "reader")] == ["echo"]
    assert yard.json("list", "--as", "reader")["pipes"] == yard.json("fifo", "ls", "--as", "reader") == []


def test_an_allow_list_also_covers_other_methods_and_our_own_reading_of_files(yard):
    single, combined = yard.mcp("--server", "fx", "--as", "reader"), yard.mcp("--as", "reader")
    assert "fx.resources/read" in single.request("resources/read", {"uri": "file:///x"})["error"]["message"]
    assert "pipeyard.pipe_read_file" in combined.failure("pipe_read_file", {"path": "pipes.json"})


def test_our_own_tools_are_bound_too(yard, served):
    assert "owner alone" in served.failure("pipe_install_aliases")
    assert "fifo:private*" in served.failure("fifo_get", {"name": "private.out"})


@pytest.mark.parametrize(
    "command",
    [
        "trust",
        "servers enable fx append",
        "onboard cursor",
        "aliases install",
        "login fx",
        "tokens create anything",
        "tokens list",
        "approvals",
        "restart directory",
        "down",
        "down directory",
    ],
)
def test_the_owners_commands_are_refused_to_a_profile(yard, command):
    assert "for the owner alone" in yard.fails(1, *command.split(), env=as_("anything"))


def test_a_dynamic_pipe_cannot_run_a_program_for_a_profile(yard):
    nodes = '[{"cmd": "touch", "args": ["forbidden"]}]'
    assert "allow_commands" in yard.fails(1, "run-dynamic", nodes, "--as", "reviewer", stdin="x")
    yard.configure(**CONFIG, allow_commands=["touch"])
    assert "pipe:dynamic" in yard.fails(1, "run-dynamic", nodes, "--as", "reader", stdin="x")


def test_a_profile_cannot_be_traded_for_a_wider_one(yard):
    append = ("tool", "fx", "append", "-a", "path=forbidden", "--as", "anything")
    assert RULE in yard.fails(1, *append, env=as_("reviewer"))


def test_a_config_of_its_own_does_not_lift_an_inherited_limit(yard):
    other = yard.write(
        yard.folder / "mine/pipes.json", {"servers": {"alias": flaky()}, "profiles": {"reviewer": {}}}
    )
    append = ("tool", "alias", "append", "-a", f"path={yard.project}/forbidden", "--config", other)
    assert "not trusted" in yard.fails(1, *append, env=as_("reviewer"))


def test_a_project_can_only_tighten_the_users_profile(yard):
    yard.write(
        yard.folder / "yard/pipes.json",
        {"profiles": {"reader": {"deny": ["fx.echo"]}, "anything": {"allow": ["fx.*"]}}},
    )
    assert "yard/pipes.json" in yard.fails(1, "tool", "fx", "echo", "-a", "text=x", "--as", "reader")
    assert "project/pipes.json" in yard.fails(1, "tool", "fx", "where", "--as", "reader")
    assert "allow list" in yard.fails(1, "run", "write", "--as", "anything", stdin="forbidden")


@pytest.mark.parametrize("name", ["reviewr", ""])
def test_a_name_that_is_no_profile_is_refused(yard, name):
    assert "There is no profile" in yard.fails(
        1, "tool", "fx", "append", "-a", "path=forbidden", "--as", name
    )


def test_an_untrusted_folders_profile_is_not_in_reach_of_a_server(yard):
    other = yard.write(yard.folder / "clone/pipes.json", {"profiles": {"helper": {}}}).parent
    assert "pipeyard trust" in yard.fails(1, "serve", "--as", "helper", cwd=other)


@pytest.mark.parametrize(
    ("profile", "complaint"),
    [
        ({"denny": ["fx.append"]}, "Did you mean 'deny'"),
        ({"deny": "fx.append"}, "Expected array"),
        ({"deny": ["fx"]}, 'write "fx.*"'),
        ({"deny": ["pipes:secret"]}, "names nothing"),
        ({"deny": ["fx.append "]}, "space"),
    ],
)
def test_a_profile_with_a_mistake_is_refused_and_spoils_no_other(yard, profile, complaint):
    yard.configure(**CONFIG | {"profiles": PROFILES | {"odd": profile}})
    error = yard.fails(2, "tool", "fx", "append", "-a", "path=forbidden", "--as", "odd")
    assert complaint in error and "pipes.json:" in error
    assert yard.ok("tool", "fx", "echo", "-a", "text=x", "--as", "reader") == "x\n"


def test_a_list_that_stands_twice_is_refused(yard):
    yard.write("pipes.json", '{"profiles": {"odd": {"deny": ["pipe:*"], "deny": []}}}')
    assert "profiles.odd.deny: This key stands twice" in yard.fails(2, "list", "--as", "odd")
    assert "stands twice" in yard.run("verify").out


def test_a_mistyped_profile_stops_python_and_withholds_what_a_hook_must_filter(yard):
    strict = {"name": "write", "nodes": [{"cmd": "cat"}], "on_error": "fail"}
    yard.configure(**CONFIG | {"pipes": [strict], "mappings": [{"trigger": "default", "pipe": "write"}]})
    payload = {"tool_name": "mcp__a__b", "tool_response": "a secret", "cwd": str(yard.project)}
    assert "withheld" in yard.ok("hook", "claude-code", stdin=json.dumps(payload), env=as_("reviewr"))
    yard.configure(**CONFIG)
    assert "NOT_FOUND: There is no profile" in by_python(yard, "reviewr", "forbidden", None)


def test_an_mcp_client_gets_the_default_profile_and_follows_its_changes(yard):
    client = yard.mcp()
    assert "fx__append" in client.tools()
    yard.configure(**CONFIG | {"profiles": {"default": {"deny": ["fx.append"]}}})
    assert RULE in client.failure("fx__append", {"path": "forbidden"})
    client.heard("notifications/tools/list_changed")
    yard.ok("tool", "fx", "append", "-a", "path=by-the-owner")
    yard.configure(**CONFIG)
    client.text("fx__append", {"path": "loosened"})


def test_a_broken_config_does_not_lift_the_default_profile(yard):
    yard.write(yard.folder / "yard/pipes.json", {"servers": {"fx": flaky()}})
    yard.write("pipes.json", '{"profiles": {"default": {"deny": ["fx.append"]}')
    assert "pipes.json:1" in yard.mcp("--server", "fx").failure("append", {"path": "forbidden"})


def test_named_callers_have_their_own_request_ids(yard):
    for flags, text in [
        ((), "owner"),
        (("--as", "reviewer"), "reviewer"),
        (("--as", "anything"), "anything"),
    ]:
        assert yard.ok("tool", "fx", "echo", "-a", f"text={text}", "--request-id", "1", *flags) == f"{text}\n"
        assert text in yard.ok("receipt", "1", *flags)
        yard.ok("fifo", "put", "notes", "--request-id", "2", *flags, stdin=text)
        assert yard.ok("fifo", "get", "notes", "--request-id", "3", *flags) == text


def test_a_denial_leaves_the_request_id_free(yard):
    run = ("run", "write", "--as", "reviewer", "--request-id", "later")
    yard.fails(1, *run, stdin="later")
    yard.configure(**CONFIG | {"profiles": {"reviewer": {}}})
    yard.ok(*run, stdin="later")


def test_a_token_is_stored_hashed_and_ends_when_it_is_revoked(yard, front):
    token = yard.ok("tokens", "create", "nightly", "--as", "reader").strip()
    assert {"name": "nightly", "profile": "reader"}.items() <= yard.json("tokens", "list")[-1].items()
    assert token not in (yard.folder / "yard/tokens.json").read_text()
    session = open_session(front, token)
    assert post(front, token, "tools/list", session=session).status_code == 200
    yard.ok("tokens", "revoke", "nightly")
    assert post(front, token, "tools/list", session=session).status_code == 401


def test_a_token_cannot_borrow_anothers_http_session(yard, front):
    owners = open_session(front, (yard.state / "http-token").read_text().strip())
    token = yard.ok("tokens", "create", "borrower", "--as", "reader").strip()
    assert post(front, token, "tools/list", session=owners).status_code == 404


def test_a_token_needs_a_profile_that_exists(yard):
    assert "Did you mean 'reviewer'" in yard.fails(1, "tokens", "create", "reviewr")


def test_a_message_that_is_denied_does_not_hold_up_a_bound_fifo(yard):
    yard.ok("fifo", "put", "jobs", "--as", "reviewer", stdin="forbidden")
    yard.ok("fifo", "put", "jobs", stdin="behind-it")
    wait_for((yard.project / "behind-it").exists)
    assert yard.ok("fifo", "get", "jobs.failed") == "forbidden"
    yard.ok("fifo", "get", "jobs.out", "--wait", 60)


def test_a_revoked_tokens_open_stream_ends(yard, front):
    token = yard.ok("tokens", "create", "listener", "--as", "reader").strip()
    headers = {"authorization": f"Bearer {token}", "mcp-session-id": open_session(front, token)}
    with httpx2.stream("GET", f"{front}/mcp", headers=headers, timeout=60, trust_env=False) as stream:
        assert stream.status_code == 200
        yard.ok("tokens", "revoke", "listener")
        assert b"data:" not in stream.read()


def test_a_resource_that_may_not_be_read_may_not_be_watched(yard):
    single = yard.mcp("--server", "fx", "--as", "reader")
    refusal = single.request("resources/subscribe", {"uri": "file:///x"})["error"]["message"]
    assert "denies fx.resources/read" in refusal
