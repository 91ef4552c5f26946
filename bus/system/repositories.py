"""Which folders are checkouts of one git repository."""

import os
from contextlib import suppress


def main_folder(checkout: str) -> str:
    """The repository's first checkout, if this is the root of a worktree that it lists. Else the folder itself.

    Any folder can claim to be a worktree, so the repository must point back at it.
    """
    link = os.path.join(os.path.realpath(checkout), ".git")
    with suppress(OSError, ValueError):
        entry = _path_in(link, "gitdir: ")
        common = os.path.dirname(os.path.dirname(entry))
        if os.path.basename(os.path.dirname(entry)) == "worktrees" and _path_in(f"{entry}/gitdir") == link:
            return os.path.dirname(common) if os.path.basename(common) == ".git" else common
    return os.path.dirname(link)


def checkout_around(folder: str) -> str | None:
    folder = os.path.realpath(folder)
    while not os.path.exists(os.path.join(folder, ".git")):
        if folder == (folder := os.path.dirname(folder)):
            return None
    return folder


def scope_of(folder: str) -> str:
    """Where a session's name holds: in a repository with all its worktrees, or else in the folder."""
    checkout = checkout_around(folder)
    return main_folder(checkout) if checkout else os.path.realpath(folder)


def in_main_checkout(folder: str) -> str:
    """The same place in the repository's first checkout, whose trust and grants a worktree shares."""
    folder = os.path.realpath(folder)
    checkout = checkout_around(folder)
    return (
        os.path.normpath(os.path.join(main_folder(checkout), os.path.relpath(folder, checkout)))
        if checkout
        else folder
    )


def _path_in(file: str, prefix: str = "") -> str:
    if not os.path.isfile(file):
        raise FileNotFoundError(file)
    with open(file, "rb") as opened:
        named = os.fsdecode(opened.read(8192)).strip().removeprefix(prefix)
    return os.path.realpath(os.path.join(os.path.dirname(file), named))
