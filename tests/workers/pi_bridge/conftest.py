import itertools
import subprocess

import pytest

from support import BIN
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
def tui(bridged, terminal):
    return lambda *argv: terminal(BIN / "pi", "--offline", *argv)
