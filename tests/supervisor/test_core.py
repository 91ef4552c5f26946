"""The core under random events, with a model of the store and of the workers around it."""

import math

import pytest

from pipeyard.bus import wire
from pipeyard.bus.wire import Route
from pipeyard.supervisor.core.state import Vitals, Watcher
from support.core_model import ROUTES, World


@pytest.mark.parametrize("block", range(10))
def test_guarantees_hold_under_random_events(block):
    for seed in range(block * 30, block * 30 + 30):
        world = World(seed)
        for _ in range(400):
            world.step()
        world.wait(10)
        assert all(deadline == float("inf") for deadline in world.open.values())
        assert world.runs


def test_the_model_notices_a_core_that_forgets_its_receipts(monkeypatch):
    monkeypatch.setattr("pipeyard.supervisor.core.calls.Calls.recognise", lambda *_: False)
    world = World()
    world.request(ticket="t")
    world.hello()
    world.answer()
    world.request(ticket="t")
    with pytest.raises(AssertionError, match="write:t"):
        world.answer()


def test_a_lost_write_is_unknown_and_a_lost_read_is_retried_once():
    world = World()
    write, read = world.request(timeout=60), world.request(op="read", timeout=60)
    world.hello()
    world.crash()
    assert world.error(write).code == "OUTCOME_UNKNOWN"
    assert read not in world.answers
    world.clear()
    world.wait(1)
    world.hello()
    world.crash()
    assert world.error(read).code == "OUTCOME_UNKNOWN"


def test_backoff_grows_until_the_fifth_failure_and_a_call_after_the_cool_down_tries_again():
    world, waits = World(), []
    world.request()
    for _ in range(5):
        world.crash(killed=False)
        waits.append(world.core.fleet.workers["a"].next_try - world.now)
        world.clear()
        world.wait(waits[-1] + 0.01 if len(waits) < 5 else 1)
    assert waits == sorted(set(waits))
    assert world.state() == "failed"
    assert world.error(world.request()).code == "WORKER_FAILED"
    world.wait(60)
    assert world.state() == "failed"
    world.request()
    assert world.state() == "starting"


def test_stable_uptime_resets_the_failures():
    world = World()
    world.request()
    world.crash()
    world.clear()
    world.wait(1)
    world.hello()
    assert world.core.fleet.workers["a"].failures == 1
    for _ in range(11):
        world.wait(1)
        world.say("a", wire.Pong())
    assert world.core.fleet.workers["a"].failures == 0


def test_a_silent_worker_is_left_alone_while_a_call_has_time_left():
    world = World()
    call = world.request(timeout=100)
    world.hello()
    world.wait(99)
    assert world.state() == "unresponsive"
    world.wait(3)
    assert world.error(call).code == "DEADLINE"
    assert world.state() == "stopping"


def test_full_queues_answer_busy_and_name_their_limit():
    world = World()
    ids = [world.request() for _ in range(7)]
    assert list(world.answers) == ids[-1:]
    assert "PIPEYARD_MAX_QUEUED" in world.error(ids[-1]).message
    ids = [world.request(ROUTES[1]) for _ in range(3)]
    assert world.error(ids[-1]).code == "BUSY"
    assert "PIPEYARD_MAX_INFLIGHT" in world.error(ids[-1]).message


def test_a_claim_waits_for_our_worker_and_blocks_a_second_writer_across_a_restart():
    world = World()
    world.request(timeout=60)
    world.hello()
    claim = world.claim(ROUTES[0], 7)
    assert claim not in world.answers
    world.answer()
    world.clear()
    assert world.answers[claim][1] == [b'{"generation":2}']
    world.restart_supervisor()
    assert world.error(world.claim(ROUTES[0], 8)).code == "OWNER_STILL_ALIVE"
    call = world.request(timeout=60)
    world.wait(5)
    assert world.error(call).code == "LIVE_OWNER_UNREACHABLE"
    world.feed(world.core.inspected, "a", 2, Vitals(alive=False))
    world.request()
    assert world.alive == {"a": 3}


@pytest.mark.parametrize("fails_first", [True, False])
def test_an_edited_entrys_failures_end_with_it_even_if_it_was_starting(fails_first):
    world = World()
    world.request(Route("a", "k", "s", revive=True, family="f", revision="old"))
    steps = [lambda: (world.crash(killed=False), world.clear())]
    steps.insert(fails_first, lambda: world.request(Route("b", "k", "s", family="f", revision="new")))
    for step in steps:
        step()
    assert (world.state("a"), world.state("b")) == ("stopped", "starting")


def after_a_failed_start(route):
    world = World()
    world.request(route)
    world.crash(killed=False)
    world.clear()
    return world


def test_a_failed_start_is_not_forgotten_with_time():
    world = after_a_failed_start(Route("a", "k", "s", family="f"))
    world.wait(1300)
    assert world.state("a") == "failed"


def test_a_failed_start_is_not_forgotten_when_its_client_leaves_during_the_next_try():
    world = after_a_failed_start(Route("a", "k", "s", revive=True, family="f", client="c0"))
    world.wait(1)
    assert world.state("a") == "starting"
    world.vanish(b"c0/x")
    world.clear()
    assert world.state("a") == "failed"


def test_a_failed_start_is_not_forgotten_when_its_processes_outlast_the_backoff():
    world = World()
    world.request(Route("a", "k", "s", family="f"))
    world.crash(killed=False)
    world.wait(2)
    world.clear()
    assert world.state("a") == "failed"


def test_a_failed_start_is_not_forgotten_when_the_next_try_is_killed():
    route = Route("a", "k", "s", family="f")
    world = after_a_failed_start(route)
    world.wait(2)
    world.request(route, timeout=0.01)
    world.crash(killed=True)
    world.clear()
    world.wait(10)
    assert world.state("a") == "failed"


def test_a_failed_start_ends_with_the_next_start_of_that_server_for_any_caller():
    world = after_a_failed_start(Route("a", "k", "s", family="f"))
    world.wait(2)
    world.request(Route("b", "k", "s", family="f"))
    assert world.state("a") == "stopped"


def test_a_start_in_another_project_says_nothing_of_a_failed_one():
    world = after_a_failed_start(Route("a", "k", "s", family="f", scope="/one"))
    world.wait(2)
    world.request(Route("b", "k", "s", family="f", scope="/two"))
    assert world.state("a") == "failed"


def test_a_restart_is_answered_even_if_the_worker_is_stopped_meanwhile():
    world = World()
    world.request()
    world.hello()
    key, waiter = ROUTES[0].key, (b"c0/x", 99)
    world.open[waiter] = math.inf
    world.feed(world.core.restart, Watcher(waiter, wire.Request(waiter[1], "restart"), []), ROUTES[0])
    world.feed(world.core.release, key, 0)
    world.clear()
    assert world.error(99).code == "NOT_RUNNING"
