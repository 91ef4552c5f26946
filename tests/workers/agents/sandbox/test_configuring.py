"""What configs add to a sandbox and take from it, and servers that have one."""

import os
import re
import sys

import pytest

from support import gone, wait_for
from support.agents import stand_in
from support.crew import git
from support.guests import own_supervisor, shared_supervisor
from support.sandbox import DECOY, needs_bubblewrap

pytestmark = [needs_bubblewrap, *shared_supervisor("configuring sandboxes")]
SERVER = """
import subprocess
from mcp.server.mcpserver import MCPServer
server = MCPServer("shell")
@server.tool()
def run(command: str) -> str:
    return subprocess.run(command, shell=True, stdin=subprocess.DEVNULL, capture_output=True, text=True).stdout + "."
server.run()
"""


def test_the_user_adds_and_the_project_takes_away(box, yard):
    for name in ("data/open", "data/closed/file", "out/file", "private/file"):
        yard.write(yard.home / name, name)
    for name in ("secrets/key", ".env"):
        yard.write(name, DECOY)
    yard.write(
        yard.folder / "yard/pipes.json",
        {"sandbox": {"read": ["~/data"], "write": ["~/out"], "env": ["A_TOKEN"]}},
    )
    yard.configure(
        sandbox={"hide": ["secrets", ".env", "~/data/closed"], "read_only": ["notes.txt", "~/private"]}
    )
    yard.env |= {"A_TOKEN": "given", "B_TOKEN": DECOY, "STAND_IN_KEY": "own"}
    box.create("s")
    reading = "cat ~/data/open ~/data/closed/file ~/private/file secrets/key .env 2>/dev/null"
    said = box.run(
        "s",
        f"{reading}; echo :$A_TOKEN:$B_TOKEN:$STAND_IN_KEY; tee ~/out/file ~/data/open notes.txt < /dev/null",
    )
    assert said.startswith("data/open:given::own\n")
    files = (yard.home / "out/file", yard.home / "data/open", yard.project / "notes.txt")
    assert [file.read_text() for file in files] == ["", "data/open", "first\n"]


@pytest.mark.parametrize(
    ("entry", "complaint"),
    [
        ({"read": ["~/.ssh"]}, "Only your own config can widen"),
        ({"env": ["GITHUB_TOKEN"]}, "Only your own config can widen"),
        ({"hidden": ["secrets"]}, "Expected one of"),
        ({"hide": ["*.pem"]}, "no pattern"),
    ],
)
def test_a_project_that_widens_or_misspells_is_refused(box, yard, entry, complaint):
    yard.configure(sandbox=entry)
    done = yard.run("agent", "create", "s", "--kind", "stand-in", "--sandbox", "workspace")
    assert done.code and complaint in done.err and complaint in yard.run("verify").out


@own_supervisor
def test_a_config_that_has_changed_holds_at_the_next_start(box, yard):
    box.create("s")
    box.ok("s", "grep -q first notes.txt")
    yard.write(yard.folder / "yard/pipes.json", {"sandbox": {"hide": ["notes.txt"]}})
    agent = yard.worker(yard.json("agent", "list")[0]["id"])["pid"]
    yard.process(agent).kill()
    wait_for(lambda: gone(agent))
    assert box.run("s", "grep -q first notes.txt") == "status 1"


@own_supervisor
def test_a_restart_does_not_bring_back_the_sandbox_of_before(box, yard):
    box.create("s")
    box.ok("s", "grep -q first notes.txt")
    yard.write(yard.folder / "yard/pipes.json", {"sandbox": {"hide": ["notes.txt"]}})
    yard.ok("restart", "s")
    assert box.run("s", "grep -q first notes.txt") == "status 1"


@own_supervisor
def test_its_git_passes_over_what_comes_to_be_hidden_after_quiet_turns(box, yard):
    box.create("s")
    box.rest("s")
    yard.write(yard.folder / "yard/pipes.json", {"sandbox": {"hide": ["notes.txt"]}})
    yard.ok("restart", "s")
    assert box.ok("s", "git status --short") == ""


def test_a_name_to_hide_that_is_not_there_is_pointed_out(box, yard):
    yard.configure(sandbox={"hide": ["Notes.txt"]})
    made = yard.json("agent", "create", "s", "--kind", "stand-in", "--sandbox", "workspace")
    assert any("Notes.txt" in notice for notice in made["notices"])


def test_a_login_shell_keeps_its_path(box, yard):
    box.create("s")
    assert box.ok("s", "sh -lc 'command -v pipeyard'") == yard.command


@own_supervisor
def test_caches_are_its_own_and_outlast_its_agent(box, yard):
    box.create("s")
    cache = box.ok("s", f"d=$({sys.executable} -m pip cache dir) && mkdir -p $d && touch $d/wheel && echo $d")
    yard.ok("down")
    box.ok("s", f"test -e {cache}/wheel")
    assert not (yard.home / ".cache").exists()


@own_supervisor
def test_a_link_that_it_plants_on_its_path_opens_nothing_at_the_next_start(box, yard):
    yard.write(yard.home / ".ssh/id_decoy", DECOY)
    yard.env["PATH"] += f":{yard.project}/tools"
    box.create("s")
    box.ok("s", "ln -s ~/.ssh tools")
    yard.ok("down")
    box.create("beside", "workspace", "--worktree", "fix")
    assert all(DECOY not in box.run(name, "cat ~/.ssh/id_decoy") for name in ("s", "beside"))


@pytest.mark.parametrize(
    ("level", "expected"), [("off", f"{DECOY}wrote\n."), ("workspace", "wrote\n."), ("read-only", ".")]
)
@own_supervisor
def test_a_server_is_confined_as_its_entry_says(yard, level, expected):
    yard.write(yard.home / ".ssh/id_decoy", DECOY)
    script = yard.write(yard.folder / "elsewhere/server.py", SERVER)
    yard.configure(servers={"shell": {"command": [sys.executable, str(script)], "sandbox": level}})
    command = "cat ~/.ssh/id_decoy; touch .mcp.json file && echo wrote"
    assert yard.ok("tool", "shell", "run", "--arg", f"command={command}").strip() == expected
    yard.ok("down")
    assert (yard.project / ".mcp.json").exists() == (level == "off")


@pytest.fixture
def hiding(box, yard):
    """A session from which a tracked file, a tracked folder and an untracked file are hidden."""
    yard.write("vault/key", "committed")
    git(yard.project, "add", "vault")
    git(yard.project, "commit", "-qm", "vault")
    box.create("s")
    for name in ("notes.txt", "vault/key", "vault/new", "my [key]"):
        yard.write(name, DECOY)
    yard.write(yard.folder / "yard/pipes.json", {"sandbox": {"hide": ["notes.txt", "vault", "my [key]"]}})


def test_its_own_diff_does_not_show_it_what_is_hidden(box, yard, hiding):
    said = box.ok("s", "echo mine > new && pipeyard agent diff s")
    assert "+mine" in said and DECOY not in said and "not looked at: 4" in said
    assert yard.ok("agent", "diff", "s").count(DECOY) == 4


def test_a_handoff_does_not_carry_what_is_hidden(box, yard, hiding):
    box.create("peer", "read-only")
    box.ok("s", "echo mine > new")
    told = yard.ok("handoff", "--from", "s", "--to", "peer", "--deliver", "--wait")
    diff = yard.ok("expand", re.search(r"The whole diff is ref (\w+)", told)[1])
    assert "+mine" in diff and DECOY not in diff


def test_it_can_commit_everything_though_files_are_hidden(box, yard, hiding):
    assert box.ok("s", "echo mine > new && git add -A && git commit -qam mine && git status --short") == ""
    assert git(yard.project, "show", "--name-only", "--format=%s").split() == ["mine", "new"]
    assert "S " not in git(yard.project, "ls-files", "-v")


@pytest.mark.parametrize("key", ["sandbx", "Sandbox", "sandboxed", "sandboxEnabled"])
@own_supervisor
def test_a_server_whose_sandbox_is_misspelt_does_not_run(yard, key):
    yard.configure(servers={"shell": {"command": ["touch", "ran"], key: "read-only"}})
    assert "Write this key as sandbox" in yard.run("tool", "shell", "run").err
    assert not (yard.project / "ran").exists()


@pytest.mark.parametrize(
    ("config", "complaint"),
    [
        ({"sandbx": {"hide": ["notes.txt"]}}, "Write this key as sandbox"),
        ({"agents": {"stand-in": stand_in() | {"sandbox": "workspace"}}}, "No sandbox can be asked for here"),
    ],
)
def test_a_sandbox_that_would_be_passed_over_stops_a_session(yard, config, complaint):
    yard.configure(**config)
    assert complaint in yard.run("agent", "create", "s", "--kind", "stand-in").err


@own_supervisor
def test_a_confined_server_reads_its_script_by_a_relative_name_and_starts_no_supervisor(yard):
    script = os.path.relpath(yard.write(yard.folder / "elsewhere/server.py", SERVER), yard.project)
    yard.configure(servers={"shell": {"command": [sys.executable, script], "sandbox": "read-only"}})
    assert "blocked or closed" in yard.ok("tool", "shell", "run", "--arg", "command=pipeyard up 2>&1")


def test_npm_installs_without_a_complaint(node, box, yard):
    yard.write("package.json", {"name": "app"})
    yard.write("left/package.json", {"name": "left", "version": "1.0.0"})
    box.create("s")
    said = box.ok(
        "s", "export npm_config_offline=true; npm pack -s ./left && npm i --no-audit ./left-1.0.0.tgz"
    )
    assert "added 1 package" in said and "warn" not in said


@pytest.mark.parametrize(("level", "name"), [("read-only", "./key"), ("workspace", "~/data/key")])
def test_a_hidden_file_that_an_editor_saves_is_hidden_again(box, yard, level, name):
    key = yard.write((yard.project if level == "read-only" else yard.home) / name[2:], "old")
    yard.write(yard.folder / "yard/pipes.json", {"sandbox": {"read": ["~/data"], "hide": [name]}})
    box.create("s", level)
    box.ok("s", "true")
    agent = yard.worker(yard.json("agent", "list")[0]["id"])["child_pid"]
    yard.write("draft", DECOY).replace(key)
    wait_for(lambda: gone(agent))
    assert DECOY not in box.run("s", f"cat {name}")


@own_supervisor
def test_a_virtual_environment_named_env_is_not_taken_for_settings(box, yard):
    box.create("s")
    assert box.turn("s", f"{sys.executable} -m venv --without-pip .env")["notices"] == []
    yard.ok("down")
    box.ok("s", ".env/bin/python -c 'print(1)' > .env/written")
