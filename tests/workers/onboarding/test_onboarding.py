import codecs
import json
import shlex
import tomllib

import pytest

from pipeyard.bus.system import jsonc
from pipeyard.workers.config.hosts import table
from support import PIPEYARD, ROOT
from support.hosts import snapshot

COMMENTED = (
    '// mine\r\n{\r\n\t"mcpServers": {\r\n\t\t"a": {"url": "https://example.com"}, // note\r\n\t},\r\n}'
)


def test_every_host_installs_once_and_leaves_nothing_behind(warm):
    assert len(table.NAMES) == 13
    assert len(warm.json("onboard", *(name.upper() for name in table.NAMES))["files"]) > 13 * 5
    installed = snapshot(warm)
    for name, (data, _) in installed.items():
        if name.endswith((".json", ".jsonc", ".toml")):
            assert (tomllib if name.endswith(".toml") else json).loads(data.decode())
    assert "Nothing to change." in warm.json("onboard", *table.NAMES)["lines"]
    assert snapshot(warm) == installed
    warm.ok("onboard", "--remove")
    assert snapshot(warm) == {} and [path.name for path in warm.project.iterdir()] == [".git"]


def test_the_manual_names_every_file():
    manual = (ROOT / "doc/reference/hosts.md").read_text()
    for host in table.HOSTS:
        row = next(line for line in manual.splitlines() if line.startswith(f"| `{host.name}`"))
        for part in host.parts:
            place = next(place for place in part.places if not place.startswith("$"))
            assert place.split("pipe-")[0].split("pipeyard/")[0] in row


def test_what_is_installed_runs_without_the_terminals_environment(warm):
    warm.configure(
        trusted=False, pipes={"up": [{"cmd": "rev"}]}, mappings=[{"trigger": "default", "pipe": "up"}]
    )
    assert "Agents may now run" in warm.run("onboard", "claude-code", "cline").err
    bare = {"PATH": "/usr/bin:/bin", "PIPEYARD_HOME": ""}
    (group,) = jsonc.load(str(warm.project / ".claude/settings.json"))["hooks"]["PostToolUse"]
    payload = json.dumps({"tool_name": "Bash", "tool_response": {"stdout": "abc\n"}})
    assert "cba" in warm.ok("-c", group["hooks"][0]["command"], program=["sh"], stdin=payload, env=bare)
    assert (
        warm.ok(program=[warm.project / ".clinerules/hooks/PreToolUse"], stdin="{}", env=bare)
        == '{"cancel":false}\n'
    )
    entry = jsonc.load(str(warm.project / ".mcp.json"))["mcpServers"]["pipeyard"]
    assert entry == {
        "command": PIPEYARD,
        "args": ["serve"],
        "env": {"PIPEYARD_HOME": warm.env["PIPEYARD_HOME"]},
    }
    assert "pipeyard" not in [server["name"] for server in warm.json("servers")["servers"]]


def test_a_pipeyard_on_the_users_own_path_is_named_without_a_folder(warm):
    (warm.home / "pipeyard").symlink_to(PIPEYARD)
    warm.ok("onboard", "vscode", env={"PATH": str(warm.home)})
    assert jsonc.load(str(warm.project / ".vscode/mcp.json"))["servers"]["pipeyard"]["command"] == "pipeyard"


def test_vs_code_gets_skills(warm):
    warm.ok("onboard", "vscode")
    assert "name: pipe-run\n" in (warm.project / ".github/skills/pipe-run/SKILL.md").read_text()


def test_the_users_files_come_back_byte_for_byte(warm):
    warm.write(".mcp.json", codecs.BOM_UTF8 + COMMENTED.encode()).chmod(0o600)
    warm.write(".cursor/mcp.json", COMMENTED.encode("utf-16"))
    warm.write(".cursor/hooks.json", '{"version": 1, "hooks": {}}')
    warm.write(".claude/settings.json", {"hooks": {"PostToolUse": [{"hooks": [{"command": "lint"}]}]}})
    warm.write(".codex/config.toml", '# mine\nmodel = "m"\n\n[mcp_servers.a] # note\ncommand = "a"')
    warm.write(".gemini/settings.json", "{}\n")
    warm.write("CLAUDE.md", "# Mine\r\n\r\nNo newline at the end")
    warm.write("GEMINI.md", "")
    warm.write(".codex/hooks.json", "")
    warm.write(".clinerules", "A file, not a folder.\n")
    warm.write(".claude/commands/pipe-run.md", "My own.\n")
    before, hosts = snapshot(warm), ("claude-code", "cursor", "codex", "gemini-cli", "cline")
    assert (
        "Kept your own slash command in .claude/commands/pipe-run.md."
        in warm.json("onboard", *hosts)["lines"]
    )
    servers = warm.project / ".mcp.json"
    assert (
        list(jsonc.load(str(servers))["mcpServers"]) == ["a", "pipeyard"]
        and servers.stat().st_mode & 0o777 == 0o600
    )
    assert b"// note\r\n" in servers.read_bytes() and b"\n" not in servers.read_bytes().replace(b"\r\n", b"")
    assert (warm.project / ".cline/hooks/PreToolUse").exists()
    warm.ok("onboard", *hosts, "--remove")
    assert snapshot(warm) == before


def test_later_edits_survive_another_run_and_removal(warm):
    warm.write("CLAUDE.md", "")
    warm.ok("onboard", "claude-code", "codex")
    settings = jsonc.load(str(warm.project / ".claude/settings.json"))
    settings["hooks"]["PostToolUse"][0]["hooks"].append({"command": "lint"})
    warm.write(".claude/settings.json", settings)
    for name, more in (
        (".claude/commands/pipe-stats.md", "In French.\n"),
        ("CLAUDE.md", "Mine.\n"),
        (".codex/config.toml", "# mine\n[a]\n"),
    ):
        warm.write(name, (warm.project / name).read_text() + more)
    assert warm.json("onboard", "claude-code", "codex")["files"] == {}
    warm.ok("onboard", "--remove")
    assert jsonc.load(str(warm.project / ".claude/settings.json")) == {
        "hooks": {"PostToolUse": [{"hooks": [{"command": "lint"}]}]}
    }
    assert (warm.project / ".claude/commands/pipe-stats.md").read_text().endswith("In French.\n")
    assert (warm.project / "CLAUDE.md").read_text() == "Mine.\n"
    assert (warm.project / ".codex/config.toml").read_text() == "# mine\n[a]\n"


def test_a_command_that_is_gone_is_renewed(warm):
    warm.write(
        ".cursor/mcp.json",
        {"mcpServers": {"pipeyard": {"command": "/gone/pipeyard", "args": ["serve", "--config", "a"]}}},
    )
    warm.write(".cursor/hooks.json", {"hooks": {"postToolUse": [{"command": "/gone/pipeyard hook cursor"}]}})
    warm.ok("onboard", "cursor")
    entry = jsonc.load(str(warm.project / ".cursor/mcp.json"))["mcpServers"]["pipeyard"]
    assert entry == {"command": PIPEYARD, "args": ["serve", "--config", "a"]}
    (hook,) = jsonc.load(str(warm.project / ".cursor/hooks.json"))["hooks"]["postToolUse"]
    assert shlex.split(hook["command"])[-3:] == [PIPEYARD, "hook", "cursor"]


def test_hosts_share_one_block_until_the_last_is_removed(warm):
    warm.write("AGENTS.md", "Mine.\n")
    (warm.project / "CLAUDE.md").symlink_to("AGENTS.md")
    warm.ok("onboard", "codex", "claude-code", "opencode")
    warm.ok("onboard", "--remove", "codex", "claude-code")
    assert (warm.project / "CLAUDE.md").is_symlink() and (warm.project / "AGENTS.md").read_text().count(
        "## Pipeyard"
    ) == 1
    warm.ok("onboard", "--remove", "opencode")
    assert (warm.project / "AGENTS.md").read_text() == "Mine.\n"


def test_a_projects_link_is_followed_only_to_a_file_of_its_kind(warm):
    bashrc, notes = (warm.write(warm.home / name, "# Mine\n") for name in (".bashrc", "notes.md"))
    (warm.project / "AGENTS.md").symlink_to(bashrc)
    (warm.project / "GEMINI.md").symlink_to(notes)
    (warm.project / "opencode.json").symlink_to(warm.home / "new.json")
    done = warm.run("onboard", "opencode", "gemini-cli")
    assert done.code == 0 and "AGENTS.md is a link to ~/.bashrc" in done.err
    assert bashrc.read_text() == "# Mine\n" and not (warm.home / "new.json").exists()
    assert "## Pipeyard" in notes.read_text()


def test_a_new_instruction_file_does_not_hide_the_users_own(warm):
    agents = warm.write("AGENTS.md", "Mine.\n")
    warm.ok("onboard", "claude-code")
    assert not (warm.project / "CLAUDE.md").exists()
    agents.rename(warm.project / "CLAUDE.md")
    warm.ok("onboard", "kilo-code")
    assert not agents.exists()
    warm.ok("onboard", "opencode", "openclaw")  # the second reads nothing else
    assert warm.json("onboard", "opencode", "openclaw")["files"] == {}


def test_a_file_that_cannot_be_understood_is_left_alone(warm):
    broken = {
        ".mcp.json": ('{\n"mcpServers": {"a": }}', ".mcp.json:2:"),
        ".claude/settings.json": ('{"hooks": []}', "expected an object at hooks"),
        ".cursor/mcp.json": (b'{"a": "\xe9"}', "not UTF-8"),
        ".codex/config.toml": ("mcp_servers = {a = {}}\n", "would harm other settings"),
        "CLAUDE.md": ("<!-- pipeyard:begin claude-code -->\nMine.\n", "once each"),
    }
    for name, (content, _) in broken.items():
        warm.write(name, content)
    warm.write(".cursor/hooks.json", "{}").chmod(0o444)
    before = snapshot(warm)
    said = warm.fails(2, "onboard", "claude-code", "cursor", "codex")
    assert (
        all(cause in said for _, cause in broken.values()) and "read-only" in said and '"pipeyard": {' in said
    )
    assert before.items() < snapshot(warm).items()


def test_a_dry_run_prints_a_patch_and_changes_nothing(warm):
    warm.write("CLAUDE.md", "No newline")
    before, diff = snapshot(warm), warm.ok("onboard", "claude-code", "--dry-run")
    assert snapshot(warm) == before and not (warm.folder / "yard/choices.json").exists()
    warm.ok("apply", "-p0", program=["git"], stdin=diff)
    assert warm.json("onboard", "claude-code")["files"] == {}


@pytest.mark.parametrize(
    ("env", "wanted"),
    [
        ({"TERM_PROGRAM": "vscode"}, ["vscode"]),
        ({"TERM_PROGRAM": "vscode", "CURSOR_TRACE_ID": "1"}, ["cursor"]),
        ({"TERM_PROGRAM": "vscode", "CLAUDECODE": "1"}, ["claude-code"]),
        ({"PI_CODING_AGENT_DIR": "/set/in/a/profile"}, ["codex", "cursor"]),
    ],
)
def test_detection(tmp_path, env, wanted):
    for folder in (".cursor", ".codex"):
        (tmp_path / folder).mkdir()
    assert [host.name for host in table.detect(env, str(tmp_path))] == wanted


def test_the_project_and_the_host_are_found_or_asked_for(warm):
    assert "Name one of antigravity, claude-code" in warm.fails(2, "onboard")
    assert "Did you mean 'cursor'" in warm.fails(2, "onboard", "cursr")
    assert "no folder" in warm.fails(2, "onboard", "cursor", "--target-dir", "nowhere")
    warm.ok("onboard", cwd=warm.write("src/a.py", "").parent, env={"GEMINI_CLI": "1"})
    assert (warm.project / ".gemini/settings.json").exists()


def test_a_model_writes_only_inside_a_trusted_project(warm):
    client = warm.mcp()
    assert "not a trusted project" in client.failure("pipe_onboard", {"environment": "Cursor"})
    warm.ok("trust")
    assert "not a trusted project" in client.failure(
        "pipe_onboard", {"environment": "cursor", "target_dir": "~"}
    )
    assert snapshot(warm) == {}
    (warm.project / ".cursor").symlink_to(warm.home)
    for host in ("cursor", "windsurf", "pi"):
        assert "outside the project" in client.text("pipe_onboard", {"environment": host})
    assert (warm.project / ".windsurf/hooks.json").exists() and list(warm.home.iterdir()) == []


def test_onboarding_pi_installs_the_bridge(warm):
    assert "Would create" in warm.run("onboard", "pi", "--dry-run").err and snapshot(warm) == {}
    warm.ok("onboard", "pi")
    assert (warm.home / ".pi/agent/extensions/pipeyard/index.ts").exists()


def test_aliases_work_in_a_new_shell_and_come_out_again(warm):
    warm.write(warm.home / ".zshrc", "# mine\n")
    before, client = snapshot(warm), warm.mcp(env={"SHELL": "/bin/bash"})
    client.text("pipe_install_aliases")
    assert "alias cpipe=" in (warm.home / ".zshrc").read_text() and not (warm.home / ".profile").exists()
    script = "shopt -s expand_aliases; . ~/.bashrc\nmcp-pipe --version; cpipe --version"
    assert warm.ok("-c", script, program=["bash"]) == warm.ok("--version") * 2
    assert warm.json("aliases", "install", "--shells", "bash", "zsh")["files"] == {}
    assert len(warm.json("aliases", "install", "--shells", "sh fish", "pwsh")["files"]) == 3
    assert "There is no shell named 'csh'" in warm.fails(2, "aliases", "install", "--shells", "csh")
    warm.ok("aliases", "remove", "--shells", "sh")
    client.text("pipe_remove_aliases")
    assert snapshot(warm) == before


@pytest.mark.parametrize("host", ["windsurf", "pi"])
def test_what_a_host_has_for_all_projects_goes_with_the_last_of_them(warm, host):
    other = warm.write(warm.folder / f"other-{host}/.git/HEAD", "").parents[1]
    warm.ok("onboard", host, cwd=other)
    before = snapshot(warm)
    warm.ok("onboard", host)
    assert f"since {other} uses it" in warm.run("onboard", "--remove").err
    assert before and snapshot(warm) == before
    warm.ok("onboard", "--remove", cwd=other)
    assert snapshot(warm) == {}
