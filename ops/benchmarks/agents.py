"""What Pipeyard adds to an agent's turn, and the cost of many sessions."""

from pipeyard.workers.agents.kinds import KINDS
from support.lines import LineClient

from .harness import Row, in_milliseconds, median_seconds, race

_SESSIONS = 1000


def _bare_stand_in(yard):
    """Sends a prompt straight to a stand-in, over its own protocol."""
    agent = LineClient(yard.start(program=KINDS["stand-in"].command))
    agent.result("initialize", {"protocolVersion": 1})
    session = agent.result("session/new", {"cwd": str(yard.project), "mcpServers": []})["sessionId"]
    prompt = {"sessionId": session, "prompt": [{"type": "text", "text": "hello"}]}
    return lambda: agent.result("session/prompt", prompt)["stopReason"]


def _warm_send(yard, client):
    def send():
        result = client.call("agent_send", {"name": "warm", "text": "hello", "wait": True})
        assert result["structuredContent"]["answer"] == "stand-in got: hello"

    yard.ok("agent", "create", "warm", "--kind", "stand-in")
    times = race({"the agent alone": _bare_stand_in(yard), "through `agent_send`": send}, 10, 20)
    added = times["through `agent_send`"] - times["the agent alone"]
    figures = f"{in_milliseconds(times)}: {added * 1000:.1f} ms more"
    return Row("A warm turn of a stand-in agent", figures)


def _listing(yard, client):
    def agents_running():
        return {worker["pid"] for worker in yard.status()["workers"] if worker["kind"] == "acp"}

    for n in range(_SESSIONS - 1):
        client.call("agent_create", {"name": f"idle-{n}", "kind": "stand-in"})
    before = agents_running()
    assert before and len(yard.json("agent", "list")) == _SESSIONS
    took = median_seconds(lambda: yard.ok("agent", "list"), 5)
    started = len(agents_running() - before)
    figures = f"{took * 1000:.0f} ms, and {started} agents started"
    return Row(f"`agent list` of {_SESSIONS:,} sessions", figures)


def run(yard):
    yard.ok("agent", "grant")
    client = yard.mcp()
    return [_warm_send(yard, client), _listing(yard, client)]
