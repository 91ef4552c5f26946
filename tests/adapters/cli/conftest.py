import pytest

from support.launchers import WAYS, WayYard, build_launchers


@pytest.fixture(scope="session")
def launchers(tmp_path_factory):
    return build_launchers(tmp_path_factory.mktemp("launchers"))


@pytest.fixture
def yard_for(tmp_path_factory, launchers):
    """Makes a yard whose commands run in the given way."""
    made = []

    def make(way):
        made.append(WayYard(tmp_path_factory.mktemp("yard"), launchers, way))
        return made[-1]

    yield make
    for yard in made:
        yard.close()


@pytest.fixture(params=WAYS)
def yard(request, yard_for):
    """Every test in this folder runs both ways."""
    return yard_for(request.param)
