"""The six real agents in their own terminals. `ops/agents/test` runs those other than Pi."""

import tomllib

import pytest

from pipeyard.workers.agents.kinds import KINDS
from support import BIN
from support.agents import REAL_KINDS, needs, only

pytestmark = pytest.mark.timeout(600)


@pytest.mark.parametrize("kind", ["pi"])
def test_pis_model_has_what_it_was_told_in_its_terminal(real, visit, yard):
    real.begin()
    assert real.tell_with_a_prompt_queued(visit(), "marzipan") == "echo: queued\n"
    assert all(f"echo: {word}" in real.last_request() for word in ("first", "marzipan"))
    assert "opened its own terminal" in yard.ok("agent", "read", "real")


@pytest.mark.parametrize("kind", ["pi", *REAL_KINDS])
def test_a_handoff_never_takes_an_answer_that_a_visit_has_outdated(real, visit, yard, kind):
    real.begin().leave(visit())
    assert "echo: first" in yard.ok("handoff", "--from", "real")
    real.tell(opened := visit(), "marzipan")
    real.leave(opened)
    handed = yard.run("handoff", "--from", "real")
    assert "echo: marzipan" in handed.out if kind == "pi" else "outside Pipeyard" in handed.err
    yard.run("handoff", "--from", "real", "--brief")
    assert "outside Pipeyard" in yard.run("handoff", "--from", "real").err


@pytest.mark.parametrize(
    ("kind", "flags", "signs"),
    [
        pytest.param(kind, flags, signs, marks=needs(kind), id=f"{kind}{flags[0]}")
        for kind, flags, signs in (
            ("claude", ["--mode", "plan", "--model", "haiku"], ["plan mode on", "Haiku"]),
            ("codex", ["--permissions", "refuse", "--model", "m"], ["Read Only"]),
            ("gemini", ["--mode", "plan", "--model", "other-model"], ["plan", "other-model"]),
            ("opencode", ["--mode", "plan", "--model", "scripted/other"], ["Plan · other"]),
            ("opencode", ["--permissions", "refuse"], ["Build · m"]),
            ("qwen", ["--mode", "plan", "--model", "other-model"], ["plan mode", "other-model"]),
        )
    ],
)
def test_the_terminal_has_the_sessions_mode_and_model(real, visit, kind, flags, signs):
    real.begin(*flags)
    opened = visit()
    if kind == "codex":
        real.enters(opened, "/status")
    for sign in signs:
        opened.shows(sign, seconds=10)


@only("codex")
def test_codex_with_only_a_key_uses_it_at_the_terminal_too(real, visit, yard):
    config = yard.home / ".codex/config.toml"
    url = tomllib.loads(config.read_text())["model_providers"]["scripted"]["base_url"]
    config.write_text(config.read_text().replace('model_provider = "scripted"', f'openai_base_url = "{url}"'))
    yard.env["CODEX_API_KEY"] = "a-dummy-key"
    real.begin()
    real.tell(opened := visit(), "marzipan")
    assert "a-dummy-key" not in " ".join(yard.process(opened.pid).cmdline())
    real.leave(opened)
    assert real.ask("again").out == "echo: again\n" and "echo: marzipan" in real.last_request()


@pytest.mark.parametrize("kind", ["pi", *(kind for kind in REAL_KINDS if kind.values != ("codex",))])
def test_an_idle_agent_gets_what_was_said_behind_pipeyards_back(real, terminal, yard, kind):
    """Codex refuses a second writer."""
    real.begin()
    (row,), usual = yard.json("agent", "list"), KINDS[kind].command
    arguments = KINDS[kind].opening.arguments(usual[1:], row["conversation"], None, None)
    outside = real.arrive(terminal(BIN / "pi" if kind == "pi" else usual[0], *arguments))
    real.tell(outside, "marzipan")
    real.leave(outside)
    assert yard.json("agent", "list")[0]["live"]
    done = real.ask("again")
    assert done.out == "echo: again\n" and "echo: marzipan" in real.last_request()
    assert "changed outside Pipeyard" in done.err
    assert "outside" not in real.ask("once more").err


@pytest.mark.parametrize("kind", ["pi"])
def test_a_pi_with_the_bridge_is_given_back_and_no_stop_or_shell_reaches_it(real, visit, pi, yard):
    yard.ok("pi", "install")
    real.begin()
    (opened := visit()).shows("pipeyard attached")
    opened.enter("sleep 600")
    pi.await_model("sleep 600")
    yard.ok("agent", "stop", "real")
    assert yard.json("agent", "list")[0]["state"] == "running"
    assert "open in its own terminal" in yard.run("pi", "bash", "real", "true").err
    opened.press("Escape")
    real.leave(opened)
    assert real.ask("back").out == "echo: back\n"
