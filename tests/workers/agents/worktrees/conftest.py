import itertools
from pathlib import Path

import pytest

from support.crew import Crew, git, make_repository


class Repository:
    """A checkout in which the stand-in is hired."""

    _numbers = itertools.count()

    def __init__(self, crew, folder=None):
        self.crew, self.yard = crew, crew.yard
        self.folder = Path(folder or crew.yard.folder / f"repository-{next(self._numbers)}")
        if not folder:
            self.write("code.txt", "code\n")
            self.write(".gitignore", "out/\n.env\n")
            make_repository(self.folder)

    def another(self, folder=None):
        return Repository(self.crew, folder)

    def git(self, *arguments):
        return git(self.folder, "-c", "protocol.file.allow=always", *map(str, arguments)).strip()

    def write(self, name, content):
        return self.yard.write(self.folder / name, content)

    def commit(self, name, content):
        self.write(name, content)
        self.git("add", "--", name)
        self.git("commit", "-qm", name)
        return self.git("rev-parse", "HEAD")

    def hook(self, name, script):
        self.write(f".git/hooks/{name}", f"#!/bin/sh\n{script}\n").chmod(0o755)

    def add_submodule(self, name="lib"):
        self.git("submodule", "add", "-q", self.another().folder, name)
        self.git("commit", "-qm", name)
        return self.another(self.folder / name)

    def branches(self):
        return self.git("branch", "--format=%(refname:short)").split()

    def creating(self, *flags, name="w"):
        return ("agent", "create", name, "--kind", "plain", *flags)

    def hire(self, branch="fix", *flags, name="w"):
        """The new session's worktree. `said` is what its creator was told."""
        agent = self.yard.json(*self.creating("--worktree", branch, *flags, name=name), cwd=self.folder)
        tree = self.another(agent["folder"])
        tree.said = " ".join(agent["notices"])
        return tree

    def refusal(self, *flags):
        done = self.yard.run(*self.creating(*flags), cwd=self.folder)
        assert done.code in (1, 2) and "INTERNAL" not in done.err, done
        return done.err

    def agent(self, *words):
        done = self.yard.run("agent", *words, cwd=self.folder)
        assert done.code == 0, done
        return done

    def delete(self, *flags, name="w"):
        return self.agent("delete", name, *flags).err

    def shell(self, command, name="w"):
        return self.agent("send", name, f"[[run: {command}]]", "--wait").out.strip()


@pytest.fixture(scope="module")
def crew(module_yard):
    return Crew(module_yard)


@pytest.fixture
def repo(crew):
    return Repository(crew)
