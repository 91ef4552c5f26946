"""`pipeyard job`: plans that become checked commits."""

from typing import Annotated

from typer import Argument, Option

from ...bus.client import Client
from ...bus.context import Context
from ...bus.contracts import agents, jobs, procedures
from ...bus.operation import Note
from . import job_text
from .agent import show_changes
from .command import command
from .derived import Group, renders
from .invocation import Invocation
from .options import Actor, Config, Output, RequestId, Temporal, Timeout


@command(
    "pipeyard job start plan.toml --dry-run",
    "pipeyard job start plan.toml --name tonight --wait",
    resident=True,
)
def _start(
    cli: Invocation,
    actor: Actor,
    output: Output,
    plan: Annotated[str, Argument(help="a TOML file")],
    name: Annotated[
        str | None, Option("--name", metavar="NAME", help="default: the plan's file name")
    ] = None,
    wait: Annotated[bool, Option("--wait", help="follow it to its end, as `job wait` does")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="check the plan and draw it; make nothing")] = False,
    temporal: Temporal = None,
    request_id: RequestId = None,
    timeout: Timeout = None,
    config: Config = None,
) -> int:
    """The job goes on when this command ends, and after a reboot with `pipeyard up`. A bad plan exits with 2."""
    bus, context = actor.connect(config)
    start, request_id = jobs.Start(plan, name, dry_run, temporal), None if dry_run else request_id
    within = None if wait else timeout  # with --wait, the time is for the waiting
    job = bus.run(
        procedures.perform,
        jobs.START,
        start,
        context,
        request_id=request_id,
        timeout=within,
        on_note=lambda note: cli.tell(note.value),
    ).value
    output.remark("\n".join([*job.notices, *[job.reason] * (job.state == "waiting" and not wait)]))
    if dry_run:
        output.report(job, job_text.drawing)
        output.remark(
            f"Nothing was started. It would merge into {job_text.branch(job)}, from {job.base[:9]}."
        )
        return 0
    if wait:
        cli.tell(f"{job.name} is at work on {job_text.branch(job)}. It goes on if you leave.")
        return _follow(output, bus, context, jobs.Wait(job.id, timeout, temporal))
    output.report(job, lambda _: job.name)
    flag = job_text.flag(temporal)
    output.remark(
        f"It will merge into {job_text.branch(job)}. `pipeyard job wait {job.name}{flag}` follows it."
    )
    return 0


@command("pipeyard job wait plan", "pipeyard job wait plan --timeout 3600 --json", resident=True)
def _wait(
    actor: Actor,
    output: Output,
    name: Annotated[str, Argument(help="the job")],
    temporal: Temporal = None,
    timeout: Timeout = None,
) -> int:
    """Tells what happens, and prints the report. Exits with 0 only if every task is merged, answered or skipped;
    else with 1, or with 124 when the time is up."""
    return _follow(output, *actor.connect(), jobs.Wait(name, timeout, temporal))


def _follow(output: Output, bus: Client, context: Context, wait: jobs.Wait) -> int:
    def hear(note: Note[jobs.News]) -> None:
        output.remark("\n".join(note.value.lines))
        output.cli.show_progress(note.value.summary)

    order = jobs.WAIT(wait, context, timeout=wait.seconds and min(wait.seconds + 60, agents.FOREVER))
    job = bus.ask(order, hear).value
    output.report(job, lambda _: job_text.report(job, wait.temporal))
    return job.exit_code


@renders(jobs.LIST, "pipeyard job list --all")
def _list(output: Output, query: jobs.Query, found: list[jobs.Summary]) -> None:
    if found:
        output.text(job_text.listing(found, everywhere=query.everywhere))
    else:
        output.remark("There is no job here. `pipeyard job start PLAN` starts one.")


@renders(jobs.SHOW, "pipeyard job show plan", "pipeyard job show plan money --json")
def _show(output: Output, show: jobs.Show, job: jobs.Job) -> None:
    output.text(job_text.report(job, show.temporal) if show.task is None else job_text.of_task(job))


@renders(jobs.DIFF, "pipeyard job diff plan --stat", "pipeyard job diff plan money")
def _diff(output: Output, diff: jobs.Diff, changes: agents.Changes) -> None:
    show_changes(output, diff.task or diff.name, changes, stat=diff.stat)


@renders(jobs.READ, "pipeyard job read plan money")
def _read(output: Output, named: jobs.NamedTask, stories: list[agents.Story]) -> None:
    output.text("\n\n".join(story.text() for story in stories))
    output.remark("" if stories else f"{named.task} has had no turn yet.")


def _how_it_stands(output: Output, _: object, job: jobs.Job) -> None:
    output.remark(job_text.headline(job))


@renders(jobs.DELETE, "pipeyard job delete plan")
def _delete(output: Output, named: jobs.Named, deleted: jobs.DeletedJob) -> None:
    output.remark("\n".join([f"Deleted {named.name}.", *deleted.notices]))


job_command = Group(
    *(_list, _show, _diff, _read),
    renders(jobs.STOP, "pipeyard job stop plan")(_how_it_stands),
    renders(jobs.RESUME, "pipeyard job resume plan")(_how_it_stands),
    renders(jobs.RETRY, "pipeyard job retry plan money 'Round half to even.'")(_how_it_stands),
    renders(jobs.SKIP, "pipeyard job skip plan money")(_how_it_stands),
    _delete,
    start=(_start, "Start a job from a plan"),
    wait=(_wait, "Follow a job to its end"),
)
