"""`pipeyard pi`: the session API at the shell, as the machine's owner."""

from collections.abc import Callable
from typing import Annotated, Literal

from typer import Argument, Option

from ...bus import codec, errors
from ...bus.contracts import flows, onboard, sessions
from ...bus.errors import Fault
from ...bus.system.text import printable, table
from ...bus.wire import MODEL
from .command import Group, command
from .invocation import Invocation
from .options import Actor, Output, RequestId, SessionProfile, Timeout
from .pi_text import item_text, session_table, status_text

Id = Annotated[str, Argument(metavar="ID", help="a session ID from `pipeyard pi list`")]


class _Reply(Output):
    timeout: Timeout = None

    def conclude(self, receipt: object, data: object, remark: Callable[[], str] = str) -> None:
        """Print the receipt or its data. Anything short of success is an error as well."""
        failure = receipt.failure() if isinstance(receipt, sessions.Outcome) else None
        if self.json:
            self.report(receipt, str)
        elif not failure:
            if data and isinstance(data, str):
                self.cli.write(
                    [(printable(data) if 1 in self.cli.terminals else data).encode(errors="replace")]
                )
            if said := remark():
                self.cli.tell(said)
        if failure:
            raise failure


def _checked(request_id: str | None) -> str | None:
    if request_id == "":
        raise Fault(errors.INVALID_ARGUMENT, "A request ID cannot be empty.")
    return request_id


@command("pipeyard pi list", "pipeyard pi list billing --limit 5 --json", resident=True)
def _list(
    cli: Invocation,
    actor: Actor,
    reply: _Reply,
    query: Annotated[str, Argument(help="part of a title, folder or ID")] = "",
    named_query: Annotated[str | None, Option("--query", metavar="TEXT", help="the same")] = None,
    offset: Annotated[int, Option("--offset", metavar="N", help="skip this many")] = 0,
    limit: Annotated[int, Option("--limit", metavar="N", help="up to 100")] = 30,
) -> None:
    query = named_query or query
    bus, context = actor.connect()
    page = bus.ask(
        sessions.LIST(sessions.SessionsQuery(context, query, offset, limit), timeout=reply.timeout)
    ).value
    if reply.json or page.sessions:
        reply.report(page, session_table)
    elif query or offset:
        cli.tell("No more sessions." if offset else "No session's title, folder or ID has that in it.")
    else:
        cli.tell("No sessions. `pipeyard pi create` makes one.")
    if not reply.json and page.next_offset:
        cli.tell(f"There are more: --offset {page.next_offset}")


@command("pipeyard pi read ID --view tail --limit 5", "pipeyard pi read ID --view status", resident=True)
def _read(
    cli: Invocation,
    actor: Actor,
    reply: _Reply,
    id: Id,
    view: Annotated[
        Literal["context", "tail", "overview", "summary", "raw", "status"], Option("--view")
    ] = "context",
    leaf_id: Annotated[
        str | None, Option("--leaf-id", metavar="ENTRY", help="read the branch that ends here")
    ] = None,
    entry_id: Annotated[str | None, Option("--entry-id", metavar="ENTRY", help="only this entry")] = None,
    since: Annotated[
        str | None, Option("--since", metavar="ENTRY", help="in the raw view, only later entries")
    ] = None,
    query: Annotated[str | None, Option("--query", metavar="TEXT", help="only items that hold this")] = None,
    limit: Annotated[
        int | None, Option("--limit", metavar="N", help="at most this many items; with --json, up to 50")
    ] = None,
    max_chars: Annotated[int | None, Option("--max-chars", metavar="N", help="the size of a page")] = None,
    cursor: Annotated[
        str | None, Option("--cursor", metavar="CURSOR", help="the last page's next_cursor")
    ] = None,
    wait_ms: Annotated[
        int | None,
        Option("--wait-ms", metavar="MS", help="in the status view, wait this long for Pi to be idle"),
    ] = None,
) -> None:
    """This never starts Pi. With --json it prints one page, as the tool `read` gives it."""
    given = {"view": view, "leaf_id": leaf_id, "entry_id": entry_id, "since": since, "query": query}
    given |= {"cursor": cursor, "limit": limit, "max_chars": max_chars, "wait_ms": wait_ms, "session_id": id}
    bus, context = actor.connect()
    if reply.json or view == "status":
        page = bus.ask(sessions.READ(sessions.Read(context, given), timeout=reply.timeout)).value
        return reply.report(page, status_text)
    most = limit or (20 if view == "tail" else None)
    given |= {"limit": min(limit or 50, 50), "max_chars": max_chars or 32768}
    items = bus.run(flows.read_session, context, given, most, cli.tell, reply.timeout)
    ordered = filter(None, map(item_text, items))
    return cli.write([printable(("\n" if view == "raw" else "\n\n").join(ordered)).encode()])


@command(
    "pipeyard pi send ID 'Run the tests' --wait", "git diff | pipeyard pi send ID --mode queue", resident=True
)
def _send(
    cli: Invocation,
    actor: Actor,
    reply: _Reply,
    id: Id,
    text: Annotated[str, Argument(help="the prompt; by default, standard input", show_default=False)] = "-",
    mode: Annotated[
        Literal["native", "idle_only", "steer", "queue"], Option("--mode", help="if Pi is busy")
    ] = "native",
    wait: Annotated[bool, Option("--wait", help="print the answer, once Pi has settled")] = False,
    request_id: RequestId = None,
) -> None:
    """A busy session refuses the prompt, unless --mode is steer (heard at once) or queue (after the run)."""
    if text == "-":
        if not cli.has_stdin:
            raise Fault(errors.INVALID_ARGUMENT, "Give the prompt as an argument, or pipe it in.")
        with cli.open_input() as file:
            text = codec.input_text(file.read(), "an agent")
    bus, context = actor.connect()
    prompt = sessions.Prompt(context, id, text, _checked(request_id), wait, mode)
    receipt = bus.ask(sessions.PROMPT(prompt, timeout=reply.timeout)).value
    for notice in receipt.notices or ():
        cli.tell(f"pipeyard: warning: {notice}")
    said = {"started": "Started.", "queued": "Queued.", "handled": "An extension of Pi's handled it."}
    answer = receipt.answer
    reply.conclude(receipt, answer, lambda: "" if isinstance(answer, str) else said[str(receipt.disposition)])


@command("pipeyard pi stop ID", resident=True)
def _stop(actor: Actor, reply: _Reply, id: Id, request_id: RequestId = None) -> None:
    """Prints the text that was queued, which Pi will no longer get."""
    bus, context = actor.connect()
    receipt = bus.ask(
        sessions.STOP(sessions.Target(context, id, _checked(request_id)), timeout=reply.timeout)
    ).value
    done = "Stopped." if receipt.acknowledgement == "idle" else "Pi was told to stop, but is not idle yet."
    reply.conclude(receipt, receipt.withdrawn_text, lambda: receipt.message or done)


@command("pipeyard pi bash ID 'git status --short'", resident=True)
def _bash(
    actor: Actor,
    reply: _Reply,
    id: Id,
    command: Annotated[str, Argument(help="one shell command, quoted")],
    request_id: RequestId = None,
) -> None:
    """Pi records the command and its output in the session. Exits with 1 if the command fails."""
    bus, context = actor.connect()
    request = sessions.ShellCommand(context, id, command, _checked(request_id))
    receipt = bus.ask(sessions.BASH(request, timeout=reply.timeout)).value
    cut = f"Pi cut the output; all of it is in {receipt.full_output_path}."
    reply.conclude(receipt, receipt.output, lambda: cut if receipt.truncated else "")
    if receipt.cancelled:
        raise Fault(errors.CANCELLED, "The command was stopped.")
    if receipt.exit_code != 0:
        raise Fault(errors.TOOL_FAILED, f"The command exited with status {receipt.exit_code}.")


@command("id=$(pipeyard pi create ~/src/billing)", resident=True)
def _create(
    cli: Invocation,
    reply: _Reply,
    folder: Annotated[str, Argument(help="where Pi will work")] = ".",
    profile: SessionProfile = None,
    request_id: RequestId = None,
) -> None:
    bus, context = Actor(cli).connect()
    context.profile = profile
    target = sessions.Target(context, context.path(folder), _checked(request_id))
    receipt = bus.ask(sessions.CREATE(target, timeout=reply.timeout)).value
    reply.conclude(receipt, receipt.session_id)


@command("pipeyard pi delete ID", resident=True)
def _delete(actor: Actor, reply: _Reply, id: Id, request_id: RequestId = None) -> None:
    """Prints the restore token."""
    bus, context = actor.connect()
    target = sessions.Target(context, id, _checked(request_id))
    receipt = bus.ask(sessions.DELETE(target, timeout=reply.timeout)).value
    token = receipt.restore_token  # `id` may be a name, which is gone with the session
    reply.conclude(receipt, token, lambda: f"`pipeyard pi restore {token}` undoes this.")


@command("pipeyard pi restore", "pipeyard pi restore ID", resident=True)
def _restore(
    actor: Actor,
    reply: _Reply,
    id: Annotated[str | None, Argument(help="a session ID or a restore token")] = None,
    request_id: RequestId = None,
) -> None:
    """Without an argument, this lists the trash."""
    bus, context = actor.connect()
    if id:
        target = sessions.Target(context, id, _checked(request_id))
        receipt = bus.ask(sessions.RESTORE(target, timeout=reply.timeout)).value
        return reply.conclude(receipt, receipt.session_id)
    trash = bus.ask(sessions.TRASH(sessions.SessionsQuery(context))).value
    rows = [(row.session_id, row.deleted_at, row.cwd) for row in trash.sessions]
    return reply.conclude(trash, table(("ID", "DELETED", "FOLDER"), rows))


@command("pipeyard pi release ID", resident=True)
def _release(actor: Actor, reply: _Reply, id: Id) -> None:
    """Our own Pi gets five seconds to finish. A person's Pi is detached, and goes on running."""
    bus, context = actor.connect()
    receipt = bus.ask(sessions.RELEASE(sessions.Target(context, id, None), timeout=reply.timeout)).value
    reply.conclude(receipt, None, lambda: f"Released. Nothing will resume it until `pipeyard pi reset {id}`.")


@command("pipeyard pi reset ID", resident=True)
def _reset(actor: Actor, reply: _Reply, id: Id) -> None:
    bus, context = actor.connect()
    receipt = bus.ask(sessions.RESET(sessions.Target(context, id, None), timeout=reply.timeout)).value
    reply.conclude(receipt, None, lambda: "It may be resumed again.")


@command("pipeyard pi serve owner.json")
def _serve(
    cli: Invocation,
    actor: Actor,
    owner_file: Annotated[
        str | None, Argument(help="default: PI_MCP_OWNER_CONFIG, then our owner.json")
    ] = None,
) -> None:
    """Serves on stdio, and on HTTP as well if the owner file has `http`."""
    import asyncio

    from .pi_serve import serve

    asyncio.run(serve(cli, *actor.identify(MODEL, None), owner_file))


@command("pipeyard pi install --dry-run", resident=True)
def _install(
    cli: Invocation,
    actor: Actor,
    remove: Annotated[bool, Option("--remove", help="take the bridge out again")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="only say what would change")] = False,
    timeout: Timeout = None,
) -> None:
    """It goes into Pi's profile: PI_CODING_AGENT_DIR, or else ~/.pi/agent."""
    bus, context = actor.connect()
    changes = bus.ask(
        onboard.PI_EXTENSION(onboard.PiExtension(context, remove, dry_run), timeout=timeout)
    ).value
    cli.tell("\n".join(changes) or "Nothing to change.")
    if changes and not dry_run:
        cli.tell("A running Pi picks this up on /reload.")


pi_command = Group(
    list=(_list, "List the sessions, newest first"),
    read=(_read, "Print a session"),
    send=(_send, "Send a prompt"),
    stop=(_stop, "Stop a session's work"),
    bash=(_bash, "Run a shell command in a session"),
    create=(_create, "Create a session, and print its ID"),
    delete=(_delete, "Stop a session, and move it to the trash"),
    restore=(_restore, "Bring a session back from the trash"),
    release=(_release, "Let go of a session, and bar resuming it"),
    reset=(_reset, "Allow a released session to be resumed"),
    serve=(_serve, "Serve the session tools over MCP, under an owner file's grants"),
    install=(_install, "Install the bridge extension in Pi"),
)
