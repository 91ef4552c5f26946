"""Handoffs: a text or a session's last answer is shortened, and may be put in another agent's inbox."""

import asyncio
from collections.abc import Callable

from msgspec import UNSET

from ...bus import codec, errors
from ...bus.contracts import agents, driver, fifo, procedures
from ...bus.contracts.pipe import Delivered, Handoff, Run
from ...bus.errors import Fault, Refused
from ...bus.operation import Empty
from ...bus.rules import named_target
from ...bus.system.spool import Spool
from ...bus.system.text import one_line
from ..config.loader import Config
from ..distill import MIN_BUDGET
from ..runtime.worker import Job
from . import originals, work_facts
from .fifos.client import Fifos
from .runner import Outcome, Passage, Runner

_ASK_FOR_NOTE = """\
Write a handoff note for {receiver}, who has not seen this conversation.{task}

Say what is open, what must not be done, what has been decided, how things stand now, and how to check that. \
Leave out finished work unless it matters to them. Be exact about what you have not verified. \
Change nothing, and answer with the note alone."""


class Handing:
    def __init__(self, runner: Runner, handoff: Handoff, job: Job, say: Callable[[str], None]) -> None:
        self._runner, self._handoff, self._job, self._say = runner, handoff, job, say
        self._bus, self._context, self._to = runner.bus, job.context, handoff.to or ""
        self._hops = 0
        self._fifo_warning = ""
        self._long_answer: bytes | None = None  # for which a brief stands

    async def shorten(self, data: Spool) -> Outcome:
        with errors.before_any_effect():
            data = await self._text(data)
        with self._passage(data := await self._brief(data)) as passage:
            outcome = await passage.outcome()
            # The output is the text alone, so that it can be piped on.
            if not outcome.fallback and self._long_answer:
                self._say(f"The answer that this note stands for is ref {await passage.reference()}.")
            work = None if outcome.fallback else await self._work_of(self._handoff.sender)
            if work and work.changes and (work.changes.files or work.commits):
                self._say(await self._facts(passage, self._handoff.sender or "", work))
            return outcome

    async def deliver(self, data: Spool) -> Delivered:
        if self._job.request_id and agents.may_be_any_session():
            with errors.unless(errors.RECEIPT_NOT_FOUND):  # a run that was lost may have come so far
                return await self._receipt(agents.TurnQuery(key=self._job.key, sent_to=""))
        with errors.before_any_effect():
            receiver = await self._receiver()
            if not (data := await self._text(data)).size:
                raise Fault(errors.INVALID_ARGUMENT, "Nothing can be delivered without any text.")
        with self._passage(await self._brief(data)) as passage:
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
        return Passage(
            self._runner, run, self._context, data, self._job, self._say, handoff, self._long_answer
        )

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
        if not receiver.session_id:
            await self._check_fifo(receiver)
        self._job.memo.target = named_target("agent" if receiver.session_id else "fifo", self._to)
        return receiver

    async def _check_fifo(self, receiver: agents.Receiver) -> None:
        name = self._to
        if (await self._bus.ask(fifo.HAS_READER(name, self._context))).value and not receiver.absence:
            return
        known = [box.name for box in (await self._bus.ask(fifo.LIST(Empty(), self._context))).value]
        hint = receiver.absence or (
            "" if name in known else errors.suggestion(name, [*receiver.names, *known]).strip()
        )
        if self._handoff.task and name not in known and not self._job.again:
            fix = "A task needs someone to do it, so nothing was delivered. `pipeyard agent create` makes a session."
            raise Refused(
                errors.NOT_FOUND,
                " ".join(filter(None, [f"There is no session or FIFO {name!r}.", hint, fix])),
            )
        unread = "where no agent looks by itself" if receiver.absence else "which nobody has read yet"
        self._fifo_warning = f"This went to the FIFO {name}, {unread}. {hint}".strip()

    async def _brief(self, answer: Spool) -> Spool:
        """The sender's note, if one is wanted. Its turn is found again under this request's key."""
        handoff, job = self._handoff, self._job
        if not handoff.brief:
            return answer
        task = f"\n\nTheir task: {handoff.task}" if handoff.task else ""
        task += f"\n\nWhat matters most: {handoff.focus}" if handoff.focus else ""
        prompt = _ASK_FOR_NOTE.format(receiver=one_line(self._to, 128) or "another agent", task=task)
        send = agents.Send(handoff.sender or "", prompt, is_relayed=True, is_brief=True)
        sent = await self._bus.ask(
            agents.SEND(send, self._context, key=f"{job.key}:brief", timeout=job.remaining)
        )
        turn = await procedures.await_turn(self._bus, self._context, sent.value, timeout=job.remaining * 0.98)
        if failure := turn.failure():
            kind = (
                Refused if turn.is_open else Fault
            )  # then no outcome is stored, and the same ID waits again
            raise kind(failure.code, f"Nothing was handed over, as there is no note. {failure.message}")
        if not turn.answer.strip():
            raise Fault(errors.TURN_FAILED, f"Nothing was handed over, as {turn.session} wrote no note.")
        self._long_answer = answer.read("a handoff")
        return Spool(codec.well_formed(turn.answer)[0].encode())

    async def _work_of(self, sender: str | None) -> agents.Work | None:
        """None unless the sender is a session that the caller may read."""
        if not (sender and agents.may_be_any_session()):
            return None
        with errors.unless(
            errors.NOT_FOUND, errors.NOT_FOUND_OR_DENIED, errors.INVALID_OWNER_CONFIG, errors.DENIED
        ):
            if (await self._session_named(sender)).session_id:
                try:
                    return (await self._bus.ask(agents.WORK(agents.Named(sender), self._context))).value
                except Fault as fault:
                    if fault.code != errors.DEADLINE:
                        raise
                    self._say(f"warning: git took too long, so the changes of {sender} are not given.")
        return None

    async def _facts(self, passage: Passage, sender: str, work: agents.Work) -> str:
        patch = "" if passage.redacts or not work.changes else work.changes.readable_patch()
        ref = patch and await asyncio.to_thread(originals.save, codec.to_bytes(patch))
        return work_facts.text_of(sender, work, ref, redacted=passage.redacts)

    async def _text(self, data: Spool) -> Spool:
        """The input, or if there is none and the sender is a session, its answer."""
        handoff, sender = self._handoff, self._handoff.sender
        if handoff.verbatim and (handoff.budget is not None or handoff.focus or handoff.pipe):
            raise Fault(errors.INVALID_ARGUMENT, "A verbatim handoff takes no budget, focus or pipe.")
        if handoff.brief and (data.size or not sender):
            raise Fault(
                errors.INVALID_ARGUMENT,
                "A brief is written by the sending session. Name that, and give no text.",
            )
        if handoff.brief:
            self._check_shortening()
        if (
            data.size
            or not sender
            or not (handoff.brief or handoff.no_text or (await self._session_named(sender)).session_id)
        ):
            return data
        wanted = agents.ANSWER(agents.Named(sender), self._context, timeout=self._job.remaining * 0.98)
        turn = (await self._bus.ask(wanted)).value
        self._hops = turn.hops + 1
        return Spool(codec.well_formed(turn.answer)[0].encode())

    def _check_shortening(self) -> None:
        """A slip must not cost the turn in which a note is written."""
        handoff = self._handoff
        if handoff.pipe:
            Config(self._context).pipe(handoff.pipe)
        if handoff.budget is not None and handoff.budget < MIN_BUDGET:
            raise Fault(errors.INVALID_ARGUMENT, f"A budget must be at least {MIN_BUDGET} characters.")

    async def _hand_over(self, passage: Passage, receiver: agents.Receiver) -> Delivered:
        handoff, job, text = self._handoff, self._job, passage.output.read("a handoff")
        ref = await passage.reference()
        job.memo.refs = (ref,)
        sender = one_line(handoff.sender or receiver.caller or "another agent", 128)
        heading = f"[Handoff from {sender}. The original is ref {ref}: pipe_expand, or `pipeyard expand {ref}`.]\n\n"
        heading += f"Your task: {handoff.task}\n\n" if handoff.task else ""
        if work := await self._work_of(handoff.sender or receiver.caller):
            heading += f"{await self._facts(passage, sender, work)}\n\n[What {sender} says]\n"
        handed = agents.HandedOver(ref, passage.output.characters(), sender if handoff.sender else None)
        if not receiver.session_id:
            fifos = Fifos(self._bus, passage.setting.config)
            return await self._put(fifos, handed, codec.to_bytes(heading) + text)
        body, exact = codec.to_unicode(text)
        if not exact:
            self._say(f"warning: bytes that are not UTF-8 reach {self._to} as U+FFFD. The original has them.")
        over = agents.HandOver(
            receiver.session_id, codec.well_formed(heading)[0] + body, handed, self._hops, job.request_id
        )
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

    async def _put(self, fifos: Fifos, handed: agents.HandedOver, message: bytes) -> Delivered:
        name, warning = self._to, self._fifo_warning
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
