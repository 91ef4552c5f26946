"""`pipeyard approvals`, `approve`, `deny` and `tokens`."""

import time
from typing import Annotated

from typer import Argument, Option

from ...bus.contracts import approvals, profiles
from ...bus.contracts.approvals import Approval, Approve, Deny, Standing
from ...bus.operation import Empty
from ...bus.system.text import one_line, table
from ..actions import oversight
from .command import command
from .derived import Group, renders
from .invocation import Invocation, encoded
from .options import Actor, Config, Output

Id = Annotated[str, Argument(help="from `pipeyard approvals`")]
_SUMMARY_WIDTH = 70


@command("pipeyard approvals", "pipeyard approvals 3f9a1c-17", "pipeyard approvals --always", resident=True)
def approvals_command(
    actor: Actor,
    output: Output,
    id: Annotated[str | None, Argument(help="show all of this one")] = None,
    always: Annotated[bool, Option("--always", help="list what `approve --always` has let stand")] = False,
) -> None:
    if always:
        return output.report(actor.client().ask(approvals.STANDING(Empty())).value, _standing_table)
    waiting = actor.act(oversight.waiting, id or "")
    return output.report(waiting, (lambda found: found[0].text()) if id else _waiting_table)


def _waiting_table(waiting: list[Approval]) -> str:
    if not waiting:
        return "Nothing waits for approval."
    rows = [
        (a.id, a.session, a.caller, a.target, a.time_left(), one_line(a.summary(), _SUMMARY_WIDTH))
        for a in waiting
    ]
    listed = table(("ID", "SESSION", "CALLER", "TARGET", "LEFT", "WHAT"), rows)
    return f"{listed}\n\n`pipeyard approvals ID` shows all of one."


def _standing_table(standing: list[Standing]) -> str:
    if not standing:
        return "Nothing is approved for always."
    rows = ((s.id, s.caller, s.target, s.folder, s.covers or "every use") for s in standing)
    return f"{table(('ID', 'CALLER', 'TARGET', 'PROJECT', 'COVERS'), rows)}\n\n`pipeyard deny ID` ends one."


@renders(
    approvals.APPROVE,
    "pipeyard approve 3f9a1c-17",
    "pipeyard approve 3f9a1c-17 Staging",
    "pipeyard approve 3f9a1c-17 --always",
)
def approve_command(output: Output, _: Approve, done: approvals.Answered) -> None:
    output.remark(one_line(f"Approved {done.target} for {done.caller}. {done.effect}"))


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
    cli.write([encoded(Actor(cli, config=config).act(oversight.create_token, name, profile))])
    cli.tell(f"Whoever sends this to `pipeyard serve --http` is {name}, with the profile {profile or name}.")


@renders(profiles.TOKENS, "pipeyard tokens list --json")
def _list(output: Output, _: Empty, tokens: list[profiles.Token]) -> None:
    rows = (
        (t.name, t.profile, time.strftime("%Y-%m-%d %H:%M", time.localtime(t.created_at))) for t in tokens
    )
    output.text(table(("NAME", "PROFILE", "CREATED"), rows) if tokens else "There are no tokens.")


@renders(profiles.REVOKE_TOKEN, "pipeyard tokens revoke nightly")
def _revoke(output: Output, _: profiles.Revoke, token: profiles.Token) -> None:
    output.remark(f"Revoked {token.name}.")


tokens_command = Group(_list, _revoke, create=(_create, "Make a bearer token that stands for a profile"))
