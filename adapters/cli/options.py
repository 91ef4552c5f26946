"""The flags that commands share, and what they do."""

import json
import math
import os
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import msgspec
from typer import Option

from ...bus import errors
from ...bus.client import Client
from ...bus.context import Context
from ...bus.contracts import profiles
from ...bus.errors import Fault
from ...bus.system.spool import Spool, copy_lines
from ...bus.wire import OWNER, Caller
from .command import Options

T = TypeVar("T")


def seconds(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 < value <= 1e8:
        raise ValueError(f"expected a number of seconds above 0, not {text!r}")
    return value


def counting_number(text: str) -> int:
    if not text.isdecimal() or not int(text[:18]) > 0:
        raise ValueError(f"expected a whole number from 1 up, not {text!r}")
    return int(text[:18])


def pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise ValueError(f"expected KEY=VALUE, not {text!r}")
    return key, value


Pairs = list[Any] | None  # what `pair` makes of a repeated flag; Typer cannot name a list of tuples
Config = Annotated[
    str | None, Option("--config", metavar="FILE", help="use this file instead of the nearest pipes.json")
]
SessionProfile = Annotated[
    str | None, Option("--as", metavar="PROFILE", help="the profile that binds the session and its shell")
]
Timeout = Annotated[
    float | None,
    Option("--timeout", parser=seconds, metavar="SECONDS", help="give up after this long, start-up included"),
]
RequestId = Annotated[
    str | None, Option("--request-id", metavar="ID", help="run at most once; the same ID replays the outcome")
]


class Actor(Options):
    """In whose name a command acts. Every command that acts takes one, so a flag added here reaches all."""

    as_profile: Annotated[
        str | None, Option("--as", metavar="PROFILE", help="act within this profile's limits")
    ] = None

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

    def connect(
        self, config: str | None = None, *, caller: Caller = OWNER, cwd: str | None = None
    ) -> tuple[Client, Context]:
        """A client, which is closed when the command ends, and the context for its requests."""
        caller, context = self.identify(caller, config, cwd)
        bus = self.cli.closing.enter_context(self.cli.new_client(caller))
        context.client = bus.name
        return bus, context

    def client(self) -> Client:
        """For requests that carry no context, and so need no working directory."""
        return self.connect(cwd=self.cli.cwd or "/")[0]


class Output(Options):
    json: Annotated[bool, Option("--json", help="print JSON")] = False

    def report(self, data: T, render: Callable[[T], str]) -> None:
        text = json.dumps(msgspec.to_builtins(data), indent=2) if self.json else render(data)
        self.cli.write([os.fsencode(text)])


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
