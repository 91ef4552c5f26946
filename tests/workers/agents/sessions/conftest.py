import json
from contextlib import contextmanager

import pytest

from pipeyard.bus.contracts.pi_tools import ListArgs, parse, read_args
from pipeyard.bus.errors import Fault
from pipeyard.workers.agents.pi.files import files
from pipeyard.workers.agents.pi.files.catalog import session_id
from pipeyard.workers.agents.pi.session_files import SessionFiles
from pipeyard.workers.config.owner_file import OwnerFile, machine_owner
from support.crew import Crew, make_repository


class SessionFile:
    def __init__(self, path, cwd):
        self.path, self.leaf, self.count = path, None, 0
        self.id = session_id(str(path), "header")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"type": "session", "version": 3, "id": "header", "cwd": cwd}) + "\n")

    def write(self, data):
        with self.path.open("ab") as file:
            file.write(data)

    def line(self, kind, **fields):
        self.count += 1
        entry = {"type": kind, "id": f"e{self.count}", "parentId": self.leaf} | fields
        self.leaf = entry["id"]
        # Like Pi: raw UTF-8, with only lone surrogates escaped.
        return json.dumps(entry, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"

    def add(self, kind, **fields):
        self.write(self.line(kind, **fields))
        return self.leaf

    def say(self, content, role="user", **fields):
        return self.add("message", message={"role": role, "content": content} | fields)


class Shelf:
    """A scratch session folder, and a library that reads it."""

    def __init__(self, home):
        self.home = home
        self.root = home / ".pi/agent/sessions"
        self.owner = machine_owner({"HOME": str(home)})
        self.library = SessionFiles()
        self.owner_path = home / "owner.json"

    def session(self, name="one", cwd="/projects/demo"):
        return SessionFile(self.root / f"{name}.jsonl", str(cwd))

    def write_owner(self, **changes):
        document = {
            "principal": "agent",
            "stateDir": str(self.home / "state"),
            "sessionRoots": [str(self.root)],
            "folders": [],
        }
        self.owner_path.write_text(json.dumps(document | changes))
        return str(self.owner_path)

    def grant(self, *grants, **changes):
        self.owner = OwnerFile(self.write_owner(grants=grants, **changes)).current()

    def create(self, folder_id):
        return files.create(str(self.root), self.library.folder(self.owner, folder_id), flat=False)

    def delete(self, session_id):
        return files.trash(self.library.find(self.owner, session_id, "delete"))

    def list(self, **args):
        return self.library.list_sessions(self.owner, parse(ListArgs, args))

    def read(self, session, **args):
        return self.library.read(self.owner, read_args({"session_id": session.id} | args))

    def texts(self, session, **args):
        return [item["message"]["content"] for item in self.read(session, **args)["items"]]

    def pages(self, session, **args):
        pages = [self.read(session, **args)]
        while cursor := pages[-1]["next_cursor"]:
            pages.append(self.read(session, **args, cursor=cursor))
        return [page["items"] for page in pages]


@pytest.fixture(scope="module")
def crew(module_yard):
    make_repository(module_yard.project)
    return Crew(module_yard)


@pytest.fixture
def shelf(tmp_path):
    return Shelf(tmp_path.resolve())


@pytest.fixture
def fails():
    @contextmanager
    def expect(code):
        with pytest.raises(Fault) as caught:
            yield caught
        assert caught.value.code == code

    return expect
