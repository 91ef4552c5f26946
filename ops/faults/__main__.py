"""Runs mixed load while it kills and stops Pipeyard's processes, then checks what happened."""

import argparse
import random
import signal
import sqlite3
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import psutil

from support import Yard, flaky, wait_for
from support.pi import pi_in
from support.processes import command_line

from . import jobs, machines
from .bystanders import Bystanders
from .history import History, Usage, violations
from .load import KINDS, UNCERTAIN, Client
from .sessions import Sessions

_PIPE = [
    {"cmd": "cat"},
    {"type": "mcp", "server": "flaky0", "tool": "append", "input_key": "path"},
    {"cmd": "tr", "args": ["a-z", "A-Z"]},
]
_VICTIMS = {"server": 4, "worker": 4, "adapter": 2, "front": 2, "image": 2, "supervisor": 2}


class Run:
    def __init__(self, options, yard, pi, bystanders):
        self.options, self.yard = options, yard
        self.rng, self.history = random.Random(options.seed), History()
        (yard.folder / "effects").mkdir()
        yard.env["PIPEYARD_COOL_DOWN_SECONDS"] = "2"
        yard.configure(servers={"flaky0": flaky(), "flaky1": flaky("--stubborn")}, pipes={"mark": _PIPE})
        yard.env["PIPEYARD_BACKOFF_SECONDS"] = "1"
        self.sessions, self._owner = Sessions(yard, pi), pi.owner()
        self.clients = [
            Client(f"c{n}", options.seed, yard, self._owner, self.sessions, self.history)
            for n in range(options.clients)
        ]
        self._wakers, self._bystanders = [], bystanders
        bystanders.arrive(self.sessions.crew)

    def _status(self):
        with suppress(Exception):  # the supervisor may be dying or stopped
            return self.yard.status()
        return {"supervisor": None, "workers": []}

    def _strike(self, spare_supervisor):
        """One fault, if there is a victim of the kind that was drawn."""
        status, rng = self._status(), self.rng
        kind = rng.choices(list(_VICTIMS), list(_VICTIMS.values()))[0]
        stop, pause, client = rng.random() < 0.3, rng.uniform(0.2, 2), rng.choice(self.clients)
        candidates = {
            "server": [worker["child_pid"] for worker in status["workers"]],
            "worker": [worker["pid"] for worker in status["workers"] if worker["kind"] != "front"],
            "front": [worker["pid"] for worker in status["workers"] if worker["kind"] == "front"],
            "image": [status["supervisor"] and status["supervisor"]["image_pid"]],
            "adapter": [
                client.adapter and client.adapter.process.poll() is None and client.adapter.process.pid
            ],
            "supervisor": [status["supervisor"] and not spare_supervisor and status["supervisor"]["pid"]],
        }
        ours = {process.pid: process for process in self.yard.processes()}
        if not (victims := [ours[pid] for pid in candidates[kind] if pid in ours]):
            return
        victim = rng.choice(victims)
        with suppress(psutil.NoSuchProcess):
            victim.send_signal(signal.SIGSTOP if stop else signal.SIGKILL)
            self.history.faults.append(f"{'stop' if stop else 'kill'} {kind}")
        # Half of the stopped servers, workers, fronts and images stay so, for the supervisor to replace.
        if stop and (kind in ("adapter", "supervisor") or rng.random() < 0.5):
            client.stopped_for += pause * (kind == "adapter")
            self._wakers.append(threading.Timer(pause, _resume, [victim]))
            self._wakers[-1].start()

    def _heal(self):
        """The kinds of request that do not work again."""
        failed = []
        for kind in KINDS:
            try:
                wait_for(lambda kind=kind: self.clients[0].request(kind).outcome in ("ok", "EMPTY"), 60)
            except AssertionError:
                failed.append(f"{kind} requests")
        return failed

    def _unsettled(self):
        workers = self._status()["workers"]
        if any(worker["state"] == "failed" for worker in workers):
            self._heal()  # a failed worker rests until it is called again
        restless = (w for w in workers if w["state"] not in ("ready", "stopped") or w["inflight"])
        return [
            f"{worker['name']} ({worker['state']}, {worker['inflight']} in flight)" for worker in restless
        ]

    def _usage(self):
        for client in self.clients:  # so that each has an adapter, and the supervisor as many connections
            client.request("tool")
        try:
            wait_for(lambda: not self._unsettled(), 60)
        except AssertionError:
            self.history.unhealed += self._unsettled()
        status = self.yard.status()
        pids = {worker["name"]: worker["pid"] for worker in status["workers"] if worker["pid"]}
        pids |= {"supervisor": status["supervisor"]["pid"]} | {
            c.name: c.adapter.process.pid for c in self.clients
        }
        processes = {name: psutil.Process(pid) for name, pid in pids.items()}
        return {
            name: Usage(process.memory_info().rss, process.num_fds()) for name, process in processes.items()
        }

    def _orphans(self):
        """The processes of this run that no live supervisor or client accounts for."""
        roots = [
            self.yard.status()["supervisor"]["pid"],
            *(client.adapter.process.pid for client in self.clients),
        ]
        family = {*roots, *(child.pid for child in psutil.Process(roots[0]).children(recursive=True))}
        return [process for process in self.yard.processes() if process.pid not in family]

    def _start_the_latecomers(self):
        """What begins only with its first use would otherwise count as a leak."""
        self.yard.ok("history")
        self.yard.ok("tool", "flaky0", "big", "-a", "size=300000")  # pyzmq starts a thread for lent frames
        for session in self.sessions.of_pi:
            self.yard.ok("pi", "bash", session, "true")

    def storm(self):
        options, history, over = self.options, self.history, threading.Event()
        assert not self._heal(), "it does not work even without faults"
        self._start_the_latecomers()
        history.before, warm_up = self._usage(), len(history.attempts)
        threads = [threading.Thread(target=client.work, args=(over,)) for client in self.clients]
        for thread in threads:
            thread.start()
        try:
            while len(history.faults) < options.faults:
                due = warm_up + options.requests * (len(history.faults) + 1) / options.faults
                wait_for(lambda due=due: len(history.attempts) >= due, 120, "requests to be answered")
                if len(history.faults) % 3 == 0:  # so that the fault may meet a turn that waits
                    self.sessions.meet_limit(self.rng)
                # The last supervisor must live through a share of the faults, or it could show no leak.
                self._strike(spare_supervisor=len(history.faults) >= options.faults * 2 / 3)
        finally:
            over.set()
            for thread in (*threads, *self._wakers):
                thread.join()
        history.unhealed += self._heal()
        self.sessions.drain()
        history.after = self._usage()
        with suppress(AssertionError):
            wait_for(lambda: not self._orphans(), 5)
        history.orphans = [f"{process.pid} {command_line(process)}" for process in self._orphans()]

    def aftermath(self):
        """Ask again what was in doubt, and some of the rest, of a new supervisor. Then count the effects."""
        history, client = self.history, self.clients[0]
        last = {attempt.name: attempt for attempt in history.attempts if attempt.has_id}
        # This handoff has to wait in its inbox while the supervisor is down.
        for stand_in in self.sessions.stand_ins:
            self.sessions.crew.occupy(stand_in)
        client.attempt("handoff", self.sessions.name_for_a_stand_in())
        self.yard.ok("down", "--timeout", 1)
        if not self.options.sabotage:
            history.started_by_looking = self.sessions.started_by_looking(
                self.yard.mcp("--owner", self._owner)
            )
        else:
            self._erase("supervisor.db", "DELETE FROM receipts")
            self._erase("sessions.db", "DELETE FROM turns WHERE state = 'queued'")
        for attempt in last.values():
            if (
                attempt.outcome in UNCERTAIN
                or (attempt.kind == "get" and attempt.outcome != "ok")
                or self.rng.random() < 0.2
            ):
                client.attempt(attempt.kind, attempt.name)
        while self.yard.json("fifo", "ls"):
            while client.request("get").outcome == "ok":
                pass
        self.sessions.drain()
        history.fates = self.sessions.fates()
        history.harmed = self._bystanders.harmed()
        for file in (self.yard.folder / "effects").iterdir():
            history.effects[file.name] = len(file.read_text().split())
        history.effects.update(self.sessions.arrivals())

    def _erase(self, store, statement):
        with closing(sqlite3.connect(self.yard.state / store)) as db, db:
            db.execute(statement)


def _resume(process):
    with suppress(psutil.NoSuchProcess):
        process.resume()


def main() -> int:
    parser = argparse.ArgumentParser("ops/chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--requests", type=int, default=2000)
    parser.add_argument("--faults", type=int, default=30)
    parser.add_argument("--clients", type=int, default=20)
    parser.add_argument("--sabotage", action="store_true", help="erase receipts and inboxes, to see it fail")
    parser.add_argument("--tasks", type=int, help="run jobs of this many tasks in all, in place of requests")
    parser.add_argument(
        "--machines", action="store_true", help="run one job on three machines; this needs root"
    )
    options, started = parser.parse_args(), time.monotonic()
    with tempfile.TemporaryDirectory(prefix="chaos-") as folder:
        if options.machines:
            return machines.report(Path(folder).resolve(), options.seed, options.tasks or 30)
        yard = Yard(folder)
        try:
            if options.tasks:
                return jobs.report(yard, options.seed, options.tasks, options.faults)
            with pi_in(yard) as pi, closing(Bystanders(yard)) as bystanders:
                run = Run(options, yard, pi, bystanders)
                run.storm()
                run.aftermath()
                setbacks = run.sessions.setbacks()
        finally:
            yard.close()
    history, found, took = run.history, violations(run.history), time.monotonic() - started
    print(
        f"seed {options.seed}: {len(history.attempts)} requests, {len(history.faults)} faults, {took:.0f} s"
    )
    print("  faults:", dict(sorted(Counter(history.faults).items())))
    print("  outcomes:", dict(Counter(attempt.outcome for attempt in history.attempts).most_common()))
    print(
        "  done:",
        dict(Counter(attempt.kind for attempt in history.attempts if attempt.outcome == "ok").most_common()),
    )
    print("  prompts:", dict(Counter(fate.state for fate in history.fates.values()).most_common()))
    busy = Counter(name.partition("-")[0] for name, fate in history.fates.items() if fate.met_busy)
    print("  prompts that met a busy receiver:", dict(busy))
    print("  requests to go on, after a limit or a restart:", setbacks)
    print(f"  supervisor: {history.before['supervisor']} before, {history.after['supervisor']} after")
    print(f"  {len(found)} violations", *found[:100], sep="\n    ")
    return int(bool(found))


sys.exit(main())
