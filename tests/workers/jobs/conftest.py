import pytest

from support.crew import Crew
from support.jobs import Project


@pytest.fixture(scope="module")
def shared_crew(module_yard):
    return Crew(module_yard)


@pytest.fixture
def project(shared_crew):
    """On a supervisor that the module's tests share."""
    return Project(shared_crew)


@pytest.fixture
def alone(yard):
    """On a supervisor of its own, which the test may kill."""
    return Project(Crew(yard))
