"""Handoffs: a text or a session's last answer is shortened, and may be put in another agent's inbox."""

from collections.abc import Callable

from msgspec import UNSET

from ...bus import codec, errors
from ...bus.contracts import agents, driver
from ...bus.contracts.pipe import Delivered, Handoff, Run
from ...bus.errors import Fault, Refused
from ...bus.rules import named_target
from ...bus.system.spool import Spool
from ...bus.system.text import one_line
from ..runtime.worker import Job
from .fifos.client import Fifos
from .runner import Outcome, Passage, Runner


class Handing:
    def __init__(self, runner: Runner, handoff: Handoff, job: Job, say: Callable[[str], None]) -> None:
        self._runner, self._handoff, self._job, self._say = runner, handoff, job, say
        self._bus, self._context, self._to = runner.bus, job.context, handoff.to or ""
        self._hops = 0

    async def shorten(self, data: Spool) -> Outcome:
        with errors.before_any_effect():
            data = await self._text(data)
        with self._passage(data) as passage:
            return await passage.outcome()

    async def deliver(self, data: Spool) -> Delivered:
        if self._job.request_id and agents.may_be_any_session():
            with errors.unless(errors.RECEIPT_NOT_FOUND):  # a run that was lost may have come so far
                return await self._receipt(agents.TurnQuery(key=self._job.key, sent_to=""))
        with errors.before_any_effect():
            receiver = await self._receiver()
            if not (data := await self._text(data)).size:
                raise Fault(errors.INVALID_ARGUMENT, "Nothing can be delivered without any text.")
        with self._passage(data) as passage:
            await passage.walk()
            began, passage.setting.began = passage.setting.began, True
            try:
                receipt = await self._hand_over(passage, receiver)
            except Fault as fault:
                passage.setting.began = began or not fault.untouched
                raise Fault(fault.code, f"The handoff to {self._to} failed. {fault.message}") from None
        passage.output.close()
        return receipt

    def _passage(self, data: Spool) -> Passage:
        handoff = self._handoff
        run = Run(
            handoff.pipe or None,
            tool=handoff.sender or "a2a",
            agent=handoff.sender or "",
            lenient=handoff.lenient,
        )
        return Passage(self._runner, run, self._context, data, self._job, self._say, handoff)

    async def _session_named(self, name: str) -> agents.Receiver:
        return (await self._bus.ask(agents.RECEIVER(agents.Named(name), self._context))).value

    async def _receiver(self) -> agents.Receiver:
        if not self._to:
            raise Fault(
                errors.INVALID_ARGUMENT, "Nothing can be delivered without a receiver: a session, or a FIFO."
            )
        receiver = await self._session_named(self._to)
        if self._handoff.awaited and not receiver.session_id:
            cause = receiver.absence or errors.unknown("session", self._to, receiver.names).message
            fix = "Only a session has an answer to wait for, so nothing was delivered."
            raise Refused(errors.NOT_FOUND, f"{cause} {fix}")
        self._job.memo.target = named_target("agent" if receiver.session_id else "fifo", self._to)
        return receiver

    async def _text(self, data: Spool) -> Spool:
        """The input, or if there is none and the sender is a session, its answer."""
        handoff, sender = self._handoff, self._handoff.sender
        if handoff.verbatim and (handoff.budget is not None or handoff.focus or handoff.pipe):
            raise Fault(errors.INVALID_ARGUMENT, "A verbatim handoff takes no budget, focus or pipe.")
        if data.size or not sender or not (handoff.no_text or (await self._session_named(sender)).session_id):
            return data
        wanted = agents.ANSWER(agents.Named(sender), self._context, timeout=self._job.remaining * 0.98)
        turn = (await self._bus.ask(wanted)).value
        self._hops = turn.hops + 1
        return Spool(codec.well_formed(turn.answer)[0].encode())

    async def _hand_over(self, passage: Passage, receiver: agents.Receiver) -> Delivered:
        handoff, job, text = self._handoff, self._job, passage.output.read("a handoff")
        ref = await passage.reference()
        job.memo.refs = (ref,)
        sender = one_line(handoff.sender or receiver.caller or "another agent", 128)
        heading = f"[Handoff from {sender}. The original is ref {ref}: pipe_expand, or `pipeyard expand {ref}`.]\n\n"
        heading += f"Your task: {handoff.task}\n\n" if handoff.task else ""
        handed = agents.HandedOver(ref, passage.output.characters(), sender if handoff.sender else None)
        if not receiver.session_id:
            fifos = Fifos(self._bus, passage.setting.config)
            return await self._put(fifos, handed, codec.to_bytes(heading) + text, receiver)
        body, exact = codec.to_unicode(text)
        if not exact:
            self._say(f"warning: bytes that are not UTF-8 reach {self._to} as U+FFFD. The original has them.")
        over = agents.HandOver(receiver.session_id, heading + body, handed, self._hops, job.request_id)
        sent = await self._bus.ask(agents.HAND_OVER(over, self._context, key=job.key, timeout=job.remaining))
        return await self._receipt(agents.TurnQuery(sent.value, sent_to=""))

    async def _receipt(self, query: agents.TurnQuery) -> Delivered:
        turn = (
            await self._bus.ask(agents.TURN(query, self._context, timeout=self._job.remaining))
        ).value.turn
        assert turn.handoff
        self._job.memo.handle = agents.TURN_HANDLE + turn.id
        for notice in turn.notices:
            self._say(f"warning: {notice}")
        return Delivered(
            sender=turn.handoff.sender,
            to=self._to,
            ref=turn.handoff.ref,
            characters=turn.handoff.characters,
            via="pi" if turn.session_id.startswith(driver.PI_IDS) else "agent",
            disposition="started" if turn.started_at else "queued",
            turn=turn.id,
            notices=turn.notices or UNSET,
        )

    async def _put(
        self, fifos: Fifos, handed: agents.HandedOver, message: bytes, receiver: agents.Receiver
    ) -> Delivered:
        name, known = self._to, [box.name for box in await fifos.listing()]
        near_miss = "" if name in known else errors.suggestion(name, [*receiver.names, *known])
        warning = (
            near_miss and f"There is no session or FIFO {name!r}, so this went to a new FIFO.{near_miss}"
        )
        if receiver.absence:
            warning = f"{receiver.absence} This went to the FIFO {name}, where no agent looks by itself."
        number = await fifos.put(name, message, key=self._job.key)
        if warning:
            self._say(f"warning: {warning}")
        return Delivered(
            sender=handed.sender,
            to=name,
            ref=handed.ref,
            characters=handed.characters,
            via="fifo",
            message=number,
            notices=[warning] if warning else UNSET,
        )
