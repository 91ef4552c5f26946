"""All that a job remembers of its outcomes so far, and the orders and events that change it."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from ....bus.contracts.job_sessions import Use
from ....bus.contracts.jobs import TaskState
from ....bus.contracts.transcript import Cause
from ....bus.outcomes import Ending
from .plan import Commands, Task

# A task's way. `place` finds it one of many machines. `update` brings `into` to its branch, when the merge has sent it back.
TaskStep = Literal["place", "prepare", "setup", "work", "commit", "check", "review", "update"]
# `park` ends its agents and keeps all else, `dismiss` removes its reviewer, and `tidy` its session and worktree.
# `release` lets its held turn go on, and `vacate` gives up its slot on a machine.
Chore = Literal["park", "dismiss", "tidy", "release", "vacate"]
# `merge` makes and checks a commit, and `land` moves `into` there. `gather` only lets time pass.
JobStep = Literal["branch", "baseline", "gather", "merge", "land", "after"]
TURNS: tuple[TaskStep, ...] = ("work", "review")
BEFORE_WORK: tuple[TaskStep, ...] = ("place", "prepare", "setup")
Verdict = Literal["accept", "reject"]
# An order may come from another machine, and git must not take this for an option.
Commit = Annotated[str, Meta(pattern=r"^([0-9a-f]{40,64})?\Z")]


class Stay(Struct, frozen=True):
    """A task's time on one machine."""

    machine: str
    moves: int  # that came before it


class TaskProgress(Struct, frozen=True, kw_only=True, omit_defaults=True):
    state: TaskState = "queued"  # never `waiting`, which is how `running` is shown with a `wait`
    reason: str = ""
    step: TaskStep = "prepare"  # at which it is, or would go on
    chores: tuple[Chore, ...] = ()  # these come first
    serial: int = 0  # of its step, so that no two orders have one ID
    faults: int = 0  # of the order in hand

    attempts: int = 0
    attempts_before: int = 0  # the last retry. So are the other two `before`
    restarts: int = 0  # of the turn in hand
    was_paused: bool = False  # so a turn that is found stopped was stopped by the job
    is_undecided: bool = False  # it failed by the machine's fault, so its order may yet have an outcome
    is_cleared: bool = False  # its job is being deleted, and it has been told
    has_begun: bool = False  # so something may have been made for it
    folder: str = ""  # its worktree, while it has one
    kept: str = ""  # what was left when it was tidied, and why
    has_task: bool = False  # its agent has been given it
    told: str = ""  # what its agent is told next
    unfinished_turn: str = ""
    answers: tuple[str, ...] = ()  # the first and the last

    commit: str = ""
    changes: str = ""  # that commit's, in words
    approved: str = ""  # the commit that has passed its own check and review
    sent_back: str = ""  # a commit that will not do as it is
    conflicts: tuple[str, ...] = ()  # the files in which it has to settle one
    onto: str = ""  # the tip of `into` that its branch must take in
    needs_setup: bool = False  # again, since it took that in
    was_asked_again: bool = False  # its reviewer
    merged_as: str = ""

    machine: str = ""  # the last that had it
    moves: int = 0
    moves_before: int = 0
    left: tuple[Stay, ...] = ()  # where it still has a session and a worktree, from before it moved
    kept_elsewhere: str = ""  # what was left when those were tidied

    wait: str = ""
    needs_person: bool = False
    seconds: float = 0
    seconds_before: float = 0
    tokens: int = 0
    tokens_before: int = 0
    spending: int = 0  # tokens of the turn in hand
    cost: dict[str, float] = field(default_factory=dict[str, float])
    counted: tuple[str, ...] = ()  # the turns that these figures hold
    turns_without_tokens: int = 0
    turns_without_cost: int = 0
    failed_checks: int = 0
    rejections: int = 0


class JobProgress(Struct, frozen=True, kw_only=True, omit_defaults=True):
    step: JobStep | None = "branch"
    serial: int = 0
    faults: int = 0
    tip: str = ""  # of `into`, as last seen
    # The tasks to be merged together, and after that the other halves of batches that failed.
    batches: tuple[tuple[str, ...], ...] = ()
    candidate: str = ""  # the first batch's merge onto `tip`, which has passed its checks
    base_passes: bool = False  # the plan's own check, which no merge may then break
    has_gathered: bool = False
    has_run_after: bool = False
    is_stopped: bool = False
    is_deleted: bool = False
    wait: str = ""  # for a person
    reason: str = ""  # why it has stopped or failed
    has_failed: bool = False
    notices: tuple[str, ...] = ()
    tokens_before: int = 0  # its budget was last renewed
    machine: str = ""  # for its own steps
    placed_for: str = ""  # the `on` which that machine satisfies
    is_placing: bool = False  # its step waits for a machine


class Progress(Struct, frozen=True):
    job: JobProgress
    tasks: dict[str, TaskProgress]


class Merging(Struct, frozen=True):
    task: str
    commit: Commit
    checks: tuple[Commands, ...]
    protect: tuple[str, ...]


class Order(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """It holds all that is needed to carry it out. It stays due, under its ID, until it has an outcome."""

    id: str
    step: TaskStep | Chore | JobStep
    task: Task | None = None
    attempt: int = 0
    delay: float = 0
    seconds: float | None = None  # that it may take
    tokens: int | None = None
    text: str = ""  # a prompt, or a command
    goes_on_with: str = ""  # a turn
    wait: str = ""  # what that turn was last known to wait for
    commit: Commit = ""
    onto: Commit = ""
    tip: Commit = ""  # of `into`, as the job knows it
    conflicts: tuple[str, ...] = ()
    commands: Commands = Commands()
    batch: tuple[Merging, ...] = ()
    machine: str = ""  # which alone may carry it out
    moves: int = 0
    on: str = ""  # what a machine that takes it must be
    instead_of: str = ""  # the machine from which it would take the work

    @property
    def task_name(self) -> str | None:
        """None for one of the job's own."""
        return self.task and self.task.name


class Outcome(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A `fault` is the machine's, and says nothing of the work. An order is `lost` if its machine stays away."""

    order: str
    task: str | None = None
    result: Ending | Literal["fault", "lost"] = "done"
    reason: str = ""
    cause: Cause | None = None
    code: str = ""  # of a fault
    output: str = ""
    seconds: float = 0
    tokens: int = 0
    cost: dict[str, float] = field(default_factory=dict[str, float])
    turn: str = ""
    has_begun: bool = False  # that turn reached its agent
    turns: tuple[Use, ...] = ()  # all those of the sessions that a chore has ended
    verdict: Verdict | None = None
    commit: str = ""
    onto: str = ""
    conflicts: tuple[str, ...] = ()  # files; or of a merge, the tasks that conflict with `onto`
    merged: tuple[str, ...] = ()  # the tasks that `commit` holds
    machine: str = ""  # that gives it


class Meanwhile(Struct, frozen=True):
    """How a turn stands that has not ended."""

    order: str
    task: str
    wait: str
    needs_person: bool
    tokens: int


class Command(Struct, frozen=True):
    """A person's."""

    verb: Literal["stop", "resume", "retry", "skip", "delete"]
    task: str = ""
    advice: str = ""


Event = Outcome | Meanwhile | Command
