"""What a typed client would hide: odd servers, exact payloads, and who hears what."""

import json
import os
import re
import signal

import pytest

from pipeyard.workers.mcp.directory import menu
from support import flaky, wait_for
from support.lines import MODERN_META
from support.servers import journal, odd

LONG = "".join(f"row {n} of a long result\n" for n in range(4000))


def test_noise_is_skipped_and_a_20_mb_result_arrives_whole(yard):
    yard.configure(servers={"flaky": flaky()})
    client = yard.mcp("--server", "flaky")
    assert client.text("noisy") == "still here"
    assert client.text("big", {"size": 20_000_000}) == "x" * 20_000_000
    assert client.text("echo", {"text": "a\u2028b \ud83d"}) == "a\u2028b \ud83d"
    for _ in range(8):
        client.text("noisy")
    assert sum(log.stat().st_size for log in yard.state.glob("logs/flaky.log*")) < 2_200_000


def test_input_past_a_limit_is_refused_by_name_and_the_session_goes_on(yard):
    yard.env["PIPEYARD_MAX_MESSAGE_BYTES"] = "200000"
    yard.configure(servers={"flaky": flaky()})
    client = yard.mcp("--server", "flaky")
    assert "PIPEYARD_MAX_MESSAGE_BYTES" in client.failure("big", {"size": 300_000})
    assert (
        "PIPEYARD_MAX_MESSAGE_BYTES"
        in client.answer_to(client.begin("echo", {"text": "x" * 300_000}))["error"]["message"]
    )
    client.write(b'{"jsonrpc":"2.0","id":"deep","method":"ping","params":%s}' % (b"[" * 5000 + b"]" * 5000))
    assert "PIPEYARD_MAX_JSON_DEPTH" in client.answer_to("deep")["error"]["message"]
    for line, code in (
        (b"{oops", -32700),
        (b"7", -32600),
        (b'{"jsonrpc":"2.0","id":null,"method":"ping"}', -32600),
    ):
        client.write(line)
        assert client.answer_to(None)["error"]["code"] == code
    assert client.text("echo", {"text": "fine"}) == "fine"


def test_a_single_server_view_changes_nothing(yard):
    extra = {"name": "sloppy", "inputSchema": {}, "outputSchema": {"type": "object"}}
    yard.configure(
        servers={"odd": odd("--tools", json.dumps([extra]))},
        mappings=[{"trigger": "default", "pipe": "standard-distill"}],
    )
    client = yard.mcp("--server", "odd")
    result = {
        "content": [{"type": "hologram", "n": 10**30}, {"type": "text", "text": LONG, "x": 1}],
        "future": [None],
    }
    assert client.call("give", {"result": result}) == result
    modern = client.call("give", {"result": result}, **MODERN_META)
    assert modern.pop("resultType") == "complete" and modern.pop("_meta") and modern == result
    page = client.result("tools/list")
    assert page["tools"][0]["x-odd"] == 1 and page["nextCursor"] == ""
    assert client.result("tools/list", {"cursor": ""}) == {"tools": [extra]}
    assert client.hello["serverInfo"]["name"] == "odd"


@pytest.mark.parametrize("version", ["2024-11-05", "2025-03-26", "2025-06-18", "1999-01-01"])
def test_versions_and_batches(yard, version):
    client = yard.serve().initialize(version)
    assert client.hello["protocolVersion"] == (version if version > "2024" else "2025-11-25")
    client.write([{"jsonrpc": "2.0", "id": id, "method": "ping"} for id in "ab"])
    answer = client.expect(lambda _: True)
    if version in ("2024-11-05", "2025-03-26"):
        assert [member["id"] for member in answer] == ["a", "b"]
    else:
        assert answer["error"]["code"] == -32600


def test_a_script_may_close_its_input_before_it_reads(yard):
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "list_pipes"}}
    assert "standard-distill" in yard.ok("serve", stdin=json.dumps(request))


@pytest.mark.parametrize("probe", ["hang", "die"])
def test_a_server_that_cannot_bear_the_probe_gets_it_only_once(yard, probe):
    log = yard.folder / "journal"
    yard.configure(servers={"odd": odd("--probe", probe, "--journal", log)})
    for _ in range(2):
        assert yard.ok("tool", "odd", "reflect", env={"PI_MCP_PROTOCOL_PROBE_TIMEOUT_MS": "300"}) == "{}\n"
        yard.ok("down")
    assert len(journal(log, "server/discover")) == 1


def test_a_question_that_could_be_anyones_is_refused(yard):
    yard.configure(servers={"odd": odd()})
    asker, bystander = (yard.serve("--server", "odd").initialize(elicitation={}) for _ in range(2))
    question = {"method": "elicitation/create", "params": {"message": "?"}}
    waiting = bystander.begin("wait", {"gate": "/never"})
    yard.worker("odd", inflight=1)
    assert '"share": "client"' in json.loads(asker.text("ask", question))["error"]["message"]
    bystander.notify("notifications/cancelled", {"requestId": waiting})
    yard.worker("odd", inflight=0)
    assert "error" in json.loads(asker.text("ask", question)), (
        "the server may still be working on the cancelled call"
    )
    bystander.result("ping")
    assert not asker.seen and not bystander.seen


def test_a_question_is_checked_against_the_clients_capabilities(yard):
    yard.configure(servers={"odd": odd()})
    answer = json.loads(
        yard.mcp("--server", "odd").text("ask", {"method": "sampling/createMessage", "params": {}})
    )
    assert "does not support sampling" in answer["error"]["message"]


def test_subscribers_are_counted_and_restored_and_list_changes_reach_everyone(yard):
    log = yard.folder / "journal"
    yard.configure(servers={"odd": odd("--journal", log)})
    leaver, stayer, modern = (
        yard.mcp("--server", "odd"),
        yard.mcp("--server", "odd"),
        yard.serve("--server", "odd"),
    )
    note = {"uri": "odd://note"}
    for client in (leaver, stayer):
        client.result("resources/subscribe", note)
    wanted = {"toolsListChanged": True, "resourceSubscriptions": [note["uri"]]}
    listen = modern.send("subscriptions/listen", {"notifications": wanted, "_meta": MODERN_META})
    assert modern.expect(lambda _: True)["params"]["notifications"] == wanted
    leaver.result("resources/unsubscribe", note)
    os.kill(yard.worker("odd")["child_pid"], signal.SIGKILL)
    wait_for(lambda: len(journal(log, "resources/subscribe")) == 2)
    leaver.text("notify", {"method": "notifications/resources/updated", "params": note})
    assert stayer.heard("notifications/resources/updated")["params"] == note
    assert modern.heard("notifications/resources/updated")["params"]["_meta"] == {
        "io.modelcontextprotocol/subscriptionId": listen
    }
    leaver.text("grow", {"name": "sprout"})
    for client in (leaver, stayer, modern):
        client.heard("notifications/tools/list_changed")
    assert "sprout" in stayer.tools()
    assert not leaver.seen and not journal(log, "resources/unsubscribe")
    stayer.process.kill()
    modern.notify("notifications/cancelled", {"requestId": listen})
    wait_for(lambda: journal(log, "resources/unsubscribe"))


def test_500_tools_cost_a_small_prompt_and_are_found_by_search_without_starting_a_known_server(yard):
    def tools(server):
        schema = {"type": "object", "properties": {"target": {"type": "string"}}}
        described = {(7, 3): "Rotates expired certificates."}
        return [
            {
                "name": f"job{n}",
                "description": described.get((server, n), "Does a job. " * 9),
                "inputSchema": schema,
            }
            for n in range(25)
        ]

    entries = {
        f"server{n}": odd("--tools", json.dumps(tools(n)), only_tools=[f"job{k}" for k in range(25)])
        for n in range(20)
    }
    yard.configure(servers=entries | {"dead": odd("--gate", "/never")})
    listed = yard.mcp().result("tools/list")
    assert len(json.dumps(listed)) < 10_000
    assert not [worker for worker in yard.status()["workers"] if worker["kind"] == "mcp"], (
        "so no server can slow it"
    )
    yard.configure(servers=entries | {"dead": flaky("--die-at-boot")})
    assert yard.run("verify").code == 1
    yard.ok("down")
    client = yard.mcp(env={"PI_OFFLINE": "1"})
    found = json.loads(client.text("pipe_list_shadow_tools", {"query": "rotate a certificate"}))
    assert found["matches"][0] == {"server": "server7", **tools(7)[3]}
    assert "dead" in found["notices"][0]
    overview = json.loads(client.text("pipe_list_shadow_tools"))["names"]
    assert sum(len(names) for group, names in overview.items() if group.startswith("server server")) == 500
    assert "job0" in yard.mcp("--server", "server0").tools()
    assert not [worker for worker in yard.status()["workers"] if worker["kind"] == "mcp"]
    call = {"server": "server7", "tool": "job3", "arguments": {"target": "t"}}
    assert json.loads(client.text("pipe_call_tool", call)) == {"target": "t"}


def test_direct_tools_get_safe_names_and_schemas_and_a_bad_one_costs_only_itself(yard):
    names = ["a.b", "a_b", "a/b", "n" * 69 + "1", "n" * 69 + "2"]
    extra = [
        {"name": name, "inputSchema": {"type": "object"}, "outputSchema": {"type": "object"}}
        for name in names
    ]
    extra.append({"name": "bad", "inputSchema": {"type": "object", "properties": {"$.x": {}}}})
    some = flaky(tools={"echo": {"exposure": "direct"}})
    yard.configure(
        servers={
            "odd": odd("--tools", json.dumps(extra), exposure="direct"),
            "some": some,
            "dead": flaky("--die-at-boot", exposure="direct"),
        }
    )
    yard.run("verify")
    client = yard.mcp()
    tools = client.tools()
    aliases = [menu.alias("odd", name) for name in names]
    assert len(set(aliases)) == 5 and all(re.fullmatch(r"[A-Za-z0-9_-]{1,48}", name) for name in tools)
    assert all(
        "outputSchema" not in tools[name] and client.text(name, {"x": 1}) == '{"x": 1}' for name in aliases
    )
    assert "odd__bad" not in tools and [name for name in tools if name.startswith("some")] == ["some__echo"]


def test_schemas_are_repaired_where_the_meaning_survives():
    choice = {
        "anyOf": [{"properties": {"a": {"$ref": "#/$defs/A"}}, "required": ["a"]}, {"required": ["b"]}],
        "$defs": {"A": {"type": "string"}},
    }
    assert menu.portable_schema(choice) == {
        "type": "object",
        "properties": {"a": {"type": "string"}},
        "description": "Give a or b.",
    }
    with pytest.raises(ValueError, match="reference"):
        menu.portable_schema(
            {"properties": {"a": {"$ref": "#/$defs/A"}}, "$defs": {"A": {"items": {"$ref": "#/$defs/A"}}}}
        )


@pytest.fixture(scope="module")
def client(module_yard):
    module_yard.configure(
        servers={"odd": odd(distill=True)},
        pipes={"upper": [{"cmd": "tr", "args": ["a-z", "A-Z"]}]},
        mappings=[{"trigger": "tool:odd__reflect", "pipe": "upper"}],
    )
    return module_yard.mcp()


@pytest.mark.xdist_group("shaped results")
class TestShapedResults:
    def give(self, client, result):
        return client.call(
            "pipe_call_tool", {"server": "odd", "tool": "give", "arguments": {"result": result}}
        )

    def test_the_combined_endpoint_applies_the_mappings(self, client):
        call = {"server": "odd", "tool": "reflect", "arguments": {"a": "b"}}
        assert client.text("pipe_call_tool", call) == '{"A": "B"}'

    def test_so_does_the_endpoint_of_a_server_that_asks_for_it(self, module_yard, client):
        assert module_yard.mcp("--server", "odd").text("reflect", {"a": "b"}) == '{"A": "B"}'

    def test_a_short_result_is_left_as_it_is(self, client):
        small = {"content": [{"type": "text", "text": "ok"}], "structuredContent": {"ok": True}}
        assert self.give(client, small) == small

    def test_a_long_text_becomes_a_preview_that_leads_to_the_whole(self, client):
        picture = {"type": "image", "data": "AAAA" * 10_000, "mimeType": "image/png"}
        content = [{"type": "text", "text": LONG}, picture]
        result = self.give(client, {"content": content, "structuredContent": {"all": LONG}, "isError": True})
        preview, kept = result["content"]
        assert len(preview["text"]) <= 8000 and kept == picture
        assert result["isError"] and "structuredContent" not in result
        assert (
            client.text("pipe_expand", {"ref": re.search(r"pipeyard expand (\w+)", preview["text"])[1]})
            == LONG
        )


def test_a_debug_line_that_quotes_a_request_is_not_protocol(yard):
    chatty = [
        "sh",
        "-c",
        'while read -r l; do echo "DEBUG $l" >&3; echo "$l" >&3; echo "$l"; done | "$@"',
        "sh",
    ]
    yard.configure(
        servers={"odd": {"command": ["sh", "-c", 'exec "$@" 3>&1', "sh", *chatty, *flaky()["command"]]}}
    )
    client = yard.mcp("--server", "odd")
    assert client.text("echo", {"text": "mine"}) == "mine"
    assert not client.seen


def test_an_answer_too_deep_to_read_is_an_error_and_not_a_hang(yard):
    yard.configure(servers={"odd": odd()})
    assert "PIPEYARD_MAX_JSON_DEPTH" in yard.mcp("--server", "odd").failure("abyss")
