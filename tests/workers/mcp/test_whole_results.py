"""What a server gives reaches its caller on every path, or its absence is said."""

import base64
import json

import pytest

from pipeyard.workers.pi_bridge.toolbox import for_pi
from support import Yard
from support.lines import MODERN_META
from support.servers import Plastic, odd

APPS = {"extensions": {"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html;profile=mcp-app"]}}}
PICTURE = b"\x89PNG not really"
IMAGE = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(PICTURE).decode()}
APP_TOOL = {"name": "redraw", "_meta": {"ui": {"visibility": ["app"]}}}


def result(*blocks, **more):
    return {
        "result": {
            "content": [{"type": "text", "text": b} if isinstance(b, str) else b for b in blocks],
            **more,
        }
    }


ANSWERS = {
    "resources/list": {"result": {"resources": [{"uri": "db://schema", "name": "schema"}]}},
    "link": result(*({"type": "resource_link", "uri": uri} for uri in ("db://schema", "row://7"))),
    "job": {"result": {"resultType": "task", "taskId": "1", "status": "working"}},
    "older_job": {"result": {"task": {"taskId": "1", "status": "working"}}},
    "boom": {"error": "boom"},
    "detailed": {"error": {"code": -32602, "message": "Invalid", "data": {"field": "amount"}}},
    "huge": f'"result":{{"content":[],"structuredContent":{{"n":{"7" * 5000}}}}}',
    "latin": '"result":{"content":[{"type":"text","text":"caf\xe9"}]}',
    "picture": result("A picture.", IMAGE),
    "rows": result("2 rows", structuredContent={"rows": ["ann", "bob"]}),
    "twice": result('{"a": "é\\n"}', structuredContent={"a": "é\n"}),
    "sloppy": {"result": {"content": "just a string"}},
}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    yard = Yard(tmp_path_factory.mktemp("shop"))
    plan = {
        "tools": ["look", APP_TOOL, *(name for name in ANSWERS if "/" not in name)],
        "capabilities": {"tools": {}, "resources": {"subscribe": True}},
        "answers": ANSWERS,
    }
    older = Plastic(yard, "older", instructions="Amounts are in CENTS.", **plan)
    servers = {
        "older": older.entry(exposure="direct"),
        "newer": Plastic(yard, "newer", modern=True, **plan).entry(),
        "own": older.entry(share="client"),
        "odd": odd(),
        "red\x1b]0;title\x07": older.entry(env={"A": "1"}),
    }
    node = {"type": "mcp", "server": "older", "tool": "picture"}
    yard.configure(servers=servers, pipes={"picture": [node]})
    yard.ok("verify")
    yield yard
    yard.close()


@pytest.fixture(scope="module")
def client(shop):
    return shop.mcp()


def through(client, server, tool):
    return client.call("pipe_call_tool", {"server": server, "tool": tool})


def test_instructions_come_with_a_servers_tools(shop, client):
    assert "Amounts are in CENTS." in client.tools()["older__look"]["description"]
    found = json.loads(client.text("pipe_list_shadow_tools", {"query": "look", "server": "older"}))
    assert found["instructions"] == {"older": "Amounts are in CENTS."}
    assert "Amounts are in CENTS." in shop.run("tool", "older").err


def test_a_uri_that_two_servers_offer_can_be_read_from_both(client):
    uris = [item["uri"] for item in client.result("resources/list")["resources"] if "schema" in item["uri"]]
    parts = [client.result("resources/read", {"uri": uri})["contents"][0] for uri in uris[:2]]
    assert parts == [{"uri": "db://schema", "text": "older"}, {"uri": uris[1], "text": "newer"}]


def test_a_link_in_a_result_leads_to_the_server_that_gave_it(client):
    for link in through(client, "newer", "link")["content"]:
        assert client.result("resources/read", {"uri": link["uri"]})["contents"][0]["text"] == "newer"


def test_an_update_names_a_resource_as_it_was_subscribed_to(client):
    uri = "pipeyard://odd/odd://note"
    client.result("resources/subscribe", {"uri": uri})
    update = {"method": "notifications/resources/updated", "params": {"uri": "odd://note"}}
    client.text("pipe_call_tool", {"server": "odd", "tool": "notify", "arguments": update})
    assert client.heard("notifications/resources/updated")["params"] == {"uri": uri}


def test_a_task_is_routed_to_its_server_by_any_front(shop):
    call = {"name": "pipe_call_tool", "arguments": {"server": "newer", "tool": "job"}, "_meta": MODERN_META}
    id = shop.serve().result("tools/call", call)["taskId"]
    other = shop.serve()
    for method in ("tasks/get", "tasks/update", "tasks/cancel"):
        task = other.result(method, {"taskId": id, "_meta": MODERN_META})
        assert (task["taskId"], task["statusMessage"]) == (id, "newer 1")
    assert other.request("tasks/get", {"taskId": "1", "_meta": MODERN_META})["error"]["code"] == -32602


def test_a_task_of_the_older_protocol_is_routed_too(client):
    assert "call" in client.hello["capabilities"]["tasks"]["requests"]["tools"]
    id = client.result("tools/call", {"name": "older__older_job", "task": {}})["task"]["taskId"]
    assert client.result("tasks/result", {"taskId": id})["statusMessage"] == "older 1"


def test_an_older_server_is_told_of_apps_and_of_sampling_with_tools(client):
    told = json.loads(client.text("older__look"))["told"]
    assert told["extensions"] == APPS["extensions"] and "tools" in told["sampling"]


def test_a_clients_own_server_is_told_of_its_other_extensions(shop):
    client = shop.serve("--server", "own").initialize(
        extensions={"com.example/x": {"a": 1}}, experimental={"y": {}}
    )
    told = json.loads(client.text("look"))["told"]
    assert (told["extensions"], told["experimental"]) == ({"com.example/x": {"a": 1}}, {"y": {}})


def test_sampling_with_tools_reaches_only_a_client_that_can_do_it(shop):
    question = {"method": "sampling/createMessage", "params": {"tools": [{"name": "t"}]}}
    assert "this kind of sampling" in shop.serve("--server", "odd").initialize(sampling={}).text(
        "ask", question
    )
    able = shop.serve("--server", "odd").initialize(sampling={"tools": {}})
    id = able.begin("ask", question)
    able.write({"jsonrpc": "2.0", "id": able.heard("sampling/createMessage")["id"], "result": {"model": "m"}})
    assert '"m"' in able.answer_to(id)["result"]["content"][0]["text"]


def test_an_apps_own_tool_is_kept_from_models(shop, client):
    assert "older__redraw" not in client.tools()
    assert "redraw" not in client.text("pipe_list_shadow_tools")
    assert "only to its own app" in client.failure("pipe_call_tool", {"server": "older", "tool": "redraw"})
    assert "redraw" not in shop.mcp("--server", "older").tools()


def test_a_host_that_shows_apps_gets_their_tools(shop):
    host = shop.serve("--server", "older").initialize(**APPS)
    assert host.tools()["redraw"]["_meta"] == APP_TOOL["_meta"]
    assert "pid" in host.text("redraw")


def test_an_error_of_any_shape_keeps_its_words(shop, client):
    assert "boom" in shop.fails(1, "tool", "older", "boom")
    assert client.request("tools/call", {"name": "older__boom"})["error"] == {
        "code": -32603,
        "message": "boom",
    }
    assert "amount" in through(client, "older", "detailed")["content"][0]["text"]


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_an_integer_of_5000_digits_is_a_result(shop, flags):
    assert f'{{"n":{"7" * 5000}}}' in shop.ok("tool", "older", "huge", *flags)


def test_an_integer_of_5000_digits_in_a_schema_is_listed(shop):
    tools = f'"result":{{"tools":[{{"name":"big","inputSchema":{{"maximum":{"7" * 5000}}}}}]}}'
    config = {"servers": {"big": Plastic(shop, "big", answers={"tools/list": tools}).entry()}}
    assert "7" * 5000 in shop.ok("tool", "big", "--json", "--config", shop.write("big.json", config))


def test_bytes_that_are_not_utf8_are_replaced_and_reported(shop, client):
    done = shop.run("tool", "older", "latin", "--json")
    assert json.loads(done.out)["content"][0]["text"] == "caf\ufffd" and "U+FFFD" in done.err
    text, remark = client.call("older__latin")["content"]
    assert text["text"] == "caf\ufffd" and "U+FFFD" in remark["text"]


def test_a_servers_name_cannot_steer_the_terminal(shop):
    assert "title" in shop.ok("metrics")
    assert "\x1b" not in shop.ok("metrics") + shop.ok("status") + shop.ok("servers")


def test_an_image_is_saved_under_a_new_name_each_time(shop):
    for number in (1, 2):
        path = shop.project / f"shots/picture-{number}.png"
        assert shop.ok("tool", "older", "picture", "--save", "shots") == f"A picture.\n{path}\n"
        assert path.read_bytes() == PICTURE


@pytest.mark.parametrize("argv", [("tool", "older", "picture"), ("run", "picture"), ("sh", "older.picture")])
def test_an_image_that_text_cannot_carry_is_reported(shop, argv):
    done = shop.run(*argv, stdin="x")
    assert done.out.strip() == "A picture." and "1 image" in done.err, done


def test_structured_content_is_reported_only_if_the_text_lacks_it(shop):
    assert "structured content" in shop.run("tool", "older", "rows").err
    assert shop.run("tool", "older", "twice").err == ""


def test_a_result_of_an_unknown_shape_is_printed_whole(shop):
    assert "just a string" in shop.ok("tool", "older", "sloppy")


def test_pi_gets_structured_content_that_the_text_lacks_and_only_valid_text():
    given = result("half \ud83d", structuredContent={"rows": ["ann"]})["result"]
    assert [block["text"] for block in for_pi(given)["content"]] == ["half \ufffd", '{"rows":["ann"]}']
