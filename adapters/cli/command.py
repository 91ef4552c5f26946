"""How a command is declared. `scripts.py` is a short example, and `main.py` has the table of them all.

A command is a function with Typer's annotations. It may also take the `Invocation`, and any of the
sets of options in `options.py`, whose fields become its flags.
"""

import inspect
import re
from collections.abc import Callable
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, get_args, get_origin

import msgspec
import typer
from typer.core import TyperCommand, TyperOption
from typer.main import get_command
from typer.models import ParameterInfo

from ...bus import errors
from ...bus.errors import Fault
from .invocation import Invocation, encoded

Action = Callable[..., int | None]  # returns the exit code, with None for 0
HELP_FLAGS = ("-h", "--help")
_NEGATIVE_NUMBER = re.compile(r"-\d*\.?\d+")


class Options:
    """Flags that several commands share. Each annotated attribute of a subclass is one, and has a default."""

    def __init__(self, cli: Invocation, **values: object) -> None:
        self.cli = cli
        vars(self).update(values)

    @classmethod
    def flags(cls) -> list[inspect.Parameter]:
        hints = {k: v for base in reversed(cls.__mro__) for k, v in inspect.get_annotations(base).items()}
        return [
            inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=getattr(cls, name), annotation=hint
            )
            for name, hint in hints.items()
            if get_origin(hint) is Annotated
        ]


class _Typed(TyperCommand):
    """Examples keep their lines, which Typer would fill as a paragraph."""

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        if self.epilog:
            formatter.write(f"\nExamples:\n{self.epilog}\n")


class Command:
    # Flags that take every word up to the next flag.
    GREEDY: ClassVar = ("--shells",)

    def __init__(self, action: Action, examples: tuple[str, ...], resident: bool, usage_status: int) -> None:
        self._action, self.examples = action, examples
        self.resident, self._usage_status = resident, usage_status

    def add_to(self, app: typer.Typer, name: str, summary: str) -> None:
        def declaration() -> None: ...

        vars(declaration).update(__signature__=inspect.Signature(self._flags))
        declaration.__annotations__ = {flag.name: flag.annotation for flag in self._flags}
        app.command(
            name,
            cls=_Typed,
            help=f"{summary}.\n\n{inspect.getdoc(self._action) or ''}".rstrip(),
            short_help=summary,
            epilog="\n".join(f"  {example}" for example in self.examples),
            context_settings={"help_option_names": list(HELP_FLAGS), "terminal_width": 100},
        )(declaration)

    def typed(self, summary: str = "") -> TyperCommand:
        app = typer.Typer(add_completion=False, rich_markup_mode=None)
        self.add_to(app, "command", summary)
        made = get_command(app)
        assert isinstance(made, TyperCommand)
        return made

    def run(self, cli: Invocation, name: str, summary: str, words: list[str]) -> int:
        try:
            values = self._parse(words)
        except typer.TyperException as error:
            usage = self._parser.get_usage(typer.Context(self._parser, info_name=name, terminal_width=200))
            cli.tell(f"{usage}\n{name}: {error.format_message()}\n`{name} --help` tells more.")
            return self._usage_status
        if values is None:
            typed = self.typed(summary)
            cli.write([encoded(typed.get_help(typer.Context(typed, None, name, **typed.context_settings)))])
            return 0
        if not self.resident:
            cli.need_own_process()
        for parameter, kind, flags in self._given:
            values[parameter] = kind(cli, **{f: values.pop(f) for f in flags}) if kind else cli
        return self._action(**values) or 0

    @cached_property
    def _signature(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self._action).parameters.values())

    @cached_property
    def _given(self) -> list[tuple[str, type[Options] | None, list[str]]]:
        """The parameters that we fill in: the invocation, and each set of options with its flags."""
        given: list[tuple[str, type[Options] | None, list[str]]] = []
        for parameter in self._signature:
            kind = parameter.annotation
            if kind is Invocation:
                given.append((parameter.name, None, []))
            elif inspect.isclass(kind) and issubclass(kind, Options):
                given.append((parameter.name, kind, [flag.name for flag in kind.flags()]))
        return given

    @cached_property
    def _flags(self) -> list[inspect.Parameter]:
        filled = {name for name, _, _ in self._given}
        own = [p.replace(kind=p.KEYWORD_ONLY) for p in self._signature if p.name not in filled]
        return own + [flag for _, kind, _ in self._given if kind for flag in kind.flags()]

    @cached_property
    def _parser(self) -> TyperCommand:
        return self.typed()

    @cached_property
    def _takes_value(self) -> dict[str, bool]:
        options = (param for param in self._parser.params if isinstance(param, TyperOption))
        flags = {
            flag: not option.is_flag for option in options for flag in (*option.opts, *option.secondary_opts)
        }
        return flags | dict.fromkeys(HELP_FLAGS, False)

    def _parse(self, words: list[str]) -> dict[str, Any] | None:
        """The value of each flag and argument, or None if help was asked for.

        Typer parses, but the values are converted here: its own way imports pydantic, which would double
        the time that a command takes to start.
        """
        context = typer.Context(self._parser, help_option_names=list(HELP_FLAGS))
        texts, extra, _ = self._parser.make_parser(context).parse_args(self._normalized(words))
        if texts.get("help"):
            return None
        if extra:
            is_pair = "=" in extra[0] and "--arg" in self._takes_value
            hint = " Put --arg before each KEY=VALUE." if is_pair else ""
            context.fail(f"There is no place for the argument {extra[0]!r}.{hint}")
        values: dict[str, Any] = {}
        for flag, param in zip(self._flags, self._parser.params, strict=True):
            text = texts.get(flag.name)
            if text is None and flag.default is flag.empty:
                context.fail(f"{param.metavar or flag.name.upper()} is missing.")
            try:
                values[flag.name] = flag.default if text is None else _converted(text, flag.annotation)
            except (ValueError, msgspec.ValidationError) as error:
                where = param.opts[-1] if isinstance(param, TyperOption) else flag.name.upper()
                context.fail(f"{where}: {error}.")
        return values

    def _normalized(self, words: list[str]) -> list[str]:
        """Context-Pipe's spellings, and `--shells A B`, as Typer wants them."""
        flags, arguments, rest = list[str](), list[str](), iter(words)
        greedy = None
        for word in rest:
            flag, equals, value = word.partition("=")
            flag = flag.replace("_", "-")
            if word == "--":
                arguments += rest
            elif flag in self._takes_value:
                greedy = flag if flag in self.GREEDY and not equals else None
                if not self._takes_value[flag]:
                    flags.append(flag + equals + value)
                elif equals or (value := next(rest, None)) is not None:
                    flags += [flag, value]
                else:
                    return [flag]  # for Typer to say that its value is missing
            elif word[:2] in self._takes_value or not _is_argument(word):
                flags.append(word)
                short = [f"-{letter}" for letter in word[1:]]
                if [self._takes_value.get(s) for s in short] == [False] * (len(short) - 1) + [True]:
                    flags.append(next(rest, ""))  # as in -fn 5
            elif greedy:
                flags += [greedy, word]
            else:
                arguments.append(word)
        return [*flags, "--", *arguments]


def _is_argument(word: str) -> bool:
    return word == "-" or not word.startswith("-") or " " in word or bool(_NEGATIVE_NUMBER.fullmatch(word))


def _converted(text: Any, annotation: Any) -> object:
    """By the `parser` in the annotation, which may raise ValueError, or else by the type."""
    kind, *notes = get_args(annotation) if get_origin(annotation) is Annotated else (annotation,)
    parser = next((note.parser for note in notes if isinstance(note, ParameterInfo)), None)
    if parser:
        return parser(text) if isinstance(text, str) else [parser(item) for item in text]
    if get_origin(kind) is Literal and text not in get_args(kind):
        raise ValueError(f"expected one of {', '.join(get_args(kind))}, not {text!r}")
    if isinstance(text, str) and str in (kind, *get_args(kind)):
        return text
    return msgspec.convert(text, kind, strict=False)


def command(*examples: str, resident: bool = False, usage_status: int = 2) -> Callable[[Action], Command]:
    """A `resident` command may run in the front, and so starts in milliseconds. It must reach files, programs
    and streams only through its invocation, and must not run for long without waiting on the bus."""
    return lambda action: Command(action, examples, resident, usage_status)


class Group:
    """A command whose first argument chooses among others, each given with its summary."""

    def __init__(self, **commands: "tuple[Command | Group, str]") -> None:
        self.commands = {name.replace("_", "-"): entry for name, entry in commands.items()}

    def add_to(self, app: typer.Typer, name: str, summary: str) -> None:
        group = typer.Typer(rich_markup_mode=None)
        for word, (member, about) in self.commands.items():
            member.add_to(group, word, about)
        app.add_typer(group, name=name, help=summary)

    def run(self, cli: Invocation, name: str, summary: str, words: list[str]) -> int:
        if words and words[0] in self.commands:
            chosen, its_summary = self.commands[words[0]]
            return chosen.run(cli, f"{name} {words[0]}", its_summary, words[1:])
        if words and words[0] not in HELP_FLAGS:
            hint = errors.suggestion(words[0], self.commands) or f" There are: {', '.join(self.commands)}."
            raise Fault(errors.INVALID_ARGUMENT, f"There is no command `{name} {words[0]}`.{hint}")
        listed = "".join(f"\n  {word:<12}{about}" for word, (_, about) in self.commands.items())
        return show_usage(
            cli, f"Usage: {name} COMMAND [ARGUMENTS]\n\n{summary}.\n{listed}", asked=bool(words)
        )


def show_usage(cli: Invocation, text: str, *, asked: bool) -> int:
    if asked:
        cli.write([encoded(text)])
    else:
        cli.tell(text)
    return 0 if asked else 2
