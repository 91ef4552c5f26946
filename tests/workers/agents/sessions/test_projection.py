"""The context view against Pi's own projection."""

import json
import random
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from pipeyard.workers.agents.pi.files.catalog import identify
from support import NODE_MODULES

FIXTURES = Path(__file__).parents[3] / "fixtures/pi"
NAMES = ["plain", "branched", "compacted"]
ORACLE = """
import { readFileSync } from "node:fs";
const { parseSessionEntries, buildSessionProjection } = await import(process.argv[1]);
const answers = JSON.parse(readFileSync(0, "utf8")).map(([path, size, leaf]) => {
  const entries = parseSessionEntries(readFileSync(path).subarray(0, size).toString()).slice(1);
  return buildSessionProjection(entries, leaf ?? undefined).entries.flatMap(({ sourceEntry, messages }) =>
    messages.map((message, message_index) => ({ entry_id: sourceEntry.id, message_index, message })));
});
process.stdout.write(JSON.stringify(answers));
"""


def copy_fixture(shelf, name):
    shelf.root.mkdir(parents=True, exist_ok=True)
    path = shelf.root / f"{name}.jsonl"
    path.write_bytes((FIXTURES / path.name).read_bytes())
    return SimpleNamespace(id=identify(str(path)).id, path=path)


def context(shelf, session, leaf=None):
    return [item for page in shelf.pages(session, leaf_id=leaf, max_chars=32768) for item in page]


def add_random_entry(rng, session):
    def some_id():  # Now and then one that comes later, or never.
        return f"e{rng.randint(max(1, session.count - 12), session.count + 2)}"

    def maybe(**fields):
        return {key: value for key, value in fields.items() if rng.random() < 0.7}

    text = rng.choice(["plain", "", "a\u2028b", "😀", "lone \ud83d", 'q"\\\n']) + str(session.count)
    content = rng.choice([text, [{"type": "text", "text": text}], [], None])
    role = rng.choice(["user", "user", "assistant", "assistant", "toolResult", "system", "bashExecution"])
    kept = maybe(
        firstKeptEntryId=some_id(), tokensBefore=7, systemMessage={"role": "system", "content": text}
    )
    kind, fields = rng.choices(
        [
            ("message", {"message": {"role": role} | maybe(content=content)}),
            ("compaction", {"summary": text} | kept),
            ("branch_summary", {"summary": rng.choice([text, ""]), "fromId": some_id()}),
            ("custom_message", {"customType": "note"} | maybe(content=content, display=False, details=None)),
            (
                "context_edit",
                {"targetId": some_id(), "replacement": rng.choice([None, maybe(content=content)])},
            ),
            (rng.choice(["label", "custom", "session_info", "from_the_future"]), {}),
        ],
        weights=[10, 2, 1, 2, 4, 1],
    )[0]
    if session.count and rng.random() < 0.12:
        session.leaf = rng.choice([f"e{rng.randint(1, session.count)}"] * 8 + [None, "gone"])
    stamp = f"2026-03-01T10:00:{rng.randrange(60):02}.{rng.randrange(1000):03}{rng.choice(['Z', '+02:00'])}"
    session.add(kind, **fields, **maybe(timestamp=stamp))
    if rng.random() < 0.03:
        session.write(rng.choice([b"\n", b"{broken\n"]))


def test_context_equals_pi(shelf, node):
    questions, ours = [], []

    def ask(session, leaf=None):
        questions.append([str(session.path), session.path.stat().st_size, leaf])
        ours.append(context(shelf, session, leaf))

    for name in NAMES:
        session = copy_fixture(shelf, name)
        for line in session.path.read_bytes().splitlines()[1:]:
            ask(session, json.loads(line)["id"])
    for seed in range(60):
        rng, session = random.Random(seed), shelf.session(f"random{seed}")
        for _ in range(rng.randint(1, 60)):
            add_random_entry(rng, session)
            # Reading while the file grows tests the contexts that are extended in place.
            if rng.random() < 0.5:
                ask(session)
            if rng.random() < 0.15:
                ask(session, f"e{rng.randint(1, session.count)}")

    module = NODE_MODULES / "@earendil-works/pi-coding-agent/dist/core/session-manager.js"
    done = subprocess.run(
        [node, "--input-type=module", "-e", ORACLE, module.as_uri()],
        input=json.dumps(questions).encode(),
        env={"HOME": str(shelf.home), "PI_OFFLINE": "1"},
        stdout=subprocess.PIPE,
        check=True,
    )
    for question, mine, theirs in zip(questions, ours, json.loads(done.stdout), strict=True):
        assert mine == theirs, question
    assert sum(map(len, ours)) > 3000


@pytest.mark.parametrize("name", NAMES)
def test_context_equals_what_pi_recorded(shelf, name):
    session = copy_fixture(shelf, name)
    expected = json.loads((FIXTURES / f"{name}.expected.json").read_text())
    assert [item["message"] for item in context(shelf, session)] == expected


def test_a_loop_is_reported_and_raw_still_reads(shelf, fails):
    session = shelf.session()
    session.add("label", parentId="e2")
    session.say("round")
    with fails("INVALID_SESSION_TREE"):
        shelf.read(session)
    assert shelf.read(session, view="raw")["total_items"] == 2


def test_a_late_parent_or_a_repeated_id_reroutes_the_path(shelf):
    session = shelf.session()
    session.leaf = "late"
    child = session.say("child")
    assert shelf.texts(session) == ["child"]
    for text in ("parent", "parent again"):
        session.add("message", id="late", parentId=None, message={"role": "user", "content": text})
        assert shelf.texts(session, leaf_id=child) == [text, "child"]
