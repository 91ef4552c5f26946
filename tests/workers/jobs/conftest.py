import os
from contextlib import ExitStack, closing

import pytest

from support.crew import Crew
from support.fleet import Fleet
from support.jobs import Project
from support.machines import TEMPORAL, Temporal


@pytest.fixture(scope="module")
def temporal(tmp_path_factory):
    """An idle server costs more than a new one."""
    if not TEMPORAL:
        advice = "This needs `temporal`. Install it, or micromamba, and run ops/test."
        pytest.fail(advice) if os.environ.get("CI") == "true" else pytest.skip(advice)
    with closing(Temporal(tmp_path_factory.mktemp("temporal"))) as server:
        yield server


@pytest.fixture(scope="module", params=["one machine", "temporal"])
def driver(request):
    """What the config says, so that a test's jobs run on each driver."""
    return {"temporal": request.getfixturevalue("temporal").address} if request.param == "temporal" else {}


@pytest.fixture
def make_project(module_yard, driver):
    """On a supervisor that the module's tests share."""
    with ExitStack() as made:
        yield lambda files=None: made.enter_context(closing(Project(Crew(module_yard, **driver), files)))


@pytest.fixture
def project(make_project):
    return make_project()


@pytest.fixture
def local(module_yard):
    """For what concerns one machine alone, such as a branch of the user's own repository."""
    return Project(Crew(module_yard))


@pytest.fixture
def make_fleet(module_yard, temporal):
    made = []
    yield lambda files=None: made.append(Fleet(module_yard, temporal, files)) or made[-1]
    for fleet in made:
        fleet.close()


@pytest.fixture
def fleet(make_fleet):
    return make_fleet()


@pytest.fixture
def alone(yard):
    """On a supervisor of its own, which the test may kill."""
    return Project(Crew(yard))
