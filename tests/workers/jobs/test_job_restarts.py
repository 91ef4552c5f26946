"""Jobs through kills, reboots and limits. `ops/chaos --tasks` does the same at random."""

import time

from pipeyard.workers.agents.worktrees import marks
from support import wait_for
from support.jobs import run, states

KEY = {"ANTHROPIC_API_KEY": "sk-ant-a-key-for-the-test"}


def files_with_key(yard):
    return [
        path
        for path in yard.state.rglob("*")
        if path.is_file() and KEY["ANTHROPIC_API_KEY"].encode() in path.read_bytes()
    ]


def test_after_a_reboot_a_look_starts_nothing_and_up_lets_turns_and_checks_go_on_with_their_keys(alone):
    gate, waits = alone.gate()
    given = {
        "turn": "[[hang]] [[run: echo ${#ANTHROPIC_API_KEY} > turn]]",
        "check": {"prompt": run("touch check"), "check": waits},
    }
    alone.start(given, env=KEY)
    alone.until_reached(gate)
    alone.until_prompted("turn")
    wait_for(lambda: alone.yard.json("agent", "read", "plan.turn", cwd=alone.folder)[0]["turn"]["started_at"])
    alone.crew.kill_everything()
    gate.touch()
    assert "`pipeyard up` lets it go on" in alone.show()["reason"] and len(alone.prompts()) == 2
    alone.yard.ok("up")
    wait_for(lambda: alone.show()["state"] == "done", 60)
    assert states(alone.wait()) == dict.fromkeys(given, ("merged", 1)) and alone.merged("turn") == "25"
    assert [text.startswith("[Pipeyard] A restart") for text in alone.prompts("turn")] == [False, True]


def test_a_new_jobs_worker_rejoins_the_running_turn(alone):
    gate, _ = alone.gate()
    alone.start({"a": f"[[wait: {gate}]] [[run: touch a]]"})
    alone.until_prompted("a")
    alone.yard.process(alone.yard.worker("jobs")["pid"]).kill()
    alone.yard.worker("jobs", generation=2, state="ready")
    gate.touch()
    assert states(alone.wait()) == {"a": ("merged", 1)} and len(alone.prompts()) == 1


def test_after_is_not_run_again(alone):
    gate, waits = alone.gate()
    alone.start({"a": run("touch a")}, after=waits)
    alone.until_reached(gate)
    alone.crew.kill_everything()
    alone.wait()
    assert alone.ended["state"] == "failed" and "is not run again" in alone.ended["reason"]
    assert (
        gate.with_suffix(".reached").read_text() == "\n"
        and len(alone.git("worktree", "list").splitlines()) == 1
    )


def test_a_check_that_is_killed_is_run_again_and_costs_no_attempt(project):
    once = project.outside / "once"
    check = f"test -e {once} || {{ touch {once}; kill -9 $$; }}"
    assert states(project.finish({"a": {"prompt": run("touch a"), "check": check}})) == {"a": ("merged", 1)}


def test_a_worktree_that_a_killed_git_had_hardly_begun_is_cleared_away(project):
    (root := project.outside / "repository.worktrees/half").mkdir(parents=True)
    for name, text in (("locked", marks.UNFINISHED), ("gitdir", f"{root}/.git\n")):
        project.yard.write(project.folder / ".git/worktrees/half" / name, text)
    project.finish({"a": run("touch a")})
    assert len(project.git("worktree", "list").splitlines()) == 1 and not root.exists()


def test_keys_leave_the_disk_when_the_job_ends_though_a_failed_task_keeps_its_session(alone):
    assert alone.finish({"a": "Do nothing."}, attempts=1, env=KEY)["a"]["session"]
    assert files_with_key(alone.yard) == []


def test_without_keep_env_no_key_is_stored_and_a_job_that_needs_one_waits_for_its_owner(alone):
    gate, waits = alone.gate()
    config = alone.yard.folder / "yard/pipes.json"
    config.write_text(config.read_text().replace('"env": {}', '"env": {"KEY": "${ANTHROPIC_API_KEY}"}', 1))
    started = alone.start({"a": run("touch a")}, setup=waits, keep_env=False, env=KEY)
    alone.until_reached(gate)
    assert files_with_key(alone.yard) == [] and "After a restart it would wait" in started["notices"][-1]
    alone.crew.kill_everything()
    gate.touch()
    alone.yard.ok("up")
    assert "It needs ANTHROPIC_API_KEY" in alone.show()["reason"] and alone.prompts() == []
    alone.ok("resume", "plan", env=KEY)
    assert states(alone.wait()) == {"a": ("merged", 1)}


def test_a_usage_limit_costs_no_attempt_and_holds_the_accounts_other_tasks(alone):
    gate, waits = alone.gate()
    alone.crew.trouble("usage_limit", resets_at=time.time() + 3600)
    alone.start({"a": run("touch a"), "b": {"prompt": run("touch b"), "setup": waits}})
    assert "usage limit" in alone.until("a", state="waiting")["reason"]
    gate.touch()
    assert "on the same account" in alone.until("b", state="waiting")["reason"] and alone.prompts("b") == []
    alone.crew.trouble("usage_limit", resets_at=0)
    alone.ok("resume", "plan")
    assert states(alone.wait()) == {"a": ("merged", 1), "b": ("merged", 1)}


def test_down_does_not_wait_for_the_tasks_that_have_not_begun(alone):
    gate, _ = alone.gate()
    alone.start({"a": f"[[wait: {gate}]] [[run: touch a]]", "b": run("touch b")}, parallel=1)
    alone.until_prompted("a")
    down = alone.yard.start("down", "--timeout", 100)
    wait_for(lambda: alone.yard.status()["supervisor"]["draining"])
    gate.touch()
    assert alone.yard.finish(down).code == 0 and alone.prompts("b") == []
    assert states(alone.wait()) == {"a": ("merged", 1), "b": ("merged", 1)} and len(alone.prompts()) == 2
