"""`pipeyard pi` at the shell. The tests share a supervisor, and most of them one session."""

import re

import pytest

pytestmark = pytest.mark.xdist_group("pi commands")

SEND_FIRST = ("--wait", "--request-id", "first one")


@pytest.fixture(scope="module")
def yard(module_pi):
    return module_pi.yard


@pytest.fixture(scope="module")
def session(yard):
    """An idle session, whose first prompt came from standard input."""
    session = yard.ok("pi", "create").strip()
    assert yard.ok("pi", "send", session, *SEND_FIRST, stdin="--from stdin") == "echo: --from stdin\n"
    return session


def test_a_new_session_is_not_running(yard):
    assert yard.ok("pi", "read", yard.ok("pi", "create").strip(), "--view", "status") == "not running\n"


def test_a_request_id_replays_the_answer_and_refuses_another_prompt(yard, session):
    assert yard.ok("pi", "send", session, *SEND_FIRST, stdin="--from stdin") == "echo: --from stdin\n"
    assert "REQUEST_ID_CONFLICT" in yard.fails(1, "pi", "send", session, *SEND_FIRST, stdin="other")
    assert yard.json("receipt", "first one")["turn"]["session_id"] == session


def test_an_empty_prompt_is_bad_usage(yard, session):
    assert "no text" in yard.fails(2, "pi", "send", session, "")


def test_a_failing_command_prints_its_output_and_is_in_the_session(yard, session):
    done = yard.run("pi", "bash", session, r"printf 'out\033]0;title\a'; exit 7")
    assert (done.code, done.out) == (1, "out\n") and "status 7" in done.err
    assert "\n\n[bashExecution] $ printf" in yard.ok("pi", "read", session)


def test_read_prints_long_messages_whole_and_without_escapes(yard, session):
    yard.ok("pi", "send", session, "\x1b]0;x\x07" + "z" * 40_000, "--wait")
    shown = yard.ok("pi", "read", session)
    assert shown.startswith("[user] --from stdin\n\n[assistant] echo: --from stdin\n\n")
    assert "\x1b" not in shown and shown.count("z" * 40_000) == 2
    assert yard.ok("pi", "read", session, "--limit", 100) == shown


def test_the_tail_is_printed_oldest_first(yard, session):
    yard.ok("pi", "send", session, "last " + "y" * 40_000, "--wait")
    tail = yard.ok("pi", "read", session, "--view", "tail", "--limit", 2)
    assert re.findall(r"^\[(\w+)", tail, re.MULTILINE) == ["user", "assistant"]


def test_a_search_that_finds_nothing_says_so(yard, session):
    assert "has that in it" in yard.run("pi", "list", "no such title").err


def test_a_run_outlasts_its_wait_and_stop_prints_what_was_queued_behind_it(yard, session):
    assert "still working" in yard.fails(124, "pi", "send", session, "sleep 600", "--wait", "--timeout", 3)
    assert "steer or queue" in yard.fails(1, "pi", "send", session, "next")
    yard.ok("pi", "send", session, "next", "--mode", "queue")
    assert re.search(rf"{session} +busy .* --from stdin", yard.ok("pi", "list"))
    assert yard.ok("pi", "stop", session) == "next\n"


def test_a_released_session_is_not_resumed_until_it_is_reset(yard, session):
    yard.ok("pi", "release", session)
    assert "COLD_REACQUIRE_BLOCKED" in yard.fails(1, "pi", "send", session, "hi")
    yard.ok("pi", "reset", session)
    assert yard.ok("pi", "send", session, "hi", "--wait") == "echo: hi\n"


def test_a_deleted_session_waits_in_the_trash(yard):
    session = yard.ok("pi", "create").strip()
    yard.ok("pi", "delete", session)
    assert "NOT_FOUND_OR_DENIED" in yard.fails(1, "pi", "read", session)
    assert session in yard.ok("pi", "restore")
    assert yard.ok("pi", "restore", session) == f"{session}\n"


def test_the_way_back_that_a_delete_names_works_for_a_named_session(yard):
    session = yard.ok("agent", "create", "short-lived")
    (undo,) = re.findall("`pipeyard (.*)`", yard.run("pi", "delete", "short-lived").err)
    assert yard.ok(*undo.split()) == session


def test_the_receipt_of_a_shell_command_that_failed_says_so(yard, pi):
    yard.fails(1, "pi", "bash", pi.create(), "exit 3", "--request-id", "A")
    done = yard.run("receipt", "A")
    assert done.code == 1 and "exited with status 3" in done.out
