"""A model of the store and of the workers, in which the core runs."""

import random
from collections import Counter

from pipeyard.bus import wire
from pipeyard.bus.wire import Error, Request, Route, Ticket
from pipeyard.supervisor.core import instructions as do
from pipeyard.supervisor.core.machine import Core
from pipeyard.supervisor.core.policy import Policy
from pipeyard.supervisor.core.state import Holder, Receipt, Vitals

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
