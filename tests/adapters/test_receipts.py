"""What the command line says of a request ID."""

from support import flaky
from support.crew import Crew


def test_every_replay_says_that_nothing_ran(yard):
    name = Crew(yard).hire()
    commands = [("agent", "send", name, "hi", "--wait"), ("fifo", "put", "box"), ("fifo", "get", "box")]
    for number, words in enumerate(commands):
        first, second = (yard.run(*words, "--request-id", number, stdin="text") for _ in range(2))
        assert (first.err, second.err) == ("", f"pipeyard: replayed the outcome of request {number}\n")


def test_the_receipt_of_a_failed_tool_shows_the_tools_error(yard):
    yard.configure(servers={"flaky": flaky()})
    yard.run("tool", "flaky", "fail", "--arg", "text=no disk", "--request-id", "once")
    (line,) = [line for line in yard.run("receipt", "once").out.splitlines() if line.startswith("error")]
    assert "TOOL_FAILED" in line and "no disk" in line


def test_a_supervisor_of_another_release_is_no_proof_that_a_request_never_ran(yard):
    yard.ok("up")
    (yard.state / "supervisor.lock").write_text(f"99.0.0 {yard.supervisor().pid}\n")
    assert "another release" in yard.fails(1, "receipt", "a running prompt")
