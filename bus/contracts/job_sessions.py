"""What the jobs worker asks of the sessions worker. No surface offers these."""

from typing import Annotated

from msgspec import Struct, field

from ..arguments import INCIDENTAL, SUBJECT
from ..operation import Empty, Operation
from ..wire import ALWAYS
from .agents import Changes, Create, Story
from .pi_api import SERVICE

REQUEST_IDS = "job"  # whose they are


class Session(Struct):
    """A session is a job's only if that job made it, whatever its name."""

    job: Annotated[str, INCIDENTAL]  # its ID
    name: Annotated[str, SUBJECT]


class NewSession(Session):
    job_name: Annotated[str, INCIDENTAL]
    wanted: Annotated[Create, INCIDENTAL]


class Prompt(Session):
    """Its request ID alone says which prompt it is, so that neither a new wording nor new bounds send it twice."""

    text: Annotated[str, INCIDENTAL]
    goes_on_with: Annotated[str, INCIDENTAL]  # a turn that did not finish this prompt, if there is one
    seconds: Annotated[float | None, INCIDENTAL]
    tokens: Annotated[int | None, INCIDENTAL]
    keep_env: Annotated[bool, INCIDENTAL]


class Removal(Session):
    root: str  # of its worktree


class Diff(Session):
    base: str
    with_patch: bool


class Use(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a turn or a command has used."""

    turn: str = ""
    has_begun: bool = False  # the turn reached its agent
    seconds: float = 0
    tokens: int = 0
    cost: dict[str, float] = field(default_factory=dict[str, float])


class Workplace(Struct):
    root: str  # of its worktree
    private: str  # the folder of its sandbox, if it has one


VET = Operation(SERVICE, "job_sessions.vet", Create, Empty, repeat=2, help="Refuse what `create` would.")
# The principal of a caller who may create sessions in this folder.
GRANT = Operation(SERVICE, "job_sessions.grant", str, str, repeat=2)
CREATE = Operation(
    SERVICE, "job_sessions.create", NewSession, Empty, changes="session", repeat=ALWAYS, timeout=3600
)
# The reply is the ID of the turn.
SEND = Operation(SERVICE, "job_sessions.send", Prompt, str, changes="send", repeat=ALWAYS, timeout=3600)
# Waits until it is idle, makes its worktree again if that is gone, and exchanges commits with its sandbox.
VISIT = Operation(SERVICE, "job_sessions.visit", Session, Workplace, repeat=ALWAYS, timeout=900)
# Stops its turn, ends its agent, and takes its keys off the disk. The reply is what each of its turns has used.
PARK = Operation(SERVICE, "job_sessions.park", Session, list[Use], repeat=ALWAYS, timeout=300)
RELEASE = Operation(SERVICE, "job_sessions.release", Session, Empty, repeat=ALWAYS, help="As `agent resume`.")
READ = Operation(SERVICE, "job_sessions.read", Session, list[Story], repeat=ALWAYS)
DIFF = Operation(SERVICE, "job_sessions.diff", Diff, Changes, repeat=2, timeout=300)
# Leaves its worktree. Refused while anybody else works there.
DELETE = Operation(SERVICE, "job_sessions.delete", Removal, Empty, repeat=ALWAYS, timeout=300)
