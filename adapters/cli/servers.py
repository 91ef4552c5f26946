"""Commands about MCP servers."""

import json
import os
import time
from typing import Annotated, Literal

from typer import Argument, Option

from ...bus import codec, errors
from ...bus.codec import Json, as_object
from ...bus.contracts import directory, procedures, schemas
from ...bus.contracts.directory import Lookup, Plan, Planned, Toggle, Trust
from ...bus.contracts.mcp import Verdict
from ...bus.contracts.servers import CLIENT_VARIABLE
from ...bus.contracts.tool_output import output_of, text_in
from ...bus.errors import Fault
from ...bus.operation import Note, Response
from ...bus.system.text import one_line, table
from . import completion, saving
from .browser import open_privately
from .command import command
from .derived import renders
from .invocation import Invocation
from .options import Actor, Config, Input, Output, Pairs, RequestId, Timeout, pair

_SERVER = Argument(help="a name from `pipeyard servers`", autocompletion=completion.servers)


@command(
    "pipeyard tool files",
    "pipeyard tool files read_text_file -a path=README.md",
    "pipeyard tool browser browser_take_screenshot --client me --save shots",
    "git diff | pipeyard tool reviewer review --input-key diff",
    resident=True,
)
def tool_command(
    cli: Invocation,
    actor: Actor,
    input: Input,
    output: Output,
    server: Annotated[str, _SERVER],
    tool: Annotated[
        str | None,
        Argument(help="without one, the server's tools are listed", autocompletion=completion.tools),
    ] = None,
    arg: Annotated[
        Pairs, Option("-a", "--arg", parser=pair, metavar="KEY=VALUE", help="typed by the schema")
    ] = None,
    args: Annotated[str | None, Option("--args", metavar="JSON", help="the arguments as one object")] = None,
    input_key: Annotated[
        str | None,
        Option(
            "--input-key",
            metavar="KEY",
            help="the argument that gets the input (default: content, or the only open text one)",
        ),
    ] = None,
    save: Annotated[
        str | None,
        Option("--save", metavar="FOLDER", help="write images and files there, and print their paths"),
    ] = None,
    client: Annotated[
        str | None,
        Option(
            "--client", metavar="NAME", help='keep a "share": "client" server for later commands of this name'
        ),
    ] = None,
    list_tools: Annotated[bool, Option("--list-tools", help="list the server's tools")] = False,
    verbose: Annotated[bool, Option("-v", "--verbose", help="print the time taken on stderr")] = False,
    config: Config = None,
    request_id: RequestId = None,
    timeout: Timeout = None,
) -> int:
    """Input that is not empty becomes one of the arguments. --json prints the whole result."""
    if save is not None:
        cli.need_own_process()  # files are made with the caller's umask, and may be large
        saving.prepare(save := os.path.abspath(save))
    bus, context = actor.connect(config)
    if client:
        context.env[CLIENT_VARIABLE] = client
    if list_tools or not tool:
        catalog = bus.ask(directory.CATALOG(Lookup(server, fresh=True), context, timeout=timeout)).value
        # A number too large for Python is kept as text, which only our own encoder writes.
        output.report(json.loads(json.dumps(catalog.tools, default=codec.plain)), _tool_table)
        if catalog.instructions and not output.json:
            cli.tell(f"\n{catalog.instructions}")
        return 0

    def more_arguments(planned: Planned) -> Json:
        if planned.server.is_private:
            cli.tell(f"pipeyard: this {server} ends with the command. `--client NAME` keeps it for the next.")
        return _piped(input, tool, input_key or planned.input_key, planned)

    started = time.monotonic()
    answer = bus.run(
        procedures.call_tool,
        Plan(server, tool, arg or [], _object_from(args)),
        context,
        request_id=request_id,
        timeout=timeout,
        more_arguments=more_arguments,
        on_note=(lambda note: _note_progress(cli, note)) if cli.every else None,
    )
    if verbose:
        cli.tell(f"pipeyard: {server}.{tool} took {(time.monotonic() - started) * 1000:.0f} ms")
    return _print_answer(cli, answer, f"{server}.{tool}", save, as_json=output.json)


def _print_answer(
    cli: Invocation, answer: Response[Verdict], what: str, folder: str | None, *, as_json: bool
) -> int:
    result, verdict = codec.loads(answer.blob), answer.value
    if verdict.error:
        output_of(answer, what)  # which raises
    if folder and codec.is_object(result):
        result = saving.save_blocks(result, folder, what.rpartition(".")[2])
    if as_json:
        for remark in verdict.remarks():
            cli.tell(f"warning: {what}: {remark}")
        cli.write([codec.dumps(result) if folder else answer.blob])
        return int(bool(as_object(result).get("isError")))
    cli.write([codec.to_bytes(text_in(result, verdict, what, cli.tell))])
    return 0


def _note_progress(cli: Invocation, note: Note[bytes]) -> None:
    said = as_object(as_object(note.json()).get("params"))
    if "progress" in said:
        total = f" of {said['total']}" if said.get("total") else ""
        cli.progress = f"{said['progress']}{total} {said.get('message') or ''}"


def _piped(input: Input, tool: str, key: str | None, planned: Planned) -> Json:
    if not key and not input.input_file:
        # Unread, it stays for the next command, as in `while read`. And an open pipe cannot hang us.
        if not input.is_absent and input.cli.unread_input():
            input.cli.tell(f"pipeyard: {tool} has no open text argument, so the input was not read.")
        return {}
    text = codec.input_text(input.read().read("a tool"), "a tool")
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
        needed = schemas.required_in(schema, schema)
        return " ".join(key if key in needed else f"[{key}]" for key in schemas.arguments_of(tool))

    rows = ((t.get("name"), one_line(arguments(t), 50), one_line(t.get("description"), 70)) for t in tools)
    return table(("TOOL", "ARGUMENTS", "DESCRIPTION"), rows)


@command("pipeyard servers", "pipeyard servers disable github delete_repository", resident=True)
def servers_command(
    cli: Invocation,
    actor: Actor,
    output: Output,
    action: Annotated[Literal["list", "enable", "disable", "allow-commands"], Argument()] = "list",
    server: Annotated[str | None, _SERVER] = None,
    tool: Annotated[str | None, Argument(help="one of its tools", autocompletion=completion.tools)] = None,
    config: Config = None,
    request_id: RequestId = None,
) -> None:
    """allow-commands lets a server from Pi's config run the `!command` values that it has now."""
    bus, context = actor.connect(config)
    if action != "list":
        if not server:
            raise Fault(errors.INVALID_ARGUMENT, f"Say which server: pipeyard servers {action} SERVER.")
        done = bus.ask(directory.TOGGLE(Toggle(action, server, tool), context, request_id=request_id)).value
        what = f"{server}.{tool}" if tool else server
        result = (
            f"may run: {', '.join(done.commands) or 'nothing'}"
            if action == "allow-commands"
            else f"is {action}d."
        )
        return cli.tell(f"{what}, from {done.origin}, {result}")
    listing = bus.run(procedures.list_servers, context, server or "")
    output.report(listing, _server_table)
    for line in () if output.json else listing.remarks():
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


@command("pipeyard login linear", "pipeyard login linear --logout")
def login_command(
    cli: Invocation,
    actor: Actor,
    server: Annotated[str, _SERVER],
    no_browser: Annotated[bool, Option("--no-browser", help="only print the address to open")] = False,
    logout: Annotated[bool, Option("--logout", help="revoke and delete the stored tokens")] = False,
    config: Config = None,
    timeout: Timeout = None,
) -> None:
    def open_url(url: str) -> None:
        cli.tell(f"To log in to {server}, open {url}")
        if not no_browser:
            open_privately(cli, url)

    bus, context = actor.connect(config)
    bus.run(procedures.change_login, context, server, open_url, logout=logout, timeout=timeout)
    cli.tell(f"Logged {'out of' if logout else 'in to'} {server}.")


@renders(directory.TRUST, "pipeyard trust", "pipeyard trust --revoke")
def trust_command(output: Output, trust: Trust, done: directory.Trusted) -> None:
    output.remark(f"{'No longer trusted' if trust.revoke else 'Trusted'}: {', '.join(done.folders)}")
    for path in () if trust.revoke else done.files:
        output.remark(f"Agents may now run what {path} names.")
