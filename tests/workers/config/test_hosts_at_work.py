"""Hosts' settings as a user meets them: through the commands, and with servers that really run."""

import sys

import pytest

from support import FIXTURES, Yard
from support.hosts import listed

pytestmark = pytest.mark.xdist_group("hosts_at_work")


def paced(**more):
    return {"command": sys.executable, "args": ["-S", str(FIXTURES / "paced_server.py")], **more}


def marking(name, **more):
    """A server that leaves a file behind if it is ever started."""
    script = f'touch {name}.started; exec "$0" -S "$1"'
    return {
        "command": "sh",
        "args": ["-c", script, sys.executable, str(FIXTURES / "paced_server.py")],
        **more,
    }


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    yard = Yard(tmp_path_factory.mktemp("hosts"))
    own = listed(db=paced(headersHelper="get")) | {"disabledMcpServers": ["off"]}
    yard.configure()
    yard.write(yard.home / ".claude.json", {"projects": {str(yard.project): own}})
    yard.write(yard.home / ".claude/settings.json", {"enabledPlugins": {"some@where": True}})
    yard.write(".mcp.json", listed(db=marking("production"), off=marking("off"), hard=paced(timeout=2000)))
    yard.write(".github/mcp.json", listed(listed=paced(tools=["who"])))
    yard.write(".vscode/mcp.json", {"servers": {"boxed": marking("boxed", sandboxEnabled=True)}})
    yard.write(".pi/mcp.json", listed(slow=paced(timeout=2)))
    yield yard
    yard.close()


def test_listing_prompts_starts_no_server_that_is_off_or_shadowed(hosts):
    hosts.mcp().request("prompts/list")
    assert hosts.workers("db")
    assert [name for name in ("off", "production") if (hosts.project / f"{name}.started").exists()] == []
    assert "disabledMcpServers" in hosts.fails(1, "tool", "off", "work")


def test_a_tool_that_the_list_leaves_out_is_refused(hosts):
    assert "disabled by tools in" in hosts.fails(1, "tool", "listed", "work")


@pytest.mark.parametrize("command", ["servers", "verify"])
def test_the_reasons_are_given(hosts, command):
    done = hosts.run(command)
    said = done.out + done.err
    assert done.code == 0
    assert f"disabledMcpServers in {hosts.home}/.claude.json lists it" in said
    assert f"db: It shadows the entry in {hosts.project}/.mcp.json" in said
    assert "db: headersHelper in" in said and "enabledPlugins in" in said


def test_the_reasons_are_given_as_json(hosts):
    listing = hosts.json("servers")
    rows = {row["name"]: row for row in listing["servers"]}
    assert (rows["off"]["state"], rows["db"]["reason"]) == ("disabled", None)
    assert "disabledMcpServers" in rows["off"]["reason"] and "headersHelper" in rows["db"]["notes"][0]
    assert rows["db"]["shadows"] == [f"{hosts.project}/.mcp.json"]
    assert "enabledPlugins" in listing["passed_over"][0]


def test_a_server_that_cannot_be_confined_runs_once_it_is_enabled(hosts):
    assert "sandbox" in hosts.fails(1, "tool", "boxed", "work", "-a", "seconds=0")
    assert not (hosts.project / "boxed.started").exists()
    hosts.ok("servers", "enable", "boxed")
    assert hosts.ok("tool", "boxed", "work", "-a", "seconds=0") == "finished\n"


def test_progress_resets_pis_timeout(hosts):
    assert hosts.ok("tool", "slow", "work", "-a", "seconds=3") == "finished\n"


def test_progress_resets_it_for_an_mcp_client_too(hosts):
    assert hosts.mcp("--server", "slow").text("work", {"seconds": 3}) == "finished"


def test_silence_ends_the_call_as_a_deadline_does(hosts):
    call = ("tool", "slow", "work", "-a", "seconds=60", "-a", "silent=true", "--request-id", "quiet")
    assert "no progress for 2 s" in hosts.fails(124, *call)
    assert "nothing ran now" in hosts.fails(124, *call)


@pytest.mark.parametrize("call", [("slow", "--timeout", 2), ("hard",)], ids=["the caller's", "Claude Code's"])
def test_progress_does_not_move_a_deadline(hosts, call):
    hosts.fails(124, "tool", call[0], "work", "-a", "seconds=60", *call[1:])
