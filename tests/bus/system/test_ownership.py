"""Whom we would signal, on the process tables of a simulated kernel that knows who really started whom."""

import random
from dataclasses import dataclass, field

import pytest

from pipeyard.bus.system import ownership
from pipeyard.bus.system.ownership import Member, Process, Root

TAG = "w1:"


@dataclass
class Task:
    pid: int
    parent: int
    group: int
    session: int
    born: int
    ours: bool = False
    tag: str = ""
    listens: bool = False
    ancestors: set = field(default_factory=set)  # by pid and birth


class Kernel:
    """It has few pids, so they are soon given out again. As on macOS, it lists pid 0, in its caller's own group."""

    def __init__(self, rng, *, has_subreaper, worker_leads):
        self.rng, self.now, self._has_subreaper = rng, 0, has_subreaper
        self.tasks = {1: Task(1, 0, 1, 1, 0)}
        self.terminal = self.setsid(self.fork(self.tasks[1]))
        self.worker = self.fork(self.terminal)
        self.worker.ours, self.worker.tag = True, TAG
        if worker_leads:
            self.setsid(self.worker)

    def fork(self, parent):
        self.now += 1
        in_use = {number for task in self.tasks.values() for number in (task.pid, task.group, task.session)}
        if not (free := [pid for pid in range(2, 40) if pid not in in_use]):
            return parent
        pid = self.rng.choice(free)
        task = Task(pid, parent.pid, parent.group, parent.session, self.now, parent.ours, parent.tag)
        task.ancestors = {*parent.ancestors, (parent.pid, parent.born)}
        self.tasks[pid] = task
        return task

    def setsid(self, task):
        if all(other.group != task.pid for other in self.tasks.values()):
            task.session = task.group = task.pid
        return task

    def exit(self, task):
        del self.tasks[task.pid]
        for child in (child for child in self.tasks.values() if child.parent == task.pid):
            child.parent = self.worker.pid if self._has_subreaper and child.ours else 1

    def step(self):
        rng = self.rng
        task = rng.choice(list(self.tasks.values()))
        if (draw := rng.random()) < 0.4:
            self.fork(task)
        elif task.pid in (1, self.terminal.pid, self.worker.pid):
            pass
        elif draw < 0.5:
            self.setsid(task)
        elif draw < 0.55 and task.session != task.pid:
            task.group = task.pid
        elif draw < 0.6:
            task.tag = rng.choice(["", TAG])  # as when an environment is cleared, or handed to a stranger
        else:
            self.exit(task)

    def table(self):
        rows = {t.pid: Process(t.pid, t.parent, t.group, t.session, t.born) for t in self.tasks.values()}
        return rows | {0: Process(0, 0, self.worker.group, self.worker.session, self.now)}


class Watcher:
    def __init__(self, kernel):
        self.kernel, process = kernel, kernel.table()[kernel.worker.pid]
        self.members = {process.pid: Member(process, Root(process, TAG, "worker"), TAG, 0)}

    def look(self):
        kernel, tasks = self.kernel, self.kernel.tasks
        members = ownership.survey(kernel.table(), self.members, kernel.now, lambda pid: tasks[pid].tag)
        self.members = ownership.with_daemons_noted(
            members, self.members, kernel.now, lambda pid: tasks[pid].listens
        )

    def would_end(self, own_pid=None):
        self.look()
        ending = ownership.to_end(self.kernel.table(), self.members, TAG, own_pid or self.kernel.worker.pid)
        return {process.pid for process in ending}


def watched(seed=0, *, has_subreaper=True, worker_leads=True):
    kernel = Kernel(random.Random(seed), has_subreaper=has_subreaper, worker_leads=worker_leads)
    return kernel, Watcher(kernel)


SYSTEMS = pytest.mark.parametrize("has_subreaper", [True, False], ids=["linux", "macos"])


@SYSTEMS
@pytest.mark.parametrize("worker_leads", [True, False], ids=["own session", "in a terminal"])
def test_no_stranger_is_ever_signalled_however_seldom_we_look(has_subreaper, worker_leads):
    chosen = 0
    for seed in range(60):
        kernel, watcher = watched(seed, has_subreaper=has_subreaper, worker_leads=worker_leads)
        for _ in range(400):
            kernel.step()
            if kernel.rng.random() < 1 / (1 + seed):
                ending = watcher.would_end()
                assert all(pid and kernel.tasks[pid].ours for pid in ending), seed
                assert kernel.worker.pid not in ending
                chosen += len(ending)
    assert chosen > 1000


@pytest.mark.parametrize(("has_subreaper", "chance"), [(True, 0.02), (False, 1)], ids=["linux", "macos"])
def test_every_ordinary_descendant_is_found(has_subreaper, chance):
    """Linux hands us the orphans. Elsewhere a process must be seen while it has a parent."""
    for seed in range(30):
        kernel, watcher = watched(seed, has_subreaper=has_subreaper)
        for _ in range(200):
            kernel.step()
            if kernel.rng.random() < chance:
                watcher.look()
        assert watcher.would_end() == {t.pid for t in kernel.tasks.values() if t.ours} - {kernel.worker.pid}


def with_a_daemon(has_subreaper):
    kernel, watcher = watched(has_subreaper=has_subreaper)
    agent = kernel.fork(kernel.worker)
    daemon = kernel.setsid(kernel.fork(client := kernel.fork(agent)))
    daemon.listens = True
    watcher.look()
    kernel.exit(client)
    watcher.look()
    return kernel, watcher, agent, daemon


@SYSTEMS
def test_a_daemon_is_left_with_all_that_its_users_start(has_subreaper):
    kernel, watcher, agent, daemon = with_a_daemon(has_subreaper)
    kernel.fork(kernel.setsid(kernel.fork(daemon)))
    assert watcher.would_end() == {agent.pid}


def test_an_orphan_that_may_be_a_daemons_users_is_left():
    kernel, watcher, agent, daemon = with_a_daemon(has_subreaper=True)
    shell = kernel.setsid(kernel.fork(daemon))
    job = kernel.fork(shell)
    kernel.exit(shell)
    assert job.parent == kernel.worker.pid and watcher.would_end() == {agent.pid}


def test_such_an_orphan_is_left_though_the_daemon_ended_before_the_next_look():
    kernel, watcher, agent, daemon = with_a_daemon(has_subreaper=True)
    kernel.fork(shell := kernel.setsid(kernel.fork(daemon)))
    kernel.exit(shell)
    kernel.exit(daemon)
    assert watcher.would_end() == {agent.pid}


def test_a_daemon_does_not_shelter_the_orphans_of_another_program():
    kernel, watcher = watched()
    orphans = []
    for tag in (f"{TAG}1:", f"{TAG}2:"):
        program = kernel.fork(kernel.worker)
        program.tag = tag
        orphans.append(kernel.setsid(kernel.fork(program)))
        kernel.exit(program)
    orphans[0].listens = True
    assert watcher.would_end() == {orphans[1].pid}


@SYSTEMS
def test_a_browser_whose_server_has_just_crashed_is_no_daemon(has_subreaper):
    kernel, watcher = watched(has_subreaper=has_subreaper)
    browser = kernel.setsid(kernel.fork(server := kernel.fork(kernel.worker)))
    browser.listens = True
    watcher.look()
    kernel.now += 60
    kernel.exit(server)
    assert watcher.would_end() == {browser.pid}


def test_a_session_that_has_emptied_proves_nothing_of_the_next_with_its_number():
    kernel, watcher = watched(has_subreaper=False)
    late = kernel.fork(leader := kernel.setsid(kernel.fork(kernel.worker)))
    watcher.look()
    kernel.exit(leader)
    kernel.setsid(late)
    kernel.tasks[leader.pid] = Task(leader.pid, 1, leader.pid, leader.pid, kernel.now + 1)
    assert watcher.would_end() == {late.pid}


def test_our_own_ancestors_are_never_ended():
    kernel, watcher = watched()
    agent = kernel.fork(kernel.worker)
    we, sibling = kernel.fork(agent), kernel.fork(agent)
    assert watcher.would_end(we.pid) == {sibling.pid}


def test_what_is_older_than_the_worker_is_never_ours():
    kernel, watcher = watched()
    worker = kernel.worker
    kernel.tasks[39] = Task(39, worker.pid, worker.group, worker.session, worker.born - 1, tag=TAG)
    assert watcher.would_end() == set()
