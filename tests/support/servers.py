"""Entries for the fixture servers, and ways to look into them."""

import json
import socket
import sys

from .waiting import wait_for
from .yard import FIXTURES

SDK_SERVER = [sys.executable, str(FIXTURES / "sdk_server.py")]


def odd(*flags, **entry):
    return {"command": [sys.executable, "-S", str(FIXTURES / "odd_server.py"), *map(str, flags)], **entry}


def lines_of(path):
    return path.read_text().splitlines() if path.exists() else []


def journal(path, method):
    """The messages of one method that an odd server has received."""
    return [message for message in map(json.loads, lines_of(path)) if message.get("method") == method]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def remote_sdk_server(yard, transport, port=None):
    """Its process and its URL."""
    port = port or free_port()
    with (yard.folder / "remote.log").open("ab") as log:
        process = yard.start(transport, port, program=SDK_SERVER, stdout=log, stderr=log)
    wait_for(lambda: listens(port), 60)
    return process, f"http://127.0.0.1:{port}/{'sse' if transport == 'sse' else 'mcp'}"


class Plastic:
    """A server whose plan a test can change at any time."""

    def __init__(self, yard, name, program=FIXTURES / "plastic_server.py", **plan):
        self._yard, self._path, self._plan = yard, yard.folder / f"plan-{name}.json", {"who": name}
        self.command = [sys.executable, "-S", str(program), str(self._path)]
        self.become(**plan)

    def become(self, **changes):
        self._plan |= changes
        self._yard.write(self._path.with_suffix(".new"), self._plan).rename(self._path)

    def entry(self, **keys):
        return {"command": self.command, **keys}
