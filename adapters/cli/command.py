"""How a command is declared. `scripts.py` is a short example, and `main.py` has the table of them all.

A command is a function with Typer's annotations. It may also take the `Invocation`, and any of the sets of options
in `options.py`, whose fields become its flags. One that is a single operation is derived instead, in `derived.py`.
"""

import inspect
import re
from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Annotated, Any, ClassVar, Literal, get_args, get_origin

import typer
from typer.core import TyperCommand, TyperOption
from typer.main import get_command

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
    @cache
    def flags(cls) -> list[inspect.Parameter]:
        hints = {k: v for base in reversed(cls.__mro__) for k, v in inspect.get_annotations(base).items()}
        return [
            keyword(name, hint, getattr(cls, name))
            for name, hint in hints.items()
            if get_origin(hint) is Annotated
        ]


class _HelpWanted(Exception):
    """Typer would print it to this process's output, which need not be the caller's."""


def _want_help(given: bool) -> None:
    if given:
        raise _HelpWanted


_Help = Annotated[bool, typer.Option(*HELP_FLAGS, is_eager=True, hidden=True, callback=_want_help)]


class _Typed(TyperCommand):
    """Typer's command, without the work that the front would repeat for every caller."""

    _parser: Any = None

    def make_parser(self, ctx: Any) -> Any:
        self._parser = self._parser or super().make_parser(ctx)
        return self._parser

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if ctx.resilient_parsing:  # for completion
            return super().parse_args(ctx, args)
        given, extra, _ = self.make_parser(ctx).parse_args(args)
        for param in sorted(self.params, key=lambda param: not param.is_eager):
            if given.get(param.name) in (None, ()) and not param.required:
                ctx.params[param.name] = param.default
            else:
                param.handle_parse_result(ctx, given, extra)
        if extra:
            ctx.fail(f"Got unexpected extra argument(s) ({' '.join(extra)})")
        return extra

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        """Examples keep their lines, which Typer would fill as a paragraph."""
        if self.epilog:
            formatter.write(f"\nExamples:\n{self.epilog}\n")


class Command:
    # Flags that take every word up to the next flag.
    GREEDY: ClassVar = ("--shells",)

    def __init__(
        self, action: Action, examples: tuple[str, ...], resident: bool, usage_status: int = 2
    ) -> None:
        self._action, self.examples = action, examples
        self.resident, self._usage_status = resident, usage_status
        self._parameters = inspect.signature(action).parameters.values()

    def _call(self, cli: Invocation, values: dict[str, Any]) -> int:
        """Typer's own way to call keeps the values in one dict, which the front's threads would share."""
        if not self.resident:
            cli.need_own_process()
        for parameter in self._parameters:
            if (kind := parameter.annotation) is Invocation:
                values[parameter.name] = cli
            elif _is_options(kind):
                values[parameter.name] = kind(
                    cli, **{flag.name: values.pop(flag.name) for flag in kind.flags()}
                )
        return self._action(**values) or 0

    def add_to(self, app: typer.Typer, name: str, summary: str) -> None:
        def declaration() -> None: ...

        own = [p for p in self._parameters if not (p.annotation is Invocation or _is_options(p.annotation))]
        flags = [p.replace(kind=p.KEYWORD_ONLY) for p in own]
        flags += [
            flag for p in self._parameters if _is_options(p.annotation) for flag in p.annotation.flags()
        ]
        declare(declaration, [*flags, keyword("_help", _Help, False)])
        app.command(
            name,
            cls=_Typed,
            help=f"{summary}.\n\n{inspect.getdoc(self._action) or ''}".rstrip(),
            short_help=summary,
            epilog="\n".join(f"  {example}" for example in self.examples),
            add_help_option=False,
        )(declaration)

    def typed(self, summary: str = "") -> TyperCommand:
        app = typer.Typer(add_completion=False, rich_markup_mode=None)
        self.add_to(app, "command", summary)
        made = get_command(app)
        assert isinstance(made, TyperCommand)
        for param in made.params:
            param.process_value = partial(_converted, param, param.process_value)
        return made

    def run(self, cli: Invocation, name: str, summary: str, words: list[str]) -> int:
        try:
            values = self._parser.make_context(name, self._normalized(words)).params
        except _HelpWanted:
            typed = self.typed(summary)
            return show_usage(
                cli, typed.get_help(typer.Context(typed, None, name, terminal_width=100)), asked=True
            )
        except typer.TyperException as error:
            usage = self._parser.get_usage(typer.Context(self._parser, info_name=name, terminal_width=200))
            is_pair = (
                "extra argument" in (cause := error.format_message())
                and "=" in cause
                and "--arg" in self._takes_value
            )
            hint = " Put --arg before each KEY=VALUE." if is_pair else ""
            cli.tell(f"{usage}\n{name}: {cause}{hint}\n`{name} --help` tells more.")
            return self._usage_status
        del values["_help"]
        return self._call(cli, values)

    @cached_property
    def _parser(self) -> TyperCommand:
        return self.typed()

    @cached_property
    def _takes_value(self) -> dict[str, bool]:
        options = (param for param in self._parser.params if isinstance(param, TyperOption))
        return {
            flag: not option.is_flag for option in options for flag in (*option.opts, *option.secondary_opts)
        }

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


def _converted(param: Any, by_typer: Callable[[Any, Any], object], ctx: Any, value: Any) -> object:
    """Typer converts with pydantic, whose import doubles the time of a command with no front. So it is not asked
    about what stays text, or has a parser of ours."""
    described = param.type_descriptor
    if (value or value == "") and (parser := described.parameter_info.parser):
        try:
            return [parser(item) for item in value] if param.multiple else parser(value)
        except ValueError as error:
            raise typer.BadParameter(str(error), ctx, param) from None
    kind = described.annotation
    if isinstance(value, str) and (kind is str or (get_origin(kind) is Literal and value in get_args(kind))):
        return value
    return list(value) if value and kind == list[str] else by_typer(ctx, value)


def _is_argument(word: str) -> bool:
    return word == "-" or not word.startswith("-") or " " in word or bool(_NEGATIVE_NUMBER.fullmatch(word))


def _is_options(kind: Any) -> bool:
    return inspect.isclass(kind) and issubclass(kind, Options)


def keyword(name: str, annotation: object, default: object = inspect.Parameter.empty) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def declare(function: Callable[..., object], parameters: list[inspect.Parameter]) -> None:
    vars(function)["__signature__"] = inspect.Signature(parameters)
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}


def command(*examples: str, resident: bool = False, usage_status: int = 2) -> Callable[[Action], Command]:
    """A `resident` command may run in the front, and so starts in milliseconds. It must reach files, programs
    and streams only through its invocation, and must not run for long without waiting on the bus."""
    return lambda action: Command(action, examples, resident, usage_status)


def show_usage(cli: Invocation, text: str, *, asked: bool) -> int:
    if asked:
        cli.write([encoded(text)])
    else:
        cli.tell(text)
    return 0 if asked else 2
