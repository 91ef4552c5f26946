"""Which folders are checkouts of one git repository. This reads git's files, and runs nothing."""

import os
import re
from contextlib import suppress

# Among git's records of a worktree that we made, this file names the checkout whose config holds there.
PROJECT_FILE = "pipeyard-project"


def records_of(checkout: str) -> str | None:
    """The folder in which git keeps a linked worktree's HEAD and index. None for any other folder.

    Any folder can claim to be a worktree, so the repository must point back at it.
    """
    link = os.path.join(os.path.realpath(checkout), ".git")
    with suppress(OSError, ValueError):
        records = _path_in(link, "gitdir: ")
        if (
            os.path.basename(os.path.dirname(records)) == "worktrees"
            and _path_in(f"{records}/gitdir") == link
        ):
            return records
    return None


def worktrees_of(common: str) -> dict[str, str]:
    """The records of a repository's linked worktrees, by their folders, which may be gone."""
    found: dict[str, str] = {}
    with suppress(OSError):
        for records in os.scandir(f"{common}/worktrees"):
            with suppress(OSError, ValueError):
                found[os.path.dirname(_path_in(f"{records.path}/gitdir"))] = records.path
    return found


def alternates_of(common: str) -> list[str]:
    """The folders from which a repository borrows objects, where it names them by absolute paths."""
    with suppress(FileNotFoundError), open(f"{common}/objects/info/alternates", "rb") as file:
        return [path for path in os.fsdecode(file.read()).splitlines() if os.path.isabs(path)]
    return []


def main_folder(checkout: str) -> str:
    """Of a linked worktree, the repository's first checkout, or the repository if that is bare. Else the folder."""
    if not (records := records_of(checkout)):
        return os.path.realpath(checkout)
    common = _common(records)
    if os.path.basename(common) == ".git":
        return os.path.dirname(common)
    # A submodule names its checkout. Of a separate git folder's, git keeps no record, so only we may know.
    for folder in filter(None, (os.path.dirname(common), _configured_checkout(common), _recorded(records))):
        with suppress(OSError, ValueError):
            if _path_in(f"{folder}/.git", "gitdir: ") == common:
                return folder
    return common


def project_of(checkout: str) -> str:
    """The checkout whose config holds in this one: the first, or for a bare repository the one we made it from."""
    if (records := records_of(checkout)) and (recorded := _recorded(records)):
        sibling = records_of(recorded)
        if sibling and _common(sibling) == _common(records):
            return recorded
    return main_folder(checkout)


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
    """The same place in the repository's first checkout, whose grants a worktree shares."""
    folder = os.path.realpath(folder)
    checkout = checkout_around(folder)
    return moved(folder, checkout, main_folder(checkout)) if checkout else folder


def in_project(path: str) -> str:
    """The same place in the checkout whose config and trust a worktree shares. Any other path stays as it is."""
    checkout = _linked_around(path)
    if checkout and (project := project_of(checkout)) != checkout:
        return moved(os.path.realpath(path), checkout, project)
    return path


def twins(folder: str) -> dict[str, str]:
    """`in_project` of each folder from this one up to its worktree's root. Empty outside a linked worktree."""
    found: dict[str, str] = {}
    if (checkout := _linked_around(folder)) and (project := project_of(checkout)) != checkout:
        folder = os.path.realpath(folder)
        while checkout not in found:
            found[folder] = moved(folder, checkout, project)
            folder = os.path.dirname(folder)
    return found


def _linked_around(folder: str) -> str | None:
    """Every request asks, and an ordinary checkout is quickly told by its `.git` being a folder."""
    checkout = checkout_around(folder)
    return checkout if checkout and not os.path.isdir(f"{checkout}/.git") else None


def moved(path: str, checkout: str, other: str) -> str:
    return os.path.normpath(os.path.join(other, os.path.relpath(path, checkout)))


def is_within(folder: str, outer: str) -> bool:
    return folder == outer or folder.startswith(outer.rstrip(os.sep) + os.sep)


def _common(records: str) -> str:
    return os.path.dirname(os.path.dirname(records))


def _recorded(records: str) -> str | None:
    with suppress(OSError, ValueError):
        return _path_in(f"{records}/{PROJECT_FILE}")
    return None


def _configured_checkout(common: str) -> str | None:
    with suppress(OSError, ValueError):
        if found := re.search(r'(?m)^\s*worktree = "?(.+?)"?$', _text_of(f"{common}/config")):
            return os.path.realpath(os.path.join(common, found[1]))
    return None


def _text_of(file: str) -> str:
    if not os.path.isfile(file):
        raise FileNotFoundError(file)
    with open(file, "rb") as opened:
        return os.fsdecode(opened.read(8192))


def _path_in(file: str, prefix: str = "") -> str:
    named = _text_of(file).strip().removeprefix(prefix)
    return os.path.realpath(os.path.join(os.path.dirname(file), named))
