"""`pipeyard history` and `pipeyard usage`."""

import re
import time
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal

from typer import Argument, Option

from ...bus import codec, errors
from ...bus.client import Client
from ...bus.contracts import history
from ...bus.contracts.history import Record, Spent, Tree, UsageReport
from ...bus.errors import Fault
from ...bus.outcomes import OPEN
from ...bus.system.durations import seconds_in
from ...bus.system.text import one_line, table
from .command import command
from .invocation import Invocation, encoded
from .options import Actor, Output
from .spending import money

_HEADS = ("TIME", "ID", "CALLER", "KIND", "TARGET", "OUTCOME", "TOOK", "DETAIL")
_FOLLOWING_WIDTHS = (14, 21, 12, 8, 24, 11, 8, 0)
_SHOWN = 50  # without --since or --limit
_PAGE = 1000
_DETAIL_WIDTH = 300


def moment(text: str) -> float:
    if (age := seconds_in(text)) is not None:
        return time.time() - age
    try:
        if re.fullmatch(r"\d?\d:\d\d", text):  # the last time that the clock showed it
            now = datetime.now()
            today = datetime.combine(now, datetime.strptime(text, "%H:%M").time())
            return (today if today <= now else today - timedelta(days=1)).timestamp()
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError):
        raise ValueError(
            f"expected an age like 90m, 12h or 7d, or a time like 18:00 or 2026-03-01T22:00, not {text!r}"
        ) from None


def _kind(text: str) -> str:
    if text not in history.KINDS:
        raise ValueError(f"expected one of {', '.join(history.KINDS)}, not {text!r}")
    return text


Since = Annotated[
    float | None,
    Option("--since", parser=moment, metavar="AGE", help="such as 12h, 7d, 18:00 or 2026-03-01T22:00"),
]


@command(
    "pipeyard history --since 12h --failed",
    "pipeyard history --caller reviewer --target 'git.*' --json",
    "pipeyard history 3fa9c1-17",
)
def history_command(
    cli: Invocation,
    actor: Actor,
    output: Output,
    id: Annotated[str | None, Argument(help="show this record, and all that it caused")] = None,
    since: Since = None,
    caller: Annotated[
        str | None, Option("--caller", metavar="NAME", help="a profile, a session, an MCP client, or owner")
    ] = None,
    target: Annotated[
        str | None, Option("--target", metavar="GLOB", help="such as 'git.*' or 'agent:*'")
    ] = None,
    kinds: Annotated[
        list[Any] | None, Option("--kind", parser=_kind, metavar="KIND", help=", ".join(history.KINDS))
    ] = None,
    failed: Annotated[bool, Option("--failed", help="only what did not succeed")] = False,
    limit: Annotated[int | None, Option("-n", "--limit", min=1, metavar="N", help="only the last N")] = None,
    follow: Annotated[bool, Option("-f", "--follow", help="go on, and print each record as it ends")] = False,
) -> None:
    """Records are in the order in which they ended: the last 50, or all with --since or --json."""
    bus = actor.client()
    if id is not None:
        if follow or failed or kinds or limit or (since, caller, target) != (None, None, None):
            raise Fault(errors.INVALID_ARGUMENT, "An ID goes with no filter, --limit or --follow.")
        return _show_tree(cli, bus.ask(history.TREE(history.TreeQuery(id))).value, as_json=output.json)
    wanted: dict[str, Any] = {"since": since, "caller": caller, "target": target, "failed": failed}
    wanted["kinds"] = kinds or []
    if not limit and since is None and (follow or not output.json):
        limit = 10 if follow else _SHOWN
    page = _latest(bus, history.Query(**wanted), limit)
    if output.json:
        cli.write(codec.dumps(record) + b"\n" for record in page.records)
    elif follow:
        cli.write([encoded("\n".join(map(_line, [_HEADS, *map(_row, page.records)])))])
    elif page.records:
        cli.write([encoded(table(_HEADS, map(_row, page.records)))])
    else:
        cli.tell("No record matches." if any(wanted.values()) else "Nothing has been recorded.")
    if page.older and not follow:
        page.notices.append(f"These are the last {limit}. --since or --limit shows more.")
    for notice in page.notices:
        cli.tell(f"pipeyard: {notice}")
    if follow:
        _follow(
            cli,
            bus,
            history.Follow(**wanted, after=page.newer, limit=_PAGE),
            page.notices,
            as_json=output.json,
        )
    return None


def _latest(bus: Client, query: history.Query, limit: int | None) -> history.Page:
    query.limit = min(limit or _PAGE, _PAGE)
    first = page = bus.ask(history.QUERY(query)).value
    pages, count = [page], len(page.records)
    while page.older and count != limit:
        query.before, query.limit = page.older, min(limit - count, _PAGE) if limit else _PAGE
        pages.append(page := bus.ask(history.QUERY(query)).value)
        count += len(page.records)
    records = [record for each in reversed(pages) for record in each.records]
    return history.Page(records, page.older, first.newer, page.notices)


def _follow(cli: Invocation, bus: Client, query: history.Follow, told: list[str], *, as_json: bool) -> None:
    """It starts no supervisor, or `pipeyard down` could not end one, but waits for the next."""
    from tenacity import Retrying, retry_if_exception, wait_fixed

    patiently = Retrying(retry=retry_if_exception(_is_down), wait=wait_fixed(0.5))
    while True:
        page = patiently(bus.ask, history.FOLLOW(query, start=False)).value
        query.after = page.newer
        for record in page.records:
            if record.outcome not in OPEN or record.kind == "approval":
                cli.write([codec.dumps(record) if as_json else encoded(_line(_row(record)))])
        for notice in page.notices:
            if notice not in told:
                cli.tell(f"pipeyard: {notice}")
        told = page.notices


def _is_down(error: BaseException) -> bool:
    return isinstance(error, Fault) and error.code in (errors.NOT_RUNNING, errors.UNAVAILABLE)


def _line(row: tuple[str, ...]) -> str:
    return "  ".join(map(str.ljust, map(one_line, row), _FOLLOWING_WIDTHS)).rstrip()


def _row(record: Record) -> tuple[str, ...]:
    when = time.strftime("%m-%d %H:%M:%S", time.localtime(record.time))
    detail = one_line(_detail(record), _DETAIL_WIDTH)
    caller, target = one_line(record.caller or None, 40), one_line(record.target or None, 60)
    return when, record.id, caller, record.kind, target, record.outcome, _took(record), detail


def _took(record: Record) -> str:
    if (ms := record.duration_ms) is None:
        return "-"
    if ms < 1000:
        return f"{ms:.0f} ms"
    return f"{ms / 1000:.1f} s" if ms < 120_000 else f"{ms / 60_000:.0f} min"


def _detail(record: Record) -> str:
    """What a reader most wants to know of it, first."""
    parts = [record.reason or record.code]
    if record.kind in ("handoff", "send", "turn"):
        parts.append(f"{record.sender or record.caller} to {record.receiver}" if record.receiver else None)
        parts.append(record.task and f"task: {one_line(record.task, 100)}")
    parts += [f"ref {ref}" for ref in record.refs]
    if record.kind in ("handoff", "pipe") and record.bytes_in and record.bytes_out is not None:
        parts.append(f"{record.bytes_in:,} to {record.bytes_out:,} bytes")
    if usage := record.usage:
        parts += [
            usage.tokens and f"{usage.tokens:,} tokens",
            money(usage.costs),
        ]
    if record.arguments and not (record.reason or record.task):
        parts.append(one_line(codec.to_json(record.arguments), 80))
    return "; ".join(str(part).removesuffix(".") for part in parts if part)


def _show_tree(cli: Invocation, tree: Tree, *, as_json: bool) -> None:
    record, branches = tree.record, list(_branches(tree))
    if as_json:
        cli.write(codec.dumps(each) + b"\n" for _, each in branches)
    else:
        rows = ((indent, *_row(each)) for indent, each in branches)
        lines = table(_HEADS, ((when, indent + id, *rest) for indent, when, id, *rest in rows))
        whole = {"task": record.task, "reason": record.reason, "request ID": record.request_id}
        whole["arguments"] = record.arguments and codec.to_json(record.arguments)
        whole["caused by"] = " < ".join(f"{each.id} ({each.kind} {each.target})" for each in tree.causes)
        more = "".join(f"\n{name}: {one_line(value)}" for name, value in whole.items() if value)
        cli.write([encoded(f"{lines}\n{more}")])
    if not tree.complete:
        cli.tell(f"pipeyard: It caused more than the {len(tree.effects):,} records that are shown.")


def _branches(tree: Tree) -> Iterator[tuple[str, Record]]:
    """Each record after its parent, with the marks that show how deep it hangs."""
    children: defaultdict[str | None, list[Record]] = defaultdict(list)
    for effect in tree.effects:
        children[effect.parent].append(effect)
    stack = [(0, tree.record)]
    while stack:
        depth, record = stack.pop()
        yield ("│ " * (depth - 1) + "├ " if depth else ""), record
        stack += ((depth + 1, child) for child in reversed(children[record.id]))


@command("pipeyard usage --since 12h", "pipeyard usage --by model --json")
def usage_command(
    cli: Invocation,
    actor: Actor,
    output: Output,
    since: Since = None,
    caller: Annotated[
        str | None, Option("--caller", metavar="NAME", help="only the turns that this one sent")
    ] = None,
    by: Annotated[
        Literal["session", "caller", "model", "job"], Option("--by", help="what each row totals")
    ] = "session",
) -> None:
    """These are the figures that agents report. Pipeyard estimates none."""
    report = actor.client().ask(history.USAGE(history.UsageQuery(since=since, caller=caller, by=by))).value
    output.report(report, lambda _: _usage_text(report, by))
    for notice in report.notices:
        cli.tell(f"pipeyard: {notice}")


def _usage_text(report: UsageReport, by: str) -> str:
    if not report.rows:
        return "No turn is on record."
    rows = [(spent.name or "(not named)", *_spent(spent)) for spent in report.rows]
    return table(
        (by.upper(), "TURNS", "TOKENS IN", "TOKENS OUT", "COST", ""),
        [*rows, ("total", *_spent(report.total))],
    )


def _spent(spent: Spent) -> tuple[str, ...]:
    tokens = ("-" if count is None else f"{count:,}" for count in (spent.input_tokens, spent.output_tokens))
    cost = money(spent.cost) or "-"
    lacking = {"tokens": spent.turns_without_tokens, "cost": spent.turns_without_cost}
    remarks = (
        f"no {what} reported" + (f" for {count} of {spent.turns} turns" if count < spent.turns else "")
        for what, count in lacking.items()
        if count
    )
    return f"{spent.turns:,}", *tokens, cost, "; ".join(remarks)
