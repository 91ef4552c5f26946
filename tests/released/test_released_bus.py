"""Every released route and op, sent as a client in another language sends them. Such a client is the owner."""

import base64
import json
import os
import re

import httpx2 as httpx
import pytest
from fixtures.oauth_server import OAuthServer

from support.released import SURFACE, RawBus
from support.servers import lines_of, odd

pytestmark = pytest.mark.xdist_group("released bus")

LOG = "".join(f"INFO step {n} went well\n" for n in range(3000)).encode()


@pytest.fixture(scope="module")
def bus(shared, shared_pi):
    shared.ok("up")
    with RawBus(shared) as client:
        yield client


@pytest.fixture
def context(shared, bus):
    return {"cwd": str(shared.project), "env": shared.env}


@pytest.fixture
def ask(bus, context):
    """Sends an op in the project's context, and holds the keys of its reply to the record."""

    def ask(route, op, *blobs, label="", on_note=None, **body):
        reply = bus.call(route, op, {"context": context} | body, *blobs, on_note=on_note)
        SURFACE.keeps_keys(f"bus {route} {op} {label}".strip(), reply.body)
        return reply

    return ask


def route_of(bus, context, server="flaky"):
    """JSON has the route's bytes in base64."""
    route = bus.call("config", "directory", {"context": context}).body["servers"][server]["route"]
    return route | {"config": base64.b64decode(route["config"])}


def call_tool(bus, route, name, arguments, **fields):
    params = json.dumps({"name": name, "arguments": arguments}).encode()
    return bus.begin(route, f"tools/call:{name}", {}, params, **fields)


@pytest.fixture
def server(bus, context):
    """The route of a server that is running."""
    route = route_of(bus, context)
    assert bus.call(route, "catalog").body
    return route


# The supervisor


def test_status(bus, server):
    status = bus.call(None, "status", {"usage": True}).body
    status["workers"] = [worker for worker in status["workers"] if worker["key"] == server["key"]]
    SURFACE.keeps_keys("bus status", status | {"recent_errors": status["recent_errors"][:0]})


def test_events_stand_until_cancelled(bus, server):
    id = bus.begin(None, "events", {"backlog": True}, standing=True)
    SURFACE.keeps_keys("bus events", json.loads(bus.receive("note", id=id)[1][0]))
    bus.send({"type": "cancel", "id": id})


def test_a_ticket_replays_and_has_a_receipt(bus, shared, server):
    effect, ticket = shared.folder / "effect", {"caller": "local", "id": "once", "digest": "d"}
    first, again, other = (
        bus.end(call_tool(bus, server, "append", {"path": str(effect)}, ticket=ticket | {"digest": digest}))
        for digest in "dde"
    )
    assert (again.blob, again.header["replayed"], lines_of(effect)) == (first.blob, True, ["ran"])
    assert other.code == "REQUEST_ID_CONFLICT"
    receipt = bus.call(None, "receipt", {"id": "once", "caller": "local"})
    SURFACE.keeps_keys("bus receipt", receipt.body)
    assert (receipt.body["state"], receipt.frames[1:]) == ("done", first.frames)


def test_restart(bus, server):
    def process():
        return json.loads(bus.end(call_tool(bus, server, "where", {})).blob)["content"]

    before = process()
    SURFACE.keeps_keys("bus restart", bus.call(None, "restart", {"key": server["key"], "grace": 5}).body)
    assert process() != before


def test_a_released_worker_is_not_started_for_a_request_that_says_so(bus, server):
    assert bus.call(None, "release", {"key": server["key"], "grace": 5}).body == {}
    refused = bus.call(server, "catalog", start=False)
    assert (refused.code, refused.header["error"]["untouched"]) == ("NOT_RUNNING", True)


def test_a_process_claims_a_route_and_serves_it(bus, shared):
    route = {"key": "mine", "kind": "mine", "name": "mine"}
    with RawBus(shared) as worker:
        own = {
            "generation": worker.call(None, "claim", {"route": route, "pid": os.getpid()}).body["generation"]
        }
        worker.send({"type": "hello", "key": "mine"} | own)
        id = bus.begin(route, "double", 21)
        request, frames = worker.receive("request")
        assert (request["op"], frames) == ("double", [b"21"])
        worker.send({"type": "reply", "id": request["id"]} | own, b"42")
        assert bus.end(id).body == 42
        assert bus.call(None, "release", {"key": "mine", "grace": 1}).body == {}


def test_cancel(bus, shared, server):
    id = call_tool(bus, server, "append", {"path": str(shared.folder / "slow"), "seconds": 600})
    bus.send({"type": "cancel", "id": id})
    assert bus.end(id).code == "CANCELLED"


def test_a_header_that_cannot_be_read(bus):
    bus.send({"type": "no such type"})
    assert bus.end(0).code == "BAD_MESSAGE"


def test_every_field_of_a_request_and_a_route_and_unknown_ones_too(bus, context):
    route = {
        "key": "own",
        "kind": "pipe",
        "name": "own",
        "config": b"",
        "idle": 1,
        "boot": 60,
        "concurrency": 2,
    }
    route |= {"max_rss": 0, "revive": False, "client": bus.name, "family": "f", "revision": "1", "scope": "s"}
    fields = {"timeout": 60, "repeat": 1, "start": True, "standing": False, "nested": False, "trace": "t"}
    reply = bus.call(route, "run", {"context": context, "pipe": "upper"}, b"a", **fields, unknown=1)
    assert reply.blob == b"A"


# config


@pytest.mark.parametrize("op", ["directory", "menu", "offers", "catalog", "inventory", "servers", "verify"])
def test_questions_about_the_config(ask, server, op):
    assert ask("config", op, server="flaky", fresh=True).body


def test_schema(bus):
    assert "pipes" in bus.call("config", "schema").body["properties"]


def test_plan(ask):
    planned = ask("config", "plan", server="flaky", tool="big", pairs=[["size", "3"]], arguments={})
    assert planned.body["arguments"] == {"size": 3}


def test_toggle(ask, bus, context, server):
    for action, exposure in (("disable", "hidden"), ("enable", "deferred")):
        ask("config", "toggle", action=action, server="flaky", tool="noisy")
        assert (
            bus.call("config", "servers", {"context": context}).body["servers"][0]["tools"]["noisy"]
            == exposure
        )


def test_trust_decides_what_a_served_context_sees(ask, bus, context):
    for revoke in (True, False):
        ask("config", "trust", revoke=revoke)
        served = bus.call("config", "directory", {"context": context | {"served": True}}).body
        assert ("flaky" in served["servers"]) != revoke


def test_a_bare_context_runs_an_untrusted_projects_config(bus, shared, context):
    shared.write(shared.folder / "other/pipes.json", {"pipes": [{"name": "p", "nodes": [{"cmd": "sort"}]}]})
    body = {"context": context | {"cwd": str(shared.folder / "other")}, "pipe": "p"}
    assert bus.call("pipe", "run", body, b"b\na\n").blob == b"a\nb\n"


# pipe and script


def test_a_bare_context_runs_any_program_and_a_models_does_not(bus, context):
    body = {"context": context, "nodes": '[{"cmd": "sh", "args": ["-c", "echo $HOME"]}]', "no_input": True}
    assert bus.call("pipe", "run", body, b"").blob.decode().strip() == context["env"]["HOME"]
    assert bus.call("pipe", "run", body | {"context": context | {"model": True}}, b"").code == "DENIED"


def test_run(ask):
    fields = {
        "tool": "t",
        "agent": "a",
        "vars": {"WHO": "you"},
        "manifest": None,
        "verbose": True,
        "keep": True,
    }
    ran = ask("pipe", "run", b"", pipe="greet", no_input=True, lenient=False, preview_over=None, **fields)
    assert ran.blob == b"hello you\n"
    assert ran.notes and all(isinstance(json.loads(note[0]), str) for note in ran.notes)


def test_a_lenient_run_says_why_it_changed_nothing(ask):
    ran = ask("pipe", "run", b"a", label="lenient", nodes='[{"cmd": "false"}]', lenient=True)
    assert ran.body["changed"] is False


def test_a_handoff_is_delivered(bus, context):
    body = {"context": context, "handoff": True, "agent": "a", "deliver_to": "inbox"}
    SURFACE.keeps_keys("the receipt of a handoff", json.loads(bus.call("pipe", "run", body, b"news").blob))


def test_expand_and_stats(ask, bus, context):
    distilled = bus.call("pipe", "run", {"context": context, "pipe": "standard-distill"}, LOG).blob
    ref = re.search(r"\b[0-9a-f]{12}\b", distilled.decode())[0]
    assert bus.call("pipe", "expand", {"ref": ref, "lines": "", "search": "", "pointer": None}).blob == LOG
    stats = bus.call("pipe", "stats", {"session_id": None, "last_hours": 1}).body
    SURFACE.holds("bus pipe stats", set(stats))


def test_shape(ask):
    result = json.dumps({"content": [{"type": "text", "text": "a"}]}).encode()
    assert ask("pipe", "shape", result, tool="Bash").body["content"][0]["text"] == "A"


def test_sh(ask):
    ran = ask("script", "sh", b"a", script="upper; echo aside >&2")
    assert (ran.body, ran.blob) == ("aside\n", b"A")


def test_filter(bus):
    assert (
        bus.call("script", "filter", {"argv": ["grep", "b"], "ok_exit_codes": [0]}, b"a\nb\n").blob == b"b\n"
    )


# fifo


def test_a_message_is_put_listed_and_taken(ask):
    ask("fifo", "put", b"\xffdata", name="box", token="once:put")
    assert "box" in [row["name"] for row in ask("fifo", "list").body]
    taken = ask(
        "fifo", "get", name="box", token="once:get", wait=5, pid=os.getpid(), on_note=lambda _: b"null"
    )
    assert taken.blob == taken.notes[0][1] == b"\xffdata"


def test_an_empty_fifo(bus, context):
    assert bus.call("fifo", "get", {"context": context, "name": "none", "token": "id:none"}).code == "EMPTY"


# hosts


def test_hook(ask):
    payload = {"hook_event_name": "PostToolUse", "tool_name": "Bash", "tool_input": {"command": "make"}}
    payload["tool_response"] = {"stdout": "ok", "stderr": "", "interrupted": False, "isImage": False}
    assert b'"OK"' in ask("hosts", "hook", json.dumps(payload).encode(), host="claude-code").blob


def test_onboard(ask):
    report = ask("hosts", "onboard", hosts=["cursor"], folder=None, remove=False, dry_run=True)
    assert ".cursor" in report.body["diff"]


def test_aliases(ask):
    assert "mcp-pipe" in ask("hosts", "aliases", shells=["bash"], remove=False, dry_run=True).body["diff"]


@pytest.mark.parametrize(
    ("route", "name", "arguments"),
    [
        ("config", "list_pipes", {}),
        ("pipe", "pipe_run", {"pipe_name": "upper", "input_text": "a"}),
        ("script", "run", {"script": "echo a"}),
        ("fifo", "fifo_put", {"name": "tools", "text": "a"}),
        ("hosts", "pipe_remove_aliases", {}),
        ("history", "pi_list", {"query": "no such title"}),
    ],
)
def test_each_route_runs_its_mcp_tools(ask, route, name, arguments):
    assert not ask(route, "tool", name=name, arguments=arguments, request_id=None, nonce="n").body["isError"]


# mcp and login


def test_a_tool_call_gives_a_verdict_and_the_servers_result(bus, server):
    reply = bus.end(call_tool(bus, server, "echo", {"text": "hi"}))
    assert not reply.body.get("error")
    assert json.loads(reply.blob) == {"content": [{"type": "text", "text": "hi"}], "isError": False}


def test_any_mcp_method_is_relayed(bus, server):
    reply = bus.call(server, "no/such/method", {"session": "s", "capabilities": {}, "meta": {}}, b"{}")
    assert (reply.body["error"], json.loads(reply.blob)["code"]) == (True, -32601)


def test_catalog(bus, server):
    SURFACE.keeps_keys("bus mcp catalog", bus.call(server, "catalog").body)


def test_notify(bus, server):
    assert (
        bus.call(server, "notify", {"jsonrpc": "2.0", "method": "notifications/roots/list_changed"}).body
        is None
    )


def test_watch(bus, server):
    id = bus.begin(server, "watch", {"asker": {}, "uris": []}, standing=True)
    assert json.loads(bus.receive("note", id=id)[1][0])["method"] == "pipeyard/watching"
    bus.send({"type": "cancel", "id": id})


def test_a_new_client_is_offered_the_repeatable_ops(shared, server):
    with RawBus(shared) as bus:
        call_tool(bus, server, "echo", {"text": "hi"})
        offer = bus.receive("offer")[0]
    assert offer["key"] == server["key"] and "tools/call:echo" in offer["repeatable"]


def test_a_queued_request_is_held_under_a_ticket(bus, shared, context):
    config = shared.write("narrow.json", {"servers": {"narrow": odd(max_concurrency=1)}})
    route = route_of(bus, context | {"config": str(config)}, "narrow")
    ids = [call_tool(bus, route, "wait", {"gate": "/never"}) for _ in range(2)]
    assert {"caller", "id", "digest"} <= set(bus.receive("held", id=ids[1])[0]["ticket"])
    for id in ids:
        bus.send({"type": "cancel", "id": id})


def test_login_and_logout(bus, shared, context):
    def visit(frames):
        httpx.get(json.loads(frames[0]), follow_redirects=True, trust_env=False, timeout=60)

    with OAuthServer() as vault:
        config = shared.write("vault.json", {"servers": {"vault": {"url": f"{vault.base}/mcp"}}})
        body = {"context": context | {"config": str(config)}, "server": "vault"}
        login = {"key": f"login:{bus.name}", "kind": "login", "name": "login", "client": bus.name}
        route = route_of(bus, body["context"], "vault")
        assert bus.call(login, "login", body, on_note=visit).body["key"] == route["key"]
        assert b"let in" in bus.end(call_tool(bus, route, "secret", {})).blob
        route = route_of(bus, body["context"], "vault")  # each login has its own worker
        assert bus.call(login, "logout", body).body["key"] == route["key"]


# history


@pytest.fixture
def command(ask):
    return lambda name, **arguments: (
        ask("history", "command", label=name, name=name, arguments=arguments).body
    )


@pytest.fixture
def session(command, shared):
    return command("create", folder_id=str(shared.project))["session_id"]


def test_front(ask):
    assert "send" in [tool["definition"]["name"] for tool in ask("history", "front").body["tools"]]


def test_a_bare_context_drives_a_session_with_no_owner_file(ask, command, session):
    assert (
        ask("history", "send", session_id=session, text="hi", request_id="hi", wait=True).blob == b"echo: hi"
    )
    assert ask("history", "last_answer", session_id=session).blob == b"echo: hi"
    assert command("bash", session_id=session, command="echo a")["output"] == "a\n"
    assert command("read", session_id=session, view="status")["activity"]["idle"]
    assert command("list", query=session)["sessions"][0]["session_id"] == session
    assert command("send", session_id=session, text="more")["disposition"] == "started"
    assert command("stop", session_id=session)["acknowledgement"] == "idle"


def test_a_session_is_deleted_and_restored(command, session):
    path = command("locate", session_id=session)["path"]
    token = command("delete", session_id=session)["restore_token"]
    assert session in [row["session_id"] for row in command("trash")["sessions"]]
    assert command("restore", target=token)["session_id"] == session
    assert os.path.exists(path)


def test_a_released_session_takes_no_prompt_until_it_is_reset(bus, context, command, session):
    command("release", session_id=session)
    assert bus.call("history", "send", {"context": context, "session_id": session, "text": "a"}).code
    command("reset", session_id=session)


def test_install(command):
    assert command("install", remove=False, dry_run=True)["changes"]


# The Python client


CLIENT = """
import json
from pipeyard.bus.client import Client
from pipeyard.bus.context import Context, service
from pipeyard.bus.errors import Fault

with Client() as bus:
    context, notes = Context.current(bus.name), []
    body = {"context": context, "nodes": '[{"cmd": "sh", "args": ["-c", "tr a-z A-Z"]}]', "verbose": True}
    ran = bus.call(service("pipe"), "run", body, b"a", on_note=notes.append, timeout=60, repeat=1)
    assert (ran.blob, ran.frames[1], ran.replayed, bool(notes)) == (b"A", b"A", False, True)
    for kind, op in (("config", "directory"), ("fifo", "list"), ("history", "front")):
        bus.call(service(kind), op, {"context": Context(context.cwd, context.env)}).json()
    assert bus.call(service("hosts"), "aliases", {"context": context, "shells": ["sh"], "dry_run": True}).json()["diff"]
    try:
        bus.call(service("pipe"), "expand", {"ref": "0" * 12})
    except Fault as fault:
        print(fault.code)
print(json.dumps(sorted(Client().call(None, "status", {"usage": False}, start=False).json())))
"""


def test_the_released_python_client(shared, bus):
    code, keys = shared.ok("-c", CLIENT, program=[shared.python]).splitlines()
    assert code == "NOT_FOUND" and {"supervisor", "workers"} <= set(json.loads(keys))


@pytest.mark.parametrize("op", ["down", "upgrade"])
def test_the_supervisor_answers_just_before_it_exits(shared, op):
    shared.ok("up")
    with RawBus(shared) as bus:
        pid = bus.call(None, "status", {"usage": False}).body["supervisor"]["pid"]
        assert bus.call(None, op, {"grace": 0.5}).body["pid"] == pid
