"""From where a machine or a command deals with the jobs of many machines: one clone, and one engine."""

from dataclasses import dataclass
from functools import cached_property

from msgspec import msgpack

from ....bus import errors, wire
from ....bus.context import Context
from ....bus.errors import Refused
from ...runtime.secrets import Redactor
from ...runtime.worker import Worker
from .. import environment
from ..starting import Clone
from ..steps.site import Site, Stage, slug
from .engine import Engine, OfTrouble
from .messages import FORMAT, Charter
from .origin import JobRefs
from .parcels import Parcels

_ENGINES_SECRETS = ("TEMPORAL_API_KEY", "TEMPORAL_TLS", "TEMPORAL_GRPC_META", "TEMPORAL_CODEC_AUTH")


@dataclass(frozen=True)
class Post:
    worker: Worker
    engine: Engine
    clone: Clone
    context: Context
    can_confine: bool = False
    must_confine: bool = False

    def site(self, charter: Charter, moves: int = 0) -> Site:
        """Raises Refused."""
        if charter.format > FORMAT:
            raise Refused(
                errors.BAD_MESSAGE, f"A later Pipeyard started the job {charter.name}. Upgrade this one."
            )
        return Site(
            id=charter.id,
            name=charter.name,
            scope=self.clone.scope,
            project=self.clone.project,
            common=self.clone.common,
            into=charter.into,
            base=charter.base,
            into_was=charter.into_was,
            prefix=f"{charter.id[-6:]}-{slug(charter.name)}",
            can_confine=self.can_confine,
            context=environment.lasting(self.context, self.clone.identity),
            is_owners=True,
            caller=wire.OWNER,
            principal=None,
            cause="",
            key=charter.key,
            started_at=charter.started_at,
            notices=(),
            temporal=self.engine.address,
            must_confine=self.must_confine,
            moves=moves,
        )

    def masked(self, text: str) -> str:
        """For whatever leaves this machine, but for commits."""
        return self._redactor.text(text)

    @cached_property
    def _redactor(self) -> Redactor:
        return Redactor.of(self.context.env)

    def refs(self, charter: Charter, tell: OfTrouble | None = None) -> JobRefs:
        return JobRefs(self.site(charter), self.context.env, tell)

    def parcels(self, charter: Charter, tell: OfTrouble | None = None) -> Parcels:
        return Parcels(self.refs(charter, tell), charter.seal)

    async def stage(self, charter: Charter, refs: JobRefs, tip: str, moves: int = 0) -> Stage:
        """No agent or command gets what would let it start a workflow. Raises Fault."""
        site, worker = self.site(charter, moves), self.worker
        env = {
            name: value for name, value in self.context.env.items() if not name.startswith(_ENGINES_SECRETS)
        }
        context = environment.context_with(site, env)
        return Stage(site, context, worker.bus, charter.keep_env, worker.clock.now, await refs.into(tip))


def charter_in(data: bytes) -> Charter:
    return msgpack.decode(data, type=Charter)
