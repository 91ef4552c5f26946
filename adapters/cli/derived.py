"""Commands that are derived from operations, and the groups that gather commands under one word."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, Literal, get_origin, get_type_hints

import msgspec
import typer

from ...bus import errors
from ...bus.arguments import Argument, Duration, declared
from ...bus.contracts import procedures
from ...bus.errors import Fault
from ...bus.operation import Operation, ReplyT, RequestT
from . import completion
from .command import HELP_FLAGS, Command, declare, keyword, show_usage
from .invocation import Invocation
from .options import Actor, Config, Output, RequestId, Timeout

# It prints a reply for people, and gives the exit code. With --json the reply has been printed already.
Renderer = Callable[[Output, RequestT, ReplyT], int | None]
Member = tuple["Command | Group", str]  # with its line in the help


class Derived(Command):
    def __init__(
        self,
        op: Operation[Any, Any, Any],
        render: Renderer[Any, Any] | None = None,
        examples: tuple[str, ...] = (),
    ) -> None:
        self.op, self._render = op, render
        self.summary, _, rest = op.description.removesuffix(".").partition(". ")
        arguments, kinds = declared(op.request), get_type_hints(op.request)

        def perform(**values: Any) -> int | None:
            return self._perform(
                {argument.key: values.pop(argument.name) for argument in arguments}, **values
            )

        parameters = [_flag_for(argument, kinds[argument.name]) for argument in arguments]
        parameters += [
            keyword("config", Config, None),
            keyword("timeout", Timeout, None),
            keyword("output", Output),
        ]
        parameters += [keyword("request_id", RequestId, None)] * op.takes_id
        parameters += [keyword("actor", Actor)] * all(
            argument.traits.flag != "--as" for argument in arguments
        )
        declare(perform, parameters)
        perform.__doc__ = " ".join(filter(None, [rest and f"{rest}.", render and inspect.getdoc(render)]))
        super().__init__(perform, examples or (f"pipeyard {op.command}",), resident=True)

    def _perform(
        self,
        arguments: dict[str, Any],
        output: Output,
        config: str | None,
        timeout: float | None,
        actor: Actor | None = None,
        request_id: str | None = None,
    ) -> int | None:
        op, cli = self.op, output.cli
        try:
            request = msgspec.convert(arguments, op.request)
        except msgspec.ValidationError as error:
            raise Fault(errors.INVALID_ARGUMENT, f"{error}. See `pipeyard {op.command} --help`.") from None
        bus, context = (actor or Actor(cli)).connect(config, cwd=cli.cwd or (None if op.service else "/"))
        reply = bus.run(
            procedures.perform,
            op,
            request,
            context,
            request_id=request_id,
            timeout=timeout,
            on_note=lambda note: cli.show_progress(note.value),
        )
        if output.json or not self._render:
            output.as_json(reply.value)
        return self._render(output, request, reply.value) if self._render else 0


def renders(
    op: Operation[RequestT, ReplyT, Any], *examples: str
) -> Callable[[Renderer[RequestT, ReplyT]], Derived]:
    """For an operation's command that prints more than JSON."""
    return lambda render: Derived(op, render, examples)


def _flag_for(argument: Argument, kind: Any) -> inspect.Parameter:
    traits, kind = argument.traits, str | None if kind == Duration else kind
    common: dict[str, Any] = {
        "help": traits.help,
        "autocompletion": getattr(completion, traits.completes, None),
    }
    if argument.required or traits.flag[:1] not in ("", "-"):
        note = typer.Argument(metavar=traits.metavar or None, **common)
    else:
        flags = traits.flag.split() or [f"--{argument.name.replace('_', '-')}"]
        is_choice = kind is bool or get_origin(kind) is Literal
        note = typer.Option(
            *flags, metavar=None if is_choice else traits.metavar or argument.name.upper(), **common
        )
    return keyword(
        argument.name,
        Annotated[kind, note],
        inspect.Parameter.empty if argument.required else argument.default,
    )


def from_catalog(words: str) -> dict[str, Member]:
    """The commands of operations that come next after these words."""
    from ...bus.contracts.catalog import OPERATIONS  # late, since it brings every contract with it

    found: dict[str, Member] = {}
    for op in OPERATIONS.values():
        if (line := f"pipeyard {op.command}").startswith(f"{words} ") and op.command:
            word, _, more = line.removeprefix(f"{words} ").partition(" ")
            found[word] = (Group(), f"Work with {word}") if more else (made := Derived(op), made.summary)
    return found


class Group:
    """A command whose first argument chooses among others: those given, and any that operations declare."""

    def __init__(self, *rendered: Derived, **written: Member) -> None:
        self._given = {
            each.op.command.rpartition(" ")[2]: (each, each.summary) for each in rendered
        } | written

    def members(self, name: str) -> dict[str, Member]:
        return from_catalog(name) | self._given

    def add_to(self, app: typer.Typer, name: str, summary: str) -> None:
        group = typer.Typer(rich_markup_mode=None)
        for word, (member, about) in self.members(f"pipeyard {name}").items():
            member.add_to(group, word, about)
        app.add_typer(group, name=name, help=summary)

    def run(self, cli: Invocation, name: str, summary: str, words: list[str]) -> int:
        members = self._given if words and words[0] in self._given else self.members(name)
        if words and words[0] in members:
            chosen, its_summary = members[words[0]]
            return chosen.run(cli, f"{name} {words[0]}", its_summary, words[1:])
        if words and words[0] not in HELP_FLAGS:
            hint = errors.suggestion(words[0], members) or f" There are: {', '.join(members)}."
            raise Fault(errors.INVALID_ARGUMENT, f"There is no command `{name} {words[0]}`.{hint}")
        listed = "".join(f"\n  {word:<12}{about}" for word, (_, about) in members.items())
        return show_usage(
            cli, f"Usage: {name} COMMAND [ARGUMENTS]\n\n{summary}.\n{listed}", asked=bool(words)
        )
