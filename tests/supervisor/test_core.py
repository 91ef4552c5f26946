"""The core under random events, with a model of the store and of the workers around it."""

import random
from collections import Counter

import pytest

from pipeyard.bus import wire
from pipeyard.bus.wire import Error, Request, Route, Ticket
from pipeyard.supervisor import instructions as do
from pipeyard.supervisor.core import Core
from pipeyard.supervisor.policy import Policy
from pipeyard.supervisor.state import Holder, Receipt, Vitals

ROUTES = [Route("a", "k", "a", concurrency=2, revive=True), Route("b", "k", "b", idle=5, max_rss=9)]


class World:
    """Plays the server, the store and the workers, and checks the guarantees as it goes."""

    def __init__(self, seed=0, policy=Policy(max_queued=6, max_inflight=8)):  # noqa: B008
        self.rng, self.policy, self.now = random.Random(seed), policy, 0.0
        self.receipts, self.generations, self.claims = {}, Counter(), {}
        self.runs = Counter()  # by the payload, which names the ticket, or else the request
        self.last_id = self.epoch = 0
        self.boot()

    def boot(self):
        self.core = Core(self.policy, self.generations.__getitem__, self.rng)
        self.epoch += 1
        self.open = {}  # each unanswered request's deadline
        self.answers = {}
        self.alive, self.stopping, self.inboxes, self.ghosts = {}, [], {}, []
        self.log, self.exited, self.dead_peers = [], False, set()
        for route, owner in self.claims.values():
            self.feed(self.core.restore, route, owner)

    def feed(self, event, *arguments, **keywords):
        event(self.now, *arguments, **keywords)
        while batch := self.core.take():
            self.log += batch
            for instruction in batch:
                self.perform(instruction)

    def perform(self, instruction):
        match instruction:
            case do.Send(peer, wire.Reply() as reply, frames):
                assert (peer, reply.id) in self.open, "answered twice, or never asked"
                assert list(frames) != [b"stale"], "a stale generation was believed"
                del self.open[peer, reply.id]
                self.answers[reply.id] = (reply, frames)
            case do.Dispatch(peer, request, frames, ticket, dispatches):
                if ticket:
                    self.receipts[ticket.caller, ticket.id] = Receipt(ticket.digest, dispatches)
                if peer in self.dead_peers:
                    return self.core.undelivered(self.now, request.id, None)
                self.inboxes[peer][request.id] = (request, frames[0])
            case do.Settle(ticket, frames, error):
                key = (ticket.caller, ticket.id)
                self.receipts[key] = Receipt(ticket.digest, self.receipts[key].dispatches, frames, error)
            case do.Withdraw(ticket):
                left = self.receipts.pop((ticket.caller, ticket.id)).dispatches - 1
                if left:
                    self.receipts[ticket.caller, ticket.id] = Receipt(ticket.digest, left)
            case do.Spawn(route, generation):
                assert route.key not in self.alive and route.key not in self.claims, "two owners"
                assert generation > self.generations[route.key]
                self.generations[route.key] = self.alive[route.key] = generation
            case do.Own(route, generation, owner):
                self.claims.pop(route.key, None)
                if owner:
                    assert route.key not in self.alive, "two owners"
                    assert generation > self.generations[route.key]
                    self.generations[route.key], self.claims[route.key] = generation, (route, owner)
            case do.Stop(key, generation):
                self.stopping.append((key, generation))
                self.ghosts.append((key, generation))
            case do.Exit():
                assert not self.alive
                self.exited = True
        return None

    def peer(self, key, generation=None):
        return f"{key}-{self.epoch}-{generation or self.generations[key]}".encode()

    def say(self, key, message, frames=(), generation=None):
        message.generation = generation or self.generations[key]
        self.feed(self.core.received, self.peer(key, generation), message, frames)

    def request(self, route=ROUTES[0], op="write", ticket=None, timeout=5, peer=b"c0/x", **options):
        self.last_id += 1
        ticket = ticket and Ticket("local", ticket, op)
        payload = f"{op}:{ticket.id if ticket else self.last_id}".encode()
        self.open[peer, self.last_id] = float("inf") if options.get("standing") else self.now + timeout
        receipt = ticket and self.receipts.get((ticket.caller, ticket.id))
        message = Request(self.last_id, op, route, timeout, ticket, **options)
        self.feed(self.core.received, peer, message, [payload], receipt)
        return self.last_id

    def hello(self, key="a"):
        self.inboxes.setdefault(self.peer(key), {})
        self.say(key, wire.Hello(key, repeatable=frozenset({"read"})))

    def count_runs(self, key):
        """Whatever a worker has received may have run, unless it says that it has not."""
        for request, payload in self.inboxes.get(self.peer(key), {}).values():
            self.ran(request, payload)
        self.inboxes[self.peer(key)] = {}

    def ran(self, request, payload):
        self.runs[payload] += 1
        assert request.standing or self.runs[payload] <= (2 if request.op == "read" else 1), payload

    def answer(self, key="a"):
        if inbox := self.inboxes.get(self.peer(key)):
            request, payload = inbox.pop(self.rng.choice(list(inbox)))
            self.ran(request, payload)
            self.say(key, wire.Reply(request.id), [payload])

    def crash(self, key="a", killed=True):
        self.count_runs(key)
        self.feed(self.core.exited, key, self.generations[key], "it died", killed=killed)

    def leave(self, key):
        inbox = self.inboxes.get(self.peer(key), {})
        if (key, self.generations[key]) in self.ghosts or not self.core.fleet.by_peer.get(self.peer(key)):
            return
        for id in [id for id in inbox if id in self.core.calls.by_id and self.rng.random() < 0.5]:
            del inbox[id]
        started = frozenset(inbox)
        self.count_runs(key)
        self.say(key, wire.Leave(key, started, Error("X", "the server died")))

    def clear(self):
        while self.stopping:
            key, generation = self.stopping.pop()
            self.count_runs(key)
            del self.alive[key]
            self.feed(self.core.cleared, key, generation)

    def wait(self, seconds):
        end = self.now + seconds
        while self.core.next_tick <= end:
            self.now = max(self.now, self.core.next_tick)
            self.feed(self.core.tick)
            assert all(deadline > self.now for deadline in self.open.values()), "a deadline passed unanswered"
        self.now = end

    def haunt(self):
        """An old generation answers whatever is in flight, and claims to be ready."""
        for key, generation in self.ghosts[-3:]:
            before = len(self.log)
            for message in [
                wire.Hello(key),
                *(wire.Reply(id) for id in self.core.calls.by_id),
                wire.Leave(key),
            ]:
                self.say(key, message, [b"stale"], generation)
            assert len(self.log) == before

    def vanish(self, peer):
        self.open = {caller: deadline for caller, deadline in self.open.items() if caller[0] != peer}
        self.feed(self.core.peer_gone, peer)

    def restart_supervisor(self):
        for key in "ab":
            self.count_runs(key)
        self.boot()

    def claim(self, route, pid):
        self.last_id += 1
        self.open[b"host/x", self.last_id] = float("inf")
        self.feed(self.core.claim, (b"host/x", self.last_id), route, Holder(pid, 0))
        return self.last_id

    def cut(self, key):
        self.count_runs(key)
        self.dead_peers.add(self.peer(key))
        self.request(ROUTES["ab".index(key)], ticket=f"cut{self.last_id}")
        self.feed(self.core.peer_gone, self.peer(key))

    def step(self):
        rng = self.rng
        key, peer, route = rng.choice("ab"), rng.choice([b"c0/x", b"c1/x"]), rng.choice(ROUTES)
        ticket, op = rng.choice([None, f"t{rng.randrange(25)}"]), rng.choice(["write", "write", "read"])
        vitals = Vitals(rng.random() < 0.7, rng.random() < 0.3, rng.randrange(12))
        callers = [caller for caller in self.open if caller[0] == peer]
        actions = [
            (12, lambda: self.request(route, op, ticket, rng.uniform(0, 8), peer, start=rng.random() < 0.9)),
            (1, lambda: self.request(route, "watch", None, 1, peer, standing=True, start=rng.random() < 0.5)),
            (8, lambda: self.generations[key] and self.peer(key) not in self.dead_peers and self.hello(key)),
            (10, lambda: self.answer(key)),
            (1, lambda: key in self.alive and self.crash(key, rng.random() < 0.5)),
            (1, lambda: self.leave(key)),
            (5, self.clear),
            (5, lambda: self.wait(rng.expovariate(1))),
            (2, self.haunt),
            (
                2,
                lambda: (
                    callers and self.feed(self.core.received, peer, wire.Cancel(rng.choice(callers)[1]), ())
                ),
            ),
            (0.5, lambda: self.vanish(peer)),
            (0.3, lambda: self.core.fleet.by_peer.get(self.peer(key)) and self.cut(key)),
            (1, lambda: self.feed(self.core.inspected, key, self.generations[key], vitals)),
            (0.5, lambda: self.feed(self.core.release, key, 1)),
            (0.3, lambda: self.claim(route, rng.choice([7, 8]))),
            (0.1, lambda: self.feed(self.core.drain, 2)),
            (0.3, self.restart_supervisor),
        ]
        rng.choices([action for _, action in actions], [weight for weight, _ in actions])[0]()
        if self.exited:
            assert all(deadline == float("inf") for deadline in self.open.values())
            self.restart_supervisor()

    def error(self, id):
        return self.answers[id][0].error

    def state(self, key="a"):
        return self.core.fleet.workers[key].state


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
    monkeypatch.setattr("pipeyard.supervisor.calls.Calls.recognise", lambda *_: False)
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
