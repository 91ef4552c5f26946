"""The bus as doc/internals/bus.md describes it, spoken without our own client."""

import json
import random

import msgpack
import pytest
import zmq
from hypothesis import given
from hypothesis import strategies as st

from pipeyard.bus import wire
from pipeyard.bus.errors import Fault
from support import flaky

PIPE = {"key": "pipe", "kind": "pipe", "name": "pipe"}


@pytest.fixture
def dealer(yard):
    yard.ok("up")
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.linger, socket.rcvtimeo = 0, 60_000
        socket.connect(f"ipc://{yard.state}/bus.sock")
        yield socket


def exchange(socket, header, *payload):
    socket.send_multipart([header if isinstance(header, bytes) else msgpack.packb([1, header]), *payload])
    while True:
        header, *frames = socket.recv_multipart()
        if (message := msgpack.unpackb(header)[1])["type"] == "reply":
            return message, frames


def test_a_malformed_frame_costs_one_error_and_harms_nobody_else(yard, dealer):
    yard.configure(servers={"flaky": flaky()})
    bystander, rng = yard.mcp("--server", "flaky"), random.Random(1)
    request = {"type": "request", "id": 1, "op": "run"}
    bad = [b"", b"\x91" * 100_000, msgpack.packb([2, request]), *(rng.randbytes(n) for n in range(1, 60))]
    bad += [
        {"type": "nonsense"},
        {"type": "reply", "id": 1},
        request | {"id": -1},
        request | {"timeout": float("nan")},
    ]
    bad += [request | {"route": PIPE | {"kind": "../os"}}, request | {"op": "no such op"}]
    for header in bad:
        assert exchange(dealer, header)[0]["error"]["code"] == "BAD_MESSAGE", header
    for payload in ([], [b"\xff"], [b"[]"], [b'{"context": 1}']):
        assert exchange(dealer, request | {"route": PIPE}, *payload)[0]["error"]["code"] == "BAD_MESSAGE"
        assert "error" in exchange(dealer, request | {"op": "claim"}, *payload)[0]
    unknown_kind = exchange(dealer, request | {"route": {"key": "x", "kind": "nothing", "name": "x"}})[0]
    assert unknown_kind["error"]["code"] == "START_FAILED"
    assert json.loads(exchange(dealer, request | {"op": "status"})[1][0])["supervisor"]["epoch"] == 1
    assert bystander.text("echo", {"text": "unharmed"}) == "unharmed"


VALID = wire.pack(wire.Request(7, "op", wire.Route("k", "kind", "n", b"c"), 3.5, wire.Ticket("c", "i", "d")))


@given(
    st.lists(st.tuples(st.integers(0, len(VALID) - 1), st.integers(0, 255)), max_size=4),
    st.integers(0, len(VALID)),
)
def test_a_mangled_header_is_either_a_message_or_a_fault(changes, length):
    data = bytearray(VALID)
    for position, byte in changes:
        data[position] = byte
    for header in (bytes(data), bytes(data[:length])):
        try:
            message = wire.unpack(header)
        except Fault as fault:
            assert fault.code == "BAD_MESSAGE"
        else:
            assert wire.unpack(wire.pack(message)) == message
