"""Jobs of sleeping stand-ins: how near they come to their ideal schedule, and what merges and tasks cost."""

import random

from support.crew import Crew
from support.jobs import Project

from .harness import Row

_PARALLEL = 4


def _ideal(seconds, needs):
    """No schedule is shorter than the longest chain, nor than all work shared evenly."""
    ends = {}
    for name in seconds:
        ends[name] = seconds[name] + max((ends[need] for need in needs[name]), default=0)
    return max(*ends.values(), sum(seconds.values()) / _PARALLEL)


def _took(project, tasks, **settings):
    project.start(tasks, **settings)
    project.yard.start("job", "wait", "plan", "--json", cwd=project.folder).communicate()
    job = project.show()
    assert job["counts"] == {"merged": len(tasks)}, job["counts"]
    return job["ended_at"] - job["started_at"]


def _graph(crew, sandbox):
    rng, seconds, needs = random.Random(1), {}, {}
    for number in range(30):
        needs[f"t{number}"] = rng.sample(list(seconds), min(len(seconds), rng.randint(0, 2)))
        seconds[f"t{number}"] = rng.randint(2, 6)
    tasks = {
        name: {"prompt": f"[[sleep: {seconds[name]}]] [[run: touch {name}]]", "needs": needs[name]}
        for name in seconds
    }
    took = _took(Project(crew), tasks, check="true", parallel=_PARALLEL, agent="stand-in", sandbox=sandbox)
    ideal = _ideal(seconds, needs)
    measure = f'A graph of 30 tasks of 2 to 6 s, {_PARALLEL} at once, with `sandbox = "{sandbox}"`'
    return Row(measure, f"{took:.1f} s, against an ideal {ideal:.1f} s: {took / ideal:.2f} times")


def _merges(crew):
    project = Project(crew)
    gate, log = project.outside / "gate", project.outside / "merges"
    tasks = {f"t{number}": f"[[wait: {gate}]] [[run: touch t{number}]]" for number in range(20)}
    project.start(tasks, check=f'test -n "$PIPEYARD_TASK" || echo >> {log}', parallel=20)
    project.until_prompted("", 20)
    log.write_text("")  # that was the check of `base`
    gate.touch()
    assert {task["state"] for task in project.wait().values()} == {"merged"}
    return Row("Checks at the merge, for 20 tasks whose turns end together", str(len(log.read_text())))


def _scale(crew):
    each = {}
    for count in (100, 1000):
        project = Project(crew)
        tasks = {f"t{number}": f"[[run: touch t{number}]]" for number in range(count)}
        each[count] = _took(project, tasks, check="true", parallel=_PARALLEL) / count
    agents = sum(worker["kind"] == "acp" for worker in crew.yard.status()["workers"])
    worktrees = len(project.git("worktree", "list").splitlines()) - 1
    costs = ", ".join(f"{seconds * 1000:.0f} ms at {count:,}" for count, seconds in each.items())
    return [
        Row(
            "A task that only touches a file, by the size of its job",
            f"{costs}: {each[1000] / each[100]:.2f} times",
        ),
        Row("Left after 1,000 tasks", f"{agents} agents, {worktrees} worktrees"),
    ]


def run(yard):
    crew = Crew(yard)
    yield from (_graph(crew, sandbox) for sandbox in ("off", "workspace"))
    yield _merges(crew)
    yield from _scale(crew)
