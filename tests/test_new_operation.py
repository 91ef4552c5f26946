"""The example on the page about architecture: a declaration and a handler are all that a new operation takes."""

import json
import re
import shutil
import sys

import pytest

from support import ROOT
from support.crew import Crew
from support.history import fields, history
from support.json_api import Api
from support.releases import FOLDERS

pytestmark = pytest.mark.xdist_group("new operation")


def insert(path, code, before):
    text = path.read_text()
    assert before in text
    path.write_text(text.replace(before, f"{code}\n{before}", 1))


@pytest.fixture(scope="module")
def yard(module_yard):
    """It runs a copy of the source to which the example has been added."""
    copy = module_yard.folder / "source"
    shutil.copytree(ROOT / "ops/package", package := copy / "pipeyard")
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, package / folder)
    page = (ROOT / "doc/internals/architecture.md").read_text().partition("## Adding an operation")[2]
    declaration, binding, handler = re.findall(r"```python\n(.*?)```", page, re.DOTALL)[:3]
    insert(package / "bus/contracts/agents.py", declaration, "_Seconds = ")
    worker = package / "workers/agents/worker.py"
    insert(worker, re.sub("(?m)^", " " * 8, binding), "        self._bind(pi_api.PRINCIPAL")
    insert(worker, re.sub("(?m)^", " " * 4, handler), "    async def _send(")
    module_yard.env["PYTHONPATH"] = str(copy)
    Crew(module_yard).hire(name="w")
    module_yard.ok("agent", "grant")
    return module_yard


def test_it_is_a_command(yard):
    assert json.loads(yard.ok("agent", "budget", "w", 1))["token_budget"] == 1
    assert "Set a session's budget" in yard.ok("agent", "--help")


def test_it_is_a_tool(yard):
    assert (
        yard.mcp().call("agent_budget", {"name": "w", "tokens": 2})["structuredContent"]["token_budget"] == 2
    )


def test_it_is_an_endpoint(yard):
    assert Api.of_front(yard)("agents.budget", name="w", tokens=3)["token_budget"] == 3


def test_it_is_a_method_in_python(yard):
    code = "import pipeyard; print(pipeyard.Yard().agents['w'].budget(4).token_budget)"
    assert yard.ok("-c", code, program=[sys.executable]) == "4\n"


def test_it_is_a_method_in_javascript(node, yard):
    yard.ok(ROOT / "ops/client_types.py", yard.folder / "source/pipeyard/adapters", program=[sys.executable])
    api = Api.of_front(yard)
    code = f"""
        import {{ Yard }} from "{yard.folder}/source/pipeyard/adapters/js/index.js";
        const yard = new Yard({{ url: "{api.url}", token: "{api.token}" }});
        console.log((await yard.agents.get("w").budget(5)).token_budget);"""
    assert yard.ok("--input-type=module", "-e", code, program=[node]) == "5\n"


def test_it_has_a_receipt_and_a_record(yard):
    yard.ok("agent", "budget", "w", 6, "--request-id", "six")
    assert yard.json("receipt", "six")["state"] == "done"
    assert fields(history(yard, "-n", 1), "kind", "target", "arguments") == [
        ("session", "agent:w", {"action": "budget", "tokens": 6})
    ]
