"""The released MCP tools, HTTP routes and Python functions."""

import json
import re

import httpx2 as httpx
import pytest

from support.lines import LineClient
from support.released import INITIALIZE, RECORDING, SURFACE
from support.servers import free_port, listens
from support.waiting import wait_for

pytestmark = pytest.mark.xdist_group("released fronts")


def accepted(schema, path):
    """A line for each argument, type and choice that a schema takes."""
    choices = schema.get("anyOf") or schema.get("oneOf") or [schema]
    lines = {path}
    for choice in choices:
        types = choice.get("type", [])
        lines |= {f"{path}: {kind}" for kind in ([types] if isinstance(types, str) else types)}
        lines |= {f"{path} = {value}" for value in choice.get("enum", [])}
        for name, inner in choice.get("properties", {}).items():
            lines |= accepted(inner, f"{path}.{name}")
            lines |= set() if name in choice.get("required", []) else {f"{path}.{name} is optional"}
        if choice.get("items"):
            lines |= accepted(choice["items"], f"{path}[]")
    return lines


@pytest.fixture(scope="module")
def clients(shared, shared_pi):
    owner = shared_pi.owner()
    pi_serve = LineClient(shared.start("pi", "serve", owner)).initialize()
    return {"serve": shared.mcp(), "serve --owner": shared.mcp("--owner", owner), "pi serve": pi_serve}


@pytest.mark.parametrize("front", ["serve", "serve --owner", "pi serve"])
def test_every_tool_takes_what_it_took_and_requires_no_more(clients, front):
    tools = clients[front].tools()
    if front == "serve --owner":
        tools = {name: tool for name, tool in tools.items() if name.startswith("pi_")}
    SURFACE.holds(
        f"tools of {front}", set().union(*(accepted(t["inputSchema"], name) for name, t in tools.items()))
    )
    released = set(SURFACE.facts[f"tools of {front}"])
    required = {
        f"{name}.{argument}"
        for name in released & set(tools)
        for argument in tools[name]["inputSchema"].get("required", [])
    }
    assert required <= released


CALLS = {
    "list_pipes": ({"config_path": "pipes.json"}, "upper"),
    "pipe_run": ({"pipe_name": "greet", "input_text": "", "vars": {"WHO": "you"}}, "hello you"),
    "pipe_run_dynamic": ({"nodes_json": '[{"cmd": "sort"}]', "input_text": "b\na\n"}, "a\nb"),
    "pipe_read_file": (
        {"path": "pipes.json", "pipe_name": "upper", "start_line": 2, "end_line": 2},
        "SERVERS",
    ),
    "pipe_analyze_file": ({"path": "pipes.json"}, "bytes"),
    "pipe_agent_handoff": ({"output": "a", "pipe_name": "upper", "from_agent": "x", "to_agent": "y"}, "A"),
    "get_pipe_stats": ({}, ""),
    "pipe_audit_last": ({"limit": 1}, ""),
    "pipe_verify": ({}, "flaky"),
    "pipe_list_shadow_tools": ({"query": "echo"}, "flaky"),
    "pipe_call_tool": ({"server": "flaky", "tool": "echo", "arguments": {"text": "hi"}}, "hi"),
    "pipe_onboard": ({"environment": "cursor"}, ".cursor"),
    "pipe_install_aliases": ({"shells": "bash"}, "bashrc"),
    "pipe_remove_aliases": ({}, ""),
    "run": ({"script": "upper", "stdin": "a"}, "A"),
}


@pytest.mark.parametrize("tool", CALLS)
def test_a_released_tool_call_works(clients, tool):
    arguments, wanted = CALLS[tool]
    assert wanted in clients["serve"].text(tool, arguments)


def test_the_fifo_tools(clients):
    client = clients["serve"]
    SURFACE.keeps_keys("fifo_put", json.loads(client.text("fifo_put", {"name": "box", "text": "hi"})))
    assert client.text("fifo_get", {"name": "box", "wait": 5}) == "hi"


def test_pipe_expand(clients):
    client, log = clients["serve"], "".join(f"INFO step {n} went well\n" for n in range(3000))
    short = client.text("pipe_run", {"pipe_name": "standard-distill", "input_text": log})
    ref = re.search(r"\b[0-9a-f]{12}\b", short)[0]
    assert "step 1500 " in client.text("pipe_expand", {"ref": ref, "lines": "1501-1501"})


@pytest.mark.parametrize(("front", "prefix"), [("pi serve", ""), ("serve --owner", "pi_")])
def test_the_results_of_the_session_tools(clients, front, prefix):
    """The tools that would start Pi give the receipts that test_released_bus.py holds."""

    def call(tool, **arguments):
        result = clients[front].call(prefix + tool, arguments)
        SURFACE.keeps_keys(f"result of {tool}", result)
        return result["structuredContent"]

    session = call("create", folder_id="project", request_id=f"{prefix}create")["session_id"]
    assert call("list", query=session)["sessions"]
    call("read", session_id=session)
    call("stop", session_id=session, request_id=f"{prefix}stop")
    call("delete", session_id=session, request_id=f"{prefix}delete")


def test_a_session_tools_error_begins_with_the_bare_code(clients):
    assert re.fullmatch("[A-Z_]+", clients["pi serve"].failure("read", {"session_id": "ps_" + "0" * 32}))


@pytest.fixture(scope="module")
def web(shared):
    base = shared.http()
    bearer = {"authorization": f"Bearer {(shared.state / 'http-token').read_text().strip()}"}
    with httpx.Client(base_url=base, headers=bearer, trust_env=False, timeout=60) as client:
        yield client


@pytest.mark.parametrize(
    ("path", "tool"), [("/mcp", "pipe_run"), ("/mcp/", "run"), ("/servers/flaky/mcp", "echo")]
)
def test_an_mcp_route_opens_serves_and_ends_a_session(web, path, tool):
    plain = {"accept": "application/json"}
    session = {"mcp-session-id": web.post(path, json=INITIALIZE, headers=plain).headers["mcp-session-id"]}
    listed = web.post(path, json={"jsonrpc": "2.0", "id": 2, "method": "tools/list"}, headers=plain | session)
    assert tool in [entry["name"] for entry in listed.json()["result"]["tools"]]
    assert web.delete(path, headers=session).is_success


def test_health(web):
    SURFACE.keeps_keys("GET /health", web.get("/health").raise_for_status().json())
    assert web.head("/health").status_code == 200


def test_metrics_keep_their_names_and_types(web, clients):
    clients["serve"].text("list_pipes")
    SURFACE.holds("GET /metrics", set(re.findall(r"^# TYPE (.*)", web.get("/metrics").text, re.MULTILINE)))


@pytest.mark.parametrize(
    ("method", "path", "headers", "status"),
    [
        ("GET", "/no/such/path", {}, 404),
        ("POST", "/health", {}, 405),
        ("GET", "/metrics", {"authorization": "Bearer wrong"}, 401),
        ("POST", "/mcp", {"origin": "https://example.com"}, 403),
        ("POST", "/mcp", {"host": "example.com"}, 421),
    ],
)
def test_refusals_keep_their_status(web, method, path, headers, status):
    assert web.request(method, path, headers=headers).status_code == status


def test_pi_serve_listens_where_its_owner_file_says(shared, shared_pi):
    port, token = free_port(), shared.write(shared.folder / "pi-token", "secret\n")
    shared.start(
        "pi", "serve", shared_pi.owner(name="http.json", http={"port": port, "tokenFile": str(token)})
    )
    wait_for(lambda: listens(port), 60)
    headers = {"x-pi-bridge-token": "secret", "accept": "application/json"}
    reply = httpx.post(
        f"http://127.0.0.1:{port}/mcp", json=INITIALIZE, headers=headers, trust_env=False, timeout=60
    )
    assert "result" in reply.json()


SIGNATURES = """
import inspect, json, pipeyard

def parameters(function):
    return [
        [p.name, p.kind.name, "required" if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
        if p.kind != p.VAR_KEYWORD
    ]

exports = {name: getattr(pipeyard, name) for name in pipeyard.__all__}
print(json.dumps({name: parameters(value) if callable(value) else [] for name, value in exports.items()}))
"""


def test_python_exports_keep_their_signatures(shared):
    exports = json.loads(shared.ok("-c", SIGNATURES, program=[shared.python]))
    if RECORDING:
        SURFACE.record("python", {name: list(map(" ".join, given)) for name, given in exports.items()})
    for name, released in SURFACE.facts["python"].items():
        now = list(map(" ".join, exports[name]))
        positional = [parameter for parameter in released if "POSITIONAL" in parameter]
        assert now[: len(positional)] == positional and set(released) <= set(now), name
        assert not [parameter for parameter in set(now) - set(released) if parameter.endswith(" required")], (
            name
        )


USES = """
import asyncio, json, pipeyard
from pipeyard import Fault, apipe, apipe_agent_handoff, pipe, pipe_agent_handoff

assert pipe("a", "upper") == pipe("a", tool_name="Bash") == asyncio.run(apipe("a", "upper")) == "A"
assert pipe_agent_handoff("a", "upper") == asyncio.run(apipe_agent_handoff("a", "upper", "x", "y")) == "A"
assert pipe("a", "no-such-pipe") == "a"
assert json.loads(pipe_agent_handoff("a", to_agent="inbox", deliver=True))["status"] == "delivered"
pipe("a", "upper", request_id="python", timeout=60)
try:
    pipe("b", "upper", request_id="python")
except Fault as fault:
    print(fault.code, bool(fault.message), type(pipeyard.__version__).__name__)
"""


def test_a_released_python_program_works(shared):
    assert shared.ok("-c", USES, program=[shared.python]) == "REQUEST_ID_CONFLICT True str\n"
