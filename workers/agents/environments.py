"""The environment in which each session's agent starts: who supplies it, and how much of it outlives a restart."""

import hashlib
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlsplit

from msgspec import Struct, structs

from ...bus import codec, errors
from ...bus.context import Context
from ...bus.errors import Fault, Refused
from ...bus.system import paths
from ...bus.system.text import listed
from ..config.servers import BASE_ENV
from ..runtime.environment import portable
from ..runtime.secrets import is_secret_name, secrets_among, secrets_in
from . import kinds
from .sandbox import homes
from .store import SessionRecord

_HARMLESS_NAMES = re.compile(
    rf"{BASE_ENV.pattern}|PIPEYARD_\w+|(\w+_)?MODEL|\w*(PATH|_DIRS?|_FOLDER|_HOME|_PREFIX|_REGION|_PROFILE|_PROJECT)"
    r"|EDITOR|VISUAL|PAGER|LESS\w*|\w*COLOR\w*|TERM_PROGRAM\w*|SHLVL|HOSTNAME|MAIL|HIST\w+|SSH_(CLIENT|CONNECTION)"
    r"|GIT_(AUTHOR|COMMITTER)_(NAME|EMAIL)|\w*(ENV|VERSION|TOOLCHAIN)|__CF\w+|XPC_\w+"
)
_SWITCHES = ("", "0", "1", "true", "false", "yes", "no", "on", "off")
PROXIES = r"(?i:(https?|all)_proxy)"  # without its proxy, an agent would call out directly
_HOMES_WITH_LOGINS = (homes.CLAUDE, homes.CODEX, homes.GEMINI, homes.QWEN, homes.PI)
_LOGIN_FOLDERS = ("HOME", *(home.variable for home in _HOMES_WITH_LOGINS))
_MOST_NAMED = 12


class Stored(Struct):
    variables: dict[str, str]
    lost: list[str]  # the names of the others
    needed: list[str]  # those of them without which the agent would not reach the same account
    account: str = ""  # a digest, equal for sessions that meet the same usage limit

    @classmethod
    def of(cls, env: Mapping[str, str], *, keeps_all: bool) -> "Stored":
        """Its caller adds what is needed."""
        kept = {name: value for name, value in env.items() if keeps_all or is_harmless(name, value)}
        return cls(kept, sorted(env.keys() - kept.keys()), [])

    @classmethod
    def read(cls, path: str) -> "Stored | None":
        with suppress(OSError, ValueError), open(path, "rb") as file:
            return codec.decode(file.read(), cls)
        return None

    def write(self, path: str) -> None:
        """Raises Refused."""
        try:
            paths.write_atomically(path, codec.dumps(self))
        except OSError as error:
            raise Refused(errors.STORE_FAILED, f"Cannot write {path}: {error.strerror}.") from None


def is_harmless(name: str, value: str) -> bool:
    """Whether it is known to hold no secret."""
    if value.lower() in _SWITCHES or (value.startswith("/") and os.path.exists(value)):
        return True
    if is_secret_name(name) or secrets_in(value) or secrets_among([(name, value)]):
        return False
    if "@" in value and re.fullmatch(PROXIES, name):
        return False
    if name.endswith("_BASE_URL"):
        with suppress(ValueError):
            address = urlsplit(value)
            return not (address.username or address.query or re.search(r"[^/]{16}", address.path))
    return bool(_HARMLESS_NAMES.fullmatch(name))


class Environments:
    def __init__(self) -> None:
        self._in_force: dict[str, dict[str, str]] = {}
        self._stored: dict[str, Stored | None] = {}
        self.with_new_keys: set[str] = set()  # sessions whose agents, if they run, have other keys than these

    def of(self, session_id: str) -> dict[str, str] | None:
        """None if its agent cannot start until the owner gives it one."""
        return self.completed(session_id, {}) if self._record(session_id) else None

    def known(self, session_id: str) -> dict[str, str]:
        """Even without its keys, this tells where its agent keeps its files."""
        return (
            self._in_force.get(session_id, stored.variables) if (stored := self._record(session_id)) else {}
        )

    def completed(self, session_id: str, given: Mapping[str, str]) -> dict[str, str] | None:
        """As it would be after `restore`."""
        if not (stored := self._record(session_id)):
            return portable(given)
        env = self.known(session_id) | {name: given[name] for name in self.lacks(session_id) if name in given}
        return env if all(name in env for name in stored.needed) else None

    def account(self, session_id: str) -> str | None:
        return (stored := self._record(session_id)) and stored.account

    def at_risk(self, session_id: str) -> list[str]:
        return stored.needed if (stored := self._record(session_id)) else []

    def lacks(self, session_id: str) -> list[str]:
        """What a restart has lost, keys first."""
        stored, env = self._record(session_id), self._in_force.get(session_id, {})
        lost = (name for name in stored.lost if name not in env) if stored else ()
        return sorted(lost, key=lambda name: not is_secret_name(name))

    def notices(self, session_id: str) -> list[str]:
        if not (lost := self.lacks(session_id)):
            return []
        return [f"Since a restart, this session lacks the variables {listed(lost, _MOST_NAMED)}."]

    def replace(self, session: SessionRecord, given: Mapping[str, str]) -> list[str]:
        """Gives notices. Raises Refused, and then the session has what it had."""
        env = {name: value for name, value in portable(given).items() if name != "_"}
        before, had = self._in_force.get(session.id), self._record(session.id)
        if had and env == before and not (session.rules.keep_env and had.lost):
            return []
        stored = self.store(session, env)
        if had and (
            had.account != stored.account or _keys(had.variables if before is None else before) != _keys(env)
        ):
            self.with_new_keys.add(session.id)
        needed = had.needed if had else []
        if had and session.rules.keep_env:  # a restart would have lost none, but this may
            needed = needed or _to_store(session, had.variables, keeps_all=False).needed
        dropped = [name for name in needed if name not in env]
        if not dropped:
            return []
        return [f"{session.title} now has this command's environment, which lacks {', '.join(dropped)}."]

    def store(self, session: SessionRecord, env: dict[str, str]) -> Stored:
        """As much of it as the session's rules keep. Raises Refused."""
        stored = _to_store(session, env, keeps_all=session.rules.keep_env)
        if stored != self._record(session.id):
            stored.write(_file_of(session.id))
        self._in_force[session.id], self._stored[session.id] = env, stored
        return stored

    def restore(self, session: SessionRecord, given: Mapping[str, str]) -> None:
        """Take only what a restart has lost. Raises Refused."""
        if not (stored := self._record(session.id)):
            self.replace(session, given)
        elif found := {name: given[name] for name in self.lacks(session.id) if name in given}:
            self._in_force[session.id] = self._in_force.get(session.id, stored.variables) | found

    def forget(self, session_id: str) -> None:
        """Raises Refused if it is still on disk."""
        try:
            with suppress(FileNotFoundError):
                os.unlink(_file_of(session_id))
        except OSError as error:
            raise Refused(
                errors.STORE_FAILED, f"Cannot delete {_file_of(session_id)}: {error.strerror}."
            ) from None
        self._in_force.pop(session_id, None)
        self._stored.pop(session_id, None)
        self.with_new_keys.discard(session_id)

    def forget_all_but(self, sessions: Mapping[str, object]) -> None:
        """A crash in the middle of a create, a delete or a write may have left keys behind."""
        folder = paths.state_dir("environments")
        with suppress(OSError):
            for name in set(os.listdir(folder)) - set(sessions):
                os.unlink(os.path.join(folder, name))

    def _record(self, session_id: str) -> Stored | None:
        if session_id not in self._stored:
            self._stored[session_id] = Stored.read(_file_of(session_id))
        return self._stored[session_id]


def _file_of(session_id: str) -> str:
    return os.path.join(paths.state_dir("environments"), session_id)


def _keys(env: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value for name, value in env.items() if is_secret_name(name) and not is_harmless(name, value)
    }


def _to_store(session: SessionRecord, env: dict[str, str], *, keeps_all: bool) -> Stored:
    stored = Stored.of(env, keeps_all=keeps_all)
    kind = _kind_in(session, env) or kinds.AgentKind(name=session.kind, command=())
    keys = f"{PROXIES}|{kind.account}"
    needed = {name for name in stored.lost if name not in kind.env and re.fullmatch(keys, name)}
    if _kind_in(session, stored.variables) != kind:  # its entry in the config names some
        needed |= {name for name in stored.lost if _kind_in(session, _without(env, name)) != kind}
    of_account = {
        name: value
        for name, value in (env | kind.env).items()
        if name in _LOGIN_FOLDERS or (re.fullmatch(kind.account, name) and not name.endswith("MODEL"))
    }
    provider = (session.model or "").partition("/")[0] if kind.has_providers else ""
    account = hashlib.sha256(codec.dumps([kind.command, sorted(of_account.items()), provider]))
    return structs.replace(stored, needed=sorted(needed), account=account.hexdigest()[:16])


def needed_by(kind: str, context: Context) -> list[str]:
    """The caller's variables that are not stored by default, and without which this kind cannot go on."""
    session = SessionRecord(id="", folder=context.cwd, kind=kind, origin=context)
    return _to_store(session, context.env, keeps_all=False).needed


def _without(env: dict[str, str], name: str) -> dict[str, str]:
    return {other: value for other, value in env.items() if other != name}


def _kind_in(session: SessionRecord, env: dict[str, str]) -> kinds.AgentKind | None:
    if session.path or not session.origin:
        return kinds.KINDS["pi"]
    try:
        return kinds.kind_named(session.kind, structs.replace(session.origin, env=env))
    except Fault:
        return None
