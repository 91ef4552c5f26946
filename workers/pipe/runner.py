"""One request to run a pipe: which pipe, what happens on an error, and the entry in the balance sheet."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from ...bus import codec, errors
from ...bus.aclient import AsyncClient
from ...bus.contracts.pipe import Run
from ...bus.contracts.pipe_files import forbids_fallback
from ...bus.errors import Fault, Refused
from ...bus.rules import named_target
from ...bus.system.spool import Spool
from ...bus.wire import Memo
from ..lib import patterns
from ..lib.config import guard
from ..lib.config.loader import DEFAULT_PIPE, Config, distilling_pipe
from ..lib.config.model import Pipe
from ..lib.offload import Offload
from ..lib.runtime import Job
from . import dynamic
from .engine import Setting, Walk, count_characters
from .handoff import Handoff, reference_to
from .ledger import Entry, Ledger

_LOST_RUN = (
    "Pipeyard stopped during an earlier run of this handoff. Its pipe {} may have run, so it was not run again. "
    "No session got the text; a FIFO may have."
)


@dataclass
class Outcome:
    output: Spool  # the input itself if nothing ran; otherwise the caller closes it
    pipe: str | None = None
    fallback: str | None = None
    ref: str = ""


class Runner:
    def __init__(self, bus: AsyncClient, offload: Offload, ledger: Ledger) -> None:
        self._bus, self._offload, self._ledger = bus, offload, ledger

    async def run(self, request: Run, data: Spool, job: Job, say: Callable[[str], None]) -> Outcome:
        setting, pipe, output, error, receipt = None, None, data, None, None
        started = time.monotonic()
        try:
            config = Config(request.context)
            handoff = Handoff(self._bus, request, job, say)
            if earlier := await handoff.delivered_before():
                return Outcome(Spool(codec.dumps(earlier)))
            data = output = await handoff.text_of(data)
            await count_characters(data)
            setting = Setting(self._bus, self._offload, config, request, lambda: job.remaining, say)
            pipe = await patterns.with_patience(self._offload, partial(_choose, config, request, data, say))
            if (
                job.again
                and pipe
                and any(n.type != "builtin" for p in config.reach_of(pipe) for n in p.all_nodes)
            ):
                setting.began = True
                raise Fault(errors.OUTCOME_UNKNOWN, _LOST_RUN.format(pipe.name))
            if pipe and (data.size or request.no_input):
                literal = request.context.model and request.nodes is not None
                output = await Walk(setting, pipe, literal=literal).run(data)
            too_long = request.preview_over is not None and output.size > request.preview_over
            if too_long or ((request.budget is not None or request.focus) and not setting.distilled):
                pipe = pipe or distilling_pipe(DEFAULT_PIPE)
                output = await Walk(setting, distilling_pipe(DEFAULT_PIPE), depth=1).run(output)
            if request.deliver_to is None and not request.with_ref:
                return Outcome(output, pipe and pipe.name)
            # What a redacting pipe took out must not be one `expand` away for the receiver.
            redacted = pipe and config.is_strict(pipe)
            original = (setting.refs[-1] if setting.refs else output) if redacted else data
            if request.deliver_to is None:
                return Outcome(output, pipe and pipe.name, ref=await reference_to(original))
            began, setting.began = setting.began, True
            try:
                receipt = await handoff.deliver(config, output, original)
            except Fault as fault:
                setting.began = began or not fault.untouched
                raise Fault(
                    fault.code, f"The handoff to {request.deliver_to} failed. {fault.message}"
                ) from None
            return Outcome(Spool(codec.dumps(receipt)), pipe and pipe.name)
        except Fault as fault:
            error, output = fault.code, data
            strict = setting.config.is_strict(pipe) if setting and pipe else forbids_fallback(request.context)
            # Without its input there is nothing to fall back on: the session's answer is what failed.
            if request.lenient and not strict and (setting or data.size or not request.handoff):
                job.tell_of_failure(fault.code, f"The input was returned as it was. {fault.message}")
                return Outcome(data, pipe and pipe.name, str(fault))
            raise (Refused if not (setting and setting.began) else Fault)(fault.code, fault.message) from None
        except BaseException:
            error, output = errors.CANCELLED, data
            raise
        finally:
            job.memo = job.memo or Memo()
            job.memo.sizes = (data.size, output.size)
            job.memo.refs = (
                (receipt.ref,) if receipt else tuple(dict.fromkeys(setting.refs if setting else ()))[:32]
            )
            if receipt:
                job.memo.target = named_target("fifo" if receipt.via == "fifo" else "agent", receipt.to)
            elif pipe and request.nodes is None and request.deliver_to is None:
                job.memo.target = named_target("pipe", pipe.name)
            if setting and pipe and data.size + output.size:
                session = request.context.env.get("PIPE_SESSION_ID") or request.context.session or "cli"
                sizes = (data.characters(), output.characters(), (time.monotonic() - started) * 1000)
                entry = Entry(session, pipe.name, request.tool, request.agent, *sizes, error)
                self._ledger.record(entry, setting.refs)
            for spool in setting.spools if setting else ():
                if spool is not output or request.deliver_to is not None:
                    spool.close()


def _choose(config: Config, request: Run, data: Spool, say: Callable[[str], None]) -> Pipe | None:
    for name, value in request.vars.items():
        if not name or "=" in name or "\0" in name + value:
            raise Fault(errors.INVALID_ARGUMENT, f"{name!r} cannot be set as a variable.")
    if request.manifest and request.context.model:
        guard.manifest_path(config, request.manifest)
    if request.nodes is not None:
        return dynamic.parse(config, request.nodes, say)
    if request.handoff and not request.pipe:
        if any(path.endswith("pipes.json") for path in config.untrusted) and forbids_fallback(
            request.context
        ):
            raise Fault(
                errors.DENIED, " ".join(["The project may want this text redacted.", *config.notices])
            )
        for notice in config.notices:  # an untrusted project's mappings are passed over
            say(notice)
    name = request.pipe or config.mapped_pipe(request.tool, data.characters())
    if not name and request.handoff and not config.mappings:
        name = DEFAULT_PIPE
    if not name:
        return None
    pipe = config.pipe(name)
    if request.verbatim and not config.is_strict(pipe):
        return None
    for problem in config.pipes[name].problems:  # such as a mistyped key, which changes what the pipe does
        say(f"warning: {problem}")
    return pipe
