"""What one caller does to the supervisor costs only that caller."""

import json
import os
import signal
import sqlite3
import time
from contextlib import closing, contextmanager, suppress

import psutil
import pytest

from pipeyard.bus import wire
from pipeyard.bus.wire import Route, Ticket
from support import flaky, gone, wait_for
from support.servers import odd

PLACE = Route("place", "pi", "place")
TICKET = Ticket("local", "once", "digest")


@pytest.fixture
def worker(yard, connect):
    yard.ok("up")
    return connect().serve(PLACE)


@contextmanager
def store_locked(yard):
    with closing(sqlite3.connect(yard.state / "supervisor.db", isolation_level=None)) as db:
        db.execute("BEGIN IMMEDIATE")
        yield


def test_a_release_is_answered_only_once_it_has_been_logged_and_announced(connect, worker):
    """Whoever deletes a session deletes its log next, and a later line would bring the file back."""
    client = connect()
    client.begin(None, b'{"backlog":false}', op="events")
    client.settle()
    client.begin(None, b'{"key":"place"}', op="release")
    first, frames = client.expect(wire.Note, wire.Reply)
    assert isinstance(first, wire.Note) and json.loads(frames[0])["state"] == "stopped"


def test_a_receipt_that_waits_for_the_store_holds_up_only_its_own_client(yard, connect, worker):
    waiting, other = connect(), connect()
    with store_locked(yard):
        waiting.begin(PLACE, b"first", ticket=TICKET)
        waiting.begin(PLACE, b"second")
        waiting.settle()
        other.begin(PLACE, b"unrelated")
        assert worker.expect(wire.Request)[1] == [b"unrelated"]
    assert [worker.expect(wire.Request)[1] for _ in range(2)] == [[b"first"], [b"second"]]


def test_a_request_that_is_cancelled_while_its_receipt_waits_is_never_sent(yard, connect, worker):
    client = connect()
    with store_locked(yard):
        client.send(wire.Cancel(client.begin(PLACE, b"cancelled", ticket=TICKET)))
        client.begin(PLACE, b"next")
        client.settle()
    assert worker.expect(wire.Request)[1] == [b"next"]


def test_a_large_outcome_is_stored_before_its_reply_while_others_are_served(yard, connect, worker):
    client, other, large = connect(), connect(), os.urandom(8 << 20)
    client.begin(PLACE, ticket=TICKET)
    request, _ = worker.expect(wire.Request)
    with store_locked(yard):
        worker.send(wire.Reply(request.id), b"{}", large)
        other.begin(PLACE, b"small")
        worker.answer()
        assert other.expect(wire.Reply)[1] == [b"small"]
        client.send(wire.Ping())
        assert isinstance(client.expect(wire.Pong, wire.Reply)[0], wire.Pong)
    assert client.expect(wire.Reply)[1] == [b"{}", large]
    (supervisor := yard.supervisor()).kill()
    wait_for(lambda: gone(supervisor.pid))
    yard.ok("up")
    reply, frames = connect().ask(PLACE, ticket=TICKET)
    assert reply.replayed and frames == [b"{}", large]


def test_notes_to_a_client_that_does_not_read_give_way_to_its_replies(yard, connect, worker):
    sleeper, supervisor = connect(), yard.supervisor()
    noisy, quiet = sleeper.begin(PLACE), sleeper.begin(PLACE)
    flood, question = (worker.expect(wire.Request)[0].id for _ in range(2))
    before, padding = supervisor.memory_info().rss, bytes(100_000)
    for number in range(3000):
        worker.send(wire.Note(flood), b"%d" % number, padding)
        if number == 1000:
            worker.send(wire.Note(question), b"may I?")
        if number % 100 == 99:
            worker.settle()
    assert supervisor.memory_info().rss - before < 100 << 20
    for id in (flood, question):
        worker.send(wire.Reply(id), b"done")

    notes, replies = {noisy: [], quiet: []}, []
    while len(replies) < 2:
        message, frames = sleeper.expect(wire.Note, wire.Reply, wire.Dismiss)
        if isinstance(message, wire.Note):
            notes[message.id].append(frames[0])
        else:
            replies.append(frames)
    assert replies == [[b"done"]] * 2 and notes[quiet] == [b"may I?"]
    assert notes[noisy][-1] == b"2999" and len(notes[noisy]) < 3000


def test_results_for_a_client_that_does_not_read_are_bounded_and_their_loss_is_said(yard, connect):
    yard.ok("up", env={"PIPEYARD_MAX_MESSAGE_BYTES": str(8 << 20)})
    worker, sleeper = connect().serve(PLACE), connect()
    for _ in range(20):
        sleeper.begin(PLACE)
        worker.answer(bytes(4 << 20))
    worker.settle()
    errors = [sleeper.expect(wire.Reply)[0].error for _ in range(20)]
    assert errors[:8] == [None] * 8
    assert "ran, but its result was dropped" in errors[-1].message and not errors[-1].untouched


def test_an_idle_worker_makes_room(yard):
    yard.env |= {"PIPEYARD_MAX_WORKERS": "4", "PIPEYARD_DIRECT": "1"}
    yard.configure(servers={name: flaky() for name in "abc"})
    for name in "abc":
        yard.ok("tool", name, "where", "--no-input")
    assert yard.ok("run-dynamic", '[{"cmd": "rev"}]', stdin="ab\n") == "ba\n"
    assert [yard.worker(name)["state"] for name in "abc"] == ["stopped", "ready", "ready"]


def test_with_no_idle_worker_a_start_is_refused_and_health_says_so(yard, connect):
    yard.ok("up", env={"PIPEYARD_MAX_WORKERS": "1", "PIPEYARD_DIRECT": "1"})
    connect().serve(PLACE)
    assert "PIPEYARD_MAX_WORKERS" in yard.fails(1, "list")
    health = yard.run("health")
    assert health.code == 1 and "PIPEYARD_MAX_WORKERS" in health.out


def test_a_claim_outlasts_a_step_of_the_clock(yard, connect):
    yard.simulate_macos()
    yard.ok("up")
    assert not connect().claim(PLACE)[0].error
    (yard.folder / "clock-step").write_text("5")
    for _ in range(2):  # the second supervisor has the claim from the store
        # It is refused after some seconds, in each of which the owner is looked at.
        assert connect().ask(PLACE)[0].error.code == "LIVE_OWNER_UNREACHABLE"
        assert connect().claim(PLACE, os.getppid())[0].error.code == "OWNER_STILL_ALIVE"
        assert not connect().claim(PLACE)[0].error
        yard.ok("down")
        yard.ok("up")


def test_time_that_everything_was_stopped_counts_against_no_limit(yard):
    yard.env["PIPEYARD_SCRIPT_SECONDS"] = "15"
    gate = yard.folder / "gate"
    slow = ["sh", "-c", f'touch {yard.project}/starting; exec "$@"', "sh", *odd("--gate", gate)["command"]]
    yard.configure(servers={"slow": {"command": slow, "startup_timeout": 15}, "odd": odd()})
    node = {
        "cmd": "sh",
        "args": ["-c", f"touch began; until [ -e {gate} ]; do sleep .1; done; echo node"],
        "timeout": 15,
    }
    yard.ok("sh", "true", "--no-input")
    yard.ok("run-dynamic", '[{"cmd": "true"}]', "--no-input")
    yard.ok("tool", "odd", "where", "--no-input")
    callers = [
        yard.start("sh", "sleep 3; odd.reflect", "--no-input", "--timeout", 18),
        yard.start("run-dynamic", json.dumps([node]), "--no-input", "--timeout", 18),
        yard.start("tool", "slow", "reflect", "--no-input", "--timeout", 18),
    ]
    yard.worker("script", inflight=1)
    wait_for(lambda: (yard.project / "began").exists() and (yard.project / "starting").exists())
    supervisor = yard.supervisor()
    everyone = [
        *(psutil.Process(caller.pid) for caller in callers),
        supervisor,
        *supervisor.children(recursive=True),
    ]
    for sig, pause in ((signal.SIGSTOP, 19), (signal.SIGCONT, 1)):
        for process in everyone:
            with suppress(psutil.Error):
                process.send_signal(sig)
        time.sleep(pause)  # the passing of time is the input
    gate.touch()
    results = [(done.out.strip(), done.err) for done in map(yard.finish, callers)]
    assert results == [("{}", ""), ("node", ""), ("{}", "")]
