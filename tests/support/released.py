"""The released Pipeyard, taken from this repository's history, and the record of what it offered."""

import atexit
import hashlib
import io
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import venv
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgpack
import pytest
import zmq

from .yard import PIPEYARD, ROOT, Yard

COMMIT = "3b193d5"
FOLDERS = ("adapters", "bus", "supervisor", "workers")
RECORDING = os.environ.get("RECORD_RELEASED") == "1"
_HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
INITIALIZE = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": _HELLO}


@cache
def _released_package():
    """Unpacked once for a run of the tests, so that it is compiled once."""
    archive = subprocess.run(
        ["git", "archive", COMMIT, "ops/package", *FOLDERS], cwd=ROOT, capture_output=True
    )
    if archive.returncode:
        advice = f"This needs commit {COMMIT}. Run `git fetch --unshallow`. {archive.stderr.decode()}"
        pytest.fail(advice) if os.environ.get("CI") == "true" else pytest.skip(advice)
    package = Path(tempfile.mkdtemp(prefix="pipeyard-released-"))
    atexit.register(shutil.rmtree, package)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        for member in filter(tarfile.TarInfo.isfile, files):
            path = package / member.name.removeprefix("ops/package/")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(files.extractfile(member).read())
    return package


class Install:
    """A virtual environment that holds the released code, and borrows the dependencies of this one."""

    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.python, self.command = folder / "bin/python", folder / "bin/pipeyard"
        packages = next(folder.glob("lib/python*/site-packages"))
        # A plain path, so that the borrowed folder's own link to the checkout is not followed.
        (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
        self._package = packages / "pipeyard"
        self._package.symlink_to(_released_package())
        self.command.write_text(
            f"#!{self.python}\nfrom pipeyard.adapters.cli.main import main\nraise SystemExit(main())\n"
        )
        self.command.chmod(0o755)

    def upgrade(self):
        """Put the checkout's code and command at the same paths, as `pip install --upgrade` does."""
        self._package.unlink()
        self._package.mkdir()
        for source in (*(ROOT / "ops/package").iterdir(), *(ROOT / name for name in FOLDERS)):
            (self._package / source.name).symlink_to(source)
        installed = Path(PIPEYARD).parent
        for source in installed.glob("pipeyard*"):
            program = source.read_bytes()
            if program.startswith(b"#!"):
                program = program.replace(bytes(installed), bytes(self.command.parent))
            target = self.command.with_name(source.name)
            target.write_bytes(program)
            target.chmod(0o755)


class YardOf(Yard):
    """A yard that is driven through an `Install`, or without one through the checkout's command."""

    def __init__(self, folder, install=None):
        super().__init__(folder)
        self.install = install
        self.python = str(install.python) if install else sys.executable
        self.command = str(install.command) if install else PIPEYARD
        self.env["PATH"] = os.pathsep.join([os.path.dirname(self.command), os.environ["PATH"]])

    def start(self, *argv, program=None, **options):
        return super().start(*argv, program=program or [self.command], **options)

    def stop_supervisor(self):
        self.run("down", "--timeout", 0.5, cwd=self.folder)


@contextmanager
def released_yard(folders):
    """A yard that runs the released code, until `yard.install.upgrade()`. `folders` is `tmp_path_factory`."""
    with closing(YardOf(folders.mktemp("yard"), Install(folders.mktemp("released")))) as yard:
        yield yard


class Reply(NamedTuple):
    header: dict
    frames: list
    notes: list

    @property
    def body(self):
        assert not self.header.get("error"), self.header["error"]
        return json.loads(self.frames[0])

    @property
    def blob(self):
        assert not self.header.get("error"), self.header["error"]
        return self.frames[1]

    @property
    def code(self):
        return self.header["error"]["code"]


class RawBus:
    """A bus client as the released doc/bus.md describes it. It uses none of Pipeyard's code."""

    def __init__(self, yard):
        path = f"{yard.state}/bus.sock"
        if len(path) > 100 or not path.isascii():
            digest = hashlib.sha256(bytes(yard.state)).hexdigest()
            path = f"/tmp/pipeyard-{os.getuid()}/{digest[:16]}.sock"
        self.name, self._ids = os.urandom(8).hex(), itertools.count(1)
        self._socket = zmq.Context.instance().socket(zmq.DEALER)
        self._socket.routing_id = f"{self.name}/1".encode()
        self._socket.connect(f"ipc://{path}")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._socket.close(linger=0)

    def send(self, header, *frames):
        self._socket.send_multipart([msgpack.packb([1, header]), *frames])

    def receive(self, *types, id=None):
        """The header and payload of the next message of one of these types."""
        while True:
            assert self._socket.poll(90_000), f"no message of type {types}"
            header, *frames = self._socket.recv_multipart()
            version, message = msgpack.unpackb(header)
            assert version == 1
            if message["type"] in types and id in (None, message.get("id")):
                return message, frames

    def begin(self, route, op, body=None, *blobs, **fields):
        """`route` is a whole route, the kind of a built-in worker, or None for the supervisor."""
        if isinstance(route, str):
            route = {"key": route, "kind": route, "name": route}
        header = {"type": "request", "id": next(self._ids), "op": op, **fields}
        self.send(header | ({"route": route} if route else {}), json.dumps(body).encode(), *blobs)
        return header["id"]

    def end(self, id, on_note=None):
        """What `on_note` returns, unless it is None, goes back as a note."""
        notes = []
        while True:
            message, frames = self.receive("note", "reply", id=id)
            if message["type"] == "reply":
                return Reply(message, frames, notes)
            notes.append(frames)
            if on_note and (response := on_note(frames)) is not None:
                self.send({"type": "note", "id": id}, response)

    def call(self, route, op, body=None, *blobs, on_note=None, **fields):
        return self.end(self.begin(route, op, body, *blobs, **fields), on_note)


def shape(value, path="$"):
    """A line for each place in a JSON value, with its type. A null stands for any type, a path for any path."""
    if isinstance(value, dict):
        inner = [(f"{path}.{'*' if key.startswith('/') else key}", item) for key, item in value.items()]
    else:
        inner = [(f"{path}[]", item) for item in value] if isinstance(value, list) else []
    kind = {dict: "object", list: "array", str: "string", bool: "boolean", int: "number", float: "number"}
    own = path if value is None else f"{path}: {kind[type(value)]}"
    return {own}.union(*(shape(item, place) for place, item in inner))


# A tool's schema may leave these out, since whatever it allowed before, it still allows.
_SCHEMA_BOUND = re.compile(
    r"\.inputSchema\..*\.(minimum|maximum|exclusiveMinimum|minLength|minItems|pattern|additionalProperties)\b"
)


class Surface:
    """What the release offered, as named sets of facts. Later code may add to a set, and never take from it."""

    PATH = ROOT / "tests/released/surface.json"

    def __init__(self):
        self.facts = json.loads(self.PATH.read_text())

    def record(self, name, value):
        self.facts[name] = value
        self.PATH.write_text(json.dumps(self.facts, indent=1, sort_keys=True) + "\n")

    def holds(self, name, facts):
        if RECORDING:
            self.record(name, sorted(facts))
        lost = {fact for fact in set(self.facts[name]) - set(facts) if not _SCHEMA_BOUND.search(fact)}
        assert not lost, f"{name} has lost {sorted(lost)}. It now has {sorted(facts)}"

    def keeps_keys(self, name, value):
        places = shape(value)
        self.holds(name, places if RECORDING else places | {place.rpartition(": ")[0] for place in places})


SURFACE = Surface()
