"""One text's way through a pipe: which pipe, what happens on an error, and the entry in the balance sheet."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

from ...bus import errors
from ...bus.aclient import AsyncClient
from ...bus.context import Context
from ...bus.contracts import agents
from ...bus.contracts.pipe import Handoff, Run
from ...bus.contracts.pipe_files import forbids_fallback
from ...bus.errors import Fault, Refused
from ...bus.operation import Empty
from ...bus.rules import named_target
from ...bus.system.spool import Spool
from ..config import guard
from ..config.loader import DEFAULT_PIPE, Config, distilling_pipe
from ..config.model import Pipe
from ..runtime import patterns
from ..runtime.offload import Offload
from ..runtime.worker import Job
from . import dynamic, originals
from .engine import Setting, Walk, count_characters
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


@dataclass
class Runner:
    """What all the runs of a worker share."""

    bus: AsyncClient
    offload: Offload
    ledger: Ledger


@dataclass
class Passage:
    """Use it in `with`. Leaving that tells the history and the balance sheet, and closes all but the output."""

    runner: Runner
    request: Run
    context: Context
    data: Spool
    job: Job
    say: Callable[[str], None]
    handoff: Handoff | None = None
    original: bytes | None = None  # what the reference leads to, if that is more than the input

    def __enter__(self) -> Self:
        self._started, self.output = time.monotonic(), self.data
        self._setting: Setting | None = None
        self._pipe: Pipe | None = None
        self._error: str | None = None
        return self

    @property
    def setting(self) -> Setting:
        assert self._setting
        return self._setting

    async def walk(self) -> None:
        """Sets the output. Raises Fault."""
        request, data, runner, handoff = self.request, self.data, self.runner, self.handoff
        config = Config(self.context)
        await count_characters(data)
        setting = Setting(
            runner.bus, runner.offload, config, request, lambda: self.job.remaining, self.say, handoff
        )
        if self.context.confined:
            setting.confinement = (await runner.bus.ask(agents.CONFINEMENT(Empty(), self.context))).value
        self._setting = setting
        self._pipe = pipe = await patterns.with_patience(runner.offload, partial(self._choose, config))
        if (
            self.job.again
            and pipe
            and any(n.type != "builtin" for p in config.reach_of(pipe) for n in p.all_nodes)
        ):
            setting.began = True
            raise Fault(errors.OUTCOME_UNKNOWN, _LOST_RUN.format(pipe.name))
        if pipe and (data.size or request.no_input):
            literal = self.context.model and request.nodes is not None
            self.output = await Walk(setting, pipe, literal=literal).run(data)
        too_long = request.preview_over is not None and self.output.size > request.preview_over
        if too_long or (handoff and (handoff.budget is not None or handoff.focus) and not setting.distilled):
            self._pipe = pipe or distilling_pipe(DEFAULT_PIPE)
            self.output = await Walk(setting, distilling_pipe(DEFAULT_PIPE), depth=1).run(self.output)

    async def outcome(self) -> Outcome:
        """As `walk`. On an error a lenient request gets its input back, unless its pipe forbids that."""
        try:
            await self.walk()
            ref = await self.reference() if self.handoff and self.handoff.with_ref else ""
            return Outcome(self.output, self._pipe and self._pipe.name, ref=ref)
        except Fault as fault:
            strict = (
                self.setting.config.is_strict(self._pipe) if self._pipe else forbids_fallback(self.context)
            )
            is_denied = (
                fault.code == errors.DENIED and self.request.pipe and self._pipe and not self.setting.began
            )
            if strict or is_denied or not self.request.lenient:
                raise
            self._error, self.output = fault.code, self.data
            self.job.tell_of_failure(fault.code, f"The input was returned as it was. {fault.message}")
            return Outcome(self.data, self._pipe and self._pipe.name, str(fault))

    @property
    def redacts(self) -> bool:
        return bool(self._pipe and self.setting.config.is_strict(self._pipe))

    async def reference(self) -> str:
        """To the original. What a redacting pipe took out must not be one `expand` away for a receiver."""
        if self.redacts and self.setting.refs:
            return self.setting.refs[-1]
        whole = (
            self.output.read("a handoff") if self.redacts else self.original or self.data.read("a handoff")
        )
        return await asyncio.to_thread(originals.save, whole)

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        setting, pipe, request, memo = self._setting, self._pipe, self.request, self.job.memo
        if error:
            self._error, self.output = error.code if isinstance(error, Fault) else errors.CANCELLED, self.data
        memo.sizes = (self.data.size, self.output.size)
        memo.refs = memo.refs or tuple(dict.fromkeys(setting.refs if setting else ()))[:32]
        if pipe and request.nodes is None:
            memo.target = memo.target or named_target("pipe", pipe.name)
        if setting and pipe and self.data.size + self.output.size:
            session = self.context.env.get("PIPE_SESSION_ID") or self.context.session or "cli"
            sizes = (
                self.data.characters(),
                self.output.characters(),
                (time.monotonic() - self._started) * 1000,
            )
            entry = Entry(session, pipe.name, request.tool, request.agent, *sizes, self._error)
            self.runner.ledger.record(entry, setting.refs)
        for spool in setting.spools if setting else ():
            if spool is not self.output:
                spool.close()
        if isinstance(error, Fault):
            raise (Fault if setting and setting.began else Refused)(error.code, error.message) from None

    def _choose(self, config: Config) -> Pipe | None:
        request, say = self.request, self.say
        for name, value in request.vars.items():
            if not name or "=" in name or "\0" in name + value:
                raise Fault(errors.INVALID_ARGUMENT, f"{name!r} cannot be set as a variable.")
        if request.manifest and self.context.model:
            guard.manifest_path(config, request.manifest)
        if request.nodes is not None:
            return dynamic.parse(config, request.nodes, say)
        if self.handoff and not request.pipe:
            if any(path.endswith("pipes.json") for path in config.untrusted) and forbids_fallback(
                self.context
            ):
                raise Fault(
                    errors.DENIED, " ".join(["The project may want this text redacted.", *config.notices])
                )
            for notice in config.notices:  # an untrusted project's mappings are passed over
                say(notice)
        name = request.pipe or config.mapped_pipe(request.tool, self.data.characters())
        # A mapping for some tool says nothing of other senders. One by size says what is short enough.
        if not name and self.handoff and not any(m.trigger.startswith("size:") for m in config.mappings):
            name = DEFAULT_PIPE
        if not name:
            return None
        pipe = config.pipe(name)
        if self.handoff and self.handoff.verbatim and not config.is_strict(pipe):
            return None
        for problem in config.pipes[
            name
        ].problems:  # such as a mistyped key, which changes what the pipe does
            say(f"warning: {problem}")
        return pipe
