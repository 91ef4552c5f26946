"""Puts parts in, or takes them out, and reports what changed."""

import os
import re
from collections.abc import Iterable
from string import Template

from ...bus.contracts.onboard import Report
from ...bus.errors import Fault
from ...bus.system import launch
from ...bus.system.repositories import is_within
from ..config.hosts.files import File
from ..config.hosts.parts import Kept, Part, Setting

_DEFAULTED = re.compile(r"^\$\{(\w+):-([^}]*)\}")


class Plan:
    def __init__(self, setting: Setting, root: str, *, remove: bool, confined: bool = False) -> None:
        """A `confined` plan touches nothing outside `root`, whatever links lead there."""
        self.setting, self.report = setting, Report()
        self._root, self._remove, self._confined = root, remove, confined
        self._files: dict[str, File] = {}
        self._edited: dict[int, list[File]] = {}  # by the part's identity
        self._contents: dict[str, dict[str, None]] = {}  # what changes in each file, in order

    @property
    def changed(self) -> list[File]:
        return [file for file in self._files.values() if file.changed]

    def name_of(self, path: str) -> str:
        home = os.path.realpath(self.setting.context.home)
        if is_within(path, self._root) and self._root != home:
            return os.path.relpath(path, self._root)
        return f"~/{os.path.relpath(path, home)}" if is_within(path, home) else path

    def take(self, owner: str, parts: Iterable[Part]) -> None:
        self.setting.owner = owner
        for part in parts:
            for path in filter(self._exists, self.places(part)) if self._remove else [self.place_of(part)]:
                self._edit(part, path)

    def place_of(self, part: Part) -> str:
        """Where it is installed."""
        places = self.places(part)
        return [*filter(self._exists, places), *filter(_can_be, places[part.first_new :]), *places][0]

    def is_done(self, part: Part) -> bool:
        """Whether it was edited without a hitch, and its file then saved."""
        files = self._edited.get(id(part), [])
        return bool(files) and all(not file.changed or file.path in self.report.files for file in files)

    def _exists(self, path: str) -> bool:
        planned = self._files.get(os.path.realpath(path))
        return planned.text is not None if planned else os.path.isfile(path)

    def places(self, part: Part) -> list[str]:
        """A place that starts with a variable and has no default counts only if that is set, and then it alone does."""
        context, places = self.setting.context, list[str]()
        for place in (
            _DEFAULTED.sub(lambda m: context.env.get(m[1]) or m[2], place) for place in part.places
        ):
            if not place.startswith("$"):
                places.append(context.path(place, self._root))
            elif context.env.get(Template(place).get_identifiers()[0]):
                return [context.path(Template(place).substitute(context.env))]
        return places

    def _edit(self, part: Part, path: str) -> None:
        real = os.path.realpath(path)
        if self._confined and not is_within(real, self._root):
            advice = f"The user can add it with `pipeyard onboard {self.setting.owner}`."
            self.report.lines.append(
                f"Left out the {part.what}: {self.name_of(real)} is outside the project. {advice}"
            )
            return
        if self._misleads(part, path, real):
            self.report.lines.append(
                f"Left out the {part.what}: {self.name_of(path)} is a link to {self.name_of(real)}, "
                "which is not an existing file of that kind."
            )
            return
        file = before = None
        try:
            file = self._files[real] = self._files.get(real) or File.read(path)
            before = file.text
            (part.remove if self._remove else part.install)(file, self.setting)
            self._edited.setdefault(id(part), []).append(file)
            if file.text != before:
                self._contents.setdefault(real, {})[part.what] = None
        except Kept:
            self.report.lines.append(f"Kept your own {part.what} in {self.name_of(real)}.")
        except Fault as fault:
            if file:
                file.text = before
            snippet = "" if self._remove else part.by_hand(self.setting)
            advice = f", or add the {part.what} yourself:{snippet}" if snippet else "."
            self.report.problems.append(f"{fault.message} It was left alone. Mend it and try again{advice}")

    def _misleads(self, part: Part, path: str, real: str) -> bool:
        """A cloned project may link its AGENTS.md to ~/.bashrc. The links in a user's home are their own."""
        in_project = any(path == os.path.join(self._root, place) for place in part.places)
        if not (in_project and os.path.islink(path)):
            return False
        kinds = {os.path.splitext(name)[1].lower().replace(".jsonc", ".json") for name in (path, real)}
        return len(kinds) > 1 or not (os.path.exists(real) or is_within(real, self._root))

    def carry_out(self, *, dry_run: bool, besides: Iterable[str] = ()) -> None:
        """`besides` tells of changes that were made some other way."""
        lines = list(besides)
        for file in self.changed:
            verb = "create" if file.before is None else "delete" if file.text is None else "update"
            name = self.name_of(file.path)
            try:
                if dry_run:
                    self.report.diff += file.diff(name)
                else:
                    with launch.callers_umask(self.setting.context.env):
                        file.save(self._root)
            except Fault as fault:
                self.report.problems.append(fault.message)
                continue
            self.report.files[file.path] = f"{verb}d"
            told = f"Would {verb}" if dry_run else f"{verb.title()}d"
            lines.append(f"{told} {name} ({', '.join(self._contents[file.path])})")
        self.report.lines[:0] = lines or ([] if self.report.problems else ["Nothing to change."])
        if not dry_run:
            self.setting.empties.save()


def _can_be(path: str) -> bool:
    """Whether a file could be made here: no folder on the way is a file."""
    if os.path.isdir(path):
        return False
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return os.path.isdir(path)
