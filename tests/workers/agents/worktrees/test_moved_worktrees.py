"""A worktree that the user has moved, with git or without."""

import shutil

import pytest

from support.crew import git, make_repository

pytestmark = pytest.mark.xdist_group("moved-worktrees")


@pytest.fixture
def tree(repo):
    tree = repo.hire()
    tree.write("staged.txt", "work\n"), tree.git("add", "staged.txt")
    return tree


@pytest.fixture
def moved(repo):
    return repo.another(f"{repo.folder}-moved")


def test_turns_follow_each_move_by_git(repo, tree, moved):
    repo.shell("true")
    for old, new in ((tree.folder, moved.folder), (moved.folder, f"{moved.folder}-again")):
        repo.git("worktree", "move", old, new)
        assert repo.shell("echo $PWD; cat staged.txt").split() == [str(new), "work"]


def test_diff_follows_a_move_by_git(repo, tree, moved):
    repo.git("worktree", "move", tree.folder, moved.folder)
    assert "staged.txt" in repo.agent("diff", "w").out


def test_a_worktree_that_git_moved_goes_with_its_last_session(repo, moved):
    repo.git("worktree", "move", repo.hire().folder, moved.folder)
    repo.hire(name="second")
    assert "w works there" in repo.delete(name="second")
    assert f"{moved.folder} was removed" in repo.delete()


def test_after_a_plain_move_turns_are_refused_until_it_is_repaired(repo, tree, moved):
    tree.folder.rename(moved.folder)
    assert "git worktree repair" in repo.yard.run("agent", "send", "w", "hi", "--wait", cwd=repo.folder).err
    moved.git("worktree", "repair")
    assert repo.shell("git status --porcelain") == "A  staged.txt"


def test_delete_leaves_the_record_of_a_plain_move(repo, tree, moved):
    tree.folder.rename(moved.folder)
    assert "moved without git" in repo.delete("--force")
    moved.git("worktree", "repair")
    assert moved.git("status", "-sb").splitlines() == ["## fix", "A  staged.txt"]


@pytest.mark.parametrize("words", [("delete", "w"), ("send", "w", "hi", "--wait")])
def test_a_worktree_that_went_to_another_disk_keeps_an_index_of_its_own(repo, tree, moved, words):
    shutil.copytree(tree.folder, moved.folder), shutil.rmtree(tree.folder)
    assert "git worktree repair" in repo.agent(*words).err
    moved.git("worktree", "repair")
    assert moved.git("status", "-sb").splitlines() == ["## HEAD (no branch)", "A  staged.txt"]


def test_pi_follows_a_move_by_git(pi):
    yard, moved = pi.yard, f"{pi.yard.project}-moved"
    make_repository(yard.project)
    folder = yard.json("agent", "create", "w", "--worktree", "fix")["folder"]
    yard.ok("agent", "send", "w", "first words", "--wait")
    git(yard.project, "worktree", "move", folder, moved)
    assert moved in yard.ok("agent", "send", "w", 'call bash {"command": "pwd"}', "--wait")
    assert "first words" in next(pi.profile.glob("sessions/*/*.jsonl")).read_text()


def test_a_running_pi_is_deleted_with_the_worktree_that_git_moved(pi):
    yard, moved = pi.yard, f"{pi.yard.project}-moved"
    make_repository(yard.project)
    folder = yard.json("agent", "create", "w", "--worktree", "fix")["folder"]
    yard.ok("agent", "send", "w", "hello", "--wait")
    git(yard.project, "worktree", "move", folder, moved)
    said = yard.run("agent", "delete", "w").err
    assert "in the trash" in said and f"{moved} was removed" in said
