"""The flags that commands share, and what they do."""

import json
import math
from collections.abc import Callable, Coroutine
from typing import Annotated, Any, TypeVar

import msgspec
from typer import Option

from ...bus import codec, errors
from ...bus.client import Client
from ...bus.context import Context
from ...bus.contracts import profiles
from ...bus.contracts.supervisor import Status
from ...bus.errors import Fault
from ...bus.operation import Bus
from ...bus.system.limits import exceeded, limit
from ...bus.system.spool import Spool, copy_lines
from ...bus.system.text import printable
from ...bus.wire import OWNER, Caller
from ..actions.requester import Action, P, Requester
from .command import Options
from .invocation import Invocation

T = TypeVar("T")


def seconds(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 < value <= 1e8:
        raise ValueError(f"expected a number of seconds above 0, not {text!r}")
    return value


def prompt_from(cli: Invocation) -> str:
    """Standard input, or no text if there is none. It reads no more than a prompt can hold."""
    if not cli.has_stdin:
        return ""
    with cli.open_input() as file:
        if len(data := file.read(limit("MAX_PROMPT_BYTES") + 1)) > limit("MAX_PROMPT_BYTES"):
            raise exceeded("MAX_PROMPT_BYTES", "The size of the prompt")
    return codec.input_text(data, "an agent")


def pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise ValueError(f"expected KEY=VALUE, not {text!r}")
    return key, value


Pairs = list[Any] | None  # what `pair` makes of a repeated flag; Typer cannot name a list of tuples
Config = Annotated[
    str | None, Option("--config", metavar="FILE", help="use this file instead of the nearest pipes.json")
]
Timeout = Annotated[
    float | None,
    Option("--timeout", parser=seconds, metavar="SECONDS", help="give up after this long, start-up included"),
]
Temporal = Annotated[
    str | None,
    Option(
        "--temporal", metavar="ADDRESS", help="Temporal's address, or `off`; default: the config's `temporal`"
    ),
]
RequestId = Annotated[
    str | None, Option("--request-id", metavar="ID", help="run at most once; the same ID replays the outcome")
]


class Actor(Options):
    """In whose name a command acts. Every command that acts takes one, so a flag added here reaches all."""

    as_profile: Annotated[
        str | None, Option("--as", metavar="PROFILE", help="act within this profile's limits")
    ] = None

    config: str | None = None  # for `act`

    def identify(self, caller: Caller, config: str | None, cwd: str | None = None) -> tuple[Caller, Context]:
        """The one place where a command's caller and context are made. `caller` is what it would be by itself."""
        if not (cwd := cwd or self.cli.cwd):
            raise Fault(
                errors.INVALID_ARGUMENT, "The working directory no longer exists. Change to one that does."
            )
        context = Context(cwd, dict(self.cli.env), config, profile=self.as_profile)
        if not profiles.names_a_profile(context):
            return profiles.in_session(caller, context), context
        with self.cli.new_client(caller) as bus:
            return bus.run(profiles.identify, caller, context), context

    def require_owner(self, command: str, config: str | None = None) -> None:
        """For a command that acts as the owner by itself, where the supervisor could not refuse it."""
        caller, _ = self.identify(OWNER, config, self.cli.cwd or "/")
        if caller.profiles or caller.session:
            who = "under a profile" if caller.profiles else "inside an agent session"
            fix = "Run it in a terminal of your own."
            raise Fault(errors.DENIED, f"`{command}` acts as the owner, so it does not run {who}. {fix}")

    def connect(
        self, config: str | None = None, *, caller: Caller = OWNER, cwd: str | None = None
    ) -> tuple[Client, Context]:
        """A client, which is closed when the command ends, and the context for its requests."""
        caller, context = self.identify(caller, config, cwd)
        bus = self.cli.closing.enter_context(self.cli.new_client(caller))
        context.client = bus.name
        return bus, context

    def act(self, action: Action[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """For an action that needs no working directory."""
        client, context = self.connect(self.config, cwd=self.cli.cwd or "/")
        caller = client.caller or OWNER
        return client.run(lambda bus: action(Requester(bus, caller, context, self.cli.tell), *args, **kwargs))

    @property
    def names_a_profile(self) -> bool:
        return profiles.names_a_profile(Context("/", self.cli.env, profile=self.as_profile))

    def look(self, ask: Callable[[Bus], Coroutine[Any, Any, Status]]) -> Status:
        """The status, as this caller may see it. Learning a profile would start a supervisor, so that comes second."""
        status = self.cli.observer().run(ask)
        if not (self.names_a_profile and status.supervisor):
            return status
        return Status(status.supervisor, [], []) if status.supervisor.draining else self.client().run(ask)

    def client(self) -> Client:
        """For requests that carry no context, and so need no working directory."""
        return self.connect(cwd=self.cli.cwd or "/")[0]


class Output(Options):
    json: Annotated[bool, Option("--json", help="print JSON")] = False

    def as_json(self, data: object) -> None:
        self.cli.write([json.dumps(msgspec.to_builtins(data), indent=2).encode()])

    def report(self, data: T, render: Callable[[T], str]) -> None:
        self.as_json(data) if self.json else self.text(render(data))

    def text(self, text: str) -> None:
        """Ours, for people. Like the next two, it prints nothing with --json."""
        if not self.json:
            # UTF-8 in any locale, like a pipe's output. A file's name keeps its bytes.
            self.cli.write([codec.to_bytes(text)])

    def quote(self, text: str) -> None:
        """An agent's text, as it is; but a terminal must not obey it."""
        self.text(printable(text) if 1 in self.cli.terminals else codec.well_formed(text)[0])

    def remark(self, text: str) -> None:
        if text and not self.json:
            self.cli.tell(text)


class Input(Options):
    input_file: Annotated[
        str | None,
        Option("--input-file", "--file", metavar="FILE", help="read this file instead of standard input"),
    ] = None
    no_input: Annotated[bool, Option("--no-input", help="read no input")] = False

    @property
    def is_absent(self) -> bool:
        return self.no_input or (self.input_file is None and not self.cli.has_stdin)

    def read(self, start_line: int | None = None, end_line: int | None = None) -> Spool:
        """The input, which is kept until the command ends."""
        data = self.cli.closing.enter_context(Spool())
        if self.is_absent:
            return data
        try:
            with self.cli.open_input(None if self.input_file == "-" else self.input_file) as file:
                copy_lines(file, data, start_line, end_line)
        except OSError as error:
            cause = f"Cannot read {self.input_file or 'the input'}: {error.strerror}."
            raise Fault(errors.NOT_FOUND, cause) from None
        return data
