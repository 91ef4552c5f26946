"""A session's environment, and what goes on after everything was killed."""

import json
import stat
import time

import pytest

from pipeyard.workers.agents.environments import is_harmless
from support import wait_for
from support.agents import stand_in
from support.crew import Crew

KEY = {"STAND_IN_KEY": "sk-evening-0123456789abcdef"}
SHOW_KEY = '[[run: echo "$STAND_IN_KEY" > seen]]'


def cut_off(crew, *flags, env=None, last=SHOW_KEY):
    """A session whose turn was running, with two more queued, when everything was killed."""
    name = crew.hire(*flags, env=env)
    for text in ("[[run: touch began]] [[hang]] [[say: first]]", "second", last):
        crew.send(name, text, env=env)
    wait_for((crew.yard.project / "began").exists, 60)
    wait_for(lambda: crew.row(name)["state"] == "running")
    crew.kill_everything()
    return name


def seen(yard):
    file = yard.project / "seen"
    return wait_for(lambda: file.exists() and file.read_text(), 60, "the queue to finish").strip()


def files_with_key(yard):
    files = (file for file in yard.state.rglob("*") if file.is_file())
    return [file for file in files if KEY["STAND_IN_KEY"].encode() in file.read_bytes()]


def test_up_alone_finishes_a_queue_on_the_agents_own_login(crew, yard):
    name = cut_off(crew)
    yard.ok("up")
    seen(yard)
    assert yard.run("agent", "wait", name).code == 0
    assert [(turn["state"], turn["answer"]) for turn in crew.turns(name) if turn["sender"] == "pipeyard"] == [
        ("done", "first")
    ]
    assert crew.states(name)[0] == "interrupted" and crew.count("touch began") == 1
    assert [text.split()[0] for text in crew.prompts()[1:3]] == ["[Pipeyard]", "second"]


def test_a_service_finishes_it_too(crew, yard):
    cut_off(crew)
    yard.start("up", "--foreground")
    assert seen(yard) == ""


def test_so_does_up_after_a_shutdown(crew, yard):
    name = crew.hire()
    crew.occupy(name), crew.send(name, SHOW_KEY)
    yard.ok("down", "--timeout", 0.1)
    yard.ok("up")
    assert seen(yard) == ""


def test_the_queue_stays_held_if_the_work_that_was_cut_off_then_fails(crew, yard):
    name = cut_off(crew)
    crew.trouble("full_context")
    yard.ok("up")
    assert (yard.run("agent", "wait", name).code, crew.row(name)["held"], crew.count("second")) == (1, 2, 0)


def test_so_it_does_if_resume_has_brought_the_key_back(crew, yard):
    name = cut_off(crew, env=KEY)
    crew.trouble("full_context")
    yard.ok("agent", "resume", name, env=KEY)
    assert (yard.run("agent", "wait", name).code, crew.row(name)["held"], crew.count("second")) == (1, 2, 0)


def test_a_prompt_that_is_sent_after_the_restart_depends_on_that_work_too(crew, yard):
    name, gate = crew.hire(), yard.folder / "gate"
    crew.send(name, f"[[hang]] [[wait: {gate}]] [[fail: no luck]]"), crew.send(name, "release")
    wait_for(lambda: crew.count("no luck") and crew.row(name)["state"] == "running", 60)
    crew.kill_everything()
    assert crew.send(name, "announce")["notices"] == []
    gate.touch()
    assert (yard.run("agent", "wait", name).code, crew.row(name)["held"]) == (1, 2)


def test_notify_hears_of_that_hold(yard):
    log = yard.folder / "notified"
    crew = Crew(yard, notify=f'echo "$PIPEYARD_EVENT" >> {log}')
    cut_off(crew)
    crew.trouble("full_context")
    yard.ok("up")
    wait_for(lambda: log.exists() and "held" in log.read_text(), 60)


@pytest.mark.parametrize("is_busy", [True, False])
def test_a_prompt_that_was_to_steer_does_not_stall_the_queue(crew, yard, is_busy):
    name = crew.hire()
    if is_busy:
        crew.occupy(name)
    crew.send(name, "also" if is_busy else "[[hang]]", "--steer"), crew.send(name, SHOW_KEY)
    wait_for(lambda: crew.states(name)[-2] == "running", 60)
    crew.kill_everything()
    yard.ok("up")
    assert seen(yard) == ""


def test_an_agent_that_has_lost_the_conversation_is_told_the_request(crew, yard):
    cut_off(crew)
    next(yard.folder.glob("stand-in/conversation-*.jsonl")).unlink()
    yard.ok("up")
    assert "The request was:\n\n[[run: touch began]]" in wait_for(lambda: crew.prompts()[1:])[0]


def test_work_that_every_restart_cuts_off_is_given_up(crew, yard):
    name = crew.hire()
    crew.send(name, "[[hang]] " * 9), crew.send(name, "second")
    for count in range(1, 5):
        wait_for(
            lambda count=count: len(crew.prompts()) == count and crew.row(name)["state"] == "running", 60
        )
        crew.kill_everything()
        yard.ok("up")
    assert (yard.run("agent", "wait", name).code, len(crew.prompts())) == (3, 4)


def test_with_on_failure_continue_the_next_prompt_just_follows(crew, yard):
    name = cut_off(crew, "--on-failure", "continue")
    yard.ok("up")
    seen(yard)
    assert (yard.run("agent", "wait", name).code, crew.states(name)) == (3, ["interrupted", "done", "done"])


def test_the_first_look_is_true_and_dates_the_end_from_before(crew, yard):
    name, killed_by = cut_off(crew), time.time()
    row = crew.row(name)
    assert (row["state"], row["hold"], row["last_turn"]) == ("waiting", "restart", "interrupted")
    assert crew.turns(name)[0]["ended_at"] < killed_by and yard.run("health").code == 1
    assert row["last_activity"] < killed_by


@pytest.mark.parametrize("env", [None, KEY])
def test_looking_starts_nothing_and_lends_nothing(crew, yard, env):
    name = cut_off(crew, env=env)
    yard.start("agent", "watch", name, env=KEY)
    for look in (
        ["agent", "read", name],
        ["agent", "list"],
        ["agent", "diff", name],
        ["history"],
        ["fifo", "ls"],
    ):
        yard.run(*look, env=KEY)
    yard.worker("sessions", inflight=1)  # the watcher's
    assert (len(crew.prompts()), crew.row(name)["live"], crew.row(name)["hold"]) == (1, False, "restart")
    yard.ok("up")
    assert (crew.row(name)["hold"] == "environment") == bool(env)


def test_a_queue_whose_key_was_lost_waits_and_names_it(crew, yard):
    name = cut_off(crew, env=KEY)
    yard.ok("up", env=KEY)
    assert "STAND_IN_KEY" in yard.fails(4, "agent", "wait", name)
    assert (yard.run("health").code, len(crew.prompts()), files_with_key(yard)) == (1, 1, [])


@pytest.mark.parametrize("command", [["resume"], ["wait"], ["send", "more"]])
def test_the_owner_brings_the_key_back(crew, yard, command):
    name = cut_off(crew, env=KEY)
    yard.run("agent", command[0], name, *command[1:], env=KEY)
    assert seen(yard) == KEY["STAND_IN_KEY"]


def test_a_wait_lends_only_what_was_lost(crew, yard):
    name = cut_off(crew, env=KEY, last='[[run: echo "$WHO" > seen]]')
    yard.run("agent", "wait", name, env=KEY | {"WHO": "waiter"})
    assert seen(yard) == ""


def test_a_key_that_a_kinds_entry_names_is_needed_too(yard):
    crew = Crew(yard, agents={"plain": stand_in("--folder", yard.folder / "stand-in", TICKET="${MY_TICKET}")})
    assert crew.send(crew.hire(env={"MY_TICKET": "x1"}), "[[hang]]", env={"MY_TICKET": "x1"})["at_risk"] == [
        "MY_TICKET"
    ]


def test_a_turn_names_the_other_variables_that_it_lacks(crew, yard):
    name = cut_off(crew, env={"GITHUB_TOKEN": "ghp_0123456789"})
    yard.ok("up")
    seen(yard)
    assert "lacks the variables GITHUB_TOKEN" in yard.run("agent", "wait", name).err


def test_a_kept_environment_goes_on_with_its_key(crew, yard):
    cut_off(crew, "--keep-env", env=KEY)
    yard.ok("up")
    assert seen(yard) == KEY["STAND_IN_KEY"]


def test_a_kept_key_is_private_and_goes_with_its_session(crew, yard):
    name = crew.hire("--keep-env", env=KEY)
    crew.ask(name, "hello", env=KEY)
    assert [stat.S_IMODE(file.stat().st_mode) for file in files_with_key(yard)] == [0o600]
    yard.ok("agent", "delete", name)
    assert files_with_key(yard) == []


def test_a_sender_is_told_that_a_restart_would_stall_it_and_can_mend_that(crew, yard):
    name = crew.hire()
    assert "--keep-env" in yard.run("agent", "send", name, "[[hang]]", env=KEY).err
    yard.ok("agent", "resume", name, "--keep-env", env=KEY)
    assert "warning" not in yard.run("agent", "send", name, "more", env=KEY).err and files_with_key(yard)


@pytest.mark.parametrize("flags", [[], ["--keep-env"]])
def test_a_sender_is_told_that_it_has_taken_the_key_away(crew, flags):
    name = crew.hire(*flags, env=KEY)
    assert "lacks STAND_IN_KEY" in crew.send(name, "one")["notices"][0]


def test_a_new_key_reaches_an_agent_that_is_running(crew):
    name = crew.hire()
    answers = [
        crew.ask(name, "[[run: echo $STAND_IN_KEY]]", env={"STAND_IN_KEY": key}) for key in ("old", "new")
    ]
    assert answers == ["old", "new"]


@pytest.fixture
def two_kinds(yard):
    folder = yard.folder / "stand-in"
    keyed = stand_in("--folder", folder, STAND_IN_KEY="senders-key", ENDPOINT="senders")
    return Crew(yard, agents={"plain": stand_in("--folder", folder), "keyed": keyed})


@pytest.mark.parametrize("how", ["pipeyard agent send receiver", "pipeyard handoff --to receiver --deliver"])
def test_a_receiver_never_runs_with_the_key_of_its_senders_kind(two_kinds, yard, how):
    sender = two_kinds.hire(kind="keyed")
    two_kinds.hire(name="receiver")
    yard.write("prompt", '[[run: echo "key:$STAND_IN_KEY$ENDPOINT" > seen]]')
    yard.ok("down")
    two_kinds.ask(sender, f"[[run: {how} < prompt]]")
    assert seen(yard) == "key:"


def test_a_child_has_its_creators_environment_less_what_the_kind_added(two_kinds, yard):
    sender = two_kinds.hire(kind="keyed", env={"WHO": "owner"})
    yard.write("prompt", '[[run: echo "$WHO:$STAND_IN_KEY$ENDPOINT" > seen]]')
    command = "pipeyard agent create child --kind plain; pipeyard agent send child < prompt"
    two_kinds.ask(sender, f"[[run: {command}]]", env={"WHO": "owner"})
    assert seen(yard) == "owner:"


def test_the_owners_handoff_supplies_no_environment(crew, yard):
    name = crew.hire(env={"WHO": "creator"})
    handoff = ("handoff", "--to", name, "--wait", "--output", "[[run: echo $WHO]]")
    assert yard.ok(*handoff, env={"WHO": "passer-by"}) == "creator\n"


def test_an_environment_file_that_is_damaged_holds_the_queue(crew, yard):
    name = cut_off(crew)
    next(yard.state.glob("environments/*")).write_text(json.dumps({"variables": 7}))
    yard.ok("up")
    assert crew.await_hold(name, "environment") and len(crew.prompts()) == 1


@pytest.mark.parametrize(
    ("name", "value", "harmless"),
    [
        ("PATH", "/usr/bin:/bin", True),
        ("CLAUDE_CONFIG_DIR", "~/work", True),
        ("STAND_IN_FOLDER", "/not/made/yet", True),
        ("DISABLE_AUTOUPDATER", "1", True),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/dev/null", True),
        ("ANTHROPIC_BASE_URL", "https://gateway.example/v1", True),
        ("ANTHROPIC_BASE_URL", "https://gateway.example/0123456789abcdef0123/v1", False),
        ("HTTPS_PROXY", "http://proxy:3128", True),
        ("HTTPS_PROXY", "http://me:hunter2@proxy:3128", False),
        ("HTTPS_PROXY", "http://me:pw@proxy:3128", False),
        ("HTTPS_PROXY", "me:hunter2@proxy:3128", False),
        ("ANTHROPIC_API_KEY", "unused", False),
        ("PIPEYARD_TOKEN", "abc", False),
        ("DATABASE_URL", "postgres://db/app", False),
        ("MY_PIN", "1234", False),
    ],
)
def test_only_what_is_known_to_be_harmless_is_stored(name, value, harmless):
    assert is_harmless(name, value) == harmless
