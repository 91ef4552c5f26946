"""The options of `pipeyard run`, on a pipe whose first node is a shell script."""

import json
import re

import pytest

from pipeyard.bus.context import Context
from pipeyard.bus.contracts.pipe_files import forbids_fallback

pytestmark = pytest.mark.xdist_group("run options")

RUN = ("run", "p", "--file", "in.txt")


@pytest.fixture(scope="module")
def yard(module_yard):
    module_yard.write(".gemini/scripts/shout.sh", "tr a-z A-Z")
    module_yard.write("in.txt", "a\r\nb\r\nc\r\nd")
    check = {"type": "validator", "cmd": "true", "branches": {"0": "end"}}
    module_yard.configure(pipes={"p": [{"type": "script", "cmd": "shout"}, check]})
    return module_yard


def test_a_range_of_lines_keeps_its_line_ends(yard):
    assert yard.ok(*RUN, "--start-line", 2, "--end-line", 3) == "B\r\nC\r\n"


def test_verbose_logs_each_node(yard):
    assert re.search(r"\[PIPE\] ✓ trigger:cli:run shout .* ms", yard.run(*RUN, "-v").err)


def test_a_manifest_records_the_steps_and_masks_secrets(yard):
    yard.ok(*RUN, "--manifest", "m.json", "--var", "API_KEY=hush")
    manifest = json.loads((yard.project / "m.json").read_text())
    assert (manifest["status"], manifest["vars"]) == ("pass", {"API_KEY": "[secret]"})
    step = {"index": 1, "cmd": "shout", "ok": True, "status": 0, "inputSize": 10, "outputSize": 10}
    assert manifest["steps"][0] == step


def test_a_range_past_the_end_is_bad_usage(yard):
    assert "ends before line 9" in yard.fails(2, *RUN, "--start-line", 9)


def test_a_missing_file_is_an_error(yard):
    assert "No such file" in yard.fails(1, "run", "p", "--file", "absent")


@pytest.mark.parametrize(
    ("pipe", "forbids"),
    [
        ({"description": "Focuses on error/failure lines"}, False),
        ({"description": "on_error: fail"}, False),
        ({"on_error": "fail"}, True),
    ],
)
def test_only_a_pipes_own_setting_forbids_returning_its_input(yard, pipe, forbids):
    yard.configure(pipes=[{"name": "a", "nodes": [{"cmd": "cat"}], **pipe}])
    assert forbids_fallback(Context(str(yard.project), yard.env)) == forbids
