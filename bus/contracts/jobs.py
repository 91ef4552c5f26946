"""The jobs worker: plans that become checked commits on one branch. Times are seconds since 1970."""

from typing import Annotated, Any, Literal

from msgspec import Struct, field, structs

from ..arguments import Seconds, arg
from ..context import service
from ..operation import Operation
from ..wire import ALWAYS
from .agents import FOREVER, Changes, Story

SERVICE = structs.replace(service("jobs"), idle=0)  # a job that waits may have its keys only there
HANDLE = "job:"  # then its ID, and after a space the Temporal that was named for it

# A task is `merging` from when its own check and review have passed. It is `waiting` while its turn is held.
TaskState = Literal[
    "queued", "running", "waiting", "merging", "merged", "answered", "failed", "blocked", "skipped", "stopped"
]
FINE: tuple[TaskState, ...] = ("merged", "answered", "skipped")
# A job is `waiting` while something in it needs a person, and `planned` in a dry run.
JobState = Literal["planned", "running", "waiting", "done", "failed", "stopped"]


class Step(Struct, kw_only=True):
    """Something that Pipeyard did for a task, and what came of it."""

    step: str
    attempt: int
    ended_at: float
    result: str
    reason: str = ""
    output: str = ""  # a command's, or an agent's answer. A long one is shortened, and names its original
    commit: str = ""
    seconds: float = 0
    machine: str | None = None


class Task(Struct, kw_only=True):
    name: str
    state: TaskState
    attempts: int
    reason: str  # what it waits for, or why it is not merged
    commit: str | None  # the last of its own
    merged_as: str | None  # the commit to which `into` moved when it took this task
    step: str | None  # what is being done for it
    needs: list[str]
    agent: str
    check: str | None  # None if it is not checked
    reviewer: str | None
    session: str | None  # these three are given while they are kept
    branch: str | None
    folder: str | None
    machine: str | None  # with many machines, the one that has it or had it last
    needs_person: bool
    seconds: float  # of work by agents and commands
    tokens: int
    cost: dict[str, float]  # by currency, as agents have reported it
    turns_without_tokens: int
    turns_without_cost: int
    failed_checks: int  # in its worktree, or when it was merged alone
    rejections: int
    prompt: str | None = None  # these three are given only for a task that is asked for by name
    answer: str | None = None
    steps: list[Step] | None = None


class Summary(Struct, kw_only=True):
    name: str
    id: str
    state: JobState
    reason: str
    folder: str
    temporal: str | None = None  # the address of its engine. Then `into` is a branch of the remote `origin`
    into: str
    base: str  # the commit at which it began
    tip: str  # of `into`, as the job last left it
    started_at: float
    ended_at: float | None
    counts: dict[TaskState, int]
    tokens: int
    cost: dict[str, float]
    waits_for_checkout: bool = False  # it goes on by itself once nobody has `into` checked out

    @property
    def is_open(self) -> bool:
        return self.state in ("running", "waiting")

    @property
    def exit_code(self) -> int:
        """For one who has waited for it."""
        return 124 if self.is_open else int(self.state != "done")

    @property
    def tally(self) -> str:
        return ", ".join(f"{count:,} {state}" for state, count in self.counts.items())


class Job(Summary, kw_only=True):
    notices: list[str]
    tasks: list[Task]
    steps: list[Step] = field(default_factory=list[Step])  # its own: the check of `base`, and `after`


class News(Struct):
    """For one who waits."""

    lines: list[str]  # what has happened since the last news
    summary: str


Name = Annotated[str, arg("the job", "subject")]
TaskName = Annotated[str, arg("one of its tasks")]
AnyTask = Annotated[str | None, arg("only this task", flag="TASK")]
Temporal = Annotated[
    str | None,
    arg("Temporal's address, or `off`; default: the config's `temporal`", offered="owner", metavar="ADDRESS"),
]


class Start(Struct, omit_defaults=True):
    """Start a job, which turns a plan into checked commits on a branch. `plan` is a TOML file's path, or an
    object like {agent, check, tasks: {NAME: {prompt, needs}}}."""

    plan: str | dict[str, Any]
    name: Annotated[str | None, arg("default: the plan's file name", "subject")] = None
    dry_run: bool = False
    temporal: Temporal = None


class Query(Struct, omit_defaults=True):
    """List this repository's jobs."""

    everywhere: Annotated[bool, arg("those of other repositories too", flag="--all")] = False
    temporal: Temporal = None


class Show(Struct, omit_defaults=True):
    """Show how a job and its tasks stand. For one task, show each step with its output."""

    name: Name
    task: AnyTask = None
    temporal: Temporal = None


class Wait(Struct, omit_defaults=True):
    """Wait until a job has ended or the time is up, and give it as it then is."""

    name: Name
    seconds: Seconds | None = None
    temporal: Temporal = None


class Diff(Struct, omit_defaults=True):
    """Show what a job has merged, or what one task has changed."""

    name: Name
    task: AnyTask = None
    stat: Annotated[bool, arg("only the files, with their counts of lines")] = False
    temporal: Temporal = None


class Named(Struct, omit_defaults=True):
    name: Name
    temporal: Temporal = None


class NamedTask(Struct, omit_defaults=True):
    name: Name
    task: TaskName
    temporal: Temporal = None


class Retry(Struct, omit_defaults=True):
    """Give a failed or stopped task its attempts, time and tokens anew. It goes on in the same session."""

    name: Name
    task: TaskName
    advice: Annotated[str | None, arg("for its agent", flag="ADVICE")] = None
    temporal: Temporal = None


class DeletedJob(Struct):
    notices: list[str]  # what was kept


START = Operation(
    SERVICE,
    "jobs.start",
    Start,
    Job,
    str,
    changes="job",
    repeat=ALWAYS,
    timeout=600,
    offered="api",
    command="job start",
    tool="job_start",
)
LIST = Operation(SERVICE, "jobs.list", Query, list[Summary], repeat=2, offered="api", command="job list")
SHOW = Operation(
    SERVICE, "jobs.show", Show, Job, repeat=2, offered="api", command="job show", tool="job_show"
)
WAIT = Operation(
    SERVICE,
    "jobs.wait",
    Wait,
    Job,
    News,
    repeat=ALWAYS,
    timeout=FOREVER,
    offered="api",
    command="job wait",
    tool="job_wait",
)
DIFF = Operation(
    SERVICE, "jobs.diff", Diff, Changes, repeat=2, timeout=300, offered="api", command="job diff"
)
READ = Operation(
    SERVICE,
    "jobs.read",
    NamedTask,
    list[Story],
    repeat=2,
    help="Read what a task's agent and its reviewers said and did.",
    offered="api",
    command="job read",
)
STOP = Operation(
    SERVICE,
    "jobs.stop",
    Named,
    Job,
    changes="job",
    within="repository",
    repeat=ALWAYS,
    timeout=300,
    help="Stop a job's agents and checks. All their work is kept.",
    offered="api",
    command="job stop",
    tool="job_stop",
)
RESUME = Operation(
    SERVICE,
    "jobs.resume",
    Named,
    Job,
    changes="job",
    within="repository",
    repeat=ALWAYS,
    help="Let a job's stopped and held tasks go on.",
    offered="api",
    command="job resume",
)
RETRY = Operation(
    SERVICE,
    "jobs.retry",
    Retry,
    Job,
    changes="job",
    within="repository",
    repeat=ALWAYS,
    offered="api",
    command="job retry",
)
SKIP = Operation(
    SERVICE,
    "jobs.skip",
    NamedTask,
    Job,
    changes="job",
    within="repository",
    repeat=ALWAYS,
    help="Give up a task. Those that need it go on without it.",
    offered="api",
    command="job skip",
)
DELETE = Operation(
    SERVICE,
    "jobs.delete",
    Named,
    DeletedJob,
    changes="job",
    within="repository",
    repeat=ALWAYS,
    timeout=3600,
    help="Stop a job, and delete it with its sessions and worktrees. `into` stays, and so do branches with unmerged work.",
    offered="api",
    command="job delete",
)

TOOLS = ()  # all of them are derived
