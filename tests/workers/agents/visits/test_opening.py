"""`pipeyard agent open`, with the stand-in at a real terminal."""

import signal

import pytest

from support import wait_for
from support.agents import STAND_IN, stand_in
from support.crew import Crew
from support.guests import own_supervisor, shared_supervisor

pytestmark = shared_supervisor("opening terminals")

GREETING = "stand-in has the conversation"


@pytest.fixture
def crew(yard):
    """Its stand-ins keep their conversations where the supervisor looks for them."""
    yard.env["STAND_IN_FOLDER"] = str(yard.folder / "stand-in")
    return Crew(yard)


@pytest.fixture
def name(crew):
    crew.ask(name := crew.hire(), "first")
    return name


@pytest.fixture
def knock(yard, terminal):
    return lambda name, *flags: terminal(yard.command, "agent", "open", name, *flags)


@pytest.fixture
def visit(knock):
    def visit(name):
        (opened := knock(name)).shows(GREETING)
        return opened

    return visit


def tell(opened, text):
    opened.enter(text)
    opened.shows(f"got: {text}")


def leave(opened):
    opened.press("C-d")
    opened.ends()


def hand_on(yard, name):
    return yard.run("handoff", "--from", name, "--to", "box")


def test_the_queue_is_held_for_a_visit_and_goes_on_with_what_was_said(crew, name, visit):
    opened = visit(name)
    crew.send(name, "[[history]]")
    held = crew.yard.run("agent", "wait", name)
    assert held.code == 4 and f"process {opened.pid}" in held.err
    tell(opened, "marzipan")
    assert not crew.row(name)["live"] and crew.row(name)["hold"] == "visit"
    leave(opened)
    assert crew.yard.ok("agent", "wait", name) == "first\nmarzipan\n"


def test_read_marks_the_visit_between_its_turns(crew, name, visit):
    leave(visit(name))
    wait_for(lambda: "The owner left" in crew.yard.ok("agent", "read", name))
    crew.ask(name, "second")
    story = crew.yard.ok("agent", "read", name)
    places = [story.index(text) for text in ("done after", "opened its own terminal", "owner left", "second")]
    assert places == sorted(places)


def test_list_shows_a_visit_with_nothing_queued_and_health_is_not_troubled(crew, name, visit):
    opened = visit(name)
    assert f"process {opened.pid}" in crew.yard.ok("agent", "list")
    crew.send(name, "later")
    crew.await_hold(name, "visit")
    crew.yard.ok("health")


def test_a_running_turn_finishes_first_and_the_next_does_not_begin(crew, name, knock):
    gate = crew.occupy(name)
    crew.send(name, "next")
    opened = knock(name)
    opened.shows("first finishes its work")
    gate.touch()
    opened.shows(GREETING)
    assert crew.states(name) == ["done", "done", "waiting"]


def test_ctrl_c_while_waiting_leaves_no_hold_and_no_mark(crew, name, knock):
    gate = crew.occupy(name)
    (opened := knock(name)).shows("first finishes its work")
    opened.press("C-c")
    opened.ends()
    gate.touch()
    assert crew.ask(name, "[[say: on]]") == "on"
    assert "terminal" not in crew.yard.ok("agent", "read", name)


def test_the_hold_ends_when_the_terminal_is_killed(crew, name, visit):
    opened = visit(name)
    crew.send(name, "[[say: on]]")
    crew.yard.process(opened.pid).send_signal(signal.SIGKILL)
    opened.ends()
    assert crew.yard.ok("agent", "wait", name) == "on\n"


@own_supervisor
def test_the_hold_outlives_a_crash_of_the_supervisor(crew, name, visit):
    opened = visit(name)
    crew.send(name, "[[history]]")
    crew.yard.supervisor().kill()
    crew.yard.ok("up")
    crew.await_hold(name, "visit")
    tell(opened, "marzipan")
    leave(opened)
    wait_for(lambda: crew.states(name) == ["done", "done"])
    assert crew.turns(name)[-1]["answer"] == "first\nmarzipan"


@own_supervisor
def test_a_visit_that_ended_while_pipeyard_was_down_holds_nothing(crew, name, visit):
    opened = visit(name)
    crew.yard.ok("down")
    tell(opened, "still here")
    leave(opened)
    assert crew.ask(name, "[[history]]") == "first\nstill here"
    assert "closed while Pipeyard was down" in crew.yard.ok("agent", "read", name)


@own_supervisor
def test_a_turn_that_waits_for_a_limit_is_not_waited_for_and_is_held_too(crew, name, visit):
    crew.send(name, "[[limit: 3600]] [[say: through]]")
    crew.await_hold(name, "limit")
    opened = visit(name)
    crew.yard.ok("agent", "resume", name)
    crew.await_hold(name, "visit")
    assert crew.count("[Pipeyard]") == 0
    leave(opened)
    assert crew.yard.ok("agent", "wait", name) == "through\n"


def test_a_lost_login_is_tried_again_after_a_visit(crew, name, visit):
    trouble = crew.trouble("login")
    crew.send(name, "[[say: through]]")
    crew.await_hold(name, "login")
    opened = visit(name)
    trouble.unlink()
    leave(opened)
    wait_for(lambda: crew.states(name) == ["done", "done"])


def test_resume_does_not_end_a_visit(crew, name, visit):
    visit(name)
    crew.send(name, "later")
    crew.await_hold(name, "visit")
    assert "It is still held" in crew.yard.run("agent", "resume", name).err
    assert crew.count("later") == 0


def test_stop_takes_back_the_queue_and_leaves_the_terminal_alone(crew, name, visit):
    opened = visit(name)
    crew.send(name, "later")
    assert crew.yard.ok("agent", "stop", name) == "later\n"
    tell(opened, "still here")


def test_a_session_is_not_deleted_under_its_visitor(crew, name, visit):
    opened = visit(name)
    refused = crew.yard.run("agent", "delete", name)
    assert refused.code and f"process {opened.pid}" in refused.err
    leave(opened)
    crew.yard.ok("agent", "delete", name)


def test_there_is_one_visitor_at_a_time(crew, name, visit, knock):
    first = visit(name)
    (second := knock(name)).shows(f"process {first.pid}")
    second.ends()
    assert crew.row(name)["hold"] == "visit"
    leave(first)
    visit(name)


def test_a_handoff_takes_no_answer_during_a_visit_nor_one_that_a_visit_has_outdated(crew, name, visit):
    opened = visit(name)
    assert "open in its own terminal" in hand_on(crew.yard, name).err
    tell(opened, "change it all")
    leave(opened)
    refused = hand_on(crew.yard, name)
    assert refused.code and "outside Pipeyard" in refused.err
    crew.ask(name, "[[say: fresh]]")
    assert "fresh" in hand_on(crew.yard, name).out


def test_a_visit_in_which_nothing_is_said_leaves_the_answer_good(crew, name, visit):
    leave(visit(name))
    crew.yard.ok("handoff", "--from", name, "--brief")
    assert "got: first" in hand_on(crew.yard, name).out


def test_wait_warns_that_its_answer_is_from_before_a_visit(crew, name, visit):
    leave(visit(name))
    assert "since this turn" in crew.yard.run("agent", "wait", name).err


@own_supervisor
def test_after_a_visit_an_answer_that_cannot_be_checked_is_not_handed_on(crew, visit):
    del crew.yard.env["STAND_IN_FOLDER"]
    crew.ask(name := crew.hire(), "first")
    leave(visit(name))
    assert "outside Pipeyard" in hand_on(crew.yard, name).err


@own_supervisor
def test_the_terminal_has_the_sessions_folder_and_variables_and_the_persons_terminal(crew, visit):
    yard, folder = crew.yard, crew.yard.project / "sub"
    folder.mkdir()
    yard.configure(agents={"own": stand_in(OF_KIND="kind")})
    of_session = {"STAND_IN_KEY": "sk-of-the-session", "TERM": "dumb", "CI": "true"}
    name = crew.hire("--dir", folder, kind="own", env=of_session)
    crew.ask(name, "first", env=of_session)
    yard.env |= {"STAND_IN_KEY": "sk-of-the-person", "OF_PERSON": "1"}
    process = yard.process(visit(name).pid)
    env = process.environ()
    assert (process.cwd(), env["STAND_IN_KEY"], env["OF_KIND"]) == (str(folder), "sk-of-the-session", "kind")
    assert env["TERM"] != "dumb" and env["TMUX"] and not {"CI", "OF_PERSON"} & set(env)
    assert "sk-of" not in " ".join(process.cmdline())
    files = [path for path in (yard.folder / "yard").rglob("*") if path.is_file()]
    assert not [path for path in files if b"sk-of" in path.read_bytes()]


@own_supervisor
def test_a_key_that_a_restart_has_lost_comes_from_the_visitor(crew, knock, visit):
    key = {"STAND_IN_KEY": "sk-of-the-session"}
    crew.ask(name := crew.hire(), "first", env=key)
    crew.yard.ok("down")
    knock(name).shows("needs STAND_IN_KEY")
    crew.yard.env |= key
    assert crew.yard.process(visit(name).pid).environ()["STAND_IN_KEY"] == key["STAND_IN_KEY"]


def test_it_needs_a_terminal(crew, name):
    assert "needs a terminal" in crew.yard.fails(2, "agent", "open", name)


@pytest.mark.parametrize("variable", ["PIPEYARD_SESSION", "PIPEYARD_AS"])
def test_only_the_owner_opens(crew, name, knock, variable):
    crew.yard.configure(profiles={"helper": {"allow": ["*"]}})
    crew.yard.env[variable] = crew.row(name)["id"] if variable == "PIPEYARD_SESSION" else "helper"
    knock(name).shows("acts as the owner")


def test_a_session_that_was_never_prompted_has_nothing_to_open(crew, knock):
    knock(crew.hire()).shows("has no conversation yet")


@pytest.mark.parametrize(
    ("entry", "problem"),
    [
        (None, "kind of agent"),
        ({"command": ["sh", "-c", "exit"]}, "does not know how"),
        ({"command": ["./gone/gemini", "--acp"]}, "which was not found"),
    ],
)
def test_a_kind_that_cannot_be_opened_says_why_and_holds_nothing(crew, knock, entry, problem):
    crew.yard.configure(agents={"own": stand_in()})
    crew.ask(name := crew.hire(kind="own"), "first")
    crew.yard.configure(agents={"own": entry} if entry else {})
    knock(name).shows(problem)
    assert (crew.row(name)["hold"], crew.row(name)["live"]) == (None, True)


def test_a_conversation_that_changed_outside_is_reloaded_with_a_notice(crew, name):
    outside = [*STAND_IN, "--resume", crew.row(name)["conversation"]]
    assert "got: marzipan" in crew.yard.ok(program=outside, stdin="marzipan\n")
    done = crew.yard.run("agent", "send", name, "[[history]]", "--wait")
    assert done.out == "first\nmarzipan\n" and "changed outside Pipeyard" in done.err
    assert crew.yard.run("agent", "send", name, "again", "--wait").err == ""
    assert len({prompt["pid"] for prompt in crew.received()[-2:]}) == 1
