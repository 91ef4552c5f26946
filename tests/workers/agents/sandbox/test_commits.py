"""How commits pass between a confined session's repository and the user's."""

import os
import re
import shutil
from pathlib import Path

import pytest

from support import wait_for
from support.crew import git
from support.guests import own_supervisor, shared_supervisor
from support.sandbox import DECOY, needs_bubblewrap

pytestmark = [needs_bubblewrap, *shared_supervisor("sandbox commits")]


def subjects(folder, revision="HEAD"):
    return git(folder, "log", "--format=%s", revision).split()


def kept_ref(turn):
    return re.search(r"refs/pipeyard/[\w-]+", " ".join(turn["notices"]))[0]


@own_supervisor
def test_it_commits_to_a_packed_branch_of_any_name_and_sees_what_the_user_commits(box, yard):
    git(yard.project, "branch", "feature/fix")
    git(yard.project, "pack-refs", "--all")
    folder = box.create("s", "workspace", "--worktree", "feature/fix")
    box.ok("s", "echo a > a && git add a && git commit -qm mine && git gc -q")
    git(yard.project, "commit", "-q", "--allow-empty", "-m", "upstream")
    box.ok("s", "git rebase -q main")
    assert subjects(folder) == ["mine", "upstream", "first"]
    git(folder, "commit", "-q", "--allow-empty", "-m", "yours")
    box.ok("s", "git commit -q --allow-empty -m again")
    assert subjects(folder)[:2] == ["again", "yours"] and git(folder, "status", "--short") == ""
    git(yard.project, "fsck", "--strict")
    assert "was removed" in yard.run("agent", "delete", "s").err
    assert not list(yard.state.glob("sandboxes/*"))


@pytest.mark.parametrize(
    ("change", "look"),
    [
        (("commit", "--allow-empty", "-m", "news"), "git log -1 --format=%s"),
        (("branch", "team/news"), "git branch"),
        (("tag", "news"), "git tag"),
        (("checkout", "-b", "news"), "git branch --show-current"),
        (("config", "team.word", "news"), "git config team.word"),
    ],
)
def test_it_sees_what_the_user_changes_after_quiet_turns(box, yard, change, look):
    box.create("s")
    box.rest("s")
    git(yard.project, *change)
    assert "news" in box.ok("s", look)


@pytest.mark.parametrize("packing", ["true", "git pack-refs --all"])
def test_its_commit_comes_out_after_quiet_turns(box, yard, packing):
    box.create("s")
    box.ok("s", packing)
    box.rest("s")
    box.ok("s", f"git commit -q --allow-empty -m mine && {packing}")
    assert subjects(yard.project) == ["mine", "first"]


def test_a_commit_on_its_side_branch_is_kept_after_quiet_turns(box, yard):
    box.create("s")
    box.ok("s", "git checkout -qb side")
    box.rest("s")
    turn = box.turn("s", "git commit -q --allow-empty -m mine")
    assert subjects(yard.project, kept_ref(turn)) == ["mine", "first"]


@own_supervisor
def test_a_delete_removes_the_folder_of_its_socket(box, yard):
    box.create("s")
    mounts = box.ok("s", "grep /run/pipeyard-session /proc/self/mountinfo")
    name = mounts.split()[3].rpartition("/")[2]
    places = (yard.state / "sockets" / name, Path(f"/tmp/pipeyard-{os.getuid()}", name))
    assert any(map(Path.exists, places))
    yard.ok("agent", "delete", "s")
    assert not any(map(Path.exists, places))


def test_what_the_user_has_staged_stays_staged(box, yard):
    box.create("s")
    yard.write("staged", "text")
    git(yard.project, "add", "staged")
    box.ok("s", "echo more >> notes.txt && git commit -qm mine notes.txt")
    assert (subjects(yard.project)[0], git(yard.project, "status", "--short")) == ("mine", "A  staged\n")


def test_a_branch_that_the_user_moves_meanwhile_is_not_overwritten(box, yard):
    box.create("s")
    work = "git commit -q --allow-empty -m mine; touch ready; until [ -e go ]; do sleep 0.05; done"
    yard.ok("agent", "send", "s", f"[[run: {work}]]")
    wait_for((yard.project / "ready").exists)
    git(yard.project, "commit", "-q", "--allow-empty", "-m", "yours")
    yard.write("go", "")
    yard.ok("agent", "wait", "s")
    turn = yard.json("agent", "read", "s")[-1]["turn"]
    assert (subjects(yard.project)[0], subjects(yard.project, kept_ref(turn))[0]) == ("yours", "mine")


@pytest.mark.parametrize(
    "change",
    [
        "git update-index --cacheinfo 100644,$(echo 1 | git hash-object -w --stdin),pipes.json",
        "echo A=1 > .env && git add .env",
        "git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),module",
        "git checkout -qb side",
        "git rm -q --cached notes.txt",
    ],
)
def test_a_commit_of_settings_or_on_another_branch_is_kept_apart(box, yard, change):
    yard.configure(sandbox={"read_only": ["notes.txt"]})
    box.create("s")
    turn = box.turn("s", f"{change} && git commit -q --allow-empty -m mine")
    assert (subjects(yard.project), subjects(yard.project, kept_ref(turn))) == (["first"], ["mine", "first"])
    assert git(yard.project, "branch", "--list", "side") == ""


def test_the_projects_hooks_run_inside(box, yard):
    yard.write(".git/hooks/pre-commit", "#!/bin/sh\necho not so; exit 1\n").chmod(0o755)
    box.create("s")
    assert box.run("s", "git commit --allow-empty -m mine") == "not so\nstatus 1"


def test_large_files_come_out_with_their_commit(box, yard):
    git(yard.project, "lfs", "install", "--local")
    yard.write(".gitattributes", "*.bin filter=lfs -text\n")
    box.create("s")
    box.ok("s", "echo large > a.bin && git add . && git commit -qm mine")
    (yard.project / "a.bin").unlink()
    git(yard.project, "checkout", "a.bin")
    assert git(yard.project, "show", "HEAD:a.bin").startswith("version ")
    assert (yard.project / "a.bin").read_text() == "large\n"


def test_our_own_git_runs_nothing_that_it_wrote(box, yard):
    ran = yard.folder / "ran"
    git(yard.project, "config", "core.fsmonitor", "./tool")
    for way in ("clean", "smudge"):
        git(yard.project, "config", f"filter.own.{way}", "./tool")
    yard.write(".git/hooks/post-checkout", "#!/bin/sh\n./tool\n").chmod(0o755)
    folder = box.create("s", "workspace", "--worktree", "fix")
    tool = f"printf '#!/bin/sh\\ntouch {ran} 2>/dev/null; cat' > tool; chmod +x tool"
    attributes = "echo 'notes.txt filter=own' > .gitattributes; echo more >> notes.txt"
    box.ok("s", f"{tool}; {attributes}; git add .; git commit -qm mine; git config core.fsmonitor ./tool")
    yard.ok("agent", "diff", "s")
    shutil.rmtree(folder)
    box.ok("s", "test -e tool && touch notes.txt")
    yard.ok("agent", "delete", "s")
    assert not ran.exists()


def test_a_repository_of_its_own_making_is_not_looked_into(yard):
    folder = yard.write(yard.folder / "plain/file", "").parent
    yard.write(yard.home / "secret", DECOY)
    yard.ok("agent", "create", "s", "--kind", "stand-in", "--sandbox", "workspace", cwd=folder)
    yard.ok(
        "agent",
        "send",
        "s",
        f"[[run: git init -q; git config core.worktree {yard.home}]]",
        "--wait",
        cwd=folder,
    )
    assert "was no git checkout" in yard.run("agent", "diff", "s", cwd=folder).err
    assert (folder / ".git/HEAD").exists() and not (folder / ".git/config").exists()


def test_it_takes_turns_at_committing_with_a_session_that_it_creates(box, yard):
    work = "touch $1 && git add $1 && git commit -qm $1"
    yard.write("commit.sh", work)
    yard.write("prompt", "[[run: sh commit.sh two]]")
    box.create("s")
    helped = "pipeyard agent create helper --kind stand-in && pipeyard agent send helper --wait < prompt"
    turn = box.turn("s", f"sh commit.sh one && {helped} && sh commit.sh three")
    assert (subjects(yard.project), turn["notices"]) == (["three", "two", "one", "first"], [])


def test_committing_everything_leaves_out_the_users_untracked_settings(box, yard):
    yard.write(".mcp.json", {})
    yard.write(".claude/settings.local.json", {})
    box.create("s")
    box.ok("s", "touch new && git add -A && git commit -qm mine")
    assert git(yard.project, "show", "--name-only", "--format=%s").split() == ["mine", "new"]
