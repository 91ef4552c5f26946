import os

import pytest

from pipeyard.workers.agents.pi.files import index
from pipeyard.workers.agents.pi.files.catalog import identify


def test_a_file_that_grows_byte_by_byte(shelf):
    session = shelf.session()
    session.say("one")
    line = session.line("message", message={"role": "user", "content": "twö"})
    for written in range(1, len(line) + 1):
        session.write(line[written - 1 : written])
        before = session.path.read_bytes()
        assert shelf.texts(session) == (["one", "twö"] if written >= len(line) - 1 else ["one"])
        assert session.path.read_bytes() == before
    session.say("three")
    assert shelf.texts(session) == ["one", "twö", "three"]


def test_a_whole_last_line_that_is_then_spoiled(shelf):
    session = shelf.session()
    session.say("one")
    session.write(session.line("message", message={"role": "user", "content": "two"}).rstrip())
    assert shelf.texts(session) == ["one", "two"]
    session.say("glued on")
    assert shelf.texts(session) == ["one"]


@pytest.mark.parametrize("texts", [[], ["uno", "dos"], ["uno", "dos", "tres"]])
@pytest.mark.parametrize("renamed", [False, True])
def test_a_rewritten_file_is_indexed_again(shelf, texts, renamed):
    session, other = shelf.session(), shelf.session(".other")
    session.say("one")
    session.say("two")
    os.utime(session.path, (1, 1))
    assert shelf.texts(session) == ["one", "two"]
    for text in texts:
        other.say(text)
    if renamed:
        other.path.replace(session.path)
    else:
        session.path.write_bytes(other.path.read_bytes())
    assert shelf.texts(session) == texts


def test_odd_characters_and_lines(shelf):
    session = shelf.session()
    texts = ["a\u2028b\u2029c\x85d\r", "lone \udc00 and \ud800"]
    for text in texts:
        session.say(text)
    session.write(b'[1]\nnull\n{"type":"message"}\n\xff\n')
    line = session.line("message", message={"role": "user", "content": "bad ?"})
    session.write(line.replace(b"?", b"\xff").replace(b"\n", b"\r\n"))
    assert shelf.texts(session) == [*texts, "bad \ufffd"]


def test_a_warm_tail_parses_only_the_append_and_the_page(shelf, monkeypatch):
    session = shelf.session()
    for number in range(200):
        session.say(str(number))
    shelf.read(session, view="tail")
    parsed, parse = [], index.parse_entry
    monkeypatch.setattr(index, "parse_entry", lambda line: parsed.append(line) or parse(line))
    monkeypatch.delattr(index.Tree, "_build")
    session.say("new")
    assert shelf.texts(session, view="tail", limit=2) == ["199", "new"]
    assert len(parsed) == 3


@pytest.mark.parametrize(("limits", "kept"), [({"max_sessions": 2}, 2), ({"max_entries": 3}, 3)])
def test_the_cache_is_bounded(shelf, limits, kept):
    indexes = index.Indexes(**limits)
    for name in "abcde":
        session = shelf.session(name)
        session.say(name)
        with indexes.open(identify(str(session.path))) as snapshot:
            assert snapshot.load(snapshot.leaf())["message"]["content"] == name
    assert len(indexes) == kept
