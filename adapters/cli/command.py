"""How a command is declared, and the options and input and output that commands share."""

import json
import math
import os
import sys
from argparse import ArgumentParser, ArgumentTypeError, HelpFormatter, Namespace
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar

import msgspec

from ...bus import errors
from ...bus.client import Client
from ...bus.context import Context
from ...bus.errors import Fault
from ...bus.system.spool import Spool, copy_lines
from ...bus.wire import OWNER

T = TypeVar("T")
Option = tuple[tuple[str, ...], dict[str, Any]]
Command = Callable[[str, str, list[str]], int]  # from its name, its summary and its arguments to an exit code
Action = Callable[[Namespace, Client], int | None]


def option(*flags: str, **settings: Any) -> Option:
    return flags, settings


def command(*options: Option) -> Callable[[Action], Command]:
    def declare(action: Action) -> Command:
        def run(name: str, summary: str, words: list[str]) -> int:
            # A fixed width spares argparse importing shutil to ask the terminal.
            layout = partial(HelpFormatter, width=100, max_help_position=32)
            parser = ArgumentParser(
                name,
                description=f"{summary}.",
                epilog=action.__doc__,
                allow_abbrev=False,
                formatter_class=layout,
            )
            for flags, settings in options:
                parser.add_argument(*flags, **settings)
            known = {flag for flags, _ in options for flag in flags if flag.startswith("--")}
            with Client(OWNER) as bus:
                return (
                    action(parser.parse_intermixed_args([_hyphenated(word, known) for word in words]), bus)
                    or 0
                )

        return run

    return declare


def group(**commands: tuple[Command, str]) -> Command:
    """A command whose first argument chooses among others, each given with its summary."""

    def run(name: str, summary: str, words: list[str]) -> int:
        if words and words[0] in commands:
            chosen, its_summary = commands[words[0]]
            return chosen(f"{name} {words[0]}", its_summary, words[1:])
        if words and words[0] not in ("-h", "--help"):
            hint = errors.suggestion(words[0], commands) or f" There are: {', '.join(commands)}."
            raise Fault(errors.INVALID_ARGUMENT, f"There is no command `{name} {words[0]}`.{hint}")
        listed = "".join(f"\n  {word:<10}{about}" for word, (_, about) in commands.items())
        print(
            f"usage: {name} COMMAND [ARGUMENTS]\n\n{summary}.\n{listed}",
            file=sys.stdout if words else sys.stderr,
        )
        return 0 if words else 2

    return run


def _hyphenated(word: str, known: set[str]) -> str:
    """Context-Pipe takes --input_file as well as --input-file."""
    flag, equals, value = word.partition("=")
    return flag.replace("_", "-") + equals + value if flag.replace("_", "-") in known else word


def seconds(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 < value <= 1e8:
        raise ArgumentTypeError(f"expected a number of seconds above 0, not {text!r}")
    return value


def counting_number(text: str) -> int:
    if not text.isdecimal() or not int(text[:18]) > 0:
        raise ArgumentTypeError(f"expected a whole number from 1 up, not {text!r}")
    return int(text[:18])


def pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise ArgumentTypeError(f"expected KEY=VALUE, not {text!r}")
    return key, value


CONFIG = option("--config", metavar="FILE", help="use this file instead of the nearest pipes.json")
JSON = option("--json", action="store_true", help="print JSON")
TIMEOUT = option(
    "--timeout", type=seconds, metavar="SECONDS", help="give up after this long, start-up included"
)
ACTING = (
    option("--request-id", metavar="ID", help="run at most once; the same ID replays the outcome"),
    TIMEOUT,
)
INPUT = (
    option("--input-file", "--file", metavar="FILE", help="read this file instead of standard input"),
    option("--no-input", action="store_true", help="read no input"),
)


def context_of(args: Namespace, bus: Client) -> Context:
    return Context.current(bus.name, getattr(args, "config", None))


def has_no_input(args: Namespace) -> bool:
    return args.no_input or (args.input_file is None and (not sys.stdin or sys.stdin.isatty()))


def read_input(args: Namespace) -> Spool:
    data, lines = Spool(), (getattr(args, "start_line", None), getattr(args, "end_line", None))
    if has_no_input(args):
        return data
    try:
        with open(0 if args.input_file in (None, "-") else args.input_file, "rb") as file:
            copy_lines(file, data, *lines)
    except BaseException as error:
        data.close()
        if isinstance(error, OSError):
            raise Fault(
                errors.NOT_FOUND, f"Cannot read {args.input_file or 'the input'}: {error.strerror}."
            ) from None
        raise
    return data


def write(chunks: Iterable[bytes], *, end_line: bool = True) -> None:
    """Data, as it is. With `end_line`, output that does not end in a newline gains one."""
    sys.stdout.flush()
    last = b"\n"
    for chunk in chunks:
        sys.stdout.buffer.write(chunk)
        last = chunk or last
    if end_line and not last.endswith(b"\n"):
        sys.stdout.buffer.write(b"\n")
    sys.stdout.buffer.flush()


def tell(text: str) -> None:
    """Anything that is not data."""
    from ...bus.system.text import printable

    print(printable(text), file=sys.stderr, flush=True)


def report(args: Namespace, data: T, render: Callable[[T], str]) -> None:
    write([os.fsencode(json.dumps(msgspec.to_builtins(data), indent=2) if args.json else render(data))])
