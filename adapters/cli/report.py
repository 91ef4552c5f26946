"""`pipeyard report`."""

from typing import Annotated

from typer import Option

from ...bus import errors
from ...bus.errors import Fault
from ..actions.report import report
from . import report_text
from .command import command
from .history import Since
from .options import Actor, Output


@command("pipeyard report", "pipeyard report --since 3d --markdown > weekend.md")
def report_command(
    actor: Actor,
    output: Output,
    since: Since = None,
    markdown: Annotated[bool, Option("--markdown", help="print Markdown")] = False,
) -> None:
    """It covers every project, for the last 24 hours unless --since says otherwise. It starts no agent."""
    if markdown and output.json:
        raise Fault(errors.INVALID_ARGUMENT, "Give --json or --markdown, and not both.")
    output.report(actor.act(report, since), report_text.markdown if markdown else report_text.plain)
