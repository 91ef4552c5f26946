"""Temporal's development server, and machines that join it."""

import asyncio
import itertools
import os
import shutil
import socket
import subprocess

from .waiting import wait_for
from .yard import ROOT

TEMPORAL = shutil.which(
    "temporal", path=os.pathsep.join([str(ROOT / ".tools/temporal/bin"), os.environ["PATH"]])
)
_NUMBERS = itertools.count()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Temporal:
    """`inside` is a command that runs another in a network namespace. With `durable`, it can be restarted."""

    def __init__(self, folder, *, host="127.0.0.1", inside=(), durable=False):
        port, self._folder, self._inside = free_port(), folder, inside
        self.address = f"{host}:{port}"
        listens = "0.0.0.0" if inside else "127.0.0.1"  # its own parts call each other on loopback
        self._flags = ["--headless", "--ip", listens, "--port", str(port), "--log-level", "warn"]
        self._flags += ["--db-filename", f"{folder}/temporal.db"] * durable
        self._env = {"HOME": str(folder), "PATH": os.environ["PATH"], "TEMPORAL_VERSION_CHECK_DISABLED": "1"}
        self._env |= {"GOGC": "800", "GOMAXPROCS": "1"}  # so it spends less of the processor that tests need
        self.start()

    def start(self):
        with open(self._folder / "temporal.log", "ab") as log:
            argv = [*self._inside, TEMPORAL, "server", "start-dev", *self._flags]
            self._process = subprocess.Popen(argv, env=self._env, stdout=log, stderr=log)
        ask = [*self._inside, TEMPORAL, "workflow", "count", "--address", self.address]
        wait_for(
            lambda: not subprocess.run(ask, env=self._env, capture_output=True).returncode, 60, "Temporal"
        )

    def close(self):
        self._process.kill()
        self._process.wait()

    def log(self):
        return (self._folder / "temporal.log").read_text()

    def histories(self):
        """Of each run of each workflow, in the order in which they began."""
        from temporalio.client import Client

        async def read():
            client = await Client.connect(self.address)
            runs = sorted([run async for run in client.list_workflows()], key=lambda run: run.start_time)
            return [
                await client.get_workflow_handle(run.id, run_id=run.run_id).fetch_history() for run in runs
            ]

        return asyncio.run(read())


class Machine:
    """`pipeyard machine join`, in a clone."""

    def __init__(self, yard, clone, name, *flags, env=None, wait=True):
        self.yard, self.clone, self.name, self._flags = yard, clone, name, flags
        self._log = yard.folder / f"join-{next(_NUMBERS)}.log"
        self.join(env=env, wait=wait)

    def join(self, *, env=None, wait=True):
        with self._log.open("wb") as log:
            words = ("machine", "join", "--name", self.name, *self._flags)
            self.process = self.yard.start(*words, cwd=self.clone, env=env, stdout=log, stderr=log)
        if wait:
            self.until_it_says(" serves ")

    def said(self):
        return self._log.read_text()

    def until_it_says(self, text, times=1):
        wait_for(lambda: self.said().count(text) >= times or self.process.poll() is not None, 90, f"{text!r}")
        assert self.said().count(text) >= times, self.said()

    def leave(self):
        self.process.terminate()
        self.process.wait()
        wait_for(lambda: not any(worker["pid"] for worker in self.yard.workers(f"machine-{self.name}")))

    def close(self):
        self.process.terminate()
        self.process.wait()


def payloads_in(message):
    """All of a history's event."""
    if message.DESCRIPTOR.name == "Payload":
        yield message.data
    for field, value in message.ListFields():
        if field.message_type:
            is_map = field.message_type.GetOptions().map_entry
            for member in value.values() if is_map else value if field.is_repeated else [value]:
                yield from payloads_in(member) if hasattr(member, "DESCRIPTOR") else ()


def largest_payload(event):
    return max(map(len, payloads_in(event)), default=0)
