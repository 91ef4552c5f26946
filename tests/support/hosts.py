"""A home, a repository and a system's folders full of hosts' files, read without a supervisor."""

import json
from pathlib import Path

from pipeyard.bus import codec
from pipeyard.bus.context import Context
from pipeyard.workers.config import servers
from pipeyard.workers.config.launch import Launch
from pipeyard.workers.config.loader import Config


def local(tag="", **more):
    """An entry that can be told from others by its one argument."""
    return {"command": "true", "args": [tag], **more}


def opencode(tag="", **more):
    return {"type": "local", "command": ["true", tag], **more}


def listed(**entries):
    return {"mcpServers": entries}


class Machine:
    def __init__(self, folder):
        self.root = Path(folder).resolve()
        self.home, self.project = self.root / "home", self.root / "work/project"
        self.home.mkdir()
        (self.project / ".git").mkdir(parents=True)
        self.env = {"PATH": "/usr/bin:/bin", "HOME": str(self.home)}
        self.cwd = self.project

    def path(self, name):
        if name.startswith(("/etc/", "/Library/")):
            return self.root / name[1:]
        return self.home / name[2:] if name.startswith("~/") else self.project / name

    def write(self, files):
        """Each content is text, bytes or JSON. `$PROJECT` in it stands for the repository."""
        for name, content in files.items():
            self.path(name).parent.mkdir(parents=True, exist_ok=True)
            if not isinstance(content, bytes):
                text = content if isinstance(content, str) else json.dumps(content, indent=1)
                content = text.replace("$PROJECT", str(self.project)).encode()
            self.path(name).write_bytes(content)

    def config(self, served=False):
        machine = self

        class Confined(Context):
            def path(self, path, base=None):
                is_system = path.startswith(("/etc/", "/Library/"))
                return str(machine.path(path)) if is_system else super().path(path, base)

        return Config(Confined(str(self.cwd), self.env, served=served))

    def servers(self, served=False):
        found = servers.resolve_all(self.config(served))
        del found["clipboard"]
        return found

    def launch(self, name, served=False):
        return codec.decode(servers.find(self.config(served), name).reach().config, Launch)

    def running(self, served=False):
        """The last argument of each server that would be run."""
        usable = (name for name, server in self.servers(served).items() if server.enabled and server.route)
        return {name: self.launch(name, served).argv[-1] for name in usable}


def snapshot(yard):
    found = (path for folder in (yard.project, yard.home) for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(yard.folder)): (path.read_bytes(), path.stat().st_mode) for path in found}
