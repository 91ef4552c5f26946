"""What each folder may import, and that operations are spelt out only in the contracts."""

import ast
import re
import subprocess
import sys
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


def part_of(names):
    """The row of the layout that a module, given as the parts of its path, belongs to."""
    if names[0] == "workers" or names[:2] == ["bus", "contracts"]:
        return "/".join(names[:2])
    return names[0]


def may_import(importer, imported):
    if imported in (importer, "bus"):
        return True
    if imported == "bus/contracts":
        return importer != "bus"
    return imported == "workers/lib" and importer.startswith("workers/")


def forbidden_imports(path, text):
    package, own = list(path.parts[:-1]), part_of(list(path.with_suffix("").parts))
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = package[: len(package) - node.level + 1] + (node.module.split(".") if node.module else [])
            parts = {part_of([*base, alias.name]) for alias in node.names}
            yield from (f"{path} imports {part}" for part in parts if not may_import(own, part))
        elif isinstance(node, ast.Import | ast.ImportFrom):
            names = (
                [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
            )
            ours = (name for name in names if name.split(".")[0] in ("pipeyard", *FOLDERS))
            yield from (f"{path} imports {name} by an absolute name" for name in ours)


def test_each_folder_imports_only_what_it_may():
    assert [line for path, text in SOURCES.items() for line in forbidden_imports(path, text)] == []


@pytest.mark.parametrize(
    ("path", "line"),
    [
        ("workers/pipe/worker.py", "from ..fifo.store import FifoStore"),
        ("workers/pipe/worker.py", "from .. import fifo"),
        ("workers/lib/runtime.py", "from ..pipe import ledger"),
        ("adapters/cli/main.py", "from ...workers.lib import runtime"),
        ("supervisor/core.py", "from ..workers.lib.child import Child"),
        ("bus/client.py", "from .contracts import pipe"),
        ("workers/pipe/worker.py", "import pipeyard.workers.fifo"),
    ],
)
def test_an_import_across_the_layout_is_found(path, line):
    assert len(list(forbidden_imports(Path(path), line))) == 1


def found_outside_the_bus(pattern):
    outside = {path: text for path, text in SOURCES.items() if path.parts[0] != "bus"}
    return [f"{path}: {found}" for path, text in outside.items() for found in re.findall(pattern, text)]


def test_no_call_site_spells_an_op_a_retry_count_or_a_digest():
    spelt = r"""bus\.call\([^()]*["']|\brepeat=|\bticket_for\(|\bdigest_of\(|\bOperation\(|\bops\[["']"""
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
