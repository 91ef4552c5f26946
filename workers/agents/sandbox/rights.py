"""Who a confined session is, and which other sessions it reaches."""

from collections.abc import Mapping

from ....bus import errors, rules
from ....bus.context import Context, limits_of
from ....bus.contracts import agents
from ....bus.contracts.confinement import Level, Listener
from ....bus.contracts.pipe_files import user_pipe_files
from ....bus.errors import Refused
from ....bus.operation import Verb
from ....bus.system import launch, paths
from ....bus.wire import Caller, Profile
from ...config.grants import Grants
from ..store import SessionRecord

_PROFILE = "sandbox"
# A pipe's programs are confined too, and `SandboxGrants` judges sessions.
_INSIDE = ("pipe:*", "fifo:*", "agent:*")
_FILES = ("pipeyard.pipe_read_file", "pipeyard.pipe_analyze_file")
_TIGHTER_FIRST: tuple[Level, ...] = ("read-only", "workspace", "off")


def allowances_of(limits: Caller | None, context: Context) -> tuple[str, ...]:
    """What the owner's own profiles expressly name. A project's config can only tighten."""
    if not limits or context.served or context.model:
        return ()
    own_files = {*user_pipe_files(context), context.named_config}
    profiles = (profile for profile in limits.profiles if profile.file in own_files)
    return tuple(rule for profile in profiles for rule in (*(profile.allow or ()), *profile.ask))


def level_for_child(creator: SessionRecord, wanted: agents.Create) -> Level:
    """Raises Refused unless the new session would be confined as its creator is."""
    level = wanted.sandbox or creator.sandbox
    if _TIGHTER_FIRST.index(level) > _TIGHTER_FIRST.index(creator.sandbox):
        raise Refused(
            errors.DENIED, f"A session that this one creates is confined as it is: {creator.sandbox}."
        )
    if wanted.kind != creator.kind:  # it could be told to read out that kind's login
        raise Refused(
            errors.DENIED, f"A session in a sandbox creates only its own kind. Give --kind {creator.kind}."
        )
    return level


def listener_for(session: SessionRecord, env: Mapping[str, str]) -> Listener:
    """`env` is the session's whole environment, so that an allowed server has the keys that its agent lacks."""
    fence = Profile(
        _PROFILE,
        (*_INSIDE, *session.allowances),
        deny=_FILES,
        file="built in; a profile of your own, given with --as, adds to it",
    )
    profiles = (*(session.limits.profiles if session.limits else ()), fence)
    # No profile or client has such a name, so it inherits nobody's standing approvals.
    caller = Caller("model", f"{_PROFILE}:{session.title}", profiles, session.id, confined=True)
    context = Context(session.folder, {**env, **limits_of(caller), launch.SESSION: session.id})
    context.narrow_to(caller)
    return Listener(paths.session_socket_path(session.id), caller, context)


class SandboxGrants(Grants):
    """In place of an owner file's. A confined colleague may also be sent to, as `Lookup.is_colleague` says."""

    def __init__(self, own: SessionRecord | None, sessions: Mapping[str, SessionRecord]) -> None:
        super().__init__()
        self._own, self._sessions = own, sessions

    def in_repository(self, folder: str | None) -> frozenset[Verb]:
        return frozenset[Verb]({"new_session"} if self._own and folder == self._own.folder else ())

    def allowed(self, session_id: str, folder: str | None) -> frozenset[Verb]:
        own, other = self._own, self._sessions.get(session_id)
        if not own:
            return frozenset()
        if other and own.id in other.creators:
            return frozenset({"read", "send", "command", "delete"})
        target = rules.named_target("agent", other.title if other else session_id)
        # A name holds in one repository, and so does a rule about it.
        if other and other.scope == own.scope and any(rules.names(rule, target) for rule in own.allowances):
            return frozenset({"read", "send", "command"})
        return frozenset[Verb]({"read"} if session_id == own.id else ())

    def require(self, session_id: str, folder: str | None, permission: Verb) -> None:
        if permission not in self.allowed(session_id, folder):
            fix = "Its owner can allow that with a profile whose `allow` list names `agent:NAME`."
            raise Refused(
                errors.DENIED, f"A session in a sandbox has no right to {permission} that one. {fix}"
            )
