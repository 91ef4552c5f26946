"""`pipeyard approvals`, `approve`, `deny` and `tokens`."""

import hashlib
import secrets
import time
from typing import Annotated

from typer import Argument, Option

from ...bus import errors
from ...bus.contracts import approvals, profiles
from ...bus.contracts.approvals import Approval, ApprovalsQuery, Approve, Deny, Standing
from ...bus.errors import Fault
from ...bus.system.text import one_line, table
from .command import Group, command
from .invocation import Invocation, encoded
from .options import Actor, Config, Output

Id = Annotated[str, Argument(help="from `pipeyard approvals`")]
_ARGUMENTS_WIDTH = 70


@command("pipeyard approvals", "pipeyard approvals 3f9a1c-17", "pipeyard approvals --always", resident=True)
def approvals_command(
    actor: Actor,
    output: Output,
    id: Annotated[str | None, Argument(help="show all of this one")] = None,
    always: Annotated[bool, Option("--always", help="list what `approve --always` has let stand")] = False,
) -> None:
    bus = actor.client()
    if always:
        return output.report(bus.ask(approvals.STANDING(ApprovalsQuery())).value, _standing_table)
    try:
        waiting = bus.ask(approvals.LIST(ApprovalsQuery(id or ""))).value
    except Fault as fault:
        if fault.code != errors.NOT_RUNNING or id:
            raise
        waiting = []
    return output.report(waiting, (lambda found: found[0].text()) if id else _waiting_table)


def _waiting_table(waiting: list[Approval]) -> str:
    if not waiting:
        return "Nothing waits for approval."
    rows = [
        (a.id, a.caller, a.target, a.time_left(), one_line(a.arguments_text(), _ARGUMENTS_WIDTH))
        for a in waiting
    ]
    is_cut = any(
        len(approval.arguments_text()) > _ARGUMENTS_WIDTH or approval.choices for approval in waiting
    )
    hint = "\n\n`pipeyard approvals ID` shows all of one." if is_cut else ""
    return table(("ID", "CALLER", "TARGET", "LEFT", "ARGUMENTS"), rows) + hint


def _standing_table(standing: list[Standing]) -> str:
    if not standing:
        return "Nothing is approved for always."
    rows = ((s.id, s.caller, s.target, s.folder) for s in standing)
    return f"{table(('ID', 'CALLER', 'TARGET', 'PROJECT'), rows)}\n\n`pipeyard deny ID` ends one."


@command("pipeyard approve 3f9a1c-17", "pipeyard approve 3f9a1c-17 --always", resident=True)
def approve_command(
    cli: Invocation,
    actor: Actor,
    id: Id,
    answer: Annotated[str | None, Argument(help="for a dialog that wants a choice or some text")] = None,
    always: Annotated[
        bool, Option("--always", help="and do not ask again for this caller and this target")
    ] = False,
) -> None:
    done = actor.client().ask(approvals.APPROVE(Approve(id, always, answer))).value
    cli.tell(one_line(f"Approved {done.target} for {done.caller}{', from now on' if always else ''}."))


@command("pipeyard deny 3f9a1c-17 'not on a Friday'", resident=True)
def deny_command(
    cli: Invocation,
    actor: Actor,
    id: Id,
    reason: Annotated[list[str] | None, Argument(help="the caller is told this")] = None,
) -> None:
    """The ID may also be one from `pipeyard approvals --always`, which then ends."""
    done = actor.client().ask(approvals.DENY(Deny(id, " ".join(reason or ())))).value
    if done.kind == "standing":
        cli.tell(one_line(f"From now on {done.caller} needs approval for {done.target} again."))
    else:
        cli.tell(one_line(f"Denied {done.target} to {done.caller}."))


@command("pipeyard tokens create reviewer", "pipeyard tokens create nightly --as reviewer > token")
def _create(
    cli: Invocation,
    name: Annotated[str, Argument(help="the caller's name in approvals and the history")],
    profile: Annotated[
        str | None, Option("--as", "--profile", metavar="PROFILE", help="its profile (default: NAME)")
    ] = None,
    config: Config = None,
) -> None:
    """The token is printed this once. Only its hash is stored."""
    bus, context = Actor(cli).connect(config)
    secret = f"{profiles.TOKEN_PREFIX}{secrets.token_urlsafe(32)}"
    digest = hashlib.sha256(secret.encode()).hexdigest()
    token = bus.ask(profiles.CREATE_TOKEN(profiles.NewToken(context, name, profile or name, digest))).value
    cli.write([encoded(secret)])
    cli.tell(
        f"Whoever sends this to `pipeyard serve --http` is {token.name}, with the profile {token.profile}."
    )


@command("pipeyard tokens list --json", resident=True)
def _list(actor: Actor, output: Output) -> None:
    def text(tokens: list[profiles.Token]) -> str:
        rows = (
            (t.name, t.profile, time.strftime("%Y-%m-%d %H:%M", time.localtime(t.created_at))) for t in tokens
        )
        return table(("NAME", "PROFILE", "CREATED"), rows) if tokens else "There are no tokens."

    output.report(actor.client().ask(profiles.TOKENS(profiles.TokenName())).value, text)


@command("pipeyard tokens revoke nightly", resident=True)
def _revoke(
    cli: Invocation, actor: Actor, name: Annotated[str, Argument(help="from `pipeyard tokens list`")]
) -> None:
    """Running servers refuse the token from its next request on."""
    cli.tell(f"Revoked {actor.client().ask(profiles.REVOKE_TOKEN(profiles.TokenName(name))).value.name}.")


tokens_command = Group(
    create=(_create, "Make a bearer token that stands for a profile"),
    list=(_list, "List the tokens"),
    revoke=(_revoke, "End a token"),
)
