"""Pi MCP Bridge's tools, translated to operations: with a patience of their own, and with long texts in pages."""

import asyncio
import math
import time
from dataclasses import dataclass
from typing import Any

from ...bus.arguments import chosen
from ...bus.codec import Json
from ...bus.context import Context
from ...bus.contracts import catalog, pi_api, pi_tools
from ...bus.contracts.pi_text import page_text
from ...bus.contracts.pi_tools import SessionTool
from ...bus.errors import Fault
from ...bus.operation import Bus, Empty, Note, Order
from ...bus.system.tasks import Tasks
from ..actions.pi_receipts import Check, OutcomeT, PiChanges, pending
from . import pi_batch
from .derived_tools import result_of

_ADMISSION_SHARE = 0.8  # of a send's timeout may go on waiting for an earlier prompt's acknowledgement
_GRANT_SECONDS = 0.25  # how often a wait looks whether its grant has been taken back
_going_on = Tasks(lambda _: None)  # their receipts get what comes of them


@dataclass
class _PatientChanges(PiChanges):
    patience: float = math.inf  # seconds for Pi's response, which its start does not use up

    async def perform(self, order: Order[OutcomeT, Any], check_grant: Check) -> OutcomeT:
        until, is_starting = time.monotonic() + self.patience, False

        def hear(note: Note[str]) -> None:
            nonlocal until, is_starting
            until, is_starting = time.monotonic() + self.patience, note.value == pi_api.STARTING

        asking = _going_on.start(self.bus.ask(order, hear))
        try:
            while is_starting or time.monotonic() < until:
                pause = _GRANT_SECONDS if is_starting else min(_GRANT_SECONDS, until - time.monotonic())
                if (await asyncio.wait([asking], timeout=pause))[0]:
                    return asking.result().value
                await check_grant()
            return pending(order.reply)
        finally:
            if is_starting:  # Pi does not have it yet
                asking.cancel()


async def call(bus: Bus, context: Context, name: str, arguments: Json, request_id: str | None) -> Json:
    kind = catalog.TOOLS[name]
    assert issubclass(kind, SessionTool)
    try:
        if kind is pi_tools.BatchArgs:
            await bus.ask(pi_api.ENDPOINT(Empty(), context))  # an invalid owner file fails it as a whole
            return result_of(await pi_batch.run(arguments, lambda step: _perform(bus, context, step)))
        given = arguments | ({"request_id": request_id} if "request_id" in kind.__struct_fields__ else {})
        args = pi_tools.parse(kind, given)
        return result_of(await _perform(bus, context, args))
    except Fault as fault:
        # Clients of this API compare the first block with the bare code.
        blocks = [{"type": "text", "text": text} for text in (fault.code, fault.message)]
        return {"content": blocks, "isError": True, "_meta": {"pipeyard/error": fault.code}}


async def _perform(bus: Bus, context: Context, args: SessionTool) -> object:
    changes = _PatientChanges(bus, context, getattr(args, "request_id", None))
    match args:
        case pi_tools.ListArgs():
            query = pi_api.SessionsQuery(args.query, args.offset, args.limit)
            return (await bus.ask(pi_api.LIST(query, context))).value
        case pi_tools.ReadArgs():
            return (await bus.ask(pi_api.READ(chosen(args), context))).value
        case pi_tools.CreateArgs():
            return await changes.make(pi_api.CREATE, pi_api.Create(args.folder_id))
        case pi_tools.DeleteArgs():
            return await changes.make(pi_api.DELETE, pi_api.Target(args.session_id))
        case pi_tools.SendArgs():
            changes.patience = args.timeout_ms / 1000
            send = pi_api.Send(
                args.session_id, args.text or "", args.mode, changes.patience * _ADMISSION_SHARE
            )
            sent = await changes.make(pi_api.SEND, send, only_fetch=args.text is None)
            if args.wait_ms:
                await changes.add_answer(sent, args.wait_ms / 1000)
            if isinstance(sent.answer, str):
                sent.answer, sent.answer_complete = page_text(
                    sent.answer, sent.answer_entry_id or sent.turn or "", args, sent
                )
            return sent
        case pi_tools.StopArgs():
            changes.patience = args.timeout_ms / 1000
            stopped = await changes.make(pi_api.STOP, pi_api.Target(args.session_id))
            if isinstance(text := stopped.withdrawn_text, str):
                stopped.withdrawn_text, stopped.withdrawn_complete = page_text(
                    text, args.request_id, args, stopped
                )
            return stopped
        case _:
            assert isinstance(args, pi_tools.BashArgs)
            changes.patience, shell = (
                args.timeout_ms / 1000,
                pi_api.ShellCommand(args.session_id, args.command or ""),
            )
            run = await changes.make(pi_api.BASH, shell, only_fetch=args.command is None)
            if isinstance(run.output, str):
                run.output, run.output_complete = page_text(run.output, args.request_id, args, run)
            return run
