import shutil

import pytest


@pytest.fixture
def warm(module_yard):
    """A yard with a new project and an empty home, whose supervisor is shared with the module's other tests."""
    module_yard.project = module_yard.project.with_name(f"project-{len(list(module_yard.folder.iterdir()))}")
    (module_yard.project / ".git").mkdir(parents=True)
    shutil.rmtree(module_yard.home)
    module_yard.home.mkdir()
    (module_yard.folder / "yard/choices.json").unlink(missing_ok=True)
    return module_yard
