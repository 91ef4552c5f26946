import shutil

import pytest

from support import Yard


@pytest.fixture(scope="module")
def _shared(tmp_path_factory):
    yard = Yard(tmp_path_factory.mktemp("yard"))
    yield yard
    yard.close()


@pytest.fixture
def warm(_shared):
    """A yard with a new project and an empty home, whose supervisor is shared with the module's other tests."""
    _shared.project = _shared.project.with_name(f"project-{len(list(_shared.folder.iterdir()))}")
    (_shared.project / ".git").mkdir(parents=True)
    shutil.rmtree(_shared.home)
    _shared.home.mkdir()
    (_shared.folder / "yard/choices.json").unlink(missing_ok=True)
    return _shared
