"""Who a caller is: its profiles, and the HTTP tokens that stand for them. Also tells the owner of approvals."""

import asyncio
import hmac
import json
import os
import subprocess
import time

import msgspec

from ....bus import codec, errors
from ....bus.context import Context
from ....bus.contracts import approvals, profiles
from ....bus.contracts.approvals import Approval
from ....bus.contracts.profiles import Identify, Identity, NewToken, Revoke, Token
from ....bus.errors import Fault, Refused
from ....bus.operation import Empty
from ....bus.system import paths, processes
from ....bus.system.lines import PipeReader, PipeWriter, Tail
from ....bus.system.text import one_line
from ...config import document
from ...config.loader import Config
from ...config.profiles import NAME, caller_for, find
from ...runtime.child import Child
from ...runtime.secrets import Redactor
from ...runtime.worker import Job, Worker


class _Stored(Token):
    digest: str


def serve_callers(worker: Worker) -> None:
    worker.bind(profiles.IDENTIFY, _identify)
    worker.bind(profiles.CREATE_TOKEN, _create_token)
    worker.bind(profiles.TOKENS, _list_tokens)
    worker.bind(profiles.REVOKE_TOKEN, _revoke_token)
    worker.bind(approvals.NOTIFY, _notify)


async def _identify(wanted: Identify, job: Job) -> Identity:
    config, caller = Config(job.context, tolerant=True), job.caller
    if wanted.token:
        config.watch(_tokens_path())
        token = next((token for token in _load() if hmac.compare_digest(token.digest, wanted.token)), None)
        if not token:
            raise Refused(errors.UNKNOWN_TOKEN, "This token is unknown, or has been revoked.")
        caller = caller.narrowed(token.name, find(config, token.profile))
    return Identity(caller_for(config, caller, or_default=wanted.or_default), config.stamps)


def _tokens_path() -> str:
    return os.path.join(paths.config_dir(), "tokens.json")


def _load() -> list[_Stored]:
    if not os.path.exists(_tokens_path()):
        return []
    try:
        return msgspec.convert(document.read(_tokens_path()).value, list[_Stored])
    except ValueError as error:
        raise Fault(
            errors.INVALID_CONFIG, f"{_tokens_path()}: {error}. Mend the file, or delete it."
        ) from None


def _save(tokens: list[_Stored]) -> None:
    """There is one directory worker, so no lock is needed."""
    try:
        os.makedirs(paths.config_dir(), 0o700, exist_ok=True)
        paths.write_atomically(_tokens_path(), json.dumps(msgspec.to_builtins(tokens), indent=2).encode())
    except OSError as error:
        raise Fault(errors.STORE_FAILED, f"Cannot write {_tokens_path()}: {error.strerror}.") from None


def _shown(token: _Stored) -> Token:
    return Token(token.name, token.profile, token.created_at)


async def _create_token(wanted: NewToken, job: Job) -> Token:
    find(Config(job.context, tolerant=True), wanted.profile)
    if not NAME.fullmatch(wanted.name):
        message = "A token's name is up to 64 letters, digits, dots, - and _."
        raise Refused(errors.INVALID_ARGUMENT, message)
    tokens = _load()
    token = next((token for token in tokens if token.name == wanted.name), None)
    if token and token.digest != wanted.digest:
        fix = f"Choose another name, or run `pipeyard tokens revoke {wanted.name}` first."
        raise Refused(errors.INVALID_ARGUMENT, f"There is a token named {wanted.name}. {fix}")
    if not token:
        token = _Stored(wanted.name, wanted.profile, round(time.time()), wanted.digest)
        _save([*tokens, token])
    return _shown(token)


async def _list_tokens(_: Empty, _job: Job) -> list[Token]:
    return list(map(_shown, _load()))


async def _revoke_token(wanted: Revoke, _: Job) -> Token:
    tokens = {token.name: token for token in _load()}
    if wanted.name not in tokens:
        raise errors.unknown("token", wanted.name, tokens)
    revoked = tokens.pop(wanted.name)
    _save(list(tokens.values()))
    return _shown(revoked)


async def _notify(approval: Approval, job: Job) -> None:
    """What a caller wrote reaches the command on stdin and in variables, and never as part of its text."""
    folder = approval.folder if os.path.isdir(approval.folder) else "/"
    # Nobody typed this, so a project's command needs trust.
    config = Config(Context(folder, dict(os.environ), served=True), tolerant=True)
    facts = {"ID": approval.id, "CALLER": approval.caller, "TARGET": approval.target}
    env = config.context.env | {f"PIPEYARD_APPROVAL_{key}": one_line(text) for key, text in facts.items()}
    folder, env = config.workplace(folder, env)
    commands = [settings.notify for settings in config.settings if settings.notify]
    argvs = [["/bin/sh", "-c", command] if isinstance(command, str) else command for command in commands]
    told = codec.dumps(approval) + b"\n"
    failures = await asyncio.gather(*(_run(argv, folder, env, told, job.remaining * 0.7) for argv in argvs))
    if any(failures):
        raise Fault(errors.OPERATION_FAILED, " ".join(filter(None, failures)))


async def _run(argv: list[str], folder: str, env: dict[str, str], stdin: bytes, timeout: float) -> str | None:
    """What went wrong, if anything did."""
    try:
        child = Child(argv, folder, env, stdout=subprocess.DEVNULL)
    except (OSError, ValueError) as error:
        return f"The notify command {argv[0]} cannot be run: {error}."
    said = Tail(100_000)
    writer, reader = PipeWriter(child.stdin), PipeReader(child.stderr, said.feed)
    try:
        async with asyncio.timeout(timeout):
            writer.write(stdin)
            await writer.drained.wait()
            child.close_stdin()
            status = await asyncio.shield(child.exit)
            await reader.ended.wait()  # for what it has left to do in the background
    except TimeoutError:
        return f"The notify command did not finish in {timeout:.0f} s."
    finally:
        for end in (writer, reader, child):
            end.close()
    masked = one_line(Redactor.of(env, argv).text(str(said)), 300)
    return f"The notify command {processes.describe_exit(status)}. {masked}" if status else None
