"""One judge of a request ID, whatever was done under it."""

import time

import pytest

from support import flaky, wait_for
from support.crew import Crew, make_repository


@pytest.fixture
def crew(yard):
    return Crew(yard, servers={"fx": flaky()})


@pytest.mark.parametrize("program", ["false", "cat"])
def test_the_id_of_a_turn_is_no_pipes_to_use(crew, yard, program):
    crew.ask(crew.hire(), "hi", "--request-id", "A")
    error = yard.fails(1, "run-dynamic", f'[{{"cmd": "{program}"}}]', "--request-id", "A", stdin="a turn")
    assert "REQUEST_ID_CONFLICT" in error and crew.receipt("A")[1]["turn"]["answer"] == "agent got: hi"


def test_the_receipt_of_a_tool_that_reported_an_error_says_failed(crew, yard):
    yard.fails(1, "tool", "fx", "fail", "-a", "text=no", "--request-id", "A")
    code, receipt = crew.receipt("A")
    assert (code, receipt["state"]) == (1, "failed")


def test_a_create_a_send_and_a_delete_all_replay_once_the_session_is_gone(crew, yard):
    def all_three():
        return [
            yard.ok("agent", "create", "w", "--kind", "plain", "--worktree", "fix", "--request-id", "create"),
            crew.ask("w", "once", "--request-id", "send"),
            yard.json("agent", "delete", "w", "--request-id", "delete"),
        ]

    make_repository(yard.project)
    assert all_three() == all_three()
    assert (yard.json("agent", "list"), crew.count("once"), crew.receipt("create")[0]) == ([], 1, 0)


@pytest.mark.parametrize("receiver", ["first", "second"])
def test_a_handoff_under_an_id_that_has_expired_is_delivered(crew, yard, receiver):
    def hand_on(text, to):
        crew.ask("writer", f"[[say: {text}]]")
        yard.ok("handoff", "--from", "writer", "--to", to, "--wait", "--no-input", "--request-id", "A")

    yard.env["PIPEYARD_KEEP_SECONDS"] = "3"
    for name in ("writer", "first", "second"):
        crew.hire(name=name)
    hand_on("old news", "first")
    sent = time.time()
    wait_for(lambda: time.time() > sent + 3)
    yard.ok("down")  # the next supervisor prunes as it starts
    hand_on("fresh news", receiver)
    assert yard.json("agent", "read", receiver)[-1]["turn"]["text"].endswith("fresh news")


def test_the_receipt_of_a_running_turn_has_an_exit_code_of_its_own(crew):
    crew.occupy(crew.hire(), "--request-id", "A")
    code, receipt = crew.receipt("A")
    assert (code, receipt["state"]) == (4, "running")


def test_an_id_is_for_one_repository_and_not_for_a_session_of_the_same_name_in_another(crew, yard):
    elsewhere = yard.write(yard.folder / "elsewhere/.git/HEAD", "").parents[1]
    crew.hire(name="w"), crew.hire(name="w", cwd=elsewhere)
    crew.ask("w", "hi", "--request-id", "A")
    assert "REQUEST_ID_CONFLICT" in yard.fails(
        1, "agent", "send", "w", "hi", "--request-id", "A", cwd=elsewhere
    )
