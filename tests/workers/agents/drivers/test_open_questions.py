"""What becomes of an agent's question when the supervisor ends before the owner has answered."""

import sys

import pytest

from support import gone, wait_for
from support.approvals import waiting_one
from support.crew import Crew

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="holds a worker's standard input open through /proc"),
    pytest.mark.parametrize("ending", ["kill", "down"]),
]


def turn_after_the_supervisor_ended(yard, name, ending):
    waiting_one(yard)
    (row,) = yard.json("agent", "list")
    worker = yard.worker(row["id"])["pid"]
    # With its lifeline held, the worker hears that its question has failed well before it ends.
    with open(f"/proc/{worker}/fd/0", "wb"):
        if ending == "kill":
            yard.supervisor().kill()
        else:
            yard.ok("down", "--timeout", 0.1)
        wait_for(lambda: gone(worker))
    yard.run("agent", "wait", name)
    return yard.json("agent", "read", name)[-1]["turn"]


def test_a_request_for_permission_is_not_taken_as_refused(yard, ending):
    crew = Crew(yard)
    name = crew.hire()
    crew.send(name, "[[ask: touch forbidden]]")
    turn = turn_after_the_supervisor_ended(yard, name, ending)
    assert (turn["state"], turn["notices"]) == ("interrupted", [])
    assert not (yard.project / "forbidden").exists()


def test_a_dialog_of_pis_is_not_taken_as_refused(pi, ending):
    pi.extension(
        "gate", 'pi.on("tool_call", async (_, ctx) => ({ block: !(await ctx.ui.confirm("Run it?", "")) }))'
    )
    pi.yard.ok("agent", "create", "asker")
    pi.yard.ok("agent", "send", "asker", 'call bash {"command": "touch forbidden"}')
    turn = turn_after_the_supervisor_ended(pi.yard, "asker", ending)
    assert (turn["state"], turn["notices"]) == ("interrupted", [])
    assert not (pi.yard.project / "forbidden").exists()
