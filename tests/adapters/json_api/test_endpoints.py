"""The JSON API on a real front, for a token's bearer and for the owner."""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile

import httpx2
import pytest

from support import flaky, wait_for
from support.crew import Crew
from support.json_api import Api

pytestmark = pytest.mark.xdist_group("json-api")

REPORT = "\n".join(f"step {n} went well" for n in range(4000)) + "\nERROR: the disk is full\n"


@pytest.fixture(scope="module")
def crew(module_yard):
    module_yard.configure(
        servers={"fx": flaky(), "mapped": flaky()},
        mappings=[{"trigger": "tool:^mapped", "pipe": "upper"}],
        allow_commands=["sh"],
        pipes={
            "upper": [{"cmd": "tr", "args": ["a-z", "A-Z"]}],
            "slow": [
                {"cmd": "sh", "args": ["-c", "touch began; while [ ! -e go ]; do sleep 0.05; done; cat"]}
            ],
        },
        profiles={"reader": {"allow": ["fx.echo", "fx.where"], "ask": ["fx.where"]}},
    )
    return Crew(module_yard)


@pytest.fixture(scope="module")
def yard(crew):
    return crew.yard


@pytest.fixture(scope="module")
def api(yard):
    return Api.of_front(yard)


@pytest.fixture(scope="module")
def owner(yard):
    return Api.of_owner(yard)


@pytest.fixture(scope="module")
def reader(yard, api):
    return Api(api.url, yard.ok("tokens", "create", "reader").strip())


def test_a_tool_is_called_once_for_a_request_id(api):
    call = {"server": "fx", "tool": "echo", "arguments": {"text": "héllo"}, "request_id": "once"}
    first, second = api("call", **call), api("call", **call)
    assert (first["text"], first["replayed"], second["replayed"]) == ("héllo", False, True)
    receipt = api("receipt", request_id="once")
    assert (receipt["state"], receipt["outcome"]) == ("done", None)
    assert api.refusal("call", **call | {"arguments": {"text": "other"}}) == (409, "REQUEST_ID_CONFLICT")


@pytest.mark.parametrize(
    ("endpoint", "arguments", "expected"),
    [
        ("call", {"server": "fx", "tool": "fail", "arguments": {"text": "x"}}, (422, "TOOL_FAILED")),
        ("call", {"server": "fy", "tool": "echo"}, (404, "NOT_FOUND")),
        ("call", {"server": "fx"}, (400, "INVALID_ARGUMENT")),
        ("fifos.get", {"name": "nothing"}, (404, "EMPTY")),
        ("agent.list", {}, (404, "NOT_FOUND")),
        ("events", {}, (405, "INVALID_ARGUMENT")),
    ],
)
def test_an_error_has_a_code_and_a_fitting_status(api, endpoint, arguments, expected):
    assert api.refusal(endpoint, **arguments) == expected


def test_text_goes_through_a_pipe_and_a_fifo(api):
    api("fifos.put", name="box", text=api("pipes.run", pipe="upper", text="quiet")["text"])
    assert [(box["name"], box["messages"]) for box in api("fifos.list")] == [("box", 1)]
    assert api("fifos.get", name="box")["text"] == "QUIET"


def test_a_delivered_handoff_can_be_expanded(api):
    receipt = api("deliver", to="inbox", text=REPORT, budget=500)
    assert "the disk is full" in api("fifos.get", name="inbox")["text"]
    assert api("expand", ref=receipt["ref"]) == REPORT


@pytest.mark.parametrize(
    ("endpoint", "arguments"),
    [
        ("agents.create", {"name": "a", "folder": "/"}),
        ("agents.create", {"name": "a", "mode": "yolo"}),
        ("pipes.run", {"pipe": "upper", "text": "x", "manifest": "m.json"}),
        ("pipes.run", {"pipe": "upper", "text": "x", "context": {"cwd": "/", "env": {}}}),
        ("pipes.run", {"pipe": "upper", "text": "x", "vars": {"LD_PRELOAD": "x.so"}}),
    ],
)
def test_not_even_the_owner_chooses_what_runs_or_where(owner, endpoint, arguments):
    assert owner.refusal(endpoint, **arguments)[0] in (400, 403)


def test_a_token_reaches_sessions_only_after_a_grant(yard, api):
    assert api.refusal("agents.create", name="writer", kind="plain") == (403, "INVALID_OWNER_CONFIG")
    yard.ok("agent", "grant")
    api("agents.create", name="writer", kind="plain")
    positions = api("agents.follow", positions={"writer": None})["positions"]
    assert api("agents.ask", name="writer", text="[[say: hello]]", request_id="greet")["text"] == "hello"
    assert api("receipt", request_id="greet")["turn"]["answer"] == "hello"
    entries = api("agents.follow", positions=positions)["entries"]["writer"]
    assert [entry["event"]["type"] for entry in entries] == ["prompt", "text", "end"]
    assert [story["turn"]["answer"] for story in api("agents.read", name="writer")] == ["hello"]


def test_a_turn_that_is_stopped_gives_no_answer(owner, crew):
    owner("agents.create", name="slow", kind="plain")
    turn = owner("agents.send", name="slow", text="[[wait: never]]")
    wait_for(lambda: owner("agents.turn", id=turn["id"])["state"] == "running")
    assert owner.refusal("agents.answer", turn=turn["id"], timeout=0.5) == (504, "DEADLINE")
    owner("agents.stop", name="slow")
    assert owner.refusal("agents.answer", turn=turn["id"]) == (422, "TURN_STOPPED")


def test_a_profile_binds_its_token(reader):
    assert reader("call", server="fx", tool="echo", arguments={"text": "x"})["text"] == "x"
    assert reader.refusal("call", server="fx", tool="append", arguments={"path": "no"}) == (403, "DENIED")
    assert reader.refusal("pipes.run", pipe="upper", text="x") == (403, "DENIED")
    assert reader.refusal("fifos.put", name="box", text="x") == (403, "DENIED")
    tools = reader("servers.catalog", server="fx")["lists"]["tools/list"]
    assert {tool["name"] for tool in tools} == {"echo", "where"}


def test_only_the_owner_answers_an_approval(api, reader, owner):
    with ThreadPoolExecutor() as pool:
        call = pool.submit(reader, "call", server="fx", tool="where")
        (waiting,) = wait_for(lambda: owner("approvals.list"))
        assert api.refusal("approvals.approve", id=waiting["id"]) == (403, "DENIED")
        assert owner("approvals.approve", id=waiting["id"])["caller"] == "reader"
        assert call.result()["text"]


def test_the_owner_switches_restarts_and_reads_logs(owner):
    owner("servers.toggle", server="fx", enabled=False)
    assert {row["name"]: row["state"] for row in owner("servers.list")["servers"]}["fx"] == "disabled"
    owner("servers.toggle", server="fx", enabled=True)
    owner("call", server="fx", tool="echo", arguments={"text": "x"})
    with owner.events() as events:
        assert owner("workers.restart", worker="fx") == ["fx"]
        assert any(name == "worker" and data["name"] == "fx" for name, _, data in events)
    assert owner("workers.log", lines=1).count("\n") == 1


def test_a_revoked_token_loses_its_stream(yard, api, owner):
    brief = Api(api.url, yard.ok("tokens", "create", "brief", "--as", "reader").strip())
    brief("call", server="fx", tool="echo", arguments={"text": "x"})
    with brief.events() as events:
        yard.ok("tokens", "revoke", "brief")
        owner("workers.restart", worker="fx")
        assert list(events)[-1][2]["code"] == "UNKNOWN_TOKEN"


@pytest.mark.parametrize("request_id", [None, "outlasts"])
def test_leaving_cancels_work_unless_it_has_a_request_id(yard, api, request_id):
    for name in ("began", "go"):
        (yard.project / name).unlink(missing_ok=True)
    run = {"pipe": "slow", "text": "kept", "request_id": request_id}
    with pytest.raises(httpx2.ReadTimeout):
        api.http.post("pipes.run", json=run, timeout=1)
    if request_id:
        wait_for((yard.project / "began").exists)
        yard.write("go", "")
        wait_for(lambda: api("receipt", request_id=request_id)["state"] == "done")
        assert api("pipes.run", **run) == {"text": "kept", "replayed": True}
    else:
        yard.worker("pipe", inflight=0, queued=0)


@pytest.mark.parametrize("origin", ["https://example.com", "http://127.0.0.1:1", "null"])
def test_another_origin_is_refused(api, origin):
    response = api.http.post("health", headers={"origin": origin})
    assert (response.status_code, response.headers.get("access-control-allow-origin")) == (403, None)


def test_another_host_is_refused(api):
    assert api.http.post("health", headers={"host": "example.com"}).status_code == 421


def test_a_front_for_one_server_has_no_api(yard):
    assert Api.of_front(yard, "--server", "fx").refusal("pipes.list") == (404, "NOT_FOUND")


def test_the_owner_reads_and_streams_the_history_and_a_token_does_not(api, owner):
    with owner.events() as events, api.events() as plain:
        api("call", server="fx", tool="echo", arguments={"text": "recorded"}, request_id="recorded")
        ours = ((id, data) for _, id, data in events if data.get("request_id") == "recorded")
        id, record = next((id, data) for id, data in ours if data["outcome"] == "done")
        owner("workers.restart", worker="fx")
        assert "record" not in [
            name for name, _, _ in takewhile(lambda e: e[2].get("state") != "stopping", plain)
        ]
    with owner.events(after=int(id) - 1) as events:
        assert next(data for name, _, data in events if name == "record") == record
    assert owner("history.tree", id=record["id"])["record"]["target"] == "fx.echo"
    assert record in owner("history.query", target="fx.*")["records"]


def test_nodes_may_name_no_program_even_an_allowed_one(owner):
    assert (
        owner("pipes.run_nodes", nodes=[{"cmd": "upper"}, {"cmd": "sort"}], text="b\na\n")["text"] == "A\nB\n"
    )
    assert owner.refusal("pipes.run_nodes", nodes=[{"cmd": "sh", "args": ["-c", "id"]}], text="x") == (
        403,
        "DENIED",
    )


def test_a_mapping_shapes_a_tools_result_for_a_token_alone(api, owner):
    echo = {"server": "mapped", "tool": "echo", "arguments": {"text": "quiet"}}
    assert (api("call", **echo)["text"], owner("call", **echo)["text"]) == ("QUIET", "quiet")


@pytest.mark.parametrize(
    "flags", [("*",), ("http://a/path",), ("localhost:3000",), ("http://a", "--no-auth")]
)
def test_allow_origin_takes_one_origin_and_needs_a_token(yard, flags):
    assert "--allow-origin" in yard.fails(2, "serve", "--http", 0, "--allow-origin", *flags)


def test_a_stream_outlasts_the_supervisor_and_does_not_start_one(yard, owner):
    with owner.events() as events:
        yard.ok("down")
        time.sleep(2.5)  # two rounds of its looking for the journal
        assert owner("health")["status"] == "down"
        owner("fifos.put", name="later", text="x")
        assert any(name == "record" and data["target"] == "fifo:later" for name, _, data in events)
