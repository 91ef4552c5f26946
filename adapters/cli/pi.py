"""`pipeyard sessions`: the session API at the shell, as the machine's owner."""

import sys
from argparse import Namespace
from collections.abc import Callable

from ...bus import codec, errors
from ...bus.client import Client
from ...bus.codec import Json, as_list, as_object
from ...bus.contracts import flows, onboard, sessions
from ...bus.errors import Fault
from ...bus.system.text import one_line, printable, table
from . import command as cli
from .command import ACTING, JSON, TIMEOUT, command, group, option

_ID = option("id", metavar="ID", help="a session ID from `pipeyard sessions list`")
_READ_FIELDS = ("view", "leaf_id", "entry_id", "since", "query", "cursor", "limit", "max_chars", "wait_ms")


def _request_id(args: Namespace) -> str | None:
    if (request_id := getattr(args, "request_id", None)) == "":
        raise Fault(errors.INVALID_ARGUMENT, "A request ID cannot be empty.")
    return request_id


def _target(args: Namespace, bus: Client, name: str) -> sessions.Target:
    return sessions.Target(cli.context_of(args, bus), name, _request_id(args))


def _conclude(args: Namespace, receipt: object, data: object, remark: Callable[[], str] = str) -> None:
    """Print the receipt or its data. Anything short of success is an error as well."""
    failure = receipt.failure() if isinstance(receipt, sessions.Outcome) else None
    if args.json:
        cli.report(args, receipt, str)
    elif not failure:
        if data and isinstance(data, str):
            cli.write([(printable(data) if sys.stdout.isatty() else data).encode(errors="replace")])
        if said := remark():
            cli.tell(said)
    if failure:
        raise failure


@command(
    option("query", nargs="?", default="", help="part of a title, folder or ID"),
    option("--query", dest="named_query", metavar="TEXT", help="the same"),
    option("--offset", type=int, default=0, metavar="N"),
    option("--limit", type=int, default=30, metavar="N", help="up to 100 (default: 30)"),
    JSON,
    TIMEOUT,
)
def _list(args: Namespace, bus: Client) -> None:
    query = args.named_query or args.query
    page = bus.ask(
        sessions.LIST(
            sessions.SessionsQuery(cli.context_of(args, bus), query, args.offset, args.limit),
            timeout=args.timeout,
        )
    ).value
    if args.json or page.sessions:
        cli.report(args, page, _session_table)
    elif query or args.offset:
        cli.tell("No more sessions." if args.offset else "No session's title, folder or ID has that in it.")
    else:
        cli.tell("No sessions. `pipeyard sessions create` makes one.")
    if not args.json and page.next_offset:
        cli.tell(f"There are more: --offset {page.next_offset}")


def _session_table(page: sessions.SessionPage) -> str:
    def cells(row: sessions.SessionRow) -> tuple[object, ...]:
        state = f"{row.live.state}{', attached' if row.live.attached else ''}" if row.live else None
        when = (row.modified_at or "-")[:16].replace("T", " ")
        return row.session_id, state, when, row.cwd or None, one_line(row.title or None, 60)

    return table(("ID", "LIVE", "CHANGED (UTC)", "FOLDER", "TITLE"), map(cells, page.sessions))


@command(
    _ID,
    option("--view", choices=("context", "tail", "overview", "summary", "raw", "status"), default="context"),
    option("--leaf-id", metavar="ENTRY", help="read the branch that ends here"),
    option("--entry-id", metavar="ENTRY", help="only this entry"),
    option("--since", metavar="ENTRY", help="in the raw view, only later entries"),
    option("--query", metavar="TEXT", help="only items that hold this"),
    option("--limit", type=int, metavar="N", help="at most this many items; with --json, up to 50"),
    option("--max-chars", type=int, metavar="N", help="the size of a page"),
    option("--cursor", help="the last page's next_cursor"),
    option("--wait-ms", type=int, metavar="MS", help="in the status view, wait this long for Pi to be idle"),
    JSON,
    TIMEOUT,
)
def _read(args: Namespace, bus: Client) -> None:
    """This never starts Pi. With --json it prints one page, as the tool `read` gives it."""
    given = {name: getattr(args, name) for name in _READ_FIELDS} | {"session_id": args.id}
    if args.json or args.view == "status":
        return cli.report(
            args,
            bus.ask(
                sessions.READ(sessions.Read(cli.context_of(args, bus), given), timeout=args.timeout)
            ).value,
            _status_text,
        )
    most = args.limit or (20 if args.view == "tail" else None)
    given |= {"limit": min(args.limit or 50, 50), "max_chars": args.max_chars or 32768}
    items = bus.run(flows.read_session, cli.context_of(args, bus), given, most, cli.tell, args.timeout)
    ordered = filter(None, map(_item_text, items))
    return cli.write([printable(("\n" if args.view == "raw" else "\n\n").join(ordered)).encode()])


def _item_text(item: Json) -> str:
    if "message" not in item:
        return item.get("summary") or codec.dumps(item.get("entry", item)).decode()
    message = as_object(item["message"])
    content = message.get("content", message.get("summary", ""))
    if (role := message.get("role")) == "system":
        return ""
    if role == "bashExecution":
        content = f"$ {message.get('command')}\n{message.get('output')}"
    parts = [content] if isinstance(content, str) else map(_block_text, map(as_object, as_list(content)))
    if message.get("stopReason") in ("error", "aborted"):
        parts = [*parts, f"({message['stopReason']}: {message.get('errorMessage')})"]
    return f"[{role}] " + "\n".join(filter(None, parts)).rstrip()


def _block_text(block: Json) -> str:
    if block.get("type") == "toolCall":
        return f"{block.get('name')} {codec.dumps(block.get('arguments')).decode()}"
    return "" if block.get("type") == "thinking" else str(block.get("text", f"({block.get('type')})"))


def _status_text(status: Json) -> str:
    activity = status["activity"]
    if status["generation"] is None:
        return printable(status.get("notice", "not running"))
    doing = [
        name.replace("_", " ")
        for name in ("idle", "streaming", "compacting", "bash_running")
        if activity[name]
    ]
    if activity["pending_messages"]:
        doing.append(f"{activity['pending_message_count'] or 'some'} queued")
    doing += (f"asking {dialog['title']!r}" for dialog in activity["dialogs"])
    return printable(", ".join(doing) or "taking a prompt")


@command(
    _ID,
    option("text", nargs="?", default="-", metavar="TEXT", help="the prompt; by default, standard input"),
    option(
        "--mode", choices=("native", "idle_only", "steer", "queue"), default="native", help="if Pi is busy"
    ),
    option("--wait", action="store_true", help="print the answer, once Pi has settled"),
    JSON,
    *ACTING,
)
def _send(args: Namespace, bus: Client) -> None:
    """A busy session refuses the prompt, unless --mode is steer (heard at once) or queue (after the run)."""
    text = args.text
    if text == "-":
        if not sys.stdin or sys.stdin.isatty():
            raise Fault(errors.INVALID_ARGUMENT, "Give the prompt as an argument, or pipe it in.")
        text = codec.input_text(sys.stdin.buffer.read(), "an agent")
    receipt = bus.ask(
        sessions.PROMPT(
            sessions.Prompt(
                cli.context_of(args, bus), args.id, text, _request_id(args), args.wait, args.mode
            ),
            timeout=args.timeout,
        )
    ).value
    said = {"started": "Started.", "queued": "Queued.", "handled": "An extension of Pi's handled it."}
    answer = receipt.answer
    _conclude(
        args, receipt, answer, lambda: "" if isinstance(answer, str) else said[str(receipt.disposition)]
    )


@command(_ID, JSON, *ACTING)
def _stop(args: Namespace, bus: Client) -> None:
    """Prints the text that was queued, which Pi will no longer get."""
    receipt = bus.ask(sessions.STOP(_target(args, bus, args.id), timeout=args.timeout)).value
    done = "Stopped." if receipt.acknowledgement == "idle" else "Pi was told to stop, but is not idle yet."
    _conclude(args, receipt, receipt.withdrawn_text, lambda: receipt.message or done)


@command(_ID, option("command", metavar="COMMAND", help="one shell command, quoted"), JSON, *ACTING)
def _bash(args: Namespace, bus: Client) -> None:
    """Pi records the command and its output in the session. Exits with 1 if the command fails."""
    receipt = bus.ask(
        sessions.BASH(
            sessions.ShellCommand(cli.context_of(args, bus), args.id, args.command, _request_id(args)),
            timeout=args.timeout,
        )
    ).value
    cut = f"Pi cut the output; all of it is in {receipt.full_output_path}."
    _conclude(args, receipt, receipt.output, lambda: cut if receipt.truncated else "")
    if receipt.cancelled:
        raise Fault(errors.CANCELLED, "The command was stopped.")
    if receipt.exit_code != 0:
        raise Fault(errors.TOOL_FAILED, f"The command exited with status {receipt.exit_code}.")


@command(option("folder", nargs="?", default=".", metavar="FOLDER", help="where Pi will work"), JSON, *ACTING)
def _create(args: Namespace, bus: Client) -> None:
    receipt = bus.ask(
        sessions.CREATE(_target(args, bus, cli.context_of(args, bus).path(args.folder)), timeout=args.timeout)
    ).value
    _conclude(args, receipt, receipt.session_id)


@command(_ID, JSON, *ACTING)
def _delete(args: Namespace, bus: Client) -> None:
    """Prints the restore token."""
    receipt = bus.ask(sessions.DELETE(_target(args, bus, args.id), timeout=args.timeout)).value
    _conclude(
        args, receipt, receipt.restore_token, lambda: f"`pipeyard sessions restore {args.id}` undoes this."
    )


@command(option("target", nargs="?", metavar="ID", help="a session ID or a restore token"), JSON, *ACTING)
def _restore(args: Namespace, bus: Client) -> None:
    """Without an argument, this lists the trash."""
    if args.target:
        receipt = bus.ask(sessions.RESTORE(_target(args, bus, args.target), timeout=args.timeout)).value
        return _conclude(args, receipt, receipt.session_id)
    trash = bus.ask(sessions.TRASH(sessions.SessionsQuery(cli.context_of(args, bus)))).value
    rows = [(row.session_id, row.deleted_at, row.cwd) for row in trash.sessions]
    return _conclude(args, trash, table(("ID", "DELETED", "FOLDER"), rows))


@command(_ID, JSON, TIMEOUT)
def _release(args: Namespace, bus: Client) -> None:
    """Our own Pi gets five seconds to finish. A person's Pi is detached, and goes on running."""
    said = f"Released. Nothing will resume it until `pipeyard sessions reset {args.id}`."
    _conclude(
        args,
        bus.ask(sessions.RELEASE(_target(args, bus, args.id), timeout=args.timeout)).value,
        None,
        lambda: said,
    )


@command(_ID, JSON, TIMEOUT)
def _reset(args: Namespace, bus: Client) -> None:
    _conclude(
        args,
        bus.ask(sessions.RESET(_target(args, bus, args.id), timeout=args.timeout)).value,
        None,
        lambda: "It may be resumed again.",
    )


@command(
    option("owner", nargs="?", metavar="OWNER_FILE", help="default: PI_MCP_OWNER_CONFIG, then our owner.json")
)
def _serve(args: Namespace, _: Client) -> None:
    """Serves on stdio, and on HTTP as well if the owner file has `http`."""
    import uvloop

    from .pi_serve import serve

    uvloop.run(serve(args.owner))


@command(
    option("--remove", action="store_true", help="take the bridge out again"),
    option("--dry-run", action="store_true", help="only say what would change"),
    TIMEOUT,
)
def _install(args: Namespace, bus: Client) -> None:
    """It goes into Pi's profile: PI_CODING_AGENT_DIR, or else ~/.pi/agent."""
    changes = bus.ask(
        onboard.PI_EXTENSION(
            onboard.PiExtension(cli.context_of(args, bus), args.remove, args.dry_run), timeout=args.timeout
        )
    ).value
    cli.tell("\n".join(changes) or "Nothing to change.")
    if changes and not args.dry_run:
        cli.tell("A running Pi picks this up on /reload.")


pi_command = group(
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
