"""Runs whole jobs while it kills their processes, git among them, and then judges what they left."""

import itertools
import json
import random
import signal
import time
from collections import Counter
from contextlib import suppress

import psutil

from support.crew import Crew
from support.jobs import Project

from . import job_checker

_TASKS_OF_A_JOB = 100
_VICTIMS = {
    "git": 8,
    "agent": 3,
    "check": 2,
    "jobs": 4,
    "sessions": 3,
    "worker": 3,
    "supervisor": 2,
    "everything": 1,
}
_LOOKS = 300  # for a victim that lives only for a moment
_PATIENCE_SECONDS = 300

# It passes unless there is a file in bad/, or two with one stem in clash/. It keeps its own log.
CHECK = """\
test -z "$(ls bad 2>/dev/null)" || { echo 'There is a bad file.'; exit 1; }
test -z "$(ls clash 2>/dev/null | cut -d. -f1 | uniq -d)" || { echo 'Two files clash.'; exit 1; }
test -n "$PIPEYARD_TASK" || echo "$(git rev-parse HEAD)" >> "$1"
"""
# An agent that is told of any trouble, an interruption too, sees what is left to do. So this is its every turn.
WORK = """\
name=$1 kind=$2 pair=$3 log=$4
rm -f "$(git rev-parse --git-dir)/index.lock"
mkdir -p work bad clash notes
echo "$name" > "work/$name"
if [ ! -e "notes/$name" ]; then
  case $kind in
    fails | hopeless) touch "bad/$name" ;;
    conflicts) echo "$name" > "notes/pair$pair" ;;
    clashes) touch "clash/$pair.$name" ;;
    commits) git add work && git commit -qm "Own work of $name" && git rev-parse HEAD | grep . >> "$log" ;;
  esac
else
  [ "$kind" = hopeless ] || rm -f "bad/$name" "clash/$pair.$name"
  [ "$kind" != conflicts ] || echo settled > "notes/pair$pair"
fi
echo >> "notes/$name"
"""
_KINDS = {"plain": 12, "commits": 3, "fails": 2, "conflicts": 1, "clashes": 1, "reviewed": 2, "hopeless": 0.3}


def random_tasks(rng, count, log):
    tasks, hopeless = {}, set()
    while len(tasks) < count:
        kind, pair = rng.choices(list(_KINDS), list(_KINDS.values()))[0], len(tasks)
        earlier = [name for name in list(tasks)[-12:] if name not in hopeless]
        needs = rng.sample(earlier, min(len(earlier), rng.choice([0, 0, 1, 2])))
        for _ in range(min(count - len(tasks), 2 if kind in ("conflicts", "clashes") else 1)):
            name = f"t{len(tasks)}"
            turns = [f"[[sleep: {rng.random() / 4:.2f}]] [[run: sh work.sh {name} {kind} {pair} {log}]]"] * 8
            tasks[name] = {
                "prompt": " [[then]] ".join(turns),
                "needs": needs,
                "attempts": 2 if kind == "hopeless" else 8,
            }
            tasks[name] |= (
                {"reviewer": "plain", "review": "[[sleep: 0.1]] [[say: ACCEPT]] [[then]] [[say: ACCEPT]]"}
                if kind == "reviewed"
                else {}
            )
            hopeless |= {name} if kind == "hopeless" else set()
    return tasks, hopeless


def log_of(project, name):
    return project.yard.folder / "logs" / f"{project.outside.name}-{name}"


def make_project(crew):
    project = Project(crew, {"check.sh": CHECK, "work.sh": WORK})
    for key, value in (("user.name", "Tester"), ("user.email", "tester@example.com")):
        project.git("config", key, value)
    project.git("branch", "other")
    for text, command in (("stashed", "stash"), ("staged", "add ."), ("edited", "status")):
        (project.folder / "shared").write_text(text)
        project.git(*command.split())
    for name in ("passed", "commits"):
        crew.yard.write(log_of(project, name), "")
    return project


def start(project, tasks, sandbox="off"):
    """Gives the snapshot from before."""
    before = job_checker.snapshot(project.folder)
    project.start(tasks, check=f"sh check.sh {log_of(project, 'passed')}", parallel=6, sandbox=sandbox)
    return before


def evidence_of(project, before):
    job = project.show()
    stories = {
        task["name"]: json.loads(project.ok("read", "plan", task["name"], "--json")) for task in job["tasks"]
    }
    return job_checker.Evidence(
        project.folder,
        job["into"],
        job["base"],
        {project.folder: before},
        job["tasks"],
        passed=set(log_of(project, "passed").read_text().split()),
        prompts=[each for each in project.crew.received() if each["cwd"].startswith(f"{project.outside}/")],
        turns={name: [story["turn"]["text"] for story in found] for name, found in stories.items()},
        commits=set(log_of(project, "commits").read_text().split()),
    )


class Storm:
    def __init__(self, yard, seed):
        records = [str(yard.write(yard.folder / name / "made", "").parent) for name in ("logs", "stand-in")]
        self.yard, self.rng, self.crew = yard, random.Random(seed), Crew(yard, sandbox={"write": records})
        self._sandboxes = itertools.cycle(["auto", "off"])
        self.faults, self.states, self.steps, self.violations = Counter(), Counter(), Counter(), []
        yard.env |= {"PIPEYARD_COOL_DOWN_SECONDS": "1", "PIPEYARD_BACKOFF_SECONDS": "1"}

    def run(self, tasks, faults):
        for done in range(0, tasks, _TASKS_OF_A_JOB):
            count = min(_TASKS_OF_A_JOB, tasks - done)
            self._run_job(count, faults * (done + count) // tasks - self.faults.total())

    def _run_job(self, count, faults):
        project = make_project(self.crew)
        tasks, hopeless = random_tasks(self.rng, count, log_of(project, "commits"))
        before, struck, progress, since = start(project, tasks, next(self._sandboxes)), 0, 0, time.monotonic()
        while (job := self._look(project)) is None or job["state"] in ("running", "waiting"):
            ended = sum(job["counts"].get(state, 0) for state in ("merged", "failed")) if job else progress
            progress, since = (ended, time.monotonic()) if ended > progress else (progress, since)
            assert time.monotonic() - since < _PATIENCE_SECONDS, f"The job stands still: {job}"
            time.sleep(self.rng.uniform(0.05, 0.4))
            if struck < min(faults, 1 + faults * progress / (0.8 * count)):
                struck += self._strike()
        evidence = evidence_of(project, before)
        self.violations += job_checker.violations(evidence)
        self.states.update(task["state"] for task in evidence.tasks)
        for task in evidence.tasks:
            if task["state"] != ("failed" if task["name"] in hopeless else "merged"):
                self.violations.append(f"{task['name']} is {task['state']}: {task['reason']}")
            self.steps.update(
                step for step in project.steps(task["name"]) if step[1] not in ("done", "accepted")
            )
        kept = (
            str(project.folder),
            *(task["folder"] for task in evidence.tasks if task["state"] == "failed"),
        )
        for worktree in project.git("worktree", "list", "--porcelain").split("\n\n"):
            self.violations += [f"this is left: {worktree}"] * (worktree.split()[1] not in kept)
        merged = (task for task in evidence.tasks if task["state"] == "merged")
        self.violations += [f"{task['name']}: {task['reason']}" for task in merged if task["folder"]]
        for worker in self.yard.status()["workers"]:
            self.violations += [f"{worker['name']} is left running"] * bool(
                worker["kind"] == "acp" and worker["pid"]
            )
        project.git("fsck", "--no-dangling", "--connectivity-only")

    def _look(self, project):
        """`up` is all that anybody does for it."""
        self.yard.run("up")
        done = project.job("list", "--json")
        return None if done.code else json.loads(done.out)[0]

    def _strike(self):
        kind = self.rng.choices(list(_VICTIMS), list(_VICTIMS.values()))[0]
        if kind == "everything":
            self.crew.kill_everything()
        elif not self._kill_one(kind):
            return False
        self.faults[kind] += 1
        if self.rng.random() < 0.1:
            self.crew.trouble("usage_limit", resets_at=time.time() + 1)
        return True

    def _kill_one(self, kind):
        status = self.yard.status()
        if not status["supervisor"]:
            return False
        workers, supervisor = status["workers"], self.yard.process(status["supervisor"]["pid"])
        pids = {
            "agent": [worker["child_pid"] for worker in workers],
            "worker": [worker["pid"] for worker in workers if worker["kind"] not in ("jobs", "sessions")],
            "supervisor": [supervisor.pid],
        }.get(kind, [worker["pid"] for worker in workers if worker["kind"] == kind])
        for _ in range(_LOOKS if kind in ("git", "check") else 1):
            with suppress(psutil.Error):
                family = [supervisor, *supervisor.children(recursive=True)]
                if victims := [process for process in family if process.pid in pids or _runs(process, kind)]:
                    victim = self.rng.choice(victims)
                    victim.send_signal(signal.SIGKILL)
                    return True
        return False


def _runs(process, kind):
    with suppress(psutil.Error):
        if kind == "check":
            return any("exec 2>&1; sh check.sh" in word for word in process.cmdline())
        return kind == "git" and process.name() == "git" and process.status() != psutil.STATUS_ZOMBIE
    return False


def report(yard, seed, tasks, faults):
    storm, started = Storm(yard, seed), time.monotonic()
    storm.run(tasks, faults)
    print(f"seed {seed}: {tasks} tasks, {storm.faults.total()} faults, {time.monotonic() - started:.0f} s")
    print("  killed:", dict(storm.faults.most_common()))
    print("  tasks:", dict(storm.states))
    print("  steps that went wrong:", {" ".join(step): count for step, count in storm.steps.most_common()})
    print(f"  {len(storm.violations)} violations", *storm.violations[:100], sep="\n    ")
    return int(bool(storm.violations))
