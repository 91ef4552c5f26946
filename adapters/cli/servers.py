"""Commands about MCP servers."""

import os
import sys
import time
from argparse import Namespace

from ...bus import codec, errors
from ...bus.client import Client
from ...bus.codec import Json, as_list, as_object
from ...bus.contracts import mcp
from ...bus.contracts.mcp import Catalog, Verdict
from ...bus.contracts.requests import Lookup, Plan, Planned, Toggle, Trust
from ...bus.errors import Fault
from ...bus.system import logs
from ...bus.system.spool import unread
from ...bus.system.text import one_line, table
from ...bus.wire import Frames, Route
from . import command as cli
from .command import ACTING, CONFIG, INPUT, JSON, TIMEOUT, command, option
from .operation import status_of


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
        catalog = cli.ask_config(bus, "catalog", Lookup(context, args.server, fresh=True), args.timeout).body(
            Catalog
        )
        cli.report(args, catalog.tools, _tool_table)
        return 0
    plan = Plan(context, args.server, args.tool, args.arg, _object_from(args.args))
    started = time.monotonic()
    planned = cli.ask_config(bus, "plan", plan, args.timeout).body(Planned)
    spent = time.monotonic() - started
    server, arguments = planned.server, planned.arguments | _piped(args, planned)
    started = time.monotonic() - spent  # waiting for the input is not the call's time
    answer = bus.call(
        server.reach(),
        server.tool_op(args.tool),
        *mcp.call_payload(args.tool, arguments, bus.name, args.request_id),
        timeout=max(0, (args.timeout or server.timeout) - (time.monotonic() - started)),
        ticket=server.ticket(args.request_id, args.tool, arguments),
        trace=logs.trace_name(args.request_id),
    )
    if answer.replayed:
        cli.tell(f"pipeyard: replayed the outcome of request {args.request_id}")
    if args.verbose:
        cli.tell(f"pipeyard: {args.server}.{args.tool} took {(time.monotonic() - started) * 1000:.0f} ms")
    if args.json and not answer.body(Verdict).error:
        cli.write([answer.blob])
        return int(bool(as_object(codec.loads(answer.blob)).get("isError")))
    cli.write([codec.to_bytes(mcp.output_of(answer, f"{args.server}.{args.tool}", cli.tell))])
    return 0


def _piped(args: Namespace, planned: Planned) -> Json:
    key = args.input_key or planned.input_key
    if not key and not args.input_file:
        # Unread, it stays for the next command, as in `while read`. And an open pipe cannot hang us.
        if not cli.has_no_input(args) and unread(0):
            cli.tell(f"pipeyard: {args.tool} has no open text argument, so the input was not read.")
        return {}
    with cli.read_input(args) as data:
        text, exact = codec.to_unicode(data.read("a tool"))
    if not exact:
        raise Fault(
            errors.INVALID_ARGUMENT,
            "The input is not UTF-8, so a tool cannot take it. Convert it, as with iconv.",
        )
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
        done = cli.ask_config(bus, "toggle", Toggle(context, args.action, args.server, args.tool)).json()
        what = f"{args.server}.{args.tool}" if args.tool else args.server
        result = (
            f"may run: {', '.join(done['commands']) or 'nothing'}"
            if args.action == "allow-commands"
            else f"is {args.action}d."
        )
        return cli.tell(f"{what}, from {done['origin']}, {result}")
    listing = cli.ask_config(bus, "servers", Lookup(context, args.server or "")).json()
    workers = {worker["key"]: worker for worker in status_of(bus, usage=False)["workers"]}
    for server in listing["servers"]:
        worker = workers.get(server.pop("key"), {})
        state = "invalid" if server["problem"] else worker.get("state", "stopped")
        server["state"] = state if server["enabled"] else "disabled"
        server["problem"] = server["problem"] or (worker.get("last_error") if state != "ready" else None)
    cli.report(args, listing, _server_table)
    problems = [f"{s['name']}: {s['problem']}" for s in listing["servers"] if s["problem"] and s["enabled"]]
    for line in () if args.json else (*problems, *listing["notices"]):
        cli.tell(f"pipeyard: {line}")
    return None


def _server_table(listing: Json) -> str:
    def tools(exposures: dict[str, str] | None) -> str:
        hidden = [name for name, exposure in (exposures or {}).items() if exposure == "hidden"]
        off = f" (off: {one_line(', '.join(hidden), 40)})" if hidden else ""
        return "?" if exposures is None else f"{len(exposures) - len(hidden)}{off}"

    rows = [
        (s["name"], s["state"], s["transport"], tools(s["tools"]), s["origin"]) for s in listing["servers"]
    ]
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
    def open_url(frames: Frames) -> None:
        import threading
        import webbrowser

        url = codec.loads(frames[0])
        cli.tell(f"To log in to {args.server}, open {url}")
        # Without a display, `webbrowser` would start a text browser over our terminal.
        if not args.no_browser and (
            sys.platform == "darwin" or {"BROWSER", "DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ)
        ):
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()

    lookup, worker = (
        Lookup(cli.context_of(args, bus), args.server),
        Route(f"login:{bus.name}", "login", "login", client=bus.name),
    )
    answer = bus.call(
        worker, "logout" if args.logout else "login", lookup, on_note=open_url, timeout=args.timeout or 330
    )
    # Its next start picks up the new credentials, and earlier failures no longer count.
    bus.call(None, "release", {"key": answer.body(Route).key, "grace": 5})
    cli.tell(f"Logged {'out of' if args.logout else 'in to'} {args.server}.")


@command(option("--revoke", "--remove", action="store_true", help="take the trust back"))
def trust_command(args: Namespace, bus: Client) -> None:
    """Until then, `serve`, hooks and the Pi bridge pass over the project's own config, .env and scripts."""
    done = cli.ask_config(bus, "trust", Trust(cli.context_of(args, bus), args.revoke)).json()
    cli.tell(f"{'No longer trusted' if args.revoke else 'Trusted'}: {', '.join(done['folders'])}")
    for path in () if args.revoke else done["files"]:
        cli.tell(f"Agents may now run what {path} names.")
