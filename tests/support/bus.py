"""Bare peers of the bus. As owners of a place they stand in for any worker, and do only what a test says."""

import itertools
import json
import os

import pytest
import zmq

from pipeyard.bus import wire


class Peer:
    def __init__(self, context, yard, returns=True):
        self.socket = context.socket(zmq.DEALER)
        # It takes in next to nothing until asked, like a process that is suspended.
        self.socket.linger, self.socket.rcvtimeo, self.socket.rcvhwm, self.socket.sndhwm = 0, 60_000, 1, 64
        self.socket.reconnect_ivl = 100 if returns else -1  # after it is cut off
        self.socket.connect(f"ipc://{yard.state}/bus.sock")
        self.generation, self._ids = 0, itertools.count(1)

    def send(self, message, *frames):
        message.generation = self.generation
        self.socket.send_multipart([wire.pack(message), *frames])

    def begin(self, route, body=b"{}", op="work", **options):
        self.send(wire.Request(id := next(self._ids), op, route, **options), body)
        return id

    def expect(self, *kinds):
        """The next message of these kinds, and its frames."""
        while True:
            header, *frames = self.socket.recv_multipart()
            if isinstance(message := wire.unpack(header), kinds):
                return message, frames

    def ask(self, route, body=b"{}", **options):
        self.begin(route, body, **options)
        return self.expect(wire.Reply)

    def claim(self, route, pid=None):
        body = {
            "route": {"key": route.key, "kind": route.kind, "name": route.name},
            "pid": pid or os.getpid(),
        }
        return self.ask(None, json.dumps(body).encode(), op="claim")

    def serve(self, route):
        self.generation = json.loads(self.claim(route)[1][0])["generation"]
        self.send(wire.Hello(route.key))
        self.settle()
        return self

    def settle(self):
        """Wait until the supervisor has dealt with all that this peer has sent."""
        self.socket.send(wire.pack(wire.Ping()))
        self.expect(wire.Pong)

    def answer(self, *frames):
        request, got = self.expect(wire.Request)
        self.send(wire.Reply(request.id), *(frames or got))


@pytest.fixture
def connect(yard):
    """Gives a function that connects one more peer."""
    context, peers = zmq.Context(), []
    try:
        yield lambda **options: peers.append(Peer(context, yard, **options)) or peers[-1]
    finally:
        context.destroy()
