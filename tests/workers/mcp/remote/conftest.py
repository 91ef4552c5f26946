import pytest

from support import Yard


@pytest.fixture
def yard(tmp_path_factory):
    """Most tests here start no process, and would cost less than the `down` that ends the usual yard."""
    yard = Yard(tmp_path_factory.mktemp("yard"))
    yield yard
    if yard._processes:
        yard.close()
