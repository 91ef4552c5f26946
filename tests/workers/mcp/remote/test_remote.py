"""Remote servers: lost sessions, event streams, rate limits, redirects and proxies."""

import asyncio
import itertools
import time
from email.utils import formatdate

import httpx2 as httpx
import pytest
from fixtures.oauth_server import OAuthServer
from fixtures.remote_server import RemoteServer, event
from hypothesis import given
from hypothesis import strategies as st

from pipeyard.bus.contracts.mcp import RpcError
from pipeyard.bus.contracts.mcp_headers import flaw_in
from pipeyard.bus.errors import Fault
from pipeyard.bus.system import limits
from pipeyard.workers.mcp.relay.refusals import retry_after
from pipeyard.workers.mcp.relay.remote import Events
from support import wait_for
from support.servers import free_port, remote_sdk_server
from support.upstream import call, connected, log_in

pytestmark = pytest.mark.anyio


@pytest.fixture
def server(yard):
    with RemoteServer() as server, yard.entered():
        yard.configure(servers={"far": {"url": server.url}})
        yield server


def status(code, body=None, **headers):
    return lambda handler: handler.reply(code, body, **headers)


def stream(*events):
    return lambda handler: handler.stream(*events)


def late_answer(handler):
    handler.stream(event(handler.answer_to(handler.server.last_call)))


def gaps(times):
    return [later - earlier for earlier, later in itertools.pairwise(times)]


async def fault_of(work):
    with pytest.raises(Fault) as raised:
        await work
    return raised.value


@pytest.mark.parametrize("transport", ["streamable-http", "sse"])
def test_a_forgotten_session_is_renewed(yard, transport):
    port = free_port()
    process, url = remote_sdk_server(yard, transport, port)
    kind = "sse" if transport == "sse" else "http"
    yard.configure(
        servers={"sdk": {"url": url, "type": kind, "protocol": "legacy", "headers": {"X-Team": "${TEAM}"}}}
    )
    client = yard.mcp("--server", "sdk", env={"TEAM": "blue"})
    assert client.text("header", {"name": "x-team"}) == "blue"
    process.kill()
    process.wait()
    remote_sdk_server(yard, transport, port)
    if yard.workers("sdk")[0]["failures"]:  # it noticed, and may be cooling down by now
        yard.ok("restart", "sdk")
    assert client.text("header", {"name": "x-team"}) == "blue"


def test_a_call_is_not_given_up_when_the_stream_of_news_finds_the_session_forgotten(yard, server):
    def forgotten_during_the_call(handler):
        wait_for(lambda: server.times("tools/call"))
        handler.reply(404)

    def forgotten_after_the_renewal(handler):
        wait_for(lambda: len(server.times("initialize")) > 1)
        handler.reply(404)

    server.script = {
        "GET": [stream(b"retry: 1\n\n"), forgotten_during_the_call],
        "tools/call": [forgotten_after_the_renewal],
    }
    assert yard.ok("tool", "far", "work") == "done\n"
    assert (len(server.times("initialize")), yard.workers("far")[0]["failures"]) == (2, 0)


def test_an_unreachable_server_is_named_without_its_secret_path(yard):
    yard.configure(servers={"far": {"url": f"http://127.0.0.1:{free_port()}/s3cr3t/mcp"}})
    error = yard.fails(1, "tool", "far", "anything")
    assert "Cannot reach 127.0.0.1" in error and "s3cr3t" not in error


def test_only_a_call_that_surely_did_not_run_is_sent_again(yard, server):
    call = ("tool", "far", "work", "--request-id")
    server.script["tools/call"] = [status(303, location="/done")]
    for _ in range(2):
        assert "may have run" in yard.fails(3, *call, "redirected")
    assert len(server.times("tools/call")) == 1
    server.script["tools/call"] = [status(429, retry_after=600)]
    assert "Try again in 600 s" in yard.fails(1, *call, "throttled")
    server.script |= {"tools/call": [status(404)], "initialize": [status(503)]}  # the renewal fails once
    assert yard.ok(*call, "throttled") == "done\n"


@pytest.mark.parametrize("code", [200, 202, 302, 303, 500, 502, 503, 504, 524])
async def test_after_these_statuses_a_call_may_have_run(server, code):
    server.script["tools/call"] = [status(code, location="/mcp")]
    fault = await fault_of(call("far", "work"))
    assert (fault.code, fault.untouched, len(server.times("tools/call"))) == ("OUTCOME_UNKNOWN", False, 1)


@pytest.mark.parametrize("code", [301, 401, 403, 413, 501])
async def test_after_these_statuses_nothing_ran(server, code):
    server.script["tools/call"] = [status(code)]
    fault = await fault_of(call("far", "work"))
    assert fault.untouched and str(code) in fault.message


async def test_a_calls_own_error_about_a_session_is_no_lost_session(server):
    error = {"code": -32602, "message": "Unknown browser session id"}
    server.script["tools/call"] = [
        lambda handler: handler.reply(400, {"jsonrpc": "2.0", "id": handler.message["id"], "error": error})
    ]
    with pytest.raises(RpcError, match="browser session"):
        await call("far", "work")


async def test_a_redirect_is_followed_only_within_the_origin(server):
    with RemoteServer() as other:
        server.script["tools/call"] = [
            status(307, location="/mcp/"),
            status(307, location=f"{other.url}/s3cr3t"),
        ]
        fault = await fault_of(call("far", "work"))
        assert other.base in fault.message and "s3cr3t" not in fault.message
        assert (len(server.times("tools/call")), other.seen) == (2, [])


@pytest.mark.parametrize("code", [429, 503])
async def test_a_throttled_call_is_sent_again_when_the_server_says(server, code):
    server.script["tools/call"] = [status(code, retry_after=1)]
    assert await call("far", "work") == "done"
    assert min(gaps(server.times("tools/call"))) >= 0.99


async def test_a_wait_beyond_the_callers_deadline_fails_at_once(server):
    server.script["tools/call"] = [status(429, retry_after=30)]
    fault = await fault_of(call("far", "work", seconds=20))
    assert (fault.code, fault.untouched) == ("BUSY", True)


async def test_a_server_that_throttles_for_good_gets_five_tries(server):
    server.script["tools/call"] = [status(429, retry_after=0.01)] * 9
    assert (await fault_of(call("far", "work"))).code == "BUSY"
    assert len(server.times("tools/call")) == 5


async def test_a_throttled_probe_is_not_taken_for_silence(server, monkeypatch):
    monkeypatch.setenv("PI_MCP_PROTOCOL_PROBE_TIMEOUT_MS", "1500")
    server.script["server/discover"] = [status(429, retry_after=2)]
    assert await call("far", "work") == "done"
    assert len(server.times("server/discover")) == 2


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("7", 7), (formatdate(1090, usegmt=True), 90), ("soon", None), ("-1", None), ("", None)],
)
def test_retry_after_is_seconds_or_a_date_on_the_servers_clock(text, seconds):
    headers = {"retry-after": text, "date": formatdate(1000, usegmt=True)}
    assert retry_after(httpx.Response(429, headers=headers)) == seconds


async def test_a_job_is_polled_for_as_long_as_it_takes(server):
    server.script = {"tools/call": [stream(b"id: 1\nretry: 60\ndata:\n\n")], "resume": [stream()] * 12}
    server.script["resume"].append(late_answer)
    assert await call("far", "work") == "done"
    assert min(gaps(server.times("resume"))) >= 0.05 and len(server.times("tools/call")) == 1


async def test_a_long_pause_that_the_server_asks_for_is_kept(server, monkeypatch):
    pauses, sleep = [], asyncio.sleep

    async def note_long_pauses(seconds):
        pauses.append(seconds)
        await sleep(seconds if seconds < 1 else 0)

    monkeypatch.setattr(asyncio, "sleep", note_long_pauses)
    server.script = {
        "tools/call": [stream(b"id: 1\nretry: 15000\n\n")],
        "resume": [status(429, retry_after=40)],
    }
    server.script["resume"] += [status(502), late_answer]
    assert await call("far", "work") == "done"
    assert [seconds for seconds in pauses if seconds >= 1] == [15, 40, 15]


@pytest.mark.parametrize("code", [401, 404, 405])
async def test_a_job_that_cannot_be_resumed_may_have_run(server, code):
    server.script = {"tools/call": [stream(b"id: 1\nretry: 1\n\n")], "resume": [status(code)]}
    fault = await fault_of(call("far", "work"))
    assert (fault.code, fault.untouched) == ("OUTCOME_UNKNOWN", False)


async def test_lists_are_doubted_after_an_outage_of_the_stream_of_news(server):
    server.script["GET"] = [status(502), stream()]
    news = asyncio.Queue()
    async with connected("far") as peer:
        peer.on_message = lambda method, *_: news.put_nowait(method)
        while await news.get() != "notifications/tools/list_changed":
            pass
        assert len(server.times("GET")) >= 2


@pytest.mark.parametrize(("size", "fits"), [(3 << 20, True), (5 << 20, False)])
async def test_an_event_has_the_size_limit_of_a_message(server, monkeypatch, size, fits):
    def big_answer(handler):
        result = {"content": [{"type": "text", "text": "x" * size}]}
        handler.stream(event({"jsonrpc": "2.0", "id": handler.message["id"], "result": result}))

    monkeypatch.setitem(limits._read, "MAX_MESSAGE_BYTES", 4 << 20)
    server.script["tools/call"] = [big_answer]
    if fits:
        assert len(await call("far", "work")) == size
    else:
        assert "PIPEYARD_MAX_MESSAGE_BYTES" in (await fault_of(call("far", "work"))).message


@given(st.sampled_from([b"\n", b"\r\n", b"\r"]), st.integers(1, 40))
async def test_events_do_not_depend_on_line_ends_chunks_or_the_charset(end, size):
    data = b"\xef\xbb\xbfid: 7\n: hi\ndata: a\xe2\x80\xa8\ndata:b\n\nevent: endpoint\ndata: /x\n\nid: 8\ndata: torn"
    data = data.replace(b"\n", end)

    async def chunks():
        for start in range(0, len(data), size):
            yield data[start : start + size]

    headers, events = {"content-type": "text/event-stream; charset=latin-1"}, Events()
    response = httpx.Response(
        200, headers=headers, content=chunks(), request=httpx.Request("GET", "http://localhost")
    )
    found = [each async for each in events.read(response)]
    assert (found, events.last_id) == ([("message", b"a\xe2\x80\xa8\nb"), ("endpoint", b"/x")], "7")


def test_a_silent_stream_is_unresponsive_and_then_reconnected_under_a_steady_load(yard):
    with RemoteServer(sse=True) as server:
        yard.configure(servers={"far": {"url": server.url, "type": "sse", "timeout": 3}})
        client = yard.mcp("--server", "far")
        assert client.text("work") == "done"
        server.mute()
        states = set()
        while len(server.outboxes) == 1:  # calls overlap, so the worker is never idle
            client.begin("work")
            states.update(worker["state"] for worker in yard.workers("far"))
            time.sleep(1)
        assert "unresponsive" in states
        assert client.text("work") == "done"


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "all_proxy"])
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
async def test_no_proxy_sees_a_login_or_a_call_on_this_machine(yard, monkeypatch, variable, host):
    with OAuthServer() as server, RemoteServer() as proxy, yard.entered():
        server.url = server.url.replace("127.0.0.1", host)
        yard.configure(servers={"far": {"url": server.url}})
        monkeypatch.setenv(variable, proxy.base)
        await log_in("far")
        assert (await call("far", "who"), proxy.seen) == ("ann read", [])


async def test_other_hosts_are_reached_through_the_proxy(yard, server, monkeypatch):
    yard.configure(servers={"far": {"url": "http://server.invalid/mcp"}})
    monkeypatch.setenv("HTTP_PROXY", server.base)
    assert await call("far", "work") == "done"


def marked(kind="string", header="Region"):
    return {"type": kind, "x-mcp-header": header}


@pytest.mark.parametrize(
    ("properties", "valid"),
    [
        ({"a": marked(), "b": {"properties": {"c": marked(["integer", "null"], "Other")}}}, True),
        ({"x-mcp-header": {"type": "object", "default": {"x-mcp-header": ""}}}, True),
        ({"a": marked(header="")}, False),
        ({"a": marked(header="two words")}, False),
        ({"a": marked(), "b": marked(header="REGION")}, False),
        ({"a": marked("number")}, False),
        ({"a": marked("null")}, False),
        ({"a": {"items": marked()}}, False),
        ({"a": {"anyOf": [{"properties": {"b": marked()}}]}}, False),
    ],
)
def test_marks_for_headers_follow_the_specification(properties, valid):
    assert (flaw_in({"properties": properties}) is None) == valid
