"""Machines that leave, break and come back."""

import asyncio
import re
import shutil

import pytest
from temporalio.client import Client

from support import wait_for
from support.crew import git
from support.jobs import run, states

pytestmark = pytest.mark.xdist_group("absent machines")
ANYTHING = "--allow-unconfined"


def at_work(fleet, task=None, **settings):
    """The one machine, whose agent works on the task `a` until the gate opens."""
    gate, _ = fleet.gate()
    first = fleet.add("first", ANYTHING)
    fleet.start({"a": {"prompt": f"[[wait: {gate}]] {run('touch a')}", **(task or {})}}, **settings)
    wait_for(fleet.received, 60)
    return first, gate


def agents_on(machine):
    return [row["state"] for row in machine.yard.json("agent", "list", cwd=machine.clone) if row["live"]]


def test_a_machine_that_comes_back_in_time_rejoins_its_turn(fleet):
    first, gate = at_work(fleet, max_away="none")
    fleet.add("second", ANYTHING)
    first.leave()
    assert "first does not answer" in fleet.until("a", state="waiting")["reason"]
    first.join()
    fleet.until("a", state="running")
    gate.touch()
    assert states(fleet.wait()) == {"a": ("merged", 1)} and len(fleet.received()) == 1


def test_a_machine_that_stays_away_loses_its_task_and_what_it_pushes_later_is_not_merged(fleet):
    gate, waits = fleet.gate()
    first = fleet.add("first", ANYTHING)
    # Its second commit is held up at the remote, until its task has moved.
    hook = f'read _ new _; git cat-file -e "$new:late" 2>/dev/null || exit 0; {waits}'
    fleet.yard.write(fleet.origin / "hooks/pre-receive", f"#!/bin/sh\n{hook}").chmod(0o755)
    work = "if [ -e early ]; then touch second; else touch early; fi"
    check = "test ! -e early -o -e late -o -e second"
    fleet.start({"a": run(work, "touch late")}, check=check, attempts=2, max_away="6s")
    fleet.until_reached(gate)
    asleep = [first.yard.supervisor(), first.yard.process(first.yard.worker("machine-first")["pid"])]
    for process in asleep:
        process.suspend()
    fleet.add("second", ANYTHING)
    fleet.until("a", machine="second")
    gate.touch()
    for process in reversed(asleep):
        process.resume()
    task = fleet.wait()["a"]
    assert (task["state"], task["attempts"], fleet.files()) == ("merged", 3, ["early", "second", "shared"])
    assert "first was away for more than 6s" in fleet.ok("show", "plan", "a")
    branch = wait_for(lambda: re.search(r"On first: .* branch (\S+)\.", fleet.task("a")["reason"]), 60)[1]
    assert (
        "late" in git(first.clone, "ls-tree", branch)
        and first.yard.json("agent", "list", cwd=first.clone) == []
    )


def test_a_machine_keeps_its_task_for_as_long_as_no_other_can_take_it(fleet, temporal):
    first, gate = at_work(fleet, {"on": "first"}, max_away="1s")
    fleet.add("second", ANYTHING)
    first.leave()

    async def offers():
        client = await Client.connect(temporal.address)
        job = await client.get_workflow_handle(fleet.workflow_id()).describe()
        return len(job.raw_description.pending_activities) - 1

    wait_for(lambda: asyncio.run(offers()) > 0, 60, "its task to be offered to others")
    first.join()
    gate.touch()
    assert states(fleet.wait()) == {"a": ("merged", 1)} and len(fleet.received()) == 1


def test_a_machine_that_alone_cannot_reach_the_remote_loses_its_task_and_takes_no_other(fleet):
    first, gate = at_work(fleet, max_away="6s")
    git(first.clone, "remote", "set-url", "origin", str(fleet.outside / "nowhere"))
    fleet.add("second", ANYTHING)
    gate.touch()
    task = fleet.wait()["a"]
    assert (task["state"], task["machine"], task["attempts"]) == ("merged", "second", 2)


def test_merges_do_not_wait_for_the_machine_that_began_the_job(fleet):
    laptop = fleet.add("laptop", ANYTHING)
    fleet.start({"a": {"prompt": run("touch a"), "agent": "rare"}}, max_away="none")
    fleet.until("a", state="waiting")
    laptop.leave()
    fleet.add("builder", ANYTHING, agents={"rare": fleet.crew.kinds["plain"]})
    assert states(fleet.wait()) == {"a": ("merged", 1)}


def test_a_job_is_stopped_and_deleted_without_a_machine_whose_agent_then_ends_when_it_is_back(fleet):
    first, _ = at_work(fleet, {"on": "first"}, max_away="6s")
    fleet.add("second", ANYTHING)
    first.leave()
    assert "is stopped" in (said := fleet.job("stop", "plan").err) and "its agent may be at work" in said
    assert "first did not answer" in fleet.job("delete", "plan").err and agents_on(first) == ["running"]
    first.join()
    first.until_it_says("no longer has the job plan")
    assert agents_on(first) == []


def test_a_machine_whose_clone_is_deleted_leaves(fleet):
    machine = fleet.add("one", ANYTHING)
    shutil.rmtree(machine.clone)
    assert machine.process.wait() == 1 and "is gone" in machine.said()
