"""`agent diff`."""

import json
import os
import pty
import random
import shutil

import pytest

import pipeyard

pytestmark = pytest.mark.xdist_group("diffs")


def changed(repo):
    files = json.loads(repo.agent("diff", "w", "--stat", "--json").out)["files"]
    return {file["path"]: (file["added"], file["removed"]) for file in files}


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_committed_staged_edited_and_new_files_all_count(repo):
    tree = repo.hire()
    tree.commit("committed.txt", "1\n2\n")
    tree.write("staged.txt", "1\n"), tree.git("add", "staged.txt")
    tree.write("code.txt", "edited\n"), tree.write(":(odd) *\tname", b"\0"), tree.write("out/ignored", "1\n")
    repo.commit("later.txt", "the user's\n")
    expected = {
        "committed.txt": (2, 0),
        "staged.txt": (1, 0),
        "code.txt": (1, 1),
        ":(odd) *\tname": (None, None),
    }
    assert changed(repo) == expected


def test_stat_lists_files_with_their_counts(repo):
    tree = repo.hire()
    tree.git("mv", "code.txt", "moved.txt"), tree.write("new.txt", "1\n2\n")
    total = f"+2 -0 in 2 files since {repo.git('rev-parse', 'HEAD')[:9]}"
    lines = repo.agent("diff", "w", "--stat").out.splitlines()
    assert lines == ["+0 -0  code.txt => moved.txt", "+2 -0  new.txt", total]


def test_the_patch_applies_whatever_its_bytes_and_the_users_settings(repo):
    repo.git("config", "diff.noprefix", "true"), repo.git("config", "color.ui", "always")
    repo.hire().write("docs/latin.txt", b"caf\xe9\r\n")
    repo.yard.ok("apply", program=["git"], cwd=repo.folder, stdin=repo.agent("diff", "w").stdout)
    assert (repo.folder / "docs/latin.txt").read_bytes() == b"caf\xe9\r\n"


def test_it_writes_nothing_and_runs_no_program_of_the_repository(repo):
    repo.add_submodule()
    tree, ran = repo.hire(), repo.folder.with_suffix(".ran")
    for checkout in (tree, repo.another(tree.folder / "lib")):
        checkout.write(".gitattributes", "* diff=own filter=o=wn\n"), checkout.write("code.txt", "edit\n")
        for key in (
            "core.fsmonitor",
            "diff.external",
            "diff.own.textconv",
            "diff.own.command",
            "filter.o=wn.clean",
        ):
            checkout.git("config", key, f"touch {ran}")
        checkout.git("config", "filter.o=wn.required", "true")
    repo.hook("post-index-change", f"touch {ran}")
    before = snapshot(repo.folder), snapshot(tree.folder)
    assert repo.agent("diff", "w").out.count("+edit") == 2
    assert (snapshot(repo.folder), snapshot(tree.folder)) == before and not ran.exists()


def test_changes_inside_a_submodule_count(repo):
    repo.add_submodule()
    lib = repo.another(repo.hire().folder / "lib")
    lib.commit("committed.txt", "1\n"), lib.write("new.txt", "1\n")
    assert list(changed(repo)) == ["lib", "lib/committed.txt", "lib/new.txt"]


def test_a_file_that_we_copied_is_no_change(repo):
    repo.write(".worktreeinclude", "notes.txt\n"), repo.write("notes.txt", "mine\n")
    assert (repo.hire().folder / "notes.txt").exists() and not changed(repo)


def test_a_session_with_no_worktree_shows_only_its_own_folder(repo):
    repo.commit("part/a.txt", "1\n")
    repo.agent(*repo.creating("--dir", "part")[1:])
    repo.commit("part/b.txt", "1\n"), repo.write("code.txt", "edit\n"), repo.write("new.txt", "1\n")
    assert list(changed(repo)) == ["part/b.txt"]


def test_a_worktree_that_is_gone_shows_its_branch_and_is_not_made_again(repo):
    tree = repo.hire()
    tree.commit("new.txt", "1\n")
    shutil.rmtree(tree.folder)
    assert list(changed(repo)) == ["new.txt"] and not tree.folder.exists()


def test_a_session_outside_a_repository_says_so(crew):
    assert "no git checkout" in crew.yard.fails(1, "agent", "diff", crew.hire())


def test_python_gets_the_same_changes(repo, monkeypatch):
    repo.hire().write("new.txt", "1\n")
    with repo.yard.entered():
        monkeypatch.chdir(repo.folder)
        with pipeyard.Yard() as yard:
            assert "+++ b/new.txt" in yard.agents.diff("w").patch
        monkeypatch.undo()


def apply_from_a_subfolder(repo):
    recipe = 'mkdir sub; cd sub; pipeyard agent diff w | git -C "$(git rev-parse --show-toplevel)" apply'
    repo.yard.ok("-c", recipe, program=["sh"], cwd=repo.folder)


def test_a_binary_file_applies(repo):
    repo.hire().write("image", b"\0\xff")
    apply_from_a_subfolder(repo)
    assert (repo.folder / "image").read_bytes() == b"\0\xff"


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="this needs git-lfs")
def test_edited_new_and_committed_files_in_lfs_apply_whole(repo):
    repo.git("lfs", "install", "--local")
    repo.commit(".gitattributes", "*.bin filter=lfs -text\n"), repo.commit("edited.bin", b"\0old")
    tree, files = repo.hire(), {"edited.bin": b"\0new" * 999, "new.bin": b"text\n", "committed.bin": b"\0"}
    for name, content in files.items():
        (tree.commit if name == "committed.bin" else tree.write)(name, content)
    apply_from_a_subfolder(repo)
    assert {name: (repo.folder / name).read_bytes() for name in files} == files


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
def test_an_edit_that_git_was_told_to_overlook_counts(repo, flag):
    tree = repo.hire()
    tree.git("update-index", flag, "code.txt"), tree.write("code.txt", "edit\n")
    assert changed(repo) == {"code.txt": (1, 1)}


def test_a_binary_file_that_is_too_large_is_only_named(repo):
    tree = repo.hire()
    tree.write("a-film", random.Random(0).randbytes(7 << 20)), tree.write("code.txt", "edit\n")
    done = repo.agent("diff", "w")
    assert "Binary files differ\ndiff" in done.out and "+edit" in done.out and "too large" in done.err


def test_a_terminal_is_only_told_that_a_binary_file_differs(repo):
    repo.hire().write("image", b"\0\xff")
    ours, theirs = pty.openpty()
    repo.yard.ok("-c", f"pipeyard agent diff w >{os.ttyname(theirs)}", program=["sh"], cwd=repo.folder)
    os.write(theirs, b"end\n")
    with open(ours, "rb") as terminal, open(theirs):
        shown = b"".join(iter(terminal.readline, b"end\r\n"))
    assert b"Binary files differ" in shown and b"literal" not in shown
