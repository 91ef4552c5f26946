"""Named sessions of the stand-in agent, in a yard."""

import itertools
import json
import subprocess
from contextlib import suppress

import psutil

from .agents import prompts_in, stand_in
from .waiting import gone, wait_for


class Crew:
    _numbers = itertools.count()

    def __init__(self, yard, **config):
        self.yard, self.config, self._folder = yard, config, yard.folder / "stand-in"
        self.kinds = {
            "plain": stand_in("--folder", self._folder, "--name", "agent"),
            "stiff": stand_in("--folder", self._folder, "--name", "agent", "--quirk", "no-steering"),
            "locked": stand_in("--folder", self._folder, "--quirk", "no-login"),
        }
        yard.write(yard.folder / "yard/pipes.json", {"agents": self.kinds, **config})

    def hire(self, *flags, kind="plain", name=None, **options):
        """The name of a new session."""
        name = name or f"s{next(self._numbers)}"
        self.yard.ok("agent", "create", name, "--kind", kind, *flags, **options)
        return name

    def send(self, name, text, *flags, **options):
        return self.yard.json("agent", "send", name, text, *flags, **options)

    def ask(self, name, text, *flags, **options):
        return self.yard.ok("agent", "send", name, text, "--wait", *flags, **options).removesuffix("\n")

    def occupy(self, name, *flags):
        """Make the session busy until the file that is returned exists."""
        gate = self.yard.folder / f"gate-{next(self._numbers)}"
        self.send(name, f"[[wait: {gate}]] [[say: through]]", *flags)
        wait_for(lambda: self.count(gate.name + "]]"), 60, "the agent to get its prompt")
        wait_for(lambda: self.row(name)["state"] == "running", 60, "the turn to run")
        return gate

    def row(self, name):
        return next(row for row in self.yard.json("agent", "list") if row["name"] == name)

    def states(self, name):
        return [turn["state"] for turn in self.turns(name)]

    def received(self):
        return prompts_in(self._folder)

    def prompts(self):
        return [prompt["text"] for prompt in self.received()]

    def count(self, text):
        """How many prompts that an agent got hold this."""
        return sum(text in prompt for prompt in self.prompts())

    def trouble(self, cause, **more):
        """Every prompt fails so, until the file that is returned is deleted."""
        draft = self.yard.write(self._folder / "draft.json", {"cause": cause, **more})
        return draft.rename(self._folder / "trouble.json")

    def turns(self, name):
        return [story["turn"] for story in self.yard.json("agent", "read", name)]

    def await_hold(self, name, hold):
        """Its row in the list."""
        return wait_for(lambda: (row := self.row(name))["hold"] == hold and row, 60, f"a hold for {hold}")

    def kill_everything(self):
        """As a power cut would."""
        processes = self.yard.processes()
        for end in ("suspend", "kill"):
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    getattr(process, end)()
        wait_for(lambda: gone(*(process.pid for process in processes)))

    def receipt(self, request_id):
        done = self.yard.run("receipt", request_id, "--json")
        return done.code, json.loads(done.out)

    def kill(self, victim, name):
        """`victim` is the agent, its worker, the sessions worker or the supervisor."""
        worker = self.yard.worker(self.row(name)["id"])
        pids = {
            "agent": worker["child_pid"],
            "worker": worker["pid"],
            "sessions": self.yard.worker("sessions")["pid"],
            "supervisor": self.yard.status()["supervisor"]["pid"],
        }
        self.yard.process(pids[victim]).kill()
        wait_for(lambda: gone(pids[victim]))


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    return subprocess.run(
        ["git", *identity, *arguments], cwd=folder, check=True, capture_output=True, text=True
    ).stdout


def make_repository(folder):
    git(folder, "init", "-q", "-b", "main")
    git(folder, "add", ".")
    git(folder, "commit", "-q", "--allow-empty", "-m", "first")
