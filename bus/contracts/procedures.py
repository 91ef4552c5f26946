"""What takes several operations. Each procedure is written once: await it, or give it to `Client.run`."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from msgspec import UNSET, UnsetType

from .. import codec, errors, rules
from ..codec import Json
from ..context import Context
from ..errors import Fault, Refused
from ..operation import LOCAL_IDS, Bus, Empty, Note, NoteT, Operation, ReplyT, RequestT, Response
from ..system import launch, paths
from ..system.spool import Spool
from . import agents, directory, fifo, history, jobs, login, pi_api, pipe, servers, supervisor
from .mcp import Asker, Verdict

TextT = TypeVar("TextT", bound=pipe.Run | pipe.Handoff)
Say = Callable[[str], None]  # hears what is no part of the output


async def status(bus: Bus, *, usage: bool = False, timeout: float = 5) -> supervisor.Status:
    """Never starts a supervisor."""
    with errors.unless(errors.NOT_RUNNING):
        return (await bus.ask(supervisor.STATUS(supervisor.StatusQuery(usage), timeout=timeout))).value
    return supervisor.Status(None, [], [])


async def worker(bus: Bus, key: str) -> supervisor.WorkerStatus | None:
    """Raises Fault if no supervisor answers."""
    return next(iter((await bus.ask(supervisor.WORKER(supervisor.WorkerKey(key)))).value), None)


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


async def up(bus: Bus, timeout: float | None = None) -> supervisor.Status:
    """Start the supervisor, and let the work go on that an earlier one has left."""
    status = await start_supervisor(bus, timeout)
    if status.supervisor and not status.supervisor.resumed:
        with errors.unless(errors.BAD_MESSAGE):  # from an outdated one, whose agents are at work anyway
            await bus.ask(supervisor.RESUME(Empty(), timeout=timeout))
        return await start_supervisor(bus, timeout)
    return status


async def perform(
    bus: Bus,
    op: Operation[RequestT, ReplyT, NoteT],
    request: RequestT,
    context: Context,
    *,
    request_id: str | None = None,
    timeout: float | None = None,
    on_note: Callable[[Note[NoteT]], None] | None = None,
) -> Response[ReplyT]:
    """One operation, as every surface asks for it."""
    whose = await ids_of(bus, context) if request_id and op.service == agents.SERVICE else LOCAL_IDS
    return await bus.ask(op(request, context, request_id=request_id, ids_of=whose, timeout=timeout), on_note)


async def ids_of(bus: Bus, context: Context) -> str:
    """For sessions, a served caller's request IDs are those of its owner file's principal."""
    return (await bus.ask(pi_api.PRINCIPAL(Empty(), context))).value if context.served else LOCAL_IDS


async def with_text(
    bus: Bus,
    op: Operation[TextT, ReplyT, str],
    request: TextT,
    context: Context,
    data: Spool,
    *,
    request_id: str | None,
    timeout: float | None,
    say: Say | None,
) -> Response[ReplyT]:
    """An operation on a text. A large one travels as its file, except out of a sandbox."""
    request.spooled, content = None if paths.confined_socket() else data.name, hashlib.sha256()
    for chunk in () if request_id is None else data.chunks():
        content.update(chunk)
    if isinstance(request, pipe.Handoff) and request.sender and not data.size:
        timeout = timeout or agents.FOREVER  # the sender may be a session that is still at work
    blob = b"" if request.spooled else data.read("the pipe")
    order = op(request, context, blob, request_id=request_id, content=content.digest(), timeout=timeout)
    return await bus.ask(order, say and (lambda note: say(note.value)))


async def run_pipe(
    bus: Bus,
    run: pipe.Run | pipe.Handoff,
    context: Context,
    data: Spool,
    *,
    request_id: str | None = None,
    timeout: float | None = None,
    say: Say | None = None,
) -> tuple[Response[pipe.Ran], Spool]:
    """The reply, and the output, which the caller closes."""
    op: Operation[Any, pipe.Ran, str] = pipe.RUN if isinstance(run, pipe.Run) else pipe.SHORTEN
    response = await with_text(bus, op, run, context, data, request_id=request_id, timeout=timeout, say=say)
    return response, response.value.output(response.blob, data)


async def pipe_bytes(
    bus: Bus, run: pipe.Run, context: Context, data: bytes, timeout: float, say: Say | None = None
) -> bytes:
    with (
        Spool(data) as given,
        (await run_pipe(bus, run, context, given, timeout=timeout, say=say))[1] as output,
    ):
        return output.read("the next step")


async def call_tool(
    bus: Bus,
    plan: directory.Plan,
    context: Context,
    *,
    request_id: str | None = None,
    timeout: float | None = None,
    more_arguments: Callable[[directory.Planned], Json] | None = None,
    on_note: Callable[[Note[bytes]], None] | None = None,
) -> Response[Verdict]:
    """Find a server in the caller's config, type the arguments by the tool's schema, and call it.

    `more_arguments` may read the caller's input, and the time that it takes is not the call's.
    """
    try:
        planning = await bus.ask(directory.PLAN(plan, context, timeout=timeout))
    except Fault as fault:
        target = rules.tool_target(plan.server, plan.tool)
        await history.record_attempt(bus, context, target, plan.arguments | dict(plan.pairs), fault)
        raise
    planned = planning.value
    left = max(0, (timeout or planned.server.timeout) - planning.waited)
    if not timeout and planned.server.progress_resets:
        left = None
    arguments = planned.arguments | (more_arguments(planned) if more_arguments else {})
    client = context.env.get(servers.CLIENT_VARIABLE, "")
    asker = Asker(bus.name, progress=on_note is not None, client=client)
    order = servers.call_tool(
        planned.server, plan.tool, arguments, asker, request_id=request_id, timeout=left
    )
    return await bus.ask(order, on_note)


async def list_servers(bus: Bus, context: Context, server: str = "") -> directory.ServerListing:
    """The caller's servers, each with the state of its worker."""
    listing = (await bus.ask(directory.SERVERS(directory.Lookup(server), context))).value
    workers = await status(bus)
    for row in listing.servers:
        worker, row.key = workers.worker(row.key or ""), UNSET
        state = "invalid" if row.problem else worker.state if worker else "stopped"
        row.state = state if row.enabled else "disabled"
        if worker and state != "ready":
            row.problem = row.problem or worker.last_error
    return listing


async def change_login(
    bus: Bus,
    context: Context,
    server: str,
    open_url: Say,
    *,
    logout: bool = False,
    timeout: float | None = None,
) -> None:
    op = login.LOGOUT if logout else login.LOGIN
    order = op(directory.Lookup(server), context, to=login.route_for(bus.name), timeout=timeout)
    route = (await bus.ask(order, lambda note: open_url(note.value))).value
    # Its next start picks up the new credentials, and earlier failures no longer count.
    await bus.ask(supervisor.RELEASE(supervisor.WorkerKey(route.key, grace=5)))


async def take_message(
    bus: Bus,
    get: fifo.FifoGet,
    context: Context,
    receive: Callable[[bytes], None] | None = None,
    *,
    request_id: str | None = None,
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

    response = await bus.ask(
        fifo.GET(get, context, request_id=request_id, timeout=timeout or get.wait + 60), hand_over
    )
    if not received and receive:
        receive(response.blob)
    return received[0] if received else response.blob


async def read_session(
    bus: Bus, context: Context, arguments: Json, most: int | None, say: Say, timeout: float | None = None
) -> list[Json]:
    """Whole items of a Pi session, across pages and oldest first. With the view `tail`, the last `most`."""
    backwards, items, fragments = arguments.get("view") == "tail", list[Json](), ""
    while most is None or len(items) < most:
        page = (await bus.ask(pi_api.READ(arguments, context, timeout=timeout))).value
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


async def send_prompt(
    bus: Bus,
    context: Context,
    name: str,
    text: str | None,
    *,
    steer: bool = False,
    command: bool = False,
    request_id: str | None = None,
    timeout: float | None = None,
) -> agents.Turn:
    """The prompt's turn, as it is now. With no text, that of the request ID."""
    if text is not None:
        send = agents.Send(name, text, steer, command=command)
        sent = await perform(bus, agents.SEND, send, context, request_id=request_id, timeout=timeout)
        query = agents.TurnQuery(sent.value, sent_to="")
    elif request_id is None:
        raise Refused(errors.INVALID_ARGUMENT, "There is no text to send, and no request ID to come back to.")
    elif query := _turn_of((await _stored(bus, context, request_id)).value):
        query.sent_to = name
    else:
        raise errors.conflict(request_id)
    return (await bus.ask(agents.TURN(query, context, timeout=timeout or 60))).value.turn


async def await_turn(
    bus: Bus, context: Context, turn_id: str, *, timeout: float | None = None, progress: Say | None = None
) -> agents.Turn:
    """The turn once it has ended or needs a person, or when the time is up. The wait outlasts a crash of the supervisor."""
    order = agents.TURN(agents.TurnQuery(turn_id, wait=True), context, timeout=timeout)
    return (await bus.ask(order, progress and (lambda note: progress(note.value)))).value.turn


async def ask_session(
    bus: Bus,
    context: Context,
    name: str,
    text: str,
    timeout: float,
    *,
    request_id: str | None = None,
    key: str = "",
) -> bytes:
    """For scripts and FIFOs: the answer. Nothing is sent if the caller could not read it."""
    await bus.ask(pi_api.REACH(pi_api.Reach(name, "read"), context))
    whose = await ids_of(bus, context) if request_id else LOCAL_IDS
    sent = await bus.ask(
        agents.SEND(
            agents.Send(name, text, is_relayed=True), context, request_id=request_id, ids_of=whose, key=key
        )
    )
    turn = await await_turn(bus, context, sent.value, timeout=timeout)
    if failure := turn.failure():
        raise failure
    return codec.well_formed(turn.answer)[0].encode()


async def await_receiver(
    bus: Bus,
    context: Context,
    delivered: pipe.Delivered,
    *,
    timeout: float | None = None,
    progress: Say | None = None,
) -> agents.Turn:
    if not delivered.turn:
        message = (
            f"The handoff was delivered, but to the FIFO {delivered.to}, which gives no answer to wait for."
        )
        raise Fault(errors.INVALID_ARGUMENT, message)
    return await await_turn(bus, context, delivered.turn, timeout=timeout, progress=progress)


class Receipt(supervisor.ReceiptReport):
    """What became of a request ID. If that made a turn or a job, the state and the error are that one's."""

    outcome: object = None
    turn: agents.Turn | UnsetType = UNSET


async def receipt(bus: Bus, context: Context, request_id: str, whose: str | None = None) -> Receipt:
    """Raises RECEIPT_NOT_FOUND."""
    try:
        stored = await _stored(bus, context, request_id, whose)
    except Fault as fault:
        if fault.code == errors.RECEIPT_NOT_FOUND:
            launch.require_our_revision()  # an older supervisor has no receipt for a prompt that is running
        raise
    found = stored.body(Receipt)
    if frames := [frame for frame in stored.frames[1:] if frame]:
        found.outcome = frames[-1].decode(errors="replace")
        with suppress(ValueError):
            # Any other blob is text, whatever it looks like.
            if len(stored.frames) < 3 or found.kind == "tool":
                found.outcome = codec.loads(frames[-1])
    if found.handle and found.handle.startswith(jobs.HANDLE):
        id, _, temporal = found.handle.removeprefix(jobs.HANDLE).partition(" ")
        with errors.unless(errors.NOT_FOUND):  # it was deleted
            job = (await bus.ask(jobs.SHOW(jobs.Show(id, temporal=temporal or None), context))).value
            found.state, found.outcome = "running" if job.state == "planned" else job.state, job
            if not job.is_open and job.exit_code:
                found.error = supervisor.Failure(
                    errors.OPERATION_FAILED, f"{job.tally}. {job.reason}".strip()
                )
    try:
        if query := _turn_of(found):
            turn = (await bus.ask(agents.TURN(query, context, timeout=60))).value.turn
            failure = None if turn.is_open else turn.failure()
            found.state, found.turn = turn.state, turn
            found.error = failure and supervisor.Failure(failure.code, failure.message)
    except Fault as fault:
        if found.handle or fault.code != errors.RECEIPT_NOT_FOUND:
            raise
    return found


async def _stored(
    bus: Bus, context: Context, request_id: str, whose: str | None = None
) -> Response[supervisor.ReceiptReport]:
    if whose is None and context.served:
        with errors.unless(errors.RECEIPT_NOT_FOUND):  # then it was not for a session
            return await _stored(bus, context, request_id, await ids_of(bus, context))
    return await bus.ask(supervisor.RECEIPT(supervisor.ReceiptQuery(request_id, whose or LOCAL_IDS)))


def _turn_of(receipt: supervisor.ReceiptReport) -> agents.TurnQuery | None:
    if receipt.handle and receipt.handle.startswith(agents.TURN_HANDLE):
        return agents.TurnQuery(receipt.handle.removeprefix(agents.TURN_HANDLE))
    # A request whose reply is not stored, or not yet, may have made its turn all the same.
    if receipt.kind in ("send", "handoff") and receipt.state != "done" and receipt.key:
        return agents.TurnQuery(key=receipt.key)
    return None
