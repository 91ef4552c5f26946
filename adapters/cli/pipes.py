"""Commands about pipes."""

import codecs
from typing import Annotated

from typer import Argument, Option

from ...bus.contracts import directory, pipe, procedures
from ...bus.contracts.pipe import Expand, Run, Stats
from ...bus.operation import Empty
from ...bus.system.spool import Spool
from . import completion
from .command import command
from .derived import renders
from .invocation import Invocation
from .options import Actor, Config, Input, Output, Pairs, RequestId, Timeout, pair


class Piping(Input):
    config: Config = None
    raw: Annotated[bool, Option("--raw", help="add no final newline to text")] = False
    request_id: RequestId = None
    timeout: Timeout = None

    def run(self, actor: Actor, request: Run | pipe.Handoff, data: Spool) -> None:
        bus, context = actor.connect(self.config)
        _, output = bus.run(
            procedures.run_pipe,
            request,
            context,
            data,
            request_id=self.request_id,
            timeout=self.timeout,
            say=self.cli.tell,
        )
        with output:
            self.cli.write(output.chunks(), end_line=not self.raw and _is_text(next(output.chunks(), b"")))


def _is_text(beginning: bytes) -> bool:
    """A newline would spoil anything else, such as an archive."""
    try:
        return "\0" not in codecs.getincrementaldecoder("utf-8")().decode(beginning)
    except UnicodeDecodeError:
        return False


class _Running(Piping):
    start_line: Annotated[
        int | None,
        Option("--start-line", min=1, metavar="N", help="the first line to read, from 1"),
    ] = None
    end_line: Annotated[
        int | None, Option("--end-line", min=1, metavar="N", help="the last line to read")
    ] = None
    var: Annotated[Pairs, Option("--var", parser=pair, metavar="KEY=VALUE", help="set a variable")] = None
    manifest: Annotated[
        str | None, Option("--manifest", metavar="FILE", help="write a record of the run here, or `auto`")
    ] = None
    verbose: Annotated[bool, Option("-v", "--verbose", help="log each node on stderr")] = False

    def run_on_input(self, actor: Actor, request: Run) -> None:
        request.vars, request.manifest, request.verbose = dict(self.var or ()), self.manifest, self.verbose
        request.no_input = self.is_absent
        self.run(actor, request, self.read(self.start_line, self.end_line))


@command(
    "make 2>&1 | pipeyard run standard-distill",
    "pipeyard run report --file build.log --var TEAM=web --request-id build-7",
    resident=True,
)
def run_command(
    actor: Actor,
    running: _Running,
    pipe: Annotated[str, Argument(help="a name from `pipeyard list`", autocompletion=completion.pipes)],
) -> None:
    """Empty input runs nothing, unless standard input is a terminal or --no-input is given."""
    running.run_on_input(actor, Run(pipe, tool="cli:run"))


@command("""pipeyard run-dynamic '[{"cmd": "sort"}, {"cmd": "distill"}]' < names.txt""", resident=True)
def run_dynamic_command(
    actor: Actor,
    running: _Running,
    nodes: Annotated[str, Argument(help="a JSON list of nodes")],
    _allow_shell: Annotated[
        bool, Option("--allow-shell", help="changes nothing: here any program may run")
    ] = False,
) -> None:
    running.run_on_input(actor, Run(nodes=nodes, tool="cli:run-dynamic"))


@command(
    "pipeyard expand 3f9a1c20b7e4 --lines 120-160",
    "pipeyard expand 3f9a1c20b7e4 --search timeout",
    resident=True,
)
def expand_command(
    cli: Invocation,
    actor: Actor,
    ref: Annotated[str, Argument(help="the reference that the distilled text names")],
    lines: Annotated[str, Option("--lines", metavar="N-M", help="only these lines")] = "",
    search: Annotated[
        str, Option("--search", metavar="TEXT", help="only the lines that hold this, with their neighbours")
    ] = "",
    pointer: Annotated[
        str | None, Option("--pointer", metavar="/A/0", help="only the value at this JSON pointer")
    ] = None,
    timeout: Timeout = None,
) -> None:
    answer = actor.client().ask(pipe.EXPAND(Expand(ref, lines, search, pointer), timeout=timeout))
    cli.write([answer.blob], end_line=pointer is not None)


@renders(directory.INVENTORY, "pipeyard list --json")
def list_command(output: Output, _: Empty, listing: directory.Inventory) -> None:
    output.text(listing.text())
    for notice in listing.notices:
        output.cli.tell(f"pipeyard: {notice}")


@renders(pipe.STATS, "pipeyard stats --last-hours 24")
def stats_command(output: Output, _: Stats, sheet: pipe.BalanceSheet) -> None:
    output.text(sheet.text())


@command("pipeyard verify", "pipeyard verify --schema > pipes.schema.json", resident=True)
def verify_command(
    cli: Invocation,
    actor: Actor,
    output: Output,
    config: Config = None,
    timeout: Timeout = None,
    schema: Annotated[bool, Option("--schema", help="print the JSON Schema of pipes.json")] = False,
) -> int:
    """Exits with 2 if the config has a problem, and with 1 if a server does not start."""
    if schema:
        cli.write([actor.client().ask(directory.SCHEMA(None)).value])
        return 0
    bus, context = actor.connect(config)
    report = bus.ask(directory.VERIFY(Empty(), context, timeout=timeout)).value
    output.report(report, directory.Verification.text)
    return 2 if report.problems else int(any(server.failed for server in report.servers))
