"""`pipeyard pi`: the session API at the shell, as the machine's owner."""

from typing import Annotated, Any, Literal

from typer import Argument, Option

from ...bus import errors
from ...bus.contracts import onboard, pi_api, procedures
from ...bus.errors import Fault
from ...bus.operation import Bus, Empty, Operation, RequestT
from ...bus.system.text import printable, table
from ...bus.wire import MODEL, OWNER
from ..actions.pi_receipts import OutcomeT, PiChanges, succeeded
from .command import command
from .derived import Group, renders
from .invocation import Invocation
from .options import Actor, Output, RequestId, Timeout, prompt_from
from .pi_text import item_text, session_table, status_text

Id = Annotated[str, Argument(metavar="ID", help="a session ID from `pipeyard pi list`")]


class _Reply(Output):
    timeout: Timeout = None


class _Change(_Reply):
    request_id: RequestId = None

    def make(
        self, actor: Actor, op: Operation[RequestT, OutcomeT, Any], request: RequestT, *, wait: bool = False
    ) -> OutcomeT:
        """With --json, this prints the receipt. Anything short of success is an error as well."""
        client, context = actor.connect()

        async def steps(bus: Bus) -> OutcomeT:
            changes = PiChanges(bus, context, self.request_id, self.timeout)
            outcome = await changes.make(op, request)
            if wait and isinstance(outcome, pi_api.Sent):
                await changes.add_answer(outcome, self.timeout or op.timeout)
            return outcome

        outcome = client.run(steps)
        if self.json:
            self.as_json(outcome)
        return succeeded(outcome)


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
        pi_api.LIST(pi_api.SessionsQuery(query, offset, limit), context, timeout=reply.timeout)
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
        page = bus.ask(pi_api.READ(given, context, timeout=reply.timeout)).value
        return reply.report(page, status_text)
    most = limit or (20 if view == "tail" else None)
    given |= {"limit": min(limit or 50, 50), "max_chars": max_chars or 32768}
    items = bus.run(procedures.read_session, context, given, most, cli.tell, reply.timeout)
    ordered = filter(None, map(item_text, items))
    return cli.write([printable(("\n" if view == "raw" else "\n\n").join(ordered)).encode()])


@command(
    "pipeyard pi send ID 'Run the tests' --wait", "git diff | pipeyard pi send ID --mode queue", resident=True
)
def _send(
    actor: Actor,
    change: _Change,
    id: Id,
    text: Annotated[str, Argument(help="the prompt; by default, standard input", show_default=False)] = "-",
    mode: Annotated[
        Literal["native", "idle_only", "steer", "queue"], Option("--mode", help="if Pi is busy")
    ] = "native",
    wait: Annotated[bool, Option("--wait", help="print the answer, once Pi has settled")] = False,
) -> None:
    """A busy session refuses the prompt, unless --mode is steer (heard at once) or queue (after the run)."""
    if text == "-" and not (text := prompt_from(change.cli)):
        raise Fault(errors.INVALID_ARGUMENT, "Give the prompt as an argument, or pipe it in.")
    sent = change.make(actor, pi_api.SEND, pi_api.Send(id, text, mode), wait=wait)
    for notice in sent.notices or ():
        change.cli.tell(f"pipeyard: warning: {notice}")
    said = {"started": "Started.", "queued": "Queued.", "handled": "An extension of Pi's handled it."}
    change.quote(sent.answer) if isinstance(sent.answer, str) else change.remark(said[str(sent.disposition)])


@command("pipeyard pi stop ID", resident=True)
def _stop(actor: Actor, change: _Change, id: Id) -> None:
    """Prints the text that was queued, which Pi will no longer get."""
    stopped = change.make(actor, pi_api.STOP, pi_api.Target(id))
    change.quote(stopped.withdrawn_text or "")
    done = "Stopped." if stopped.acknowledgement == "idle" else "Pi was told to stop, but is not idle yet."
    change.remark(stopped.message or done)


@command("pipeyard pi bash ID 'git status --short'", resident=True)
def _bash(
    actor: Actor, change: _Change, id: Id, command: Annotated[str, Argument(help="one shell command, quoted")]
) -> None:
    """Pi records the command and its output in the session. Exits with 1 if the command fails."""
    run = change.make(actor, pi_api.BASH, pi_api.ShellCommand(id, command))
    change.quote(run.output or "")
    if run.truncated:
        change.remark(f"Pi cut the output; all of it is in {run.full_output_path}.")
    if run.cancelled:
        raise Fault(errors.CANCELLED, "The command was stopped.")
    if run.exit_code != 0:
        raise Fault(errors.TOOL_FAILED, f"The command exited with status {run.exit_code}.")


@command("id=$(pipeyard pi create ~/src/billing)", resident=True)
def _create(
    cli: Invocation,
    change: _Change,
    folder: Annotated[str, Argument(help="where Pi will work")] = ".",
    profile: Annotated[
        str | None, Option("--as", metavar="PROFILE", help="it binds the session and its shell")
    ] = None,
) -> None:
    path = Actor(cli).identify(OWNER, None)[1].path(folder)
    change.text(change.make(Actor(cli), pi_api.CREATE, pi_api.Create(path, profile)).session_id or "")


@command("pipeyard pi delete ID", resident=True)
def _delete(actor: Actor, change: _Change, id: Id) -> None:
    """Prints the restore token."""
    deleted = change.make(actor, pi_api.DELETE, pi_api.Target(id))
    change.remark(deleted.message or "")
    if token := deleted.restore_token:  # `id` may be a name, which is gone with the session
        change.text(token)
        change.remark(f"`pipeyard pi restore {token}` undoes this.")


@command("pipeyard pi restore", "pipeyard pi restore ID", resident=True)
def _restore(
    actor: Actor,
    change: _Change,
    id: Annotated[str | None, Argument(help="a session ID or a restore token")] = None,
) -> None:
    """Without an argument, this lists the trash."""
    if id:
        return change.text(change.make(actor, pi_api.RESTORE, pi_api.Restore(id)).session_id or "")
    bus, context = actor.connect()
    trash = bus.ask(pi_api.TRASH(Empty(), context)).value
    rows = [(row.session_id, row.deleted_at, row.cwd) for row in trash]
    return change.report({"sessions": trash}, lambda _: table(("ID", "DELETED", "FOLDER"), rows))


@renders(pi_api.RELEASE, "pipeyard pi release ID")
def _release(output: Output, target: pi_api.Target, _: pi_api.Resumable) -> None:
    output.remark(f"Released. Nothing will resume it until `pipeyard pi reset {target.id}`.")


@renders(pi_api.RESET, "pipeyard pi reset ID")
def _reset(output: Output, _target: pi_api.Target, _: pi_api.Resumable) -> None:
    output.remark("It may be resumed again.")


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


@renders(onboard.PI_EXTENSION, "pipeyard pi install --dry-run")
def _install(output: Output, wanted: onboard.PiExtension, changes: list[str]) -> None:
    output.remark("\n".join(changes) or "Nothing to change.")
    if changes and not wanted.dry_run:
        output.remark("A running Pi picks this up on /reload.")


pi_command = Group(
    *(_release, _reset, _install),
    list=(_list, "List the sessions, newest first"),
    read=(_read, "Print a session"),
    send=(_send, "Send a prompt"),
    stop=(_stop, "Stop a session's work"),
    bash=(_bash, "Run a shell command in a session"),
    create=(_create, "Create a session, and print its ID"),
    delete=(_delete, "Stop a session, and move it to the trash"),
    restore=(_restore, "Bring a session back from the trash"),
    serve=(_serve, "Serve the session tools over MCP, under an owner file's grants"),
)
