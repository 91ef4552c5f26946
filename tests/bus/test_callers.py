"""The caller and the cause in a request's header."""

import asyncio
import os

import pytest

from pipeyard.bus import errors, origin, wire
from pipeyard.bus.client import Client
from pipeyard.bus.context import Context
from pipeyard.bus.contracts import pipe, script
from pipeyard.bus.pending import Pending
from pipeyard.workers.runtime.worker import Worker

TOUCH = '[{"cmd": "touch", "args": ["made"]}]'


@pytest.fixture
def context(yard):
    with yard.entered():
        yield Context(os.getcwd(), dict(os.environ))


def test_a_client_that_does_not_say_who_it_is_gets_the_least_rights(yard, context):
    with Client() as bus, pytest.raises(errors.Fault, match="DENIED"):
        bus.ask(pipe.RUN(pipe.Run(nodes=TOUCH), context, b"x"))
    assert not (yard.project / "made").exists()


def test_the_owner_may_run_any_program(yard, context):
    with Client(wire.OWNER) as bus:
        bus.ask(pipe.RUN(pipe.Run(nodes=TOUCH), context, b"x"))
    assert (yard.project / "made").exists()


def test_a_served_script_cannot_use_the_pipe_of_an_untrusted_project(yard, context):
    yard.configure(trusted=False, pipes={"make": [{"cmd": "touch", "args": ["made"]}]})
    context.served = True
    with Client(wire.OWNER) as bus, pytest.raises(errors.Fault, match="not trusted"):
        bus.ask(script.RUN(script.Script("echo x | pipe make"), context, b""))
    assert not (yard.project / "made").exists()


def test_a_nested_request_inherits_the_caller_and_names_its_cause():
    nested = []

    async def act(_job):
        async def in_a_child_task():
            nested.append(Pending(1, pipe.STATS(pipe.Stats()), wire.OWNER).request)

        await asyncio.create_task(in_a_child_task())

    async def scenario():
        worker = Worker(wire.Route("key", "test", "test"))
        worker.ops["act"] = act
        worker._receive([wire.pack(wire.Request(7, "act", caller=wire.Caller("model", "me"), serial="ab-7"))])
        while not nested:
            await asyncio.sleep(0)
        assert origin.CURRENT.get() is None

    asyncio.run(scenario())
    assert (nested[0].caller, nested[0].cause) == (wire.Caller("model", "me"), "ab-7")
