import json
from pathlib import Path

from pipeyard.workers.agents.pi.session_files import SessionFiles


def test_create(shelf):
    session = shelf.create(str(shelf.home))
    path = Path(session.path)
    assert path.parent == shelf.root / f"-{str(shelf.home).replace('/', '-')}--"
    assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    header = json.loads(path.read_text())
    assert (header["type"], header["version"], header["cwd"]) == ("session", 3, str(shelf.home))
    assert [row["session_id"] for row in shelf.list()["sessions"]] == [session.id]
    assert shelf.read(session)["items"] == []


def test_create_needs_a_listed_and_granted_folder(shelf, fails):
    folders = [{"id": "home", "path": str(shelf.home)}, {"id": "top", "path": "/"}]
    shelf.grant({"folder": str(shelf.home), "new_session": True}, folders=folders)
    for folder_id in ("top", "unknown", str(shelf.home)):
        with fails("NOT_FOUND_OR_DENIED"):
            shelf.create(folder_id)
    assert shelf.create("home").cwd == str(shelf.home)


def test_delete_and_restore(shelf, fails):
    session = shelf.session("project/one")
    session.say("keep me")
    content = session.path.read_bytes()
    for by_token in (True, False):
        token = shelf.delete(session.id)
        assert (shelf.root / "project/.pi-mcp-trash" / token / "one.jsonl").read_bytes() == content
        assert shelf.list()["sessions"] == []
        with fails("NOT_FOUND_OR_DENIED"):
            shelf.read(session)
        assert SessionFiles().restore(shelf.owner, token if by_token else session.id).id == session.id
        assert shelf.texts(session) == ["keep me"]
    with fails("NOT_FOUND_OR_DENIED"):
        shelf.library.restore(shelf.owner, token)


def test_restore_needs_the_grant_and_overwrites_nothing(shelf, fails):
    session = shelf.session()
    token = shelf.delete(session.id)
    session.path.write_text("newer")
    with fails("RESTORE_CONFLICT"):
        shelf.library.restore(shelf.owner, token)
    assert session.path.read_text() == "newer"
    shelf.grant({"folder": "/", "read": True})
    with fails("NOT_FOUND_OR_DENIED"):
        shelf.library.restore(shelf.owner, token)


def test_a_linked_trash_is_refused(shelf, fails):
    session = shelf.session()
    (shelf.root / ".pi-mcp-trash").symlink_to(shelf.home)
    with fails("OPERATION_FAILED"):
        shelf.delete(session.id)
    assert session.path.exists()
