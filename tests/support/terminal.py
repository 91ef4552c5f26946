"""Programs at a terminal, each in a tmux server of its own. `terminal` is the fixture."""

import os
import shutil
import tempfile
import time

import pytest

from .waiting import gone, wait_for


class Terminal:
    def __init__(self, yard, socket, *argv):
        self._yard, self._socket = yard, socket
        settings = "set -g set-clipboard on\nset -g extended-keys on\nset -g remain-on-exit on\n"
        settings += "set -g remain-on-exit-format ''\n"  # or the first line scrolls away
        config = yard.write(yard.folder / "tmux.conf", settings)
        self.tmux("-f", config, "new-session", "-d", "-x", 160, "-y", 60, *argv)
        self.pid = int(self.tmux("display", "-p", "#{pane_pid}"))

    def tmux(self, *argv):
        return self._yard.run("-S", self._socket, *argv, program=["tmux"]).out

    def screen(self):
        return self.tmux("capture-pane", "-p", "-J")

    def shows(self, text, shown=True, seconds=60):
        try:
            wait_for(lambda: (text in self.screen()) == shown, seconds)
        except AssertionError:
            pytest.fail(f"{text!r} is {'not' if shown else 'still'} on the screen:\n{self.screen()}")

    def is_changing(self):
        before = self.screen()
        time.sleep(0.5)
        return self.screen() != before

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def type(self, text):
        self.press("-l", text)
        self.shows(text)

    def enter(self, text):
        self.type(text)
        self.press("Enter")

    def ends(self):
        try:
            wait_for(lambda: gone(self.pid), 60)
        except AssertionError:
            pytest.fail(f"The program is still running:\n{self.screen()}")

    def close(self):
        self.tmux("kill-server")
        wait_for(lambda: gone(self.pid))


@pytest.fixture
def terminal(yard):
    """Starts a program with its arguments."""
    if not shutil.which("tmux"):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("This needs tmux.")
    terminals = []
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # a socket's path must be short

        def start(*argv):
            terminals.append(Terminal(yard, f"{folder}/{len(terminals)}", *argv))
            return terminals[-1]

        yield start
        for started in terminals:
            started.close()
