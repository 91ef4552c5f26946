"""`Yard` and `AsyncYard`, on a real supervisor."""

import asyncio
import inspect
import multiprocessing
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from operator import attrgetter

import pytest

from pipeyard import AsyncYard, Fault, Yard
from pipeyard.bus.contracts.catalog import OPERATIONS
from support import flaky, wait_for
from support.crew import Crew

pytestmark = pytest.mark.xdist_group("python-yard")

REPORT = "\n".join(f"step {n} went well" for n in range(4000)) + "\nThe main risk is a full disk.\n"


@pytest.fixture(scope="module")
def crew(module_yard):
    module_yard.configure(
        servers={"fx": flaky()},
        pipes=[
            {"name": "copy", "nodes": [{"cmd": "cat"}]},
            {"name": "hang", "nodes": [{"cmd": "sh", "args": ["-c", "touch began; exec sleep 600"]}]},
            {"name": "redact", "on_error": "fail", "nodes": [{"cmd": "sed", "args": ["s/hunter2/***/"]}]},
        ],
        profiles={"reader": {"allow": ["fx.echo", "fx.where"], "ask": ["fx.where"]}},
    )
    return Crew(module_yard)


@pytest.fixture
def yard(crew):
    with crew.yard.entered(), Yard() as client:
        yield client


def code_of(work, *args, **kwargs):
    with pytest.raises(Fault) as raised:
        work(*args, **kwargs)
    return raised.value.code


def test_the_async_clients_methods_are_coroutine_functions_with_their_own_signatures():
    method = AsyncYard().agents["writer"].send
    assert inspect.iscoroutinefunction(method)
    assert list(inspect.signature(method).parameters) == ["text", "steer", "command", "request_id"]


def test_importing_stays_light(crew):
    check = "import sys, pipeyard; a = set(sys.modules); pipeyard.Yard; print('msgspec' in a, 'asyncio' in sys.modules)"
    assert crew.yard.ok("-c", check, program=[sys.executable]) == "False False\n"


def test_a_handoff_is_expanded_and_given_to_an_agent(yard):
    handed = yard.handoff(REPORT, focus="risks")
    assert "full disk" in handed.text and len(handed.text) < len(REPORT) / 5
    assert yard.expand(handed.ref) == REPORT
    assert "full disk" in yard.agents.create("writer", kind="plain").ask(handed.text).text


def test_a_short_handoff_has_a_reference_too_and_keeps_it_on_a_replay(yard):
    first, second = (yard.handoff("short", request_id="short") for _ in range(2))
    assert (first.text, yard.expand(first.ref)) == ("short", "short")
    assert (second.ref, second.replayed) == (first.ref, True)


def test_the_reference_of_a_redacted_handoff_does_not_undo_it(yard):
    assert yard.expand(yard.handoff("key: hunter2\n", pipe="redact").ref) == "key: ***\n"


def test_a_handoff_takes_a_sessions_answer(yard):
    yard.agents.create("finder", kind="plain").send("[[say: found it]]")
    assert yard.handoff(sender="finder").text == "found it"
    yard.agents.create("judge", kind="plain")
    delivered = yard.deliver("judge", sender="finder", task="[[expand]]")
    assert yard.agents.answer(delivered.turn).text == "found it"


def test_errors_are_faults(yard):
    assert code_of(yard.call, "fx", "fail", {"text": "no"}) == "TOOL_FAILED"
    assert code_of(yard.pipes.run, "nothing", "x") == "NOT_FOUND"
    assert code_of(yard.agents.create("short", kind="plain").ask, "[[cut]]") == "TURN_CUT"
    assert code_of(yard.agents["nobody"].send, "x").startswith("NOT_FOUND")
    assert code_of(yard.handoff) == "INVALID_ARGUMENT"
    assert code_of(Yard, "no/such/folder") == "NOT_FOUND"


@pytest.mark.parametrize("data", [b"caf\xe9\0\xff", b"\xff" * (3 << 20)], ids=["small", "large"])
def test_bytes_come_through_pipes_and_fifos_exactly(yard, data):
    yard.fifos.put("bytes", yard.pipes.run("copy", data).data)
    assert yard.fifos.get("bytes").data == data


def test_scripts_nodes_and_receipts(yard):
    assert yard.sh("sort | fx.echo", "b\na\n", request_id="sorted").text.split() == ["a", "b"]
    assert yard.receipt("sorted").state == "done"
    assert yard.pipes.run_nodes([{"cmd": "rev"}], "abc\n").text == "cba\n"


def test_every_listing_gives_objects(yard):
    assert "fx" in [row.name for row in yard.servers.list().servers]
    assert yard.servers.catalog("fx").tool("echo")
    assert "copy" in [pipe.name for pipe in yard.pipes.list().pipes]
    assert (yard.health().status, yard.verify().problems) == ("ok", [])
    assert yard.tokens.create("reader").startswith("pipeyard_")
    assert [token.name for token in yard.tokens.list()] == [yard.tokens.revoke("reader").name]
    assert (yard.pi.list().sessions, yard.pi.trash()) == ([], [])
    assert "cursor" in yard.hosts.install(["cursor"], dry_run=True).diff


def test_metrics_are_those_of_the_running_workers(yard):
    yard.call("fx", "where")
    assert 'worker="fx"' in yard.metrics()


def test_a_profile_binds_and_another_thread_approves(yard):
    with Yard(profile="reader") as reader, ThreadPoolExecutor() as pool:
        assert code_of(reader.pipes.run, "copy", "x") == "DENIED"
        call = pool.submit(reader.call, "fx", "where")
        (waiting,) = wait_for(yard.approvals.list)
        assert code_of(reader.approvals.approve, waiting.id) == "DENIED"
        yard.approvals.approve(waiting.id)
        assert call.result().text


def test_threads_share_one_client(yard):
    with ThreadPoolExecutor(8) as pool:
        texts = pool.map(lambda n: yard.call("fx", "echo", {"text": str(n)}).text, range(40))
        assert list(texts) == [str(n) for n in range(40)]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_and_its_parent_both_go_on(yard):
    yard.health()
    child = multiprocessing.get_context("fork").Process(target=lambda: yard.fifos.put("forked", "hello"))
    child.start()
    assert yard.fifos.get("forked", wait=60).text == "hello"
    child.join(60)
    assert child.exitcode == 0


def test_work_runs_where_the_client_was_made(yard, crew, tmp_path):
    os.chdir(tmp_path)
    assert yard.call("fx", "echo", {"text": "x"}).text == "x"
    with Yard(crew.yard.project) as there:
        assert there.pipes.run("copy", "x").text == "x"


def test_cancelling_an_async_call_ends_its_work(yard, crew):
    async def main():
        async with AsyncYard() as client:
            run = asyncio.create_task(client.pipes.run("hang", "x"))
            await asyncio.to_thread(wait_for, lambda: crew.yard.runs("sleep"))
            assert (await client.call("fx", "echo", {"text": "beside"})).text == "beside"
            run.cancel()
            await asyncio.to_thread(wait_for, lambda: not crew.yard.runs("sleep"))

    asyncio.run(main())


def test_an_async_client_outlives_its_event_loop(yard):
    client = AsyncYard()
    assert [asyncio.run(client.expand(yard.handoff(text).ref)) for text in "ab"] == ["a", "b"]
    client.close()


def test_a_client_goes_on_after_the_supervisor_was_stopped(yard):
    yard.up()
    assert yard.down(grace=1)
    assert yard.call("fx", "echo", {"text": "again"}).text == "again"


@pytest.mark.parametrize("op", [op for op in OPERATIONS.values() if op.offered], ids=lambda op: op.name)
def test_a_method_has_every_argument_of_its_operation(op):
    assert (
        set(op.request.__struct_fields__) <= inspect.signature(attrgetter(op.name)(Yard())).parameters.keys()
    )
