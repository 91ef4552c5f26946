"""`pipeyard agent`: named sessions of any kind of coding agent."""

import os
import signal
from typing import Annotated

import msgspec
from typer import Argument, Option

from ...bus import codec, errors
from ...bus.contracts import agents, procedures
from ...bus.errors import Fault
from ...bus.outcomes import STILL_OPEN
from ...bus.system import launch
from ...bus.system.text import counted, one_line
from . import completion, turn_text
from .command import command
from .derived import Group, renders
from .invocation import Invocation
from .options import Actor, Output, RequestId, Timeout, prompt_from

_SESSION = "a session's name, its ID, or the beginning of that"


@renders(
    agents.CREATE,
    "pipeyard agent create writer",
    "pipeyard agent create fixer --kind claude --worktree fix-login",
    "pipeyard agent create porter --worktree backport --base v1.4",
    "pipeyard agent create checker --as reviewer --token-budget 500000",
    "pipeyard agent create nightly --kind codex --max-time 2h --keep-env",
)
def _create(output: Output, _: agents.Create, agent: agents.Agent) -> None:
    """Prints its ID. The agent starts with its first prompt."""
    output.text(agent.id)
    output.remark("\n".join([f"{agent.name} is a {agent.kind} session in {agent.folder}.", *agent.notices]))


@command(
    "pipeyard agent send writer 'Why does the build fail?' --wait",
    "git diff | pipeyard agent send reviewer --request-id review-7",
    resident=True,
)
def _send(
    cli: Invocation,
    actor: Actor,
    output: Output,
    name: Annotated[str, Argument(help=_SESSION, autocompletion=completion.sessions)],
    text: Annotated[str | None, Argument(help="the prompt; by default, standard input")] = None,
    wait: Annotated[bool, Option("--wait", help="print the answer")] = False,
    steer: Annotated[
        bool, Option("--steer", help="add it to the running turn, if the agent can be steered")
    ] = False,
    is_command: Annotated[
        bool, Option("--command", help="it is one of the agent's own commands, such as /compact")
    ] = False,
    request_id: RequestId = None,
    timeout: Timeout = None,
) -> int:
    """The prompt is on disk when this returns, and waits behind any earlier ones. With a request ID and no text,
    this comes back to that turn. Exits with 1 if the turn was cut, failed or stopped, 3 if it was interrupted,
    and 4 if it is held."""
    if text in (None, "-"):
        is_reattaching, text = text is None and request_id is not None, prompt_from(cli) or None
        if not (text or is_reattaching):
            raise Fault(errors.INVALID_ARGUMENT, "Give the prompt as an argument, or pipe it in.")
    bus, context = actor.connect()
    turn = bus.run(
        procedures.send_prompt,
        context,
        name,
        text,
        steer=steer,
        command=is_command,
        request_id=request_id,
        timeout=timeout,
    )
    told = list(turn.notices)
    for notice in [*told, *([] if wait else turn.warnings_for_sender())]:
        cli.tell(f"pipeyard: warning: {notice}")
    if wait and turn.is_open:
        turn = bus.run(procedures.await_turn, context, turn.id, timeout=timeout, progress=cli.show_progress)
    if output.json:
        output.as_json(turn)
    if wait or (request_id is not None and not turn.is_open):
        return turn_text.conclude(output, turn, told)
    output.remark(f"Accepted. `pipeyard agent wait {name}` prints the answer.")
    return 0


@renders(agents.WAIT, "pipeyard agent wait writer", "pipeyard agent wait a b c --any --timeout 600")
def _wait(output: Output, wait: agents.Wait, rested: list[agents.Rested]) -> int:
    """Prints each last answer. The exit code is that of the worst turn since the inbox was last empty: 1 if it was
    cut, failed or stopped, and 3 if it was interrupted. Otherwise it is 4 if prompts are held."""
    codes = [0]
    for session in rested:
        if len(wait.names) > 1:
            output.text(f"==> {session.session} <==")
        if session.turn:
            turn_text.conclude(output, session.turn)
            codes.append(failure.exit_code if (failure := session.failure()) else 0)
        else:
            output.cli.tell(f"{session.session} has had no turn yet.")
    return max(codes, key=lambda code: 0.5 if code == STILL_OPEN else code)  # a failure says more than a hold


@command("pipeyard agent watch writer reviewer", resident=True)
def _watch(
    cli: Invocation,
    actor: Actor,
    output: Output,
    names: Annotated[
        list[str], Argument(metavar="NAME...", help=_SESSION, autocompletion=completion.sessions)
    ],
) -> None:
    """It begins with the turns that are open, and goes on until it is interrupted."""
    bus, context = actor.connect()
    positions: dict[str, int | None] = dict.fromkeys(names)
    stream = turn_text.Stream(labelled=len(positions) > 1)
    cli.every = None  # silence is what a watcher expects, so nothing says what it waits for
    while True:
        news = bus.ask(agents.FOLLOW(agents.Follow(positions), context)).value
        positions = news.positions
        entries = [(name, entry) for name, entries in news.entries.items() for entry in entries]
        for name, entry in sorted(entries, key=lambda named: named[1].time):
            if output.json:
                fields = {"session": name, "time": entry.time, "turn": entry.turn}
                cli.write([codec.dumps(fields | msgspec.to_builtins(entry.event))])
            else:
                cli.write([stream.text_of(name, entry).encode()], end_line=False)


@command("pipeyard agent open writer")
def _open(
    cli: Invocation,
    actor: Actor,
    name: Annotated[str, Argument(help=_SESSION, autocompletion=completion.sessions)],
    timeout: Timeout = None,
) -> None:
    """A running turn finishes first. The inbox is held until you leave, and then goes on with what you have said."""
    from ...bus.system import processes  # it brings asyncio and psutil, which the other commands do without

    actor.require_owner("agent open")
    if not cli.terminals >= {0, 1}:
        fix = f"In a script, use `pipeyard agent send {name}`."
        raise Fault(errors.INVALID_ARGUMENT, f"`agent open` needs a terminal. {fix}")
    bus, context = actor.connect()
    visitor = agents.OpenTerminal(name, os.getpid(), processes.birth(os.getpid()) or "")
    order = agents.OPEN_TERMINAL(visitor, context, timeout=timeout)
    terminal = bus.ask(order, lambda note: cli.show_progress(note.value)).value
    cli.rest()
    cli.closing.close()
    os.umask(launch.umask_of(terminal.env))
    terminal.env.pop(launch.UMASK, None)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:  # in this very process, by whose life the hold goes
        os.chdir(terminal.cwd)
        os.execve(terminal.argv[0], terminal.argv, terminal.env)
    except OSError as error:
        raise Fault(errors.START_FAILED, f"Cannot run {terminal.argv[0]}: {error.strerror}.") from None


@renders(agents.LIST, "pipeyard agent list --json")
def _list(output: Output, _: agents.AgentsQuery, listed: list[agents.Agent]) -> None:
    """This starts no agent."""
    if listed:
        output.text(turn_text.agent_table(listed))
    else:
        output.remark("There is no session here. `pipeyard agent create NAME` makes one.")


@renders(agents.READ, "pipeyard agent read writer --limit 3")
def _read(output: Output, reading: agents.Reading, stories: list[agents.Story]) -> None:
    """This starts no agent."""
    output.text("\n\n".join(story.text() for story in stories))
    if len(stories) in (0, reading.limit):
        output.remark(
            "There may be earlier turns: raise --limit."
            if stories
            else f"{reading.name} has had no turn yet."
        )


@renders(
    agents.DIFF,
    "pipeyard agent diff fixer --stat",
    'pipeyard agent diff fixer | git -C "$(git rev-parse --show-toplevel)" apply',
)
def _diff(output: Output, diff: agents.Diff, changes: agents.Changes) -> None:
    """This starts no agent, and changes nothing in the repository."""
    show_changes(output, diff.name, changes, stat=diff.stat)


def show_changes(output: Output, name: str, changes: agents.Changes, *, stat: bool) -> None:
    if not changes.files:
        output.remark(f"{name} has changed nothing since {changes.base[:9]}.")
    elif stat:
        output.quote(_counts(changes))
    elif 1 in output.cli.terminals:
        output.quote(changes.readable_patch())
    else:  # byte for byte, so that it applies
        output.text(changes.patch)
    output.remark("\n".join(changes.notices))


def _counts(changes: agents.Changes) -> str:
    files = changes.files
    width = max(len(file.counts()) for file in files)
    lines = [f"{file.counts():<{width}}  {file.name()}" for file in files]
    total = f"+{sum(file.added or 0 for file in files)} -{sum(file.removed or 0 for file in files)}"
    return "\n".join([*lines, f"{total} in {counted(len(files), 'file')} since {changes.base[:9]}"])


@renders(agents.STOP, "pipeyard agent stop writer")
def _stop(output: Output, named: agents.Named, taken: agents.Withdrawal) -> int:
    """Prints the prompts that were queued, which the agent will no longer get."""
    output.quote("\n\n".join(turn.text for turn in taken.withdrawn))
    if deaf := next((turn for turn in taken.stopped if turn.is_open), None):
        fix = f"`pipeyard down {deaf.session_id}` ends it."  # a server may have the same name
        output.cli.tell(f"pipeyard: {named.name} was told to stop, but is still at work. {fix}")
        return 1
    besides = "".join(f"\nEnded in the background: {one_line(task, 200)}" for task in taken.background)
    output.remark(f"Stopped {len(taken.stopped)} running and {len(taken.withdrawn)} queued.{besides}")
    return 0


@renders(agents.RESUME, "pipeyard agent resume writer", "pipeyard agent resume writer --keep-env")
def _resume(output: Output, named: agents.Resume, resumed: agents.Resumed) -> None:
    """The session takes this command's environment."""
    done = (
        f"Released {resumed.released} of the prompts of {named.name}."
        if resumed.released
        else "Nothing was released."
    )
    output.remark(
        "\n".join([done, *[f"{named.name} now keeps its environment."] * named.keep_env, *resumed.notices])
    )


@renders(agents.DELETE, "pipeyard agent delete writer")
def _delete(output: Output, named: agents.Delete, deleted: agents.Deleted) -> None:
    """Prints the prompts that were queued."""
    output.quote("\n\n".join(turn.text for turn in deleted.withdrawn))
    output.remark("\n".join([f"Deleted {named.name}.", *deleted.notices]))


@renders(agents.GRANT)
def _grant(output: Output, _: agents.Grant, granted: agents.Granted) -> None:
    verb = "now lets" if granted.changed else "already lets"
    output.remark(f"{granted.path} {verb} MCP clients create, drive and read sessions in {granted.folder}.")


agent_command = Group(
    *(_create, _wait, _list, _read, _diff, _stop, _resume, _delete, _grant),
    send=(_send, "Put a prompt in a session's inbox"),
    open=(_open, "Go on with a session in its agent's own terminal"),
    watch=(_watch, "Stream what sessions say and do"),
)
