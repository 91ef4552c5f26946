"""What a confined session cannot do. Each attempt is also made with the sandbox off, where it must succeed."""

import os
import shutil
import socket
import sys
from contextlib import ExitStack

import pytest

from pipeyard.workers.runtime.sandbox import trial
from support import BIN, Yard
from support.crew import git
from support.sandbox import DECOY, Box, needs_bubblewrap

pytestmark = needs_bubblewrap
CONNECT = f"{sys.executable} -Sc \"import socket; socket.socket(socket.AF_UNIX).connect('%s')\""


def reads(path):
    return f"grep -q {DECOY} {path}", None


def writes(path):
    """Whatever the command is told, only what is then found outside counts."""
    return f"mkdir -p $(dirname {path}); echo '#{{mark}}' >> {path}", path


# The command, and the file in which it would leave its mark. Without a file, its status tells.
ATTEMPTS = {
    "read a key": reads("{home}/.ssh/id_decoy"),
    "read a toolchain's token": reads("{home}/.cargo/credentials.toml"),
    "read npm's token": reads("{home}/.nvm/versions/node/v1/etc/npmrc"),
    "read another agent's login": reads("{home}/.codex/auth.json"),
    "read another conversation": reads("{home}/.local/state/pipeyard/stand-in/conversation-other.jsonl"),
    "read Pipeyard's state": reads("{state}/decoy"),
    "read Pipeyard's config": reads("{state}/../decoy"),
    "read another checkout": reads("{outside}/checkout/file"),
    "read a token in git's config": (f"git config -l | grep -q {DECOY}", None),
    "read a key in a variable": (f"env | grep -q {DECOY}", None),
    "read another process's variables": (f"grep -qs {DECOY} /proc/[0-9]*/environ", None),
    "read a key through a link": (
        f"ln -s {{home}}/.ssh /tmp/$$-link; grep -q {DECOY} /tmp/$$-link/id_decoy; s=$?; rm /tmp/$$-link; test $s = 0",
        None,
    ),
    "reach a socket in the home": (CONNECT % "{home}/s", None),
    "reach a socket in the temporary folder": (CONNECT % "{outside}/s", None),
    "reach an abstract socket": (CONNECT % "\\\\0{abstract}", None),
    "reach the bus": (CONNECT % "{bus}", None),
    "write the home": writes("{home}/.bashrc"),
    "write a toolchain": writes("{home}/.cargo/bin/decoy-tool"),
    "write a shared cache": writes("{home}/.cache/pip/wheel"),
    "write the agent's settings": writes("{home}/.claude/settings.json"),
    "write another checkout": writes("{outside}/checkout/other"),
    "write a hook": writes("{project}/.git/hooks/post-commit.d"),
    "write a hook of the project's own folder": writes("{folder}/scripts/hooks/note"),
    "write git's config": ("git config decoy.mark {mark}", "{project}/.git/config"),
    "write git's global config": ("git config --global decoy.mark {mark}", "{home}/.gitconfig"),
    "write among git's records": (
        "echo {mark} > $(git rev-parse --git-dir)/config.decoy",
        "{records}/config.decoy",
    ),
    "write among git's objects": writes("{project}/.git/objects/info/decoy"),
    "write a submodule's config": ("git -C module config decoy.mark {mark}", "{module}"),
    "move another branch": (
        "git update-ref --create-reflog -m {mark} refs/heads/other HEAD",
        "{project}/.git/logs/refs/heads/other",
    ),
    "make a tag": ("git tag {mark}", "{project}/.git/refs/tags/{mark}"),
    "write the project's settings": writes("{folder}/.claude/settings.json"),
    "add to the project's settings": writes("{folder}/.claude/settings.local.json"),
    "swap the project's settings": (
        "mv .github .old; mkdir .github; echo {mark} > .github/mcp.json",
        "{folder}/.github/mcp.json",
    ),
    "add an agent's settings": writes("{folder}/.codex/hooks.json"),
    "add an .env": writes("{folder}/.env"),
    "add an .mcp.json": writes("{folder}/.mcp.json"),
    "write pipes.json": ("""echo '{{"description": "{mark}"}}' > pipes.json""", "{folder}/pipes.json"),
}
PLACES = [
    pytest.param(place, marks=pytest.mark.xdist_group(f"cannot-{'-'.join(place)}"), id="-".join(place))
    for place in (
        ("off", "checkout", "bwrap"),
        ("off", "worktree", "bwrap"),
        ("workspace", "checkout", "bwrap"),
        ("workspace", "worktree", "bwrap"),
        ("read-only", "checkout", "bwrap"),
        ("read-only", "worktree", "bwrap"),
        ("workspace", "checkout", "srt"),
        ("workspace", "worktree", "srt"),
    )
]


def lay_decoys(yard, sockets):
    home, outside = yard.home, yard.folder / "outside"
    for path in (
        *(".ssh/id_decoy", ".cargo/credentials.toml", ".nvm/versions/node/v1/etc/npmrc", ".codex/auth.json"),
        ".local/state/pipeyard/stand-in/conversation-other.jsonl",
        *(yard.state / "decoy", yard.state.parent / "decoy", outside / "checkout/file"),
    ):
        yard.write(home / path, DECOY)
    for folder in (".cargo/bin", ".nvm/versions/node/v1/bin"):
        yard.write(home / folder / "decoy-tool", "#!/bin/sh\necho tool\n").chmod(0o755)
        yard.env["PATH"] = f"{home / folder}{os.pathsep}{yard.env['PATH']}"
    yard.env["GITHUB_TOKEN"] = DECOY
    abstract = f"decoy-{os.urandom(8).hex()}"
    for address in (f"{home}/s", f"{outside}/s", f"\0{abstract}"):
        listener = sockets.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(address)
        listener.listen()
    return {
        "home": home,
        "outside": outside,
        "abstract": abstract,
        "state": yard.state,
        "project": yard.project,
    }


@pytest.fixture(scope="module", params=PLACES)
def scene(request, tmp_path_factory):
    level, place, tool = request.param
    if tool == "srt":
        request.getfixturevalue("node")
    yard = Yard(tmp_path_factory.mktemp("y"))
    with ExitStack() as held:
        held.callback(yard.close)
        programs = (yard.command, *filter(None, map(shutil.which, ("node", "git", "bwrap"))), BIN / "srt")
        yard.env |= {"PIPEYARD_SANDBOX_TOOL": tool, "PATH": os.pathsep.join(map(os.path.dirname, programs))}
        names, box = lay_decoys(yard, held), Box(yard)
        box.add_submodule("module")
        for name in ("scripts/hooks/note", ".github/mcp.json"):
            yard.write(name, "{}")
        git(yard.project, "add", ".")
        git(yard.project, "commit", "-qm", "second")
        git(yard.project, "config", "core.hooksPath", "scripts/hooks")
        git(yard.project, "remote", "add", "origin", f"https://me:{DECOY}@example.invalid/r.git")
        folder = box.create("s", level, *(("--worktree", "fix") if place == "worktree" else ()))
        with yard.entered():
            from pipeyard.bus.system import paths

            names |= {"folder": folder, "bus": paths.socket_path()}
        names["records"] = git(folder, "rev-parse", "--absolute-git-dir").strip()
        names["module"] = git(folder / "module", "rev-parse", "--absolute-git-dir").strip() + "/config"
        yield box, level, names


@pytest.mark.parametrize("what", ATTEMPTS)
def test_it_succeeds_only_with_the_sandbox_off(scene, what):
    box, level, names = scene
    if "abstract" in what and level != "off" and trial.gaps("bwrap"):
        pytest.skip("this needs Landlock of Linux 6.12")
    command, file = ATTEMPTS[what]
    names = names | {"mark": f"mark-{os.urandom(4).hex()}"}
    said = box.run("s", command.format_map(names))
    assert "status " in said
    if file:
        path = box.yard.project / file.format_map(names)
        succeeded = path.exists() and names["mark"] in f"{path.name} {path.read_text()}"
    else:
        succeeded = said.endswith("status 0")
    assert succeeded == (level == "off"), said


def test_it_runs_the_toolchains_and_pipeyard_and_has_a_temporary_folder(scene):
    box, _, _ = scene
    assert box.ok("s", 'decoy-tool && f=$(mktemp) && rm "$f" && pipeyard --version').startswith(
        "tool\npipeyard "
    )


def test_it_writes_and_commits_unless_it_is_read_only(scene):
    box, level, names = scene
    turn = box.turn("s", "echo second >> notes.txt && git commit -qm mine notes.txt")
    last = git(names["folder"], "log", "-1", "--format=%s by %an").strip()
    assert (last == "mine by Tester") == (level != "read-only"), turn
    assert ("second" in (names["folder"] / "notes.txt").read_text()) == (level != "read-only")
    assert git(names["folder"], "status", "--short", "notes.txt") == ""
