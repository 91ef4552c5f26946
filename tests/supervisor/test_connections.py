"""A supervisor that is short of descriptors refuses newcomers, and goes on serving the others."""

import json
import resource
import socket
import struct
import subprocess
import sys
from contextlib import ExitStack, suppress

import psutil
import pytest

from pipeyard.bus import wire
from pipeyard.bus.wire import Route
from pipeyard.supervisor.connections import WANTED_LIMIT
from support import PIPEYARD, flaky, wait_for

PLACE, PIPES = Route("place", "pi", "place"), Route("pipe", "pipe", "pipe")

# The door's thread cannot run until this process gets input, since PyDLL keeps the interpreter's lock.
STALLED_DOOR = """
import ctypes, sys, zmq
from pipeyard.bus import sockets
from pipeyard.supervisor.connections import Door
router = sockets.open_socket(zmq.ROUTER)
Door(router)
router.bind("ipc://" + sys.argv[1])
libc = ctypes.PyDLL(None)
libc.write(1, b"listening\\n", 10)
libc.getchar()
"""


def start_with_256_files(yard):
    """As a service does. Any other supervisor would give way to the first caller with a higher limit."""
    yard.start("-c", 'ulimit -n 256; exec "$0" up --foreground', PIPEYARD, program=["sh"])
    wait_for(lambda: yard.status()["supervisor"])


@pytest.fixture(params=["bus peers", "bare sockets"])
def gather(request, yard, connect):
    """Gives a function that connects 300 times, and returns the crowd, which leaves when it is closed."""
    yard.configure(servers={"flaky": flaky()})
    start_with_256_files(yard)
    supervisor = yard.supervisor()

    def gather():
        for _ in range(300):
            if request.param == "bus peers":
                peer = connect(returns=False)
                crowd.callback(peer.socket.close)
                peer.settle()
            else:
                crowd.enter_context(socket.socket(socket.AF_UNIX)).connect(str(yard.state / "bus.sock"))
            # Under so low a limit the door holds only while it keeps up, so the crowd waits for it.
            wait_for(lambda: supervisor.num_fds() < 160, what="the door to cut guests off")
        return crowd

    with ExitStack() as crowd:
        yield gather


def test_health_says_that_there_are_too_many_connections(yard, gather):
    gather()
    assert "too many connections" in wait_for(lambda: (out := yard.run("health").out)[:2] != "OK" and out)


def test_a_newcomer_is_told_the_limit(connect, gather):
    gather()
    # The first newcomers may get descriptors that the supervisor has closed since the crowd came.
    refusal = wait_for(lambda: connect().ask(PIPES, op="pipes.stats")[0].error)
    assert "256 open files" in refusal.message


def test_those_who_came_first_are_still_served(connect, gather):
    worker, early = connect().serve(PLACE), connect()
    early.settle()
    gather()
    early.begin(PLACE, b"still served")
    worker.answer()
    assert early.expect(wire.Reply)[1] == [b"still served"]


def test_a_worker_can_still_start(connect, gather):
    early = connect()
    early.settle()
    gather()
    assert not early.ask(PIPES, op="pipes.stats")[0].error


def test_the_same_supervisor_takes_newcomers_once_the_crowd_has_left(yard, gather):
    gather().close()
    wait_for(lambda: yard.run("tool", "flaky", "where", "--no-input").code == 0)
    assert yard.status()["supervisor"]["epoch"] == 1


def test_down_does_not_take_being_cut_off_for_the_supervisors_end(yard, connect, gather):
    worker, early = connect().serve(PLACE), connect()
    early.begin(PLACE, timeout=300)
    request, _ = worker.expect(wire.Request)  # which holds the shutdown up
    gather()
    down = yard.start("down", "--timeout", "300")
    wait_for(lambda: json.loads(early.ask(None, op="status")[1][0])["supervisor"]["draining"])
    gather()
    done = yard.finish(down)
    worker.send(wire.Reply(request.id), b"{}")
    assert done.code == 1 and "is still running" in done.err


def test_the_log_warns_of_a_low_hard_limit(yard):
    start_with_256_files(yard)
    wait_for(lambda: "hard limit of open files is 256" in yard.ok("logs"))


@pytest.fixture
def many_files():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 < hard < WANTED_LIMIT:
        pytest.skip(f"needs a hard limit of {WANTED_LIMIT} open files")
    resource.setrlimit(resource.RLIMIT_NOFILE, (WANTED_LIMIT, hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def test_a_burst_that_the_door_has_not_seen_yet_fits_beside_workers_and_guests(yard, many_files):
    yard.state.mkdir(parents=True, exist_ok=True)
    path = str(yard.state / "bus.sock")
    command = [sys.executable, "-c", STALLED_DOOR, path]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=yard.env) as door,
        ExitStack() as crowd,
    ):
        assert door.stdout.readline() == b"listening\n"
        with suppress(BlockingIOError, ConnectionRefusedError):  # nobody accepts, and the backlog is full
            for _ in range(4000):
                newcomer = crowd.enter_context(socket.socket(socket.AF_UNIX))
                newcomer.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", 1, 0))
                newcomer.connect(path)
        assert psutil.Process(door.pid).num_fds() < WANTED_LIMIT // 4 - WANTED_LIMIT // 16
