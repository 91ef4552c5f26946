"""Real Pi for tests: offline, against the scripted model, in a yard. `pi` is the fixture."""

import itertools
import json
from contextlib import contextmanager

import pytest
from fixtures.scripted_model import ScriptedModel, write_profile

from .lines import LineClient
from .waiting import wait_for
from .yard import BIN

EVERYTHING = dict.fromkeys(("read", "send", "command", "bash", "delete", "new_session"), True)


class Api:
    """A client of the session tools. Request IDs are filled in."""

    _ids = itertools.count()

    def __init__(self, client, prefix=""):
        self.client, self._prefix = client, prefix

    def begin(self, tool, session=None, **arguments):
        if tool not in ("list", "read", "batch"):
            arguments.setdefault("request_id", f"r{next(self._ids)}")
        if tool in ("send", "bash"):
            arguments.setdefault("timeout_ms", 30_000)
        return self.client.begin(
            self._prefix + tool, arguments | ({"session_id": session} if session else {})
        )

    def end(self, begun):
        """The result's object, or the bare code of a tool error."""
        result = self.client.answer_to(begun, timeout=120)["result"]
        return result["content"][0]["text"] if result.get("isError") else result["structuredContent"]

    def __call__(self, tool, session=None, **arguments):
        return self.end(self.begin(tool, session, **arguments))

    def ask(self, session, text, **arguments):
        receipt = self("send", session, text=text, wait_ms=60_000, **arguments)
        assert "answer" in receipt, receipt
        return receipt["answer"]

    def activity(self, session):
        return self("read", session, view="status")["activity"]


class PiYard:
    def __init__(self, yard, model):
        self.yard, self.model = yard, model
        self.profile = write_profile(yard.home / ".pi/agent", model.port)
        self.root = self.profile / "sessions"
        yard.env |= {"PIPEYARD_PI": str(BIN / "pi"), "PI_OFFLINE": "1", "PI_SKIP_VERSION_CHECK": "1"}

    def create(self, folder=None):
        """A new session's ID."""
        return self.yard.ok("pi", "create", folder or self.yard.project).strip()

    def owner(self, *grants, name="owner.json", **changes):
        """Write an owner file, which by default allows everything in the project."""
        project = str(self.yard.project)
        document = {
            "principal": "agent",
            "stateDir": str(self.yard.folder / "owner-state"),
            "sessionRoots": [str(self.root)],
            "folders": [{"id": "project", "path": project}],
            "grants": grants or [{"folder": project} | EVERYTHING],
        }
        draft = self.yard.write(self.yard.folder / "draft.json", document | changes)
        return draft.replace(self.yard.folder / name)

    def api(self, owner=None, **options):
        return Api(LineClient(self.yard.start("pi", "serve", owner or self.owner(), **options)).initialize())

    def extension(self, name, source):
        self.yard.write(
            self.profile / "extensions" / f"{name}.js", f"export default function (pi) {{ {source} }}"
        )

    def file(self, session):
        from pipeyard.workers.agents.pi.files.catalog import identify

        found = ((path, identify(str(path))) for path in self.root.glob("*/*.jsonl"))
        return next(path for path, known in found if known and known.id == session)

    def entries(self, session):
        return [json.loads(line) for line in self.file(session).read_bytes().split(b"\n")[1:-1]]

    def prompts(self, session):
        messages = (entry["message"] for entry in self.entries(session) if entry["type"] == "message")
        return [message["content"][0]["text"] for message in messages if message["role"] == "user"]

    def is_unbranched(self, session):
        entries = self.entries(session)
        return [entry["parentId"] for entry in entries] == [None, *(entry["id"] for entry in entries[:-1])]

    def await_model(self, text):
        """Wait until the model has been asked this."""
        wait_for(
            lambda: any(text in str(request["messages"][-1]) for request in self.model.requests), 60, text
        )


@contextmanager
def pi_in(yard):
    with ScriptedModel() as model:
        yield PiYard(yard, model)


@pytest.fixture
def pi(node, yard):
    with pi_in(yard) as ready:
        yield ready
