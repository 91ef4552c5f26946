"""Commands about MCP servers."""

import os
import sys
import time
from argparse import Namespace

from ...bus import codec, errors
from ...bus.client import Client
from ...bus.codec import Json, as_list, as_object
from ...bus.contracts import directory, flows
from ...bus.contracts.directory import Lookup, Plan, Planned, Toggle, Trust
from ...bus.contracts.servers import output_of
from ...bus.errors import Fault
from ...bus.system.spool import unread
from ...bus.system.text import one_line, table
from . import command as cli
from .command import ACTING, CONFIG, INPUT, JSON, TIMEOUT, command, option


@command(
    option("server"),
    option("tool", nargs="?", help="without one, the server's tools are listed"),
    option(
        "-a",
        "--arg",
        type=cli.pair,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="typed by the schema",
    ),
    option("--args", metavar="JSON", help="the arguments as one object"),
    option(
        "--input-key",
        metavar="KEY",
        help="the argument that gets the input (default: content, or the only open text one)",
    ),
    option("--list-tools", action="store_true", help="list the server's tools"),
    option("--json", action="store_true", help="print the whole result"),
    option("-v", "--verbose", action="store_true", help="print the time taken on stderr"),
    CONFIG,
    *INPUT,
    *ACTING,
)
def tool_command(args: Namespace, bus: Client) -> int:
    """Input that is not empty becomes one of the arguments."""
    context = cli.context_of(args, bus)
    if args.list_tools or not args.tool:
        catalog = bus.ask(
            directory.CATALOG(Lookup(context, args.server, fresh=True), timeout=args.timeout)
        ).value
        cli.report(args, catalog.tools, _tool_table)
        return 0
    plan = Plan(context, args.server, args.tool, args.arg, _object_from(args.args))
    started = time.monotonic()
    answer = bus.run(
        flows.call_tool,
        plan,
        request_id=args.request_id,
        timeout=args.timeout,
        more_arguments=lambda planned: _piped(args, planned),
    )
    if answer.replayed:
        cli.tell(f"pipeyard: replayed the outcome of request {args.request_id}")
    if args.verbose:
        cli.tell(f"pipeyard: {args.server}.{args.tool} took {(time.monotonic() - started) * 1000:.0f} ms")
    if args.json and not answer.value.error:
        cli.write([answer.blob])
        return int(bool(as_object(codec.loads(answer.blob)).get("isError")))
    cli.write([codec.to_bytes(output_of(answer, f"{args.server}.{args.tool}", cli.tell))])
    return 0


def _piped(args: Namespace, planned: Planned) -> Json:
    key = args.input_key or planned.input_key
    if not key and not args.input_file:
        # Unread, it stays for the next command, as in `while read`. And an open pipe cannot hang us.
        if not cli.has_no_input(args) and unread(0):
            cli.tell(f"pipeyard: {args.tool} has no open text argument, so the input was not read.")
        return {}
    with cli.read_input(args) as data:
        text = codec.input_text(data.read("a tool"), "a tool")
    if text and (not key or key in planned.arguments):
        raise Fault(
            errors.INVALID_ARGUMENT,
            "No argument is open for the input. Name one with --input-key, or pass --no-input.",
        )
    return {key: text} if key and text else {}


def _object_from(text: str | None) -> Json:
    try:
        codec.check_depth(data := os.fsencode(text or "{}"), "--args")
        value = codec.loads(data)
    except ValueError as error:
        raise Fault(errors.INVALID_ARGUMENT, f"--args is not JSON: {error}.") from None
    if not codec.is_object(value):
        raise Fault(errors.INVALID_ARGUMENT, "--args must be a JSON object.")
    return value


def _tool_table(tools: list[Json]) -> str:
    def arguments(tool: Json) -> str:
        schema = as_object(tool.get("inputSchema"))
        needed = as_list(schema.get("required"))
        return " ".join(key if key in needed else f"[{key}]" for key in as_object(schema.get("properties")))

    rows = ((t.get("name"), one_line(arguments(t), 50), one_line(t.get("description"), 70)) for t in tools)
    return table(("TOOL", "ARGUMENTS", "DESCRIPTION"), rows)


@command(
    option("action", nargs="?", default="list", choices=("list", "enable", "disable", "allow-commands")),
    option("server", nargs="?"),
    option("tool", nargs="?"),
    CONFIG,
    JSON,
)
def servers_command(args: Namespace, bus: Client) -> None:
    """allow-commands lets a server from Pi's config run the `!command` values that it has now."""
    context = cli.context_of(args, bus)
    if args.action != "list":
        if not args.server:
            raise Fault(errors.INVALID_ARGUMENT, f"Say which server: pipeyard servers {args.action} SERVER.")
        done = bus.ask(directory.TOGGLE(Toggle(context, args.action, args.server, args.tool))).value
        what = f"{args.server}.{args.tool}" if args.tool else args.server
        result = (
            f"may run: {', '.join(done.commands) or 'nothing'}"
            if args.action == "allow-commands"
            else f"is {args.action}d."
        )
        return cli.tell(f"{what}, from {done.origin}, {result}")
    listing = bus.run(flows.list_servers, Lookup(context, args.server or ""))
    cli.report(args, listing, _server_table)
    for line in () if args.json else listing.remarks():
        cli.tell(f"pipeyard: {line}")
    return None


def _server_table(listing: directory.ServerListing) -> str:
    def tools(exposures: dict[str, str] | None) -> str:
        hidden = [name for name, exposure in (exposures or {}).items() if exposure == "hidden"]
        off = f" (off: {one_line(', '.join(hidden), 40)})" if hidden else ""
        return "?" if exposures is None else f"{len(exposures) - len(hidden)}{off}"

    rows = [(s.name, s.state, s.transport, tools(s.tools), s.origin) for s in listing.servers]
    return (
        table(("SERVER", "STATE", "TRANSPORT", "TOOLS", "FROM"), rows) if rows else "No server is configured."
    )


@command(
    option("server"),
    option("--no-browser", action="store_true", help="only print the address to open"),
    option("--logout", action="store_true", help="revoke and delete the stored tokens"),
    CONFIG,
    TIMEOUT,
)
def login_command(args: Namespace, bus: Client) -> None:
    def open_url(url: str) -> None:
        import threading
        import webbrowser

        cli.tell(f"To log in to {args.server}, open {url}")
        # Without a display, `webbrowser` would start a text browser over our terminal.
        if not args.no_browser and (
            sys.platform == "darwin" or {"BROWSER", "DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ)
        ):
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()

    lookup = Lookup(cli.context_of(args, bus), args.server)
    bus.run(flows.change_login, lookup, open_url, logout=args.logout, timeout=args.timeout)
    cli.tell(f"Logged {'out of' if args.logout else 'in to'} {args.server}.")


@command(option("--revoke", "--remove", action="store_true", help="take the trust back"))
def trust_command(args: Namespace, bus: Client) -> None:
    """Until then, `serve`, hooks and the Pi bridge pass over the project's own config, .env and scripts."""
    done = bus.ask(directory.TRUST(Trust(cli.context_of(args, bus), args.revoke))).value
    cli.tell(f"{'No longer trusted' if args.revoke else 'Trusted'}: {', '.join(done.folders)}")
    for path in () if args.revoke else done.files:
        cli.tell(f"Agents may now run what {path} names.")
