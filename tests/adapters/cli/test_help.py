"""Parsing and help, in this process."""

import shlex
from typing import Annotated

import pytest
from typer import Option

from pipeyard.adapters.cli import main
from pipeyard.adapters.cli.command import command
from pipeyard.adapters.cli.derived import Group
from pipeyard.adapters.cli.direct import Direct
from pipeyard.adapters.cli.options import Pairs, pair


def every_command(name, found):
    if isinstance(found, Group):
        for word, (member, _) in found.members(f"pipeyard {name}").items():
            yield from every_command(f"{name} {word}", member)
    else:
        yield name, found


COMMANDS = dict(
    entry
    for area in main.areas().values()
    for name in area
    for entry in every_command(name, main.load(name)[0])
)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_help_has_examples(name, capfd):
    assert main.run(Direct([*name.split(), "--help"])) == 0
    usage, _, examples = capfd.readouterr().out.partition("\nExamples:\n")
    assert usage.startswith(f"Usage: pipeyard {name} ") and "pipeyard " in examples


@pytest.mark.parametrize("words", [[], ["--timeout"], ["a", "b"], ["a", "--nope"]])
def test_a_hooks_bad_usage_never_blocks_the_hosts_tool(words):
    assert main.run(Direct(["hook", *words])) == 1


@pytest.mark.parametrize(
    ("line", "wanted"),
    [
        ("-5", ("-5", None, False)),
        ("'- an item' -v", ("- an item", None, True)),
        ("--my_pair=a=b_c x", ("x", [("a", "b_c")], False)),
        ("x -pa=1 -p=b=2 -p 'c=- 3'", ("x", [("a", "1"), ("b", "2"), ("c", "- 3")], False)),
        ("-vp a=1 -- -v", ("-v", [("a", "1")], True)),
    ],
)
def test_words_are_read_as_context_pipe_reads_them(line, wanted):
    seen = []

    @command()
    def example(
        text: str,
        pairs: Annotated[Pairs, Option("-p", "--my-pair", parser=pair)] = None,
        verbose: Annotated[bool, Option("-v")] = False,
    ):
        seen.append((text, pairs, verbose))

    assert (example.run(Direct([]), "example", "", shlex.split(line)), seen) == (0, [wanted])
