import pytest

from support.crew import Crew


@pytest.fixture
def crew(yard):
    """With a supervisor of its own, whose first wait for a limit is a second."""
    yard.env["PIPEYARD_BACKOFF_SECONDS"] = "1"
    return Crew(yard)
