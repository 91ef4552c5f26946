"""`onboard` moves a host's servers behind Pipeyard. `test_real_moves.py` has the real hosts."""

import codecs
import json
import os
import shutil
import tomllib

import pytest

from pipeyard.bus.errors import Fault
from pipeyard.bus.system import jsonc
from pipeyard.workers.config.hosts import table
from pipeyard.workers.config.hosts.files import File
from pipeyard.workers.config.hosts.switches import SWITCHES
from support import BIN, flaky
from support.hosts import snapshot
from support.servers import Plastic, lines_of

pytestmark = pytest.mark.xdist_group("moving")

PROGRAM, *ARGS = flaky()["command"]
ENTRY = {"command": PROGRAM, "args": ARGS}
LISTED = {"mcpServers": {"db": ENTRY}}
LOCAL = {"type": "local", "command": [PROGRAM, *ARGS]}
KEYS = f'command = "{PROGRAM}"\nargs = {json.dumps(ARGS)}\n'
TABLE = f"[mcp_servers.db]\n{KEYS}"
APPROVED = {".claude/settings.local.json": {"enableAllProjectMcpServers": True}}
CLAUDE = {"~/.claude.json": LISTED}


def write(yard, files):
    for name, content in files.items():
        yard.write(yard.home / name[2:] if name.startswith("~/") else name, content)


def told(yard, *words, **options):
    return "\n".join(yard.json("onboard", *words, **options)["lines"])


def reaches(yard, server="db", **options):
    call = {"server": server, "tool": "echo", "arguments": {"text": "hi"}}
    return not yard.mcp(**options).call("pipe_call_tool", call).get("isError")


def claudes(yard):
    """What Claude Code keeps of the project."""
    return jsonc.load(str(yard.home / ".claude.json")).get("projects", {}).get(str(yard.project), {})


def codex_servers(yard):
    return tomllib.loads((yard.project / ".codex/config.toml").read_text("utf-8-sig"))["mcp_servers"]


def test_every_host_has_a_switch_or_a_reason():
    assert sorted(SWITCHES) == table.NAMES


@pytest.mark.parametrize(
    ("host", "files", "file", "keys", "value"),
    [
        ("gemini-cli", {".gemini/settings.json": LISTED}, ".gemini/settings.json", "mcp.excluded", ["db"]),
        ("qwen", {"~/.qwen/settings.json": LISTED}, ".qwen/settings.json", "mcp.excluded", ["db"]),
        (
            "opencode",
            {"opencode.json": {"mcp": {"db": {"enabled": True} | LOCAL}}},
            "opencode.json",
            "mcp.db.enabled",
            False,
        ),
        (
            "kilo-code",
            {"~/.config/kilo/kilo.json": {"mcp": {"db": LOCAL}}},
            ".kilo/kilo.jsonc",
            "mcp.db",
            {"enabled": False},
        ),
        ("pi", {"~/.pi/agent/mcp.json": LISTED}, ".pi/mcp.json", "mcpServers.db", {"enabled": False}),
        (
            "antigravity",
            {".agents/mcp_config.json": LISTED},
            ".agents/mcp_config.json",
            "mcpServers.db.disabled",
            True,
        ),
    ],
)
def test_a_server_is_off_in_its_host_and_on_here_until_removal(warm, host, files, file, keys, value):
    write(warm, files)
    before = snapshot(warm)
    assert "Moved db behind Pipeyard" in told(warm, host)
    found = jsonc.load(str(warm.project / file))
    for key in keys.split("."):
        found = found[key]
    assert found == value and reaches(warm)
    assert "Gave db back" in told(warm, "--remove") and snapshot(warm) == before


def test_claude_codes_switch_is_the_users_own_and_for_this_project(warm):
    state = {"mcpServers": {"mine": ENTRY}, "projects": {str(warm.project): {"disabledMcpServers": []}}}
    write(warm, {".mcp.json": LISTED, "~/.claude.json": state} | APPROVED)
    before = snapshot(warm)
    assert "Moved db, mine behind" in told(warm, "claude")
    assert claudes(warm)["disabledMcpServers"] == ["db", "mine"]
    assert jsonc.load(str(warm.project / ".mcp.json"))["mcpServers"]["db"] == ENTRY
    assert reaches(warm) and reaches(warm, "mine")
    warm.ok("onboard", "--remove")
    assert snapshot(warm) == before


def test_claude_code_keeps_its_way_in_on_a_branch_without_our_files(warm):
    write(warm, CLAUDE)
    before = snapshot(warm)
    warm.ok("onboard", "claude")
    shutil.rmtree(warm.project / ".claude")
    (warm.project / ".mcp.json").unlink()
    assert claudes(warm)["mcpServers"]["pipeyard"]["args"] == ["serve"]
    warm.ok("onboard", "--remove")
    assert snapshot(warm) == before


def test_a_server_moves_among_megabytes_of_claude_codes_history(warm):
    write(warm, {"~/.claude.json": LISTED | {"history": ["A prompt. " * 20] * 22_000}})
    before = snapshot(warm)
    assert "Moved db" in told(warm, "claude") and reaches(warm)
    warm.ok("onboard", "--remove")
    assert snapshot(warm) == before


def test_a_file_of_servers_that_does_not_parse_is_named(warm):
    write(warm, {"~/.claude.json": "{oops"})
    assert ".claude.json:1:2: not valid JSON" in told(warm, "claude")


def test_claude_codes_state_is_made_for_its_owner_alone(warm):
    write(warm, {".mcp.json": LISTED} | APPROVED)
    warm.ok("onboard", "claude", env={"CLAUDE_CONFIG_DIR": str(warm.home / "other")})
    assert (warm.home / "other/.claude.json").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "text",
    [
        f'# mine\n[mcp_servers."db"] # note\n{KEYS}# last',
        f"{TABLE}enabled   = true # on\n",
        codecs.BOM_UTF8 + TABLE.replace("\n", "\r\n").encode(),
        f'[mcp_servers]\ndb = {{ command = "{PROGRAM}", args = {json.dumps(ARGS)} }}\n',
        "".join(f"mcp_servers.db.{line}\n" for line in KEYS.splitlines()),
        f'note = """\n[mcp_servers.db]\nenabled = true\n"""\n{TABLE}[other.db]\nenabled = false\n',
    ],
    ids=["quoted", "enabled", "windows", "inline", "dotted", "lookalikes"],
)
def test_codexs_file_comes_back_however_it_is_written(warm, text):
    warm.write(".codex/config.toml", text)
    before = snapshot(warm)
    warm.ok("onboard", "codex")
    assert codex_servers(warm)["db"] == ENTRY | {"enabled": False} and reaches(warm)
    warm.ok("onboard", "--remove")
    assert snapshot(warm) == before


def test_a_server_of_the_users_own_is_untouched_for_other_projects(warm):
    write(warm, {"~/.codex/config.toml": f'{TABLE}env_vars = ["DB_KEY"]\ndisabled_tools = ["crash"]\n'})
    before = snapshot(warm)
    warm.ok("onboard", "codex")
    assert before.items() <= snapshot(warm).items() and reaches(warm)
    assert codex_servers(warm)["db"] == {"command": PROGRAM, "enabled": False}
    assert "DB_KEY" in codex_servers(warm)["pipeyard"]["env_vars"]
    warm.ok("onboard", "--remove")
    assert snapshot(warm) == before


def test_a_second_run_changes_nothing_and_nor_does_a_models(warm):
    write(warm, CLAUDE | {"~/.codex/config.toml": TABLE, ".gemini/settings.json": LISTED})
    hosts = ("claude", "codex", "gemini")
    assert told(warm, *hosts).count("Moved db") == 3
    installed = snapshot(warm)
    assert "Nothing to change." in told(warm, *hosts)
    warm.mcp().text("pipe_onboard", {"environment": "codex"})
    assert snapshot(warm) == installed


def test_a_model_moves_nothing(warm):
    write(warm, {".codex/config.toml": TABLE})
    warm.ok("trust")
    warm.mcp().text("pipe_onboard", {"environment": "codex"})
    assert codex_servers(warm)["db"] == ENTRY


def test_a_dry_run_starts_nothing_and_changes_nothing(warm):
    log = warm.folder / "dry-starts"
    write(
        warm, {"~/.claude.json": {"mcpServers": {"db": ENTRY | {"args": [*ARGS, "--spawn-log", str(log)]}}}}
    )
    before = snapshot(warm)
    done = warm.json("onboard", "claude", "--dry-run")
    assert "disabledMcpServers" in done["diff"] and "Would move db" in "".join(done["lines"])
    assert snapshot(warm) == before and not lines_of(log)


def test_real_pi_leaves_a_moved_server_to_pipeyard(node, warm):
    log = warm.folder / "pi-starts"
    entry = ENTRY | {"args": [*ARGS, "--spawn-log", str(log)]}
    write(
        warm,
        {
            "~/.pi/agent/mcp.json": {"mcpServers": {"db": entry}},
            "~/.pi/agent/trust.json": {str(warm.project): True},
        },
    )
    env = {
        "PI_OFFLINE": "1",
        "PI_SKIP_VERSION_CHECK": "1",
        "PATH": f"{os.path.dirname(node)}:{warm.env['PATH']}",
    }
    warm.ok("onboard", "pi")
    listing = warm.ok("mcp", "list", program=[BIN / "pi"], env=env)
    assert "pipe_call_tool" in listing and len(lines_of(log)) == 1


def test_a_teammate_with_pipeyard_gets_the_moved_server_and_can_give_it_back(warm):
    write(warm, {".codex/config.toml": TABLE})
    warm.ok("onboard", "codex")
    theirs = shutil.copytree(warm.project, warm.folder / "teammate")
    assert not reaches(warm, cwd=theirs)
    warm.ok("trust", cwd=theirs)
    assert reaches(warm, cwd=theirs)
    warm.ok("onboard", "--remove", cwd=theirs)
    assert (theirs / ".codex/config.toml").read_text() == TABLE


def test_a_move_cancels_no_switch_in_another_file(warm):
    write(warm, {".gemini/settings.json": LISTED})
    warm.ok("onboard", "gemini")
    write(warm, {"~/.gemini/settings.json": {"mcp": {"excluded": ["db"]}}})
    assert not reaches(warm)


def test_a_server_that_the_user_switches_on_again_stays_on(warm):
    write(warm, CLAUDE)
    warm.ok("onboard", "claude")
    state = jsonc.load(str(warm.home / ".claude.json"))
    state["projects"][str(warm.project)]["disabledMcpServers"] = ["theirs"]
    write(warm, {"~/.claude.json": state})
    assert "Left db to Claude Code: You have switched it on again." in told(warm, "claude")
    warm.ok("onboard", "--remove")
    assert claudes(warm) == {"disabledMcpServers": ["theirs"]}


def test_a_later_rule_that_asks_gives_the_server_back_at_the_next_run(warm):
    write(warm, CLAUDE)
    warm.ok("onboard", "claude")
    write(warm, {"~/.claude/settings.json": {"permissions": {"ask": ["mcp__db__append"]}}})
    assert "Gave db back to Claude Code." in told(warm, "claude") and claudes(warm) == {}


def test_a_switch_that_cannot_be_saved_is_not_reported_as_moved(warm):
    write(warm, CLAUDE)
    (warm.home / ".claude.json").chmod(0o400)
    done = warm.run("onboard", "claude")
    assert done.code == 2 and "Moved" not in done.err and "Left db" in done.err
    (warm.home / ".claude.json").chmod(0o600)
    assert "Moved db" in told(warm, "claude")


def test_a_file_that_its_host_rewrites_meanwhile_is_left_alone(tmp_path):
    (path := tmp_path / "state.json").write_text("{}")
    file = File.read(str(path))
    file.text = "[]"
    path.write_text('{"newer": true}')
    with pytest.raises(Fault, match="changed meanwhile"):
        file.save(str(tmp_path))
    assert path.read_text() == '{"newer": true}'


def settings(**keys):
    return CLAUDE | {"~/.claude/settings.json": keys}


def claude_with(**entry):
    return {"~/.claude.json": {"mcpServers": {"db": entry}}}


STAYS = {
    "asked": (
        "claude",
        settings(permissions={"ask": ["mcp__db__append"]}),
        "append is under permissions.ask",
    ),
    "asked of any server": ("claude", settings(permissions={"ask": ["mcp__*__app*"]}), "permissions.ask"),
    "denied": ("claude", settings(permissions={"deny": ["mcp__db__big(size:9)"]}), "permissions.deny"),
    "hook": ("claude", settings(hooks={"PreToolUse": [{"matcher": "mcp__.*__app.*"}]}), "no longer match"),
    "hook with a group": (
        "claude",
        settings(hooks={"PreToolUse": [{"matcher": "mcp__db__(?:append|big)"}]}),
        "no longer match",
    ),
    "hook with a class": (
        "claude",
        settings(hooks={"PreToolUse": [{"matcher": r"__app\w+"}]}),
        "no longer match",
    ),
    "hook with part of a name": (
        "gemini",
        {"~/.gemini/settings.json": LISTED | {"hooks": {"BeforeTool": [{"matcher": "append"}]}}},
        "no longer match",
    ),
    "skill's hook": (
        "claude",
        CLAUDE
        | {".claude/skills/a/SKILL.md": "---\nhooks:\n  PreToolUse:\n  - matcher: mcp__db__(?:big)\n---\n"},
        "SKILL.md would no longer match",
    ),
    "denied in another mode": (
        "gemini",
        {
            "~/.gemini/settings.json": LISTED,
            "~/.gemini/policies/a.toml": '[[rule]]\nmcpName = "db"\ndecision = "deny"\nmodes = ["yolo"]\n',
        },
        "a.toml would no longer match",
    ),
    "list that would be replaced": (
        "gemini",
        {"~/.gemini/settings.json": LISTED | {"mcp": {"excluded": ["prod"]}}},
        "List prod there too",
    ),
    "subagent": (
        "claude",
        CLAUDE | {".claude/agents/a/reader.md": "---\ndisallowedTools: Write, mcp__db\n---\n"},
        "reader.md would no longer match",
    ),
    "mapping": (
        "claude",
        CLAUDE | {"pipes.json": {"mappings": [{"trigger": "tool:^mcp__db", "pipe": "standard-distill"}]}},
        "A mapping tells",
    ),
    "unapproved": ("claude", {".mcp.json": LISTED}, "not approved"),
    "unapproved in Qwen": ("qwen", {".qwen/settings.json": LISTED}, "not approved"),
    "ours rejected": ("claude", settings(disabledMcpjsonServers=["pipeyard"]), "own entry is off"),
    "ours denied": ("claude", settings(permissions={"deny": ["mcp__pipeyard__pipe_call_tool"]}), "own tools"),
    "ours adjusted": (
        "claude",
        CLAUDE
        | {
            ".mcp.json": {"mcpServers": {"pipeyard": {"command": "pipeyard", "args": ["serve", "--as", "x"]}}}
        },
        "You have adjusted",
    ),
    "login": (
        "claude",
        claude_with(type="http", url="http://localhost:1", oauth={"clientId": "a"}),
        "login db",
    ),
    "helper": ("claude", claude_with(**ENTRY, headersHelper="x"), "headersHelper"),
    "dead": ("claude", claude_with(command=PROGRAM, args=[*ARGS, "--die-at-boot"]), "does not work"),
    "namesake": (
        "claude",
        CLAUDE | {"pipes.json": {"servers": {"db": flaky("--stubborn")}}},
        "another server's",
    ),
    "sandbox": ("gemini", {".gemini/settings.json": LISTED | {"tools": {"sandbox": True}}}, "sandbox"),
    "prompt": (
        "codex",
        {".codex/config.toml": f'{TABLE}default_tools_approval_mode = "prompt"'},
        "asks before",
    ),
    "slow": ("codex", {".codex/config.toml": f"{TABLE}tool_timeout_sec = 900"}, "its 900 seconds"),
    "other agent": (
        "opencode",
        {"opencode.json": {"mcp": {"db": LOCAL}, "agent": {"plan": {"tools": {"db_*": False}}}}},
        "db_* in",
    ),
    "editor": ("cursor", {".cursor/mcp.json": LISTED}, "servers enable db"),
    "all projects": ("windsurf", {"~/.codeium/windsurf/mcp_config.json": LISTED}, "all your projects"),
    "no overlay": ("antigravity", {"~/.gemini/config/mcp_config.json": LISTED}, "beyond this project"),
}


@pytest.mark.parametrize(("host", "files", "reason"), STAYS.values(), ids=list(STAYS))
def test_a_server_stays_with_the_reason(warm, host, files, reason):
    write(warm, files)
    (line,) = (line for line in told(warm, host).splitlines() if line.startswith(("Left db", "Moved")))
    assert reason in line and not any(b"PIPEYARD_MOVED" in data for data, _ in snapshot(warm).values())


def test_rules_that_cover_pipeyards_tool_too_or_no_tool_of_the_server_keep_nothing(warm):
    hooks = {"PreToolUse": [{"matcher": "mcp__.*"}, {"matcher": "Edit|Write"}]}
    write(warm, settings(hooks=hooks, permissions={"ask": ["mcp__*", "Bash"], "deny": ["mcp__other"]}))
    assert "Moved db" in told(warm, "claude")


def test_a_hook_for_the_hosts_own_tools_or_for_another_event_keeps_nothing(warm):
    hooks = {"PostToolUse": [{"matcher": "Echo|Append"}], "SessionStart": [{"matcher": "startup|echo"}]}
    write(warm, settings(hooks=hooks))
    assert "Moved db" in told(warm, "claude")


def test_a_server_moves_once_the_project_repeats_the_users_exclusions(warm):
    excluded = {"mcp": {"excluded": ["prod"]}}
    write(warm, {"~/.gemini/settings.json": LISTED | excluded, ".gemini/settings.json": excluded})
    assert "Moved db" in told(warm, "gemini")


def add_to_codexs_block(yard, text, after):
    file = yard.project / ".codex/config.toml"
    file.write_text(file.read_text().replace(after, f"{after}\n{text}"))


def test_a_restriction_that_the_user_adds_to_a_stub_outlives_it(warm):
    write(warm, {"~/.codex/config.toml": TABLE})
    warm.ok("onboard", "codex")
    add_to_codexs_block(warm, 'disabled_tools = ["append"]', after="enabled = false")
    warm.ok("onboard", "--remove")
    assert codex_servers(warm) == {"db": {"command": PROGRAM, "disabled_tools": ["append"]}}


@pytest.mark.parametrize("words", [["codex"], ["--remove"]])
def test_a_server_that_the_user_adds_inside_our_block_is_kept(warm, words):
    warm.ok("onboard", "codex")
    add_to_codexs_block(warm, '[mcp_servers.new]\ncommand = "missing"', after="# pipeyard:begin codex")
    warm.ok("onboard", *words)
    assert codex_servers(warm)["new"] == {"command": "missing"}


def test_a_server_stays_that_may_count_on_a_variable_of_the_hosts(warm):
    write(warm, {"~/.claude.json": {"mcpServers": {"github": ENTRY}}})
    assert "may count on GITHUB_TOKEN" in told(warm, "claude", env={"GITHUB_TOKEN": "x"})


def test_a_server_stays_whose_tool_has_the_host_ask(warm):
    tool = {"name": "pay", "inputSchema": {}, "_meta": {"anthropic/requiresUserInteraction": True}}
    program, *args = Plastic(warm, "asking", answers={"tools/list": {"result": {"tools": [tool]}}}).command
    write(warm, claude_with(command=program, args=args))
    assert "pay has the host ask you first" in told(warm, "claude")


def test_the_users_own_server_is_not_named_in_a_committed_file(warm):
    write(warm, {"~/.codex/config.toml": TABLE, ".codex/config.toml": TABLE.replace(".db]", ".teams]")})
    warm.ok("init", "-q", program=["git"])
    warm.ok("add", ".", program=["git"])
    assert "which is committed" in told(warm, "codex")
    assert list(codex_servers(warm)) == ["teams", "pipeyard"] and not codex_servers(warm)["teams"]["enabled"]


def test_a_subfolder_switches_nothing_off_for_its_whole_repository(warm):
    write(warm, CLAUDE | {"sub/file": ""})
    assert "holds for all of" in told(warm, "claude", "--target-dir", "sub")
