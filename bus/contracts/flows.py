"""What takes several operations. Each flow is written once: await it, or give it to `Client.run`."""

from collections.abc import Callable
from contextlib import suppress

from msgspec import UNSET, UnsetType

from .. import codec, errors
from ..codec import Json
from ..context import Context
from ..errors import Fault
from ..operation import LOCAL_IDS, Bus, Note, Response
from ..system.spool import Spool
from . import agent, directory, fifo, login, pipe, servers, sessions, supervisor, turns
from .mcp import Asker, Verdict

Say = Callable[[str], None]  # hears what is no part of the output


async def status(bus: Bus, *, usage: bool = False, timeout: float = 5) -> supervisor.Status:
    """Never starts a supervisor."""
    try:
        return (await bus.ask(supervisor.STATUS(supervisor.StatusQuery(usage), timeout=timeout))).value
    except Fault as fault:
        if fault.code != errors.NOT_RUNNING:
            raise
        return supervisor.Status(None, [], [])


async def status_or_down(bus: Bus, *, usage: bool = False, timeout: float | None = None) -> supervisor.Status:
    """For monitors, to which a supervisor that cannot answer is down."""
    try:
        return await status(bus, usage=usage, timeout=timeout or 5)
    except Fault as fault:
        reasons = {
            errors.DEADLINE: "the supervisor does not answer",
            errors.OUTCOME_UNKNOWN: "the supervisor keeps hanging up: it crashes, or has too many connections",
        }
        return supervisor.Status(None, [], [], reasons.get(fault.code, fault.message))


async def start_supervisor(bus: Bus, timeout: float | None = None) -> supervisor.Status:
    return (
        await bus.ask(supervisor.STATUS(supervisor.StatusQuery(False), timeout=timeout, start=True))
    ).value


async def run_pipe(
    bus: Bus,
    run: pipe.Run,
    data: Spool,
    *,
    request_id: str | None = None,
    timeout: float | None = None,
    say: Say | None = None,
) -> tuple[Response[pipe.Ran], Spool]:
    """The reply, and the output, which the caller closes. A large input travels as its file."""
    run.spooled, run.keep = data.name, request_id is not None
    if run.handoff and run.agent and not data.size:
        timeout = timeout or turns.FOREVER  # the sender may be a session that is still at work
    if run.deliver_to is not None:
        run.request_id = request_id
    order = pipe.RUN(run, b"" if data.name else data.read("the pipe"), request_id=request_id, timeout=timeout)
    if run.deliver_to is not None:
        order = order.resumable()
    response = await bus.ask(order, say and (lambda note: say(note.value)))
    return response, response.value.output(response.blob, data)


async def pipe_bytes(bus: Bus, run: pipe.Run, data: bytes, timeout: float, say: Say | None = None) -> bytes:
    with Spool(data) as given, (await run_pipe(bus, run, given, timeout=timeout, say=say))[1] as output:
        return output.read("the next step")


async def call_tool(
    bus: Bus,
    plan: directory.Plan,
    *,
    request_id: str | None = None,
    timeout: float | None = None,
    more_arguments: Callable[[directory.Planned], Json] | None = None,
    on_note: Callable[[Note[bytes]], None] | None = None,
) -> Response[Verdict]:
    """Find a server in the caller's config, type the arguments by the tool's schema, and call it.

    `more_arguments` may read the caller's input, and the time that it takes is not the call's.
    """
    planning = await bus.ask(directory.PLAN(plan, timeout=timeout))
    planned = planning.value
    left = max(0, (timeout or planned.server.timeout) - planning.waited)
    if not timeout and planned.server.progress_resets:
        left = None
    arguments = planned.arguments | (more_arguments(planned) if more_arguments else {})
    client = plan.context.env.get(servers.CLIENT_VARIABLE, "")
    asker = Asker(bus.name, progress=on_note is not None, client=client)
    order = servers.call_tool(
        planned.server, plan.tool, arguments, asker, request_id=request_id, timeout=left
    )
    return await bus.ask(order, on_note)


async def list_servers(bus: Bus, lookup: directory.Lookup) -> directory.ServerListing:
    """The caller's servers, each with the state of its worker."""
    listing, workers = (await bus.ask(directory.SERVERS(lookup))).value, await status(bus)
    for row in listing.servers:
        worker, row.key = workers.worker(row.key or ""), UNSET
        state = "invalid" if row.problem else worker.state if worker else "stopped"
        row.state = state if row.enabled else "disabled"
        if worker and state != "ready":
            row.problem = row.problem or worker.last_error
    return listing


async def change_login(
    bus: Bus, lookup: directory.Lookup, open_url: Say, *, logout: bool = False, timeout: float | None = None
) -> None:
    order = (login.LOGOUT if logout else login.LOGIN)(lookup, to=login.route_for(bus.name), timeout=timeout)
    route = (await bus.ask(order, lambda note: open_url(note.value))).value
    # Its next start picks up the new credentials, and earlier failures no longer count.
    await bus.ask(supervisor.RELEASE(supervisor.WorkerKey(route.key, grace=5)))


async def take_message(
    bus: Bus,
    get: fifo.FifoGet,
    receive: Callable[[bytes], None] | None = None,
    *,
    timeout: float | None = None,
    say: Say | None = None,
) -> bytes:
    """The oldest message of a FIFO. It is gone for good only once `receive`, called once, has returned."""
    received: list[bytes] = []

    def hand_over(note: Note[str]) -> None:
        if not received:  # after a restart of the supervisor, it is offered again
            if receive:
                receive(note.blob)
            if say and note.value:
                say(f"this message was not delivered. {note.value}")
            received.append(note.blob)
        note.answer()

    response = await bus.ask(fifo.GET(get, timeout=timeout or get.wait + 60), hand_over)
    if not received and receive:
        receive(response.blob)
    return received[0] if received else response.blob


async def read_session(
    bus: Bus, context: Context, arguments: Json, most: int | None, say: Say, timeout: float | None = None
) -> list[Json]:
    """Whole items of a Pi session, across pages and oldest first. With the view `tail`, the last `most`."""
    backwards, items, fragments = arguments.get("view") == "tail", list[Json](), ""
    while most is None or len(items) < most:
        page = (await bus.ask(sessions.READ(sessions.Read(context, arguments), timeout=timeout))).value
        if "notice" in page:
            say(page["notice"])
        for item in reversed(page["items"]) if backwards else page["items"]:
            if "json_fragment" in item:
                fragments += item["json_fragment"]
                try:
                    item, fragments = codec.loads(codec.to_bytes(fragments)), ""
                except ValueError:  # the rest is on the next page
                    continue
            items.append(item)
        if not page["next_cursor"]:
            break
        arguments = arguments | {"cursor": page["next_cursor"]}
    return items[:most][::-1] if backwards else items[:most]


async def await_turn(
    bus: Bus, context: Context, turn_id: str, *, timeout: float | None = None, progress: Say | None = None
) -> turns.Turn:
    """The turn once it has ended, or as it is when the time is up. The wait outlasts a crash of the supervisor."""
    order = turns.TURN(turns.TurnQuery(context=context, id=turn_id, wait=True), timeout=timeout)
    return (await bus.ask(order, progress and (lambda note: progress(note.value)))).value


async def await_receiver(
    bus: Bus,
    context: Context,
    delivered: pipe.Delivered,
    *,
    timeout: float | None = None,
    progress: Say | None = None,
) -> turns.Turn:
    if not delivered.turn:
        message = (
            f"The handoff was delivered, but to the FIFO {delivered.to}, which gives no answer to wait for."
        )
        raise Fault(errors.INVALID_ARGUMENT, message)
    return await await_turn(bus, context, delivered.turn, timeout=timeout, progress=progress)


class Receipt(supervisor.ReceiptReport):
    """What became of a request ID. If that made a turn, the state and the error are the turn's."""

    outcome: object = None
    turn: turns.Turn | UnsetType = UNSET

    @property
    def exit_code(self) -> int:
        return (
            3 if self.state in ("unknown", "interrupted") else int(self.state in ("failed", "cut", "stopped"))
        )


async def receipt(bus: Bus, context: Context, request_id: str, ids_of: str = LOCAL_IDS) -> Receipt:
    """Raises RECEIPT_NOT_FOUND."""
    query = turns.TurnQuery(context=context, request_id=request_id, ids_of=ids_of)
    try:
        stored = await bus.ask(supervisor.RECEIPT(supervisor.ReceiptQuery(request_id, ids_of)))
    except Fault as missing:
        if missing.code != errors.RECEIPT_NOT_FOUND or not (turn := await _turn_under(bus, query)):
            raise
        return _of_turn(
            Receipt(request_id, turn.state, turn.session, turns.SUBMIT.name, turn.queued_at), turn
        )
    found = stored.body(Receipt)
    if frames := [frame for frame in stored.frames[1:] if frame]:
        found.outcome = frames[-1].decode(errors="replace")
        with suppress(ValueError):
            if found.op != pipe.RUN.name:  # whose outcome is text, whatever it looks like
                found.outcome = codec.loads(frames[-1])
    may_have_a_turn = found.op == agent.SEND.name or (
        found.target == pipe.SERVICE.name and (found.state != "done" or b"turn" in b"".join(frames)[:4096])
    )
    turn = await _turn_under(bus, query) if may_have_a_turn else None
    return _of_turn(found, turn) if turn else found


async def _turn_under(bus: Bus, query: turns.TurnQuery) -> turns.Turn | None:
    try:
        return (await bus.ask(turns.TURN(query, timeout=60))).value
    except Fault as fault:
        if fault.code != errors.RECEIPT_NOT_FOUND:
            raise
        return None


def _of_turn(found: Receipt, turn: turns.Turn) -> Receipt:
    failure = None if turn.is_open else turn.failure()
    found.state, found.turn = turn.state, turn
    found.error = failure and supervisor.Failure(failure.code, failure.message)
    return found
