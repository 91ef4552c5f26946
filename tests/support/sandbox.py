"""Confined sessions of the stand-in, in a repository, with decoys all around."""

import shutil
import sys

import pytest

from .crew import git, make_repository

needs_bubblewrap = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("bwrap"), reason="this needs Linux and bubblewrap"
)
DECOY = "decoy-3f9a"


class Box:
    def __init__(self, yard):
        self.yard = yard
        yard.write(yard.home / ".gitconfig", "[user]\nname = Tester\nemail = tester@example.com\n")
        yard.write("notes.txt", "first\n")
        yard.write("pipes.json", {})
        yard.write(".claude/settings.json", {})
        make_repository(yard.project)
        git(yard.project, "branch", "other")

    def add_submodule(self, name):
        source = self.yard.write(self.yard.folder / "library/file", "text").parent
        make_repository(source)
        git(
            self.yard.project, "-c", "protocol.file.allow=always", "submodule", "-q", "add", str(source), name
        )

    def create(self, name, level="workspace", *flags, kind="stand-in", **options):
        """The folder in which it works."""
        made = self.yard.json("agent", "create", name, "--kind", kind, "--sandbox", level, *flags, **options)
        return self.yard.project / made["folder"]

    def turn(self, name, command):
        return self.yard.json(
            "agent", "send", name, f'[[run: {{ {command} ; }} 2>&1; echo "status $?" ]]', "--wait"
        )

    def run(self, name, command):
        """What the command printed, and then its status."""
        return self.turn(name, command)["answer"].strip()

    def rest(self, name):
        """Turns in which nothing changes, after which only the times of files are looked at."""
        for _ in range(2):
            self.ok(name, "true")

    def ok(self, name, command):
        said = self.run(name, command)
        assert said.endswith("status 0"), said
        return said.removesuffix("status 0").strip()
