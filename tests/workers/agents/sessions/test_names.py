"""Named sessions: their names, kinds, folders and worktrees."""

import os

import pytest

pytestmark = pytest.mark.xdist_group("names")


@pytest.fixture
def yard(crew):
    return crew.yard


def test_a_missing_program_says_how_to_install_it(yard):
    error = yard.fails(1, "agent", "create", "c", "--kind", "codex", env={"PATH": os.defpath})
    assert "npm install -g @agentclientprotocol/codex-acp" in error


def test_an_unknown_kind_names_the_nearest(yard):
    assert "Did you mean 'claude'?" in yard.fails(1, "agent", "create", "c", "--kind", "cluade")


@pytest.mark.parametrize("name", ["", "two words", "ps_12", "a/b", "x" * 65])
def test_a_bad_name_is_refused(yard, name):
    assert "A session's name must be" in yard.fails(2, "agent", "create", name, "--kind", "plain")


def test_a_name_is_taken_once(crew, yard):
    assert "NAME_TAKEN" in yard.fails(1, "agent", "create", crew.hire(), "--kind", "plain")


def test_a_create_under_a_request_id_replays(yard):
    create = ("agent", "create", "again", "--kind", "plain", "--request-id", "c1")
    assert yard.ok(*create) == yard.ok(*create)


def test_a_name_cannot_be_that_of_a_fifo(yard):
    yard.ok("fifo", "put", "mail", stdin="x")
    assert "name of a FIFO" in yard.fails(1, "agent", "create", "mail", "--kind", "plain")


def test_a_fifo_cannot_take_a_sessions_name(crew, yard):
    name = crew.hire()
    assert f"pipeyard agent send {name}" in yard.fails(1, "fifo", "put", name, stdin="unheard")


def test_a_put_replays_though_a_session_has_since_taken_the_name(crew, yard):
    put = ("fifo", "put", "later", "--request-id", "early")
    first = yard.json(*put, stdin="x")
    yard.ok("fifo", "get", "later")
    crew.hire(name="later")
    assert yard.json(*put, stdin="x") == first


def test_a_name_is_unknown_in_another_repository(crew, yard):
    name, other = crew.hire(), yard.folder / "other"
    (other / ".git").mkdir(parents=True)
    assert "NOT_FOUND" in yard.fails(1, "agent", "send", name, "hello", cwd=other)


def test_the_beginning_of_an_id_names_a_session(crew):
    assert crew.ask(crew.row(crew.hire())["id"][:14], "hello") == "agent got: hello"


def test_an_ambiguous_beginning_is_refused(crew, yard):
    crew.hire(), crew.hire()
    assert "Give more of the ID" in yard.fails(2, "agent", "read", "as_")


def test_a_session_works_in_its_own_worktree_where_its_name_holds_too(crew, yard):
    name = crew.hire("--worktree", "topic/one")
    folder = crew.row(name)["folder"]
    assert crew.ask(name, "[[run: git branch --show-current]]", cwd=folder).strip() == "topic/one"
    assert folder != str(yard.project)


def test_delete_stops_the_agent_and_returns_what_was_queued(crew, yard):
    name = crew.hire()
    crew.occupy(name)
    crew.send(name, "left over")
    worker = crew.row(name)["id"]
    assert yard.ok("agent", "delete", name) == "left over\n"
    assert yard.worker(worker)["pid"] is None and "NOT_FOUND" in yard.fails(1, "agent", "read", name)


def test_list_shows_the_permission_mode_in_force(crew):
    kept, chosen = crew.hire(), crew.hire("--mode", "allow")
    crew.ask(kept, "hello"), crew.ask(chosen, "hello")
    assert (crew.row(kept)["mode"], crew.row(chosen)["mode"]) == ("default", "allow")
