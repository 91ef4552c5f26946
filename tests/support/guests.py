"""Tests that take turns on one supervisor, each in a project of its own."""

import shutil

import pytest

from .yard import Yard

# For a test that stops or kills something of Pipeyard's, or looks at all of its workers or its files.
own_supervisor = pytest.mark.own_supervisor


def shared_supervisor(group):
    """A module's marks, with which each test's `yard` is a `GuestYard`."""
    return [pytest.mark.shared_supervisor, pytest.mark.xdist_group(group)]


class GuestYard(Yard):
    """It has its own folder, project and environment, and leaves its host no session, config or file at home."""

    def __init__(self, folder, host):
        super().__init__(folder, starts_warm=True)
        self.home.rmdir()
        self._host, self.home, self.state = host, host.home, host.state
        self.env |= {name: host.env[name] for name in ("HOME", "PIPEYARD_HOME")}
        self.state.parent.mkdir(exist_ok=True)
        (self.folder / "yard").symlink_to(self.state.parent)

    def close(self):
        self.kill_commands()
        for name in ("pipes.json", "choices.json"):
            (self.state.parent / name).unlink(missing_ok=True)
        while sessions := self._host.json("agent", "list", "--all"):
            self._host.ok("agent", "delete", sessions[-1]["id"], "--force")
        shutil.rmtree(self.home)
        self.home.mkdir()
