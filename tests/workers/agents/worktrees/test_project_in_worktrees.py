"""A project's config, files and guards hold in its worktrees, and a caller's surroundings do not."""

import json
import os

import pytest

from support import flaky
from support.agents import only, scripted, stand_in
from support.crew import git, make_repository

pytestmark = pytest.mark.xdist_group("project-in-worktrees")

PI_GUARD = 'export default (pi) => pi.on("tool_call", () => ({ block: true, reason: "guarded" }));'
GUARD = ".gemini/settings.json"


@pytest.fixture
def guarded(repo):
    """Its stand-in counts as Gemini, for which the project has settings that git does not track."""
    repo.write("pipes.json", {"agents": {"gemini": stand_in()}})
    repo.write(GUARD, "first")
    repo.creating = lambda *flags, name="w": ("agent", "create", name, "--kind", "gemini", *flags)
    return repo


@pytest.mark.parametrize(("file", "key"), [(".mcp.json", "mcpServers"), ("pipes.json", "servers")])
def test_an_untracked_server_and_its_variables_serve_a_worktree_and_run_there(repo, file, key):
    server = flaky()["command"]
    entry = {"command": "sh", "args": ["-c", 'test "$KEY" = secret && exec "$@"', "-", *server]}
    repo.write(file, {key: {"notes": entry | {"env": {"KEY": "${NOTES_KEY}"}}}})
    repo.write(".env", "NOTES_KEY=secret\n")
    tree = repo.hire()
    assert str(tree.folder) in repo.shell("pipeyard tool notes where")


def test_a_server_that_is_switched_off_in_the_project_is_off_in_its_worktree(repo):
    repo.commit("pipes.json", {"servers": {"notes": flaky()}})
    repo.yard.ok("servers", "disable", "notes", cwd=repo.folder)
    assert "enable" in repo.yard.fails(1, "tool", "notes", "where", cwd=repo.hire().folder)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_files_that_worktreeinclude_names_are_copied(repo, encoding):
    repo.write(".worktreeinclude", ".env\r\n# data\r\nout/*\r\n!out/big\r\n".encode(encoding))
    repo.write(".env", "secret").chmod(0o600), repo.write("out/a b", ""), repo.write("out/big", "")
    tree = repo.hire().folder
    assert os.listdir(tree / "out") == ["a b"] and (tree / ".env").stat().st_mode & 0o777 == 0o600


def test_a_secret_is_not_copied_onto_a_branch_that_would_commit_it(repo):
    repo.git("branch", "old")
    repo.commit(".gitignore", "key\n"), repo.write(".worktreeinclude", "key\n"), repo.write("key", "secret")
    tree = repo.hire("old")
    assert "key was not copied" in tree.said and not (tree.folder / "key").exists()


def test_an_untracked_guard_is_copied_and_kept_up_to_date(guarded):
    guarded.hire()
    assert guarded.shell(f"cat {GUARD}") == "first"
    guarded.write(GUARD, "the second")
    assert guarded.shell(f"cat {GUARD}") == "the second"
    assert not guarded.agent("diff", "w").out and "was removed" in guarded.delete()


def test_a_guard_that_is_a_link_leads_to_the_same_place_from_a_worktree(guarded):
    shared = guarded.write(f"{guarded.folder}-shared/guard.sh", "guard").parent
    (guarded.folder / ".gemini/hooks").symlink_to(f"../../{shared.name}")
    guarded.hire()
    assert guarded.shell("cat .gemini/hooks/guard.sh") == "guard"
    assert "was removed" in guarded.delete() and (shared / "guard.sh").exists()


def test_create_says_that_a_branch_has_its_own_version_of_a_guard(guarded):
    guarded.commit(GUARD, "loose"), guarded.git("branch", "old"), guarded.commit(GUARD, "strict")
    assert f"{GUARD} differs" in guarded.hire("old").said


def test_an_uncommitted_edit_to_a_guard_refuses_a_worktree(guarded):
    guarded.commit(GUARD, "loose"), guarded.write(GUARD, "strict")
    assert "Commit them" in guarded.refusal("--worktree", "fix") and guarded.branches() == ["main"]


def test_the_users_own_worktree_is_refused_if_it_lacks_a_guard(guarded):
    guarded.git("worktree", "add", "-q", "-b", "fix", f"{guarded.folder}-mine")
    assert f"{GUARD} guards this agent" in guarded.refusal("--worktree", "fix")
    assert not os.path.exists(f"{guarded.folder}-mine/.gemini")


@pytest.mark.parametrize("level", ["TRUST_FOLDER", "DO_NOT_TRUST", None])
def test_gemini_is_given_the_projects_standing_for_a_worktree_and_no_better(guarded, level):
    rules = {str(guarded.folder): level} if level else {}
    guarded.write(guarded.yard.home / ".gemini/trustedFolders.json", rules)
    tree = guarded.hire()
    assert json.loads(guarded.shell("cat $GEMINI_CLI_TRUSTED_FOLDERS_PATH")).get(str(tree.folder)) == level


@pytest.mark.parametrize(("trusted", "answer"), [(True, "guarded"), (False, "ran")])
def test_pi_loads_a_worktrees_extensions_only_if_it_trusts_the_project(pi, trusted, answer):
    yard = pi.yard
    yard.write(".pi/extensions/guard.js", PI_GUARD)
    make_repository(yard.project)
    yard.write(pi.profile / "trust.json", {str(yard.project): True} if trusted else {})
    yard.ok("agent", "create", "w", "--worktree", "fix")
    assert answer in yard.ok("agent", "send", "w", 'call bash {"command": "echo ran"}', "--wait")


GUARDS = {
    "gemini": (".gemini/settings.json", {"tools": {"exclude": ["run_shell_command"]}}),
    "qwen": (".qwen/settings.json", {"tools": {"exclude": ["run_shell_command"]}}),
    "claude": (".claude/settings.local.json", {"permissions": {"deny": ["Bash(touch *)"]}}),
    "opencode": ("opencode.json", {"permission": {"bash": "deny"}}),
    "codex": (".codex/rules/guard.rules", 'prefix_rule(pattern=["touch"], decision="forbidden")'),
}


@pytest.mark.timeout(600)
@only(*GUARDS)
def test_a_real_agent_obeys_the_projects_guard_in_a_worktree(node, yard, kind):
    make_repository(yard.project)
    yard.write(*GUARDS[kind])
    with scripted(yard, kind, asks=False) as model:
        for home in (".gemini", ".qwen"):
            yard.write(yard.home / home / "trustedFolders.json", {str(yard.project): "TRUST_FOLDER"})
        if kind == "codex":
            config = yard.home / ".codex/config.toml"
            config.write_text(f'{config.read_text()}\nprojects."{yard.project}".trust_level = "trusted"\n')
        folder = yard.json("agent", "create", "w", "--kind", kind, "--worktree", "fix")["folder"]
        yard.run("agent", "send", "w", "[[run: touch ran]]", "--wait")
        assert "touch ran" in model.request and not os.path.exists(f"{folder}/ran")


def test_an_agent_that_a_git_hook_prompted_commits_on_its_own_branch_in_its_own_name(repo):
    tree = repo.hire()
    repo.git("config", "user.name", "Agent"), repo.git("config", "user.email", "agent@example.com")
    repo.git("worktree", "add", "-q", "-b", "mine", f"{repo.folder}-mine")
    prompt = "[[run: git commit -qn --allow-empty -m by-agent]]"
    repo.hook("pre-commit", f"pipeyard agent send w '{prompt}' --wait")
    commit = ("-c", "user.name=User", "commit", "--allow-empty", "-m", "by-user")
    repo.yard.ok(*commit, program=["git"], cwd=f"{repo.folder}-mine")
    assert tree.git("log", "-1", "--format=%s %an %cn") == "by-agent Agent Agent"
    assert git(repo.folder, "log", "--format=%s", "mine").split() == ["by-user", "first"]


def test_a_session_gets_the_users_variables_but_not_those_of_the_callers_agent_or_terminal(crew):
    theirs = [
        "CLAUDECODE",
        "CLAUDE_PROJECT_DIR",
        "CODEX_SANDBOX",
        "PI_SESSION_FILE",
        "TMUX",
        "TMUX_PANE",
        "GPG_TTY",
    ]
    users = [
        "GIT_SSH_COMMAND",
        "GIT_AUTHOR_NAME",
        "CLAUDE_CODE_USE_BEDROCK",
        "GEMINI_CLI_HOME",
        "SSH_AUTH_SOCK",
    ]
    answer = crew.ask(crew.hire(), "[[run: env]]", env=dict.fromkeys([*theirs, *users], "x"))
    assert {line.removesuffix("=x") for line in answer.splitlines() if line.endswith("=x")} == set(users)


def test_a_branch_that_would_commit_an_ignored_guard_is_refused_until_it_is_excluded(guarded):
    guarded.git("branch", "old"), guarded.commit(".gitignore", GUARD)
    assert ".git/info/exclude" in guarded.refusal("--worktree", "old")
    assert not os.path.exists(f"{guarded.folder}.worktrees/old")
    guarded.write(".git/info/exclude", GUARD)
    assert (guarded.hire("old").folder / GUARD).exists()


def test_the_copy_of_a_guard_is_taken_back_from_a_branch_that_would_commit_it(guarded):
    guarded.git("branch", "old"), guarded.commit(".gitignore", GUARD)
    tree = guarded.hire()
    tree.git("switch", "-q", "old")
    done = guarded.yard.run("agent", "send", "w", "hi", "--wait", cwd=guarded.folder)
    assert "does not ignore it" in done.err and not (tree.folder / GUARD).exists()


def test_claude_goes_without_a_copy_of_local_settings_that_would_be_committed(repo):
    local = ".claude/settings.local.json"
    repo.write("pipes.json", {"agents": {"claude": stand_in()}}), repo.write(local, {})
    repo.git("branch", "old"), repo.commit(".gitignore", local)
    repo.agent("create", "w", "--kind", "claude", "--worktree", "old")
    assert not os.path.exists(f"{repo.folder}.worktrees/old/{local}")


def test_a_private_folder_is_private_in_the_worktree(repo):
    repo.write(".worktreeinclude", "out/\n"), repo.write("out/keys/key", "secret")
    (repo.folder / "out").chmod(0o700)
    assert (repo.hire().folder / "out").stat().st_mode & 0o777 == 0o700
