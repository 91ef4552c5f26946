import gc
import os
import shutil
import subprocess
from functools import cache

import pytest
from hypothesis import settings

from support import BIN, ROOT, Yard
from support.browser import browser, page  # noqa: F401 (fixtures)
from support.bus import connect  # noqa: F401 (a fixture)
from support.guests import GuestYard
from support.pi import pi, pi_in  # noqa: F401 (a fixture)
from support.terminal import terminal  # noqa: F401 (a fixture)
from support.visiting import real, visit  # noqa: F401 (fixtures)

# These test what runs behind a supervisor. Elsewhere a yard's first command starts one, as a user's does.
WARM = ("workers", "adapters/mcp", "supervisor/test_bystanders.py")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "shared_supervisor: `yard` is a new project on the module's supervisor"
    )
    config.addinivalue_line("markers", "own_supervisor: an exception to the module's `shared_supervisor`")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is collected stays to the end, so the garbage collector need not go through it again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.collect()
        gc.freeze()
        gc.enable()


@pytest.fixture(autouse=True)
def _away_from_home(tmp_path_factory, monkeypatch):
    """No test sees the real home folder, even by mistake."""
    home = tmp_path_factory.mktemp("nobody")
    for name in list(os.environ):
        if name.startswith(("XDG_", "PIPE_", "PIPEYARD_", "PI_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PIPEYARD_HOME", str(home / "yard"))


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def yard(tmp_path_factory, request):
    folder, is_marked = tmp_path_factory.mktemp("yard"), request.node.get_closest_marker
    if is_marked("shared_supervisor") and not is_marked("own_supervisor"):
        yard = GuestYard(folder, request.getfixturevalue("module_yard"))
    else:
        yard = Yard(folder, starts_warm=any(request.path.is_relative_to(ROOT / "tests" / p) for p in WARM))
    yield yard
    yard.close()


@pytest.fixture(scope="module")
def module_yard(tmp_path_factory):
    """One yard for a module's tests. Give the module an `xdist_group`, or each test worker makes its own."""
    yard = Yard(tmp_path_factory.mktemp("yard"))
    yield yard
    yard.close()


@pytest.fixture(scope="module")
def module_pi(node, module_yard):
    with pi_in(module_yard) as ready:
        yield ready


@cache
def _usable_node():
    for node in (shutil.which("node"), shutil.which("node", path=ROOT / ".tools/node/bin")):
        if node:
            version = subprocess.run([node, "--version"], capture_output=True, text=True).stdout
            if tuple(map(int, version.strip("v\n").split(".")[:2])) >= (22, 19):
                return node
    return None


@pytest.fixture(scope="session")
def node():
    """The path of Node, which is also put first on PATH. Ask for it before `yard`."""
    if not (_usable_node() and (BIN / "pi").exists()):
        advice = "This needs Node 22.19 or later. Install it, or micromamba, and run ops/test."
        pytest.fail(advice) if os.environ.get("CI") == "true" else pytest.skip(advice)
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(_usable_node()), os.environ["PATH"]])
    return _usable_node()
