import pytest

from support import Yard, flaky


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One yard for the tests of a module that change nothing in it, or only under names of their own."""
    yard = Yard(tmp_path_factory.mktemp("yard"))
    yard.env["HOST_SECRET"] = "hunter2-of-the-host"
    shout = [{"cmd": "tr", "args": ["a-z", "A-Z"]}]
    yard.configure(
        servers={"flaky": flaky()},
        pipes={
            "shout": shout,
            "sort": shout,
            "greet": [{"type": "builtin", "cmd": "sed", "args": ["s/^/${WORD} /"]}],
            "broken": [{"cmd": "false"}],
            "slow": [{"cmd": "sleep", "args": ["60"], "timeout": 0.1}],
        },
        fifos={"loud": {"pipe": "shout"}, "parrot": {"server": "flaky", "tool": "echo"}},
    )
    yield yard
    yard.close()


class Scripts:
    """The tool `run`."""

    def __init__(self, client):
        self.client = client

    def __call__(self, script, stdin="", **more):
        return self.client.text("run", {"script": script, "stdin": stdin} | more)

    def failure(self, script, stdin="", **more):
        return self.client.failure("run", {"script": script, "stdin": stdin} | more)


@pytest.fixture(scope="module")
def run(shared):
    return Scripts(shared.mcp())


@pytest.fixture
def scripts_of():
    return lambda yard, *argv: Scripts(yard.mcp(*argv))
