"""How a confined session's agent is started, and any other program that runs for it."""

import asyncio
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from msgspec import structs

from ....bus.context import LIMITS_VARIABLE, Context, Stamp, stamps_of, unchanged
from ....bus.contracts.confinement import AgentFiles, Confinement, Policy
from ....bus.errors import Fault
from ....bus.system import paths, repositories
from ...config import policies
from ...config.loader import Config
from ...config.model import SandboxEntry
from ...runtime.child import find_program
from ...runtime.sandbox import commands, guarded, trial
from ...runtime.sandbox.folders import Folder, remove_tree
from .. import kinds, read_only
from ..drivers import environment_of
from ..environments import PROXIES, is_harmless
from ..store import SessionRecord
from . import repository, rights

_SHARED_SKILLS = ".agents/skills"
_MOST_KNOWN = 256


class _Known(NamedTuple):
    basis: object
    stamps: dict[str, Stamp]  # of the files and folders on which it depends
    confinement: Confinement
    wished: SandboxEntry


class _Settled(NamedTuple):
    """How things stood when both repositories were last known to agree."""

    basis: object
    inside: dict[str, Stamp]  # of the files in which its own commits would show
    outside: dict[str, Stamp]  # likewise for the user's commits, and for what the configs hide


# Both are by session.
_known: dict[str, _Known] = {}  # since each start of its agent asks, and each pipe that it runs
_settled: dict[str, _Settled] = {}


def private_folder(session: SessionRecord) -> str:
    return os.path.join(os.path.realpath(paths.state_dir()), "sandboxes", session.id)


def _repository_of(session: SessionRecord) -> repository.Repository:
    return repository.Repository(private_folder(session))


def of(session: SessionRecord, context: Context, kind: kinds.AgentKind | None = None) -> Confinement | None:
    """None if it is not confined. The context's environment is the session's. Raises Fault."""
    if session.sandbox == "off":
        return None
    origin = structs.replace(session.origin or context, env=context.env)
    kind = kind or (kinds.KINDS["pi"] if session.path else kinds.kind_named(session.kind, origin))
    basis = (session.folder, session.worktree, kind, dict(context.env))
    known = _known.get(session.id)
    if not (known and known.basis == basis and unchanged(known.stamps)):
        _known[session.id] = known = _work_out(session, origin, kind, basis)
        if len(_known) > _MOST_KNOWN:
            del _known[next(iter(_known))]
    return structs.replace(known.confinement, env=dict(known.confinement.env))


def _work_out(session: SessionRecord, context: Context, kind: kinds.AgentKind, basis: object) -> _Known:
    root = session.root
    project = session.worktree.project if session.worktree else repositories.in_project(root)
    wished, config = _wishes(session, context.env)
    given, private = environment_of(session, context.env), private_folder(session)
    env = passed_in(given, wished, kind.account) | kind.env
    program = find_program((session.path and env.get("PIPEYARD_PI")) or kind.command[0], session.folder, env)
    policy, env = policies.basic(session.sandbox, root, private, env, [program or ""], wished)

    files, moved = _own_files(kind, given | kind.env, paths.private(f"{private}/agent"))
    files = structs.replace(files, projects=(session.folder, root, project))
    read = [original for original, _ in files.settings if os.path.isdir(original)]
    read += [os.path.join(context.home, _SHARED_SKILLS)]
    named = (*kind.command[1:], *(value for name, value in env.items() if re.fullmatch(kind.account, name)))
    read += [path for path in named if os.path.isabs(path) and os.path.isfile(path)]
    if session.permissions == "refuse":
        read.append(os.path.realpath(paths.state_dir(read_only.FOLDER)))
    if project != root:  # an agent in a worktree reads some of its guards there
        read += [path for guard in kind.guards if os.path.realpath(path := f"{project}/{guard}") == path]
    socket = paths.session_socket_path(session.id)
    replaced = [(os.path.dirname(paths.MOUNTED_SOCKET), os.path.dirname(socket))]
    policy = structs.replace(
        policy,
        read=(*policy.read, *read),
        write=(*policy.write, files.folder, *filter(None, [session.path])),
        checkouts=(root, project),
        replaced=tuple(replaced),
        sockets=os.path.dirname(socket),
    )
    env |= moved | {
        paths.SOCKET_VARIABLE: paths.MOUNTED_SOCKET if commands.can_mount(policy.tool) else socket
    }
    own = repository.Repository(private)
    sources = [root, files.folder, policy.sockets, *own.sources(), *given["PATH"].split(os.pathsep)]
    sources += {os.path.dirname(original) for original, _ in files.settings}
    confined = Confinement(*own.added_to(policy, env), files)
    return _Known(basis, config.stamps | stamps_of(sources), confined, wished)


def passed_in(env: Mapping[str, str], wished: SandboxEntry, account: str = "") -> dict[str, str]:
    """The variables that a sandbox is given. `account` is a pattern for the names of its agent's keys."""
    passed = re.compile(f"{account}|{PROXIES}|{LIMITS_VARIABLE}")
    return {
        name: value
        for name, value in env.items()
        if name in wished.env or passed.fullmatch(name) or is_harmless(name, value)
    }


async def at_start(
    session: SessionRecord, context: Context, kind: kinds.AgentKind, files: Mapping[str, str]
) -> Confinement | None:
    """`of`, once it is known to work. `files` are variables that name further files of settings. Raises Fault."""
    if confined := of(session, context, kind):
        await trial.require(confined.policy.tool, context.env)
        confined.listener = rights.listener_for(session, environment_of(session, context.env))
        copies = tuple((path, variable.lower()) for variable, path in files.items())
        confined.files = structs.replace(confined.files, settings=(*confined.files.settings, *copies))
        confined.env |= {variable: f"{confined.files.folder}/{variable.lower()}" for variable in files}
    return confined


def _wishes(session: SessionRecord, env: Mapping[str, str]) -> tuple[SandboxEntry, Config]:
    """A project's config can only tighten, so it needs no trust."""
    named = structs.replace(session.origin or Context(session.folder, {}), env=dict(env)).named_config
    config = Config(Context(repositories.in_project(session.folder), dict(env), named))
    return policies.wishes(config, session.root), config


def _own_files(kind: kinds.AgentKind, env: dict[str, str], own: str) -> tuple[AgentFiles, dict[str, str]]:
    """Also the variables that lead the agent there."""
    settings, logins, variables = list[tuple[str, str]](), list[tuple[str, str]](), dict[str, str]()
    for home in kind.homes:
        users, name = home.folder(env), home.variable.lower()
        strays = env.get(home.variable) or env.get("HOME", "/")
        settings += [(f"{users}/{file}", f"{name}/{file}") for file in home.settings]
        settings += [(f"{strays}/{file}", f"{name}/{file}") for file in home.strays]
        logins += [(f"{users}/{file}", f"{name}/{file}") for file in home.logins]
        variables[home.variable] = f"{own}/{name}"
        Folder(own).make(name)
    return AgentFiles(own, tuple(settings), tuple(logins)), variables


async def require_possible(session: SessionRecord, env: dict[str, str]) -> list[str]:
    """Raises Refused, with the way to get it, if it is to be confined and cannot be. Gives notices."""
    if session.sandbox == "off":
        return []
    await trial.require(tool := commands.find_tool(env, [session.folder]), env)
    return trial.gaps(tool)


async def begin(session: SessionRecord, context: Context) -> list[str]:
    """For a new session, once it has its ID and its folder. Gives notices. Raises Fault."""
    if session.sandbox == "off":
        return []
    await _repository_of(session).make(session, context.env)
    of(session, context)
    wished = _known[session.id].wished
    missing = (path for path in (*wished.read_only, *wished.hide) if not os.path.lexists(path))
    return [
        f"The config keeps {path} from its sandbox, but there is no such file. Check the name."
        for path in missing
    ]


def hidden_from(session: SessionRecord, env: Mapping[str, str]) -> list[str]:
    """The real paths that the configs hide in a sandbox there. Raises Fault."""
    return _real_paths(_wishes(session, env)[0].hide)


def _real_paths(named: Iterable[str]) -> list[str]:
    return [os.path.realpath(path) for path in named if os.path.exists(path)]


async def exchange(session: SessionRecord, env: Mapping[str, str]) -> list[str]:
    """Bring its commits out, and the repository's news in. Gives notices."""
    if session.sandbox == "off":
        return []
    return guarded.finish_abandoned(session.folder) + await _exchange(session, env)


async def _exchange(
    session: SessionRecord, env: Mapping[str, str], hidden: list[str] | None = None
) -> list[str]:
    def policy() -> Policy:
        confined = of(session, Context(session.folder, dict(env)))
        return confined.policy if confined else Policy()

    return await repository.Repository(private_folder(session), policy).exchange(session, env, hidden)


async def before_turn(session: SessionRecord, env: Mapping[str, str]) -> list[str]:
    """An exchange that also tells its git what is hidden now. While no file has changed, none is even read."""
    if session.sandbox == "off":
        return []
    basis, settled = (session.folder, dict(env)), _settled.get(session.id)
    if settled and settled.basis == basis and unchanged(settled.inside) and unchanged(settled.outside):
        return []
    try:
        wished, config = _wishes(session, env)
    except Fault:  # a bad config is reported when the agent is started
        return await _exchange(session, env)
    # These come first, so that whatever changes from here on is looked at next time.
    inside, outside = _repository_of(session).telling_files()
    settled = _Settled(basis, stamps_of(inside), config.stamps | stamps_of([*outside, *wished.hide]))
    if not (notices := await _exchange(session, env, _real_paths(wished.hide))):
        _settled[session.id] = settled
    return notices


async def after_turn(session: SessionRecord, env: Mapping[str, str], *, is_done: bool) -> list[str]:
    """`exchange`, unless its agent has surely lived and has committed nothing."""
    settled = _settled.get(session.id)
    return [] if is_done and settled and unchanged(settled.inside) else await exchange(session, env)


async def exchange_for_creators(
    session: SessionRecord, sessions: Mapping[str, SessionRecord], env: Mapping[str, str]
) -> list[str]:
    """They share its branch, and are in the middle of their turns. Otherwise only one side's commits could land."""
    creators = (sessions[id] for id in session.creators if id in sessions and session.sandbox != "off")
    return [
        f"{creator.title}: {notice}" for creator in list(creators) for notice in await exchange(creator, env)
    ]


async def end(session: SessionRecord, env: Mapping[str, str]) -> list[str]:
    """Once its agent has gone for good. Gives notices."""
    if session.sandbox == "off":
        return []
    notices = await exchange(session, env)
    if _repository_of(session).has_unshared():
        return [*notices, f"{private_folder(session)} is kept, as it holds commits that are nowhere else."]
    await asyncio.to_thread(forget, session)
    return notices


def checkout_of(session: SessionRecord) -> str | None:
    """Where git may look at its work. None if any repository there is of a confined session's own making."""
    if session.sandbox == "off":
        return session.folder
    return _repository_of(session).checkout(session)


def forget(session: SessionRecord) -> None:
    """Delete its private folder. This blocks."""
    if session.sandbox == "off" or not session.id:
        return
    _known.pop(session.id, None)
    _settled.pop(session.id, None)
    with suppress(Fault):
        shutil.rmtree(os.path.dirname(paths.session_socket_path(session.id)), ignore_errors=True)
    _repository_of(session).give_up()
    remove_tree(private_folder(session))
