"""The kinds of thing that can be installed in a file. Each knows how to put itself in and take itself out."""

import hashlib
import os
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from ....bus.context import Context
from ....bus.contracts.toolspec import OWN_SERVER
from ....bus.errors import INVALID_CONFIG, Fault
from ....bus.system import launch
from . import jsonedit
from .files import Empties, File

SERVER = OWN_SERVER


@dataclass
class Setting:
    """What the parts need to know about one installation."""

    context: Context
    empties: Empties = field(default_factory=Empties)
    owner: str = ""  # the host or shell whose turn it is

    @cached_property
    def program(self) -> list[str]:
        """A bare name suits files that are committed, but a virtual environment is not on a host's PATH."""
        own = launch.own_command()
        has_launcher = own != launch.python_command()
        found = shutil.which("pipeyard", path=self.context.env.get("PATH", ""))
        if found and os.path.isabs(found):
            private = os.path.exists(os.path.join(os.path.dirname(os.path.dirname(found)), "pyvenv.cfg"))
            if not private and (not has_launcher or os.path.samefile(found, own[0])):
                return ["pipeyard"]
        return own

    @property
    def env(self) -> dict[str, str]:
        home = self.context.env.get("PIPEYARD_HOME")
        return {"PIPEYARD_HOME": self.context.path(home)} if home else {}

    @property
    def hook(self) -> list[str]:
        prefix = ["env", *(f"{key}={value}" for key, value in self.env.items())] if self.env else []
        return [*prefix, *self.program, "hook", self.owner]


class Kept(Exception):
    """The user's own work is in a part's place, and stays."""


@dataclass(frozen=True)
class Part:
    what: str
    places: tuple[str, ...]  # the first that exists, or else the first that can

    first_new: int = field(default=0, kw_only=True)  # the places before this one are never made

    def install(self, file: File, setting: Setting) -> None:
        raise NotImplementedError

    def remove(self, file: File, setting: Setting) -> None:
        raise NotImplementedError

    def by_hand(self, setting: Setting) -> str:
        """What to tell a user whose file cannot be edited."""
        return ""


@dataclass(frozen=True)
class Whole(Part):
    """A file of ours. Its last line holds a checksum, by which we know whether somebody has edited it."""

    content: Callable[[Setting], str]
    comment: str = "<!-- {} -->"
    executable: bool = False

    def _sealed(self, content: str) -> str:
        checksum = hashlib.sha256(content.encode()).hexdigest()[:8]
        return content + self.comment.format(f"Written by pipeyard onboard ({checksum})") + "\n"

    def _check(self, text: str | None) -> None:
        lines = (text or "").replace("\r\n", "\n").splitlines(keepends=True)
        if text is not None and self._sealed("".join(lines[:-1])) != "".join(lines):
            raise Kept

    def install(self, file: File, setting: Setting) -> None:
        self._check(file.text)
        file.text = self._sealed(self.content(setting)).replace("\n", jsonedit.newline_of(file.text or ""))
        file.mode |= 0o111 * self.executable

    def remove(self, file: File, setting: Setting) -> None:
        self._check(file.text)
        file.text = None


@dataclass(frozen=True)
class Block(Part):
    """Lines between two markers. Hosts share files, so the first marker lists those that use the block."""

    content: Callable[[Setting], str]
    comment: str = "<!-- {} -->"

    def find(self, file: File) -> re.Match[str] | None:
        text, (left, right) = file.text or "", map(re.escape, self.comment.split("{}"))
        begin, end = rf"{left}pipeyard:begin([\w -]*?){right}[\r\n]", f"{left}pipeyard:end{right}"
        found = re.search(f"{begin}.*?{end}", text, re.DOTALL)
        if len(re.findall(begin, text)) != bool(found):
            raise Fault(
                INVALID_CONFIG, f"{file.path}: pipeyard:begin and pipeyard:end should appear once each."
            )
        return found

    def _render(self, owners: set[str], text: str, setting: Setting) -> str:
        begin = self.comment.format(" ".join(["pipeyard:begin", *sorted(owners)]))
        block = f"{begin}\n{self.content(setting)}{self.comment.format('pipeyard:end')}"
        return block.replace("\n", jsonedit.newline_of(text))

    def install(self, file: File, setting: Setting) -> None:
        text, newline = file.text or "", jsonedit.newline_of(file.text or "")
        if found := self.find(file):
            block = self._render({*found[1].split(), setting.owner}, text, setting)
            file.text = text[: found.start()] + block + text[found.end() :]
            return
        if file.before == "":
            setting.empties.note(file)
        block = self._render({setting.owner}, text, setting)
        # The file ends as it did, with or without a newline, so removal can give back the same bytes.
        if text and not text.endswith(newline):
            file.text = f"{text}{newline}{newline}{block}"
        else:
            file.text = f"{text}{newline if text else ''}{block}{newline}"

    def remove(self, file: File, setting: Setting) -> None:
        if not (found := self.find(file)):
            return
        head, tail, newline = (
            found.string[: found.start()],
            found.string[found.end() :],
            jsonedit.newline_of(found.string),
        )
        if others := set(found[1].split()) - {setting.owner}:
            file.text = head + self._render(others, found.string, setting) + tail
            return
        if head.endswith(newline * 2):
            head = head.removesuffix(newline if tail else newline * 2)
        file.text = head + tail.removeprefix(newline) or ("" if setting.empties.has(file) else None)
