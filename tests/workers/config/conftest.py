import pytest

from support.hosts import Machine


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)
