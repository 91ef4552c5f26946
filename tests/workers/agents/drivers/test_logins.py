"""A session whose agent has no login."""

import shlex

from support.agents import STAND_IN


def test_the_turn_after_a_login_is_given_to_a_new_process(yard):
    script = f"[ -e logged-in ] || set -- --quirk no-login; exec {shlex.join(STAND_IN)} $@"
    yard.configure(agents={"locked": {"command": ["sh", "-c", script]}})
    yard.ok("agent", "create", "w", "--kind", "locked")
    assert "Authentication required" in yard.fails(1, "agent", "send", "w", "one", "--wait")
    yard.write("logged-in", "")
    assert "two" in yard.ok("agent", "send", "w", "two", "--wait")
