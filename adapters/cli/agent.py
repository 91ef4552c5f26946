"""`pipeyard agent`: named sessions of any kind of coding agent."""

from typing import Annotated, Literal

import msgspec
from typer import Argument, Option

from ...bus import codec, errors
from ...bus.contracts import flows, turns
from ...bus.errors import Fault
from . import completion, turn_text
from .command import Group, command
from .invocation import Invocation
from .options import Actor, Config, Output, RequestId, SessionProfile, Timeout, counting_number

_SESSION = "a session's name, its ID, or the beginning of that"
Name = Annotated[str, Argument(help=_SESSION, autocompletion=completion.agents)]
Names = Annotated[list[str], Argument(metavar="NAME...", help=_SESSION, autocompletion=completion.agents)]


@command(
    "pipeyard agent create writer",
    "pipeyard agent create fixer --kind claude --worktree fix-login",
    "pipeyard agent create checker --as reviewer --token-budget 500000",
    resident=True,
)
def _create(
    cli: Invocation,
    output: Output,
    name: Annotated[str, Argument(help="it holds in all worktrees of this repository")],
    kind: Annotated[
        str,
        Option(
            "--kind", metavar="KIND", help="pi, claude, codex, gemini, opencode, qwen, or one from the config"
        ),
    ] = "pi",
    model: Annotated[str | None, Option("--model", metavar="MODEL", help="default: the agent's own")] = None,
    folder: Annotated[
        str | None, Option("--dir", metavar="FOLDER", help="where it works; default: here")
    ] = None,
    worktree: Annotated[
        str | None, Option("--worktree", metavar="BRANCH", help="work in a git worktree of this branch")
    ] = None,
    mode: Annotated[
        str | None,
        Option("--mode", metavar="MODE", help="one of the agent's permission modes; default: as configured"),
    ] = None,
    profile: SessionProfile = None,
    permissions: Annotated[
        Literal["ask", "allow", "refuse"],
        Option(
            "--permissions", help="what becomes of its own tools' requests; ask: see `pipeyard approvals`"
        ),
    ] = "ask",
    token_budget: Annotated[
        int | None,
        Option(
            "--token-budget", parser=counting_number, metavar="N", help="past this, turns wait for approval"
        ),
    ] = None,
    config: Config = None,
    request_id: RequestId = None,
    timeout: Timeout = None,
) -> None:
    """Prints its ID. The agent starts with its first prompt."""
    bus, context = Actor(cli).connect(config)
    context.profile = profile
    wish = turns.Create(
        context=context,
        name=name,
        kind=kind,
        model=model,
        mode=mode,
        folder=folder,
        worktree=worktree,
        permissions=permissions,
        token_budget=token_budget,
        request_id=request_id,
        nonce=cli.nonce,
    )
    agent = bus.ask(turns.CREATE(wish, timeout=timeout)).value
    output.report(agent, lambda _: agent.id)
    if not output.json:
        cli.tell(f"{name} is a {agent.kind} session in {agent.folder}.")


@command(
    "pipeyard agent send writer 'Why does the build fail?' --wait",
    "git diff | pipeyard agent send reviewer --request-id review-7",
    resident=True,
)
def _send(
    cli: Invocation,
    actor: Actor,
    output: Output,
    name: Name,
    text: Annotated[str | None, Argument(help="the prompt; by default, standard input")] = None,
    wait: Annotated[bool, Option("--wait", help="print the answer")] = False,
    steer: Annotated[
        bool, Option("--steer", help="add it to the running turn, if the agent can be steered")
    ] = False,
    request_id: RequestId = None,
    timeout: Timeout = None,
) -> int:
    """The prompt is on disk when this returns, and waits behind any earlier ones. With a request ID and no text,
    this comes back to that turn. Exits with 1 if the turn was cut, failed or stopped, and 3 if it was interrupted."""
    if text in (None, "-"):
        text = _piped_text(cli, reattaching=text is None and request_id is not None)
    bus, context = actor.connect()
    wish = turns.Submit(
        context=context, session=name, text=text, steer=steer, request_id=request_id, nonce=cli.nonce
    )
    turn = bus.ask(turns.SUBMIT(wish, timeout=timeout)).value
    told = list(turn.notices)
    for notice in told:
        cli.tell(f"pipeyard: warning: {notice}")
    if wait and turn.is_open:
        turn = bus.run(flows.await_turn, context, turn.id, timeout=timeout, progress=cli.show_progress)
    if output.json:
        output.report(turn, str)
    if wait or not turn.is_open:
        return turn_text.conclude(cli, turn, with_answer=not output.json, told=told)
    if not output.json:
        cli.tell(f"Accepted. `pipeyard agent wait {turn.session}` prints the answer.")
    return 0


def _piped_text(cli: Invocation, *, reattaching: bool) -> str | None:
    if cli.has_stdin:
        with cli.open_input() as file:
            if text := codec.input_text(file.read(), "an agent"):
                return text
    if not reattaching:
        raise Fault(errors.INVALID_ARGUMENT, "Give the prompt as an argument, or pipe it in.")
    return None


@command("pipeyard agent wait writer", "pipeyard agent wait a b c --any --timeout 600", resident=True)
def _wait(
    cli: Invocation,
    actor: Actor,
    output: Output,
    names: Names,
    any: Annotated[bool, Option("--any", help="return as soon as one has finished")] = False,
    timeout: Timeout = None,
) -> int:
    """Prints each last answer. Exits with 1 if one was cut, failed or stopped, and with 3 if one was interrupted."""
    bus, context = actor.connect()
    order = turns.WAIT(turns.Wait(context, list(names), any), timeout=timeout)
    rested = bus.ask(order, lambda note: cli.show_progress(note.value)).value
    if output.json:
        output.report(rested, str)
    codes = [0]
    for session in rested:
        if len(names) > 1 and not output.json:
            cli.write([f"==> {session.session} <==".encode()])
        if session.turn:
            codes.append(turn_text.conclude(cli, session.turn, with_answer=not output.json))
        else:
            cli.tell(f"{session.session} has had no turn yet.")
    return max(codes)


@command("pipeyard agent watch writer reviewer", resident=True)
def _watch(cli: Invocation, actor: Actor, output: Output, names: Names) -> None:
    """It begins with the turns that are open, and goes on until it is interrupted."""
    bus, context = actor.connect()
    positions: dict[str, int | None] = dict.fromkeys(names)
    stream = turn_text.Stream(labelled=len(positions) > 1)
    cli.every = None  # silence is what a watcher expects, so nothing says what it waits for
    while True:
        news = bus.ask(turns.FOLLOW(turns.Follow(context, positions))).value
        positions = news.positions
        entries = [(name, entry) for name, entries in news.entries.items() for entry in entries]
        for name, entry in sorted(entries, key=lambda named: named[1].time):
            if output.json:
                fields = {"session": name, "time": entry.time, "turn": entry.turn}
                cli.write([codec.dumps(fields | msgspec.to_builtins(entry.event))])
            else:
                cli.write([stream.text_of(name, entry).encode()], end_line=False)


@command("pipeyard agent list --json", resident=True)
def _list(
    cli: Invocation,
    actor: Actor,
    output: Output,
    everywhere: Annotated[bool, Option("--all", help="those of other repositories too")] = False,
) -> None:
    """This starts no agent."""
    bus, context = actor.connect()
    agents = bus.ask(turns.LIST(turns.AgentsQuery(context, everywhere))).value
    if agents or output.json:
        output.report(agents, turn_text.agent_table)
    else:
        cli.tell("There is no session here. `pipeyard agent create NAME` makes one.")


@command("pipeyard agent read writer --limit 3", resident=True)
def _read(
    cli: Invocation,
    actor: Actor,
    output: Output,
    name: Name,
    limit: Annotated[
        int, Option("--limit", parser=counting_number, metavar="N", help="how many of the latest turns")
    ] = 50,
) -> None:
    """Times, senders, answers and tool calls. With no turn waiting, this starts no agent."""
    bus, context = actor.connect()
    stories = bus.ask(turns.READ(turns.Reading(context, name, limit))).value
    if stories or output.json:
        output.report(stories, lambda _: "\n\n".join(story.text() for story in stories))
    if not output.json and len(stories) in (0, limit):
        cli.tell("There may be earlier turns: raise --limit." if stories else f"{name} has had no turn yet.")


@command("pipeyard agent stop writer", resident=True)
def _stop(cli: Invocation, actor: Actor, output: Output, name: Name, request_id: RequestId = None) -> int:
    """Prints the prompts that were queued, which the agent will no longer get."""
    bus, context = actor.connect()
    taken = bus.ask(turns.STOP(turns.Named(context, name), request_id=request_id)).value
    if output.json:
        output.report(taken, str)
    else:
        turn_text.write_text(cli, "\n\n".join(turn.text for turn in taken.withdrawn))
    if deaf := next((turn for turn in taken.stopped if turn.is_open), None):
        fix = f"`pipeyard down {deaf.session_id}` ends it."  # a server may have the same name
        cli.tell(f"pipeyard: {name} was told to stop, but is still at work. {fix}")
        return 1
    if not output.json:
        cli.tell(f"Stopped {len(taken.stopped)} running and {len(taken.withdrawn)} queued.")
    return 0


@command("pipeyard agent delete writer", resident=True)
def _delete(cli: Invocation, actor: Actor, output: Output, name: Name, request_id: RequestId = None) -> None:
    """Prints the prompts that were queued. A worktree that holds uncommitted work is kept."""
    bus, context = actor.connect()
    deleted = bus.ask(turns.DELETE(turns.Named(context, name), request_id=request_id)).value
    if output.json:
        return output.report(deleted, str)
    turn_text.write_text(cli, "\n\n".join(turn.text for turn in deleted.withdrawn))
    return cli.tell("\n".join([f"Deleted {name}.", *deleted.notices]))


@command("pipeyard agent grant", resident=True)
def _grant(
    cli: Invocation,
    actor: Actor,
    owner: Annotated[
        str | None, Option("--owner", metavar="FILE", help="default: the one that `serve` reads")
    ] = None,
) -> None:
    """Writes a starter owner file, or adds one rule to yours. MCP clients then get the agent_* tools."""
    bus, context = actor.connect()
    granted = bus.ask(turns.GRANT(turns.Grant(context, owner))).value
    verb = "now lets" if granted.changed else "already lets"
    cli.tell(f"{granted.path} {verb} MCP clients create, drive and read sessions in {granted.folder}.")


agent_command = Group(
    create=(_create, "Create a named session"),
    send=(_send, "Put a prompt in a session's inbox"),
    wait=(_wait, "Wait until sessions have finished, and print their answers"),
    watch=(_watch, "Stream what sessions say and do"),
    list=(_list, "List this repository's sessions"),
    read=(_read, "Print a session's turns"),
    stop=(_stop, "Stop a session's turn, and take back what is queued"),
    delete=(_delete, "Stop a session, and delete it"),
    grant=(_grant, "Let MCP clients drive sessions in this project"),
)
