"""Ownership, with Pis in RPC mode that Pipeyard did not start."""

import json

import psutil

from support import gone, wait_for
from support.processes import with_argument


def test_an_rpc_pi_takes_sends_and_stops(bridged, rpc_pi):
    bridged.extension(
        "swallow", 'pi.on("input", (e) => (e.text === "swallowed" ? { action: "handled" } : undefined))'
    )
    api, session = bridged.api(), bridged.create()
    theirs = rpc_pi("--session", bridged.file(session))
    bridged.yard.worker(session, state="ready", pid=theirs.process.pid)
    assert api.ask(session, "one") == "echo: one"

    gate = 'call bash {"command": "until [ -e gate ]; do sleep 0.05; done"}'
    assert api("send", session, text=gate)["disposition"] == "started"
    bridged.await_model("gate")
    waits = [api.begin("send", session, text=text, mode=mode, wait_ms=60_000) for text, mode in QUEUED]
    api("send", session, text="last", mode="queue")
    (bridged.yard.project / "gate").touch()
    assert [api.end(wait)["answer"] for wait in waits] == [f"echo: {text}" for text, _ in QUEUED]
    bridged.yard.ok("agent", "wait", session)
    assert bridged.prompts(session) == ["one", gate, "now", "later", "last"]

    api("send", session, text="sleep 600")
    bridged.await_model("sleep 600")
    for text, mode in QUEUED:
        assert api("send", session, text=text, mode=mode)["disposition"] == "queued"
    assert api.activity(session)["pending_messages"] is True
    assert api("stop", session)["withdrawn_text"] == "now\n\nlater"
    assert api("send", session, text="swallowed")["reason"] == "PI_ACCEPTANCE_UNOBSERVABLE"
    assert api.ask(session, "two") == "echo: two"
    assert bridged.prompts(session)[5:] == ["sleep 600", "two"]

    second = rpc_pi("--session", bridged.file(session))
    assert second.command("prompt", message="me too")["data"]["disposition"] == "handled"
    second.shows("Another Pi has this session open")
    assert api.ask(session, "three") == "echo: three"
    theirs.process.stdin.close()
    bridged.yard.worker(session, state="ready", pid=second.process.pid)
    wait_for(lambda: api("send", session, text="four", wait_ms=60_000).get("answer"))  # once it has caught up
    assert bridged.is_unbranched(session)


QUEUED = [("later", "queue"), ("now", "steer")]


def test_the_claim_through_crashes_shutdowns_and_releases(bridged, rpc_pi):
    yard, session = bridged.yard, bridged.create()
    send = ("pi", "send", session, "hi", "--wait")
    assert yard.ok(*send) == "echo: hi\n"  # in our own Pi, the bridge leaves the place to the worker
    ours = yard.worker(session, kind="pi")["child_pid"]
    theirs = rpc_pi("--session", bridged.file(session))
    pid = theirs.process.pid
    generation = yard.worker(session, state="ready", pid=pid)["generation"]
    assert gone(ours)

    def bridge():
        return with_argument("pipeyard.workers.pi_bridge", psutil.Process(pid).children())[0]

    bridge().kill()
    yard.worker(session, state="ready", generation=generation + 1)

    bridge().suspend()
    try:
        supervisor = yard.supervisor()
        supervisor.kill()
        wait_for(lambda: gone(supervisor.pid))
        assert "LIVE_OWNER_UNREACHABLE" in yard.fails(1, *send)
    finally:
        bridge().resume()
    yard.worker(session, state="ready", pid=pid)
    assert yard.ok(*send) == "echo: hi\n"

    theirs.command("get_state")
    theirs.seen.clear()
    yard.ok("down")
    theirs.shows("pipeyard offline")
    assert theirs.ask("alone") == "echo: alone" and not yard.status()["supervisor"]
    assert yard.ok(*send) == "echo: hi\n" and yard.worker(session)["pid"] == pid

    yard.ok("pi", "release", session)
    theirs.shows("pipeyard released")
    assert "COLD_REACQUIRE_BLOCKED" in yard.fails(1, *send)
    yard.ok("pi", "reset", session)
    assert yard.ok(*send) == "echo: hi\n"
    yard.worker(session, state="ready", pid=pid)

    theirs.process.kill()
    yard.worker(session, state="stopped")
    assert yard.ok(*send) == "echo: hi\n"
    assert len(bridged.prompts(session)) == 6 and bridged.is_unbranched(session)


def test_installing_and_a_bridge_that_cannot_start(bridged, rpc_pi):
    yard, folder = bridged.yard, bridged.profile / "extensions/pipeyard"
    assert "Nothing to change" in yard.run("pi", "install").err
    (folder / "host.json").write_text(json.dumps({"command": [str(yard.folder / "no-python")]}))
    theirs = rpc_pi()
    assert theirs.ask('call bash {"command": "echo usable"}').strip() == "result: usable"
    theirs.shows("pipeyard offline")
    assert "Would update" in yard.run("pi", "install", "--dry-run").err
    assert "no-python" in (folder / "host.json").read_text()
    yard.ok("pi", "install", "--remove")
    assert not folder.exists()
