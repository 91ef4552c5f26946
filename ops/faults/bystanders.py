"""What is not Pipeyard's own, and stands beside a fault run. All of it must survive."""

import subprocess

from support import Yard, flaky, gone
from support.crew import Crew, git, make_repository


class Bystanders:
    def __init__(self, yard):
        self._yard, self._tmux = yard, f"tmux -f /dev/null -S {yard.folder}/tmux"
        self.other_home = Yard(yard.folder / "other")
        (repository := yard.folder / "users-repository").mkdir()
        make_repository(repository)
        self._worktree = yard.folder / "users-repository.worktrees/feature"
        git(repository, "worktree", "add", "-b", "feature", self._worktree)
        self._in_repository = {"cwd": repository}

    def arrive(self, crew: Crew):
        """An agent starts a tmux server, in which the user then works. It runs in the user's own worktree."""
        self._session = crew.hire("--worktree", "feature", **self._in_repository)
        # With another HOME, the run does not take these for processes of its own.
        crew.ask(
            self._session, f"[[run: HOME=/ {self._tmux} new -d -s agents sleep 3000]]", **self._in_repository
        )
        self._run_tmux("new -d -s users 'sleep 3000'")
        self.other_home.configure(servers={"flaky": flaky(idle_timeout=0)})
        self.other_home.ok("tool", "flaky", "where")
        worker = self.other_home.worker("flaky")
        self._others = [self.other_home.supervisor().pid, worker["pid"], worker["child_pid"]]

    def _run_tmux(self, words):
        return subprocess.run(f"{self._tmux} {words}", shell=True, capture_output=True, text=True).stdout

    def harmed(self):
        """Once the session has been deleted, and the supervisor stopped."""
        self._yard.ok("agent", "delete", self._session, **self._in_repository)
        self._yard.ok("down")
        survived = {
            "the user's tmux session": "users" in self._run_tmux("list-sessions"),
            "a process of the second home": not any(map(gone, self._others)),
            "the user's worktree": (self._worktree / ".git").exists(),
        }
        return [what for what, is_there in survived.items() if not is_there]

    def close(self):
        self._run_tmux("kill-server")
        self.other_home.close()
