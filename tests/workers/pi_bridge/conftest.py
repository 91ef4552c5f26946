import itertools
import os
import shutil
import subprocess
import tempfile

import pytest

from support import BIN, gone, wait_for
from support.lines import LineClient


class RpcPi(LineClient):
    """A Pi in RPC mode that someone else started."""

    _numbers = itertools.count()

    def command(self, kind, **fields):
        self.write({"type": kind, "id": (id := str(next(self._numbers))), **fields})
        return self.expect(lambda message: message.get("id") == id)

    def ask(self, text):
        assert self.command("prompt", message=text)["data"]["disposition"] == "started"
        self.expect(lambda message: message["type"] == "agent_settled")
        return self.command("get_last_assistant_text")["data"]["text"]

    def shows(self, text):
        """A notice or a footer with this in it."""
        return self.expect(lambda message: text in f"{message.get('statusText')} {message.get('message')}")


class Terminal:
    """Pi's TUI, in a tmux server of its own."""

    def __init__(self, yard, socket, *argv):
        self._yard, self._socket = yard, socket
        config = yard.write(yard.folder / "tmux.conf", "set -g set-clipboard on\nset -g extended-keys on\n")
        self.tmux("-f", config, "new-session", "-d", "-x", 160, "-y", 60, BIN / "pi", *argv)
        self.pid = int(self.tmux("display", "-p", "#{pane_pid}"))

    def tmux(self, *argv):
        return self._yard.run("-S", self._socket, *argv, program=["tmux"]).out

    def screen(self):
        return self.tmux("capture-pane", "-p", "-J")

    def shows(self, text, shown=True):
        try:
            wait_for(lambda: (text in self.screen()) == shown, 60)
        except AssertionError:
            pytest.fail(f"{text!r} is {'not' if shown else 'still'} on the screen:\n{self.screen()}")

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def type(self, text):
        self.press("-l", text)
        self.shows(text)

    def enter(self, text):
        self.type(text)
        self.press("Enter")


@pytest.fixture
def bridged(pi):
    pi.yard.ok("pi", "install")
    return pi


@pytest.fixture
def rpc_pi(bridged):
    def start(*argv, **options):
        return RpcPi(
            bridged.yard.start(
                "--mode", "rpc", *argv, program=[BIN / "pi"], stderr=subprocess.DEVNULL, **options
            )
        )

    return start


@pytest.fixture
def tui(bridged):
    if not shutil.which("tmux"):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("This needs tmux.")
    terminals = []
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # a socket's path must be short

        def start(*argv):
            terminals.append(Terminal(bridged.yard, f"{folder}/{len(terminals)}", "--offline", *argv))
            return terminals[-1]

        yield start
        for terminal in terminals:
            terminal.tmux("kill-server")
            wait_for(lambda terminal=terminal: gone(terminal.pid))
