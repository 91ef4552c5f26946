"""Where a host keeps a file, and which of those files exist for a caller."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from ....bus.context import Context
from ....bus.system.repositories import main_folder, twins
from ..document import Keys
from . import stores

# "local" is the user's own entry for one project; "home" is a project's kind of file in the home folder.
Scope = Literal["managed", "local", "project", "home", "user"]

APPS = "<apps>"  # where desktop programs keep their settings
REPOSITORY = "<repository>"
_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")


@dataclass(frozen=True)
class Place:
    """Files of one rank, the strongest first. A path that needs an unset variable does not count."""

    scope: Scope
    paths: tuple[str, ...]
    within: Keys = ()  # where the host's keys stand in the file
    table: str = ""  # the key of its servers, if it is not the host's usual one
    beyond_repository: bool = False  # a project's file is looked for all the way up
    outermost_first: bool = False
    only_first: bool = False  # the first file that exists takes the place of the others
    unless: str = ""  # a variable that stops the host from reading these
    inline: str = ""  # the one path is a variable that holds JSON, and this is the text around it


def managed(name: str, mac_name: str, *files: str) -> Place:
    folders = (f"/etc/{name}", f"/Library/Application Support/{mac_name}")
    return Place("managed", tuple(f"{folder}/{file}" for folder in folders for file in files))


def project(*paths: str, beyond_repository: bool = False) -> Place:
    return Place("project", paths, beyond_repository=beyond_repository)


def user(*paths: str) -> Place:
    return Place("user", paths)


@dataclass(frozen=True)
class Source:
    path: str
    scope: Scope = "user"
    project: str | None = None  # the folder whose file this is, which has to be trusted
    within: Keys = ()
    folder: str | None = None  # where its servers run, if not in `project`
    text: str | None = None  # if it is no file
    table: str = ""


class Locator:
    def __init__(self, context: Context, watch: Callable[[str], bool]) -> None:
        self._context, self._watch = context, watch
        self._found: dict[Place, list[Source]] = {}
        self._folders: dict[str, bool] = {}

    def find(self, *places: Place) -> list[Source]:
        for place in places:
            if place not in self._found:
                self._found[place] = list(dict.fromkeys(self._search(place)))
        return [source for place in places for source in self._found[place]]

    def _search(self, place: Place) -> Iterator[Source]:
        env = self._context.env
        if env.get(place.unless, "").lower() in ("1", "true"):
            return
        if place.inline:
            if text := env.get(place.paths[0]):
                yield Source(f"${place.paths[0]}", place.scope, text=place.inline.replace("%s", text))
        elif place.scope == "project":
            yield from self._in_project(place)
        else:
            paths = [path for template in place.paths for path in self._expand(template)]
            for path in paths[:1] if place.only_first else paths:
                if REPOSITORY in place.within:
                    for key, folder in self._repositories:
                        within = tuple(key if part == REPOSITORY else part for part in place.within)
                        yield Source(path, place.scope, within=within, folder=folder)
                else:
                    yield Source(path, place.scope, within=place.within, table=place.table)

    def _in_project(self, place: Place) -> Iterator[Source]:
        folders = self._upward if place.beyond_repository else self._inside_repository
        for folder in reversed(folders) if place.outermost_first else folders:
            for name in place.paths:
                if name.startswith(REPOSITORY):
                    continue
                # The servers of `backend/.mcp.json` run in backend.
                runs_in = None if name.startswith(".") else os.path.dirname(os.path.join(folder, name))
                # What a worktree lacks comes from its project's checkout, and still runs in the worktree.
                twin = self._twins.get(folder)
                for path in self._existing(folder, name) or (self._existing(twin, name) if twin else ()):
                    yield Source(path, "project", folder, place.within, runs_in)
        for name in place.paths:
            for folder, _ in self._repositories if name.startswith(REPOSITORY) else ():
                for path in self._existing(folder, name.removeprefix(f"{REPOSITORY}/")):
                    yield Source(path, "project", folder, place.within)

    def _expand(self, template: str) -> Iterator[str]:
        env = self._context.env
        if template.startswith(APPS):
            apps = ["${XDG_CONFIG_HOME:-~/.config}", "~/Library/Application Support"]
            for folder in reversed(apps) if sys.platform == "darwin" else apps:
                yield from self._expand(template.replace(APPS, folder))
            return
        # A star in the user's own folder names must stay a letter, so the pattern is split off first.
        parts = template.split("/")
        fixed = next((n for n, part in enumerate(parts) if "*" in part), len(parts))
        head, pattern = "/".join(parts[:fixed]), "/".join(parts[fixed:])
        if all(env.get(match[1]) or match[2] for match in _VARIABLE.finditer(head)):
            path = self._context.path(_VARIABLE.sub(lambda match: env.get(match[1]) or match[2], head))
            yield from self._existing(path, pattern) if pattern else self._existing(*os.path.split(path))

    def _existing(self, folder: str, name: str) -> list[str]:
        path = os.path.join(folder, name)
        if "*" not in name:
            return [path] if self._is_folder(os.path.dirname(path)) and self._watch(path) else []
        listed = os.path.join(folder, os.path.dirname(name.partition("*")[0]))
        if not (self._is_folder(listed) and self._watch(listed)):
            return []
        if name == stores.WORKSPACE_STATE:
            return list(filter(self._watch, stores.workspace_states(folder, self._inside_repository)))
        return list(filter(self._watch, sorted(map(str, Path(folder).glob(name)), reverse=True)))

    def _is_folder(self, folder: str) -> bool:
        """Of a missing folder only the first missing part is watched, which keeps the stamps few."""
        if folder not in self._folders:
            self._folders[folder] = os.path.isdir(folder)
            if not self._folders[folder] and self._is_folder(os.path.dirname(folder)):
                self._watch(folder)
        return self._folders[folder]

    @cached_property
    def _upward(self) -> list[str]:
        # In the home folder these names are the user's own files, which have their own places.
        home = os.path.realpath(self._context.home)
        return [folder for folder in self._context.upward() if folder != home]

    @cached_property
    def _twins(self) -> dict[str, str]:
        return twins(self._context.cwd)

    @cached_property
    def _root(self) -> str | None:
        return next((f for f in self._upward if os.path.exists(os.path.join(f, ".git"))), None)

    @cached_property
    def _inside_repository(self) -> list[str]:
        return self._upward[: self._upward.index(self._root) + 1] if self._root else self._upward

    @cached_property
    def _repositories(self) -> list[tuple[str, str]]:
        """The folders under which a host may have filed this project, each with where its servers run."""
        if not self._root:
            return [(folder, folder) for folder in dict.fromkeys([self._context.cwd, *self._upward])]
        return [(key, self._root) for key in dict.fromkeys([main_folder(self._root), self._root])]
