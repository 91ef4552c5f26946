"""What each folder may import, and that operations are spelt out only in the contracts."""

import ast
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from pipeyard.bus import errors
from support import ROOT

FOLDERS = ("adapters", "bus", "supervisor", "workers")
SOURCES = {
    path.relative_to(ROOT): path.read_text()
    for folder in FOLDERS
    for path in (ROOT / folder).rglob("*.py")
    if "node_modules" not in path.parts
}


# Each may import those before it.
SUBJECTS = (
    "runtime",
    "distill",
    "servers",
    "config",
    "mcp",
    "history",
    "pipes",
    "agents",
    "jobs",
    "onboarding",
    "pi_bridge",
)
DEEPEST = 8


def imports_of(path, text):
    """The modules of ours that it imports, each as the parts of its path."""
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = (*path.parts[: -node.level], *(node.module.split(".") if node.module else ()))
            for alias in node.names:
                named = Path(*base, alias.name)
                yield named.parts if named.with_suffix(".py") in SOURCES or (ROOT / named).is_dir() else base


def may_import(importer, imported):
    if imported[0] == "bus":
        return imported[1:2] != ("contracts",) or importer[0] != "bus" or importer[1] == "contracts"
    if importer[:2] == ("supervisor", "core"):
        return imported[:2] == importer[:2]
    if importer[0] != "workers" or imported[0] != "workers" or importer[1] not in SUBJECTS:
        return importer[0] == imported[0]
    # A worker and its store are one process's own, whose other files lie beside them or below.
    is_private = imported[-1] in ("worker", "store") and imported[1] != "runtime"
    is_ours = importer[: len(imported) - 1] == imported[:-1]
    return SUBJECTS.index(imported[1]) <= SUBJECTS.index(importer[1]) and (is_ours or not is_private)


def forbidden_imports(path, text):
    own = path.with_suffix("").parts
    yield from (
        f"{path} imports {'/'.join(other)}" for other in imports_of(path, text) if not may_import(own, other)
    )
    for name in re.findall(rf"(?m)^ *(?:from|import) ((?:pipeyard|{'|'.join(FOLDERS)})\b\S*)", text):
        yield f"{path} imports {name} by an absolute name"


@cache
def imported_beside(path):
    others = {Path(*other).with_suffix(".py") for other in imports_of(path, SOURCES[path])}
    others |= {path.with_name("__init__.py")} & {other.with_suffix("") / "__init__.py" for other in others}
    return {other for other in others - {path} if other.parent == path.parent and other in SOURCES}


def longest_chain(path, above=frozenset()):
    """Of imports within its folder."""
    beside = imported_beside(path) - above
    return (path.name, *max((longest_chain(other, above | {path}) for other in beside), key=len, default=()))


def test_the_workers_are_grouped_by_these_subjects_alone():
    assert {path.parts[1] for path in SOURCES if path.parts[0] == "workers" and len(path.parts) > 2} == set(
        SUBJECTS
    )


def test_no_folder_is_more_than_eight_imports_deep():
    assert [(path, chain) for path in SOURCES if len(chain := longest_chain(path)) - 1 > DEEPEST] == []


def test_each_folder_imports_only_what_it_may():
    assert [line for path, text in SOURCES.items() for line in forbidden_imports(path, text)] == []


@pytest.mark.parametrize(
    ("path", "line"),
    [
        ("workers/pipes/worker.py", "from .fifos.store import FifoStore"),
        ("workers/pipes/worker.py", "from .. import agents"),
        ("workers/agents/turns.py", "from ..history import store"),
        ("workers/runtime/worker.py", "from ..pipes import ledger"),
        ("adapters/cli/main.py", "from ...workers.runtime import child"),
        ("supervisor/daemon.py", "from ..workers.runtime.child import Child"),
        ("supervisor/core/machine.py", "from ..store import Store"),
        ("bus/client.py", "from .contracts import pipe"),
        ("workers/pipes/worker.py", "import pipeyard.workers.distill"),
    ],
)
def test_an_import_across_the_layout_is_found(path, line):
    assert len(list(forbidden_imports(Path(path), line))) == 1


def found_outside_the_bus(pattern):
    outside = {
        path: text for path, text in SOURCES.items() if path.parts[0] != "bus" and path.stem != "migrations"
    }
    return [f"{path}: {found}" for path, text in outside.items() for found in re.findall(pattern, text)]


def test_no_call_site_spells_an_op_a_retry_count_or_a_digest():
    spelt = r"""\brepeat=|\bticket_for\(|\bdigest_of\(|\bOperation\(|\bops\[["']"""
    assert found_outside_the_bus(spelt) == []


def test_error_codes_come_from_the_one_list():
    assert found_outside_the_bus(r"""Fault\(\s*["'][A-Z_]+""") == []
    codes = {name: code for name, code in vars(errors).items() if name.isupper() and isinstance(code, str)}
    assert all(name == code for name, code in codes.items())


def test_the_type_checker_rejects_a_wrong_request_or_a_misread_reply(tmp_path):
    (tmp_path / "pipeyard").mkdir()
    (tmp_path / "pipeyard/bus").symlink_to(ROOT / "bus")
    (tmp_path / "pyrightconfig.json").write_text('{"include": ["use.py"], "typeCheckingMode": "standard"}')
    (tmp_path / "use.py").write_text(
        "from pipeyard.bus.client import Client\n"
        "from pipeyard.bus.contracts import pipe\n"
        "runs: int = Client().ask(pipe.STATS(pipe.Stats())).value.total.runs\n"
        "Client().ask(pipe.STATS(pipe.Expand('ref')))\n"
        "Client().ask(pipe.STATS(pipe.Stats())).value.totals\n"
    )
    checker = [Path(sys.executable).with_name("basedpyright"), "--pythonpath", sys.executable]
    report = subprocess.run(checker, cwd=tmp_path, capture_output=True, text=True).stdout
    assert re.findall(r"use\.py:(\d+):\d+ - error", report) == ["4", "5"], report
