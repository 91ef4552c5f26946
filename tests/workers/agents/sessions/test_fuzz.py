"""Mangled session files give a view or a coded error, and are never written to."""

import copy
import json
import os
import random

import pytest

from pipeyard.bus import codec
from pipeyard.bus.errors import Fault
from pipeyard.workers.agents.pi.session_files import SessionFiles
from support import FIXTURES

ODD = [
    None,
    True,
    -1,
    1e400,
    2**70,
    "",
    "\ud800",
    "e1",
    "message",
    "compaction",
    [],
    [None],
    [[]],
    {},
    {"type": "text"},
]
ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 150))


def mangle(rng, value):
    """The value with one part of it, at any depth, replaced or removed."""
    if not (value and isinstance(value, dict | list)) or rng.random() < 0.15:
        return copy.deepcopy(rng.choice(ODD))
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.2:
        del value[key]
    else:
        value[key] = mangle(rng, value[key])
    return value


@pytest.mark.parametrize("name", ["plain", "branched", "compacted"])
def test_mangled_sessions(shelf, name):
    lines = (FIXTURES / f"pi/{name}.jsonl").read_text().split("\n")[1:-1]
    read = 0
    for seed in range(ROUNDS):
        rng, entries = random.Random(seed), [json.loads(line) for line in lines]
        if rng.random() < 0.1:
            rng.choice(entries)["parentId"] = rng.choice(entries)["id"]  # perhaps a ring
        for position in rng.choices(range(len(entries)), k=rng.randint(1, 6)):
            entries[position] = mangle(rng, entries[position])
        data = bytearray("".join(f"{json.dumps(entry)}\n" for entry in entries).encode())
        for _ in range(rng.randrange(3)):
            data[rng.randrange(len(data))] = rng.choice(b'\n"{\\\xff\0')
        session = shelf.session()
        session.write(data[: rng.choice([len(data), rng.randrange(len(data))])])
        shelf.library, before = SessionFiles(), session.path.read_bytes()
        assert [row["session_id"] for row in shelf.list()["sessions"]] == [session.id]
        for view in ("context", "raw", "summary", "overview", "tail"):
            try:
                assert codec.dumps(shelf.pages(session, view=view, max_chars=3000))
                shelf.library.last_answer(str(session.path))
                read += 1
            except Fault as fault:
                assert fault.code in ("INVALID_SESSION", "INVALID_SESSION_TREE"), (seed, view)
        assert session.path.read_bytes() == before
    assert read > ROUNDS
