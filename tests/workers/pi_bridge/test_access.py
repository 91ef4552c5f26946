import codecs
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from pipeyard.bus.errors import Fault
from pipeyard.bus.system import jsonc
from pipeyard.workers.pi_bridge.access import CHOICES, set_rule

ALLOW, BLOCK, INHERIT = CHOICES.values()
ID = "ps_" + "a" * 32
HEAD = '{\r\n  // mine\r\n  "principal": "p", "stateDir": "/s", "sessionRoots": ["/r"], "folders": []'


def test_the_rest_of_the_file_stays_as_written(tmp_path):
    path = tmp_path / "owner.json"
    written = (
        codecs.BOM_UTF8 + f'{HEAD},\r\n  "grants": [\r\n    {{"folder": "/w"}}, // why\r\n  ],\r\n}}'.encode()
    )
    path.write_bytes(written)
    path.chmod(0o640)
    set_rule(str(path), ID, BLOCK)
    set_rule(str(path), ID, ALLOW)
    assert jsonc.load(str(path))["grants"][1:] == [{"session_id": ID, "bash": False, "delete": False} | ALLOW]
    set_rule(str(path), ID, INHERIT)
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (written, 0o640)


def test_pis_that_write_at_once_lose_nothing(tmp_path):
    path = tmp_path / "owner.json"
    path.write_text(HEAD + "}")
    ids = [f"ps_{n:032x}" for n in range(16)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda id: set_rule(str(path), id, ALLOW), ids))
    assert sorted(rule["session_id"] for rule in jsonc.load(str(path))["grants"]) == ids


def test_an_invalid_file_is_left_alone(tmp_path):
    path = tmp_path / "owner.json"
    path.write_text(text := json.dumps({"grants": 5}))
    with pytest.raises(Fault, match="INVALID_OWNER_CONFIG"):
        set_rule(str(path), ID, ALLOW)
    assert path.read_text() == text
