"""The report for a terminal, and as Markdown. Both say the same, in the same words."""

import re
import textwrap
from collections.abc import Iterator

from ...bus.system.durations import short_clock
from ...bus.system.text import counted, one_line, table
from ..actions.report import JobReport, Report, SessionReport, Size
from ..monitoring import duration
from . import job_text, spending

_WIDTH = 100
_MARGIN = " " * 10
_HEADS = ("Session", "Outcome", "Turns", "Commits", "Changes", "Time", "Tokens", "Cost")


def _headline(report: Report) -> str:
    count = len(report.needs)
    verdict = f"{counted(count, 'thing')} need{'s' * (count == 1)} you." if count else "Nothing needs you."
    return f"{verdict} This report goes back to {short_clock(report.since)}."


def _changes(size: Size) -> str:
    return f"+{size.added:,} -{size.removed:,} in {counted(size.files, 'file')}" if size.files else "none"


def _job_heading(job: JobReport) -> str:
    return f"Job {job_text.standing(job, job.title)}"


def _job_facts(job: JobReport) -> list[str]:
    merged = "What it has merged is not known"
    if size := job.size:
        merged = f"{counted(size.commits, 'commit')}, {_changes(size)}" if size.commits else "No commit"
    checks = [
        f"{counted(job.checked, 'task')} passed" * bool(job.checked),
        f"{counted(job.unchecked, 'task')} merged unchecked" * bool(job.unchecked),
        f"{counted(job.failed_checks, 'run')} failed" * bool(job.failed_checks),
    ]
    reviews = {"accepted": job.accepted, "rejected": job.rejections}
    if job.accepted:
        reviews["not reviewed"] = job.checked + job.unchecked - job.accepted
    used = spending.sentence(job.tokens, job.cost, job.turns_without_tokens, job.turns_without_cost)
    return [
        f"{merged} on {job_text.branch(job)}. {'So far ' * job.is_open}{used}.",
        f"Checks: {', '.join(filter(None, checks)) or 'none'}. Reviews: {_tally(reviews)}.",
        *job.notices,
    ]


def _tally(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {what}" for what, count in counts.items() if count) or "none"


def _session_cells(session: SessionReport) -> tuple[str, ...]:
    size, spent, unseen = session.size, session.spent, "?" if session.branch else "-"
    return (
        session.title,
        session.outcome,
        _tally({str(state): count for state, count in session.turns.items()}),
        f"{size.commits:,}" if size else unseen,
        _changes(size) if size else unseen,
        duration(session.seconds),
        _sum(f"{spent.tokens:,}" * bool(spent.tokens), session.lacks_tokens),
        _sum(spending.money(spent.cost), session.lacks_cost),
    )


def _sum(known: str, has_gap: bool) -> str:
    return " + ".join(filter(None, [known, "?" * has_gap])) or "0"


def _remarks(report: Report) -> Iterator[str]:
    if report.sessions:
        has_unknown = any(cell.endswith("?") for each in report.sessions for cell in _session_cells(each)[3:])
        yield (
            "Sessions are neither checked nor reviewed."
            + " A - means no worktree." * any(not session.branch for session in report.sessions)
            + " A ? is not known." * has_unknown
        )
    elif not report.jobs:
        yield "No job or session has been at work since then."
    if (total := report.total).turns:
        used = spending.sentence(
            total.tokens, total.cost, total.turns_without_tokens, total.turns_without_cost
        )
        yield f"In all since then: {counted(total.turns, 'turn')}, {used}."
    yield from report.gaps


def _wrapped(text: str, first: str = "", rest: str = "  ") -> str:
    """Later lines are indented, so that no other people's text can pass for a line of ours."""
    return textwrap.fill(
        one_line(text), _WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False
    )


def plain(report: Report) -> str:
    needs: list[str] = []
    for need in report.needs:
        needs.append(_wrapped(f"{need.subject}: {need.why}", need.kind.upper().ljust(len(_MARGIN)), _MARGIN))
        needs += (f"{_MARGIN}$ {one_line(command)}" for command in need.commands)
    jobs = (
        "\n".join([_wrapped(_job_heading(job)), *(_wrapped(fact, "  ", "    ") for fact in _job_facts(job))])
        for job in report.jobs
    )
    sessions = table([head.upper() for head in _HEADS], map(_session_cells, report.sessions))
    remarks = "\n".join(map(_wrapped, _remarks(report)))
    parts = [_headline(report), "\n".join(needs), *jobs, sessions * bool(report.sessions), remarks]
    return "\n\n".join(filter(None, parts))


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|#&~$@]|^[-+]|(?<=^\d)\.|:(?=//)|(?<=www)\.", r"\\\g<0>", one_line(text))


def _code(text: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    space = " " * (len(fence) > 1)
    return f"{fence}{space}{one_line(text)}{space}{fence}"


def markdown(report: Report) -> str:
    parts = ["# Pipeyard's report", _headline(report)]
    if report.needs:
        items = (
            "\n".join(
                [
                    f"- **{need.kind.capitalize()}:** {_escaped(f'{need.subject}: {need.why}')}",
                    *(f"  - {_code(command)}" for command in need.commands),
                ]
            )
            for need in report.needs
        )
        parts += ["## What needs you", "\n".join(items)]
    for job in report.jobs:
        facts = "\n".join(f"- {_escaped(fact)}" for fact in _job_facts(job))
        parts += [f"## {_escaped(_job_heading(job))}", facts]
    if report.sessions:
        rows = [_HEADS, ["---"] * len(_HEADS), *(map(_escaped, _session_cells(s)) for s in report.sessions)]
        parts += ["## Sessions", "\n".join(f"| {' | '.join(row)} |" for row in rows)]
    return "\n\n".join([*parts, *map(_escaped, _remarks(report))])
