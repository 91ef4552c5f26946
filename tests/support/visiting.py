"""A real agent's session, and a person in its own terminal. The fixtures `real` and `visit` go by a test's `kind`."""

import json

import pytest

from .agents import scripted
from .waiting import wait_for

START_SECONDS = 200


def get_past_first_questions(yard, kind):
    """As somebody who has used its terminal in this project before."""
    if kind == "claude":
        known = {
            "hasCompletedOnboarding": True,
            "hasSeenAutoDefaultNudge": True,
            "customApiKeyResponses": {"approved": [yard.env["ANTHROPIC_API_KEY"]]},
            "projects": {str(yard.project): {"hasTrustDialogAccepted": True}},
        }
        yard.write(yard.home / ".claude.json", known)
    if kind == "codex":
        with (yard.home / ".codex/config.toml").open("a") as config:
            config.write(f'\nprojects."{yard.project}".trust_level = "trusted"\n')


class Real:
    """A session named `real`. Each prompt has a word, which its model answers with another."""

    def __init__(self, yard, kind, last_request):
        self.yard, self.kind, self.last_request = yard, kind, last_request

    def prompt(self, word):
        return word if self.kind == "pi" else f"{word} [[say: echo: {word}]]"

    def begin(self, *flags):
        self.yard.ok("agent", "create", "real", "--kind", self.kind, *flags)
        assert self.ask("first").out == "echo: first\n"
        return self

    def ask(self, word):
        return self.yard.run("agent", "send", "real", self.prompt(word), "--wait")

    def enters(self, opened, text):
        opened.type(text)
        # A Return that comes hard on the heels of the text is taken for part of a paste.
        wait_for(lambda: not opened.is_changing())
        opened.press("Enter")

    def tell(self, opened, word):
        self.enters(opened, self.prompt(word))
        is_answer = lambda line: f"echo: {word}" in line and "[[" not in line  # noqa: E731
        wait_for(lambda: any(map(is_answer, opened.screen().splitlines())), START_SECONDS, "its answer")

    def arrive(self, opened):
        opened.shows("echo: first", seconds=START_SECONDS)
        wait_for(lambda: not opened.is_changing())
        return opened

    def tell_with_a_prompt_queued(self, opened, word):
        """Gives the answer to that prompt, which must wait until the person has left."""
        self.yard.ok("agent", "send", "real", self.prompt("queued"))
        self.tell(opened, word)
        assert self.yard.run("agent", "wait", "real").code == 4
        self.leave(opened)
        return self.yard.ok("agent", "wait", "real")

    def leave(self, opened):
        wait_for(lambda: not opened.is_changing())
        self.enters(opened, "/quit" if self.kind == "pi" else "/exit")
        opened.ends()


@pytest.fixture
def real(node, yard, kind, request):
    if kind == "pi":
        model = request.getfixturevalue("pi").model
        yield Real(yard, kind, lambda: json.dumps(model.requests[-1]))
        return
    with scripted(yard, kind, asks=False) as model:
        get_past_first_questions(yard, kind)
        yield Real(yard, kind, lambda: model.request)


@pytest.fixture
def visit(real, terminal):
    return lambda: real.arrive(terminal(real.yard.command, "agent", "open", "real"))
