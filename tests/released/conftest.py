"""Programs written against the release keep working. These tests use Pipeyard only from outside.

surface.json is what these tests saw in the released code. To record a new case, run it against that code:

    RECORD_RELEASED=1 .venv/bin/pytest tests/released -k NAME
"""

import pytest

from support import flaky
from support.pi import pi_in
from support.released import RECORDING, Install, YardOf


@pytest.fixture(scope="module")
def shared(node, tmp_path_factory):
    """One yard for a whole module, with a server and a few pipes."""
    install = Install(tmp_path_factory.mktemp("released")) if RECORDING else None
    yard = YardOf(tmp_path_factory.mktemp("yard"), install)
    yard.configure(
        servers={"flaky": flaky()},
        pipes={
            "upper": [{"cmd": "tr", "args": ["a-z", "A-Z"]}],
            "greet": [{"cmd": "echo", "args": ["hello", "${WHO}"]}],
        },
        mappings=[{"trigger": "tool:Bash", "pipe": "upper"}],
    )
    yield yard
    yard.close()


@pytest.fixture(scope="module")
def shared_pi(shared):
    with pi_in(shared) as ready:
        yield ready
