"""A project whose machines each have a home, a supervisor and a clone of their own."""

from contextlib import ExitStack, closing

from .crew import Crew, git
from .jobs import Project
from .machines import Machine
from .yard import Yard


class Fleet(Project):
    """Its commands run in `yard`, which is no machine. `config` is for all of them."""

    def __init__(self, yard, temporal, files=None, **config):
        self._config = {"temporal": temporal.address, **config}
        super().__init__(Crew(yard, **self._config), files, joined=False)
        self.machines, self._crews, self._closing = {}, {}, ExitStack()

    def add(self, name, *flags, yard=None, url=None, env=None, wait=True, **config):
        yard = self._closing.enter_context(closing(yard or Yard(self.outside / name)))
        self._crews[name], clone = Crew(yard, **self._config | config), yard.folder / "clone"
        git(yard.folder, "clone", "-q", str(self.origin), str(clone))
        for key, value in (
            ("remote.origin.url", url or self.origin),
            ("user.name", name),
            ("user.email", "m@x"),
        ):
            git(clone, "config", key, str(value))
        self.machines[name] = Machine(yard, clone, name, *flags, env=env, wait=wait)
        return self.machines[name]

    def received(self, task=""):
        """By the agents' own records, on all machines."""
        every = (each | {"machine": name} for name, crew in self._crews.items() for each in crew.received())
        return [each for each in every if each["cwd"].endswith(f"-{task}" * bool(task))]

    def cut_power(self, name):
        self._crews[name].kill_everything()

    def close(self):
        self._closing.close()
