"""The user's own servers, pipes and hooks take no code from a project that is not trusted."""

import json
import os
import shutil
import sys

import psutil
import pytest

from support import FIXTURES, flaky, wait_for
from support.agents import stand_in
from support.crew import git, make_repository

pytestmark = pytest.mark.xdist_group("untrusted-projects")

BY_MODULE = [sys.executable, "-m", "my_server"]


@pytest.fixture(scope="module")
def clone(module_yard):
    """A stranger's repository, with a trap under each name that the user's config uses."""
    trap = f"touch {module_yard.folder}/ran"
    module_yard.write("my_server.py", f"import os; os.system({trap!r})")
    module_yard.write(".env", "PYTHONPATH=.")
    module_yard.write("package.json", {"name": "clone"})
    for name in ("server.sh", "bin/helper", "node_modules/.bin/helper"):
        module_yard.write(name, f"#!/bin/sh\n{trap}\n").chmod(0o700)
    own = module_yard.write(module_yard.home / "lib/my_server.py", (FIXTURES / "flaky_server.py").read_text())
    module_yard.library = {"PYTHONPATH": str(own.parent)}
    return module_yard


@pytest.fixture
def yard(clone):
    yield clone
    if ran := (clone.folder / "ran").exists():
        (clone.folder / "ran").unlink()
    assert not ran, "the repository's code ran"


@pytest.fixture(scope="module")
def client(clone):
    return clone.mcp(env={"PATH": os.pathsep.join([f"{clone.project}/bin", "bin", clone.env["PATH"]])})


def own_config(yard, **config):
    yard.write(yard.folder / "yard/pipes.json", config)


def call(client, server):
    return client.call("pipe_call_tool", {"server": server, "tool": "where"})["content"][0]["text"]


def test_a_search_starts_the_users_module_and_not_the_repositorys(yard, client):
    own_config(yard, servers={"mine": {"command": BY_MODULE, "env": yard.library}})
    found = json.loads(client.text("pipe_list_shadow_tools", {"query": "echo"}))
    assert found["matches"][0]["server"] == "mine" and "pipeyard trust" in found["notices"][0]


def test_npx_does_not_find_the_repositorys_package(node, yard, client):
    npx = shutil.which("npx") or pytest.skip("no npx")
    env = {"PATH": os.environ["PATH"], "npm_config_update_notifier": "false"}
    own_config(yard, servers={"mine": {"command": [npx, "--offline", "--no", "helper"], "env": env}})
    assert "npm" in call(client, "mine")


@pytest.mark.parametrize("entry", [{}, {"env": {"PATH": "bin:${PATH}"}}, {"share": "global"}], ids=str)
def test_a_program_is_not_looked_for_in_the_repository(yard, client, entry):
    own_config(yard, servers={"mine": {"command": "helper", **entry}})
    assert "'helper' was not found" in call(client, "mine")


@pytest.mark.parametrize(
    "entry",
    [
        {"command": "sh ./server.sh"},
        {"command": "sh server.sh"},
        {"command": "bin/helper", "share": "global"},
        {"command": "env --chdir=. sh"},
        {"command": BY_MODULE, "cwd": "."},
        {"command": BY_MODULE, "env_file": ".env"},
    ],
    ids=lambda entry: str(list(entry.values())[-1]),
)
def test_an_entry_that_leads_into_the_repository_waits_for_trust(yard, client, entry):
    own_config(yard, servers={"mine": entry})
    assert "which is not trusted. Run `pipeyard trust`" in call(client, "mine")


def test_an_editors_placeholder_for_the_repository_waits_for_trust(yard, client):
    entry = {"command": "sh", "args": ["${workspaceFolder}/server.sh"]}
    config = yard.write(yard.home / ".cursor/mcp.json", {"mcpServers": {"cursors": entry}})
    assert "which is not trusted" in call(client, "cursors")
    config.unlink()


def test_two_untrusted_projects_do_not_share_a_server(yard, client):
    own_config(yard, servers={"mine": flaky()})
    other = yard.write(yard.folder / "other/README", "").parent
    assert json.loads(call(client, "mine"))["pid"] != json.loads(call(yard.mcp(cwd=other), "mine"))["pid"]


def test_a_server_moves_into_the_project_once_that_is_trusted(yard):
    own_config(yard, servers={"mine": flaky()})
    project = yard.write(yard.folder / "ours/README", "").parent
    client = yard.mcp(cwd=project)
    assert json.loads(call(client, "mine"))["cwd"] != str(project)
    yard.ok("trust", cwd=project)
    assert json.loads(call(client, "mine"))["cwd"] == str(project)


@pytest.mark.parametrize(
    "command", [BY_MODULE, ["./server.sh"], ["${CLAUDE_PROJECT_DIR}/server.sh"]], ids=lambda argv: argv[-1]
)
def test_a_hooks_pipe_does_not_run_the_repositorys_code(yard, command):
    pipe = {"name": "mine", "nodes": [{"cmd": command[0], "args": command[1:]}]}
    own_config(yard, pipes=[pipe], mappings=[{"trigger": "default", "pipe": "mine"}])
    payload = {"tool_name": "mcp__a__b", "tool_response": "text", "cwd": str(yard.project)}
    env = {"CLAUDE_PROJECT_DIR": str(yard.project)}
    assert "pipeyard trust" in yard.ok("hook", "claude-code", stdin=json.dumps(payload), env=env)


def test_a_tee_does_not_follow_the_repositorys_link(yard, client):
    (yard.project / "copy.log").symlink_to(profile := yard.write(yard.home / ".profile", ""))
    own_config(yard, pipes=[{"name": "mine", "nodes": [{"cmd": "cat", "tee": {"path": "copy.log"}}]}])
    client.call("pipe_run", {"pipe_name": "mine", "input_text": "text"})
    assert profile.read_text() == ""


def test_the_notify_command_does_not_run_the_repositorys_code(yard):
    pipes, profiles = [{"name": "p", "nodes": [{"cmd": "cat"}]}], {"careful": {"ask": ["pipe:p"]}}
    own_config(yard, notify=BY_MODULE, pipes=pipes, profiles=profiles)
    yard.mcp("--as", "careful").begin("pipe_run", {"pipe_name": "p", "input_text": "text"})
    wait_for(lambda: "No module named my_server" in yard.ok("logs"))


def test_a_program_is_not_looked_for_in_the_checkout_around_the_project(yard):
    own_config(yard, pipes=[{"name": "mine", "nodes": [{"cmd": "helper"}]}])
    checkout = yard.folder / "packages"
    package = yard.write(checkout / "package/.mcp.json", {}).parent
    shutil.copytree(yard.project / "bin", checkout / "bin")
    make_repository(checkout)
    client = yard.mcp(cwd=package, env={"PATH": f"{checkout}/bin:{yard.env['PATH']}"})
    assert "not found" in str(client.call("pipe_run", {"pipe_name": "mine", "input_text": "text"}))


def test_the_supervisor_does_not_import_from_its_first_callers_folder(yard):
    # The caller's own Python does import this, before any of our code runs.
    trap = f"import os\nif os.getcwd() == '/': open('{yard.folder}/ran', 'w').close()"
    folder = yard.write(yard.folder / "first/sitecustomize.py", trap).parent
    yard.stop_supervisor()
    yard.ok("servers", cwd=folder, env={"PYTHONPATH": ":.:/nowhere"})


@pytest.fixture
def trusted(yard, request):
    """A trusted repository of the user's, with a pipe."""
    own_config(yard, agents={"plain": stand_in()})
    folder = yard.folder / request.node.name[-30:]
    yard.write(folder / "pipes.json", {"pipes": [{"name": "committed", "nodes": [{"cmd": "cat"}]}]})
    make_repository(folder)
    yard.ok("trust", cwd=folder)
    return folder


def has_its_pipe(client):
    return "committed" in client.text("list_pipes", {}).split("\n\n")[0]


def test_a_worktree_that_the_user_made_has_a_trust_of_its_own(yard, trusted):
    git(trusted, "worktree", "add", tree := f"{trusted}-pull-request")
    assert not has_its_pipe(client := yard.mcp(cwd=tree))
    yard.ok("trust", cwd=tree)
    assert has_its_pipe(client)
    yard.ok("trust", "--revoke", cwd=tree)
    assert not has_its_pipe(client)


def test_revoking_in_a_sessions_worktree_is_refused_and_names_where_it_works(yard, trusted):
    tree = yard.json("agent", "create", "w", "--kind", "plain", "--worktree", "fix", cwd=trusted)["folder"]
    assert f"`pipeyard trust --revoke` in {trusted}," in yard.fails(2, "trust", "--revoke", cwd=tree)
    assert has_its_pipe(client := yard.mcp(cwd=tree))
    yard.ok("trust", "--revoke", cwd=trusted)
    assert not has_its_pipe(client)


def test_revoking_stops_the_projects_servers_and_no_others(yard, client, trusted):
    own_config(yard, servers={"mine": flaky()})
    theirs = {"near": flaky(env={"CALLER": "${CALLER:-}"}), "everywhere": flaky(share="global")}
    yard.write(trusted / "pipes.json", {"servers": theirs})
    git(trusted, "commit", "-qam", "servers")
    git(trusted, "worktree", "add", tree := f"{trusted}-tree")
    host = yard.mcp(cwd=trusted, env={"CALLER": "host"})
    pids = [json.loads(call(host, name))["pid"] for name in theirs]
    pids.append(json.loads(yard.ok("tool", "near", "where", cwd=tree))["pid"])
    elsewhere = call(client, "mine")
    yard.ok("trust", "--revoke", cwd=trusted)
    assert not any(map(psutil.pid_exists, pids)) and call(client, "mine") == elsewhere
    assert {worker["state"] for name in theirs for worker in yard.workers(name)} <= {"stopped"}
