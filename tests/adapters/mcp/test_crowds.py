"""Many clients, slow clients and departed clients cost the others nothing."""

import http.client
import json
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import pytest

from pipeyard.bus.contracts.held_notes import HeldNotes
from support import FIXTURES, Yard, wait_for
from support.servers import journal, lines_of, odd
from support.waiting import gone
from support.yard import PIPEYARD

FLOOD = {"command": [sys.executable, "-S", str(FIXTURES / "flood_server.py")]}
HEADERS = {"accept": "application/json, text/event-stream", "content-type": "application/json"}


class Visitor:
    """An HTTP client of the older protocol that never sends DELETE."""

    def __init__(self, url, path="/mcp"):
        self.connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)
        self.path, self.headers = path, dict(HEADERS)
        opened = self.post("initialize", {"protocolVersion": "2025-11-25", "capabilities": {}})
        assert opened.status == 200, opened.read()
        opened.read()
        self.headers["mcp-session-id"] = opened.headers["mcp-session-id"]

    def post(self, method, params):
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        self.connection.request("POST", self.path, body, self.headers)
        return self.connection.getresponse()

    def result(self, method, params):
        return messages_of(self.post(method, params))[-1]["result"]

    def text(self, tool, /, **arguments):
        result = self.result("tools/call", {"name": tool, "arguments": arguments})
        assert not result.get("isError"), result
        return result["content"][0]["text"]

    def close(self):
        self.connection.close()


def messages_of(response):
    body = response.read()
    return list(map(json.loads, re.findall(rb"^data: (.*)$", body, re.MULTILINE) or [body]))


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    """A front for 20 servers, which may have only 64 requests on the bus, and 16 workers."""
    yard = Yard(tmp_path_factory.mktemp("crowds"))
    yard.env |= {"PIPEYARD_MAX_INFLIGHT": "64", "PIPEYARD_MAX_WORKERS": "16"}
    servers = {f"s{n}": odd("--journal", yard.folder / f"journal-{n}") for n in range(20)}
    yard.configure(servers=servers | {"flood": FLOOD, "own": odd(share="client")})
    yard.url = yard.http("--no-auth")
    yield yard
    yard.close()


def test_any_number_of_clients_come_and_go_without_saying_goodbye(busy):
    for number in range(200):
        with closing(Visitor(busy.url)) as visitor:
            answer = visitor.text("pipe_call_tool", server="s0", tool="reflect", arguments={"n": number})
            assert json.loads(answer) == {"n": number}


def test_a_further_client_asks_the_directory_nothing(busy):
    def visit():
        with closing(Visitor(busy.url)) as visitor:
            visitor.result("tools/list", {})
            visitor.text("pipe_call_tool", server="s0", tool="reflect")
        return busy.worker("directory")["calls"]

    visit()
    assert visit() == visit()


def test_clients_share_a_subscription_and_each_hears_of_an_update(busy):
    visitors = [Visitor(busy.url, "/servers/s1/mcp") for _ in range(3)]
    with ExitStack() as stack:
        streams = []
        for visitor in visitors:
            stack.callback(visitor.close)
            assert visitor.result("resources/subscribe", {"uri": "odd://note"}) == {}
            stream = stack.enter_context(closing(http.client.HTTPConnection(urlsplit(busy.url).netloc)))
            stream.request("GET", visitor.path, headers=visitor.headers)
            streams.append(stream.getresponse())
        visitors[0].result("resources/unsubscribe", {"uri": "odd://note"})
        visitors[0].text("notify", method="notifications/resources/updated", params={"uri": "odd://note"})
        for stream in streams[1:]:
            assert any(b"resources/updated" in line for line in stream)
    assert len(journal(busy.folder / "journal-1", "resources/subscribe")) == 1


def test_servers_left_behind_by_departed_clients_make_room(busy):
    pids = []
    for _ in range(16):
        with closing(Visitor(busy.url, "/servers/own/mcp")) as visitor:
            pids.append(json.loads(visitor.text("where"))["pid"])
    assert len(set(pids)) == 16
    wait_for(lambda: gone(pids[0]))


def test_one_http_client_cannot_fill_the_fronts_place_on_the_bus(busy):
    gate, mark = busy.folder / "greedy-gate", busy.folder / "greedy-mark"
    call = {"name": "wait", "arguments": {"gate": str(gate), "mark": str(mark)}}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call})
    with closing(Visitor(busy.url, "/servers/s0/mcp")) as greedy, ExitStack() as stack:
        stack.callback(gate.touch)
        for _ in range(32):
            line = stack.enter_context(closing(http.client.HTTPConnection(urlsplit(busy.url).netloc)))
            line.request("POST", greedy.path, body, greedy.headers)
        wait_for(lambda: len(lines_of(mark)) == 32)
        assert greedy.post("tools/call", call).status == 429
        assert stack.enter_context(closing(Visitor(busy.url, greedy.path))).text("reflect") == "{}"


def test_progress_gives_way_to_the_answer_of_an_http_client_that_pauses(busy):
    sent = busy.folder / "sent-http"
    arguments = {"notes": 3000, "size": 20_000, "then": str(sent)}
    with closing(Visitor(busy.url, "/servers/flood/mcp")) as visitor:
        response = visitor.post(
            "tools/call", {"name": "flood", "arguments": arguments, "_meta": {"progressToken": "p"}}
        )
        wait_for(sent.exists, 60)
        *notes, answer = messages_of(response)
    steps = [note["params"]["progress"] for note in notes]
    assert answer["result"]["content"][0]["text"] == "done"
    assert steps == sorted(steps) and steps[-1] == 3000 and len(steps) < 2000


@pytest.mark.parametrize("kind", ["progress", "message"])
def test_a_suspended_stdio_client_loses_no_call_to_a_flood(busy, kind):
    started, gate, sent, opened = (busy.folder / f"{name}-{kind}" for name in ("a", "b", "c", "d"))
    os.mkfifo(gate)
    client = busy.mcp(env={"PIPEYARD_DIRECT": "1"})
    slow = client.begin(
        "pipe_call_tool", {"server": "s0", "tool": "wait", "arguments": {"gate": str(opened)}}
    )
    arguments = {"notes": 40_000, "kind": kind, "started": str(started), "gate": str(gate), "then": str(sent)}
    call = {"server": "flood", "tool": "flood", "arguments": arguments}
    flood = client.begin("pipe_call_tool", call, progressToken="p")
    wait_for(started.exists)
    client.process.send_signal(signal.SIGSTOP)
    gate.write_text("go")
    wait_for(sent.exists, 60)
    client.process.send_signal(signal.SIGCONT)
    opened.touch()
    messages = []
    while sum("result" in message for message in messages) < 2:
        messages.append(client.expect(bool))
    texts = {m["id"]: m["result"]["content"][0]["text"] for m in messages if "result" in m}
    assert texts == {slow: "through", flood: "done"}
    last = [message["params"] for message in messages if message.get("method") == f"notifications/{kind}"][-1]
    assert last["progress"] == 40_000 if kind == "progress" else "were dropped" in last["data"]


def test_held_notes_keep_the_latest_progress_and_each_change_once():
    held = HeldNotes()
    for number in range(3):
        held.add({"method": "notifications/progress", "params": {"progress": number}})
        held.add({"method": "notifications/resources/updated", "params": {"uri": f"a://{number % 2}"}})
        held.add({"method": "notifications/message", "params": {"data": number}})
    dropped, *kept = (message["params"] for message in held.take())
    assert dropped["data"].startswith("3 messages")
    assert kept == [{"progress": 2}, {"uri": "a://0"}, {"uri": "a://1"}]
    assert not held


@pytest.mark.parametrize(("limit", "status"), [("-Sn", 200), ("-n", 503)])
def test_when_descriptors_run_short_only_the_newcomer_is_refused(busy, limit, status):
    script = f'ulimit {limit} 256; exec "$0" serve --http 0 --no-auth'
    front = busy.start("-c", script, PIPEYARD, program=("sh",), stdout=subprocess.DEVNULL)
    url = next(found[0] for line in front.stderr if (found := re.search(r"http://[\d.:]+", line.decode())))
    with closing(Visitor(url)) as early, ExitStack() as crowd:
        for _ in range(230):
            crowd.enter_context(socket.create_connection(("127.0.0.1", urlsplit(url).port)))
        newcomer = crowd.enter_context(closing(http.client.HTTPConnection(urlsplit(url).netloc)))
        newcomer.request("GET", "/health")
        assert newcomer.getresponse().status == status
        assert early.text("pipe_call_tool", server="s0", tool="reflect") == "{}"
