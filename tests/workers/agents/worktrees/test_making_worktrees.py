"""Branches, layouts and hooks, with real git."""

import os
import shutil
import signal

import pytest

from pipeyard.workers.agents.worktrees import contents, marks
from pipeyard.workers.runtime.git import NO_HOOKS, Git
from support import gone, wait_for

pytestmark = pytest.mark.xdist_group("making-worktrees")


@pytest.fixture
def clone(repo):
    """Its remote has a branch `fix`, of which it has no local one."""
    repo.git("switch", "-qc", "fix")
    repo.commit("fixed.txt", "fixed\n")
    repo.git("switch", "-q", "main")
    repo.git("clone", "-q", ".", f"{repo.folder}-clone")
    return repo.another(f"{repo.folder}-clone")


def stall(repo):
    """Hold every checkout until the file that is returned exists. The other one gives the pid of what holds it."""
    gate, pid = repo.folder / ".git/gate", repo.folder / ".git/pid"
    repo.write(".git/info/attributes", "code.txt filter=stall\n")
    repo.git(
        "config", "filter.stall.smudge", f"echo $$ >{pid}; until [ -e {gate} ]; do sleep 0.05; done; cat"
    )
    return gate, lambda: int((pid.exists() and pid.read_text()) or 0)


def test_create_says_where_a_new_branch_starts(repo):
    said = repo.agent(*repo.creating("--worktree", "fix")[1:]).err
    assert f"The new branch fix starts from main ({repo.git('rev-parse', 'HEAD')[:9]})" in said


@pytest.mark.parametrize("name", ["fix", "origin/fix"])
def test_a_branch_that_only_a_remote_has_is_checked_out_and_tracked(clone, name):
    tree = clone.hire(name)
    assert (tree.folder / "fixed.txt").exists() and "from origin/fix" in tree.said
    assert (
        clone.branches() == ["fix", "main"] and tree.git("rev-parse", "--abbrev-ref", "@{u}") == "origin/fix"
    )


def test_a_branch_of_two_remotes_is_taken_only_from_the_default_one(clone, repo):
    clone.git("remote", "add", "-f", "fork", repo.folder)
    assert "fork and origin each have" in clone.refusal("--worktree", "fix")
    clone.git("config", "checkout.defaultRemote", "fork")
    assert "from fork/fix" in clone.hire().said


def test_a_branch_starts_at_its_base_and_does_not_track_it(clone):
    tree = clone.hire("other", "--base", "origin/fix")
    assert (tree.folder / "fixed.txt").exists() and "other" not in clone.git("config", "--list")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--worktree=--detach"], "cannot be the name of a branch"),
        (["--worktree", "HEAD"], "cannot be the name of a branch"),
        (["--worktree", "main"], "first checkout"),
        (["--worktree", "v1"], "--base v1"),
        (["--worktree", "origin/typo"], "git fetch"),
        (["--worktree", "new", "--base=--all"], "There is no commit"),
        (["--worktree", "main", "--base", "origin/fix"], "exists, and is not at"),
        (["--base", "main"], "--worktree"),
    ],
)
def test_a_branch_or_base_that_cannot_be_meant_is_refused_and_makes_nothing(clone, flags, words):
    clone.git("tag", "v1")
    assert words in clone.refusal(*flags)
    assert clone.branches() == ["main"] and not os.path.exists(f"{clone.folder}.worktrees")


def test_branches_with_like_names_get_a_folder_each(repo):
    trees = [repo.hire("fix/login"), repo.hire("fix-login", name="other")]
    assert [tree.git("branch", "--show-current") for tree in trees] == ["fix/login", "fix-login"]


def test_submodules_are_checked_out_with_commits_that_were_never_pushed(repo):
    lib = repo.add_submodule()
    lib.add_submodule("inner")
    repo.git("commit", "-qam", "inner")
    config, tree = repo.git("config", "--local", "--list"), repo.hire()
    assert (tree.folder / "lib/inner/code.txt").exists() and not tree.git("status", "--porcelain")
    assert tree.git("submodule", "status", "--recursive") == repo.git("submodule", "status", "--recursive")
    assert tree.git("-C", "lib", "remote", "get-url", "origin") == lib.git("remote", "get-url", "origin")
    assert "was removed" in repo.delete() and repo.git("config", "--local", "--list") == config


def test_a_submodule_that_the_project_has_not_fetched_is_named(repo):
    repo.add_submodule()
    repo.git("submodule", "deinit", "-q", "lib")
    assert "The submodule lib is empty" in repo.hire().said


async def test_a_git_that_runs_no_hooks_clones_submodules_without_them(repo, tmp_path):
    repo.add_submodule()
    repo.git("worktree", "add", "-q", tree := str(tmp_path / "tree"))
    repo.write(tmp_path / "hooks/reference-transaction", f"#!/bin/sh\ntouch {tmp_path}/ran").chmod(0o755)
    repo.write(tmp_path / ".gitconfig", f"[core]\nhooksPath = {tmp_path}/hooks\n")
    git = Git(str(repo.folder), {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}, settings=NO_HOOKS)
    assert await contents.clone_submodules(git.at(tree), git, marks.Mark("")) == []
    assert os.path.exists(f"{tree}/lib/code.txt") and not (tmp_path / "ran").exists()


def bare(repo):
    repo.git("clone", "-q", "--bare", ".", f"{repo.folder}.git")
    return repo.another(f"{repo.folder}.git")


def worktree_of_bare(repo):
    bare(repo).git("worktree", "add", "-q", f"{repo.folder}-main", "main")
    return repo.another(f"{repo.folder}-main")


def hidden_bare(repo):
    repo.git("clone", "-q", "--bare", ".", f"{repo.folder}-hub/.bare")
    return repo.another(repo.write(f"{repo.folder}-hub/.git", "gitdir: ./.bare\n").parent)


def separate_git_folder(repo):
    repo.git("init", "-q", "--separate-git-dir", f"{repo.folder}-store")
    return repo


def submodule(repo):
    return repo.add_submodule()


@pytest.mark.parametrize("layout", [bare, worktree_of_bare, hidden_bare, separate_git_folder, submodule])
def test_a_worktree_is_made_named_and_removed_in_every_layout(repo, layout):
    place = layout(repo)
    tree = place.hire()
    assert (tree.folder / "code.txt").exists() and not repo.git("status", "--porcelain")
    tree.commit("new.txt", "new\n")
    assert "new.txt" in tree.agent("diff", "w", "--stat").out
    assert [row["name"] for row in repo.yard.json("agent", "list", cwd=tree.folder)] == ["w"]
    assert "was removed" in place.delete() and not tree.folder.exists()


@pytest.mark.parametrize("layout", [worktree_of_bare, separate_git_folder, submodule])
def test_the_projects_config_and_trust_reach_a_worktree_in_every_layout(repo, layout):
    place = layout(repo)
    place.write("pipes.json", {"pipes": [{"name": "ours", "nodes": [{"cmd": "cat"}]}]})
    repo.yard.ok("trust", cwd=place.folder)
    client = repo.yard.mcp(cwd=place.hire().folder)
    assert "ours" in str(client.answer_to(client.begin("list_pipes", {})))


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="this needs git-lfs")
def test_files_in_lfs_are_whole_and_count_as_unchanged(repo):
    repo.git("lfs", "install", "--local")
    repo.commit(".gitattributes", "*.bin filter=lfs -text\n")
    repo.commit("big.bin", b"\0large")
    tree = repo.hire()
    assert (tree.folder / "big.bin").read_bytes() == b"\0large"
    (tree.folder / "big.bin").touch()
    assert not repo.agent("diff", "w").out and "was removed" in repo.delete()


def test_a_hook_that_fails_is_reported_and_the_session_works(repo):
    repo.hook("post-checkout", "echo no licence >&2; exit 1")
    assert "The post-checkout hook failed. no licence" in repo.hire().said
    assert repo.shell("cat code.txt") == "code"


def test_what_a_failing_hook_prints_of_a_secret_is_masked(repo):
    repo.yard.env["GH_PAT"] = "a-value-of-no-known-shape"
    repo.hook("post-checkout", 'echo "bad login $GH_PAT" >&2; exit 1')
    said = repo.hire().said
    assert "bad login" in said and repo.yard.env["GH_PAT"] not in said


def test_a_job_that_a_hook_leaves_running_is_not_waited_for_and_can_finish(repo):
    gate, done = repo.folder / "gate", repo.folder / "done"
    repo.hook("post-checkout", f"(until [ -e {gate} ]; do sleep 0.05; done; seq 99999; touch {done}) &")
    repo.hire()
    gate.touch()
    wait_for(done.exists)


def test_a_checkout_that_fails_leaves_no_branch_and_no_folder(repo):
    repo.write(".git/info/attributes", "* filter=broken\n")
    repo.git("config", "filter.broken.smudge", "false")
    repo.git("config", "filter.broken.required", "true")
    assert "filter broken failed" in repo.refusal("--worktree", "fix")
    assert repo.branches() == ["main"] and not os.path.exists(f"{repo.folder}.worktrees/fix")


def test_a_slow_checkout_holds_up_only_worktrees_of_its_own_repository(repo):
    gate, holder = stall(repo)
    slow = [
        repo.yard.start(*repo.creating("--worktree", f"b{n}", name=f"w{n}"), cwd=repo.folder)
        for n in range(7)
    ]
    wait_for(holder)
    repo.another().hire()
    repo.agent(*repo.creating()[1:])
    assert repo.shell("echo free") == "free"
    gate.touch()
    assert [repo.yard.finish(process).code for process in slow] == [0] * 7


def test_an_interrupted_create_ends_git_and_leaves_nothing(repo):
    _, holder = stall(repo)
    creating = repo.yard.start(*repo.creating("--worktree", "fix"), cwd=repo.folder)
    pid = wait_for(holder)
    creating.send_signal(signal.SIGINT)
    wait_for(lambda: gone(pid) and repo.branches() == ["main"])
    assert not os.path.exists(f"{repo.folder}.worktrees")


def test_two_creates_of_one_name_make_one_worktree(repo):
    both = [repo.yard.start(*repo.creating("--worktree", branch), cwd=repo.folder) for branch in "ab"]
    assert sorted(repo.yard.finish(process).code for process in both) == [0, 1]
    assert len(repo.branches()) == 2


def test_a_checkout_that_a_crash_cut_off_is_made_anew(repo):
    gate, holder = stall(repo)
    creating = repo.yard.start(*repo.creating("--worktree", "fix"), cwd=repo.folder)
    pid = wait_for(holder)
    worker = repo.yard.worker("sessions")["pid"]
    os.kill(worker, signal.SIGSTOP)  # so that neither it nor git can clear up
    os.killpg(os.getpgid(pid), signal.SIGKILL)
    os.kill(worker, signal.SIGKILL)
    gate.touch()
    assert repo.yard.finish(creating).code == 0
    assert repo.shell("cat code.txt") == "code" and os.listdir(f"{repo.folder}.worktrees") == ["fix"]
    assert "was removed" in repo.delete()


def test_a_worktree_that_the_user_has_not_finished_is_neither_used_nor_removed(repo):
    repo.git("worktree", "add", "-q", "--lock", "--no-checkout", "-b", "fix", f"{repo.folder}.worktrees/fix")
    assert "git has not finished" in repo.refusal("--worktree", "fix")
    assert os.path.exists(f"{repo.folder}.worktrees/fix/.git")


def test_a_locked_worktree_on_an_absent_disk_keeps_its_records(repo):
    tree = repo.hire(name="first")
    repo.git("worktree", "lock", tree.folder)
    tree.folder.rename(f"{tree.folder}-away")
    assert "is locked" in repo.refusal("--worktree", "fix")
    assert str(tree.folder) in repo.git("worktree", "list")


@pytest.mark.parametrize("pruned", [False, True])
def test_a_worktree_that_was_cleaned_away_comes_back_for_the_next_turn(repo, pruned):
    repo.write(".worktreeinclude", ".env\n"), repo.write(".env", "secret\n")
    tree = repo.hire()
    tree.commit("new.txt", "new\n")
    assert repo.shell("cat new.txt") == "new"
    shutil.rmtree(tree.folder.parent)
    pruned and repo.git("worktree", "prune")
    done = repo.agent("send", "w", "[[run: cat new.txt .env]]", "--wait")
    assert done.out.split() == ["new", "secret"] and "was made again" in done.err


def test_a_worktree_comes_back_on_the_branch_that_its_agent_went_to(repo):
    tree = repo.hire()
    tree.git("switch", "-qc", "second")
    shutil.rmtree(tree.folder)
    assert repo.shell("git branch --show-current") == "second"


def test_a_worktree_that_was_cleaned_away_is_made_again_for_a_new_session(repo):
    shutil.rmtree(repo.hire(name="first").folder)
    assert (repo.hire().folder / "code.txt").exists()


def test_a_folder_outside_any_repository_gets_no_worktree(crew):
    error = crew.yard.fails(1, "agent", "create", "w", "--kind", "plain", "--worktree", "fix")
    assert "WORKTREE_FAILED" in error and "not a git repository" in error
