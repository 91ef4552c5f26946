import time

from pipeyard.bus.system import limits
from pipeyard.bus.wire import Route, Ticket
from pipeyard.supervisor.store import Store


def test_over_the_size_limit_old_outcomes_go_but_their_receipts_stay(monkeypatch):
    monkeypatch.setattr(limits, "_read", {"KEEP_BYTES": 2500})
    store = Store()
    for id in "abc":
        store.record(ticket := Ticket("local", id, "digest"), 1, "target", "op", 1)
        store.settle(ticket, [b"x" * 1000], None)
    store.prune(set())
    assert store.find("local", "a")[0].error.code == "RECEIPT_EXPIRED"
    assert [store.find("local", id)[0].frames for id in "bc"] == [[b"x" * 1000]] * 2


def test_old_receipts_expire_and_a_forgotten_keys_generations_still_grow(monkeypatch):
    store = Store()
    store.record(Ticket("local", "a", "digest"), 1, "target", "op", 1)
    store.place(Route("key", "kind", "name", config=b"a secret"), 41, None)
    later = time.time() + 8 * 86400
    monkeypatch.setattr(time, "time", lambda: later)
    store.prune(set())
    store.close()
    store = Store()
    assert store.find("local", "a") is None
    assert store.last_generation("key") == 41
