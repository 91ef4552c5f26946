"""Commands about pipes."""

import os
from argparse import Namespace

from ...bus.client import Client
from ...bus.contracts import directory, flows, pipe
from ...bus.contracts.directory import Lookup
from ...bus.contracts.pipe import Expand, Run, Stats
from ...bus.system.spool import Spool
from . import command as cli
from .command import ACTING, CONFIG, INPUT, JSON, TIMEOUT, command, option

_RAW = option("--raw", action="store_true", help="add no final newline, as for binary output")
_RUNNING = (
    CONFIG,
    *INPUT,
    option("--start-line", type=cli.counting_number, metavar="N", help="the first line to read, from 1"),
    option("--end-line", type=cli.counting_number, metavar="N", help="the last line to read"),
    option("--var", type=cli.pair, action="append", default=[], metavar="KEY=VALUE", help="set a variable"),
    option("--manifest", metavar="FILE", help="write a record of the run here, or `auto`"),
    option("-v", "--verbose", action="store_true", help="log each node on stderr"),
    _RAW,
    *ACTING,
)


def _run(args: Namespace, bus: Client, request: Run, data: Spool) -> None:
    with data:
        answer, output = bus.run(
            flows.run_pipe, request, data, request_id=args.request_id, timeout=args.timeout, say=cli.tell
        )
        if answer.replayed:
            cli.tell(f"pipeyard: replayed the outcome of request {args.request_id}")
        with output:
            cli.write(output.chunks(), end_line=not args.raw)


def _run_with_options(args: Namespace, bus: Client, request: Run) -> None:
    request.vars, request.manifest, request.verbose = dict(args.var), args.manifest, args.verbose
    request.no_input = cli.has_no_input(args)
    _run(args, bus, request, cli.read_input(args))


@command(option("pipe", help="a name from `pipeyard list`"), *_RUNNING)
def run_command(args: Namespace, bus: Client) -> None:
    """Empty input runs nothing, unless standard input is a terminal or --no-input is given."""
    _run_with_options(args, bus, Run(cli.context_of(args, bus), args.pipe, tool="cli:run"))


@command(
    option("nodes", help='a JSON list, like [{"cmd": "sort"}, {"cmd": "distill"}]'),
    option("--allow-shell", action="store_true", help="changes nothing: here any program may run"),
    *_RUNNING,
)
def run_dynamic_command(args: Namespace, bus: Client) -> None:
    _run_with_options(args, bus, Run(cli.context_of(args, bus), nodes=args.nodes, tool="cli:run-dynamic"))


@command(
    option(
        "--from", "--from-agent", dest="sender", metavar="AGENT", help="who wrote it; the mappings match this"
    ),
    option("--to", "--to-agent", dest="receiver", metavar="AGENT", help="whom it is for"),
    option(
        "--deliver",
        action="store_true",
        help="send it to --to, a Pi session or else a FIFO, and print a receipt",
    ),
    option("--output", metavar="TEXT", help="the text to hand over, instead of standard input"),
    option("--pipe-name", "--pipe", metavar="PIPE", help="use this pipe, whatever the mappings say"),
    CONFIG,
    *INPUT,
    _RAW,
    *ACTING,
)
def handoff_command(args: Namespace, bus: Client) -> None:
    """With no mapping configured, the text is distilled. With --from SESSION_ID and no input, the text
    is that session's last answer."""
    data = cli.read_input(args) if args.output is None else Spool(os.fsencode(args.output))
    _run(
        args,
        bus,
        Run.for_handoff(
            cli.context_of(args, bus),
            args.pipe_name,
            args.sender,
            lenient=False,
            deliver_to=(args.receiver or "") if args.deliver else None,
        ),
        data,
    )


@command(
    option("ref", help="the reference that the distilled text names"),
    option("--lines", default="", metavar="N-M", help="only these lines"),
    option(
        "--search", default="", metavar="TEXT", help="only the lines that hold this, with their neighbours"
    ),
    option("--pointer", metavar="/A/0", help="only the value at this JSON pointer"),
    TIMEOUT,
)
def expand_command(args: Namespace, bus: Client) -> None:
    wanted = Expand(args.ref, args.lines, args.search, args.pointer)
    answer = bus.ask(pipe.EXPAND(wanted, timeout=args.timeout))
    cli.write([answer.blob], end_line=args.pointer is not None)


@command(CONFIG, JSON)
def list_command(args: Namespace, bus: Client) -> None:
    listing = bus.ask(directory.INVENTORY(Lookup(cli.context_of(args, bus)))).value
    cli.report(args, listing, directory.Inventory.text)
    for notice in listing.notices:
        cli.tell(f"pipeyard: {notice}")


@command(
    option("--last-hours", type=cli.seconds, metavar="HOURS", help="only the runs of this many hours"),
    option("--session", metavar="ID", help="only the runs under this PIPE_SESSION_ID"),
    option("--config", metavar="FILE", help="changes nothing: there is one balance sheet"),
    JSON,
)
def stats_command(args: Namespace, bus: Client) -> None:
    sheet = bus.ask(pipe.STATS(Stats(args.session, args.last_hours))).value
    cli.report(args, sheet, pipe.BalanceSheet.text)


@command(
    CONFIG, JSON, TIMEOUT, option("--schema", action="store_true", help="print the JSON Schema of pipes.json")
)
def verify_command(args: Namespace, bus: Client) -> int:
    """Exits with 2 if the config has a problem, and with 1 if a server does not start."""
    if args.schema:
        cli.write([bus.ask(directory.SCHEMA(None)).value])
        return 0
    report = bus.ask(directory.VERIFY(Lookup(cli.context_of(args, bus)), timeout=args.timeout)).value
    cli.report(args, report, directory.Verification.text)
    return 2 if report.problems else int(any(server.failed for server in report.servers))
