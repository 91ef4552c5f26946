"""Work runs in its own caller's limits, never in those of whoever happened to start the supervisor."""

import json
import os
import subprocess

import pytest

from pipeyard.bus.system import restrictions
from support import flaky, wait_for
from support.crew import Crew
from support.launchers import start_front

SHOW = json.dumps([{"cmd": "sh", "args": ["-c", "echo $(nice) $(ulimit -f); touch made"]}])


def shell(yard, script, *before):
    return yard.ok(program=[*before, "sh", "-c", script])


@pytest.fixture(params=["front", "direct"])
def lax(request, yard):
    """A yard whose supervisor was started with umask 000."""
    tee = {"cmd": "cat", "tee": {"sink": "file", "path": "kept/tee"}}
    touching = {"command": ["sh", "-c", 'touch by-server; exec "$@"', "sh", *flaky()["command"]]}
    yard.configure(servers={"flaky": touching}, pipes={"write": [{"cmd": "tee", "args": ["by-node"]}, tee]})
    shell(yard, "umask 000; pipeyard up")
    if request.param == "front":
        start_front(yard)
    else:
        yard.env["PIPEYARD_DIRECT"] = "1"
    return yard


def modes(yard, *names):
    return {oct((yard.project / name).stat().st_mode & 0o777) for name in names}


def test_all_that_is_written_for_a_caller_has_its_umask(lax):
    Crew(lax).hire(name="writer")
    shell(
        lax,
        "umask 077; echo x | pipeyard run write --manifest manifest && pipeyard tool flaky where --no-input"
        " && pipeyard agent send writer '[[run: touch by-agent]]' --wait && pipeyard onboard claude-code",
    )
    assert modes(lax, "by-node", "kept/tee", "manifest", "by-server", "by-agent", ".mcp.json") == {"0o600"}
    assert modes(lax, "kept", ".claude") == {"0o700"}


def test_a_caller_shares_no_server_that_has_a_laxer_umask(lax):
    shell(lax, "umask 000; pipeyard tool flaky where --no-input; rm by-server")
    shell(lax, "umask 077; pipeyard tool flaky where --no-input")
    assert modes(lax, "by-server") == {"0o600"}


def test_callers_with_the_two_usual_umasks_share_one_server(lax):
    shell(lax, "for mask in 002 022; do umask $mask; pipeyard tool flaky where --no-input; done")
    assert len(lax.workers("flaky")) == 1 and modes(lax, "by-server") == {"0o644"}


@pytest.mark.parametrize("hampered", ["nice -n 5 pipeyard", "ulimit -f 200000; pipeyard"])
@pytest.mark.parametrize("front", [False, True], ids=["direct", "front"])
def test_a_supervisor_that_is_more_limited_than_its_caller_is_replaced(yard, hampered, front):
    shell(yard, f"{hampered} up")
    if front:
        wait_for(lambda: shell(yard, f"{hampered} list") and yard.workers("front"))
        yard.worker("front", state="ready")
    assert yard.ok("run-dynamic", SHOW, "--no-input") == shell(yard, "echo $(nice) $(ulimit -f)")


@pytest.mark.parametrize(
    "confining",
    [
        "unshare --mount sh -c 'mount --bind -o ro . . && pipeyard up'",
        "unshare --mount sh -c 'mount -t tmpfs none . && pipeyard up'",
        "unshare --net pipeyard up",
    ],
    ids=["read-only", "hidden", "no network"],
)
def test_a_supervisor_that_was_started_in_a_sandbox_is_replaced(yard, confining):
    if subprocess.run("unshare --mount --net true", shell=True, capture_output=True).returncode:
        pytest.skip("needs namespaces")
    if "SIMULATE_MACOS" in os.environ:
        pytest.skip("only Linux tells of its sandboxes")
    if "--net" in confining and restrictions.of(os.getpid()).get("no network"):
        pytest.skip("needs a network")
    shell(yard, confining)
    first = yard.supervisor()
    yard.ok("run-dynamic", SHOW, "--no-input")
    assert yard.supervisor() != first and (yard.project / "made").exists()


def test_callers_with_different_limits_do_not_take_turns_at_replacing_it(yard):
    shell(yard, "nice -n 5 pipeyard up")
    first = yard.supervisor()
    shell(yard, "ulimit -f 200000; pipeyard list; nice -n 9 pipeyard list")
    assert yard.supervisor() == first


def test_a_service_keeps_the_limits_that_it_was_given(yard):
    service = yard.start(program=["nice", "-n", "5", yard.command, "up", "--foreground"])
    wait_for(lambda: yard.status()["supervisor"])
    yard.ok("list")
    assert yard.supervisor().pid == service.pid
    yard.ok("down")
