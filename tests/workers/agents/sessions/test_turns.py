"""Turns of a stand-in agent, from the shell."""

import json

import pytest

from support import wait_for

pytestmark = pytest.mark.xdist_group("turns")


@pytest.fixture
def yard(crew):
    return crew.yard


def test_send_with_wait_prints_the_answer(crew):
    assert crew.ask(crew.hire(), "hello") == "agent got: hello"


def test_the_prompt_may_come_on_standard_input(crew, yard):
    assert yard.ok("agent", "send", crew.hire(), "--wait", stdin="piped") == "agent got: piped\n"


def test_prompts_queue_behind_a_busy_turn_and_go_in_order(crew, yard):
    name = crew.hire()
    gate = crew.occupy(name)
    assert [crew.send(name, f"in line {n}")["state"] for n in range(3)] == ["queued"] * 3
    assert crew.row(name)["queued"] == 3 and not crew.count("in line")
    gate.touch()
    assert yard.ok("agent", "wait", name) == "agent got: in line 2\n"
    assert crew.prompts()[-3:] == [f"in line {n}" for n in range(3)]


@pytest.mark.parametrize(
    ("directive", "state", "code", "status"),
    [
        ("[[say: half]] [[cut]]", "cut", "TURN_CUT", 1),
        ("[[fail: no credit]]", "failed", "TURN_FAILED", 1),
        ("[[crash]]", "interrupted", "OUTCOME_UNKNOWN", 3),
    ],
)
def test_send_wait_and_receipt_agree_on_an_outcome(crew, yard, directive, state, code, status):
    name = crew.hire()
    sent = yard.run("agent", "send", name, directive, "--wait", "--request-id", name)
    assert (sent.code, code in sent.err) == (status, True)
    assert yard.run("agent", "wait", name).code == status
    exit_code, receipt = crew.receipt(name)
    assert (exit_code, receipt["state"], crew.row(name)["last_turn"]) == (status, state, state)
    assert state in yard.ok("logs", name)


def test_a_request_id_sends_once_and_reattaches(crew, yard):
    name = crew.hire()
    assert crew.ask(name, "just once", "--request-id", "once") == crew.ask(
        name, "just once", "--request-id", "once"
    )
    assert yard.ok("agent", "send", name, "--request-id", "once", "--wait") == "agent got: just once\n"
    assert crew.count("just once") == 1


def test_a_request_id_with_another_text_or_session_is_a_conflict(crew, yard):
    name = crew.hire()
    crew.ask(name, "first", "--request-id", "taken")
    assert "REQUEST_ID_CONFLICT" in yard.fails(1, "agent", "send", name, "second", "--request-id", "taken")
    assert "REQUEST_ID_CONFLICT" in yard.fails(
        1, "agent", "send", crew.hire(), "first", "--request-id", "taken"
    )


def test_stop_ends_the_turn_and_returns_what_was_queued(crew, yard):
    name = crew.hire()
    crew.occupy(name)
    crew.send(name, "never one"), crew.send(name, "never two")
    assert yard.ok("agent", "stop", name) == "never one\n\nnever two\n"
    assert crew.states(name) == ["stopped"] * 3
    assert crew.ask(name, "after") == "agent got: after" and not crew.count("never ")


def test_steering_joins_the_running_turn(crew, yard):
    name = crew.hire()
    gate = crew.occupy(name)
    crew.send(name, "go left", "--steer")
    wait_for(lambda: crew.count("go left"))
    gate.touch()
    yard.ok("agent", "wait", name)
    assert crew.states(name) == ["done", "done"]


def test_an_agent_that_cannot_be_steered_gets_the_text_next_and_the_sender_is_told(crew, yard):
    name = crew.hire(kind="stiff")
    gate = crew.occupy(name)
    crew.send(name, "go right", "--steer")
    wait_for(lambda: yard.json("agent", "read", name)[-1]["turn"]["notices"])
    gate.touch()
    done = yard.run("agent", "wait", name)
    assert done.out == "agent got: go right\n" and "could not be steered" in done.err


def test_a_wait_that_runs_out_says_that_the_turn_goes_on(crew, yard):
    name = crew.hire()
    gate = crew.occupy(name)
    assert "still running" in yard.fails(124, "agent", "wait", name, "--timeout", 1)
    gate.touch()
    assert yard.ok("agent", "wait", name) == "through\n"


def test_wait_any_returns_the_session_that_has_finished(crew, yard):
    slow, quick = crew.hire(), crew.hire()
    gate = crew.occupy(slow)
    crew.send(quick, "quick")
    assert [rested["session"] for rested in yard.json("agent", "wait", slow, quick, "--any")] == [quick]
    gate.touch()


def test_watch_streams_text_and_tool_calls(crew, yard):
    name = crew.hire()
    gate = yard.folder / "watched"
    crew.send(name, f"[[say: early]] [[wait: {gate}]] [[run: echo ran]]")
    watcher = yard.start("agent", "watch", name, "--json")
    events = map(json.loads, watcher.stdout)
    assert [(event["type"], event["text"][:5]) for event in (next(events), next(events))] == [
        ("prompt", "[[say"),
        ("text", "early"),
    ]
    gate.touch()
    rest = list(iter(lambda: next(events)["type"], "end"))
    watcher.kill()
    assert "tool" in rest


def test_read_shows_senders_and_failed_tools(crew, yard):
    name = crew.hire()
    crew.ask(name, "[[run: echo broken; exit 3]]")
    story = yard.ok("agent", "read", name)
    assert f"owner to {name}" in story and "[tool failed]" in story and "done after" in story


def test_an_agent_that_cannot_start_fails_the_turn_with_its_reason(crew, yard):
    error = yard.fails(1, "agent", "send", crew.hire(kind="locked"), "hello", "--wait")
    assert "did not start" in error and "Authentication required" in error
    assert "next start" not in error


def test_a_session_resumes_its_conversation_after_an_idle_stop(crew, yard):
    name = crew.hire()
    crew.ask(name, "remember me", env={"PIPEYARD_AGENT_IDLE_MS": "100"})
    wait_for(lambda: not crew.row(name)["live"])
    assert "remember me" in crew.ask(name, "[[history]]")


def test_status_shows_a_sessions_name_folder_and_work(crew, yard):
    name = crew.hire()
    gate = crew.occupy(name)
    rows = [line.split()[:3] for line in yard.ok("status").splitlines()]
    assert [name, str(yard.project), "[[wait:"] in rows
    gate.touch()


def test_no_environment_is_stored(crew, yard):
    crew.ask(crew.hire(), "hello", env={"API_KEY": "hunter2-not-on-disk"})
    assert not [
        path
        for path in yard.state.rglob("*")
        if path.is_file() and b"hunter2-not-on-disk" in path.read_bytes()
    ]
