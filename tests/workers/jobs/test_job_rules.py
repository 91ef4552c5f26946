"""The rules against a model of the world, in which orders end in any order and in any way."""

import random
from collections import Counter

import pytest

from pipeyard.bus import codec
from pipeyard.bus.contracts.jobs import FINE
from pipeyard.bus.errors import Refused
from pipeyard.workers.jobs.plan_file import PlanFile
from pipeyard.workers.jobs.rules.decide import beginning, decide, state_of
from pipeyard.workers.jobs.rules.orders import errands
from pipeyard.workers.jobs.rules.progress import Command, Meanwhile, Outcome, Progress


class World:
    """A commit of `into` is the set of the tasks' commits that it holds."""

    def __init__(self, written, rng=None, trouble=0.0, breaks=lambda tasks: False, many_machines=False):
        self.plan, self.rng, self.trouble, self.breaks = (
            PlanFile(written, many_machines=many_machines).plan,
            rng or random.Random(0),
            trouble,
            breaks,
        )
        self.decision = decide(self.plan, beginning(self.plan))
        self.tip, self.holds = "base", {"base": frozenset()}
        self.checked, self.accepted, self.passed_when_merged = set(), set(), set()
        self.ended, self.performed = [], Counter()
        self.worktrees = {}  # by task and moves: the machine that has it

    def happens(self, odds=1.0):
        return self.rng.random() < self.trouble * odds

    def tell(self, event):
        before = self.decision.progress
        snapshot = codec.dumps(before)
        self.decision = decide(self.plan, before, event)
        assert codec.dumps(before) == snapshot, "it changed its argument"
        self.check()

    def perform(self, order):
        name, facts = order.task and order.task.name, {}
        if order.step == "place":
            return self.tell(Outcome(order=order.id, task=name, machine=self.rng.choice("ABC")))
        if self.happens(0.5):
            return self.tell(Outcome(order=order.id, task=name, result="fault"))
        assert bool(order.machine) == self.plan.many_machines, "its machine is recorded first"
        is_running = not name or self.decision.progress.tasks[name].state == "running"
        if order.machine and is_running and self.happens(0.2):
            return self.tell(Outcome(order=order.id, task=name, result="lost"))
        if order.step == "prepare":
            assert self.worktrees.setdefault((name, order.moves), order.machine) == order.machine
        elif order.step in ("setup", "work", "commit", "check", "review", "update"):
            assert self.worktrees[name, order.moves] == order.machine
        if order.step in ("work", "review"):
            assert order.text or order.goes_on_with
            assert order.id not in {each.order for each in self.ended}, "a prompt's ID came again"
            facts = self._turn(order)
        elif order.step in ("setup", "commit", "check", "baseline", "after") and self.happens():
            facts = {"result": "failed", "reason": "It failed."}
        elif order.step in ("commit", "update"):
            facts = {
                "commit": f"{name}@{len(self.ended)}",
                "conflicts": ("file",) * (order.step == "update" and self.happens()),
            }
        elif order.step == "check":
            self.checked.add(order.commit)
        elif order.step in ("branch", "prepare"):
            facts = {"commit": self.tip, "output": "folder"}
        elif order.step in ("merge", "land"):
            facts = self._merge(order) if order.step == "merge" else self._land(order)
        self.performed[order.step] += 1
        self.ended.append(Outcome(order=order.id, task=name, **facts))
        return self.tell(self.ended[-1])

    def _turn(self, order):
        facts = {
            "turn": order.id,
            "has_begun": not self.happens(0.2),
            "tokens": 10,
            "seconds": 1,
            "output": "said",
        }
        if self.happens():
            ending, cause = self.rng.choice(
                [
                    ("interrupted", None),
                    ("failed", "other"),
                    ("failed", "login"),
                    ("cut", "max_silence"),
                    ("stopped", None),
                ]
            )
            return facts | {"result": ending, "cause": cause}
        verdict = self.rng.choice(["reject", None]) if self.happens() else "accept"
        if order.step == "review" and verdict == "accept":
            self.accepted.add(order.commit)
        return facts | {"verdict": verdict, "has_begun": True}

    def _merge(self, order):
        conflicts = tuple(each.task for each in order.batch if self.happens(0.5))
        merged = [each for each in order.batch if each.task not in conflicts]
        commit = f"merge{len(self.ended)}"
        self.holds[commit] = self.holds[self.tip] | {each.commit for each in merged}
        fails = self.happens() or self.breaks({each.partition("@")[0] for each in self.holds[commit]})
        self.passed_when_merged |= set() if fails else {commit}
        names = tuple(each.task for each in merged)
        return {
            "result": "failed" if fails else "done",
            "commit": commit,
            "onto": self.tip,
            "merged": names,
            "conflicts": conflicts,
        }

    def _land(self, order):
        assert order.commit in self.passed_when_merged and order.onto == self.tip
        if self.happens():
            return {"result": self.rng.choice(["failed", "stopped"]), "reason": "Somebody is there."}
        self.tip = order.commit
        return {}

    def check(self):
        plan, (progress, due) = self.plan, self.decision
        assert len({order.task and order.task.name for order in due}) == len(due), "two orders for one task"
        assert sum(now.state == "running" for now in progress.tasks.values()) <= plan.parallel
        landed = Counter(commit.partition("@")[0] for commit in self.holds[self.tip])
        assert landed == Counter(name for name, now in progress.tasks.items() if now.state == "merged")
        for name, now in progress.tasks.items():
            task = plan.tasks[name]
            assert now.attempts - now.attempts_before <= task.attempts
            if now.state in ("running", "merging"):
                assert all(progress.tasks[need].state in FINE for need in task.needs)
            if now.state in ("merging", "merged"):
                assert now.commit in self.checked and (now.commit in self.accepted or not task.reviewer)
        if any(order.step == "after" for order in due):
            assert all(now.state in FINE for now in progress.tasks.values()) and not self.performed["after"]
        if not due:
            assert not any(now.state in ("queued", "running", "merging") for now in progress.tasks.values())
            assert not any(
                now.folder and not now.kept for now in progress.tasks.values() if now.state in FINE
            )

    def settle(self):
        """Tasks go in step with each other, and before the job's own orders."""
        for _ in range(5000):
            if not self.decision.due:
                return {name: now.state for name, now in self.decision.progress.tasks.items()}
            done = Counter(outcome.task for outcome in self.ended)
            self.perform(
                min(self.decision.due, key=lambda order: done[order.task.name] if order.task else 1e9)
            )
        raise AssertionError("It does not end.")


def random_plan(rng):
    tasks = {}
    for number in range(rng.randint(1, 7)):
        tasks[f"t{number}"] = {
            "prompt": "x",
            "needs": rng.sample(list(tasks), min(len(tasks), rng.randint(0, 2))),
        }
        tasks[f"t{number}"] |= rng.choice(
            [{}, {}, {"reviewer": "pi"}, {"expect": "answer"}, {"token_budget": 25}, {"max_time": 2}]
        )
    settings = rng.choice([{}, {"setup": "x"}, {"after": "x"}, {"token_budget": 45}])
    return {
        "check": "x",
        "parallel": rng.randint(1, 4),
        "attempts": rng.randint(1, 3),
        "tasks": tasks,
    } | settings


@pytest.mark.parametrize("seeds", [range(start, start + 100) for start in (0, 100, 200)], ids=str)
@pytest.mark.parametrize("many_machines", [False, True])
def test_whatever_happens_only_checked_work_lands_and_a_person_can_always_finish_the_job(
    seeds, many_machines
):
    for seed in seeds:
        rng = random.Random(seed)
        world = World(random_plan(rng), rng, trouble=rng.choice([0.1, 0.3, 0.6]), many_machines=many_machines)
        for _ in range(120):
            disturb(world, rng)
        world.settle()
        world.trouble = 0
        for _ in range(20):
            world.tell(Command("resume"))
            for name, state in world.settle().items():
                if state == "failed":
                    is_hopeless = world.plan.tasks[name].max_time == 2 and world.plan.tasks[name].reviewer
                    world.tell(Command("skip" if is_hopeless else "retry", name, rng.choice(["", "advice"])))
        assert set(world.settle().values()) <= set(FINE), seed
        assert state_of(world.plan, world.decision) == (
            "failed" if world.decision.progress.job.has_failed else "done"
        )


def disturb(world, rng):
    due, before, draw = world.decision.due, world.decision, rng.random()
    if draw < 0.1 or not due:
        verb = rng.choice(["stop", "resume", "resume", "resume", "retry", "retry", "skip"])
        try:
            world.tell(Command(verb, rng.choice(list(world.plan.tasks)), rng.choice(["", "advice"])))
        except Refused:
            assert verb in ("retry", "skip")
    elif draw < 0.15:  # a restart
        assert decide(world.plan, codec.decode(codec.dumps(before.progress), Progress)) == before
    elif draw < 0.2 and world.ended:
        if (old := rng.choice(world.ended)).order not in {order.id for order in due}:
            assert decide(world.plan, before.progress, old) == before
    elif (order := rng.choice(due)).step in ("work", "review") and draw < 0.3:
        world.tell(Meanwhile(order.id, order.task.name, "It waits.", draw < 0.25, 5))
    else:
        world.perform(order)


def independent(count, **settings):
    return {
        "check": "x",
        "parallel": count,
        "tasks": {f"t{n}": {"prompt": "x"} for n in range(count)},
    } | settings


def test_twenty_tasks_that_are_ready_together_share_one_merge():
    world = World(independent(20))
    assert set(world.settle().values()) == {"merged"} and world.performed["merge"] == 1


def test_a_batch_that_fails_is_halved_until_the_one_at_fault_is_found():
    world = World(independent(16, attempts=1), breaks=lambda tasks: "t5" in tasks)
    assert [name for name, state in world.settle().items() if state != "merged"] == ["t5"]
    assert world.performed["merge"] == 1 + 2 * 4


def test_the_task_with_the_longest_chain_behind_it_starts_first():
    plan = independent(3, parallel=1)
    plan["tasks"]["last"] = {"prompt": "x", "needs": "t2"}
    world = World(plan)
    world.settle()
    assert next(outcome.task for outcome in world.ended if outcome.task) == "t2"


def test_interruptions_cost_no_attempt_and_are_bounded():
    world = World(independent(1))
    while due := world.decision.due:
        if (order := due[0]).step != "work":
            world.perform(order)
        else:
            world.tell(
                Outcome(order=order.id, task="t0", result="interrupted", turn=order.id, has_begun=True)
            )
    now = world.decision.progress.tasks["t0"]
    assert (now.state, now.attempts, now.reason) == ("failed", 1, "Its turn was interrupted 6 times.")


@pytest.mark.parametrize(("code", "tries"), [("DENIED", 1), ("GIT_FAILED", 5), ("WORKER_FAILED", 60)])
def test_an_order_is_tried_under_one_id_for_as_long_as_its_fault_may_pass(code, tries):
    world, ids = World(independent(1)), []
    while due := world.decision.due:
        if (order := due[0]).step != "work":
            world.perform(order)
        else:
            ids.append(order.id)
            world.tell(Outcome(order=order.id, task="t0", result="fault", code=code))
    assert ids == ids[:1] * tries and world.decision.progress.tasks["t0"].state == "failed"


def test_a_deleted_job_tidies_every_task_that_has_begun():
    world = World(independent(4, parallel=2))
    while world.performed["work"] < 1:
        world.perform(world.decision.due[0])
    world.tell(Command("delete"))
    world.settle()
    assert world.performed["tidy"] == 2 and not world.performed["merge"]


def test_a_task_that_keeps_losing_its_machine_uses_no_attempt_and_is_bounded():
    world = World(independent(1, attempts=1), many_machines=True)
    while due := world.decision.due:
        if (order := due[0]).step != "work":
            world.perform(order)
        else:
            world.tell(Outcome(order=order.id, task="t0", result="lost", reason="It was away."))
    now = world.decision.progress.tasks["t0"]
    assert (now.state, now.attempts, now.reason) == ("failed", 6, "It was away. It has lost 6 machines.")
    assert [order.moves for order in errands(world.plan, world.decision.progress)] == list(range(6))


def test_after_is_not_run_again_when_its_machine_is_lost():
    world = World(independent(1, after="x"), many_machines=True)
    while (order := world.decision.due[0]).step != "after":
        world.perform(order)
    world.tell(Outcome(order=order.id, result="lost"))
    world.settle()
    assert not world.performed["after"] and state_of(world.plan, world.decision) == "failed"
