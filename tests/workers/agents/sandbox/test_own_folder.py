"""A confined agent's settings, login and records."""

import json
import os
from datetime import UTC, datetime, timedelta

import pytest

from pipeyard.bus.contracts.confinement import AgentFiles, Confinement, Policy
from pipeyard.bus.system.paths import SOCKET_VARIABLE
from pipeyard.workers.agents.acp.own_records import own_record
from pipeyard.workers.agents.sandbox.keeper import Keeper

LOGIN = {"plan": {"type": "oauth", "refresh": "r1", "expires": 1}, "other": {"type": "api_key", "key": "k"}}


@pytest.fixture
def folders(tmp_path):
    users, own = tmp_path / "users", tmp_path / "own"
    for folder in (users, own):
        folder.mkdir()
    (users / "auth.json").write_text(json.dumps(LOGIN))
    (users / "settings.json").write_text(json.dumps({"model": "m", "projects": {"/here": 1, "/there": 2}}))
    return users, own


def start(users, own):
    settings, logins = (((str(users / name), f"in/{name}"),) for name in ("settings.json", "auth.json"))
    return Keeper(Confinement(Policy(), {}, AgentFiles(str(own), settings, logins, ("/here",))))


def load(path):
    return json.loads(path.read_text())


def renewed(**changes):
    return LOGIN | {"plan": LOGIN["plan"] | changes}


def test_a_renewed_token_reaches_the_other_side(folders):
    users, own = folders
    keeper = start(users, own)
    (own / "in/auth.json").write_text(json.dumps(renewed(refresh="r2", expires=2)))
    keeper.share_logins()
    assert load(users / "auth.json") == renewed(refresh="r2", expires=2)
    (users / "auth.json").write_text(json.dumps(renewed(refresh="r3")))
    keeper.share_logins()
    assert load(own / "in/auth.json") == renewed(refresh="r3")


def test_a_token_renewed_just_before_a_crash_is_taken_at_the_next_start(folders):
    users, own = folders
    start(users, own)
    (own / "in/auth.json").write_text(json.dumps(renewed(refresh="r2")))
    start(users, own)
    assert load(users / "auth.json") == renewed(refresh="r2")


@pytest.mark.parametrize(
    "login",
    [
        {},
        renewed(refresh="!touch ran"),
        renewed(type="wellknown", url="x"),
        LOGIN | {"other": {"key": "theirs"}},
    ],
)
def test_nothing_else_of_a_login_comes_back(folders, login):
    users, own = folders
    keeper = start(users, own)
    (own / "in/auth.json").write_text(json.dumps(login))
    keeper.end()
    assert load(users / "auth.json") == LOGIN


def test_settings_are_copied_afresh_without_other_projects_and_through_no_link(folders, tmp_path):
    users, own = folders
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (own / "in").symlink_to(elsewhere)
    start(users, own)
    assert load(own / "in/settings.json") == {"model": "m", "projects": {"/here": 1}}
    assert os.listdir(elsewhere) == []


@pytest.mark.parametrize(("planted", "found"), [("file", 1), ("link", 0), ("folder link", 0), ("pipe", 0)])
def test_only_a_plain_record_is_read(folders, planted, found):
    users, own = folders
    record = own_record("claude", "c", {"CLAUDE_CONFIG_DIR": str(own), SOCKET_VARIABLE: "socket"})
    soon = (datetime.now(UTC) + timedelta(seconds=5)).isoformat()
    entry = {"timestamp": soon, "message": {"id": "m", "usage": {"input_tokens": 1}}}
    (original := users / "c.jsonl").write_text(json.dumps(entry) + "\n")
    (own / "projects").mkdir()
    path = own / "projects/p/c.jsonl"
    if planted == "folder link":
        path.parent.symlink_to(users)
    else:
        path.parent.mkdir()
        {"file": original.rename, "link": lambda to: to.symlink_to(original), "pipe": os.mkfifo}[planted](
            path
        )
    assert len(record.requests()) == found


@pytest.mark.parametrize("name", ["opencode.db", "opencode.db-wal"])
def test_a_database_that_is_no_plain_file_tells_of_no_prompt(folders, name):
    users, own = folders
    (own / "opencode").mkdir()
    (own / "opencode" / name).symlink_to(users / "auth.json")
    record = own_record("opencode", "c", {"XDG_DATA_HOME": str(own), SOCKET_VARIABLE: "socket"})
    assert (record.requests(), record.prompted_at()) == ([], None)
