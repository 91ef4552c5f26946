"""A repository of its own for a test's jobs, which run on the stand-in."""

import itertools
import json

from .crew import git, make_repository
from .machines import Machine
from .waiting import wait_for

_NUMBERS = itertools.count()


def run(*commands):
    """A prompt whose agent runs one command in each of its turns."""
    return " [[then]] ".join(f"[[run: {command}]]" for command in commands)


class Project:
    """If its crew's config names a Temporal, it has a remote, and one machine is joined in this very clone."""

    def __init__(self, crew, files=None, *, joined=True):
        self.crew, self.yard = crew, crew.yard
        self.outside = self.yard.folder / f"jobs-{next(_NUMBERS)}"
        self.folder = self.outside / "repository"
        for name, text in ({"shared": "first\n"} | (files or {})).items():
            self.yard.write(self.folder / name, text)
        make_repository(self.folder)
        self.origin, self.machine = None, None
        if crew.config.get("temporal"):
            self.origin = self.yard.folder / "remotes" / self.outside.name
            self.git("clone", "-q", "--bare", "-c", "core.logAllRefUpdates=true", ".", self.origin)
            self.git("remote", "add", "origin", self.origin)
            if joined:
                self.machine = Machine(self.yard, self.folder, "here", "--slots", 20, "--allow-unconfined")

    def close(self):
        if self.machine:
            self.machine.close()

    def target(self, *arguments):
        """Git, in the repository that has the job's branch."""
        return git(self.origin or self.folder, *map(str, arguments)).strip()

    def workflow_id(self):
        return f"pipeyard/{self.target('rev-parse', 'refs/pipeyard/repository')[:16]}/plan"

    def git(self, *arguments):
        return git(self.folder, *map(str, arguments)).strip()

    def plan(self, tasks, **settings):
        """Its file. A task may be given as its prompt alone."""
        tasks = {name: task if isinstance(task, dict) else {"prompt": task} for name, task in tasks.items()}
        return self.yard.write(
            self.outside / "plan.json", {"agent": "plain", "sandbox": "off", "tasks": tasks} | settings
        )

    def job(self, *words, **options):
        return self.yard.run("job", *words, cwd=self.folder, **options)

    def ok(self, *words, **options):
        return self.yard.ok("job", *words, cwd=self.folder, **options)

    def start(self, tasks, env=None, **settings):
        if env and self.machine:  # whose environment the work gets
            self.machine.close()
            self.machine.join(env=env)
        return json.loads(self.ok("start", self.plan(tasks, **settings), "--json", env=env))

    def wait(self):
        """Its tasks, by name, once it has ended."""
        done = self.job("wait", "plan", "--json", "--timeout", 100)
        assert done.code in (0, 1) and done.out, done
        self.ended = json.loads(done.out)
        assert done.code == (self.ended["state"] != "done")
        return {task["name"]: task for task in self.ended["tasks"]}

    def finish(self, tasks, **settings):
        self.start(tasks, **settings)
        return self.wait()

    def show(self):
        return json.loads(self.ok("show", "plan", "--json"))

    def task(self, name):
        return json.loads(self.ok("show", "--json", "plan", "--", name))["tasks"][0]

    def until(self, name, **wanted):
        return wait_for(
            lambda: (task := self.task(name)) | wanted == task and task, 60, f"{name} to be {wanted}"
        )

    def steps(self, name):
        return [(step["step"], step["result"]) for step in self.task(name)["steps"]]

    def merged(self, file):
        return self.target("show", f"job/plan:{file}")

    def files(self):
        return self.target("ls-tree", "-r", "--name-only", "job/plan").split("\n")

    def received(self, task=""):
        """By the agents' own record."""
        ours = (each for each in self.crew.received() if each["cwd"].startswith(f"{self.outside}/"))
        return [each for each in ours if each["cwd"].endswith(f"-{task}" * bool(task))]

    def prompts(self, task=""):
        return [each["text"] for each in self.received(task)]

    def until_prompted(self, task, count=1):
        wait_for(lambda: len(self.prompts(task)) >= count, 60, f"a prompt for {task}")

    def gate(self, name="gate"):
        """A path, and a command that says that it has begun, and then waits until the path exists."""
        path = self.outside / name
        return path, f"echo >> {path}.reached; until [ -e {path} ]; do sleep 0.02; done"

    def until_reached(self, gate):
        wait_for(gate.with_suffix(".reached").exists, 60, f"a command to reach {gate}")


def states(tasks):
    return {name: (task["state"], task["attempts"]) for name, task in tasks.items()}
