"""Nothing old is offered as new: not a folder, a list, or a server that has restarted."""

import json
import os
import shutil
import signal
import time

import pytest

from support import FIXTURES, Yard, gone, wait_for
from support.lines import MODERN_META
from support.servers import Plastic


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    yard = Yard(tmp_path_factory.mktemp("fresh"))
    yield yard
    yard.close()


def look(client):
    """What the server saw, and what Pipeyard added."""
    first, *added = client.call("look")["content"]
    return json.loads(first["text"]), [block["text"] for block in added]


def stop(yard, name):
    """Ends the server, and leaves it enabled."""
    yard.ok("servers", "disable", name)
    yard.ok("servers", "enable", name)


def test_a_server_moves_to_the_folder_that_took_its_folders_place(shared):
    repo = shared.folder / "repo"
    config = {"servers": {"s": Plastic(shared, "moved").entry()}}

    def files_in_new_repo(mark):
        shared.write(repo / "pipes.json", config)
        shared.write(repo / mark, "")
        return json.loads(shared.ok("tool", "s", "look", cwd=repo))["files"]

    assert "old" in files_in_new_repo("old")
    repo.rename(shared.folder / "repo.bak")
    assert "new" in files_in_new_repo("new")
    shutil.rmtree(repo)
    assert "newer" in files_in_new_repo("newer")


def test_a_clients_own_server_outlasts_its_idle_timeout_until_the_client_leaves(shared):
    server = Plastic(shared, "own")
    shared.configure(
        servers={"own": server.entry(share="client", idle_timeout=0.1), "clock": server.entry(idle_timeout=1)}
    )
    client = shared.mcp("--server", "own")
    before, _ = look(client)
    clock = json.loads(shared.ok("tool", "clock", "look"))["pid"]
    wait_for(lambda: gone(clock))
    assert look(client) == (before, [])
    client.process.stdin.close()
    wait_for(lambda: gone(before["pid"]))


def test_each_client_hears_once_that_a_server_has_restarted(shared):
    shared.configure(servers={"crashy": Plastic(shared, "crashy").entry()})
    first, second, newcomer = (shared.mcp("--server", "crashy") for _ in range(3))
    pid = look(first)[0]["pid"]
    assert look(second)[1] == []
    os.kill(pid, signal.SIGKILL)
    shared.worker("crashy", generation=2, state="ready")
    for client in (first, second):
        assert "was lost" in look(client)[1][0]
        assert look(client)[1] == []
    assert look(newcomer)[1] == []


@pytest.mark.parametrize("share", ["client", "project"])
def test_a_client_hears_of_lost_state_after_the_supervisor_was_replaced(shared, share):
    shared.configure(servers={"s": Plastic(shared, f"down-{share}").entry(share=share)})
    client = shared.mcp("--server", "s")
    look(client)
    shared.ok("down")
    assert "was lost" in look(client)[1][0]


def test_a_named_client_keeps_its_own_server_over_several_commands(shared):
    shared.configure(servers={"browser": Plastic(shared, "named").entry(share="client")})

    def pid(*argv, **options):
        return json.loads(shared.ok("tool", "browser", "look", *argv, **options))["pid"]

    mine = pid("--client", "mine")
    assert pid(env={"PIPEYARD_CLIENT": "mine"}) == mine != pid("--client", "other")
    assert "--client NAME" in shared.run("tool", "browser", "look").err
    shared.ok("restart", "browser")
    assert "was lost" in shared.run("tool", "browser", "look", "--client", "mine").err


def test_callers_with_different_homes_do_not_share_a_server(shared):
    shared.configure(servers={"s": Plastic(shared, "homes").entry()})
    homes = [{}, {"HOME": str(shared.folder)}]
    assert len({json.loads(shared.ok("tool", "s", "look", env=home))["pid"] for home in homes}) == 2


@pytest.mark.parametrize(
    ("name", "page", "beside"), [("endless", {"nextCursor": ""}, {}), ("unerring", {}, {"error": False})]
)
def test_a_sloppy_server_has_each_tool_listed_once(shared, name, page, beside):
    tools = [{"name": "look", "inputSchema": {"type": "object"}}]
    server = Plastic(shared, name, answers={"tools/list": {"result": {"tools": tools} | page} | beside})
    shared.configure(servers={name: server.entry()})
    assert f"ok: server {name}: 1 tools" in shared.ok("verify")


@pytest.mark.parametrize("answer", [{"error": {"code": -32603, "message": "warming up"}}, {"result": {}}])
def test_a_failed_listing_is_an_error_and_is_not_remembered(shared, answer):
    name = f"cold{len(str(answer))}"
    server = Plastic(shared, name, answers={"tools/list": answer})
    shared.configure(servers={name: server.entry(exposure="direct")})
    assert "could not be listed" in shared.fails(1, "tool", name)
    assert f"failed: server {name}" in shared.run("verify").out
    client = shared.mcp()
    assert "tools/list" in client.text("pipe_list_shadow_tools")
    assert f"{name}__look" not in client.tools()
    assert shared.json("servers")["servers"][0]["tools"] is None
    server.become(answers={})
    assert f"{name}__look" in client.tools()


@pytest.mark.parametrize("ending", ["age", "upgrade", "ttl"])
def test_the_cached_list_of_a_stopped_server_ends(shared, ending):
    program = shared.folder / f"{ending}.py"
    shutil.copy(FIXTURES / "plastic_server.py", program)
    server = Plastic(shared, ending, program, modern=True, ttlMs=200 if ending == "ttl" else 0)
    shared.configure(servers={ending: server.entry()})
    shared.ok("tool", ending)
    stop(shared, ending)
    server.become(tools=["newer"])
    if ending == "age":
        assert list(shared.mcp("--server", ending).tools()) == ["look"]
        for cached in shared.state.glob("server-lists/*.json"):
            os.utime(cached, (time.time() - 90 * 86400,) * 2)
    elif ending == "upgrade":
        program.write_text(f"{program.read_text()}\n")
    client = shared.mcp("--server", ending)
    wait_for(lambda: list(client.tools()) == ["newer"], 10)


def test_a_running_servers_list_ends_with_its_time_to_live(shared):
    server = Plastic(shared, "live", modern=True, ttlMs=200)
    shared.configure(servers={"live": server.entry(exposure="direct")})
    client = shared.mcp()
    wait_for(lambda: "live__look" in client.tools())
    server.become(tools=["newer"])
    wait_for(lambda: "live__newer" in client.tools(), 10)


def test_a_header_mismatch_refreshes_the_list(shared):
    server = Plastic(shared, "headers", modern=True)
    shared.configure(servers={"headers": server.entry()})
    shared.ok("tool", "headers")
    server.become(tools=["look", "newer"], answers={"look": {"error": {"code": -32020, "message": "header"}}})
    answer = shared.serve("--server", "headers").request("tools/call", {"name": "look", "_meta": MODERN_META})
    assert answer["error"]["code"] == -32020
    assert "newer" in shared.json("servers")["servers"][0]["tools"]


def test_a_list_of_resources_that_failed_is_asked_for_again(shared):
    broken = {"resources/list": {"error": {"code": -32603, "message": "no database"}}}
    server = Plastic(shared, "db", capabilities={"resources": {}}, answers=broken)
    shared.configure(servers={"db": server.entry()})
    assert "no database" in shared.run("verify").out
    stop(shared, "db")
    server.become(answers={"resources/list": {"result": {"resources": [{"uri": "db://a"}]}}})
    client = shared.mcp()
    wait_for(lambda: client.result("resources/list")["resources"] == [{"uri": "db://a"}], 15)
