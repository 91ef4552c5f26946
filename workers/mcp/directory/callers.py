"""Who a caller is: its profiles, and the HTTP tokens that stand for them. Also tells the owner of approvals."""

import hmac
import os
import time

import msgspec

from ....bus import errors
from ....bus.contracts import approvals, profiles
from ....bus.contracts.approvals import Approval
from ....bus.contracts.profiles import Identify, Identity, NewToken, Revoke, Token
from ....bus.errors import Refused
from ....bus.operation import Empty
from ....bus.system import paths
from ....bus.system.text import one_line
from ...config import notify, own_files
from ...config.loader import Config
from ...config.profiles import NAME, caller_for, find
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
    return own_files.load(_tokens_path(), list[_Stored])


def _save(tokens: list[_Stored]) -> None:
    own_files.save(_tokens_path(), tokens)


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


async def _notify(approval: Approval, _: Job) -> None:
    facts = {
        "APPROVAL_ID": approval.id,
        "APPROVAL_CALLER": approval.caller,
        "APPROVAL_TARGET": approval.target,
        "APPROVAL_SUMMARY": one_line(approval.summary(), 1000),
    }
    who = approval.session or approval.caller
    what = "more tokens" if approval.kind == "budget" else approval.target
    facts |= {"EVENT": "approval", "MESSAGE": f"{who} needs approval for {what}."}
    await notify.run(approval.folder, {"event": "approval"} | msgspec.to_builtins(approval), facts)
