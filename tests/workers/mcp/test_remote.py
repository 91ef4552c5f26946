"""Remote servers: credentials, lost sessions and event streams."""

import json
import re

import httpx2 as httpx
import pytest
from fixtures.oauth_server import Handler, OAuthServer
from hypothesis import given
from hypothesis import strategies as st

from pipeyard.workers.lib.secrets import Redactor
from pipeyard.workers.mcp.sse import EventParser
from support.servers import free_port, remote_sdk_server


def test_oauth_with_single_use_refresh_tokens(yard):
    with OAuthServer() as server:
        entry = {"url": f"{server.base}/mcp"}
        yard.configure(servers={"vault": entry, "twin": entry})  # two workers, one credential
        assert "pipeyard login vault" in yard.fails(1, "tool", "vault", "secret")
        login = yard.start("login", "vault", "--no-browser")
        address = re.search(r"http://\S+", login.stderr.readline().decode())[0]
        assert httpx.get(address, follow_redirects=True, trust_env=False).status_code == 200
        assert yard.finish(login).code == 0
        clients = [yard.mcp("--server", name) for name in ("vault", "twin")]
        assert [client.text("secret") for client in clients] == ["let in"] * 2

        server.access = "expired"
        calls = [(client, client.begin("secret")) for client in clients for _ in range(5)]
        assert {client.answer_to(id)["result"]["content"][0]["text"] for client, id in calls} == {"let in"}
        assert server.refreshes == [True]

        yard.ok("down")
        assert yard.ok("tool", "vault", "secret") == "let in\n"
        yard.ok("login", "vault", "--logout")
        assert "pipeyard login vault" in yard.fails(1, "tool", "vault", "secret")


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


def test_an_unreachable_server_is_named_without_its_secret_path(yard):
    yard.configure(servers={"far": {"url": f"http://127.0.0.1:{free_port()}/s3cr3t/mcp"}})
    error = yard.fails(1, "tool", "far", "anything")
    assert "Cannot reach 127.0.0.1" in error and "s3cr3t" not in error


@given(st.sampled_from([b"\n", b"\r\n", b"\r"]), st.integers(1, 40))
def test_events_do_not_depend_on_line_ends_or_chunks(end, size):
    stream = b": hi\nid: 7\ndata: a\xe2\x80\xa8\ndata:b\n\nevent: endpoint\ndata: /x\n\ndata: torn".replace(
        b"\n", end
    )
    events = []
    parser = EventParser(lambda *event: events.append(event), pytest.fail)
    for start in range(0, len(stream), size):
        parser.feed(stream[start : start + size])
    assert (events, parser.last_id) == ([("message", b"a\xe2\x80\xa8\nb"), ("endpoint", b"/x")], "7")


@given(st.integers(1, 30))
def test_a_secret_is_masked_even_across_chunks(size):
    redactor, text = Redactor(["hunter2"]), b"a hunter2 hunts hunter2 hun"
    chunks = [redactor.feed(text[start : start + size]) for start in range(0, len(text), size)]
    assert b"".join(chunks) + redactor.flush() == b"a [secret] hunts [secret] hun"


class Moody(Handler):
    """Answers tool calls and handshakes from a script, and otherwise behaves."""

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))
        method, script = message["method"], self.server.script
        self.server.calls += method == "tools/call"
        if script.get(method):
            status, error = script[method].pop(0)
            return self.reply(status, error and {"jsonrpc": "2.0", "id": message["id"], "error": error})
        return self.mcp(message)

    def reply(self, status, body=None, **headers):
        super().reply(status, body, mcp_session_id="s", **headers)


def test_only_a_call_that_surely_did_not_run_is_sent_again(yard):
    with OAuthServer() as server:
        server.RequestHandlerClass, server.script, server.calls = Moody, {}, 0
        yard.configure(servers={"far": {"url": f"{server.base}/mcp", "protocol": "legacy"}})
        call = ("tool", "far", "secret", "--request-id")
        for status in (200, 524):
            server.script["tools/call"] = [(status, None)]
            for _ in range(2):
                yard.fails(3, *call, f"id-{status}")
        server.script["tools/call"] = [(400, {"code": -32602, "message": "Unknown browser session id"})]
        assert "browser session" in yard.fails(1, *call, "own-error")
        assert server.calls == 3
        server.script |= {"tools/call": [(404, None)], "initialize": [(503, None)]}
        assert (
            yard.ok(
                *call,
                "renewal-fails-once",
                env={"ALL_PROXY": "socks5://127.0.0.1:9", "NO_PROXY": "127.0.0.1"},
            )
            == "let in\n"
        )
