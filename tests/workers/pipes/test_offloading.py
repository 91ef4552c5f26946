"""Long or large work holds up no other run, and ends with its caller."""

import asyncio
import json
import os
import sqlite3
import time
from contextlib import closing

import pytest

from pipeyard.bus.errors import Fault
from pipeyard.bus.system.spool import Spool
from pipeyard.workers.pipes import originals
from pipeyard.workers.runtime import offload, patterns
from support import gone, wait_for
from support.processes import with_argument
from support.servers import odd

BACKTRACKING = r"^(\w+_?)+_search$"
LOG = "".join(f"step {n}: compiled module m{n % 977} in {n % 13} ms\n" for n in range(80_000))


@pytest.fixture
async def pool():
    yield (pool := offload.Offload())
    pool.close()


def helpers_of(yard, worker):
    children = yard.process(yard.worker(worker)["pid"]).children()
    return with_argument("pipeyard.workers.runtime.offload_child", children)


async def test_heavy_work_runs_in_a_child_that_is_used_again_and_killed_on_cancelling(pool):
    child = await pool.run(offload.HEAVY, os.getpid)
    assert child != os.getpid() and await pool.run(1, os.getpid) == child
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.1):
            await pool.run(offload.HEAVY, time.sleep, 300)
    wait_for(lambda: gone(child))
    assert await pool.run(1, os.getpid) == os.getpid()  # slight work waits for no child to start


async def test_a_childs_faults_arrive_whole_and_its_death_fails_one_call(pool):
    with pytest.raises(Fault, match="not a reference") as refusal:
        await pool.run(offload.HEAVY, originals.load, "nonsense")
    assert refusal.value.code == "INVALID_ARGUMENT"
    with pytest.raises(Fault, match="exited with status 7"):
        await pool.run(offload.HEAVY, os._exit, 7)
    data = os.urandom(3 << 20)
    with Spool() as spool:
        spool.write(data)
        assert await pool.run(spool.size, bytes, spool) == data


async def test_a_slow_pattern_still_gets_its_answer(pool):
    name = "a" * 19 + "!b_search"  # tens of milliseconds, before the other branch matches
    assert await patterns.with_patience(pool, lambda: patterns.occurs(r"^(a+)+$|_search", name))


def test_an_endless_pattern_fails_only_the_caller_that_meets_it(yard):
    yard.configure(
        pipes={"upper": [{"cmd": "tr", "args": ["a-z", "A-Z"]}]},
        mappings=[{"trigger": f"tool:{BACKTRACKING}", "pipe": "upper"}],
    )
    tool = "mcp__github__list_pull_request_reviews"
    assert BACKTRACKING in yard.run("handoff", "--from", tool, stdin="text").err
    payload = {
        "tool_name": tool,
        "hook_event_name": "PostToolUse",
        "tool_response": [{"type": "text", "text": "a"}],
    }
    assert BACKTRACKING in yard.run("hook", "claude-code", stdin=json.dumps(payload)).err
    assert yard.ok("handoff", "--from", "web_search", stdin="text") == "TEXT\n"


def test_distilling_ends_with_its_caller_and_holds_up_nobody(yard):
    yard.starts_warm = False  # so that the caller is a client of its own
    caller = yard.start("handoff", "--file", yard.write("large.log", LOG * 8))
    (helper,) = wait_for(lambda: helpers_of(yard, "pipe"))
    helper.suspend()  # so that the work cannot finish first
    assert yard.ok("handoff", stdin="hi") == "hi\n"
    assert "pipeyard expand" in yard.ok("handoff", stdin=LOG[:20_000])
    caller.kill()
    wait_for(lambda: gone(helper.pid))


def test_a_sum_over_a_long_ledger_and_a_locked_ledger_hold_up_no_run(yard):
    yard.ok("handoff", stdin="hi")
    yard.ok("stats")
    with closing(sqlite3.connect(yard.state / "ledger.db", isolation_level=None)) as db:
        count = "WITH RECURSIVE n(i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n WHERE i < 200000)"
        db.execute(f"{count} INSERT INTO runs SELECT NULL, 1, 's', 'p', 't', 'a', 9, 3, 1, NULL, 0 FROM n")
        db.execute("PRAGMA wal_checkpoint")
        stats = yard.start("stats", "--json")
        (helper,) = wait_for(lambda: helpers_of(yard, "pipe"))
        helper.suspend()
        db.execute("BEGIN IMMEDIATE")
        assert yard.ok("handoff", stdin="hi") == "hi\n"
    helper.resume()
    assert json.loads(yard.finish(stats).out)["total"]["runs"] in (200_001, 200_002)


def test_a_large_hook_payload_and_a_large_result_are_parsed_outside_the_workers(yard):
    yard.configure(servers={"odd": odd()})
    blocks = [{"type": "text", "text": LOG}]
    payload = {"tool_name": "mcp__ci__log", "hook_event_name": "PostToolUse", "tool_response": blocks}
    assert "pipeyard expand" in yard.ok("hook", "claude-code", stdin=json.dumps(payload))
    assert helpers_of(yard, "hooks")
    arguments = {"server": "odd", "tool": "give", "arguments": {"result": {"content": blocks}}}
    preview = yard.mcp().text("pipe_call_tool", arguments)
    assert "pipeyard expand" in preview and len(preview) < len(LOG) // 50
