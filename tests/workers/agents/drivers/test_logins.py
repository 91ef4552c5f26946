"""A session whose agent has no login."""

import shlex

from support.agents import STAND_IN, prompts_in


def test_the_turn_after_a_login_is_given_to_a_new_process(yard):
    script = f"[ -e logged-in ] || set -- --quirk no-login; exec {shlex.join(STAND_IN)} $@"
    yard.configure(agents={"locked": {"command": ["sh", "-c", script]}})
    yard.ok("agent", "create", "w", "--kind", "locked")
    assert "Authentication required" in yard.fails(1, "agent", "send", "w", "one", "--wait")
    yard.write("logged-in", "")
    assert "two" in yard.ok("agent", "send", "w", "two", "--wait")


def test_an_agent_that_could_not_resume_without_a_login_is_later_told_the_prompt(yard):
    folder = yard.folder / "stand-in"
    start = shlex.join([*STAND_IN, "--folder", str(folder)])
    script = f"[ ! -e logged-out ] || set -- --quirk no-login; exec {start} $@"
    yard.configure(agents={"stand-in": {"command": ["sh", "-c", script]}})
    yard.ok("agent", "create", "w", "--kind", "stand-in")
    yard.ok("agent", "send", "w", "one", "--wait")
    yard.ok("down")
    logged_out = yard.write("logged-out", "")
    assert "needs a login" in yard.fails(4, "agent", "send", "w", "marzipan", "--wait")
    logged_out.unlink()
    yard.ok("agent", "resume", "w")
    yard.ok("agent", "wait", "w")
    first, last = prompts_in(folder)
    assert "marzipan" in last["text"] and last["conversation"] == first["conversation"]
