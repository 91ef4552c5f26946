import json

import pytest

from pipeyard.bus.codec import to_json
from pipeyard.bus.contracts.driver import Mark
from pipeyard.bus.contracts.pi_api import Stopped
from pipeyard.bus.contracts.pi_text import page_text, units
from pipeyard.bus.contracts.pi_tools import ReadArgs, StopArgs
from pipeyard.workers.agents.pi.live.holders import digest
from pipeyard.workers.agents.pi.session_files import SessionFiles
from pipeyard.workers.agents.pi.views import Answer

AWKWARD = 'a😀"\\\n\ud800é\u2028' * 90


@pytest.fixture
def five(shelf):
    session = shelf.session()
    for text in "abcde":
        session.say(text)
    return session


def ids(items):
    return [item["entry_id"] for item in items]


@pytest.mark.parametrize(
    ("view", "first", "rest"),
    [("context", "e1 e2", "e3 e4 e5"), ("tail", "e4 e5", "e1 e2 e3"), ("raw", "e1 e2", "e3 e4 e5 e6 e7")],
)
def test_a_cursor_survives_appends_and_restarts(shelf, five, view, first, rest):
    page = shelf.read(five, view=view, limit=2)
    assert (ids(page["items"]), page["total_items"]) == (first.split(), 5)
    five.add("compaction", summary="all")
    five.say("f")
    shelf.library = SessionFiles()
    later = shelf.read(five, view=view, cursor=page["next_cursor"])
    assert (ids(later["items"]), later["next_cursor"]) == (rest.split(), None)
    assert later["revision"] != page["revision"]


def test_wrong_and_stale_cursors(shelf, five, fails):
    cursor = shelf.read(five, limit=1)["next_cursor"]
    for changes in ({"view": "raw"}, {"query": "a"}, {"leaf_id": "e1"}, {"cursor": "é"}, {"cursor": ""}):
        with fails("INVALID_CURSOR"):
            shelf.read(five, **{"cursor": cursor} | changes)
    with fails("INVALID_CURSOR"):
        shelf.read(shelf.session("other"), cursor=cursor)
    shelf.session().say("rewritten")
    with fails("STALE_CURSOR"):
        shelf.read(five, cursor=cursor)


def test_filters(shelf, five):
    five.say('Say "Hi"')
    assert ids(shelf.read(five, view="raw", since="e4")["items"]) == ["e5", "e6"]
    assert ids(shelf.read(five, view="raw", entry_id="e2")["items"]) == ["e2"]
    assert shelf.texts(five, entry_id="e3") == ["c"]
    assert shelf.texts(five, query='"hi"') == ['Say "Hi"']
    assert shelf.texts(five, query="content") == []


@pytest.mark.parametrize(("live", "leaf", "count"), [("e2", "e2", 2), (None, None, 0), ("unsaved", "e5", 5)])
def test_the_live_leaf(shelf, five, live, leaf, count):
    reply = shelf.library.read(
        shelf.owner, ReadArgs(session_id=five.id), live_leaf=live, activity={"idle": True}
    )
    assert (reply["leaf_id"], reply["total_items"], reply["activity"]) == (leaf, count, {"idle": True})


@pytest.mark.parametrize("budget", [256, 257, 700])
@pytest.mark.parametrize("view", ["context", "tail"])
def test_fragments_join_up_within_the_budget(shelf, view, budget):
    session = shelf.session()
    for text in ("before", AWKWARD, "after"):
        session.say(text)
    pages = shelf.pages(session, view=view, max_chars=budget)
    assert max(units(to_json(page)) for page in pages) <= budget
    assert sorted(ids(pages[0] + pages[-1])) == ["e1", "e3"]
    joined = ""
    for (fragment,) in pages[1:-1]:
        assert fragment["char_offset"] == units(joined)
        joined += fragment["json_fragment"]
    assert fragment["total_chars"] == units(joined)
    assert json.loads(joined) == shelf.read(session, entry_id="e2")["items"][0]


def test_exact_text(shelf):
    session = shelf.session()
    session.say("", role="system", sections={"cwd": "/here"})
    session.say("old", role="assistant")
    session.add("context_edit", targetId="e2", replacement={"content": AWKWARD})
    block = {"entry_id": "e2", "message_index": 0, "block_index": 0}
    pages = shelf.pages(session, **block, max_chars=256)
    assert "".join(item["text"] for (item,) in pages) == AWKWARD
    assert max(units(to_json(page)) for page in pages) <= 256
    reply = shelf.read(session, **block, text_offset=3)
    assert reply["items"] == [block | {"text": AWKWARD[2:], "text_offset": 3, "total_text_units": 810}]
    assert (reply["format"], reply["offset_unit"]) == ("projected_text", "utf16_code_units")
    assert shelf.read(session, **block, text_offset=810)["items"][0]["text"] == ""
    section = shelf.read(session, entry_id="e1", message_index=0, field="sections", section="cwd")
    assert section["items"][0]["text"] == "/here"


TEXT = {"entry_id": "e1", "message_index": 0, "block_index": 0}
SECTION = {"entry_id": "e1", "message_index": 0, "field": "sections"}


@pytest.mark.parametrize(
    ("args", "code"),
    [
        ({"limit": 51}, "INVALID_ARGUMENT"),
        ({"viwe": "raw"}, "INVALID_ARGUMENT"),
        ({"leaf_id": "no"}, "ENTRY_NOT_FOUND"),
        ({"view": "raw", "since": "no"}, "ENTRY_NOT_FOUND"),
        ({"since": "e1"}, "SINCE_REQUIRES_RAW"),
        ({"wait_ms": 5}, "INVALID_STATUS_ARGS"),
        ({"view": "status", "limit": 5}, "INVALID_STATUS_ARGS"),
        ({"text_offset": 0}, "INVALID_TEXT_SELECTOR"),
        (TEXT | {"view": "raw"}, "INVALID_TEXT_SELECTOR"),
        (SECTION, "INVALID_TEXT_SELECTOR"),
        (TEXT | {"text_offset": 1}, "INVALID_TEXT_OFFSET"),
        (TEXT | {"text_offset": 3}, "INVALID_TEXT_OFFSET"),
        (TEXT | {"text_offset": -1}, "INVALID_TEXT_OFFSET"),
        (TEXT | {"message_index": 1}, "PROJECTED_MESSAGE_NOT_FOUND"),
        (TEXT | {"block_index": 1}, "NON_TEXT_CONTENT"),
        (TEXT | {"block_index": 2}, "TEXT_BLOCK_NOT_FOUND"),
        (SECTION | {"section": "no"}, "TEXT_SECTION_NOT_FOUND"),
        (SECTION | {"section": "s" * 200, "max_chars": 256}, "TEXT_BUDGET_TOO_SMALL"),
    ],
)
def test_errors(shelf, fails, args, code):
    session = shelf.session()
    session.say([{"type": "text", "text": "😀"}, {"type": "image"}], sections={"s" * 200: "text"})
    with fails(code):
        shelf.read(session, **args)


def test_summary_and_overview(shelf):
    session = shelf.session()
    session.add("compaction", summary="superseded")
    session.say("the task")
    session.add("compaction", summary="so far", firstKeptEntryId="e1", systemMessage={"role": "system"})
    for _ in range(30):
        session.say("x" * 2000, role="toolResult", toolName="bash")
    session.add("branch_summary", summary="a detour")
    assert shelf.read(session, view="summary")["items"] == [
        {"entry_id": "e3", "type": "compaction", "summary": "so far"},
        {"entry_id": "e34", "type": "branch_summary", "summary": "a detour"},
    ]
    ((manifest, *excerpts),) = shelf.pages(session, view="overview")
    assert (manifest["kind"], manifest["total_messages"], manifest["excerpts"]) == (
        "overview_manifest",
        34,
        19,
    )
    assert [(item["kind"], item["text"], item["truncated"]) for item in excerpts] == [
        ("checkpoint", "so far", False),
        ("message", "the task", False),
        *[("tool_observation", "x" * 498, True)] * 16,
        ("branch_summary", "a detour", False),
    ]


def test_status_of_a_session_at_rest(shelf, five):
    assert shelf.read(five, view="status")["wait"] == {"status": "not_requested"}
    reply = shelf.read(five, view="status", after_settlement={"generation": 1, "sequence": 0}, wait_ms=9)
    assert (reply["wait"], reply["generation"], reply["activity"]["idle"]) == (
        {"status": "unavailable"},
        None,
        None,
    )


def test_the_last_answer(shelf):
    session = shelf.session()
    assert shelf.library.last_answer(str(session.path)) is None
    session.say([{"type": "thinking"}, {"type": "text", "text": "42"}], role="assistant", stopReason="stop")
    session.add("compaction", summary="all")
    assert shelf.library.last_answer(str(session.path)) == Answer("e1", "42", "stop", None)
    session.say("again")
    session.say("let me look", role="assistant", stopReason="toolUse")
    assert shelf.library.last_answer(str(session.path)).stop_reason == "toolUse"
    session.say([], role="assistant", stopReason="error", errorMessage="429")
    assert shelf.library.last_answer(str(session.path)) == Answer("e5", "", "error", "429")


def test_each_prompt_has_its_own_answer(shelf):
    session = shelf.session()
    session.say("old")
    session.say("old answer", role="assistant", stopReason="stop")
    offset = session.path.stat().st_size
    assert shelf.library.exchange(str(session.path), Mark(offset, "", first=True))[0] is None
    for prompt, reply, reason in [
        ("first", "calling a tool", "toolUse"),
        ("steering", "one", "stop"),
        ("go on", "two", "stop"),
        ("go on", "three", "stop"),
    ]:
        session.say(prompt)
        session.say(reply, role="assistant", stopReason=reason)
    marks = [
        Mark(offset, "expanded", first=True),
        Mark(offset, digest("steering")),
        *(Mark(offset, digest("go on"), n) for n in range(3)),
    ]
    answers = [shelf.library.exchange(str(session.path), mark)[0] for mark in marks]
    assert [answer and answer.text for answer in answers] == ["one", "one", "two", "three", None]


def page(text, scope, cursor=None):
    args, outcome = (
        StopArgs(session_id="s", request_id=scope, cursor=cursor, max_chars=3),
        Stopped(status="accepted"),
    )
    return page_text(text, scope, args, outcome)[0], outcome


def test_the_text_pager_keeps_pairs_whole(fails):
    text, first = page("ab😀c", "r1")
    assert (text, first.text_offset, first.total_text_units) == ("ab", 0, 5)
    text, rest = page("ab😀c", "r1", first.next_cursor)
    assert (text, rest.text_offset, rest.next_cursor) == ("😀c", 2, None)
    assert page("", "r1")[1].next_cursor is None
    with fails("INVALID_CURSOR"):
        page("ab😀c", "r2", first.next_cursor)
