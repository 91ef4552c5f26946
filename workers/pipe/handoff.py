"""Handoffs that start from a Pi session's last answer, or end in another agent's inbox."""

import asyncio
import os
import re

from ...bus import errors
from ...bus.aclient import AsyncClient
from ...bus.codec import Json
from ...bus.contracts import sessions
from ...bus.contracts.pipe import Run
from ...bus.contracts.sessions import Prompt, Target
from ...bus.errors import Fault
from ...bus.system.spool import Spool
from ...bus.system.text import one_line
from ..lib.config.loader import Config
from ..lib.fifos import Fifos
from . import originals

_SESSION = re.compile(r"ps_[0-9a-f]{32}")


async def text_of(bus: AsyncClient, request: Run, data: Spool, timeout: float) -> Spool:
    """The input, or if there is none and the sender is a Pi session, its last answer."""
    if request.handoff and not data.size and _SESSION.fullmatch(request.agent):
        wanted = Target(request.context, request.agent)
        try:
            data = Spool((await bus.ask(sessions.LAST_ANSWER(wanted, timeout=timeout))).blob)
        except Fault as fault:
            raise Fault(fault.code, fault.message, untouched=True) from None
    if request.deliver_to is not None and not (data.size and request.deliver_to):
        lacking = "any text" if request.deliver_to else "a receiver: a Pi session's ID, or a FIFO's name"
        raise Fault(errors.INVALID_ARGUMENT, f"Nothing can be delivered without {lacking}.", untouched=True)
    return data


async def deliver(
    bus: AsyncClient, config: Config, request: Run, text: Spool, original: Spool | str, timeout: float
) -> Json:
    """The delivery's receipt. `original` may be a reference already."""
    receiver, sender = request.deliver_to or "", one_line(request.agent or "another agent", 128)
    ref = (
        original
        if isinstance(original, str)
        else await asyncio.to_thread(originals.save, original.read("a handoff"))
    )
    heading = (
        f"[Handoff from {sender}. The original is ref {ref}: pipe_expand, or `pipeyard expand {ref}`.]\n\n"
    )
    message = heading.encode() + text.read("a handoff")
    receipt: Json = {"status": "delivered", "from": request.agent or None, "to": receiver, "ref": ref}
    receipt |= {"characters": text.characters()}
    if not receiver.startswith("ps_"):
        return receipt | {"via": "fifo", "message": await Fifos(bus, config).put(receiver, message)}
    # The handoff's own receipt keeps it from running twice, so this ID only has to be new.
    send = Prompt(
        request.context, receiver, message.decode(errors="replace"), f"handoff-{os.urandom(12).hex()}"
    )
    sent = (await bus.ask(sessions.SEND(send, timeout=timeout))).value
    return receipt | {"via": "pi", "disposition": sent.disposition or None}
