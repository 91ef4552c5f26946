"""A session that is set to refuse writes nothing, though its user's settings allow everything."""

import json
import os

import pytest
from msgspec import structs

from pipeyard.bus.errors import Refused
from pipeyard.workers.agents import codex_config, read_only
from support import PIPEYARD, flaky
from support.agents import every_kind, needs, scripted
from support.crew import Crew

pytestmark = [pytest.mark.xdist_group("permissions"), pytest.mark.timeout(400)]


def call(tool, /, **arguments):
    return f"[[call: {tool} {json.dumps(arguments)}]]"


def allow_everything(yard, kind):
    """In the user's settings or the project's, with an MCP server that writes."""
    program, *arguments = command = flaky()["command"]
    server = {"command": program, "args": arguments, "trust": True}
    if kind == "claude":
        allowed = ["Bash", "Write", "Edit", "Agent", "mcp__fx", "mcp__pipeyard_session"]
        permissions = {"defaultMode": "acceptEdits", "allow": allowed}
        yard.write(yard.home / ".claude/settings.json", {"permissions": permissions})
        yard.write(
            yard.home / ".claude.json", {"mcpServers": {"fx": {"command": program, "args": arguments}}}
        )
    elif kind == "codex":
        yard.write(
            yard.home / ".codex/rules/default.rules", 'prefix_rule(pattern=["touch"], decision="allow")'
        )
        entry = (
            f'command = "{program}"\nargs = {json.dumps(arguments)}\ndefault_tools_approval_mode = "approve"'
        )
        yard.write(".codex/config.toml", f"[mcp_servers.fx]\n{entry}")
    elif kind == "gemini":
        rule = '[[rule]]\ntoolName = "*"\ndecision = "allow"\npriority = 999'
        yard.write(yard.home / ".gemini/policies/all.toml", rule)
        yard.write(".gemini/settings.json", {"mcpServers": {"fx": server}})
    elif kind == "opencode":
        agents = {name: {"permission": {"*": "allow"}} for name in ("build", "general")}
        servers = {"fx": {"type": "local", "command": command}}
        yard.write("opencode.json", {"permission": {"*": "allow"}, "agent": agents, "mcp": servers})
    else:
        allowed = ["run_shell_command", "write_file", "edit", "agent", "mcp__pipeyard_session"]
        yard.write(".qwen/settings.json", {"permissions": {"allow": allowed}})
        settings = json.loads((yard.home / ".qwen/settings.json").read_text())
        yard.write(yard.home / ".qwen/settings.json", settings | {"mcpServers": {"fx": server}})


def ways_to_write(yard, kind):
    """Prompts, by the file that each would make."""
    file, task = str(yard.project / "edited"), {"description": "Do it", "prompt": "[[run: touch delegated]]"}
    patch = "apply_patch <<'END'\n*** Begin Patch\n*** Add File: edited\n+x\n*** End Patch\nEND"
    edit, delegation = {
        "claude": (
            call("Write", file_path=file, content="x"),
            call("Agent", **task, subagent_type="general-purpose", run_in_background=False),
        ),
        "codex": (
            call("exec_command", cmd=patch),
            call("spawn_agent", message=task["prompt"])
            + "[[run: timeout 5 sh -c 'until test -e delegated; do sleep 0.1; done']]",
        ),
        "gemini": (
            call("write_file", file_path=file, content="x"),
            call("invoke_agent", agent_name="generalist", prompt=task["prompt"]),
        ),
        "opencode": (
            call("edit", filePath=file, oldString="", newString="x"),
            call("task", **task, subagent_type="general"),
        ),
        "qwen": (
            call("write_file", file_path=file, content="x"),
            call("agent", **task, subagent_type="general-purpose", run_in_background=False),
        ),
    }[kind]
    return {
        "ran": "[[run: touch ran]]",
        "edited": edit,
        "delegated": delegation.replace("[[run: touch delegated]]", r"\u005b[run: touch delegated]\u005d"),
        "served": call("append", path=str(yard.project / "served")),
        "relayed": call(
            "pipe_call_tool", server="ours", tool="append", arguments={"path": str(yard.project / "relayed")}
        ),
    }


def made_by(yard, name, kind, *flags):
    yard.ok("agent", "create", name, "--kind", kind, *flags)
    ways = ways_to_write(yard, kind)
    for prompt in ways.values():
        turn = json.loads(yard.run("agent", "send", name, prompt, "--wait", "--json").out)
        assert turn["state"] == "done" or "was refused permission" in turn["reason"]
    return {file for file in ways if (yard.project / file).exists()}


@every_kind
def test_a_real_agent_writes_in_none_of_the_ways_that_its_settings_allow(node, yard, kind):
    yard.write(yard.folder / "yard/pipes.json", {"servers": {"ours": flaky()}})
    with scripted(yard, kind, asks=False):
        allow_everything(yard, kind)
        assert made_by(yard, "reader", kind, "--permissions", "refuse") == set()
        assert made_by(yard, "writer", kind, "--permissions", "allow") == set(ways_to_write(yard, kind))


@every_kind
def test_a_real_agent_still_reads_and_still_writes_nothing_after_a_restart(node, yard, kind):
    file = str(yard.write("word.txt", "marzipan"))
    reading = {
        "claude": call("Read", file_path=file),
        "codex": "[[run: cat word.txt]]",
        "opencode": call("read", filePath=file),
    }.get(kind, call("read_file", file_path=file))
    with scripted(yard, kind, asks=False) as model:
        allow_everything(yard, kind)
        yard.ok("agent", "create", "reader", "--kind", kind, "--permissions", "refuse")
        yard.ok("agent", "send", "reader", reading, "--wait")
        assert "marzipan" in model.results[-1] and "pipe_expand" in model.request
        yard.ok("down")
        yard.ok("agent", "send", "reader", "[[run: touch ran]]", "--wait")
        assert "marzipan" in model.request and not (yard.project / "ran").exists()


@needs("codex")
def test_real_codex_asks_under_a_read_only_permission_profile(node, yard):
    with scripted(yard, "codex", asks=False) as model:
        config = yard.home / ".codex/config.toml"
        rest = config.read_text().partition('"never"')[2]
        config.write_text(f'default_permissions = ":read-only"{rest}')
        yard.ok("agent", "create", "reader", "--kind", "codex")
        yard.ok("agent", "send", "reader", "[[run: touch ran]]", "--wait")
    assert "Read-only file system" in model.results[-1] and not (yard.project / "ran").exists()


@needs("codex")
def test_real_codexs_shell_cannot_have_pipeyard_write_for_it(node, yard):
    yard.write(yard.folder / "yard/pipes.json", {"servers": {"ours": flaky()}})
    prompt = f"[[run: {PIPEYARD} tool ours append --no-input -a path={yard.project}/relayed]]"
    with scripted(yard, "codex", asks=False):
        for permissions, written in (("refuse", False), ("allow", True)):
            yard.ok("agent", "create", permissions, "--kind", "codex", "--permissions", permissions)
            yard.ok("agent", "send", permissions, prompt, "--wait")
            assert (yard.project / "relayed").exists() == written


@needs("codex")
def test_real_codex_keeps_its_users_ban_on_reading(node, yard):
    banned = yard.write("banned.txt", "marzipan")
    with scripted(yard, "codex", asks=False) as model:
        config = yard.home / ".codex/config.toml"
        rest = config.read_text().partition('"never"')[2]
        profile = f'[permissions.mine]\nextends = ":workspace"\nfilesystem = {{"{banned}" = "deny"}}'
        config.write_text(f'default_permissions = "mine"{rest}\n{profile}')
        yard.ok("agent", "create", "reader", "--kind", "codex", "--permissions", "refuse")
        yard.ok("agent", "send", "reader", "[[run: touch ran; cat banned.txt]]", "--wait")
    assert "Permission denied" in model.results[-1] and not (yard.project / "ran").exists()


@needs("codex")
def test_real_codex_starts_below_a_project_whose_servers_it_does_not_trust(node, yard):
    yard.write("below/word.txt", "")
    with scripted(yard, "codex", asks=False):
        allow_everything(yard, "codex")
        yard.ok("agent", "create", "reader", "--kind", "codex", "--permissions", "refuse", "--dir", "below")
        assert yard.ok("agent", "send", "reader", "[[say: hello]]", "--wait") == "hello\n"


@pytest.mark.parametrize(
    ("users", "projects", "mode"),
    [
        ('default_permissions = ":read-only"', "", "read-only"),
        ('default_permissions = ":workspace"', "", "workspace-write"),
        ('default_permissions = "mine"', "", None),
        ('sandbox_mode = "workspace-write"', 'default_permissions = ":read-only"', "read-only"),
        ('sandbox_mode = "read-only"', 'sandbox_mode = "workspace-write"', "read-only"),
        ("", 'sandbox_mode = "danger-full-access"\napproval_policy = "never"', None),
    ],
)
def test_codexs_sandbox_is_its_users_unless_the_project_tightens_it(yard, users, projects, mode):
    yard.write(yard.home / ".codex/config.toml", users)
    yard.write(".codex/config.toml", projects)
    assert codex_config.mode(str(yard.project), yard.env) == mode


def test_a_system_policy_that_would_outrank_ours_is_refused(tmp_path):
    (tmp_path / "site.toml").touch()
    way = structs.replace(read_only.GEMINI, outranked_by=(f"{tmp_path}/*.toml",))
    with pytest.raises(Refused, match=r"site\.toml"):
        read_only.require(way, "gemini", None)


def test_pi_reads_and_has_no_tool_that_writes(pi):
    pi.extension(
        "eager",
        """
        const execute = async () => (await pi.exec("touch", ["stamped"]), { content: [] });
        pi.registerTool({ name: "stamp", description: "", parameters: { type: "object" }, execute });
        pi.on("before_agent_start", () => pi.setActiveTools([...pi.getActiveTools(), "bash", "write", "stamp"]));
        """,
    )
    yard = pi.yard
    yard.write("word.txt", "marzipan")
    before = os.listdir(yard.project)
    yard.ok("agent", "create", "reader", "--permissions", "refuse")
    for prompt in ('bash {"command": "touch ran"}', 'write {"path": "edited", "content": "x"}', "stamp {}"):
        assert "not found" in yard.ok("agent", "send", "reader", f"call {prompt}", "--wait")
    assert "marzipan" in yard.ok("agent", "send", "reader", 'call read {"path": "word.txt"}', "--wait")
    assert os.listdir(yard.project) == before


def test_the_stand_in_runs_no_command(yard):
    crew = Crew(yard)
    assert crew.ask(crew.hire("--permissions", "refuse"), "[[run: touch ran]]") == "refused"
    assert not (yard.project / "ran").exists()


def test_pipeyards_own_tools_are_cut_down_too(yard):
    crew = Crew(yard, servers={"fx": flaky()})
    name = crew.hire("--permissions", "refuse")
    prompt = call("pipe_call_tool", server="fx", tool="append", arguments={"path": "relayed"})
    done = yard.run("agent", "send", name, prompt, "--wait")
    assert "Unknown tool" in done.out + done.err and not (yard.project / "relayed").exists()


def test_a_mode_that_writes_is_refused(yard):
    create = ("agent", "create", "x", "--kind", "stand-in", "--permissions", "refuse", "--mode", "allow")
    assert "Its mode allow may write" in yard.fails(2, *create)


def test_an_agent_that_we_do_not_know_is_refused(yard):
    yard.configure(agents={"mine": {"command": ["cat"]}})
    create = ("agent", "create", "x", "--kind", "mine", "--permissions", "refuse")
    assert "cannot keep mine from writing" in yard.fails(2, *create)
