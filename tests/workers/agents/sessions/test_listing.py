import hashlib
import os

from pipeyard.bus.contracts.pi_tools import ListArgs
from pipeyard.workers.agents.pi import listing


def titles(reply):
    return [row.get("title") for row in reply["sessions"]]


def test_discovery_skips_what_is_not_a_session(shelf, fails):
    real, linked = shelf.session("deep/er/real"), shelf.session("linked")
    assert len(shelf.list()["sessions"]) == 2
    shelf.session(".hidden")
    shelf.session(".folder/inside")
    os.link(linked.path, shelf.home / "second-name")
    (shelf.root / "alias.jsonl").symlink_to(real.path)
    (shelf.root / "shortcut").symlink_to(real.path.parent)
    (shelf.root / "old.jsonl").write_text('{"type":"session","version":2,"id":"x"}\n')
    (shelf.root / "empty.jsonl").touch()
    os.mkfifo(shelf.root / "fifo.jsonl")
    expected = "ps_" + hashlib.sha256(f"{real.path}\0header".encode()).hexdigest()[:32]
    assert [row["session_id"] for row in shelf.list()["sessions"]] == [expected]
    with fails("NOT_FOUND_OR_DENIED"):
        shelf.read(linked)


def test_newest_first_in_pages_and_by_query(shelf):
    for age, name in enumerate(["b", "Straße", "a"]):
        session = shelf.session(name, cwd=f"/projects/p{age}")
        session.say(name)
        os.utime(session.path, (100 - age, 100 - age))
    first, rest = shelf.list(limit=2), shelf.list(limit=2, offset=2)
    assert (titles(first), first["next_offset"]) == (["b", "Straße"], 2)
    assert (titles(rest), rest["next_offset"]) == (["a"], None)
    assert first["sessions"][0]["modified_at"] == "1970-01-01T00:01:40.000Z"
    assert titles(shelf.list(query="STRASSE")) == ["Straße"]
    assert titles(shelf.list(query="/p2")) == ["a"]


def test_the_title_follows_the_file(shelf):
    session = shelf.session()
    assert titles(shelf.list()) == [None]
    session.say("rules", role="system")
    session.say([{"type": "image"}, {"type": "text", "text": " fix\nthe  " + "x" * 200}])
    session.say("second")
    prompt = "fix the " + "x" * 111 + "…"
    assert titles(shelf.list()) == [prompt]
    session.add("session_info", name=" Named ")
    assert titles(shelf.list()) == ["Named"]
    session.add("session_info", name="")
    leaf = session.say("last")
    session.write(b'not json\n{"type":"mess')
    (row,) = shelf.list()["sessions"]
    assert (row["title"], row["leaf_id"]) == (prompt, leaf)
    shelf.session().say("rewritten")
    assert titles(shelf.list()) == ["rewritten"]


def test_an_unreadable_row_gives_nothing_away(shelf, monkeypatch):
    session = shelf.session(cwd="/secret")
    session.say("secret")
    shelf.grant({"folder": "/secret", "send": True})
    monkeypatch.delattr(listing._Digest, "update")
    reply = shelf.library.list_sessions(shelf.owner, ListArgs(), {session.id: {"live": "busy"}})
    assert reply["sessions"] == [{"session_id": session.id}]
    assert shelf.list(query="secret")["sessions"] == []


def test_live_fields_permissions_and_folders(shelf):
    session = shelf.session(cwd=shelf.home)
    shelf.grant(
        {"folder": str(shelf.home), "read": True, "new_session": True},
        folders=[{"id": "home", "path": str(shelf.home)}, {"id": "top", "path": "/"}],
    )
    reply = shelf.library.list_sessions(shelf.owner, ListArgs(), {session.id: {"leaf_id": "live"}})
    (row,) = reply["sessions"]
    assert row["leaf_id"] == "live"
    assert row["permissions"] == {
        "read": True,
        "send": False,
        "command": False,
        "bash": False,
        "delete": False,
    }
    assert reply["folders"] == [{"folder_id": "home"}]
