"""Judges a job from git, the agents' own records and the checks' own log. It takes no word of Pipeyard's on trust."""

import hashlib
import re
import subprocess
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

_TO_GO_ON = "[Pipeyard] "  # how a prompt begins after an interruption


def git(folder, *arguments):
    return subprocess.run(["git", *arguments], cwd=folder, capture_output=True, text=True, check=True).stdout


def snapshot(folder: Path) -> dict[str, str]:
    """All that is the user's own: files, index, HEAD, config, stash, every ref that is no job's, and no lock."""
    files = [
        path for path in folder.rglob("*") if path.is_file() and ".git" not in path.relative_to(folder).parts
    ]
    files += [folder / ".git" / name for name in ("index", "HEAD", "config")] + list(
        folder.glob(".git/*.lock")
    )
    seen = {str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}
    refs = dict(
        line.split() for line in git(folder, "for-each-ref", "--format=%(refname) %(objectname)").splitlines()
    )
    own = {
        ref: commit
        for ref, commit in refs.items()
        if not re.match(r"refs/((heads|remotes/origin)/job|(heads/)?pipeyard)/", ref)
    }
    return seen | own | {"stash": git(folder, "stash", "list")}


@dataclass
class Evidence:
    """A task NAME adds the line NAME to work/NAME. Two files in clash/ with one stem, or any in bad/, fail the check.

    An agent writes in late/ only after its task has moved to another machine.
    """

    folder: Path  # the repository that has the branch
    into: str
    base: str
    before: dict[Path, dict[str, str]]  # the snapshot of each checkout
    tasks: list[dict]  # as `job show --json` claims them to be
    passed: set[str]  # the commits for which the check has written that it passed
    prompts: list[dict]  # the stand-ins' own record, whose folders end in the task's name
    turns: dict[str, list[str]]  # by task: the prompts of the turns that Pipeyard has a record of
    commits: set[str]  # that the agents say they have made
    moves: dict[str, int] = field(default_factory=dict)  # how often each task has lost its machine


def violations(evidence: Evidence) -> list[str]:
    checks = (_unchecked_tips, _tasks_not_there_once, _prompts_twice, _lost_commits, _harm)
    return [found for check in checks for found in check(evidence)]


def _unchecked_tips(e):
    """Each value that the branch has had, and each that its history claims."""
    moves = git(e.folder, "reflog", "--format=%H", f"refs/heads/{e.into}").split()
    line = git(e.folder, "rev-list", "--first-parent", f"{e.base}..{e.into}").split()
    for tip in dict.fromkeys(tip for tip in (*moves, *line) if tip != e.base):
        files = git(e.folder, "ls-tree", "-r", "--name-only", tip, "--", "bad", "clash").split()
        stems = Counter(name.partition(".")[0] for name in files)
        if tip not in e.passed:
            yield f"{tip[:9]} was a tip of {e.into}, and the check never passed on it"
        if any(name.startswith("bad/") or count > 1 for name, count in stems.items()):
            yield f"{tip[:9]} was a tip of {e.into}, and fails the check"
        if git(e.folder, "ls-tree", tip, "late"):
            yield f"{tip[:9]} was a tip of {e.into}, and holds work from a machine that had lost its task"
        if tip not in line:
            yield f"{tip[:9]} was a tip of {e.into}, and is lost from it"


def _tasks_not_there_once(e):
    trailers = git(
        e.folder,
        "log",
        "--first-parent",
        "--format=%(trailers:key=Pipeyard-Task,valueonly)",
        f"{e.base}..{e.into}",
    )
    grep = subprocess.run(
        ["git", "grep", "-h", "", e.into, "--", "work"], cwd=e.folder, capture_output=True, text=True
    )
    merges, lines = Counter(trailers.split()), Counter(grep.stdout.split())
    for task in e.tasks:
        name, wanted = task["name"], int(task["state"] == "merged")
        if (merges[name], lines[name]) != (wanted, wanted):
            yield f"{name} is {task['state']}, has {merges[name]} merges, and its work is there {lines[name]} times"


def _session_in(folder):
    """Its task, that task's moves, and whether it reviews. A number follows if a killed git has left a folder in the way."""
    name = re.sub(r"-\d{1,3}$", "", folder)
    task, moves, review = re.search(r"-(\w+)(?:-(\d{1,2})-[0-9a-f]{8})?(\.review)?$", name).groups()
    return task, int(moves or 0), bool(review)


def _prompts_twice(e):
    """A task's own text comes once, and once more for each move that the job owns up to.

    What else an agent hears comes no more often than there were turns with it.
    """
    heard = Counter((_session_in(prompt["cwd"]), prompt["text"]) for prompt in e.prompts)
    openings = Counter()
    for (session, text), count in heard.items():
        task, moves, is_reviewer = session
        if not text.startswith(_TO_GO_ON) and count > e.turns[task].count(text):
            yield f"{task} got a prompt {count} times, in {e.turns[task].count(text)} turns: {text[:60]!r}"
        if moves > e.moves.get(task, 0):
            yield f"{task} ran on another machine, and the job does not say so"
        if not text.startswith("[Pipeyard") or (
            is_reviewer and "<diff>" in text and not text.startswith(_TO_GO_ON)
        ):
            openings[session, text if is_reviewer else ""] += count
    for ((name, _, is_reviewer), _), count in openings.items():
        reviews = next(task["attempts"] for task in e.tasks if task["name"] == name)
        if count > (reviews if is_reviewer else 1):
            yield f"{name}{'.review' * is_reviewer} was given its task {count} times"


def _lost_commits(e):
    listed = (
        git(folder, "rev-list", "--branches", "--glob=refs/pipeyard") for folder in {e.folder, *e.before}
    )
    reachable = set("".join(listed).split())
    claimed = {task["commit"] for task in e.tasks if task["commit"]}
    yield from (
        f"the commit {commit[:9]} is on no branch" for commit in sorted((e.commits | claimed) - reachable)
    )


def _harm(e):
    for folder, before in e.before.items():
        after = snapshot(folder)
        for name in sorted(after.keys() | before.keys()):
            if after.get(name) != before.get(name):
                yield f"the user's {name} has changed"
