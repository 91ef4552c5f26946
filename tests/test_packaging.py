"""The package as users get it."""

import os
import shutil
import subprocess
import sys
import sysconfig
import urllib.request
import zipfile
from pathlib import Path

import pytest

from support import ROOT
from support.crew import make_repository

LAYERS = ("adapters", "bus", "supervisor", "workers")


def sources(folder):
    """The JavaScript client and the Rust crate are packages of their own."""
    walked = os.walk(ROOT / folder, followlinks=True)  # the demo's project is a link
    files = (Path(inner, name) for inner, _, names in walked if "__pycache__" not in inner for name in names)
    apart = (ROOT / "adapters/js", ROOT / "adapters/rust")
    return [path for path in files if not any(map(path.is_relative_to, apart))]


def test_short_commands_import_nothing_heavy(yard):
    yard.ok("up")
    for command in (["run", "standard-distill"], ["tool", "--help"], ["status"]):
        imported = yard.run(*command, stdin="x", env={"PYTHONPROFILEIMPORTTIME": "1"}).err
        names = {line.rpartition("|")[2].strip() for line in imported.splitlines()}
        assert "zmq" in names and not names & {"asyncio", "mcp", "psutil", "pydantic", "rich", "sqlite3"}


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *map(str, arguments)], check=True)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A copy of the source as a git repository, so that building leaves nothing in the checkout."""
    copy = tmp_path_factory.mktemp("repository")
    for name in (*LAYERS, "ops/package"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "source"]):
        subprocess.run(["git", *command], cwd=copy, check=True)
    return copy


@pytest.mark.parametrize("compiler", ["cc", "/no/compiler"])
def test_the_launcher_is_compiled_if_it_can_be(repository, tmp_path, monkeypatch, compiler):
    monkeypatch.setenv("CC", compiler)
    pip("wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", tmp_path, repository)
    (wheel,) = tmp_path.glob("*.whl")
    (launcher,) = (name for name in zipfile.ZipFile(wheel).namelist() if name.endswith("scripts/pipeyard"))
    is_script = zipfile.ZipFile(wheel).read(launcher).startswith(b"#!python")
    assert is_script == wheel.name.endswith("-any.whl") == (compiler != "cc")


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_a_job_and_the_dashboard_run_when_installed_outside_the_checkout(
    repository, tmp_path, yard, source
):
    wanted = f"git+file://{repository}"
    if source == "wheel":
        pip("wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", tmp_path, repository)
        (wanted,) = tmp_path.glob("*.whl")
        shipped = {name for name in zipfile.ZipFile(wanted).namelist() if name.startswith("pipeyard/")}
        expected = {f"pipeyard/{path.relative_to(ROOT)}" for layer in LAYERS for path in sources(layer)}
        assert shipped == expected | {f"pipeyard/{path.name}" for path in sources("ops/package")}
    # The dependencies are borrowed, which needs no network; .ci/checks installs them for real.
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    (packages,) = (tmp_path / "env").glob("lib/python*/site-packages")
    pip("install", "--no-deps", "--no-build-isolation", "--target", packages, wanted)
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python = {"program": [tmp_path / "env/bin/python"], "env": {"PATH": os.defpath}}
    assert yard.ok("-c", "import pipeyard.bus as bus; print(bus.__file__)", **python).startswith(
        str(packages)
    )
    assert yard.ok("-m", "pipeyard", "demo", **python).endswith("the tool ran 2 times.\n")

    ledger = shutil.copytree(ROOT / "examples/ledger", yard.folder / "ledger")
    make_repository(ledger)
    yard.ok("-m", "pipeyard", "job", "start", "plan.toml", "--wait", cwd=ledger, **python)
    assert "3 tasks passed" in yard.ok("-m", "pipeyard", "report", **python)

    address = yard.start("-m", "pipeyard", "ui", "--no-browser", **python).stdout.readline().decode()
    static = ROOT / "adapters/dashboard/static"
    assert static / "index.html" in sources(static)
    for file in sources(static):
        with urllib.request.urlopen(f"{address.partition('#')[0]}{file.relative_to(static)}") as served:
            assert served.read() == file.read_bytes()
