"""The programs in examples/python."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import FIXTURES, ROOT, wait_for
from support.crew import Crew, make_repository

EXAMPLES = ROOT / "examples/python"
FRAMEWORKS = ROOT / ".venv/frameworks/bin/python"


def test_the_fan_out_goes_on_after_a_crash_and_does_nothing_twice(yard):
    crew, gate = Crew(yard), yard.folder / "gate"
    make_repository(yard.project)
    question = f"[[wait: {gate}]] [[say: It is the clock.]]"
    flags = ["--kinds", "plain", "plain", "stiff", "--judge", "plain"]
    python = {"program": [sys.executable, EXAMPLES / "fan_out.py", "job", question, *flags]}
    first = yard.start(**python, env=(unconfined := {"PIPEYARD_SANDBOX_TOOL": "srt"}))
    wait_for(lambda: crew.count(question) == 3, 120)
    first.kill()
    gate.touch()
    assert yard.ok(**python, env=unconfined).count("It is the clock.") == 3 == crew.count(question)


def test_an_installed_package_has_types_that_the_strict_checker_can_use(tmp_path):
    """The package is laid out as a wheel has it."""
    package = tmp_path / "site/pipeyard"
    package.mkdir(parents=True)
    for path in (ROOT / "adapters", ROOT / "bus", *(ROOT / "ops/package").iterdir()):
        shutil.copytree(path, package / path.name) if path.is_dir() else shutil.copy(path, package)
    shutil.copy(EXAMPLES / "fan_out.py", tmp_path)
    (tmp_path / "use.py").write_text(
        "from pipeyard import Yard\n"
        "text: str = Yard().agents.create('a').ask(Yard().call('s', 't').text).text\n"
        "Yard().handoff('x', fokus='y')\n"
        "number: int = Yard().expand('ref')\n"
        "Yard().history.query(limit='many')\n"
        "Yard().agents['a'].ask(5)\n"
    )
    settings = {"include": ["*.py"], "extraPaths": ["site"], "typeCheckingMode": "strict"}
    (tmp_path / "pyrightconfig.json").write_text(json.dumps(settings))
    checker = [Path(sys.executable).with_name("basedpyright"), "--pythonpath", sys.executable]
    report = subprocess.run(checker, cwd=tmp_path, capture_output=True, text=True).stdout
    assert re.findall(r"(\w+\.py:\d+):\d+ - error", report) == [f"use.py:{n}" for n in (3, 4, 5, 6)], report


@pytest.mark.xdist_group("frameworks")
@pytest.mark.parametrize("framework", ["langgraph", "pydantic_ai"])
def test_a_frameworks_writer_gets_a_short_handoff_and_expands_it(module_yard, framework):
    if not FRAMEWORKS.exists():
        advice = "This needs the frameworks. Run ops/setup --tests."
        pytest.fail(advice) if os.environ.get("CI") == "true" else pytest.skip(advice)
    module_yard.ok("up")
    seen = json.loads(
        module_yard.ok(FIXTURES / "framework_models.py", EXAMPLES, framework, program=[FRAMEWORKS])
    )
    assert len(seen["prompt"]) < 2200 and "the disk is full" in seen["prompt"]
    assert "step 777 " not in seen["prompt"] and "step 777 went well" in seen["said"]
