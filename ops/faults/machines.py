"""Runs one job on three machines, through each kind of fault that many machines add, and judges what it left."""

import json
import random
import re
import subprocess
import time
from collections import Counter
from contextlib import ExitStack, closing

from support import ROOT, Yard, wait_for
from support.crew import git
from support.fleet import Fleet
from support.machines import Temporal
from support.releases import Install, YardOf, copy_of_checkout

from . import job_checker, jobs
from .network import HUB, Network

_NAMES = ("m1", "m2", "m3")
_PATIENCE_SECONDS = 300
_NEW_VERSION, _NEW_WORDS = "99.0.0", "These are the new rules."
# On its first machine it is cut off in the middle, and commits something else when the task has moved on.
FAR = """\
logs=$1
if [ "${PWD%-far}" != "$PWD" ]; then
  mkdir -p "$logs/far"
  until [ -e "$logs/far/go" ]; do sleep 0.1; done
  mkdir late; touch late/far; git add late; git commit -qm Late; git rev-parse HEAD >> "$logs/commits"
  touch "$logs/far/done"
fi
mkdir -p work; echo far > work/far
"""


class Storm:
    def __init__(self, folder, seed, closing_all):
        self.rng, self._logs = random.Random(seed), folder / "logs"
        self.network = network = closing_all.enter_context(closing(Network()))
        self.temporal = Temporal(folder, host=HUB, inside=network.hub, durable=True)
        closing_all.callback(self.temporal.close)
        desk = closing_all.enter_context(closing(Yard(folder / "desk")))
        desk.inside = network.hub
        for name in ("passed", "commits"):
            desk.write(self._logs / name, "")
        self.fleet = Fleet(desk, self.temporal, {"check.sh": jobs.CHECK, "work.sh": jobs.WORK, "far.sh": FAR})
        serve = ["--export-all", "--enable=receive-pack", f"--listen={HUB}", str(self.fleet.origin)]
        daemon = git(folder, "--exec-path").strip() + "/git-daemon"
        desk.start(
            *serve, program=[*network.hub, daemon], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        closing_all.callback(self.fleet.close)
        self._packages = {name: self._join(folder / name, name) for name in _NAMES}
        for machine in self.fleet.machines.values():
            machine.until_it_says(" serves ")
        self.faults, self.violations = [], []

    def _join(self, folder, name):
        """Each has an install of its own, which is given back."""
        package = copy_of_checkout(folder / "pipeyard")
        yard = YardOf(folder / "yard", Install(folder / "install", package))
        yard.inside = self.network.add(name)
        records = [str(self._logs), str(yard.write(yard.folder / "stand-in/made", "").parent)]
        flags = ["--slots", 2, *["--allow-unconfined"] * (name != "m3")]
        url = f"git://{HUB}{self.fleet.origin}"
        self.fleet.add(
            name, *flags, yard=yard, url=url, wait=False, sandbox={"write": records, "read": [str(ROOT)]}
        )
        return package

    def run(self, count):
        fleet, rng = self.fleet, self.rng
        tasks, hopeless = jobs.random_tasks(rng, count - 3, self._logs / "commits")
        far = " [[then]] ".join([f"[[run: sh far.sh {self._logs}]]"] * 8)
        # The job cannot end before the last fault, since this task waits for it. The wait and the work are one
        # command, or a stand-in that is interrupted would go on with the work.
        last = f"[[run: until test -e {self._logs}/calm; do sleep 0.1; done; sh work.sh last plain 0 -]]"
        tasks |= {"far": {"prompt": far, "needs": "t0" * ("t0" not in hopeless)}}
        tasks |= {"last": {"prompt": " [[then]] ".join([last] * 8), "needs": "far", "attempts": 8}}
        tasks |= {"after": {"prompt": "[[run: sh work.sh after plain 0 -]]", "needs": "last"}}
        self._clones = [fleet.folder, *(machine.clone for machine in fleet.machines.values())]
        before = {clone: job_checker.snapshot(clone) for clone in self._clones}
        fleet.start(tasks, check=f"sh check.sh {self._logs}/passed", max_away="20s")
        faults = [
            self._kill_worker,
            self._kill_supervisor,
            self._kill_join,
            self._restart_temporal,
            self._partition,
        ]
        faults = rng.sample([*faults, self._upgrade], len(faults) + 1)
        for number, fault in enumerate(faults, 1):
            self._until(
                lambda job, n=number: _ended(job) >= (count - 3) * n / (len(faults) + 2), "tasks to end"
            )
            time.sleep(rng.random())
            self.faults.append(f"{fault.__name__[1:].replace('_', ' ')} {fault()}".strip())
        (self._logs / "calm").touch()
        self._until(lambda job: job["state"] not in ("running", "waiting"), "the job to end")
        self._judge(before, hopeless)

    def _until(self, condition, what):
        def look():
            time.sleep(0.3)
            done = self.fleet.job("show", "plan", "--json")
            self.job = self.job if done.code else json.loads(done.out)
            return not done.code and condition(self.job)

        wait_for(look, _PATIENCE_SECONDS, what)

    def _busy_machine(self):
        busy = {task["machine"] for task in self.job["tasks"] if task["state"] == "running"}
        return self.fleet.machines[self.rng.choice(sorted(busy) or _NAMES)]

    def _kill(self, victim):
        machine = self._busy_machine()
        served = machine.said().count(" serves ")
        machine.yard.process(victim(machine)).kill()
        machine.until_it_says(" serves ", served + 1)
        return machine.name

    def _kill_worker(self):
        return self._kill(
            lambda machine: machine.yard.worker(f"machine-{machine.name}", state="ready")["pid"]
        )

    def _kill_supervisor(self):
        return self._kill(lambda machine: machine.yard.supervisor().pid)

    def _kill_join(self):
        machine = self._busy_machine()
        machine.process.kill()
        machine.process.wait()
        machine.join()
        return machine.name

    def _restart_temporal(self):
        self.temporal.close()
        self._busy_machine().until_it_says("cannot be reached")
        time.sleep(seconds := self.rng.choice([1, 10, 25]))  # the last is longer than a machine may be away
        self.temporal.start()
        return f"after {seconds} s"

    def _partition(self):
        wait_for((self._logs / "far").exists, _PATIENCE_SECONDS, "the task far to begin")
        name = next(each["machine"] for each in self.fleet.received() if "far.sh" in each["text"])
        self.network.cut(name)
        self._until(lambda job: _task(job, "far")["machine"] != name, "far to move")
        (self._logs / "far/go").touch()
        wait_for((self._logs / "far/done").exists, 60, "the agent that was cut off to commit")
        self.network.heal(name)
        return name

    def _upgrade(self):
        """One after the other, in place, to a release whose rules differ."""
        names = self.rng.sample(_NAMES, len(_NAMES))
        for name in names:
            machine, package = self.fleet.machines[name], self._packages[name]
            served = machine.said().count(" serves ")
            for file, old, new in (
                ("bus/__init__.py", r'VERSION = ".*"', f'VERSION = "{_NEW_VERSION}"'),
                ("workers/jobs/rules/prompts.py", "Nobody is watching,", f"{_NEW_WORDS} Nobody is watching,"),
                ("workers/jobs/rules/merging.py", r"if is_more_coming and not job.has_gathered", "if False"),
            ):
                text, changes = re.subn(old, new, (package / file).read_text())
                assert changes == 1, file
                (package / file).write_text(text)
            machine.yard.ok("down", "--timeout", 2)
            machine.until_it_says(" serves ", served + 1)

        def upgraded():
            listed = self.fleet.yard.json("machine", "list", cwd=self.fleet.folder)
            return {machine["name"] for machine in listed if machine["version"] == _NEW_VERSION}

        wait_for(lambda: upgraded() == set(names), 60, "the new version to be listed")
        return ", ".join(names)

    def _judge(self, before, hopeless):
        fleet = self.fleet
        steps = {task["name"]: fleet.steps(task["name"]) for task in self.job["tasks"]}
        self.steps = Counter(
            step for found in steps.values() for step in found if step[1] not in ("done", "accepted")
        )
        self.machines = Counter(task["machine"] for task in self.job["tasks"])
        moves = {name: sum(result == "lost" for _, result in found) for name, found in steps.items()}
        kept = {task["folder"] for task in self.job["tasks"] if task["state"] == "failed"}
        try:
            wait_for(lambda: self._worktrees() <= kept, 90)  # a machine that comes back tidies up
        except AssertionError:
            self.violations += [f"this is left: {worktree}" for worktree in self._worktrees() - kept]
        evidence = job_checker.Evidence(
            fleet.origin,
            self.job["into"],
            self.job["base"],
            before,
            self.job["tasks"],
            passed=set((self._logs / "passed").read_text().split()),
            prompts=fleet.received(),
            turns={name: self._turns(name, everywhere=bool(moves[name])) for name in steps},
            commits=set((self._logs / "commits").read_text().split()),
            moves=moves,
        )
        self.violations += job_checker.violations(evidence)
        self.violations += ["far has not moved"] * (not moves["far"])
        for task in evidence.tasks:
            if task["state"] != ("failed" if task["name"] in hopeless else "merged"):
                self.violations.append(f"{task['name']} is {task['state']}: {task['reason']}")
        self.under_new_rules = sum(_NEW_WORDS in each["text"] for each in evidence.prompts)
        self.violations += ["the new rules have not taken over"] * (not self.under_new_rules)

    def _worktrees(self):
        listed = "".join(git(clone, "worktree", "list", "--porcelain") for clone in self._clones)
        return set(re.findall(r"(?m)^worktree (.*)", listed)) - set(map(str, self._clones))

    def _turns(self, task, *, everywhere):
        """A turn that was cut off from its job is known only on its machine."""
        places = [(machine.yard, machine.clone) for machine in self.fleet.machines.values()] * everywhere
        found = (
            story["turn"]
            for yard, clone in [(self.fleet.yard, self.fleet.folder), *places]
            for story in yard.json("job", "read", "plan", task, cwd=clone)
        )
        return list({turn["id"]: turn["text"] for turn in found}.values())


def _task(job, name):
    return next(task for task in job["tasks"] if task["name"] == name)


def _ended(job):
    return sum(job["counts"].get(state, 0) for state in ("merged", "failed"))


def report(folder, seed, tasks):
    started = time.monotonic()
    with ExitStack() as closing_all:
        storm = Storm(folder, seed, closing_all)
        try:
            storm.run(tasks)
        except AssertionError:
            said = (machine.said() for machine in storm.fleet.machines.values())
            print(storm.faults, *said, storm.fleet.job("show", "plan").out, sep="\n")
            raise
    print(f"seed {seed}: {tasks} tasks on 3 machines, {time.monotonic() - started:.0f} s")
    print("  faults:", "; ".join(storm.faults))
    print("  tasks:", storm.job["counts"], dict(sorted(storm.machines.items())))
    print("  prompts under the new rules:", storm.under_new_rules)
    print("  steps that went wrong:", {" ".join(step): count for step, count in storm.steps.most_common()})
    print(f"  {len(storm.violations)} violations", *storm.violations[:100], sep="\n    ")
    return int(bool(storm.violations))
