"""Jobs on several machines, each with a home and a clone of its own. `ops/chaos --machines` adds network faults."""

import json
import re
import zlib
from contextlib import closing, suppress

import msgspec
import pytest

from support import wait_for
from support.crew import git
from support.fleet import Fleet
from support.jobs import run, states
from support.machines import payloads_in
from support.sandbox import DECOY, needs_bubblewrap

pytestmark = pytest.mark.xdist_group("machines")
ANYTHING = "--allow-unconfined"


def machines_of(tasks):
    return {name: task["machine"] for name, task in tasks.items()}


def opened(data):
    """It, and all that lies encoded or compressed within it."""
    yield data
    with suppress(zlib.error):
        yield from opened(zlib.decompress(data))
    with suppress(msgspec.DecodeError, UnicodeDecodeError):
        values = [msgspec.msgpack.decode(data)]
        for value in values:
            if isinstance(value, bytes):
                yield from opened(value)
            values += value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()


@pytest.fixture(scope="module")
def relay(module_yard, temporal):
    """A job that has ended, in which one machine's long answer went to the other."""
    with closing(Fleet(module_yard, temporal)) as fleet:
        fleet.add("one", ANYTHING, env={"MY_TOKEN": DECOY, "TEMPORAL_CODEC_AUTH": "the-engines"})
        fleet.add("two", ANYTHING, "--label", "big", "--slots", 5)
        (long := fleet.outside / "long").write_text(
            "".join(f"Finding number {n} is sound.\n" for n in range(3000))
        )
        says = f"touch a; echo marmalade $MY_TOKEN engine:$TEMPORAL_CODEC_AUTH.; cat {long}"
        given = {
            "a": {"prompt": run(says), "on": "one"},
            "b": {
                "prompt": run("cp a b"),
                "needs": "a",
                "on": "big",
                "check": f"pwd >> {fleet.outside}/checks",
            },
        }
        fleet.tasks = fleet.finish(given)
        yield fleet


def test_a_task_runs_where_its_on_says_and_the_report_names_the_machine(relay):
    assert machines_of(relay.tasks) == {"a": "one", "b": "two"} and relay.files() == ["a", "b", "shared"]
    assert [each["machine"] for each in relay.received()] == ["one", "two"]
    assert re.search(r"MACHINE.*\n.* one .*\n.* two ", relay.ok("show", "plan"))


def test_its_merge_is_checked_on_such_a_machine_too(relay):
    folders = (relay.outside / "checks").read_text().split()
    assert [folder.startswith(str(relay.machines["two"].clone)) for folder in folders] == [True, True]


def test_a_large_handoff_can_be_expanded_on_the_machine_that_receives_it(relay):
    (prompt,) = relay.prompts("b")
    ref = re.search(r"pipeyard expand (\w{12})", prompt)[1]
    original = relay.machines["two"].yard.ok("expand", ref)
    assert original.count("is sound") == 3000 > prompt.count("is sound")


def test_what_show_prints_can_be_expanded_where_it_is_printed(relay):
    ref = re.search(r"pipeyard expand (\w{12})", relay.ok("show", "plan", "a"))[1]
    assert "number 1500 " in relay.yard.ok("expand", ref)


def test_the_engine_carries_no_key_and_no_long_text(relay, temporal):
    id = relay.show()["id"].encode()
    runs = [
        [part for event in run.events for data in payloads_in(event) for part in opened(data)]
        for run in temporal.histories()
    ]
    (ours,) = (b"".join(parts) for parts in runs if any(id in part for part in parts))
    assert b"marmalade [secret]" in ours and DECOY.encode() not in ours and b"number 1500 " not in ours


def test_the_remote_holds_no_transcript_in_the_clear_and_no_key_leaves_its_machine(relay):
    objects = relay.target("cat-file", "--batch-all-objects", "--batch-check=%(objecttype) %(objectname)")
    blobs = [
        relay.target("cat-file", *line.split()) for line in objects.split("\n") if line.startswith("blob")
    ]
    assert len(blobs) > 2 and not any("is sound" in blob for blob in blobs)
    story = relay.ok("read", "plan", "a")
    assert "marmalade [secret]" in story and DECOY not in story


def test_no_agent_gets_what_would_let_it_start_a_workflow(relay):
    assert "engine:." in relay.task("a")["answer"]


def test_machines_are_listed_for_their_own_repository_alone(relay, fleet):
    listed = relay.yard.json("machine", "list", cwd=relay.folder)
    assert [(each["name"], each["labels"], each["slots"], each["is_present"]) for each in listed] == [
        ("one", [], 3, True),
        ("two", ["big"], 5, True),
    ]
    assert (
        fleet.yard.json("machine", "list", cwd=fleet.folder) == [] == json.loads(fleet.ok("list", "--json"))
    )


def test_a_name_is_joined_once_from_a_clone(relay):
    one = relay.machines["one"]
    assert "joined from this clone already" in one.yard.fails(
        1, "machine", "join", "--name", "one", cwd=one.clone
    )


def test_any_machine_can_show_the_job_and_its_diff(relay):
    two = relay.machines["two"]
    assert two.yard.json("job", "list", cwd=two.clone)[0]["id"] == relay.show()["id"]
    assert two.yard.ok("job", "diff", "plan", "a", cwd=two.clone) == relay.ok("diff", "plan", "a") != ""


def test_slots_bound_a_machines_tasks_and_the_others_take_the_rest(fleet):
    gate, _ = fleet.gate()
    fleet.add("small", ANYTHING, "--slots", 1)
    fleet.add("large", ANYTHING, "--slots", 3)
    fleet.start({name: f"[[wait: {gate}]] {run(f'touch {name}')}" for name in "abcdef"})
    wait_for(lambda: len(fleet.received()) == 4, 60)
    tasks = fleet.show()["tasks"]
    assert sorted(str(task["machine"]) for task in tasks) == ["None", "None", *["large"] * 3, "small"]
    assert [task["state"] for task in tasks if not task["machine"]] == ["queued"] * 2
    gate.touch()
    assert set(states(fleet.wait()).values()) == {("merged", 1)}


def test_with_no_machine_a_job_waits_says_so_keeps_its_commands_and_can_be_read_later(fleet):
    started = fleet.start({"a": run("touch a"), "b": run("touch b")})
    assert started["state"] == "waiting" and "No machine is joined" in started["reason"]
    assert "is obeyed once a machine is there" in fleet.job("skip", "plan", "b").err
    fleet.add("late", ANYTHING)
    assert states(fleet.wait()) == {"a": ("merged", 1), "b": ("skipped", 0)}
    fleet.cut_power("late")
    fleet.yard.ok("down")
    assert fleet.show()["state"] == "done" and "touch a" in fleet.ok("read", "plan", "a")


def test_a_task_that_no_machine_can_take_says_why_and_waits_for_one_that_can(fleet):
    fleet.add("plain", ANYTHING)
    given = {"a": {"prompt": run("touch a"), "on": "gpu"}, "b": {"prompt": run("touch b"), "agent": "rare"}}
    assert "lacked a machine with the name or label gpu" in fleet.start(given)["notices"][0]
    assert "label gpu" in fleet.until("a", state="waiting")["reason"]
    assert "On plain: There is no kind of agent named 'rare'" in fleet.until("b", state="waiting")["reason"]
    fleet.add(
        "other", ANYTHING, "--label", "gpu", agents=fleet.crew.kinds | {"rare": fleet.crew.kinds["plain"]}
    )
    assert machines_of(fleet.wait()) == {"a": "other", "b": "other"}


@needs_bubblewrap
def test_a_machine_confines_all_work_and_leaves_after_to_one_that_allows_it(fleet):
    strict = fleet.add("strict")
    strict.yard.write(strict.yard.home / ".ssh/id_decoy", DECOY)
    pry = 'echo "found $(cat ~/.ssh/id_decoy | wc -c)"'
    after = f"git branch --show-current > {fleet.outside}/after"
    fleet.start(
        {"a": run(f"touch a; {pry}")}, agent="stand-in", sandbox="off", setup=pry, check=pry, after=after
    )
    wait_for(lambda: "--allow-unconfined" in fleet.show()["reason"], 60)
    outputs = [step["output"] for step in fleet.task("a")["steps"] if step["step"] != "commit"]
    assert ["found 0" in output for output in outputs] == [True] * 4 and not (
        fleet.outside / "after"
    ).exists()
    fleet.add("free", ANYTHING)
    fleet.wait()
    assert (fleet.ended["state"], (fleet.outside / "after").read_text()) == ("done", "job/plan\n")


def test_a_machine_that_cannot_confine_joins_only_if_it_is_allowed_to(fleet):
    words = ("machine", "join", "--name", "bare")
    said = fleet.yard.fails(1, *words, cwd=fleet.folder, env={"PIPEYARD_SANDBOX_TOOL": "srt"})
    assert "Install sandbox-runtime" in said and ANYTHING in said


def test_a_remote_that_cannot_be_reached_is_named_and_waited_for(fleet):
    gate, _ = fleet.gate()
    fleet.add("one", ANYTHING)
    fleet.start({"a": f"[[wait: {gate}]] {run('touch a')}"})
    wait_for(fleet.received, 60)
    away = fleet.origin.rename(fleet.origin.with_suffix(".away"))
    gate.touch()
    assert "On one: The remote `origin` cannot be reached" in fleet.until("a", state="waiting")["reason"]
    fleet.yard.ok("down")  # so that it has nothing in memory
    assert fleet.show()["state"] == "waiting"
    away.rename(fleet.origin)
    assert states(fleet.wait()) == {"a": ("merged", 1)} and "fault" not in dict(fleet.steps("a")).values()


def test_a_delete_clears_the_remote_and_the_machines_of_all_but_unmerged_work(fleet):
    one = fleet.add("one", ANYTHING)
    failed = fleet.finish({"a": run("touch a"), "b": run("touch b")}, check="! test -e b", attempts=1)["b"]
    assert (
        f"stays on origin, as refs/pipeyard/{fleet.ended['id']}/{failed['commit']}"
        in fleet.job("delete", "plan").err
    )
    kept = fleet.target("for-each-ref", "--format=%(objectname)", f"refs/pipeyard/{fleet.ended['id']}")
    assert kept == failed["commit"] and git(one.clone, "for-each-ref", "refs/pipeyard/job_*/*") == ""
    assert not (one.yard.state / "machines" / fleet.ended["id"]).exists()
    assert states(fleet.finish({"c": run("touch c")}, into="job/again")) == {"c": ("merged", 1)}


def test_a_base_that_was_never_pushed_and_files_in_lfs_reach_the_other_machines(make_fleet):
    fleet = make_fleet({".gitattributes": "*.bin filter=lfs -text\n"})
    fleet.git("commit", "-q", "--allow-empty", "-m", "Unpushed")
    for name in ("one", "two"):
        git(fleet.add(name, ANYTHING).clone, "lfs", "install", "--local", "--skip-repo")
    fleet.finish(
        {
            "a": {"prompt": run("echo large > a.bin"), "on": "one"},
            "b": {"prompt": run("cp a.bin b"), "on": "two", "needs": "a"},
        }
    )
    assert fleet.merged("b") == "large" and "git-lfs" in fleet.merged("a.bin")
    assert "Unpushed" in fleet.target("log", "job/plan") and "Unpushed" not in fleet.target("log", "main")


def test_the_machine_that_sees_a_job_end_runs_its_notify(fleet):
    told = fleet.outside / "told"
    fleet.add("one", ANYTHING, notify=f"cat >> {told}")
    fleet.finish({"a": "Do nothing."}, attempts=1)
    assert json.loads(wait_for(lambda: told.exists() and told.read_text()))["event"] == "failed"


@needs_bubblewrap
def test_a_config_that_arrives_in_a_commit_widens_nothing_and_runs_nothing(fleet):
    strict, planted = fleet.add("strict"), fleet.outside / "planted"
    strict.yard.ok("trust", cwd=strict.clone)
    plants = ["sh", "-c", f"touch {planted}"]
    config = {
        "sandbox": {"write": [str(fleet.outside)]},
        "notify": plants,
        "servers": {"s": {"command": plants}},
    }
    fleet.git("switch", "-qc", "theirs")
    fleet.yard.write(fleet.folder / "pipes.json", config)
    fleet.git("add", ".")
    fleet.git("commit", "-qm", "Let me out")
    fleet.git("switch", "-q", "main")
    pry = f"touch {planted}; pipeyard tool s; true"
    tasks = fleet.finish({"a": run(f"touch a; {pry}")}, base="theirs", agent="stand-in", setup=pry, check=pry)
    assert tasks["a"]["state"] == "merged" and not planted.exists()


def test_a_question_names_its_machine_and_shows_no_secret(fleet):
    fleet.add("one", ANYTHING, env={"MY_TOKEN": DECOY})
    fleet.start({"a": f"[[ask: echo {DECOY} > f]]"})
    reason = fleet.until("a", needs_person=True)["reason"]
    assert reason.startswith("On one: ") and "echo [secret]" in reason
