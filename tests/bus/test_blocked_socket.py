"""A command in a sandbox says that the socket is blocked, and starts no supervisor."""

import pytest

from support import PIPEYARD
from support.agents import AGENTS_BIN


@pytest.mark.parametrize("mark", ["CODEX_SANDBOX", "SANDBOX_RUNTIME"])
def test_in_an_agents_sandbox_no_supervisor_is_started(yard, mark):
    error = yard.fails(1, "agent", "list", env={mark: "1"})
    assert "sandbox that blocks Pipeyard's socket" in error and not yard.status()["supervisor"]


def test_one_that_lets_the_socket_through_is_no_obstacle(yard):
    yard.ok("up")
    assert yard.json("agent", "list", env={"SANDBOX_RUNTIME": "1"}) == []


def test_in_our_own_sandbox_a_closed_socket_is_named(yard):
    error = yard.fails(1, "agent", "list", env={"PIPEYARD_SOCKET": str(yard.folder / "closed.sock")})
    assert "closed.sock, is blocked or closed" in error and not yard.status()["supervisor"]


@pytest.mark.parametrize("is_up", [True, False])
def test_the_real_sandbox_of_codex_is_reported(node, yard, is_up):
    if is_up:
        yard.ok("up")
    done = yard.run(
        "sandbox",
        "--",
        PIPEYARD,
        "agent",
        "list",
        program=["unshare", "--map-root-user", "--net", str(AGENTS_BIN / "codex")],
    )
    assert "sandbox that blocks Pipeyard's socket" in done.err, done
    assert bool(yard.status()["supervisor"]) == is_up
