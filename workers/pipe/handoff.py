"""Handoffs that start from a session's last answer, or end in another agent's inbox."""

import asyncio
import hashlib
from collections.abc import Callable

from msgspec import UNSET

from ...bus import codec, errors
from ...bus.aclient import AsyncClient
from ...bus.contracts import agent, fifo, turns
from ...bus.contracts.pipe import Delivered, Run
from ...bus.errors import Fault, Refused
from ...bus.system.spool import Spool
from ...bus.system.text import one_line
from ..lib.config.loader import Config
from ..lib.fifos import Fifos
from ..lib.runtime import Job
from . import originals


async def reference_to(original: Spool | str) -> str:
    """`original` may be a reference already."""
    if isinstance(original, str):
        return original
    return await asyncio.to_thread(originals.save, original.read("a handoff"))


class Handoff:
    def __init__(self, bus: AsyncClient, request: Run, job: Job, say: Callable[[str], None]) -> None:
        self._bus, self._request, self._job, self._say = bus, request, job, say
        self._sender, self._hops = request.agent, 0
        self._receiver: turns.Receiver | None = None

    async def _session_named(self, name: str) -> turns.Receiver:
        return (await self._bus.ask(turns.RECEIVER(turns.Named(self._request.context, name)))).value

    async def delivered_before(self) -> Delivered | None:
        """For a request that is run again after a crash."""
        request = self._request
        if request.deliver_to is None or request.request_id is None:
            return None
        try:
            query = turns.TurnQuery(context=request.context, request_id=request.request_id, of_handoff=True)
            turn = (await self._bus.ask(turns.TURN(query, timeout=self._job.remaining))).value
        except Fault as fault:
            if fault.code != errors.RECEIPT_NOT_FOUND:
                raise
            return None
        if not turn.handoff:
            raise errors.conflict(request.request_id)
        return self._receipt_of(turn)

    async def text_of(self, data: Spool) -> Spool:
        """The input, or if there is none and the sender is a session, its answer. Raises Fault."""
        request = self._request
        if request.verbatim and (request.budget is not None or request.focus or request.pipe):
            raise Fault(errors.INVALID_ARGUMENT, "A verbatim handoff takes no budget, focus or pipe.")
        if request.deliver_to == "":
            raise Fault(
                errors.INVALID_ARGUMENT, "Nothing can be delivered without a receiver: a session, or a FIFO."
            )
        if request.deliver_to:
            self._receiver = receiver = await self._session_named(request.deliver_to)
            if request.awaited and not receiver.session_id:
                cause = (
                    receiver.absence or errors.unknown("session", request.deliver_to, receiver.names).message
                )
                fix = "Only a session has an answer to wait for, so nothing was delivered."
                raise Refused(errors.NOT_FOUND, f"{cause} {fix}")
        has_no_input = request.handoff and request.agent and not data.size
        if has_no_input and (request.no_text or (await self._session_named(request.agent)).session_id):
            wanted = turns.ANSWER(
                turns.Named(request.context, request.agent), timeout=self._job.remaining * 0.98
            )
            turn = (await self._bus.ask(wanted)).value
            data, self._hops = Spool(codec.well_formed(turn.answer)[0].encode()), turn.hops + 1
        if request.deliver_to and not data.size:
            raise Fault(errors.INVALID_ARGUMENT, "Nothing can be delivered without any text.")
        return data

    async def deliver(self, config: Config, text: Spool, original: Spool | str) -> Delivered:
        request, receiver = self._request, self._receiver
        assert request.deliver_to and receiver
        ref = await reference_to(original)
        sender = one_line(request.agent or receiver.caller or "another agent", 128)
        heading = f"[Handoff from {sender}. The original is ref {ref}: pipe_expand, or `pipeyard expand {ref}`.]\n\n"
        heading += f"Your task: {request.task}\n\n" if request.task else ""
        handoff = turns.Handoff(ref, text.characters(), (request.agent and sender) or None)
        if not receiver.session_id:
            return await self._put(
                config, handoff, codec.to_bytes(heading) + text.read("a handoff"), receiver
            )
        body, exact = codec.to_unicode(text.read("a handoff"))
        if not exact:
            self._say(
                f"warning: bytes that are not UTF-8 reach {request.deliver_to} as U+FFFD. The original has them."
            )
        submit = turns.Submit(
            context=request.context,
            session=receiver.session_id,
            text=heading + body,
            request_id=request.request_id,
            nonce=turns.nonce(),
            handoff=handoff,
            hops=self._hops,
        )
        return self._receipt_of(
            (await self._bus.ask(turns.SUBMIT(submit, timeout=self._job.remaining))).value
        )

    def _receipt_of(self, turn: turns.Turn) -> Delivered:
        assert turn.handoff and self._request.deliver_to
        for notice in turn.notices:
            self._say(f"warning: {notice}")
        return Delivered(
            sender=turn.handoff.sender,
            to=self._request.deliver_to,
            ref=turn.handoff.ref,
            characters=turn.handoff.characters,
            via="pi" if turn.session_id.startswith(agent.PI_IDS) else "agent",
            disposition="started" if turn.started_at else "queued",
            turn=turn.id,
            notices=turn.notices or UNSET,
        )

    async def _put(
        self, config: Config, handoff: turns.Handoff, message: bytes, receiver: turns.Receiver
    ) -> Delivered:
        request, name = self._request, self._request.deliver_to or ""
        known = [box.name for box in (await self._bus.ask(fifo.LIST(fifo.FifoQuery(request.context)))).value]
        near_miss = "" if name in known else errors.suggestion(name, [*receiver.names, *known])
        warning = (
            near_miss and f"There is no session or FIFO {name!r}, so this went to a new FIFO.{near_miss}"
        )
        if receiver.absence:
            warning = f"{receiver.absence} This went to the FIFO {name}, where no agent looks by itself."
        # The handoff may be run again after a crash, and must then put nothing twice.
        once = request.request_id and f"handoff-{hashlib.sha256(request.request_id.encode()).hexdigest()}"
        number = await Fifos(self._bus, config).put(name, message, once)
        if warning:
            self._say(f"warning: {warning}")
        return Delivered(
            sender=handoff.sender,
            to=name,
            ref=handoff.ref,
            characters=handoff.characters,
            via="fifo",
            message=number,
            notices=[warning] if warning else UNSET,
        )
