"""`pipeyard handoff`."""

import os
from typing import Annotated

from typer import Option

from ...bus.contracts import procedures
from ...bus.contracts.pipe import DELIVER, Handoff
from ...bus.system.spool import Spool
from . import completion, turn_text
from .command import command
from .invocation import Invocation
from .options import Actor, Output
from .pipes import Piping


@command(
    "pipeyard handoff --focus 'why it fails' < build.log",
    "pipeyard handoff --from writer --to reviewer --deliver --task 'Find the risks' --wait --no-input",
    "pipeyard handoff --from coder --to tester --deliver --brief --task 'Test it'",
    resident=True,
)
def handoff_command(
    cli: Invocation,
    actor: Actor,
    piping: Piping,
    sender: Annotated[
        str | None,
        Option(
            "--from",
            "--from-agent",
            metavar="AGENT",
            help="who wrote it; the mappings match this",
            autocompletion=completion.sessions,
        ),
    ] = None,
    receiver: Annotated[
        str | None,
        Option(
            "--to", "--to-agent", metavar="AGENT", help="whom it is for", autocompletion=completion.sessions
        ),
    ] = None,
    deliver: Annotated[
        bool, Option("--deliver", help="send it to --to, a session or else a FIFO, and print a receipt")
    ] = False,
    wait: Annotated[bool, Option("--wait", help="deliver it, and print the receiver's answer")] = False,
    task: Annotated[
        str, Option("--task", metavar="TEXT", help="the receiver's instruction; what it names is kept too")
    ] = "",
    focus: Annotated[str, Option("--focus", metavar="TEXT", help="keep above all what bears on this")] = "",
    budget: Annotated[
        int | None,
        Option("--budget", min=1, metavar="N", help="distil to this many characters"),
    ] = None,
    verbatim: Annotated[bool, Option("--verbatim", help="do not shorten it")] = False,
    brief: Annotated[
        bool, Option("--brief", help="first have the session --from write a note for this receiver and task")
    ] = False,
    output: Annotated[
        str | None,
        Option("--output", metavar="TEXT", help="the text to hand over, instead of standard input"),
    ] = None,
    pipe_name: Annotated[
        str | None,
        Option(
            "--pipe-name",
            "--pipe",
            metavar="PIPE",
            help="use this pipe, whatever the mappings say",
            autocompletion=completion.pipes,
        ),
    ] = None,
) -> int:
    """If no mapping matches, the text is distilled. With --from SESSION and no input, the text is that
    session's answer, for which it waits."""
    data = piping.read() if output is None and not brief else Spool(os.fsencode(output or ""))
    handoff = Handoff(sender, receiver, task, focus, budget, verbatim, pipe_name, brief=brief)
    handoff.no_text, handoff.awaited = output is None and piping.is_absent, wait
    if not (deliver or wait):
        piping.run(actor, handoff, data)
        return 0
    bus, context = actor.connect(piping.config)
    receipt = bus.run(
        procedures.with_text,
        DELIVER,
        handoff,
        context,
        data,
        request_id=piping.request_id,
        timeout=piping.timeout,
        say=cli.tell,
    )
    delivered = receipt.value
    if not wait:
        cli.write(receipt.frames[:1], end_line=not piping.raw)
        return 0
    turn = bus.run(
        procedures.await_receiver, context, delivered, timeout=piping.timeout, progress=cli.show_progress
    )
    return turn_text.conclude(Output(cli), turn, delivered.notices or [])
