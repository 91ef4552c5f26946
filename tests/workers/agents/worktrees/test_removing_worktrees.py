"""What `agent delete` removes, and what it leaves."""

import shutil

import pytest

pytestmark = pytest.mark.xdist_group("removing-worktrees")


def test_a_clean_worktree_goes_and_its_branch_stays(repo):
    tree = repo.hire()
    commit = tree.commit("new.txt", "new\n")
    repo.delete()
    assert not tree.folder.exists() and repo.git("rev-parse", "fix") == commit


@pytest.mark.parametrize("name", ["code.txt", "notes.txt", "out/report.md"])
def test_an_edited_new_or_ignored_file_keeps_the_worktree_and_is_named(repo, name):
    file = repo.hire().write(name, "work\n")
    assert name in repo.delete() and file.exists()


def test_an_edit_that_git_was_told_to_overlook_keeps_the_worktree(repo):
    tree = repo.hire()
    tree.git("update-index", "--assume-unchanged", "code.txt")
    tree.write("code.txt", "work\n")
    assert "code.txt" in repo.delete() and tree.folder.exists()


def test_commits_on_no_branch_keep_the_worktree(repo):
    tree = repo.hire()
    tree.git("switch", "-q", "--detach")
    assert "on no branch" in repo.delete() and tree.folder.exists()


@pytest.mark.parametrize("work", ["commit", "stash", "ignored"])
def test_work_in_a_submodule_keeps_the_worktree(repo, work):
    repo.add_submodule()
    tree = repo.hire()
    lib = repo.another(tree.folder / "lib")
    if work == "commit":
        lib.commit("code.txt", "work\n")
        tree.git("commit", "-qam", "move lib")
    else:
        lib.write("code.txt" if work == "stash" else "out/report.md", "work\n")
        lib.git("stash")
    assert "lib" in repo.delete().partition("is kept")[2] and tree.folder.exists()


def test_force_removes_a_worktree_whatever_it_holds(repo):
    tree = repo.hire()
    tree.write("out/report.md", "work\n"), tree.write("code.txt", "work\n")
    assert "was removed" in repo.delete("--force") and not tree.folder.exists()


def test_the_users_own_worktree_stays_even_under_force(repo):
    repo.git("worktree", "add", "-q", "-b", "fix", f"{repo.folder}.worktrees/fix")
    secret = repo.hire().write(".env", "mine\n")
    assert "no record of making it" in repo.delete("--force") and secret.exists()


def test_a_worktree_that_the_user_made_in_the_place_of_ours_stays(repo):
    tree = repo.hire()
    repo.git("worktree", "remove", tree.folder)
    repo.git("worktree", "add", "-q", tree.folder, "fix")
    assert "no record of making it" in repo.delete("--force") and tree.folder.exists()


def test_a_folder_that_the_user_made_in_the_place_of_ours_stays(repo):
    tree = repo.hire()
    shutil.rmtree(tree.folder)
    mine = tree.write("mine.txt", "mine\n")
    assert "is kept" in repo.delete("--force") and mine.exists()


def test_a_locked_worktree_stays_even_under_force(repo):
    tree = repo.hire()
    repo.git("worktree", "lock", "--reason", "under review", tree.folder)
    assert "locked. under review" in repo.delete("--force") and tree.folder.exists()


def test_a_shared_worktree_goes_with_its_last_session(repo):
    tree = repo.hire()
    repo.hire(name="second")
    assert "second works there" in repo.delete("--force") and tree.folder.exists()
    assert "was removed" in repo.delete(name="second")


def test_a_worktree_that_was_cleaned_away_no_longer_holds_its_branch(repo):
    shutil.rmtree(repo.hire().folder)
    assert "gone already" in repo.delete()
    repo.git("switch", "-q", "fix")


@pytest.mark.parametrize("edited", [False, True])
def test_a_file_that_we_copied_keeps_the_worktree_only_once_it_is_edited(repo, edited):
    repo.write(".worktreeinclude", ".env\n"), repo.write(".env", "secret\n")
    tree = repo.hire()
    edited and tree.write(".env", "another\n")
    repo.delete()
    assert tree.folder.exists() == edited


@pytest.mark.parametrize("leave", [("update",), ("deinit", "-f", "lib")])
def test_a_submodules_commit_that_is_no_longer_checked_out_keeps_the_worktree(repo, leave):
    repo.add_submodule()
    tree = repo.hire()
    commit = repo.another(tree.folder / "lib").commit("code.txt", "work\n")
    tree.git("commit", "-qam", "move lib"), tree.git("switch", "-qc", "other", "main")
    tree.git("submodule", *leave)
    assert f"lib that were not pushed, such as {commit[:9]}" in repo.delete() and tree.folder.exists()


def test_commits_that_came_from_the_projects_submodule_do_not_keep_the_worktree(repo):
    lib = repo.add_submodule()
    lib.git("switch", "-q", "--detach"), lib.commit("code.txt", "release\n"), lib.git("tag", "v1")
    repo.hire().git("submodule", "deinit", "-f", "lib")
    assert "was removed" in repo.delete()


@pytest.mark.parametrize("same_repository", [True, False])
def test_a_worktree_inside_ours_keeps_it_even_under_force(repo, same_repository):
    mine = repo.hire().folder / "out/mine"
    (repo if same_repository else repo.another()).git("worktree", "add", "-q", mine)
    assert f"lies inside it: {mine}" in repo.delete("--force") and (mine / "code.txt").exists()


def test_a_submodules_commit_that_outlived_the_worktree_is_named(repo):
    repo.add_submodule()
    tree = repo.hire()
    commit = repo.another(tree.folder / "lib").commit("code.txt", "work\n")
    tree.git("submodule", "deinit", "-f", "lib"), shutil.rmtree(tree.folder)
    assert commit[:9] in repo.delete()
