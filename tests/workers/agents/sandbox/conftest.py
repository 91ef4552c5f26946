import pytest

from support.sandbox import Box


@pytest.fixture
def box(yard):
    return Box(yard)
