"""Who shares a server when its entry does not say."""

import json
import subprocess
import sys

import pytest
from fixtures.oauth_server import OAuthServer
from fixtures.remote_server import RemoteServer

from pipeyard.bus.context import Context
from pipeyard.bus.contracts.mcp import Asker, RpcError
from pipeyard.bus.errors import Refused
from pipeyard.workers.config import servers, stateful
from pipeyard.workers.config.loader import Config
from pipeyard.workers.mcp.relay.message_routing import Audience, Party
from support import FIXTURES
from support.servers import SDK_SERVER
from support.upstream import launch_of, log_in
from support.yard import flaky

STATEFUL = [
    "npx @playwright/mcp@latest",
    "npx -y @playwright/mcp --headless",
    "npx --package=@playwright/mcp@0.0.86 playwright-mcp",
    "pnpm dlx chrome-devtools-mcp@1",
    "bunx @modelcontextprotocol/server-sequential-thinking",
    "npx playwright run-test-mcp-server",
    "uvx browser-use[cli] --mcp",
    "uvx --from git+https://github.com/oraios/serena serena start-mcp-server",
    "uvx wcgw==5.4",
    "python -m mcp_server_browser_use.server",
    "docker run -i --rm mcr.microsoft.com/playwright/mcp:latest",
    "podman run -i mcp/puppeteer@sha256:0123",
    "node /opt/node_modules/@playwright/mcp/cli.js",
    "/usr/local/bin/mcp-server-playwright",
]
STATELESS = [
    "npx -y @modelcontextprotocol/server-memory",
    "uvx mcp-server-git",
    "docker run -i ghcr.io/github/github-mcp-server",
    "/home/serena/bin/notes",
    "npx playwright-mcp-docs",
]


@pytest.mark.parametrize("line", STATEFUL + STATELESS)
def test_a_stateful_server_is_known_however_it_is_launched(line):
    assert stateful.is_known("x", line.split()) == (line in STATEFUL)
    assert stateful.is_known("x", ["sh", "-c", f"exec {line}"]) == (line in STATEFUL)


def test_a_link_to_one_is_known_and_a_folder_of_its_name_is_not_one(tmp_path):
    (folder := tmp_path / "playwright-mcp").mkdir()
    (tmp_path / "browser").symlink_to(folder / "cli.js")
    assert stateful.is_known("x", [str(tmp_path / "browser")])
    assert not stateful.is_known("x", ["mcp-server-filesystem", str(folder)])


def pid_of(client):
    return json.loads(client.text("where"))["pid"]


@pytest.mark.parametrize(("share", "copies"), [(None, 2), ("project", 1), ("global", 1)])
def test_two_clients_get_a_browser_each_unless_the_entry_says_otherwise(yard, share, copies):
    program = yard.write("node_modules/@playwright/mcp/cli.py", (FIXTURES / "flaky_server.py").read_text())
    yard.configure(servers={"web": {"command": [sys.executable, str(program)], "share": share}})
    clients = [yard.mcp("--server", "web") for _ in range(2)]
    assert len({pid_of(client) for client in clients * 2}) == copies


@pytest.mark.parametrize(("env", "isolated"), [({}, "1"), ({"PLAYWRIGHT_MCP_USER_DATA_DIR": "mine"}, None)])
def test_only_the_first_playwright_gets_the_saved_profile(yard, env, isolated):
    program = yard.write("playwright_mcp.py", (FIXTURES / "flaky_server.py").read_text())
    yard.configure(servers={"web": {"command": [sys.executable, str(program)], "env": env}})
    copies = [yard.process(pid_of(yard.mcp("--server", "web"))) for _ in range(2)]
    assert [copy.environ().get("PLAYWRIGHT_MCP_ISOLATED") for copy in copies] == [None, isolated]


def route_in(yard, folder, name="api", client="c", **env):
    with yard.entered():
        return servers.find(Config(Context(str(folder), yard.env | env, client=client)), name).reach()


def test_a_browser_behind_a_url_is_known_by_its_name(yard):
    yard.configure(servers={"playwright": {"url": "http://127.0.0.1:1/mcp"}})
    assert len({route_in(yard, yard.project, "playwright", client).key for client in "ab"}) == 2


def add_worktree(yard):
    """With all that the project has now."""
    git = ["git", "-C", yard.project, "-c", "user.name=A", "-c", "user.email=a@example.com"]
    tree = yard.folder / "tree"
    for words in (["init"], ["add", "."], ["commit", "--allow-empty", "-m", "a"], ["worktree", "add", tree]):
        subprocess.run([*git, *words], check=True, env=yard.env, capture_output=True)
    return tree


@pytest.mark.parametrize("file", ["pipes.json", ".mcp.json", "../home/.claude.json"])
def test_a_remote_server_is_one_connection_across_worktrees(yard, file):
    with RemoteServer() as remote:
        yard.write(file, {"mcpServers": {"api": {"type": "http", "url": remote.url}}})
        for folder in (add_worktree(yard), yard.project):
            assert yard.ok("tool", "api", "work", cwd=folder) == "done\n"
        assert (len(remote.times("initialize")), len(yard.workers("api"))) == (1, 1)


REMOTE = {"url": "http://127.0.0.1:1/mcp"}


@pytest.mark.parametrize("entry", [flaky(), REMOTE | {"share": "project"}], ids=["local", "explicit"])
def test_these_stay_one_for_each_worktree(yard, entry):
    yard.configure(servers={"api": entry})
    assert route_in(yard, add_worktree(yard)).key != route_in(yard, yard.project).key


def test_two_projects_do_not_share_a_connection(yard):
    yard.write(yard.home / ".mcp-pipe.json", {"servers": {"api": REMOTE}})
    assert (
        route_in(yard, yard.write("../other/.git/x", "").parents[1]).key != route_in(yard, yard.project).key
    )


def test_worktrees_share_only_with_equal_credentials(yard):
    yard.configure(servers={"api": REMOTE | {"bearer_token": "${TOKEN}"}})
    tree, own = add_worktree(yard), route_in(yard, yard.project, TOKEN="ada").key
    assert route_in(yard, tree, TOKEN="ada").key == own != route_in(yard, tree, TOKEN="bob").key


def test_a_worktrees_changed_entry_does_not_get_the_projects_login(yard):
    yard.configure(servers={"api": REMOTE})
    tree = add_worktree(yard)
    yard.write(
        tree / "pipes.json", {"servers": {"api": REMOTE | {"oauth": {"issuer": "http://127.0.0.1:2"}}}}
    )
    assert route_in(yard, tree).family != route_in(yard, yard.project).family


@pytest.mark.anyio
async def test_a_worktree_keeps_a_login_of_its_own(yard, monkeypatch):
    tree = add_worktree(yard)
    with OAuthServer() as remote, yard.entered():
        config = {"servers": {"api": {"url": remote.url}}}
        yard.write(tree / "pipes.json", config)
        monkeypatch.chdir(tree)
        await log_in("api")
        before = launch_of("api").entry
        yard.write("pipes.json", config)
        assert launch_of("api").entry == before
    assert route_in(yard, tree).key != route_in(yard, yard.project).key


def give_roots(client, uri):
    call = client.begin("roots")
    client.write(
        {"jsonrpc": "2.0", "id": client.heard("roots/list")["id"], "result": {"roots": [{"uri": uri}]}}
    )
    return client.answer_to(call)["result"]["content"][0]["text"]


@pytest.mark.parametrize(("share", "copies"), [(None, 2), ("project", 1)])
def test_an_older_server_that_takes_a_clients_roots_serves_no_other(yard, share, copies):
    yard.configure(servers={"sdk": {"command": SDK_SERVER, "protocol": "legacy", "share": share}})
    instances = set()
    for name in ("ada", "bob"):
        client = yard.serve("--server", "sdk").initialize(roots={})
        assert give_roots(client, f"file:///{name}") == f"file:///{name}"
        instances |= {worker["key"] for worker in yard.workers("sdk") if worker["calls"]}
    assert len(instances) == copies


def test_a_call_that_was_routed_before_it_took_them_is_refused(tmp_path):
    audience = Audience(private=False, roots_file=str(tmp_path / "took"))
    ada, bob = (Party(None, Asker(session=name)) for name in ("ada", "bob"))
    audience.give_roots(ada)
    audience.admit(ada)
    with pytest.raises(Refused, match="Call again"):
        audience.admit(bob)


def test_it_gets_no_roots_while_it_works_for_another_client(tmp_path):
    audience = Audience(private=False, roots_file=str(tmp_path / "took"))
    audience.calls = {id: Party(None, Asker(session=name)) for id, name in enumerate(("ada", "bob"))}
    with pytest.raises(RpcError, match="Call again"):
        audience.give_roots(audience.calls[0])
