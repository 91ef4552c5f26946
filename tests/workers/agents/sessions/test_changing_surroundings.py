"""Sessions whose names, folders or callers change under them."""

import os

import pytest

import pipeyard
from support import wait_for
from support.approvals import waiting_one
from support.crew import Crew, make_repository

pytestmark = pytest.mark.xdist_group("mishaps")


@pytest.fixture(scope="module")
def crew(module_yard):
    (module_yard.project / "code.txt").write_text("code\n")
    make_repository(module_yard.project)
    return Crew(module_yard, profiles={"careful": {"ask": ["agent:*"]}})


@pytest.fixture
def yard(crew):
    return crew.yard


@pytest.fixture(scope="module")
def deleted(crew):
    name = crew.hire()
    crew.ask(name, "hello", "--request-id", "of-the-deleted")
    crew.yard.ok("agent", "delete", name)
    return name


def test_a_send_that_is_approved_after_a_delete_does_not_bring_the_session_back(crew, yard):
    name = crew.hire()
    sending = yard.start("agent", "send", name, "too late", "--as", "careful")
    approval = waiting_one(yard)
    yard.ok("agent", "delete", name)
    yard.ok("approve", approval["id"])
    sent = yard.finish(sending)
    assert (sent.code, "was deleted" in sent.err) == (1, True)
    assert name not in [row["name"] for row in yard.json("agent", "list")] and not crew.count("too late")


def test_a_handoff_to_a_deleted_session_warns_that_no_agent_gets_it(yard, deleted):
    assert f"{deleted} was deleted" in yard.run("handoff", "--to", deleted, "--deliver", stdin="x").err
    yard.ok("fifo", "get", deleted)


def test_a_name_from_another_repository_says_where_it_belongs(crew, yard):
    name, other = crew.hire(), yard.folder / "other"
    (other / ".git").mkdir(parents=True)
    warning = yard.run("handoff", "--to", name, "--deliver", stdin="x", cwd=other).err
    assert f"belongs to {yard.project}" in warning and crew.row(name)["id"] in warning


def test_a_handoff_that_cannot_be_waited_for_delivers_nothing(yard):
    assert "nothing was delivered" in yard.fails(1, "handoff", "--to", "nobody", "--wait", stdin="x")
    with yard.entered(), pytest.raises(pipeyard.Fault, match="nothing was delivered"):
        pipeyard.pipe_agent_handoff("x", to_agent="nobody", deliver=True, wait=True)
    assert "nobody" not in yard.ok("fifo", "ls")


@pytest.mark.parametrize("other", [("--dir", ".."), ("--mode", "allow")])
def test_a_create_is_replayed_only_with_the_same_choices(yard, other):
    create = ("agent", "create", "once", "--kind", "plain", "--request-id", "once")
    yard.ok(*create)
    assert "REQUEST_ID_CONFLICT" in yard.fails(1, *create, *other)


def test_a_command_for_pi_says_so_of_another_kind(crew, yard):
    assert "works only on Pi's" in yard.fails(2, "pi", "read", crew.hire())


def test_list_shows_how_the_last_turn_ended_while_the_next_runs(crew, yard):
    name = crew.hire()
    yard.run("agent", "send", name, "[[fail: no credit]]", "--wait")
    gate = crew.occupy(name)
    assert crew.row(name)["last_turn"] == "failed"
    gate.touch()


def test_a_watch_ends_when_its_session_is_deleted(crew, yard):
    name = crew.hire()
    crew.occupy(name)
    watcher = yard.start("agent", "watch", name)
    watcher.stdout.readline()
    yard.ok("agent", "delete", name)
    crew.hire(name=name)
    assert f"{name} was deleted" in yard.finish(watcher).err


def test_a_request_id_of_a_deleted_session_stays_taken(crew, yard, deleted):
    error = yard.fails(1, "agent", "send", crew.hire(), "hello", "--request-id", "of-the-deleted")
    assert "REQUEST_ID_CONFLICT" in error


def test_wait_tells_of_turns_that_failed_since_the_inbox_was_last_empty(crew, yard):
    name = crew.hire("--on-failure", "continue")
    yard.run("agent", "send", name, "[[fail: long ago]]", "--wait")
    gate = crew.occupy(name)
    crew.send(name, "[[fail: no credit]]"), crew.send(name, "[[say: fine]]")
    gate.touch()
    done = yard.run("agent", "wait", name)
    assert (done.code, done.out) == (1, "fine\n")
    assert "failed. no credit" in done.err and "long ago" not in done.err


def test_two_sessions_cannot_wait_for_each_other(crew, yard):
    first, second = crew.hire(), crew.hire()
    yard.write(yard.folder / "back.sh", f"pipeyard agent send {first} again --wait")
    there = yard.write(yard.folder / "there.txt", f"[[run: sh {yard.folder}/back.sh]]")
    crew.send(first, f"[[run: pipeyard agent send {second} --wait < {there}]]")
    yard.ok("agent", "wait", first, second)
    assert "it would never end" in yard.ok("agent", "read", first) + yard.ok("agent", "read", second)


def test_a_delete_is_finished_although_its_caller_dies(crew, yard):
    """This caller runs in the session, and so ends with the turn that it stops."""
    name = crew.hire("--worktree", "self")
    folder = crew.row(name)["folder"]
    crew.send(name, f"[[run: pipeyard agent delete {name}]]")
    wait_for(lambda: not os.path.exists(folder), 120, "the worktree to go")
    assert "was deleted" in yard.fails(1, "agent", "read", name)


def test_starting_an_agent_counts_as_no_error_of_its_worker(crew, yard):
    name = crew.hire()
    crew.ask(name, "hello")
    assert yard.worker(crew.row(name)["id"])["errors"] == 0


def test_restart_says_whether_there_was_an_agent_to_end(crew, yard):
    crew.ask(name := crew.hire(), "hello")
    first, second = (yard.run("restart", name).err for _ in range(2))
    assert f"Ended the agent of {name}" in first and f"The agent of {name} is not running" in second


@pytest.mark.parametrize("command", ["logs", "restart"])
def test_a_session_that_has_had_no_prompt_is_not_called_unknown(crew, yard, command):
    assert "has not been started" in yard.fails(1, command, crew.hire())
