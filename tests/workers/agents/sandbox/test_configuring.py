"""What configs add to a sandbox and take from it, and servers that have one."""

import sys

import pytest

from support import gone, wait_for
from support.sandbox import DECOY, needs_bubblewrap

pytestmark = needs_bubblewrap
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


def test_a_config_that_has_changed_holds_at_the_next_start(box, yard):
    box.create("s")
    box.ok("s", "grep -q first notes.txt")
    yard.write(yard.folder / "yard/pipes.json", {"sandbox": {"hide": ["notes.txt"]}})
    agent = yard.worker(yard.json("agent", "list")[0]["id"])["pid"]
    yard.process(agent).kill()
    wait_for(lambda: gone(agent))
    assert box.run("s", "grep -q first notes.txt") == "status 1"


def test_a_name_to_hide_that_is_not_there_is_pointed_out(box, yard):
    yard.configure(sandbox={"hide": ["Notes.txt"]})
    made = yard.json("agent", "create", "s", "--kind", "stand-in", "--sandbox", "workspace")
    assert any("Notes.txt" in notice for notice in made["notices"])


def test_a_login_shell_keeps_its_path(box, yard):
    box.create("s")
    assert box.ok("s", "sh -lc 'command -v pipeyard'") == yard.command


def test_caches_are_its_own_and_outlast_its_agent(box, yard):
    box.create("s")
    cache = box.ok("s", f"d=$({sys.executable} -m pip cache dir) && mkdir -p $d && touch $d/wheel && echo $d")
    yard.ok("down")
    box.ok("s", f"test -e {cache}/wheel")
    assert not (yard.home / ".cache").exists()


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
def test_a_server_is_confined_as_its_entry_says(yard, level, expected):
    yard.write(yard.home / ".ssh/id_decoy", DECOY)
    script = yard.write(yard.folder / "elsewhere/server.py", SERVER)
    yard.configure(servers={"shell": {"command": [sys.executable, str(script)], "sandbox": level}})
    command = "cat ~/.ssh/id_decoy; touch .mcp.json file && echo wrote"
    assert yard.ok("tool", "shell", "run", "--arg", f"command={command}").strip() == expected
    yard.ok("down")
    assert (yard.project / ".mcp.json").exists() == (level == "off")
