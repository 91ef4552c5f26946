"""Released versions of Pipeyard, taken from this repository's history, and their upgrade in place."""

import atexit
import io
import os
import shutil
import subprocess
import sysconfig
import tarfile
import tempfile
import venv
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path

import pytest

from .yard import PIPEYARD, ROOT, Yard

FIRST, SECOND = "3b193d5", "9723550"
FOLDERS = ("adapters", "bus", "supervisor", "workers")


@cache
def _released_package(commit):
    """Unpacked once for a run of the tests, so that it is compiled once."""
    archive = subprocess.run(
        ["git", "archive", commit, "ops/package", *FOLDERS], cwd=ROOT, capture_output=True
    )
    if archive.returncode:
        advice = f"This needs commit {commit}. Run `git fetch --unshallow`. {archive.stderr.decode()}"
        pytest.fail(advice) if os.environ.get("CI") == "true" else pytest.skip(advice)
    package = Path(tempfile.mkdtemp(prefix="pipeyard-released-"))
    atexit.register(shutil.rmtree, package)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        for member in filter(tarfile.TarInfo.isfile, files):
            path = package / member.name.removeprefix("ops/package/")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(files.extractfile(member).read())
    return package


class Install:
    """A virtual environment that holds the released code, and borrows the dependencies of this one."""

    def __init__(self, folder, package):
        venv.create(folder, symlinks=True)
        self.python, self.command = folder / "bin/python", folder / "bin/pipeyard"
        packages = next(folder.glob("lib/python*/site-packages"))
        # A plain path, so that the borrowed folder's own link to the checkout is not followed.
        (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
        self._package = packages / "pipeyard"
        self._package.symlink_to(package)
        self.command.write_text(
            f"#!{self.python}\nfrom pipeyard.adapters.cli.main import main\nraise SystemExit(main())\n"
        )
        self.command.chmod(0o755)

    def upgrade(self):
        """Put the checkout's code and command at the same paths, as `pip install --upgrade` does."""
        self._package.unlink()
        self._package.mkdir()
        for source in (*(ROOT / "ops/package").iterdir(), *(ROOT / name for name in FOLDERS)):
            (self._package / source.name).symlink_to(source)
        installed = Path(PIPEYARD).parent
        for source in installed.glob("pipeyard*"):
            program = source.read_bytes()
            if program.startswith(b"#!"):
                program = program.replace(bytes(installed), bytes(self.command.parent))
            target = self.command.with_name(source.name)
            target.write_bytes(program)
            target.chmod(0o755)


class YardOf(Yard):
    """A yard that is driven through an `Install`."""

    def __init__(self, folder, install):
        super().__init__(folder)
        self.install, self.python, self.command = install, str(install.python), str(install.command)
        self.env["PATH"] = os.pathsep.join([os.path.dirname(self.command), os.environ["PATH"]])

    def stop_supervisor(self):
        self.run("down", "--timeout", 0.5, cwd=self.folder)


@contextmanager
def released_yard(folders, commit):
    """A yard that runs the released code, until `yard.install.upgrade()`. `folders` is `tmp_path_factory`."""
    install = Install(folders.mktemp("released"), _released_package(commit))
    with closing(YardOf(folders.mktemp("yard"), install)) as yard:
        yield yard


def copy_of_checkout(package):
    shutil.copytree(ROOT / "ops/package", package)
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, package / folder)
    return package


@contextmanager
def copied_yard(folders):
    """A yard that runs a copy of the checkout, and that copy, for a test to change."""
    package = copy_of_checkout(folders.mktemp("copy") / "pipeyard")
    with closing(YardOf(folders.mktemp("yard"), Install(folders.mktemp("install"), package))) as yard:
        yield yard, package
