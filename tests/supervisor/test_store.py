import os
import time

import msgspec
import pytest

from pipeyard.bus.system import limits, paths, processes
from pipeyard.bus.system.database import Database
from pipeyard.bus.wire import Route, Ticket
from pipeyard.supervisor import spawner
from pipeyard.supervisor.core.state import Receipt
from pipeyard.supervisor.migrations import MIGRATIONS
from pipeyard.supervisor.store import Store


def receipt():
    return Receipt("digest", 1, target="target", op="op", created=time.time())


def test_over_the_size_limit_old_outcomes_go_but_their_receipts_stay(monkeypatch):
    monkeypatch.setattr(limits, "_read", {"KEEP_BYTES": 2500})
    store = Store()
    for id in "abc":
        store.record(ticket := Ticket("local", id, "digest"), receipt(), 1)
        store.settle(ticket, [b"x" * 1000], None)
    store.prune(set())
    assert store.find("local", "a").error.code == "RECEIPT_EXPIRED"
    assert [store.find("local", id).frames for id in "bc"] == [[b"x" * 1000]] * 2


def test_old_receipts_expire_and_a_forgotten_keys_generations_still_grow(monkeypatch):
    store = Store()
    store.record(Ticket("local", "a", "digest"), receipt(), 1)
    store.place(Route("key", "kind", "name", config=b"a secret"), 41, None)
    later = time.time() + 8 * 86400
    monkeypatch.setattr(time, "time", lambda: later)
    store.prune(set())
    store.close()
    store = Store()
    assert store.find("local", "a") is None
    assert store.last_generation("key") == 41


def test_a_large_outcome_is_a_file_that_replays_and_goes_with_its_receipt(monkeypatch):
    store, ticket, frames = Store(), Ticket("local", "a", "digest"), [b"{}", os.urandom(2 << 20), b""]
    store.record(ticket, receipt(), 1)
    store.outcomes.save_frames(ticket, frames)
    store.settle(ticket, frames, None)
    store.prune(set())
    assert list(map(bytes, store.find("local", "a").frames)) == frames
    monkeypatch.setattr(limits, "_read", {"KEEP_BYTES": 1 << 20})
    store.prune(set())
    assert store.find("local", "a").error.code == "RECEIPT_EXPIRED"
    assert not os.listdir(paths.state_dir("outcomes"))


@pytest.mark.parametrize(("step", "holds"), [(0, True), (5, True), (-30 * 86400, False)])
def test_a_claim_of_the_first_release_holds_unless_its_pid_is_clearly_anothers(step, holds):
    released = Database("supervisor.db", MIGRATIONS[:1])
    route, pid = msgspec.msgpack.encode(Route("key", "pi", "name")), os.getpid()
    with released.writing() as db:
        db.execute(
            "INSERT INTO places VALUES ('key', 1, 0, ?, ?, ?)", (pid, processes.start_time(pid) + step, route)
        )
    released.close()
    ((_, owner),) = Store().claims()
    assert spawner.inspect(pid, owner).alive == holds
