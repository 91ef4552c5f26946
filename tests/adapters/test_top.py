"""`top`, in a real terminal."""

import shutil
from contextlib import contextmanager

import pytest

from support import PIPEYARD, flaky, wait_for
from support.crew import Crew


class Terminal:
    def __init__(self, yard):
        self._yard = yard
        self._tmux = [
            shutil.which("tmux") or pytest.skip("no tmux"),
            "-S",
            yard.folder / "tmux",
            "-f",
            "/dev/null",
        ]

    def tmux(self, *arguments):
        return self._yard.run(*arguments, program=self._tmux)

    def press(self, *keys):
        assert self.tmux("send-keys", *keys).code == 0

    def shows(self, *texts):
        wait_for(lambda: all(map(self.tmux("capture-pane", "-p").out.__contains__, texts)), 60, texts)


@contextmanager
def top(yard, columns):
    terminal = Terminal(yard)
    terminal.tmux("new-session", "-d", "-x", columns, "-y", 20, PIPEYARD, "top", "--interval", "0.2")
    try:
        yield terminal
    finally:
        terminal.tmux("kill-server")


@pytest.mark.parametrize("columns", [80, 140])
def test_top_shows_restarts_and_reads_the_log(yard, columns):
    yard.configure(servers={"[b]flaky": flaky()})
    with top(yard, columns) as terminal:
        terminal.shows("DOWN")
        yard.run("tool", "[b]flaky", "crash")
        terminal.shows("[b]flaky ", "ready", "CALLS/S", "P95", "ERR", "exited with status 7")
        yard.worker("[b]flaky", state="ready", generation=2)
        terminal.press("Up", "r")
        yard.worker("[b]flaky", state="ready", generation=3)
        terminal.press("l")
        terminal.shows("Log of [b]flaky", "generation 3 is ready")
        terminal.press("q")
        wait_for(lambda: terminal.tmux("has-session").code)
    assert "needs a terminal" in yard.fails(2, "top")


def test_top_does_not_take_a_stuck_supervisor_for_an_absent_one(yard):
    yard.ok("up")
    supervisor = yard.supervisor()
    supervisor.suspend()
    try:
        with top(yard, 80) as terminal:
            terminal.shows("DOWN: the supervisor does not answer", "gave no status")
    finally:
        supervisor.resume()


def test_top_asks_before_it_restarts_a_busy_session(yard):
    crew = Crew(yard)
    crew.occupy(crew.hire(name="a-writer"))
    with top(yard, 160) as terminal:
        terminal.shows("a-writer", "[[wait:")
        terminal.press("r")
        terminal.shows("a-writer", "is at work", "(y/n)")
        terminal.press("n")
        terminal.shows("CALLS/S")
        assert crew.states("a-writer") == ["running"]
        terminal.press("r")
        terminal.shows("(y/n)")
        terminal.press("y")
        wait_for(lambda: crew.states("a-writer") == ["interrupted"], 90)
