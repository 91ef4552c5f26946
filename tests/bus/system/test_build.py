"""Which of two installs gets to run the supervisor."""

import os
import shutil
import sys
import sysconfig
import venv

import pytest

from pipeyard.bus import VERSION
from pipeyard.bus.system import build, launch, paths
from support import ROOT, wait_for


@pytest.fixture
def install(tmp_path):
    def make(name, version="1.0", written=1):
        for folder in ("adapters", "bus", "supervisor", "workers"):
            (tmp_path / name / folder).mkdir(parents=True)
        for file in ("python", "bus/wire.py"):
            (tmp_path / name / file).touch()
            os.utime(tmp_path / name / file, (written, written))
        return build.Build(version, str(tmp_path / name / "python"), str(tmp_path / name), "", 0).as_now()

    return make


@pytest.mark.parametrize(
    ("version", "written", "wins"), [("1.0", 1, False), ("1.0", 2, True), ("1.10", 0, True)]
)
def test_of_two_intact_installs_at_most_one_replaces_the_other(install, version, written, wins):
    first, second = install("first"), install("second", version, written)
    assert first.gives_way_to(second) == wins and not second.gives_way_to(first)


@pytest.mark.parametrize("removed", ["python", "bus/wire.py"])
def test_a_broken_install_gives_way_even_to_a_lower_version(install, tmp_path, removed):
    higher, lower = install("higher", "2.0"), install("lower")
    (tmp_path / "higher" / removed).unlink()
    assert higher.gives_way_to(lower)


def test_a_deleted_install_replaces_nobody(install, tmp_path):
    higher, lower = install("higher", "2.0"), install("lower")
    shutil.rmtree(tmp_path / "higher")
    assert not lower.gives_way_to(higher)


def test_an_install_that_is_changed_in_place_replaces_itself_once(install, tmp_path):
    before = install("only")
    (tmp_path / "only/bus/__pycache__").mkdir()
    assert before.is_intact()
    (tmp_path / "only/bus/wire.py").write_text("changed")
    assert before.gives_way_to(before) and not before.as_now().gives_way_to(before)


def test_the_first_releases_signature_is_understood_both_ways():
    lock = launch.take_lock()
    launch.sign(lock, inherited=False)
    with open(paths.state_file("supervisor.lock")) as file:
        assert file.read().split()[0] == VERSION and not launch.is_outdated()
    for version, outdated in ((VERSION, True), ("99.0", False)):
        os.pwrite(lock, f"{version} 1".ljust(63).encode() + b"\n", 0)
        assert launch.is_outdated() == outdated
    os.close(lock)


def test_a_supervisor_whose_install_was_deleted_is_replaced(yard):
    venv.create(other := yard.folder / "other", symlinks=True)
    packages = other / f"lib/python{sys.version_info.major}.{sys.version_info.minor}/site-packages"
    shutil.copytree(ROOT / "ops/package", packages / "pipeyard")
    for folder in ("adapters", "bus", "supervisor", "workers"):
        shutil.copytree(ROOT / folder, packages / "pipeyard" / folder)
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    yard.ok(
        "list", program=(other / "bin/python", "-m", "pipeyard")
    )  # after which the image writes no more bytecode
    shutil.rmtree(other)
    wait_for(lambda: "changed or deleted" in yard.run("health").out)
    assert yard.ok("run-dynamic", '[{"cmd": "rev"}]', stdin="ab\n") == "ba\n"
    assert yard.status()["supervisor"]["epoch"] == 2
